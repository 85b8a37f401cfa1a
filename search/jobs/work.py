"""Counts the work in a training step, so that unlike designs can be given equal compute.

Work is the step's floating-point operations, plus a fixed charge for each call to PyTorch. Small networks
spend most of their time on those calls. Unlike a timing, the count does not depend on what else is running.
"""

from typing import Any

from torch.utils._python_dispatch import TorchDispatchMode

from ganforge.console import quiet
from ganforge.seeds import seeded
from ganforge.training.engine import Engine
from ganforge.training.flops import step_operations
from ganforge.training.task import Task

# The operations that a CPU thread, or a GPU, could do in the time that one call takes.
_CALL = {"cpu": 7e5, "gpu": 2e8}


class _Calls(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += 1
        return func(*args, **(kwargs or {}))


def step_work(task: Task) -> float:
    """Return the work in one step of both networks and any frozen backbone. The task is left untouched."""
    device = task.world.device
    with seeded(device, "work"), quiet(warnings_too=True):
        engine = Engine(
            type(task)(task.spec.replace(compile=False, cuda_graph=False), task.world, task.inputs)
        )
        engine.advance()  # The first step also sets the optimisers up.
        with _Calls() as calls:
            engine.advance()
    return step_operations(task) + calls.count * _CALL["cpu" if device.type == "cpu" else "gpu"]
