"""Convolutions that are quick under a gradient penalty, and the [1, 3, 3, 1] filter made of them.

PyTorch's own second derivative of a convolution is several times slower than its first. Here the gradient by
the input is written as an ordinary convolution, so a penalty needs first derivatives alone.
"""

from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from models_search.layers import channels_last


class _InputPath(torch.autograd.Function):
    """Joins the output of a convolution, which was computed from a detached input, to that input."""

    @staticmethod
    def forward(context: Any, output: Tensor, x: Tensor, weight: Tensor, *geometry: int) -> Tensor:
        context.save_for_backward(weight)
        context.geometry, context.size = geometry, x.shape[2:]
        return output.detach()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        gradient, (stride, padding, groups, transposed) = channels_last(gradients[0]), context.geometry
        weight = context.saved_tensors[0].to(gradient.dtype)
        if transposed:
            by_input = F.conv2d(gradient, weight, None, stride, padding, groups=groups)
        else:
            unread = [(side + 2 * padding - weight.shape[-1]) % stride for side in context.size]
            by_input = F.conv_transpose2d(gradient, weight, None, stride, padding, unread, groups)
        return gradient, by_input, None, None, None, None, None


def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    stride: int = 1,
    padding: int = 0,
    groups: int = 1,
    transposed: bool = False,
) -> Tensor:
    """Return `conv2d` or `conv_transpose2d` with a square kernel.

    Gradients by `x` can be differentiated again. Those by `weight` must not be: they treat `x` as a constant.
    """
    plain = F.conv_transpose2d if transposed else F.conv2d
    if not (x.requires_grad and torch.is_grad_enabled()) or torch.compiler.is_compiling():
        return plain(x, weight, bias, stride, padding, groups=groups)
    output = plain(x.detach(), weight, bias, stride, padding, groups=groups)
    return _InputPath.apply(output, x, weight, stride, padding, groups, transposed)


class Filter(nn.Module):
    """Filters each channel by [1, 3, 3, 1] on both axes, with zeros beyond the border.

    `up` doubles the side and `down` halves it. `blur` makes it 2 × `padding` − 3 longer.
    """

    kernel: Tensor

    def __init__(self, channels: int, kind: Literal["up", "down", "blur"], padding: int = 1) -> None:
        super().__init__()
        self.kind, self.padding = kind, padding
        taps = torch.tensor([1.0, 3, 3, 1]) / (4 if kind == "up" else 8)
        self.register_buffer("kernel", taps.outer(taps).repeat(channels, 1, 1, 1), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        stride, up = 1 if self.kind == "blur" else 2, self.kind == "up"
        return convolve(
            x, self.kernel, stride=stride, padding=self.padding, groups=len(self.kernel), transposed=up
        )
