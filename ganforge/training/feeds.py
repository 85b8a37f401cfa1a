"""Notes what a step takes from the host, so that a replay can be given the same things for a later step."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from ganforge.config.spec import Spec

# Computes something for any step, from its number and its settings.
ForStep = Callable[[int, Spec], Any]


class Feeds:
    """Notes one step's values and choices. Once `fixed`, it serves the values from tensors that stay put."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._values: list[tuple[ForStep, Any]] = []
        self._choices: list[tuple[ForStep, bool]] = []
        self._serving: Iterator[tuple[ForStep, Any]] | None = None

    def value(self, make: ForStep, step: int, spec: Spec) -> Any:
        if self._serving is not None:
            return tree_map_only(Tensor, Tensor.detach, next(self._serving)[1])
        value = make(step, spec)
        if isinstance(value, int | float):
            value = torch.full((), value, dtype=torch.float32, device=self._device)
        self._values.append((make, value))
        return value

    def choice(self, decide: ForStep, step: int, spec: Spec) -> bool:
        chosen = decide(step, spec)
        if self._serving is None:
            self._choices.append((decide, chosen))
        return chosen

    def suits(self, step: int, spec: Spec) -> bool:
        """Say whether that step would make the choices that were noted."""
        return all(decide(step, spec) == chosen for decide, chosen in self._choices)

    def fixed(self) -> "Feeds":
        """Serve the noted values again, from the first."""
        if self._serving is None:  # A value may be a view of something that must not be overwritten.
            self._values = [
                (make, tree_map_only(Tensor, lambda each: each.detach().clone(), value))
                for make, value in self._values
            ]
        self._serving = iter(self._values)
        return self

    def refill(self, step: int, spec: Spec) -> None:
        """Put that step's values into the fixed tensors, in the order in which a step asks for them."""
        for make, place in self._values:
            value = make(step, spec)
            if isinstance(value, int | float):
                place.fill_(value)
                continue
            for target, source in zip(tree_leaves(place), tree_leaves(value), strict=True):
                if target is not None:
                    target.copy_(source)
