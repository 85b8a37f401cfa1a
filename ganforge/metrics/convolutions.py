"""Faster forms of a frozen convolution and its ReLU. Their results differ by rounding alone."""

from typing import Any

import torch
from torch import nn


def fastest_layout(device: torch.device) -> torch.memory_format:
    """Return the layout for plain fp32. On a GPU, channels last pays only with tensor cores."""
    return torch.contiguous_format if device.type == "cuda" else torch.channels_last


def _can_fuse(x: torch.Tensor) -> bool:
    """Say whether oneDNN's operators will serve. They are private, so a PyTorch build may lack them."""
    needed = ("_reorder_convolution_weight", "_convolution_pointwise")
    return (
        x.is_cpu
        and torch.backends.mkldnn.is_available()
        and all(hasattr(torch.ops.mkldnn, op) for op in needed)
    )


class FusedConv(nn.Module):
    """Runs a frozen convolution and its ReLU as one operation.

    On a CPU, oneDNN applies the ReLU as it writes, and reads weights that were laid out once.
    """

    def __init__(self, conv: nn.Conv2d, relu: bool = True) -> None:
        super().__init__()
        self.conv, self.relu = conv, relu
        self._laid_out = False

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        conv: Any = self.conv
        if not _can_fuse(x):
            return conv(x).relu_() if self.relu else conv(x)
        geometry = (conv.padding, conv.stride, conv.dilation, conv.groups)
        if not self._laid_out:
            weight = torch.ops.mkldnn._reorder_convolution_weight(conv.weight, *geometry, x.shape)
            conv.weight, self._laid_out = nn.Parameter(weight, requires_grad=False), True
        activation = "relu" if self.relu else "none"
        return torch.ops.mkldnn._convolution_pointwise(
            x, conv.weight, conv.bias, *geometry, activation, [], ""
        )


class SpectralConv(nn.Module):
    """A size-keeping 1×k or k×1 convolution and ReLU, as products of Fourier coefficients.

    Seven taps on 17 pixels take 29 multiplications for each pair of channels, in place of 119. That
    pays on a CPU; other devices run the plain convolution.
    """

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.conv: Any = conv
        self._axis = 3 if conv.kernel_size[0] == 1 else 2
        self._plans: dict[int, list[torch.Tensor]] = {}

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if not x.is_cpu:
            return self.conv(x).relu_()
        length = x.shape[self._axis]
        if length not in self._plans:
            self._plans[length] = self._plan(length)
        analysis, weights, synthesis = self._plans[length]

        lines = x.movedim((self._axis, 1), (0, 3))  # length × N × breadth × C
        spectra = (analysis @ lines.reshape(length, -1)).view(len(weights), -1, x.shape[1])
        y = (synthesis @ (spectra @ weights).flatten(1)).view(*lines.shape[:3], -1)
        y = y.add_(self.conv.bias).relu_()
        return y.movedim((0, 3), (self._axis, 1)).contiguous(memory_format=torch.channels_last)

    def _plan(self, length: int) -> list[torch.Tensor]:
        """Matrices into and out of the M products: M×length, M×C_in×C_out and length×M."""
        kernel = self.conv.weight.flatten(2)
        reach = kernel.shape[2] // 2
        # A cycle this long keeps the two ends of a line from meeting.
        cycle = length + reach
        frequencies = torch.arange(cycle // 2 + 1, dtype=torch.float64)[:, None] * (-2j * torch.pi / cycle)
        pixels = (frequencies * torch.arange(length)).exp()
        taps = (frequencies * (reach - torch.arange(kernel.shape[2]))).exp()
        unit = torch.eye(len(frequencies), dtype=torch.complex128)
        real, imaginary = (torch.fft.irfft(part, cycle)[:, :length] for part in (unit, unit * 1j))

        # Gauss: (a + bi)(c + di) = (a + b)c (1 + i) + a(d - c) i - b(c + d), with three products.
        analysis = torch.cat([pixels.real + pixels.imag, pixels.real, pixels.imag])
        mixing = torch.cat([taps.real, taps.imag - taps.real, taps.real + taps.imag])
        synthesis = torch.cat([real + imaginary, imaginary, -real])
        used = analysis.norm(dim=1) * synthesis.norm(dim=1) > 1e-9
        analysis, mixing, synthesis = (part[used].to(kernel) for part in (analysis, mixing, synthesis))
        return [analysis, torch.einsum("mk,oik->mio", mixing, kernel).contiguous(), synthesis.T]
