"""Describes what a training command would do, and at what cost, without making a run."""

import contextlib
import statistics
import sys
from typing import Any

import torch

from ganforge import clock
from ganforge.checkpoint_format import Checkpoint
from ganforge.compat.checkpoints import read_checkpoint
from ganforge.config.record import command_line
from ganforge.config.spec import Spec
from ganforge.leaderboard.cells import count, duration
from ganforge.metrics.protocol import Protocol
from ganforge.metrics.scorer import wanted_metrics
from ganforge.tasks.registry import build_task
from ganforge.training import costs
from ganforge.training.checkpoint import step_of
from ganforge.training.devices import pick_device
from ganforge.training.engine import Engine
from ganforge.training.pacing import SavedPace
from ganforge.world import World

_TIMED_STEPS = 3


def describe_plan(spec: Spec) -> dict[str, Any]:
    """Time a few steps of throw-away networks, in one process. `plan` is the whole answer as text."""
    device = pick_device(spec.machine)
    # Without metrics, no reference statistics are computed, which could take an hour.
    engine = Engine(task := build_task(spec.replace(metrics="none", backend="ddp"), World(device)))
    step_seconds, validation = _step_seconds(engine), 0.0
    if spec.task.protocol is Protocol and wanted_metrics(spec.scoring):
        per_image = costs.drawing_seconds(task) + costs.extractor_seconds(spec.scoring, device)
        validation = spec.scoring.num_eval_imgs * per_image
    earlier = read_checkpoint(spec.run.load_path) if spec.run.load_path else Checkpoint()
    done = step_of(earlier, task) if spec.run.load_path else 0
    if budget := spec.run.budget_seconds:
        left = budget - earlier.task_state(SavedPace).spent_seconds
        fitting = done + costs.fitting_steps(task, left, step_seconds, validation)
        task.planned_steps = min(fitting, spec.steps.max_iter or fitting)
    steps = max(task.total_steps - done, 0)
    scorings = costs.scorings(task, steps) if steps else 0
    params, macs = task.measure(task.inputs.sized(spec))
    lines = [
        command_line(spec),
        f"Generator: {count(params)} parameters, {count(macs)} multiply-accumulates an image.",
        done and f"The checkpoint is at step {done:,}. What follows is the rest of the run.",
        f"Training: {steps:,} steps of {step_seconds:.2g} s in one process on {device.type}, "
        f"about {duration(steps * step_seconds)}.",
        validation and f"Scoring: {scorings:,} times {duration(validation)}, and once the reference images.",
        (memory := _peak_memory(device)) and f"Memory: {memory / 2**30:.1f} GiB at the peak so far.",
        costs.scoring_warning(task, step_seconds, validation),
    ]
    return {
        "plan": "\n".join(line for line in lines if isinstance(line, str)),
        "steps": steps,
        "seconds": steps * step_seconds + scorings * validation,
        "memory_bytes": memory,
    }


def _step_seconds(engine: Engine) -> float:
    """Return the mean time of the steps after the first, which is slow. Lazy penalties get a whole cycle."""
    objective, times = engine.spec.objective, []
    cycle = max((objective.interval(each.network) for each in objective.penalties().values()), default=1)
    for _ in range(min(1 + max(_TIMED_STEPS, cycle), engine.task.total_steps)):
        started = clock.now()
        engine.advance()
        engine.collect_stats()
        times.append(clock.now() - started)
    return statistics.fmean(times[1:] or times)


def _peak_memory(device: torch.device) -> int | None:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    with contextlib.suppress(ImportError):  # Windows has no such module.
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return None
