"""Defines the penalties that can be added to any loss. The settings have their `REGULARIZER_TRAITS`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from ganforge.generator import GeneratorInput, GeneratorInterface
from ganforge.training.phase import Context

if TYPE_CHECKING:
    from ganforge.objectives.objective import Update

_PATH_LENGTH_RATE = 0.01


def _zero_centred(side: str, update: Update) -> Tensor:
    """Return R1, on real images, or R2, on fakes (Mescheder et al. 2018)."""
    return update.settings.r1_gamma / 2 * update.gradients[side].square().flatten(1).sum(1).mean()


def _gradient_penalty(update: Update) -> Tensor:
    """Pull the gradient's norm to φ between real and fake images (Gulrajani et al. 2017, equation 3)."""
    real, phi = update.real, update.settings.phi
    between = update.fake.images.lerp(real.images, update.context.rand(len(real.images), 1, 1, 1))
    _, gradient = update.gan.score_with_gradient(update.context, real._replace(images=between))
    return 10 / phi**2 * (gradient.flatten(1).norm(dim=1) - phi).square().mean()


def _mode_seeking(update: Update) -> Tensor:
    """Punish a batch whose two halves look alike though their latents differ (Mao et al. 2019)."""
    half = len(update.fake.images) // 2
    image_gap, latent_gap = (
        (values[:half] - values[half : 2 * half]).abs().mean()
        for values in (update.fake.images, update.inputs.latent)
    )
    return 1 / (image_gap / latent_gap + 1e-5)


class PathLength(nn.Module):
    """Penalises uneven steps in the image for equal steps in the styles (Karras et al. 2020, section 3.2).

    It gives the mean squared distance of path lengths from their running `mean`, which all ranks share.
    """

    mean: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(()))

    def forward(self, context: Context, generator: GeneratorInterface, inputs: GeneratorInput) -> Tensor:
        # Every other image, so that the half is the same on any number of ranks.
        inputs = inputs.map(lambda rows: rows[::2])
        styles = generator.styles(inputs)
        # Compiled code has no second derivative.
        with torch.compiler.set_stance("force_eager"):
            images = generator(inputs, styles).float()
        direction = context.randn(*images.shape) / math.sqrt(images.shape[2] * images.shape[3])
        gradient = context.gradient(images * direction, styles).float()
        lengths = gradient.flatten(1).norm(dim=1) / math.sqrt(styles.shape[1])

        # An fp16 overflow skips one update, and must not spoil the mean for ever.
        latest = context.world.mean(lengths.mean())
        self.mean.lerp_(torch.where(latest.isfinite(), latest, self.mean), _PATH_LENGTH_RATE)
        context.report("path_length", latest)
        return (lengths - self.mean).square().mean()


def _path_length(update: Update) -> Tensor:
    gan = update.gan
    assert gan.path_length is not None
    return update.settings.path_length_weight * gan.path_length(update.context, gan.generator, update.inputs)


REGULARIZERS: dict[str, Callable[[Update], Tensor]] = {
    "r1": functools.partial(_zero_centred, "real"),
    "r2": functools.partial(_zero_centred, "fake"),
    "gp": _gradient_penalty,
    "mode_seeking": _mode_seeking,
    "path_length": _path_length,
}
