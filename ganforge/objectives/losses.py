"""Defines the adversarial losses. Scores are float32 with a row for each image; higher means more real.

The command line reads this table, so the losses use tensors' own methods, and torch is not imported.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor


@dataclasses.dataclass(frozen=True)
class Loss:
    """Holds both networks' losses, as functions of the real and the fake scores."""

    discriminator: Callable[[Tensor, Tensor], Tensor]
    generator: Callable[[Tensor, Tensor], Tensor]
    # Unless it is relativistic, no real image is scored for the generator, and its `real` is empty.
    relativistic: bool = False
    regularizers: tuple[str, ...] = ()


def _softplus(x: Tensor) -> Tensor:
    return x.logaddexp(x.new_zeros(()))


def _wasserstein(real: Tensor, fake: Tensor) -> Tensor:
    return fake.mean() - real.mean()


def _raise_fakes(real: Tensor, fake: Tensor) -> Tensor:
    return -fake.mean()


def _beat_paired_reals(real: Tensor, fake: Tensor) -> Tensor:
    """Pair each fake with a real image. A larger batch of fakes uses them again."""
    paired = real.repeat(-(-len(fake) // len(real)), *[1] * (real.dim() - 1))[: len(fake)]
    return _softplus(paired - fake).mean()


LOSSES = {
    "hinge": Loss(lambda real, fake: (1 - real).relu().mean() + (1 + fake).relu().mean(), _raise_fakes),
    "standard": Loss(
        lambda real, fake: _softplus(-real).mean() + _softplus(fake).mean(),
        lambda real, fake: _softplus(-fake).mean(),
    ),
    "lsgan": Loss(
        lambda real, fake: (real - 1).square().mean() + fake.square().mean(),
        lambda real, fake: (fake - 1).square().mean(),
    ),
    "wgangp": Loss(_wasserstein, _raise_fakes, regularizers=("gp",)),
    "wgangp-eps": Loss(
        lambda real, fake: _wasserstein(real, fake) + 1e-3 * real.mean().square(),
        _raise_fakes,
        regularizers=("gp",),
    ),
    "wgangp-mode": Loss(_wasserstein, _raise_fakes, regularizers=("gp", "mode_seeking")),
    "r3gan": Loss(
        lambda real, fake: _softplus(fake - real).mean(),
        _beat_paired_reals,
        relativistic=True,
        regularizers=("r1", "r2"),
    ),
}
