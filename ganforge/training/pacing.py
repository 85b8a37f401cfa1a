"""Fits a run into `--time_budget`, by moving its last step as the machine's speed shows.

Rates and schedules are functions of the share of the steps that are done. That share is kept equal to the
share of the training time that is spent, so they reach their end values as the time runs out.
"""

import dataclasses
import math

from ganforge import clock
from ganforge.errors import UserError
from ganforge.storage.checkpoint import Checkpoint
from ganforge.training.costs import drawing_seconds, validation_interval, validation_seconds
from ganforge.training.engine import Engine

# The estimate of a step's time follows the machine over so many steps, or so many seconds if that is longer.
_SMOOTHED_STEPS, _SMOOTHED_SECONDS = 10, 10.0
# A step or a validation that compiles or stalls says little about the next. It counts as this many at most.
_MOST_GROWTH = 4
# Besides its two last scorings, a run ends by calibrating the average, saving, drawing a grid and exiting.
_LAST_IMAGES, _LAST_SECONDS = 700, 1.0


@dataclasses.dataclass(frozen=True)
class SavedPace:
    """Holds the pacer's entries in a checkpoint."""

    spent_seconds: float = 0.0
    planned_steps: int | None = None


class Pacer:
    """Times a run's steps, and decides which are scored. Under a budget, it also decides which is the last.

    `started` is when the command began, by `clock.now`, and `earlier` the checkpoint that it resumes.
    """

    def __init__(self, engine: Engine, started: float, earlier: Checkpoint) -> None:
        self._engine, self._task = engine, engine.task
        self.budget = engine.spec.run.budget_seconds
        saved = earlier.task_state(SavedPace)
        self._started = started - saved.spent_seconds
        self._trained = self._trained_earlier = earlier.train_seconds or 0.0
        self._first_step = engine.step
        self._last_look = (engine.step, clock.now())
        self.step_seconds = 0.0
        # The times of one validation and of drawing one image, in steps, so they follow the machine too.
        self.validation_steps: float | None = None
        self._drawing_steps: float | None = None
        self.validating = True
        if not self.budget:
            return
        if any(phase.plan.steps for phase in self._task.phases):
            raise UserError(
                f"--task {engine.spec.run.task} divides its steps among its phases in advance, so it takes "
                "no --time_budget. Give --max_iter."
            )
        asked = {"time_budget": engine.spec.run.time_budget, "max_iter": engine.spec.steps.max_iter}
        unchanged = all(earlier.settings.get(name) == value for name, value in asked.items())
        # Until a step has been timed, nothing says that the end is near.
        unknown = self._within_max_iter(engine.step + 1000)
        self._task.planned_steps = saved.planned_steps if unchanged and saved.planned_steps else unknown

    @property
    def spent(self) -> float:
        return clock.now() - self._started

    def saved(self) -> SavedPace:
        return SavedPace(self.spent, self._task.planned_steps)

    def __contains__(self, step: object) -> bool:
        """Say whether a step before the last is scored. A new run counts step 0 as scored already."""
        return self.validating and step in range(0, 2**62, validation_interval(self._task))

    def restart_timing(self) -> None:
        """Leave out of the steps' time whatever was done since they were last timed."""
        self._last_look = (self._engine.step, clock.now())

    def time_steps(self) -> bool:
        """Take in the steps since the last call. Returns whether scoring's time has just been estimated."""
        steps, seconds = self._engine.step - self._last_look[0], clock.now() - self._last_look[1]
        if not steps:
            return False
        done = self._engine.step - self._first_step
        if done <= self._engine.settling_steps:
            # The first steps may compile or tune their kernels. They count as the quickest of them.
            self.step_seconds = min(self.step_seconds or math.inf, seconds / steps)
            self._trained = self._trained_earlier + done * self.step_seconds
        else:
            self._trained += seconds
            step_seconds = min(seconds / steps, _MOST_GROWTH * self.step_seconds)
            weight = min(1 / _SMOOTHED_STEPS, self.step_seconds / _SMOOTHED_SECONDS)
            self.step_seconds += (step_seconds - self.step_seconds) * weight
        if estimating := done >= self._engine.settling_steps and self._drawing_steps is None:
            drawing = drawing_seconds(self._task)
            self._drawing_steps = drawing / self.step_seconds
            if self.validation_steps is None:
                self.validation_steps = validation_seconds(self._task, drawing) / self.step_seconds
        self.restart_timing()
        return estimating

    def note_validation(self, seconds: float) -> None:
        if self.step_seconds:
            most = _MOST_GROWTH * (self.validation_steps or math.inf)
            self.validation_steps = min(seconds / self.step_seconds, most)

    def plan(self) -> tuple[int, bool]:
        """Return the step at which the run should end, and whether there is time to score before that."""
        step = self._engine.step
        if not self.budget or step >= self._task.total_steps or step == self._first_step:
            return self._task.total_steps, self.validating
        validation = (self.validation_steps or 0) * self.step_seconds
        drawing = _LAST_IMAGES * (self._drawing_steps or 0) * self.step_seconds
        ending = 2 * validation + drawing + _LAST_SECONDS
        left = self.budget - self.spent - ending
        # However slow the steps so far were, the next is the last only if the time is nearly up.
        next_two = 2 * self.step_seconds if step - self._first_step >= self._engine.settling_steps else 0
        fewest = 2 if left > next_two else 1 if left > -self.step_seconds / 2 else 0
        more = max(int(step * left / self._trained), fewest)
        return self._within_max_iter(step + more), left > 2 * validation

    def _within_max_iter(self, steps: int) -> int:
        return min(steps, self._engine.spec.steps.max_iter or steps)
