"""Finding and building the task that the settings name."""

import importlib

from ganforge.config.catalog import DEFAULT_TASK
from ganforge.config.spec import Spec
from ganforge.errors import UserError
from ganforge.training.seeds import seeded
from ganforge.training.task import Inputs, Task
from ganforge.world import World


def task_class(spec: Spec) -> type[Task]:
    """Import the task on demand, so that one task's libraries never slow another's start."""
    if spec.data.has_classes and spec.run.task != DEFAULT_TASK:
        raise UserError(f"--task {spec.run.task} takes no classes. Leave out --conditional and its labels.")
    return getattr(importlib.import_module(f"ganforge.tasks.{spec.run.task}.task"), spec.task.implementation)


def build_task(spec: Spec, world: World, inputs: Inputs | None = None) -> Task:
    """Every rank builds under one seed, and so starts from the same weights."""
    kind = task_class(spec)
    inputs = inputs or kind.load_inputs(spec, world)
    with seeded(world.device, spec.run.random_seed, "build"):
        return kind(spec, world, inputs)
