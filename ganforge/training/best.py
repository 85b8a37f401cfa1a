"""Decides which of a run's validations is its best."""

import dataclasses
from collections.abc import Callable, Mapping

from ganforge.metrics.combined import combined_fid
from ganforge.metrics.judges import judgements
from ganforge.storage.checkpoint import Checkpoint
from ganforge.storage.results import SCORE_SIGNS
from ganforge.training.task import Task


@dataclasses.dataclass(frozen=True)
class SavedBest:
    """Holds the best validation's step in a checkpoint, and its combined score where that chose it."""

    best_step: int | None = None
    best_merit: float | None = None
    best_is_flawed: bool = False


class BestValidation:
    """Keeps the best validation's `score`, starting from the best checkpoint that the run already has.

    A model that copies or has collapsed comes after any that does not, whatever their scores.
    A score that flatters the model never decides alone. If a judge is not flattered, the geometric mean of
    all the Fréchet distances decides, and otherwise the newest validation is the best.
    """

    def __init__(self, task: Task, earlier: Checkpoint) -> None:
        self._monitor = task.monitor
        earlier = earlier if earlier.monitor in (None, task.monitor) else Checkpoint()
        self.score: float | None = earlier.best_score
        own, judges = judgements(task.protocol, {}, task.spec)
        self._flattered = bool(own.flattered_by)
        self._has_fair_judge = self._monitor == "fid" and not all(j.flattered_by for j in judges.values())
        # Merits compare only under the same judges.
        same_judges = earlier.settings.get("judges") == task.spec.scoring.judges
        saved = earlier.task_state(SavedBest)
        self.saved = SavedBest(earlier.step, saved.best_merit if same_judges else None, saved.best_is_flawed)

    def improves(self, step: int, scores: Mapping[str, float], is_flawed: Callable[[], bool]) -> bool:
        """Take in a validation, and say whether it is the best. With no score to go by, the newest is."""
        score, combined = scores.get(self._monitor), None
        if score is None:
            better = self.score is None
        elif not self._flattered:
            sign = SCORE_SIGNS[self._monitor]
            better = self.score is None or sign * score < sign * self.score
        elif self._has_fair_judge:
            combined = combined_fid(scores)
            better = self.saved.best_merit is None or combined < self.saved.best_merit
        else:
            better = True
        # The check takes time, so it is made only where it can decide.
        flawed = score is not None and (better or self.saved.best_is_flawed) and is_flawed()
        if score is not None and self.score is not None and flawed != self.saved.best_is_flawed:
            better = not flawed
        if better:
            self.score, self.saved = score, SavedBest(step, combined, flawed)
        return better
