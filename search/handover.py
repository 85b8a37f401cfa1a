"""Chooses the model that a search hands over: the best of all that it trained and scored alike."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

from ganforge.files import write_json
from ganforge.storage.results import Result
from ganforge.storage.saves import whole

from .finals import Final
from .jobs import Outcome, result_merit
from .race import DEFAULT
from .runs import fetch_result, run_in
from .session import Session
from .storage import serves_hosts


@dataclasses.dataclass(frozen=True)
class Model:
    """Holds a run that has a score. Its `checkpoint` is None unless that is whole and on this host's disk."""

    final: Final
    result: Result
    checkpoint: Path | None
    samples: Path | None

    @classmethod
    def of(cls, final: Final, outcome: Outcome) -> "Model":
        result, path = fetch_result(final.job, outcome)
        checkpoint, samples = (
            path.parent.resolve() / name if name else None for name in (result.checkpoint, result.samples)
        )
        return cls(final, result, checkpoint if checkpoint and whole(checkpoint) else None, samples)


def best_model(session: Session, models: Sequence[Model]) -> Model:
    """Return the best of those that fit the size limits, still exist, and neither copy nor have collapsed."""
    plan = session.plan

    def standing(model: Model) -> tuple[bool, bool, bool, bool, float]:
        final, result = model.final, model.result
        is_elsewhere = serves_hosts(plan.search.storage) and not run_in(final.job.folder)
        by_all_judges = plan.is_timed or result.flattered_by
        return (
            not session.budget.allows(final.genotype),
            not (model.checkpoint or is_elsewhere),
            bool(result.disqualified),
            # A published baseline lacks the networks that the user asked to keep.
            bool(plan.search.hold) and final.is_baseline and final.name != DEFAULT,
            result_merit(result.to_json()) if by_all_judges else result.scores["fid"],
        )

    return min(models, key=standing)


def hand_over(model: Model, folder: Path) -> None:
    """Write the file that `--load_path` follows when it is given the search's folder."""
    pointer = folder / "best_model.json"
    if model.checkpoint:
        inside = Path(os.path.relpath(model.checkpoint, folder.resolve())).as_posix()
        write_json(pointer, {"format_version": 1, "checkpoint": inside})
    else:
        pointer.unlink(missing_ok=True)
