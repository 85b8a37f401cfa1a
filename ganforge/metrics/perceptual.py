"""A perceptual distance between pairs of images: that of their features in a frozen ResNet-18."""

from pathlib import Path

import torch
from torch import Tensor

from ganforge.metrics.backbone import resnet18_layers

_BLOCKS = 2


def perceptual_features(images: Tensor, depth: int, weights: Path | None = None) -> list[Tensor]:
    """Return the features of N×C×H×W images in [-1, 1]: the stem's, and those of the first `depth` layers."""
    found, x = [], images.float()
    for layer in resnet18_layers(weights, _BLOCKS, images.device)[: depth + 1]:
        found.append(x := layer(x))
    return found


def perceptual_distance(features: list[Tensor], wanted: list[Tensor]) -> Tensor:
    """Return the mean squared difference, with each layer's as a share of the variance in `wanted`."""
    shares = [
        (ours.float() - theirs.float()).square().mean() / theirs.float().var().clamp(min=1e-8)
        for ours, theirs in zip(features, wanted, strict=True)
    ]
    return torch.stack(shares).mean()
