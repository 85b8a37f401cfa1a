"""Warps images by affine maps, with derivatives of every order by the images."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

# The low-pass filter of Daubechies' least asymmetric wavelet with six vanishing moments.
SYM6 = (
    *(0.0154041093270, 0.0034907120842, -0.1179901111482, -0.0483117425856),
    *(0.4910559419267, 0.7876411410302, 0.3379294217276, -0.0726375227865),
    *(-0.0210602925123, 0.0447249017707, 0.0017677118642, -0.0078007083250),
)
_BILINEAR, _REFLECTION = 0, 2


class _Sample(torch.autograd.Function):
    """Samples images bilinearly. That is linear, so it and its adjoint are each other's derivatives."""

    @staticmethod
    def forward(context: Any, images: Tensor, grid: Tensor, adjoint: bool) -> Tensor:
        context.save_for_backward(grid)
        context.adjoint = adjoint
        if not adjoint:
            return F.grid_sample(images, grid, padding_mode="reflection", align_corners=False)
        # The second argument only gives the result's shape, which is the first one's.
        spread = torch.ops.aten.grid_sampler_2d_backward
        return spread(images, images, grid, _BILINEAR, _REFLECTION, False, [True, False])[0]

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return _Sample.apply(gradients[0], *context.saved_tensors, not context.adjoint), None, None


def _reflected(index: Tensor, side: int) -> Tensor:
    index = index % (2 * side)
    return torch.minimum(index, 2 * side - 1 - index)


@functools.cache
def _resamplers(side: int, device: torch.device, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Return the matrices that double a row of pixels with the sym6 filter, and halve it again."""
    taps = torch.tensor(SYM6, dtype=torch.float64) / sum(SYM6)
    up, down = taps.new_zeros(2 * side, side), taps.new_zeros(side, 2 * side)
    coarse = torch.arange(-len(taps), side + len(taps))
    for offset, tap in enumerate(taps, 1 - len(taps) // 2):
        fine = 2 * coarse + offset
        inside = (fine >= 0) & (fine < 2 * side)
        up[fine[inside], _reflected(coarse[inside], side)] += 2 * tap
        inside = (coarse >= 0) & (coarse < side)
        down[coarse[inside], _reflected(fine[inside], 2 * side)] += tap
    # The filter is orthogonal, so halving undoes doubling. Solving makes that true at the borders too.
    return up.to(device, dtype), torch.linalg.solve(down @ up, down).to(device, dtype)


def _sample(images: Tensor, maps: Tensor) -> Tensor:
    y, x = (
        (2 * torch.arange(side, device=images.device, dtype=images.dtype) + 1) / side - 1
        for side in images.shape[2:]
    )
    by_x, by_y, shift = maps[:, :2, :, None, None].to(images.dtype).unbind(2)
    grid = by_x * x + (by_y * y[:, None] + shift)
    return _Sample.apply(images, grid.permute(0, 2, 3, 1), False)


def warp(images: Tensor, maps: Tensor, oversample: bool = True) -> Tensor:
    """Return N×C×H×W images whose point (x, y) is the input's at `maps @ (x, y, 1)`.

    `maps` is N×3×3. Each side spans [-1, 1], and is reflected beyond that. With `oversample` it is
    warped at twice its size, which keeps it sharp.
    """
    if not oversample:
        return _sample(images, maps)
    (up_y, down_y), (up_x, down_x) = (
        _resamplers(side, images.device, images.dtype) for side in images.shape[2:]
    )
    return down_y @ (_sample(up_y @ images @ up_x.T, maps) @ down_x.T)
