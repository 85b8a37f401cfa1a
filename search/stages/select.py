"""The stages that choose among entrants. They have no jobs of their own."""

import dataclasses
import math
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from ganforge.config.genotype import Genotype
from ganforge.metrics.combined import combined_fid

from ..jobs.job import History, Job
from ..tournament import DEFAULT, Entrant, Standings

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Select:
    """Keeps the default and the best `count` others, or so many from along the front of score and MACs."""

    count: int
    along_front: bool = False

    def __call__(self, history: History, standings: Standings) -> Iterable[Job]:
        alive = sorted((e for e in standings.entrants if e.scores[-1] < math.inf), key=lambda e: e.standing)
        others = [each for each in alive if each.name != DEFAULT]
        if self.along_front and (best := front([e for e in others if not e.is_pruned], lambda e: e.macs)):
            count = min(self.count, len(best))
            others = [best[round(index * (len(best) - 1) / max(count - 1, 1))] for index in range(count)]
        standings.entrants = [each for each in alive if each.name == DEFAULT] + others[: self.count]
        return ()


def front(ranked: Sequence[T], cost: Callable[[T], float | None]) -> list[T]:
    """Return those that no other beats in both score and cost, from a list that has the best score first."""
    kept: list[T] = []
    for each in ranked:
        if not kept or (cost(each) or 0) < (cost(kept[-1]) or 0):
            kept.append(each)
    return kept


@dataclasses.dataclass(frozen=True)
class EnterBaselines:
    """Adds the published designs that the finalists are measured against."""

    # Returns them by name, given the best design so far.
    baselines: Callable[[Genotype], Mapping[str, Genotype]]

    def __call__(self, history: History, standings: Standings) -> Iterable[Job]:
        if best := min(standings.entrants, key=lambda each: each.standing, default=None):
            found = self.baselines(best.genotype)
            standings.entrants += [Entrant(name, found[name], is_baseline=True) for name in found]
        return ()


@dataclasses.dataclass(frozen=True)
class Pick:
    """Picks the finalist with the best mean over its seeds, of those that were sound in all of them.

    Judges count if `by_all_judges` is set, and wherever the main score flatters an entrant.
    """

    by_all_judges: bool = False

    def __call__(self, history: History, standings: Standings) -> Iterable[Job]:
        everyone = list(filter(_is_in_the_running, standings.entrants))
        if all(each.is_baseline for each in everyone):
            everyone = standings.entrants
        allowed = [each for each in everyone if not any(map(_is_disqualified, _results(each)))] or everyone
        own = [each for each in allowed if not each.is_baseline] or allowed
        # A mean over the seeds that survived flatters an entrant.
        sound = [each for each in own if not _lost_a_seed(each)] or list(filter(_results, own))
        if not sound:
            standings.pick = min(own, key=lambda each: each.standing, default=None)
            return ()
        # If time ran out before the leader of the rungs had a final, that leader is the pick.
        shared = min(len(each.scores) for each in sound)
        leader = min(sound, key=lambda each: each.scores[shared - 1 : shared])
        judged = self.by_all_judges or any(r.get("flattered_by") for each in everyone for r in _results(each))
        standings.pick = min(sound, key=lambda each: _mean(each, judged)) if _results(leader) else leader
        return ()


def _results(entrant: Entrant) -> list[dict]:
    return [final.record.result for final in entrant.finals if final.record and final.record.result]


def _is_in_the_running(entrant: Entrant) -> bool:
    """Say whether an entrant has a scored final, or else an earlier score and no final that broke down."""
    return bool(_results(entrant) or (entrant.scores and not _lost_a_seed(entrant)))


def _is_disqualified(result: dict) -> bool:
    return bool(result.get("memorized") or result.get("collapsed"))


def _lost_a_seed(entrant: Entrant) -> bool:
    return any(record and record.state in ("diverged", "failed") for *_, record in entrant.finals)


def _mean(entrant: Entrant, judged: bool) -> float:
    """Combine the means that the leaderboard shows for an entrant."""
    seeds = [final.record.scores for final in entrant.finals if final.record and final.record.scores]
    names = [name for name in (seeds[0] if seeds else ()) if judged or name == "fid"]
    return combined_fid({name: statistics.fmean(s[name] for s in seeds if name in s) for name in names})
