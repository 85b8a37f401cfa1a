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


def on_colours(images: Tensor, change: Callable[[Tensor, Tensor | float], Tensor]) -> Tensor:
    """Apply `change(colours, opacity)` to N×C×H×W images in [-1, 1], and leave their alpha alone."""
    if not has_alpha(images):
        return change(images, 1.0)
    colours, alpha = images.split(3, dim=1)
    return torch.cat([change(colours, (alpha + 1) / 2), alpha], dim=1)


def premultiplied(images: Tensor) -> Tensor:
    """Scale the colours of N×C×H×W images in [-1, 1] by their opacity, so that hidden ones become 0."""
    return on_colours(images, torch.mul) if has_alpha(images) else images


def flattened(images: Tensor, background: str) -> Tensor:
    """Return `premultiplied` images as a viewer shows them over a colour, without their alpha."""
    if not has_alpha(images):
        return images
    colours, alpha = images.split(3, dim=1)
    behind = [(1 - alpha) / 2 * (level / 127.5 - 1) for level in ImageColor.getrgb(background)[:3]]
    return colours + torch.cat(behind, dim=1)


def premultiplied_levels(pixels: Tensor) -> Tensor:
    """Return N×C×H×W images in [0, 255] as floats, with their colours scaled by their opacity."""
    if not has_alpha(pixels):
        return pixels.float()
    colours, alpha = pixels.float().split(3, dim=1)
    return torch.cat([colours * alpha / 255, alpha], dim=1)


def without_hidden_colours(pixels: Tensor) -> Tensor:
    """Make the fully transparent pixels of uint8 images black, so that images that look equal are equal."""
    return pixels * (pixels[..., 3:, :, :] > 0) if has_alpha(pixels) else pixels


def resampled(pixels: Tensor, resize: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply `resize` to uint8 N×C×H×W images, so that no hidden colour bleeds into an edge."""
    if not has_alpha(pixels):
        return resize(pixels)
    colours, alpha = resize(premultiplied_levels(pixels)).split(3, dim=1)
    plain = torch.cat([255 * colours / alpha.clamp(min=1e-3), alpha], dim=1)
    return without_hidden_colours(plain.round().clamp(0, 255).to(torch.uint8))
