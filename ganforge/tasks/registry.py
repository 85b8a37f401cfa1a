"""Finding and building the task that the settings name."""

import importlib

from ganforge.config.catalog import DEFAULT_TASK
from ganforge.config.spec import Spec
from ganforge.errors import UserError
from ganforge.loading import read_checkpoint
from ganforge.seeds import seeded
from ganforge.storage.checkpoint import Checkpoint
from ganforge.storage.design import design
from ganforge.training.task import Inputs, Task
from ganforge.world import World


def task_class(spec: Spec) -> type[Task]:
    """Import the task on demand, so that one task's libraries never slow another's start."""
    if spec.data.has_classes and spec.run.task != DEFAULT_TASK:
        raise UserError(f"--task {spec.run.task} takes no classes. Leave out --conditional and its labels.")
    return getattr(importlib.import_module(f"ganforge.tasks.{spec.run.task}.task"), spec.task.implementation)


def build_task(spec: Spec, world: World, inputs: Inputs | None = None) -> Task:
    """Every rank builds under one seed, and so starts from the same weights."""
    if len(set(world.gather((design(spec), spec.run.random_seed)))) > 1:
        raise UserError(
            f"The {world.size} processes of this run were given different settings or seeds. Give them the "
            "same, or give --world-size 1 to make each task of srun or mpirun a run of its own."
        )
    kind, spec = task_class(spec), _as_trained(spec, world)
    inputs = inputs or kind.load_inputs(spec, world)
    with seeded(world.device, spec.run.random_seed, "build"):
        return kind(spec, world, inputs)


def _as_trained(spec: Spec, world: World) -> Spec:
    """Settle what the run then stores: the nodes that its batches count for, and whether it shares fakes."""
    if spec.machine.batch_nodes is None:
        earlier = read_checkpoint(spec.run.load_path) if spec.run.load_path else Checkpoint()
        nodes = earlier.settings.get("batch_nodes", world.nodes) or 1
        spec = spec.replace(batch_nodes=nodes) if nodes > 1 else spec
    return spec if spec.steps.equal_batches else spec.replace(share_fakes=False)
