"""Lists a step's operators with everything about them that a recording would fix for good."""

from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class Trace(TorchDispatchMode):
    """Notes each operator's numbers and shapes, and the addresses of tensors that were made before it began.

    `obstacle` names the first operator that needs the host, and so cannot be recorded on `device`.
    """

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.calls: list[tuple[Any, ...]] = []
        self.obstacle: str | None = None
        # The memory of those earlier tensors, by its address. While it is held here, nothing else gets it.
        self.earlier: dict[int, torch.UntypedStorage] = {}
        self._made: set[int] = set()
        self._kind = device.type

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.namespace == "profiler":
            return func(*args, **(kwargs or {}))
        self.calls.append((func, self._described([args, list((kwargs or {}).items())])))
        result = func(*args, **(kwargs or {}))
        outputs = [each for each in tree_leaves(result) if isinstance(each, Tensor)]
        self._made |= {each.untyped_storage().data_ptr() for each in outputs} - self.earlier.keys()
        self.obstacle = self.obstacle or self._need_of_host(func, args, outputs)
        return result

    def _described(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._described(each) for each in value]
        if not isinstance(value, Tensor):
            return repr(value)
        layout, storage = (value.shape, value.stride(), value.dtype), value.untyped_storage()
        if not storage.data_ptr() or storage.data_ptr() in self._made:
            return layout
        self.earlier[storage.data_ptr()] = storage
        return layout, value.data_ptr()

    def _need_of_host(self, func: Any, args: Any, outputs: list[Tensor]) -> str | None:
        if func is torch.ops.aten.lift_fresh.default:
            return "it makes a tensor from Python's numbers"
        # Indexing is tagged for the sake of masks. By numbers, it waits for nothing.
        by_numbers = func is torch.ops.aten.index.Tensor and not any(
            index is not None and index.dtype == torch.bool for index in args[1]
        )
        waits = torch.Tag.data_dependent_output in func.tags or torch.Tag.dynamic_output_shape in func.tags
        if waits and not by_numbers and args[0].device.type == self._kind:
            return f"it reads a tensor's values, in {func}"
        drawn = outputs if torch.Tag.nondeterministic_seeded in func.tags else []
        if drawn and drawn[0].device.type != self._kind:
            return f"it draws noise on the CPU, in {func}"
        return None

    def difference(self, other: "Trace") -> str | None:
        """Name the first operator in which the two differ, if they do."""
        pairs = zip_longest(self.calls, other.calls, fillvalue=("its length",))
        return next((f"its steps differ, first in {a[0]}" for a, b in pairs if a != b), None)
