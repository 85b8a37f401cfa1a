"""Augments images as StyleGAN2-ADA does (Karras et al. 2020, appendix B): blitting, geometry and colour.

Each transform is applied to each image independently, with a probability `p` that is a tensor, so that
nothing waits for the device.
"""

import contextlib
import functools
import math
from collections.abc import Mapping

import torch
from torch import Tensor

from ganforge.alpha import on_colours
from ganforge.objectives.warp import warp
from ganforge.size import Size


def _sometimes(p: Tensor, values: Tensor) -> Tensor:
    """Zero each row of `values` with probability 1 - p. Zero always stands for no change."""
    chosen = torch.rand(len(values), *[1] * (values.dim() - 1), device=p.device) < p
    return values * chosen


def _normal(p: Tensor, deviation: float, *shape: int) -> Tensor:
    return _sometimes(p, deviation * torch.randn(shape, device=p.device))


def _uniform(p: Tensor, reach: float, *shape: int) -> Tensor:
    return _sometimes(p, reach * (2 * torch.rand(shape, device=p.device) - 1))


def _sign(p: Tensor, count: int) -> Tensor:
    return 1 - 2 * _sometimes(p, torch.randint(2, (count,), device=p.device).float())


def _affine(*top_rows: Tensor | float) -> Tensor:
    """Return N×3×3 matrices from their first six entries, each a number or N of them."""
    like = next(entry for entry in top_rows if isinstance(entry, Tensor))
    entries = [e if isinstance(e, Tensor) else torch.full_like(like, e) for e in (*top_rows, 0, 0, 1)]
    return torch.stack(entries, 1).view(-1, 3, 3)


def _scaling(x: Tensor, y: Tensor | float) -> Tensor:
    return _affine(x, 0, 0, 0, y, 0)


def _rotation(angle: Tensor) -> Tensor:
    cos, sin = angle.cos(), angle.sin()
    return _affine(cos, -sin, 0, sin, cos, 0)


def _translation(share_of_side: Tensor) -> Tensor:
    x, y = (2 * share_of_side).unbind(1)
    return _affine(1, 0, x, 0, 1, y)


# `warp` takes inverse maps. Every draw is as likely as its inverse, so only the order is reversed.
def blit_maps(p: Tensor, count: int, size: Size) -> Tensor:
    """Draw a mirroring, quarter turns, and a shift by whole pixels of up to an eighth of each side.

    A rectangle's pixels land on one another only after half turns, so it gets those.
    """
    turns = _sometimes(p, torch.randint(4, (count,), device=p.device)) * (1 if size.is_square else 2)
    eighths = _uniform(p, 1 / 8, count, 2).unbind(1)
    shift = [(share * side).round() / side for share, side in zip(eighths, size[::-1], strict=True)]
    turn = _rotation(turns * (math.pi / 2)).round()
    return _scaling(_sign(p, count), 1) @ turn @ _translation(torch.stack(shift, 1))


def geometry_maps(p: Tensor, count: int, aspect: float = 1) -> Tensor:
    """Draw a scaling, a stretch between two rotations, and a shift. `aspect` is width over height."""
    scale, stretch = (_normal(p, 0.2, count).exp2() for _ in range(2))
    # At least one of the two rotations then happens with probability p.
    each = 1 - (1 - p).clamp(min=0).sqrt()
    before, after = (_rotation(_uniform(each, math.pi, count)) for _ in range(2))
    shift = _translation(_normal(p, 0.125, count, 2))
    maps = _scaling(scale, scale) @ before @ _scaling(stretch, 1 / stretch) @ after
    if aspect != 1:  # Both sides span [-1, 1], and in those units a rotation would shear a rectangle.
        widening = torch.full_like(scale, aspect)
        maps = _scaling(1 / widening, 1) @ maps @ _scaling(widening, 1)
    return maps @ shift


def color(images: Tensor, p: Tensor, opacity: Tensor | float = 1.0) -> Tensor:
    """Change brightness, contrast, the sign of the grey level, hue and saturation, in that order."""
    count, channels = images.shape[:2]
    brightness, contrast, sign = _normal(p, 0.2, count), _normal(p, 0.5, count).exp2(), _sign(p, count)
    hue, saturation = _uniform(p, math.pi, count), _normal(p, 1, count).exp2()

    # The first three scale the part of a pixel along the grey axis. The rest turn and scale what is left.
    identity = torch.eye(channels, device=p.device)
    quarter_turn = (identity.roll(1, 0) - identity.roll(1, 1)) / math.sqrt(3)
    grey, cos, sin = (each.view(-1, 1, 1) for each in (contrast * sign, hue.cos(), hue.sin()))
    chroma = (contrast * saturation).view(-1, 1, 1) * (cos * (identity - 1 / channels) + sin * quarter_turn)
    matrix, offset = grey / channels + chroma, grey * brightness.view(-1, 1, 1)
    offset = (offset[..., None] * opacity).flatten(2)
    return torch.baddbmm(offset.to(images), matrix.to(images), images.flatten(2)).view(images.shape)


def cutout(images: Tensor, p: Tensor) -> Tensor:
    """Zero a box of half the height and half the width, centred anywhere in the image."""
    middles = torch.rand(len(images), 2, 1, device=p.device).unbind(1)
    rows, columns = (
        ((torch.arange(side, device=p.device) + 0.5) / side - middle).abs() < 0.25
        for side, middle in zip(images.shape[2:], middles, strict=True)
    )
    return images * ~(_sometimes(p, rows)[:, None, :, None] & columns[:, None, None, :])


def _move(images: Tensor, maps: Tensor, oversample: bool) -> Tensor:
    if images.device.type != "cpu":
        return warp(images, maps, oversample)
    # Looking at a value costs a CPU nothing, so there only the images that move are warped.
    (moved,) = (maps != torch.eye(3)).flatten(1).any(1).nonzero(as_tuple=True)
    if not len(moved):
        return images
    return images.index_copy(0, moved, warp(images.index_select(0, moved), maps[moved], oversample))


def augment(images: Tensor, p: Tensor, groups: Mapping[str, float]) -> Tensor:
    """Augment N×C×H×W images. `groups` names the transforms to use, and what multiplies p in each."""
    count, size = len(images), Size(*images.shape[2:])
    images = images.to(torch.promote_types(images.dtype, torch.float32))
    with contextlib.nullcontext() if images.is_meta else torch.autocast(images.device.type, enabled=False):
        maps = []
        if "blit" in groups:
            maps.append(blit_maps(p * groups["blit"], count, size))
        if "geometry" in groups:
            maps.append(geometry_maps(p * groups["geometry"], count, size.width / size.height))
        if maps:
            images = _move(images, functools.reduce(torch.matmul, maps), oversample="geometry" in groups)
        if "color" in groups:
            images = on_colours(images, lambda colours, opacity: color(colours, p * groups["color"], opacity))
        return cutout(images, p * groups["cutout"]) if "cutout" in groups else images
