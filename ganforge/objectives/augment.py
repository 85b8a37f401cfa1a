"""Differentiable augmentation (Zhao et al. 2020) of N×C×H×W images, with no host synchronisation."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ganforge.alpha import on_colours
from ganforge.config.option import listed

_ERASED_SHARE_OF_BATCHES = 0.3


def _uniform(images: Tensor, low: float, high: float) -> Tensor:
    return torch.rand(len(images), 1, 1, 1, device=images.device) * (high - low) + low


def color(images: Tensor) -> Tensor:
    """Brightness ±0.5, saturation ×[0, 2), contrast ×[0.5, 1.5). What is transparent stays so."""

    def change(colours: Tensor, opacity: Tensor | float) -> Tensor:
        draws = torch.rand(3, len(colours), 1, 1, 1, dtype=colours.dtype, device=colours.device)
        brightness, saturation, contrast = draws
        colours = colours + opacity * (brightness - 0.5)
        colours = colours.mean(1, keepdim=True).lerp(colours, 2 * saturation)
        mean = opacity * colours.mean((1, 2, 3), keepdim=True)
        return mean.lerp(colours, contrast + 0.5)

    return on_colours(images, change)


def translation(images: Tensor) -> Tensor:
    """Shift each image by up to 20% of each side, filling with zeros."""
    count, channels, height, width = images.shape
    down, across = (int(side * 0.2 + 0.5) for side in (height, width))
    padded = F.pad(images, (across, across, down, down))
    top, left = (
        torch.randint(2 * reach + 1, (count, 1, 1), device=images.device) for reach in (down, across)
    )
    # Each image is a window on its padded self, whose pixels are numbered row by row.
    numbers = torch.arange(padded.shape[2:].numel(), device=images.device).view(padded.shape[2:])
    window = numbers[:height, :width] + left.add(top, alpha=padded.shape[3])
    return padded.flatten(2).gather(2, window.flatten(1)[:, None].expand(-1, channels, -1)).view(images.shape)


def _erase(images: Tensor, top: Tensor, left: Tensor, height: Tensor | int, width: Tensor | int) -> Tensor:
    """Zero a box in each image, in 30% of batches."""
    rows = torch.arange(images.shape[2], device=images.device).view(1, 1, -1, 1)
    columns = torch.arange(images.shape[3], device=images.device).view(1, 1, 1, -1)
    box = (rows >= top) & (rows < top + height) & (columns >= left) & (columns < left + width)
    return images * ~(box & (torch.rand((), device=images.device) < _ERASED_SHARE_OF_BATCHES))


def cutout(images: Tensor) -> Tensor:
    """A box of half the height and half the width, centred anywhere in the image."""
    top, left = (_uniform(images, 0, side).floor() - side // 4 for side in images.shape[2:])
    return _erase(images, top, left, images.shape[2] // 2, images.shape[3] // 2)


def _erase_inside(images: Tensor, extents: Callable[[int], tuple[float, float]]) -> Tensor:
    """Erase a box that lies within the image. `extents` gives its least and most length along a side."""
    sides = images.shape[2:]
    height, width = (_uniform(images, *extents(side)).floor().clamp(max=side) for side in sides)
    top, left = (
        (_uniform(images, 0, 1) * (room + 1)).floor() for room in (sides[0] - height, sides[1] - width)
    )
    return _erase(images, top, left, height, width)


def erase_ratio(images: Tensor) -> Tensor:
    return _erase_inside(images, lambda side: (0.2 * side, 0.7 * side))


def stl_erase_ratio(images: Tensor) -> Tensor:
    return _erase_inside(images, lambda side: (20, side / 2 + 20))


_BY_NAME = {step.__name__: step for step in (translation, cutout, color, erase_ratio, stl_erase_ratio)}


class Augmentation(nn.Module):
    """Applies the augmentations of a comma list, in its order. A checkpoint keeps its buffers."""

    def __init__(self, policy: str | None) -> None:
        super().__init__()
        self.steps = [_BY_NAME[name] for name in listed(policy, "--diff_aug", _BY_NAME)]

    def forward(self, images: Tensor) -> Tensor:
        for step in self.steps:
            images = step(images)
        return images


def mirror(images: Tensor, chosen: Tensor) -> Tensor:
    """Flip left to right those images for which `chosen`, of N booleans, is true."""
    return torch.where(chosen.view(-1, 1, 1, 1), images.flip(3), images)
