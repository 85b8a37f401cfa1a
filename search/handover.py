"""Chooses the model that a search hands over: the best of all that it trained and scored alike."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from ganforge.metrics.combined import combined_fid
from ganforge.storage.results import Result
from ganforge.storage.saves import intact_save

from .jobs.database import serves_hosts
from .jobs.runs import fetch_result, run_in
from .session import Session
from .tournament import DEFAULT, Entry


@dataclasses.dataclass(frozen=True)
class ScoredRun:
    """Holds a run that has a score. Its `checkpoint` is None unless that is whole and on this host's disk."""

    entry: Entry
    result: Result
    checkpoint: Path | None
    samples: Path | None

    @classmethod
    def of(cls, entry: Entry) -> "ScoredRun":
        result, path = fetch_result(entry.job, entry.record and entry.record.result)
        checkpoint, samples = (
            path.parent.resolve() / name if name else None for name in (result.checkpoint, result.samples)
        )
        return cls(entry, result, checkpoint if checkpoint and intact_save(checkpoint) else None, samples)

    def score(self, by_all_judges: bool) -> float:
        judges = {f"{name}/fid": each.scores["fid"] for name, each in self.result.judges.items()}
        return combined_fid({"fid": self.result.scores["fid"], **(judges if by_all_judges else {})})


def by_all_judges(session: Session, models: Sequence[ScoredRun]) -> bool:
    """Say whether the judges' scores count. All are ranked on one scale, so that holds for all or none."""
    return session.plan.is_timed or any(model.result.flattered_by for model in models)


def best_model(session: Session, models: Sequence[ScoredRun]) -> ScoredRun:
    """Return the best of those that fit the size limits, still exist, and neither copy nor have collapsed."""
    plan, by_all = session.plan, by_all_judges(session, models)

    def standing(model: ScoredRun) -> tuple[bool, bool, bool, bool, float]:
        (entrant, job, _), result = model.entry, model.result
        is_elsewhere = serves_hosts(plan.search.storage) and not run_in(job.folder)
        return (
            not session.limits.allows(entrant.genotype),
            not (model.checkpoint or is_elsewhere),
            bool(result.disqualified),
            # A published baseline lacks the networks that the user asked to keep.
            bool(plan.search.hold) and entrant.is_baseline and entrant.name != DEFAULT,
            model.score(by_all),
        )

    return min(models, key=standing)
