"""The stage that trains the better entrants on, rung by rung: successive halving."""

import dataclasses
import itertools
import math
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence

from ganforge.metrics.combined import combined_fid

from ..jobs.job import History, Job, StoredTrial
from ..tournament import DEFAULT, Correlation, Entrant, Standings

# Scores predict once their correlation with those of half the training reaches this.
PREDICTIVE = 0.4


@dataclasses.dataclass(frozen=True)
class Promote:
    """Continues the best one in `reduction` to the next rung, until only `keep` are left.

    Where a rung's scores did not follow from those before, nobody is cut on them. The default always goes on.
    """

    # Returns the job that continues an entrant to a rung, which counts from 1.
    job: Callable[[Entrant, int], Job]
    keep: int
    reduction: int
    # Says whether a job of that rung may still begin, given whether another has.
    is_open: Callable[[History, int, bool], bool]
    # The number of rungs, with the trial as the first.
    rungs: float = math.inf

    def __call__(self, history: History, standings: Standings) -> Iterator[Job]:
        default = [each for each in standings.entrants if each.name == DEFAULT]
        going_on = [each for each in standings.entrants if each.name != DEFAULT]
        standings.correlations.append(half_way_correlation(history.trials))
        for rung in itertools.count(1):
            going_on = sorted((e for e in going_on if e.scores[-1] < math.inf), key=lambda e: e.standing)
            if predicts(standings.correlations[-1]):
                going_on = going_on[: math.ceil(len(going_on) / self.reduction)]
            if len(going_on) <= self.keep or rung >= self.rungs:
                return
            jobs = {entrant: self.job(entrant, rung) for entrant in (*default, *going_on)}
            if self.is_open(history, rung, any(job.key in history.records for job in jobs.values())):
                for entrant, job in jobs.items():
                    yield dataclasses.replace(job, title=f"{entrant.name}, rung {rung}")
            records = {entrant: history.ended(job.key) for entrant, job in jobs.items()}
            ended = {entrant: r for entrant, r in records.items() if r and r.state != "pruned"}
            if not ended or any(job.key in history.running for job in jobs.values()):
                return
            for entrant, record in ended.items():
                entrant.scores.append(combined_fid(record.scores))
            lengths = (standings.correlations[-1].later, next(iter(jobs.values())).budget.rungs[-1])
            standings.correlations.append(_correlation(*lengths, [each.scores[-2:] for each in ended]))
            going_on = [entrant for entrant in ended if entrant.name != DEFAULT]


def half_way_correlation(trials: Iterable[StoredTrial]) -> Correlation:
    """Say how well half a trial predicts the whole, from those that were scored at both."""
    scored = (t.record.rungs for t in trials if len(t.record.rungs) == 2 and t.record.state == "complete")
    return _correlation(0.5, 1, [[combined_fid(scores) for _, scores in rungs] for rungs in scored])


def predicts(correlation: Correlation) -> bool:
    return correlation.value is not None and correlation.value >= PREDICTIVE


def _correlation(earlier: float, later: float, pairs: Sequence[Sequence[float]]) -> Correlation:
    """Return Pearson's correlation of the scores' logarithms. It needs four pairs that vary."""
    logs = [(math.log(a), math.log(b)) for a, b in pairs if 0 < a < math.inf and 0 < b < math.inf]
    sides = list(zip(*logs, strict=True))
    varied = len(logs) > 3 and all(len(set(side)) > 1 for side in sides)
    return Correlation(earlier, later, statistics.correlation(*sides) if varied else None, len(pairs))
