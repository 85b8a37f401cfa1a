"""A tournament: a list of stages that entrants pass through. Every search and comparison is one.

A stage is a function of the history and of the standings that earlier stages left. It yields the jobs that it
wants, and brings the standings up to date from the records of those that have ended. It keeps no state, so
all workers and hosts agree, and a killed tournament goes on where it stopped.
"""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from ganforge.config.genotype import Genotype
from ganforge.metrics.combined import combined_fid
from ganforge.storage.study import JobRecord

from .jobs.job import History, Job

# The name of the starting design.
DEFAULT = "default"


@dataclasses.dataclass(eq=False)
class Entrant:
    """Holds a design, and how it has done so far."""

    name: str
    genotype: Genotype
    # A baseline is there to be measured against. It is the pick only if no other design is sound.
    is_baseline: bool = False
    # Its score after each rung, as one number. Lower is better.
    scores: list[float] = dataclasses.field(default_factory=list)
    # Its trial was pruned, so its first score is of less training than the others'.
    is_pruned: bool = False
    # The counted work in one of its steps, and its generator's multiply-accumulates.
    step_work: float | None = None
    macs: int | None = None
    # Its jobs at other learning rates, and its runs in the order of their seeds.
    tuning: list["Entry"] = dataclasses.field(default_factory=list)
    finals: list["Entry"] = dataclasses.field(default_factory=list)

    @property
    def standing(self) -> tuple[float, float]:
        """Sort by the rungs that were passed, then by the score. Pruned entrants keep their trials' order."""
        if not self.scores or self.scores[-1] == math.inf:
            return math.inf, 0
        return (0, 0) if self.is_pruned and len(self.scores) == 1 else (-len(self.scores), self.scores[-1])


class Entry(NamedTuple):
    """Holds one of an entrant's jobs, and its record once it has ended."""

    entrant: Entrant
    job: Job
    record: JobRecord | None

    @property
    def score(self) -> float:
        """Its last scores as one number, which is infinite if it has none."""
        return combined_fid(self.record.scores if self.record else {})


class Correlation(NamedTuple):
    """Says how well the scores at one rung predicted those at a later one, among so many `entrants`."""

    earlier: float
    later: float
    value: float | None
    entrants: int


class Sight(NamedTuple):
    """Holds the ROC AUC between real and generated images of the best head, and of the pixel branch."""

    backbone: float
    pixels: float

    @property
    def backbone_suits(self) -> bool:
        return self.backbone >= self.pixels


@dataclasses.dataclass
class Standings:
    """Holds where a tournament stands."""

    # Those who are still in it.
    entrants: list[Entrant]
    correlations: list[Correlation] = dataclasses.field(default_factory=list)
    # The best of the entrants.
    pick: Entrant | None = None
    # The design that the model will have, and the job whose weights it will go on from.
    leader: Entry | None = None
    # How well the leader's discriminator sees, the jobs in which it met another, and the best cut's widths.
    sight: Sight | None = None
    race: list[Entry] = dataclasses.field(default_factory=list)
    shape: tuple[int, ...] | None = None
    # The run that trains the leader on, and those that train cheaper cuts of it.
    model: Entry | None = None
    cheaper: list[Entry] = dataclasses.field(default_factory=list)
    # The job to start now, and whether any stage has work left.
    next_job: Job | None = None
    is_over: bool = False

    @property
    def trained_on(self) -> list[Entry]:
        return [*filter(None, [self.model]), *self.cheaper]

    @property
    def runs(self) -> list[Entry]:
        """Return the finals and the models, as far as they have ended."""
        finals = [entry for entrant in self.entrants for entry in entrant.finals]
        return [entry for entry in (*finals, *self.trained_on) if entry.record]


Stage = Callable[[History, Standings], Iterable[Job]]


@dataclasses.dataclass(frozen=True)
class Tournament:
    """Goes through named stages in order. Each begins when all the jobs of the one before have ended."""

    stages: Mapping[str, Stage]
    entrants: Sequence[Entrant] = ()

    def standings(self, history: History) -> Standings:
        standings = Standings([Entrant(each.name, each.genotype, each.is_baseline) for each in self.entrants])
        for name, stage in self.stages.items():
            for job in stage(history, standings):
                if history.is_waiting(job.key):
                    standings.next_job = dataclasses.replace(job, stage=name, title=job.title or job.key)
                    return standings
            if history.is_running(name):
                return standings
        standings.is_over = True
        return standings

    def before(self, stage: str) -> "Tournament":
        """Return the tournament that ends where that stage would begin."""
        names = list(self.stages)[: list(self.stages).index(stage)]
        return Tournament({name: self.stages[name] for name in names}, self.entrants)
