"""The stage that repeats entrants on several seeds: the finals."""

import dataclasses
import math
import statistics
from collections.abc import Callable, Iterator, Sequence

from ganforge.metrics.combined import combined_fid

from ..jobs.job import History, Job
from ..tournament import DEFAULT, Entrant, Entry, Standings

# The deviation of a score's logarithm between seeds, until a tournament has seeds of its own to go by.
_USUAL_NOISE = 0.1


@dataclasses.dataclass(frozen=True)
class Seeds:
    """Gives each entrant up to `count` runs. All get one seed before any gets the next."""

    # Returns an entrant's run of that index.
    job: Callable[[Entrant, int, Standings], Job]
    count: int
    # Returns those who should have their run of that index. Without it, all should.
    due: Callable[[History, Standings, int], Sequence[Entrant]] | None = None

    def __call__(self, history: History, standings: Standings) -> Iterator[Job]:
        for entrant in standings.entrants:
            for index in range(self.count):
                job = self.job(entrant, index, standings)
                job = dataclasses.replace(job, title=f"{entrant.name}, seed {job.spec.run.random_seed}")
                entrant.finals.append(Entry(entrant, job, history.ended(job.key)))
        for index in range(self.count):
            due = self.due(history, standings, index) if self.due else standings.entrants
            yield from (entrant.finals[index].job for entrant in due)


def undecided(entrants: Sequence[Entrant], seeds: int) -> list[Entrant]:
    """Return those who need another seed, judging by their first `seeds`.

    They are the leader and all within twice the noise of it. Everyone on whom the report gives a verdict,
    which is the leader, the default and the baselines, needs at least two.
    """
    scores = {
        e: [combined_fid(f.record.scores if f.record else {}) for f in e.finals[:seeds]] for e in entrants
    }
    logs = {e: [math.log(max(s, 1e-9)) for s in own] for e, own in scores.items() if max(own) < math.inf}
    means = {each: statistics.fmean(own) for each, own in logs.items() if not each.is_baseline}
    if not means:
        return []
    squares = sum(statistics.pvariance(own) * seeds for own in logs.values())
    noise = math.sqrt((_USUAL_NOISE**2 + squares) / (1 + len(logs) * (seeds - 1)) * 2 / seeds)
    close = [each for each, mean in means.items() if mean - min(means.values()) <= 2 * noise]
    if seeds == 1:
        return [each for each in entrants if each.is_baseline or each.name == DEFAULT or each in close]
    return close if len(close) > 1 else []
