"""Measures what a step of an entrant costs. It is a job, so an entrant that breaks here breaks alone."""

import msgspec

from ganforge.tasks.registry import build_task
from ganforge.training.costs import drawing_seconds, step_seconds
from ganforge.training.engine import Engine
from ganforge.training.flops import step_operations

from ..jobs.job import Attempt, Job
from ..jobs.runner import Runner

_SECONDS = 0.5


class Cost(msgspec.Struct, frozen=True):
    """Holds what one step takes of each measure of compute, by the names that `--equal` uses."""

    time: float
    flops: float
    images: int
    # The steps that `ganforge train` would take, and the seconds to draw one image.
    length: int
    drawing: float
    steps: int = 1


def measure(runner: Runner, job: Job, attempt: Attempt) -> None:
    """Step throw-away networks, and record their `Cost` as the result."""
    spec = job.spec.replace(metrics="none", compile=False, backend="ddp")
    task = build_task(spec, runner.world, runner.inputs(spec))
    seconds = step_seconds(Engine(task), _SECONDS)
    cost = Cost(seconds, step_operations(task), task.images_per_step, task.total_steps, drawing_seconds(task))
    attempt.record.result = msgspec.to_builtins(cost)
