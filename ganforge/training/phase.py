"""A phase: one optimiser's share of a training step, and the context in which it runs."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ganforge.config.spec import Spec
from ganforge.data.batches import send
from ganforge.training.feeds import Feeds, ForStep
from ganforge.world import World


@dataclasses.dataclass
class Context:
    """Tells a phase about the step that it is part of.

    It is a plain object, not a mapping, so DDP hands it to the phase without copying it. A step may be
    replayed without its Python, so whatever depends on `step`, `batch` or a schedule goes through `feed` or
    `choose`.
    """

    world: World
    noise: torch.Generator
    # The settings of this step, after any schedule.
    spec: Spec = dataclasses.field(default_factory=Spec)
    step: int = 0
    # Counts the calling phase's forward passes from the start of the run: its position in the data.
    batch: int = 0
    # What `batch` grows by from one step to the next.
    stride: int = 1
    scaler: torch.amp.GradScaler | None = None
    # Tensors that one phase hands to a later one. Emptied after every step.
    shared: dict[str, Any] = dataclasses.field(default_factory=dict)
    reported: list[tuple[str, Tensor]] = dataclasses.field(default_factory=list)
    # Only in a run whose steps may be replayed.
    feeds: Feeds | None = None

    def feed(self, make: Callable[["Context"], Any]) -> Any:
        """Return `make(context)`: a number, an array, or tensors on the device, of one shape at every step.

        An array becomes a tensor on the device, and so may a number. `make` is called again before each
        replay, with that step's context, so it must read nothing that the step computes.
        """
        if self.feeds:
            return self.feeds.value(self._for_any_step(make), self.step, self.spec)
        return send(value, self.world.device) if isinstance(value := make(self), np.ndarray) else value

    def choose(self, decide: Callable[["Context"], bool]) -> bool:
        """Return `decide(context)`, on which the step may branch."""
        if self.feeds:
            return self.feeds.choice(self._for_any_step(decide), self.step, self.spec)
        return decide(self)

    def every(self, steps: int) -> bool:
        """Say whether this is the first of so many steps."""
        return steps == 1 or self.choose(lambda now: now.step % steps == 0)

    def _for_any_step(self, make: Callable[["Context"], Any]) -> ForStep:
        then = dataclasses.replace(self, feeds=None)

        def at(step: int, spec: Spec) -> Any:
            batch = then.batch + (step - then.step) * then.stride
            return dataclasses.replace(then, step=step, spec=spec, batch=batch).feed(make)

        return at

    def report(self, name: str, value: Tensor) -> None:
        """Log the mean of `value`, without waiting for the device."""
        self.reported.append((name, value.detach().float().mean()))

    def randn(self, count: int, *shape: int) -> Tensor:
        """This rank's rows of one draw for all ranks, so noise is the same on any number of ranks."""
        return self.feed(lambda now: now._own_rows(torch.randn, count, shape))

    def rand(self, count: int, *shape: int) -> Tensor:
        return self.feed(lambda now: now._own_rows(torch.rand, count, shape))

    def _own_rows(self, draw: Any, count: int, shape: Sequence[int]) -> Tensor:
        # A Mac's GPU takes its noise from a generator on the CPU.
        device = self.noise.device if self.world.device.type == "mps" else self.world.device
        rows = draw(count * self.world.size, *shape, generator=self.noise, device=device)
        return rows[count * self.world.rank : count * (self.world.rank + 1)].to(self.world.device)

    def gradient(self, outputs: Tensor, inputs: Tensor) -> Tensor:
        """The differentiable gradient of `outputs.sum()` for a penalty, safe from fp16 underflow."""
        total = outputs.float().sum()
        kind = inputs.device.type
        with contextlib.nullcontext() if inputs.is_meta else torch.autocast(kind, enabled=False):
            if self.scaler is None:
                return torch.autograd.grad(total, inputs, create_graph=True)[0]
            # Dividing by the batch gives this pass the magnitudes of a mean loss, which the scale suits.
            scale = self.scaler.scale(total.new_ones(())) / len(outputs)
            return torch.autograd.grad(total * scale, inputs, create_graph=True)[0] / scale


@dataclasses.dataclass(frozen=True)
class Plan:
    """When and how the engine steps a phase."""

    # The setting that holds its learning rate.
    rate: str
    # Optimiser steps in each engine step: `n_critic` for a discriminator.
    repeats: int = 1
    # Forward passes whose gradients are averaged in each optimiser step.
    accumulate: int = 1
    # The engine steps on which the phase runs; None is all of them.
    steps: range | None = None


class Phase(nn.Module):
    """Owns the networks that one optimiser steps. `forward(context)` returns their loss.

    Networks that the phase only calls must not become its submodules, or the optimiser and DDP would
    claim them: hold them in `calls`, a plain dict. The engine freezes those for the phase's duration.
    """

    def __init__(
        self, name: str, plan: Plan, owns: dict[str, nn.Module], calls: dict[str, nn.Module] | None = None
    ) -> None:
        super().__init__()
        self.name, self.plan, self.calls = name, plan, calls or {}
        self.owns = nn.ModuleDict(owns)

    def forward(self, context: Context) -> Tensor:
        raise NotImplementedError

    def runs_at(self, step: int) -> bool:
        return self.plan.steps is None or step in self.plan.steps
