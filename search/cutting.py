"""Cuts as a tournament's jobs: trials that look for a trained generator's best widths, and a run from one."""

import dataclasses
import functools
from collections.abc import Callable, Generator
from pathlib import Path

from optuna.trial import BaseTrial

from ganforge.config.genotype import Genotype
from ganforge.config.groups.search import SearchSettings
from ganforge.config.option import Values
from ganforge.config.spec import Spec
from ganforge.metrics.combined import PERCEPTUAL
from ganforge.seeds import derive_seed
from ganforge.storage.checkpoint import Checkpoint, write_checkpoint
from ganforge.tasks.limits import GeneratorCost
from ganforge.tasks.unconditional.cuts import Cuts, widths_of

from .jobs.job import Attempt, History, Job
from .jobs.runner import Runner
from .jobs.runs import parent_checkpoint
from .sizes import Sizes, Widths, widths_in
from .spaces.proposals import Proposer
from .stages.propose import Propose
from .tournament import Standings

# A trial makes each width up to this many times larger or smaller than even scaling would.
_WIDEST_CHANGE = 2.0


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
        own = [trial for trial in history.trials if trial.record.stage == self.stage]
        even: Values = {f"width_{at}": 1.0 for at in range(len(self.most))}
        seed = derive_seed(self.spec.run.random_seed, self.stage)
        proposer = Proposer(self.spec[SearchSettings], seed, self._suggest, lambda genotype: True, [even])
        # Their own standings, so that the trials do not take the place of the tournament's entrants.
        standings, propose = Standings([]), Propose(proposer.propose, self._job, self.wanted)
        yield from propose(dataclasses.replace(history, trials=own), standings)
        return standings.entrants[0].genotype if standings.entrants else None

    def _suggest(self, trial: BaseTrial) -> Genotype:
        shape = [
            width * trial.suggest_float(f"width_{at}", 1 / _WIDEST_CHANGE, _WIDEST_CHANGE, log=True)
            for at, width in enumerate(widths_in(self.spec))
        ]
        return genotype_of(self.spec, self.sizes.largest(shape, self.most, self.limits) or (1,) * len(shape))

    def _job(self, genotype: Genotype, earlier: int) -> Job:
        return Job("", self.spec.replace(**genotype.values), parent=self.parent, work=self._try)

    def _try(self, runner: Runner, job: Job, attempt: Attempt) -> None:
        cuts, widths = self.cuts(), widths_in(job.spec)
        attempt.record.params, attempt.record.macs = self.sizes.counts(widths)
        attempt.scored(0, {PERCEPTUAL: cuts.distance(cuts.cut(widths))})


def starting_from(first: Callable[[Runner, Spec], Checkpoint], job: Job) -> Job:
    """Return a run's job that begins from the checkpoint which `first` makes, such as `Cuts.checkpoint`'s.

    `first` may read the job's `parent`. A run that has begun goes on from its own checkpoint.
    """
    return dataclasses.replace(job, work=functools.partial(_train_from, first))


def _train_from(
    first: Callable[[Runner, Spec], Checkpoint], runner: Runner, job: Job, attempt: Attempt
) -> None:
    start = job.folder / "start.pth"
    if not parent_checkpoint(job.folder):
        write_checkpoint(first(runner, job.spec), start)
    runner(dataclasses.replace(job, work=None, parent=start), attempt)
    start.unlink(missing_ok=True)
