"""Cuts as a tournament's jobs: trials that look for a trained generator's best widths, and a run from one."""

import dataclasses
import functools
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import Any

from optuna.trial import BaseTrial

from ganforge.config.genotype import Genotype
from ganforge.config.groups.search import SearchSettings
from ganforge.config.option import Values
from ganforge.config.spec import Spec
from ganforge.metrics.combined import PERCEPTUAL
from ganforge.ranking.changes import describe_effect
from ganforge.ranking.search_report import TrialSummary
from ganforge.seeds import derive_seed
from ganforge.storage.checkpoint import Checkpoint, write_checkpoint
from ganforge.storage.study import JobRecord
from ganforge.tasks.limits import GeneratorCost
from ganforge.tasks.unconditional.cuts import Cuts, widths_of

from .jobs.job import Attempt, History, Job, StoredTrial
from .jobs.runner import Runner
from .jobs.runs import parent_checkpoint
from .sizes import Sizes, Widths, widths_in
from .spaces.proposals import Proposer
from .stages.propose import Propose
from .tournament import Standings

# A trial makes each width up to this many times larger or smaller than even scaling would.
_WIDEST_CHANGE = 2.0
# A cut's brief training swings widely, which the pull of its parent and a long average both damp.
AFTER_A_CUT = {"ema_warmup": 0.4, "distill_weight": 5.0}
# With fewer steps than this, a model does not recover from its cut.
_STEPS_AFTER_A_CUT = 200
# A run scores three times, and has this much else to do.
_SCORINGS_IN_A_RUN, _SECONDS_AROUND_A_RUN = 3, 3.0
_ON_TRIALS = (
    "Each is a cut with no training. Its score is how far its images are from those that its parent draws "
    "from the same latents, so it compares only with the other cuts of about its size."
)
# Makes the checkpoint that a job begins from, or None if there is nothing to make it of.
First = Callable[[Runner, Spec], Checkpoint | None]


def seconds_after_a_cut(step_seconds: float, scoring_seconds: float, steps: int | None = None) -> float:
    """Return the time of a cut's run: one of so many `steps`, or else the shortest that is worth making."""
    around = _SCORINGS_IN_A_RUN * scoring_seconds + _SECONDS_AROUND_A_RUN
    return around + (steps or _STEPS_AFTER_A_CUT) * step_seconds


def genotype_of(spec: Spec, widths: Widths) -> Genotype:
    """Return the genotype that gives `spec`'s generator these widths."""
    described = widths_of(spec)
    assert described
    return Genotype({described.setting: tuple(widths)})


def widths_from(genotype: Genotype) -> Widths:
    (widths,) = genotype.values.values()
    return tuple(widths)


@dataclasses.dataclass(frozen=True)
class CutTrials:
    """Tries cuts of a parent, each in other proportions and as large as `most` and `limits` allow.

    The first keeps the proportions of `spec`, which has the parent's widths. A cut is scored by how far its
    images are from the parent's.
    """

    # The name of the tournament's stage, by which its trials are told from other stages'.
    stage: str
    spec: Spec
    sizes: Sizes
    most: Widths
    limits: GeneratorCost
    # Returns the parent's `Cuts`. Only a job calls it, and it should keep them between calls.
    cuts: Callable[[], Cuts]
    # Says whether to begin another trial, given a history that has only this stage's.
    wanted: Callable[[History], bool]
    # The `output` of the job that trained the parent, which is fetched before `cuts` is called.
    parent: Path | None = None

    def best(self, history: History) -> Generator[Job, None, Genotype | None]:
        """Yield the trials' jobs, and return the widths that are best so far."""
        even: Values = {f"scale_{at}": 1.0 for at in range(len(self.most))}
        seed = derive_seed(self.spec.run.random_seed, self.stage)
        proposer = Proposer(self.spec[SearchSettings], seed, self._suggest, lambda genotype: True, [even])
        # Their own standings, so that the trials do not take the place of the tournament's entrants.
        standings = Standings([])
        yield from Propose(proposer.propose, self._job, self.wanted, stage=self.stage)(history, standings)
        return standings.entrants[0].genotype if standings.entrants else None

    def _suggest(self, trial: BaseTrial) -> Genotype:
        shape = [
            width * trial.suggest_float(f"scale_{at}", 1 / _WIDEST_CHANGE, _WIDEST_CHANGE, log=True)
            for at, width in enumerate(widths_in(self.spec))
        ]
        return genotype_of(self.spec, self.sizes.largest(shape, self.most, self.limits) or (1,) * len(shape))

    def _job(self, genotype: Genotype, earlier: int) -> Job:
        return Job("", self.spec.replace(**genotype.values), parent=self.parent, work=self._try)

    def _try(self, runner: Runner, job: Job, attempt: Attempt) -> None:
        cuts, widths = self.cuts(), widths_in(job.spec)
        attempt.record.params, attempt.record.macs = self.sizes.counts(widths)
        attempt.scored(0, {PERCEPTUAL: cuts.distance(cuts.cut(widths))})


def starting_from(first: First, job: Job) -> Job:
    """Return a job that begins from the checkpoint which `first` makes, such as `Cuts.checkpoint`'s.

    `first` may read the job's `parent`. A run that has begun goes on from its own checkpoint.
    """
    return dataclasses.replace(job, work=functools.partial(_train_from, first))


def _train_from(first: First, runner: Runner, job: Job, attempt: Attempt) -> None:
    start = job.folder / "start.pth"
    if not parent_checkpoint(job.folder) and (checkpoint := first(runner, job.spec)):
        write_checkpoint(checkpoint, start)
    runner(dataclasses.replace(job, work=None, parent=start if start.exists() else job.parent), attempt)
    start.unlink(missing_ok=True)


def is_a_cut(record: JobRecord) -> bool:
    return PERCEPTUAL in record.scores


def describe_cut(record: JobRecord, history: History) -> str:
    """Describe a cut that is the best so far. The many others get no words."""
    if history.of(record.stage).ranked[0].record is not record:
        return ""
    return f"{_describe_widths(record)}: perceptual distance {record.scores[PERCEPTUAL]:.3f}"


def trials_of_cuts(trials: Sequence[StoredTrial]) -> dict[str, Any]:
    """Return the fields of a `SearchReport` that list these trials."""
    # Each stage's first cut narrows evenly.
    even = {trial.record.stage: trial for trial in reversed(trials)}
    rows = [
        TrialSummary(
            trial.number,
            "complete" if trial.record.scores else "failed",
            f"{trial.record.stage}: " * (len(even) > 1) + _describe_widths(trial.record),
            _effect(trial, even[trial.record.stage]),
            trial.score,
            step=0,
            macs=trial.record.macs,
            params=trial.record.params,
        )
        for trial in trials
    ]
    return {"score_label": "perceptual distance", "trials": rows, "on_trials": _ON_TRIALS}


def _effect(cut: StoredTrial, even: StoredTrial) -> str:
    if not (cut.record.scores and even.record.scores):
        return cut.record.reason or ""
    return "it narrows evenly" if cut is even else describe_effect(cut.score, even.score, "narrowing evenly")


def _describe_widths(record: JobRecord) -> str:
    (widths,) = (record.genotype or {})["model"].values()
    return f"widths {', '.join(map(str, widths))}"
