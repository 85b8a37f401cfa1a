"""Handles the fourth channel, which says how opaque each pixel is.

Files, data sets and generators hold plain RGBA. Whatever judges, compares or resizes images takes them
premultiplied, so that a colour counts as much as it shows. Gray and RGB images pass through unchanged.
"""

from collections.abc import Callable

import torch
from PIL import ImageColor
from torch import Tensor


def has_alpha(images: Tensor) -> bool:
    """Say whether N×C×H×W or C×H×W images are RGBA."""
    return images.shape[-3] == 4


def recoloured(images: Tensor, change: Callable[[Tensor, Tensor | float], Tensor]) -> Tensor:
    """Apply `change(colours, opacity)` to N×C×H×W images in [-1, 1], and leave their alpha alone."""
    if not has_alpha(images):
        return change(images, 1.0)
    colours, alpha = images.split(3, dim=1)
    return torch.cat([change(colours, (alpha + 1) / 2), alpha], dim=1)


def premultiplied(images: Tensor) -> Tensor:
    """Scale the colours of N×C×H×W images in [-1, 1] by their opacity, so that hidden ones become 0."""
    return recoloured(images, torch.mul) if has_alpha(images) else images


def flattened(images: Tensor, background: str) -> Tensor:
    """Return `premultiplied` images as a viewer shows them over a colour, without their alpha."""
    if not has_alpha(images):
        return images
    colours, alpha = images.split(3, dim=1)
    behind = [(1 - alpha) / 2 * (level / 127.5 - 1) for level in ImageColor.getrgb(background)[:3]]
    return colours + torch.cat(behind, dim=1)
