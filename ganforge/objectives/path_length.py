"""Penalises uneven steps in the image for equal steps in the styles (Karras et al. 2020, section 3.2)."""

import math

import torch
from torch import Tensor, nn

from ganforge.generator import GeneratorInput, GeneratorInterface
from ganforge.objectives.ranks import mean_over_ranks
from ganforge.training.phase import Context

_RATE = 0.01


class PathLength(nn.Module):
    """Gives the mean squared distance of path lengths from their running `mean`, which all ranks share."""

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
        latest = mean_over_ranks(lengths.mean(), context.world)
        self.mean.lerp_(torch.where(latest.isfinite(), latest, self.mean), _RATE)
        context.report("path_length", latest)
        return (lengths - self.mean).square().mean()
