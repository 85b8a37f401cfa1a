"""Defines a job, how it ends, and the history from which a policy chooses the next."""

import dataclasses
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from ganforge.config.genotype import Genotype
from ganforge.config.option import Values
from ganforge.config.spec import Spec
from ganforge.metrics.merit import merit

if TYPE_CHECKING:
    from optuna.trial import FrozenTrial

# A validation's scores, such as `fid` and `pixels/fid`.
Scores = dict[str, float]


@dataclasses.dataclass(frozen=True)
class Job:
    """Describes one stretch of training. `spec` holds its design, its seed and its budget.

    `key` names it in the study, where it runs once for all workers and hosts. Unless it is `brief`, it is a
    run of `ganforge train` under `spec`'s `log_dir`, which must be its own, and resumes there after a kill.
    """

    key: str
    spec: Spec
    # A checkpoint to continue, or another job's folder. If it is missing or damaged, the job trains from
    # the start, to the same step.
    parent: Path | None = None
    # When it must end, by `clock.now`. A brief job is scored where it then stands, a run with a
    # `time_budget` is paced to end then, and any other run fails.
    until: float | None = None
    # A brief job makes no run folder. It is scored at these steps, and stops at the last.
    brief: Sequence[float] = ()
    # If set, `brief` counts in units of this much work (see `work.py`), and not in steps.
    unit: float | None = None
    # Where a brief job leaves its checkpoint.
    save_to: Path | None = None

    @property
    def folder(self) -> Path:
        return Path(self.spec.run.log_dir)


@dataclasses.dataclass(frozen=True)
class Proposal:
    """Asks for a new Optuna trial with these choices. `job` takes the trial's key and its genotype."""

    params: Values
    job: Callable[[str, Genotype], Job]


class Outcome(msgspec.Struct, omit_defaults=True):
    """Holds how a job ended: with a run's `result.json`, a brief job's scores, or why it has neither."""

    result: Any = None
    diverged: str | None = None
    failed: str | None = None
    # A brief job's step and scores at each point where it was scored, and whether it stopped before the last.
    rungs: list[tuple[int, Scores]] = []
    cut_short: bool = False
    # The counted cost of one step, for a job with a `unit`.
    step_work: float | None = None
    # Its seconds in `all`, and for a brief job also to `train` and to `score`.
    seconds: dict[str, float] = {}

    @property
    def last_merit(self) -> float:
        """Return a brief job's last scores as one number, which is infinite if it has none."""
        return merit(self.rungs[-1][1]) if self.rungs else math.inf

    @property
    def disqualified(self) -> bool:
        """Say whether a run's model copies its training images or has collapsed, and so cannot win."""
        return bool(self.result and (self.result.get("memorized") or self.result.get("collapsed")))


def result_merit(result: Mapping[str, Any]) -> float:
    """Return the scores of a stored result, its judges' included, as one positive number."""
    judged = {f"{name}/fid": judge["scores"]["fid"] for name, judge in result.get("judges", {}).items()}
    return max(merit({"fid": result["scores"]["fid"]} | judged), 1e-9)


@dataclasses.dataclass(frozen=True)
class History:
    """Holds all that a policy knows of the work so far, on every worker and host."""

    ended: Mapping[str, Outcome] = dataclasses.field(default_factory=dict)
    # The keys of the jobs and trials under way.
    running: Collection[str] = ()
    # By `clock.now`.
    now: float = 0.0
    # Every Optuna trial, and the numbers of those that a since-mended bug made fail.
    trials: Sequence["FrozenTrial"] = ()
    void: Sequence[int] = ()

    def is_new(self, key: str) -> bool:
        return key not in self.ended and key not in self.running


# Returns what to start now. None means wait while anything is running, and otherwise that all is done.
Policy = Callable[[History], Job | Proposal | None]


def in_order(jobs: Sequence[Job]) -> Policy:
    """Return the policy that runs each of these jobs once."""
    return lambda history: next((job for job in jobs if history.is_new(job.key)), None)
