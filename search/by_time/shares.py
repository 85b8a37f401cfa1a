"""Decides for how long each stage of a search by time may begin jobs.

A score falls with about the cube root of the steps, so each 3% of the time that goes to choosing makes the
model 1% worse. Choosing is therefore kept short.
"""

import dataclasses
import itertools
import math
import statistics
from collections.abc import Callable

from ganforge.config.groups.training import RunSettings
from ganforge.storage.study import TimePlan

from ..jobs.job import History
from ..plan import SearchPlan
from ..stages.promote import half_way_correlation, predicts
from ..stages.seeds import undecided
from ..tournament import Entrant, Standings

# From trained weights: the share of the time that the starting design trains for, that each discriminator
# gets in the race, that all the cuts get, and the most that the cheaper models get.
START, RACER, CUTS, CHEAPER = 0.15, 0.025, 0.04, 0.08
MOST_CUTS = 128
# From scratch: the shares by which stages should have ended. Trials end sooner once there are many. Rungs
# lengthen the finals, so they end early. A second seed, without which there is no verdict, may end later.
TRIALS, MANY_TRIALS, RUNGS, SEEDS, SECOND_SEED = 0.18, 0.1, 0.14, 0.27, 0.3
# On a machine that has slowed down: when a trial or a rung is stopped, and when a final is.
STOP_TRIALS, STOP_FINALS = 0.45, 0.75
# These first trials are also scored half way, to see whether so short a training predicts anything.
PROBES = 6
_FEWEST_TRIALS, _MANY = 3, 12
_AFTER_FINALS = ("cuts", "model")


def budget_seconds(time_plan: TimePlan) -> float:
    return RunSettings(time_budget=time_plan.time_budget).budget_seconds or 0


@dataclasses.dataclass(frozen=True)
class TimeShares:
    """Answers the stages' questions about time. No stage opens again once a later one has begun."""

    plan: SearchPlan
    time_plan: TimePlan
    # Returns when the search must end, by `clock.now`.
    ends_at: Callable[[], float]

    def moment(self, share: float) -> float:
        return self.ends_at() - (1 - share) * self.time_plan.available

    def ending(self, share: float) -> tuple[float, float]:
        """Return the seconds that the search will have had at a share of its time, and that `moment`."""
        return budget_seconds(self.time_plan) - (1 - share) * self.time_plan.available, self.moment(share)

    def length(self, rung: int) -> float:
        """Return the training that an entrant has had at a rung, in units of a trial's."""
        return float(self.plan.typed("reduction", 2) ** rung)

    def final_length(self, standings: Standings) -> float:
        return self.length(max(len(each.scores) for each in standings.entrants))

    def wants_a_trial(self, history: History) -> bool:
        count = len(history.trials)
        if count >= self.plan.typed("n_trials", math.inf) or history.has_begun(
            "rungs", "rates", "finals", *_AFTER_FINALS
        ):
            return False
        in_time = history.now + _seconds(history, 1) <= self.moment(TRIALS if count < _MANY else MANY_TRIALS)
        # While scores predict nothing, time is better spent on training these for longer.
        probes = half_way_correlation(history.trials[:PROBES])
        worthwhile = probes.entrants < PROBES or predicts(probes)
        too_few = count < _FEWEST_TRIALS and history.now < self.moment(RUNGS)
        timeout = self.moment(0) + (self.plan.search.timeout or math.inf)
        return not count or (((in_time and worthwhile) or too_few) and history.now < timeout)

    def has_time_for_a_rung(self, history: History, rung: int, has_begun: bool) -> bool:
        seconds = _seconds(history, self.length(rung) - self.length(rung - 1))
        # A rung is worth beginning only if two entrants can get through it.
        in_time = history.now + seconds * (1 if has_begun else 2) <= self.moment(RUNGS)
        return in_time and not history.has_begun("rates", "finals", *_AFTER_FINALS)

    def has_time_for_finals(self, history: History) -> bool:
        return history.now < self.moment(STOP_TRIALS) and not history.has_begun(*_AFTER_FINALS)

    def due_a_final(self, history: History, standings: Standings, index: int) -> list[Entrant]:
        """Return those who get this seed. A later one is begun only if all who need it can have it."""
        everyone = [each for each in standings.entrants if each.step_work]
        if not self.has_time_for_finals(history):
            return []
        if not index:
            return everyone
        before = [each.finals[index - 1].job.key for each in everyone]
        if not history.records.keys() & before or history.running.intersection(before):
            return []
        due = everyone if "final_seeds" in self.plan.pinned else undecided(everyone, index)
        if not due or any(each.finals[index].job.key in history.records for each in everyone):
            return due
        seconds = _seconds(history, self.final_length(standings)) * math.ceil(
            len(due) / self.time_plan.workers
        )
        return due if history.now + seconds <= self.moment(SECOND_SEED if index == 1 else SEEDS) else []


def _seconds(history: History, units: float) -> float:
    """Estimate the time of a job that trains for so many units, from the last few trials."""
    timed = (trial.record.seconds for trial in reversed(history.of("trials").trials) if trial.record.scores)
    each = [seconds["all"] + (units - 1) * seconds["train"] for seconds in itertools.islice(timed, 3)]
    return statistics.fmean(each or [0.0])
