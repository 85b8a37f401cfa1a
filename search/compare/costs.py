"""Measures what a step of an entrant costs. It is a job, so an entrant that breaks here breaks alone."""

import contextlib

import msgspec

from ganforge import clock
from ganforge.console import quiet
from ganforge.errors import Diverged
from ganforge.tasks.registry import build_task
from ganforge.training.costs import drawing_seconds
from ganforge.training.devices import release
from ganforge.training.engine import Engine
from ganforge.training.flops import step_operations

from ..jobs import Job, Outcome
from ..runner import Runner

_FEWEST_STEPS, _MOST_STEPS, _SECONDS = 2, 16, 0.5


class Cost(msgspec.Struct, frozen=True):
    """Holds what one step takes of each measure of compute, by the names that `--equal` uses."""

    time: float
    flops: float
    images: int
    # The steps that `ganforge train` would take, and the seconds to draw one image.
    length: int
    drawing: float
    steps: int = 1


def measure(runner: Runner, job: Job) -> Outcome:
    """Step throw-away networks. The outcome's `result` is a `Cost`."""
    release(runner.world.device)
    # It may take more steps here than it would train for.
    spec = job.spec.replace(metrics="none", compile=False, backend="ddp")
    with quiet():
        engine = Engine(task := build_task(spec, runner.world, runner.inputs(spec)))
        length, task.planned_steps = task.total_steps, max(task.total_steps, _MOST_STEPS + 1)
        _step(engine)  # The first is slow.
        started, steps = clock.now(), 0
        while steps < _FEWEST_STEPS or (
            steps < min(_MOST_STEPS, length) and clock.now() < started + _SECONDS
        ):
            _step(engine)
            steps += 1
        seconds = (clock.now() - started) / steps
        sizes = (task.images_per_step, length, drawing_seconds(task))
        return Outcome(msgspec.to_builtins(Cost(seconds, step_operations(task), *sizes)))


def _step(engine: Engine) -> None:
    engine.advance()
    # This waits for the device. An entrant that diverges at its own rates may yet be tuned.
    with contextlib.suppress(Diverged):
        engine.collect_stats()
