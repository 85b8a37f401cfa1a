"""Defines a job, its budget, and the history from which the next is chosen."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from optuna.distributions import BaseDistribution

from ganforge.config.genotype import Genotype
from ganforge.config.option import Values
from ganforge.config.spec import Spec
from ganforge.metrics.combined import combined_fid
from ganforge.storage.study import JobRecord, Scores

from .team import ONE_DEVICE, Team


@dataclasses.dataclass(frozen=True)
class Budget:
    """Says how long a job trains. Without `rungs`, its settings do, in steps, epochs or time."""

    # It is scored at each of these steps, stops at the last, and makes no run folder.
    rungs: Sequence[float] = ()
    # If set, `rungs` counts in units of this much work (see `work.py`), and not in steps.
    unit: float | None = None
    # When it must end, by `clock.now`. A job with rungs is scored where it then stands, a run with a
    # `time_budget` is paced to end then, and any other run is pruned without a score.
    deadline: float | None = None
    # Whether `rungs` count from the parent's step, and not from the start.
    after_parent: bool = False


@dataclasses.dataclass(frozen=True)
class Proposal:
    """Holds a design that was drawn from a space, with the choices that Optuna's samplers learn from."""

    genotype: Genotype
    params: Values
    distributions: Mapping[str, BaseDistribution]
    # The number of the best trial at the time.
    based_on: int | None = None


@dataclasses.dataclass
class Attempt:
    """Takes what a job reports while it runs, into its `record`."""

    record: JobRecord = dataclasses.field(default_factory=JobRecord)
    # To be called after each training step, with the step.
    on_step: Callable[[int], None] = lambda step: None
    should_prune: Callable[[], bool] = lambda: False
    # The devices that the job may use.
    team: Team = ONE_DEVICE

    def scored(self, step: int, scores: Scores) -> bool:
        """Record the scores at a rung, and say whether the job should train on."""
        self.record.rungs.append((step, scores))
        return not self.should_prune()


@dataclasses.dataclass(frozen=True)
class Job:
    """Describes one stretch of training. `spec` holds its design and its seed.

    `key` names it in the study, where it runs once for all workers and hosts. Without rungs, it is a run of
    `ganforge train` under `spec`'s `log_dir`, which must be its own, and resumes there after a kill.
    """

    key: str
    spec: Spec
    budget: Budget = Budget()
    # A checkpoint to continue or to read, or another job's folder. It is fetched from the host that made it.
    # If it is missing or damaged, the job trains from the start, to the same step.
    parent: Path | None = None
    # Where a job with rungs, or with `work`, leaves its checkpoint.
    save_to: Path | None = None
    # What to do in place of training. It is called with the `Runner`, the job and its `Attempt`, and leaves
    # what it found in `attempt.record.result`, as a dictionary that JSON can hold.
    work: Callable[[Any, "Job", Attempt], None] | None = None
    # Whether a run trains on every device, with DDP and the same global batch. No job should run beside it.
    # Each node then calls its `work`, which must come to the same on all of them.
    every_device: bool = False
    # The `output` of any other jobs that it reads, such as a teacher's. They are fetched like the parent.
    reads: Sequence[Path] = ()

    # The stages fill these in: what people call it, who asked for it, and for an Optuna trial its choices.
    title: str = ""
    stage: str = ""
    proposal: Proposal | None = None

    @property
    def folder(self) -> Path:
        return Path(self.spec.run.log_dir)

    @property
    def output(self) -> Path:
        """Return where it leaves what another job may need."""
        return self.save_to or self.folder

    @property
    def places(self) -> list[Path]:
        """Return where the checkpoints lie that it may need: its own, its parent's and those it reads."""
        return [self.folder, *filter(None, [self.parent]), *self.reads]


def trial_key(number: int) -> str:
    return f"trial {number}"


def trial_number(key: str) -> int | None:
    """Return the number of the trial that has this key, if it is a trial's."""
    number = key.removeprefix("trial ")
    return int(number) if number != key and number.isdecimal() else None


@dataclasses.dataclass(frozen=True)
class StoredTrial:
    """Holds a job that is also an Optuna trial: its choices, and its record."""

    number: int
    params: Values
    distributions: Mapping[str, BaseDistribution]
    record: JobRecord

    @functools.cached_property
    def genotype(self) -> Genotype:
        return Genotype.from_json(self.record.genotype, trial_key(self.number))

    @functools.cached_property
    def score(self) -> float:
        """Its last scores as one number, which is infinite if it has none."""
        return combined_fid(self.record.scores)

    @functools.cached_property
    def standing(self) -> tuple[float, float]:
        """Sorts complete trials first, which all had the same budget, and then those that trained longest."""
        return -(math.inf if self.record.state == "complete" else self.record.rungs[-1][0]), self.score


@dataclasses.dataclass(frozen=True)
class History:
    """Holds all that is known of the work so far, on every worker and host."""

    # Of every job that was ever claimed, by its key.
    records: Mapping[str, JobRecord]
    # The trials that count towards `--n_trials`, and the number that the next one gets.
    trials: Sequence[StoredTrial] = ()
    next_trial: int = 0
    # The keys of the jobs that a live worker holds.
    running: frozenset[str] = frozenset()
    # By `clock.now`.
    now: float = 0.0
    # A callback has asked for no more trials.
    trials_stopped: bool = False

    def ended(self, key: str) -> JobRecord | None:
        record = self.records.get(key)
        return record if record and record.has_ended else None

    def is_waiting(self, key: str) -> bool:
        """Say whether a job is there for the taking: it is new, or it was stopped, or it lost its worker."""
        return key not in self.running and not self.ended(key)

    def is_running(self, stage: str) -> bool:
        return any(self.records[key].stage == stage for key in self.running)

    def has_begun(self, *stages: str) -> bool:
        return any(record.stage in stages for record in self.records.values())

    def of(self, stage: str) -> "History":
        """Return the history without other stages' trials, whose scores are of another kind."""
        return dataclasses.replace(self, trials=[each for each in self.trials if each.record.stage == stage])

    @functools.cached_property
    def ranked(self) -> list[StoredTrial]:
        """The trials that have a score, best first."""
        scored = (trial for trial in self.trials if trial.score < math.inf)
        return sorted(scored, key=lambda trial: trial.standing)
