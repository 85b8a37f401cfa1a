"""Defines the penalties that can be added to any loss. The settings have their `REGULARIZER_TRAITS`."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal

from torch import Tensor

if TYPE_CHECKING:
    from ganforge.objectives.objective import Update


@dataclasses.dataclass(frozen=True)
class Regularizer:
    """Holds a penalty, as a function of one update."""

    penalty: Callable[[Update], Tensor]
    # The batch whose entry in `update.gradients` it needs. The loss's own pass then computes that.
    gradient_at: Literal["real", "fake"] | None = None


def _zero_centred(side: Literal["real", "fake"]) -> Regularizer:
    """Return R1, on real images, or R2, on fakes (Mescheder et al. 2018)."""

    def penalty(update: Update) -> Tensor:
        return update.settings.r1_gamma / 2 * update.gradients[side].square().flatten(1).sum(1).mean()

    return Regularizer(penalty, side)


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


def _path_length(update: Update) -> Tensor:
    gan = update.gan
    assert gan.path_length is not None
    return update.settings.path_length_weight * gan.path_length(update.context, gan.generator, update.inputs)


REGULARIZERS = {
    "r1": _zero_centred("real"),
    "r2": _zero_centred("fake"),
    "gp": Regularizer(_gradient_penalty),
    "mode_seeking": Regularizer(_mode_seeking),
    "path_length": Regularizer(_path_length),
}
