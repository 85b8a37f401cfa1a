"""Counts the floating-point operations (FLOPs) of training: both networks, forward and backward.

As is usual, only convolutions and matrix products count, at two operations for each multiply-accumulate.
"""

import math
from collections import defaultdict
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import conv_flop_count, flop_registry

from ganforge.console import log, quiet
from ganforge.seeds import seeded
from ganforge.training.engine import Engine
from ganforge.training.task import Task
from ganforge.world import World

# Minibatch statistics and the path-length penalty need a few images.
_SMALL_BATCH = 4


class _Counter(TorchDispatchMode):
    """Applies PyTorch's formulas. Its own counter fails on gradient penalties."""

    total = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        out = func(*args, **(kwargs or {}))
        if func.overloadpacket is torch.ops.aten.convolution_backward:
            # Each gradient costs one forward pass. PyTorch's formula overlooks a convolution's groups.
            gradient, images, weight = args[:3]
            transposed, wanted = args[7], args[10]
            self.total += sum(wanted[:2]) * conv_flop_count(
                images.shape, weight.shape, gradient.shape, transposed
            )
        elif formula := flop_registry.get(func.overloadpacket):
            self.total += formula(*args, **(kwargs or {}), out_val=out)
        return out


def step_operations(task: Task) -> float:
    """Return the mean FLOPs of one engine step, over all ranks. The task itself is left untouched.

    It steps a throw-away copy at a small batch. Networks that grow count at their full size.
    """
    steps, world = task.spec.steps, task.world
    shrink, rest = divmod(math.gcd(steps.gen_batch_size, steps.dis_batch_size), _SMALL_BATCH)
    shrink = 1 if rest else shrink
    spec = task.spec.replace(
        gen_batch_size=steps.gen_batch_size // shrink,
        dis_batch_size=steps.dis_batch_size // shrink,
        grow_steps=None,
        batch_nodes=None,
        compile=False,
        cuda_graph=False,
        sync_bn=False,
        backend="ddp",
        zero_stage=None,
        deepspeed_config=None,
    )
    # Lazy penalties make some steps dearer than others. One of each kind stands for the rest.
    intervals = (spec.objective.d_reg_interval, spec.objective.g_reg_interval)
    kinds, period = defaultdict(list), math.lcm(*intervals)
    for step in range(period):
        kinds[tuple(step % interval == 0 for interval in intervals)].append(step)
    total = 0
    with seeded(world.device, "operations"), quiet(warnings_too=True), sdpa_kernel(SDPBackend.MATH):
        engine = Engine(type(task)(spec, World(world.device), task.inputs))
        for alike in kinds.values():
            engine.step = alike[0]
            with _Counter() as counter:
                engine.advance()
            total += counter.total * len(alike)
    return total / period * shrink * (task.spec.machine.batch_nodes or 1)


def training_operations(task: Task, steps: int) -> float | None:
    """Return the FLOPs of a run's steps, or None where its steps differ or cannot be counted."""
    if any(task.spec.networks.grow_steps or ()) or any(phase.plan.steps for phase in task.phases):
        return None
    try:
        return steps * step_operations(task)
    except Exception as error:  # A finished run must not lose its result to a count.
        log.info(f"The operations of training could not be counted: {error}")
        return None
