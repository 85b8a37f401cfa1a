"""StyleGAN2 (Karras et al. 2020), with a skip generator and a residual discriminator.

Leaky ReLU commutes with a positive factor, so each layer's gain goes into its weights, which are small, and
costs no pass over the activations.
"""

import math
from argparse import Namespace
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ganforge.size import Size
from models_search.families.stages import tapered_stages
from models_search.families.stylegan2 import generator_stages
from models_search.layers import channels_last
from models_search.layers.conditioning import dotted
from models_search.layers.convolution import Filter, convolve
from models_search.layers.cutting import Channels
from models_search.layers.deviation import MinibatchDeviation
from models_search.layers.noise import Noise, NoiseStream, noise_shapes

_SLOPE = 0.2
_GAIN = math.sqrt(2)
_MAPPING_RATE = 0.01
_CLASS_MAPPING_LAYERS = 8


def _activate(x: Tensor) -> Tensor:
    return F.leaky_relu(x, _SLOPE, inplace=True)


def _normalize(x: Tensor) -> Tensor:
    return x * (x.square().mean(1, keepdim=True) + 1e-8).rsqrt()


class Dense(nn.Module):
    """A linear layer with an equalised learning rate, which `rate` multiplies."""

    def __init__(
        self, inputs: int, outputs: int, active: bool = False, bias: float = 0, rate: float = 1
    ) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs) / rate)
        self.bias = nn.Parameter(torch.full((outputs,), bias / rate))
        self.active, self.gain = active, rate * (_GAIN if active else 1)

    def forward(self, x: Tensor) -> Tensor:
        x = F.linear(x * (self.gain / math.sqrt(x.shape[1])), self.weight, self.gain * self.bias)
        return _activate(x) if self.active else x


def _mapping(inputs: int, width: int, layers: int) -> nn.Sequential:
    widths = [inputs, *[width] * layers]
    return nn.Sequential(*(Dense(*pair, active=True, rate=_MAPPING_RATE) for pair in pairwise(widths)))


class Conv(nn.Module):
    """A convolution with an equalised learning rate. If `active`, a bias and the activation follow."""

    def __init__(
        self, inputs: int, outputs: int, size: int, stride: int = 1, active: bool = True, gain: float = 1
    ) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs, size, size))
        self.bias = nn.Parameter(torch.zeros(outputs)) if active else None
        self.stride, self.padding = stride, size // 2 if stride == 1 else 0
        self.gain = gain * (_GAIN if active else 1)

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight * (self.gain / math.sqrt(math.prod(self.weight.shape[1:])))
        bias = None if self.bias is None else self.gain * self.bias
        x = convolve(x, weight, bias, stride=self.stride, padding=self.padding)
        return x if bias is None else _activate(x)


class StyledConv(nn.Module):
    """A modulated and demodulated 3×3 convolution, then noise, bias and the activation.

    Scaling the activations before and after gives what a kernel for each image would, with one shared kernel.
    """

    def __init__(self, inputs: int, outputs: int, style_width: int, size: Size, up: bool = False) -> None:
        super().__init__()
        self.affine = Dense(style_width, inputs, bias=1)
        self.weight = nn.Parameter(torch.randn(outputs, inputs, 3, 3))
        self.bias = nn.Parameter(torch.zeros(outputs, 1, 1))
        self.blur = Filter(outputs, "blur") if up else None
        self.noise = Noise(size)

    def forward(self, x: Tensor, style: Tensor, noise: NoiseStream) -> Tensor:
        scales = self.affine(style)
        weight = self.weight / math.sqrt(math.prod(self.weight.shape[1:]))
        squared_norms = F.linear(scales.square(), weight.square().sum((2, 3))).float()
        gains = _GAIN * (squared_norms + 1e-8).rsqrt()
        x = x * scales[:, :, None, None].to(x.dtype)
        if self.blur is None:
            x = convolve(x, weight, padding=1)
        else:
            # Three in four of the enlarged pixels are zeros.
            x, gains = self.blur(convolve(x, weight.transpose(0, 1), stride=2, transposed=True)), 4 * gains
        x = (x * gains[:, :, None, None].to(x.dtype)).add_((_GAIN * self.bias).to(x.dtype))
        return _activate(self.noise(x, noise, _GAIN))

    def modulated(self, x: Tensor, style: Tensor, _noise: NoiseStream) -> Tensor:
        """Return what the kernel is applied to."""
        return x * self.affine(style)[:, :, None, None]


class ToRgb(nn.Module):
    """A modulated 1×1 convolution. Its kernel is so small that each image gets its own."""

    def __init__(self, inputs: int, channels: int, style_width: int) -> None:
        super().__init__()
        self.affine = Dense(style_width, inputs, bias=1)
        self.weight = nn.Parameter(torch.randn(channels, inputs))
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        kernels = self.affine(style)[:, :, None] * (self.weight.T / math.sqrt(x.shape[1]))
        pixels = torch.bmm(x.permute(0, 2, 3, 1).flatten(1, 2), kernels) + self.bias
        return pixels.unflatten(1, x.shape[2:]).permute(0, 3, 1, 2)

    def modulated(self, x: Tensor, style: Tensor) -> Tensor:
        """Return what the kernel is applied to."""
        return x * self.affine(style)[:, :, None, None] / math.sqrt(x.shape[1])


class SynthesisStage(nn.Module):
    """Doubles the features and the image so far, and adds its own part to the image."""

    def __init__(self, inputs: int, outputs: int, size: Size, channels: int, style_width: int) -> None:
        super().__init__()
        self.first = StyledConv(inputs, outputs, style_width, size, up=True)
        self.second = StyledConv(outputs, outputs, style_width, size)
        self.to_rgb, self.up = ToRgb(outputs, channels, style_width), Filter(channels, "up")

    def forward(
        self, x: Tensor, image: Tensor, styles: Sequence[Tensor], noise: NoiseStream
    ) -> tuple[Tensor, Tensor]:
        x = self.second(self.first(x, styles[0], noise), styles[1], noise)
        return x, self.to_rgb(x, styles[2]) + self.up(image)


class Generator(nn.Module):
    """N×latent_dim to N×C×H×W. There is no tanh, so values can leave [-1, 1]."""

    uses_all_parameters = True

    def __init__(self, args: Namespace) -> None:
        super().__init__()
        stages, latent = generator_stages(args), args.latent_dim
        size, width = stages[0]
        self.embedding = nn.Embedding(args.n_classes, latent) if args.n_classes else None
        self.mapping = _mapping(latent * (2 if args.n_classes else 1), latent, args.mapping_layers)
        self.constant = nn.Parameter(torch.randn(width, *size))
        self.conv, self.to_rgb = StyledConv(width, width, latent, size), ToRgb(width, args.channels, latent)
        self.stages = nn.ModuleList(
            SynthesisStage(inputs, outputs, size, args.channels, latent)
            for (_, inputs), (size, outputs) in pairwise(stages)
        )
        # A stage's image shares its style with the next stage's first convolution.
        self.num_styles, self.noise_shapes = 2 * len(stages), noise_shapes(self)

    def styles(self, z: Tensor, label: Tensor | None = None) -> Tensor:
        """Return N×num_styles×latent_dim: w, once for each layer."""
        x = _normalize(z)
        if self.embedding is not None:
            x = torch.cat([x, _normalize(self.embedding(label))], 1)
        return self.mapping(x)[:, None].expand(-1, self.num_styles, -1)

    def forward(
        self,
        z: Tensor,
        noise: Sequence[Tensor] = (),
        styles: Tensor | None = None,
        label: Tensor | None = None,
    ) -> Tensor:
        layers, stream = (self.styles(z, label) if styles is None else styles).unbind(1), iter(noise)
        x = self.conv(channels_last(self.constant[None]), layers[0], stream)
        image = self.to_rgb(x, layers[1])
        for index, stage in enumerate(self.stages):
            x, image = stage(x, image, layers[2 * index + 1 : 2 * index + 4], stream)
        return image.contiguous()

    def channel_groups(self) -> list[Channels]:
        """Return a group for the constant and for each convolution. A reader's styles scale the channels."""
        stages: Any = self.stages
        convolutions = [self.conv, *(layer for stage in stages for layer in (stage.first, stage.second))]
        readers: list[list[Any]] = [*([layer] for layer in convolutions), []]
        for those, to_rgb in zip(readers[1::2], [self.to_rgb, *(s.to_rgb for s in stages)], strict=True):
            those.append(to_rgb)
        return [
            Channels([writer, *(reader.affine for reader in those)], those)
            for writer, those in zip([self, *convolutions], readers, strict=True)
        ]


class DownStage(nn.Module):
    """Two 3×3 convolutions that halve the side. With a shortcut, the two paths' sum is divided by √2."""

    def __init__(self, inputs: int, outputs: int, shortcut: bool) -> None:
        super().__init__()
        gain = math.sqrt(0.5) if shortcut else 1
        self.branch = nn.Sequential(
            Conv(inputs, inputs, 3), Filter(inputs, "blur", padding=2), Conv(inputs, outputs, 3, 2, gain=gain)
        )
        self.skip = None
        if shortcut:
            self.skip = nn.Sequential(
                Filter(inputs, "down"), Conv(inputs, outputs, 1, active=False, gain=gain)
            )

    def forward(self, x: Tensor) -> Tensor:
        return self.branch(x) if self.skip is None else self.branch(x) + self.skip(x)


class Discriminator(nn.Module):
    """N×C×H×W to N×d_outputs. Minibatch deviation ties the scores of a group of images together."""

    uses_all_parameters = True

    def __init__(self, args: Namespace) -> None:
        super().__init__()
        stages = tapered_stages(args, args.df_dim, "stylegan2")
        widths, (size, last) = [width for _, width in reversed(stages)], stages[0]
        self.per_sample = args.deviation_group == 1
        self.from_rgb = Conv(args.channels, widths[0], 1)
        self.stages = nn.Sequential(*(DownStage(*pair, args.d_shortcuts) for pair in pairwise(widths)))
        self.deviation = nn.Identity() if self.per_sample else MinibatchDeviation(args.deviation_group)
        self.conv = Conv(last + (not self.per_sample), last, 3)
        outputs = args.d_outputs * (last if args.n_classes else 1)
        self.out = nn.Sequential(Dense(last * size.pixels, last, active=True), Dense(last, outputs))
        self.embedding = nn.Embedding(args.n_classes, last) if args.n_classes else None
        self.mapping = _mapping(last, last, _CLASS_MAPPING_LAYERS if args.n_classes else 0)

    def forward(self, images: Tensor, label: Tensor | None = None) -> Tensor:
        x = self.stages(channels_last(self.from_rgb(channels_last(images))))
        outputs = self.out(self.conv(self.deviation(x)).permute(0, 2, 3, 1).flatten(1))
        if self.embedding is None:
            return outputs
        mapped = self.mapping(_normalize(self.embedding(label)))
        return dotted(outputs, mapped / math.sqrt(mapped.shape[1]))
