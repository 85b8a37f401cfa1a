"""Convolutions joined to a resize, computed by exact algebra that needs fewer multiplications.

Each layer is an ordinary `nn.Conv2d` to the optimiser and in checkpoints. `defined` is what it
means, and `rewritten` is the same function done faster.
"""

from argparse import Namespace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ganforge.errors import UserError
from ganforge.size import Size, SizeSetting
from models_search.families.stages import stage_sizes


def channels_last(x: Tensor) -> Tensor:
    """Put the channels last in memory. Convolutions follow their input's layout, and this is the faster."""
    return x.to(memory_format=torch.channels_last)


def upsample(x: Tensor, mode: str, scale: int = 2) -> Tensor:
    return F.interpolate(x, scale_factor=scale, mode=mode)


def image_head(width: int, channels: int) -> nn.Sequential:
    """Features to images in [-1, 1]."""
    return nn.Sequential(
        nn.BatchNorm2d(width), nn.ReLU(inplace=True), nn.Conv2d(width, channels, 3, padding=1), nn.Tanh()
    )


def bottom_size(args: Namespace, factor: int) -> Size:
    """Return the size that, enlarged `factor` times, is the image's. `bottom_width` must be its width."""
    size = Size.of(args.img_size)
    if not size.divides_by(factor):
        raise UserError(
            f"{args.gen_model} enlarges its first feature map {factor} times, so it cannot draw "
            f"--img_size {args.img_size}. Choose an --img_size that is a multiple of {factor}"
            f"{'' if size.is_square else ' on both sides'}."
        )
    if size.width != factor * args.bottom_width:
        raise UserError(
            f"{args.gen_model} with --bottom_width {args.bottom_width} draws images that are "
            f"{factor * args.bottom_width} px wide, but --img_size is {args.img_size}. "
            f"Set --bottom_width {size.width // factor}, or leave it out."
        )
    return size.over(factor)


def halvings(img_size: SizeSetting, model: str) -> tuple[int, Size]:
    """Return how often both sides can be halved exactly while they stay at least 4, and the size then."""
    sizes = stage_sizes(img_size, model)
    return len(sizes) - 1, sizes[0]


def stage_widths(base: int, stages: int) -> list[int]:
    """Widths that double from `base` as the side halves, up to eight times `base`."""
    return [base * 2 ** min(stage, 3) for stage in range(stages)]


def _box_means(weight: Tensor) -> Tensor:
    """A 3×3 kernel convolved with a 2×2 box of quarters: 4×4, with its channels last."""
    # On a CPU, onnxruntime cannot pad fp16 constants in advance, and would do it again for each image.
    exact = weight.float() if weight.dtype == torch.float16 else weight
    # With the pooling's own padding, some versions of PyTorch get this layout's gradient wrong on a GPU.
    return F.avg_pool2d(F.pad(channels_last(exact), (1, 1, 1, 1)), 2, stride=1).to(weight.dtype)


class RewrittenConv(nn.Conv2d):
    """A convolution with a resize. Turning `rewrite` off computes it as defined."""

    rewrite = True

    def defined(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def rewritten(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def convolve(self, x: Tensor) -> Tensor:
        return super().forward(x)

    def forward(self, x: Tensor) -> Tensor:
        return self.rewritten(x) if self.rewrite else self.defined(x)


class UpConv1x1(RewrittenConv):
    """Upsampling, then a 1×1 convolution. They commute, so the convolution goes first."""

    def __init__(self, inputs: int, outputs: int, mode: str, scale: int = 2) -> None:
        super().__init__(inputs, outputs, 1)
        self.mode, self.scale = mode, scale

    def defined(self, x: Tensor) -> Tensor:
        return self.convolve(upsample(x, self.mode, self.scale))

    def rewritten(self, x: Tensor) -> Tensor:
        return upsample(self.convolve(x), self.mode, self.scale)


class UpConv3x3(RewrittenConv):
    """Doubling, then a 3×3 convolution. In nearest mode that is one 4×4 transposed convolution."""

    def __init__(self, inputs: int, outputs: int, mode: str) -> None:
        super().__init__(inputs, outputs, 3, padding=1)
        self.mode = mode
        self.rewrite = mode == "nearest"

    def defined(self, x: Tensor) -> Tensor:
        return self.convolve(upsample(x, self.mode))

    def rewritten(self, x: Tensor) -> Tensor:
        kernel = _box_means(4 * self.weight.flip(2, 3).transpose(0, 1))
        return F.conv_transpose2d(x, kernel, self.bias, stride=2, padding=1)


class Conv1x1Pool(RewrittenConv):
    """A 1×1 convolution, then 2×2 average pooling. They commute, so the pooling goes first."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 1)

    def defined(self, x: Tensor) -> Tensor:
        return F.avg_pool2d(self.convolve(x), 2)

    def rewritten(self, x: Tensor) -> Tensor:
        return self.convolve(F.avg_pool2d(x, 2))


class Conv3x3Pool(RewrittenConv):
    """A 3×3 convolution, then 2×2 average pooling: one 4×4 convolution of stride 2."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, padding=1)

    def defined(self, x: Tensor) -> Tensor:
        return F.avg_pool2d(self.convolve(x), 2)

    def rewritten(self, x: Tensor) -> Tensor:
        return F.conv2d(x, _box_means(self.weight), self.bias, stride=2, padding=1)
