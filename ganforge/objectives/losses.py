"""Defines the adversarial losses. Scores are float32 with a row for each image; higher means more real.

Each also has an entry of `LOSS_TRAITS`, among the settings.
"""

import dataclasses
from collections.abc import Callable

from torch import Tensor

Mean = Callable[[Tensor], Tensor]


@dataclasses.dataclass(frozen=True)
class Loss:
    """Holds both networks' losses, as functions of the real and the fake scores."""

    discriminator: Callable[..., Tensor]
    generator: Callable[..., Tensor]
    # Whether it is a sum of means over single scores. Its functions then also take the `mean` to use, so that
    # one call serves all the outputs of a discriminator.
    pointwise: bool = True
    # Unless it is relativistic, no real image is scored for the generator, and its `real` is empty.
    relativistic: bool = False
    # The score above which the discriminator takes an image for real. None if its outputs have no order.
    boundary: Callable[[Tensor, Tensor], Tensor | float] | None = lambda real, fake: 0.0


def _softplus(x: Tensor) -> Tensor:
    return x.logaddexp(x.new_zeros(()))


def _hinge(real: Tensor, fake: Tensor, mean: Mean = Tensor.mean) -> Tensor:
    return mean((1 - real).relu()) + mean((1 + fake).relu())


def _wasserstein(real: Tensor, fake: Tensor, mean: Mean = Tensor.mean) -> Tensor:
    return mean(fake) - mean(real)


def _raise_fakes(real: Tensor, fake: Tensor, mean: Mean = Tensor.mean) -> Tensor:
    return -mean(fake)


def _beat_paired_reals(real: Tensor, fake: Tensor, mean: Mean = Tensor.mean) -> Tensor:
    """Pair each fake with a real image. A larger batch of fakes uses them again."""
    paired = real.repeat(-(-len(fake) // len(real)), *[1] * (real.dim() - 1))[: len(fake)]
    return mean(_softplus(paired - fake))


def _midway(real: Tensor, fake: Tensor) -> Tensor:
    """Return the boundary of a loss that sees only differences, whose scores have no natural zero."""
    return (real.mean() + fake.mean()) / 2


def _hinge_with_random_margin(real: Tensor, fake: Tensor, mean: Mean = Tensor.mean) -> Tensor:
    """Give every score its own margin, uniform in [0.8, 1), as FastGAN does."""
    real_margin, fake_margin = (scores.new_empty(scores.shape).uniform_(0.8, 1) for scores in (real, fake))
    return mean((real_margin - real).relu()) + mean((fake_margin + fake).relu())


def _squared_distances(first: Tensor, second: Tensor) -> Tensor:
    return (first.flatten(1)[:, None] - second.flatten(1)).square().sum(2)


def _kernel_within(scores: Tensor, least: float = 0, most: float | None = None) -> Tensor:
    """Return the Gaussian kernel's mean over pairs of different images, with their distances bounded."""
    kernel = (-_squared_distances(scores, scores).clamp(least, most) / 2).exp()
    return 2 * kernel.triu(1).sum() / (len(scores) * (len(scores) - 1))


def _repulsive(real: Tensor, fake: Tensor) -> Tensor:
    """Spread the real images' outputs and gather the fakes' (Wang et al. 2019, with the bounded kernel)."""
    return _kernel_within(real, most=4) - _kernel_within(fake, least=0.25)


def _squared_mmd(real: Tensor, fake: Tensor) -> Tensor:
    between = (-_squared_distances(real, fake) / 2).exp().mean()
    return _kernel_within(real) + _kernel_within(fake) - 2 * between


LOSSES = {
    "hinge": Loss(_hinge, _raise_fakes),
    "hinge-random": Loss(_hinge_with_random_margin, _raise_fakes),
    "standard": Loss(
        lambda real, fake, mean=Tensor.mean: mean(_softplus(-real)) + mean(_softplus(fake)),
        lambda real, fake, mean=Tensor.mean: mean(_softplus(-fake)),
    ),
    "lsgan": Loss(
        lambda real, fake, mean=Tensor.mean: mean((real - 1).square()) + mean(fake.square()),
        lambda real, fake, mean=Tensor.mean: mean((fake - 1).square()),
        boundary=lambda real, fake: 0.5,
    ),
    "wgangp": Loss(_wasserstein, _raise_fakes, boundary=_midway),
    "wgangp-eps": Loss(
        lambda real, fake: _wasserstein(real, fake) + 1e-3 * real.mean().square(),
        _raise_fakes,
        pointwise=False,
        boundary=_midway,
    ),
    "wgangp-mode": Loss(_wasserstein, _raise_fakes, boundary=_midway),
    "r3gan": Loss(
        lambda real, fake, mean=Tensor.mean: mean(_softplus(fake - real)),
        _beat_paired_reals,
        relativistic=True,
        boundary=_midway,
    ),
    "mmd": Loss(_repulsive, _squared_mmd, pointwise=False, relativistic=True, boundary=None),
}
