"""Describes what a training command would do, and at what cost, without making a run."""

import contextlib
import sys
from typing import Any

import torch

from ganforge.config.record import command_line
from ganforge.files import expanded
from ganforge.outputs import check_writable
from ganforge.ranking.cells import count, duration
from ganforge.storage.checkpoint import Checkpoint
from ganforge.storage.run_folder import RunFolder
from ganforge.training import costs
from ganforge.training.engine import Engine
from ganforge.training.pacing import SavedPace


def describe_plan(engine: Engine, earlier: Checkpoint, own: RunFolder | None) -> dict[str, Any]:
    """Time a few steps of an engine that was set up as for the run. `plan` is the whole answer as text.

    `earlier` is the checkpoint that it resumes, and `own` the folder that it continues in, if any.
    """
    task, spec, world, done = engine.task, engine.spec, engine.world, engine.step
    world.on_main(lambda: check_writable(own.path if own else expanded(spec.run.log_dir), "--log_dir"))
    step_seconds = costs.step_seconds(engine)
    engine.collect_stats()  # A run that diverges at once says so here too.
    validation = costs.validation_seconds(task, costs.drawing_seconds(task))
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
        f"Training: {steps:,} steps of {step_seconds:.2g} s on {world.size} × {world.device.type}, "
        f"about {duration(steps * step_seconds)}.",
        validation and f"Scoring: {scorings:,} times {duration(validation)}, and once the reference images.",
        (memory := _peak_memory(world.device)) and f"Memory: {memory / 2**30:.1f} GiB at the peak so far.",
        costs.scoring_warning(task, step_seconds, validation),
    ]
    return {
        "plan": "\n".join(line for line in lines if isinstance(line, str)),
        "steps": steps,
        "seconds": steps * step_seconds + scorings * validation,
        "memory_bytes": memory,
    }


def _peak_memory(device: torch.device) -> int | None:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    with contextlib.suppress(ImportError):  # Windows has no such module.
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return None
