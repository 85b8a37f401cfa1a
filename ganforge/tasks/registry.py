"""Finding and building the task that the settings name."""

import importlib
import math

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
        nodes = _batch_nodes_of(earlier) or world.nodes
        spec = spec.replace(batch_nodes=nodes) if nodes > 1 else spec
    return spec if spec.steps.equal_batches else spec.replace(share_fakes=False)


def _batch_nodes_of(checkpoint: Checkpoint) -> int | None:
    """Return the nodes that a run began on. Earlier releases stored only the images that it has seen."""
    settings, ranks = checkpoint.settings, len(checkpoint.rank_states)
    if "batch_nodes" in settings or ranks == 1:
        return settings.get("batch_nodes") or 1
    if not (ranks and checkpoint.step and checkpoint.train_images):
        return None
    on_one_node = math.prod(settings[name] for name in ("dis_batch_size", "n_critic", "accumulated_times"))
    nodes, rest = divmod(checkpoint.train_images, checkpoint.step * on_one_node)
    return None if rest or ranks % nodes else nodes
