"""R3GAN (Huang et al. 2024): residual networks with no normalisation, whose blocks start as identities."""

import math
from argparse import Namespace

import torch
from torch import Tensor, nn

from ganforge.size import Size
from models_search.families.stages import tapered_stages
from models_search.layers import channels_last
from models_search.layers.conditioning import dotted
from models_search.layers.convolution import Filter, convolve

_SLOPE = 0.2
_BLOCKS_PER_STAGE = 2
_GROUP_WIDTH = 16
_CLASS_WIDTH = 64


class FixupConv(nn.Module):
    """A convolution whose weights start normal, with deviation `gain` / √fan-in, and its bias at zero."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: int | Size = 1,
        groups: int = 1,
        gain: float = 1.0,
        bias: bool = False,
    ) -> None:
        super().__init__()
        weight = torch.randn(outputs, inputs // groups, *(size if isinstance(size, Size) else (size, size)))
        self.weight = nn.Parameter(weight * gain / math.sqrt(weight[0].numel()))
        self.bias = nn.Parameter(torch.zeros(outputs)) if bias else None
        self.groups, self.padding = groups, int(size == 3)

    def forward(self, x: Tensor) -> Tensor:
        return convolve(x, self.weight, self.bias, padding=self.padding, groups=self.groups)


class Bottleneck(nn.Module):
    """An inverted bottleneck, added to its input. It starts smaller the more `blocks` the network has."""

    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        inner, gain = 2 * width, math.sqrt(2 / (1 + _SLOPE**2)) * blocks**-0.25
        self.branch = nn.Sequential(
            FixupConv(width, inner, gain=gain, bias=True),
            nn.LeakyReLU(_SLOPE, inplace=True),
            FixupConv(inner, inner, 3, inner // math.gcd(inner, _GROUP_WIDTH), gain, bias=True),
            nn.LeakyReLU(_SLOPE, inplace=True),
            FixupConv(inner, width, gain=0),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.branch(x)


def _stages(widths: list[int], up: bool) -> nn.Sequential:
    """Join a stage for each width. A change of width happens at the smaller of two sides."""
    stages = nn.Sequential()
    for index, width in enumerate(widths):
        entry: list[nn.Module] = []
        if index:
            before = widths[index - 1]
            change = [FixupConv(before, width)] if before != width else []
            entry = [*change, Filter(width, "up")] if up else [Filter(before, "down"), *change]
        blocks = (Bottleneck(width, _BLOCKS_PER_STAGE * len(widths)) for _ in range(_BLOCKS_PER_STAGE))
        stages.append(nn.Sequential(*entry, *blocks))
    return stages


def _linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias=False)
    nn.init.normal_(layer.weight, std=inputs**-0.5)
    return layer


def _embedding(n_classes: int, width: int, gain: float = 1.0) -> nn.Embedding | None:
    """Return what equals a linear layer on one-hot classes, if there are classes."""
    if not n_classes:
        return None
    return nn.Embedding.from_pretrained(torch.randn(n_classes, width) * gain / n_classes**0.5, freeze=False)


class Generator(nn.Module):
    """N×latent_dim to N×C×H×W. There is no tanh, so values can leave [-1, 1]."""

    uses_all_parameters = True

    def __init__(self, args: Namespace) -> None:
        super().__init__()
        sizes, widths = map(list, zip(*tapered_stages(args, args.gf_dim, "r3gan"), strict=True))
        self.embedding = _embedding(args.n_classes, _CLASS_WIDTH)
        self.l1 = _linear(args.latent_dim + _CLASS_WIDTH * bool(args.n_classes), widths[0])
        self.basis = nn.Parameter(torch.randn(widths[0], *sizes[0]))
        self.stages = _stages(widths, up=True)
        self.to_rgb = FixupConv(widths[-1], args.channels)

    def forward(self, z: Tensor, label: Tensor | None = None) -> Tensor:
        if self.embedding is not None:
            z = torch.cat([z, self.embedding(label)], 1)
        scales = self.l1(z)[:, :, None, None]
        return self.to_rgb(self.stages(channels_last(scales * self.basis.to(scales.dtype)))).contiguous()


class Discriminator(nn.Module):
    """N×C×H×W to N×d_outputs."""

    per_sample = True
    uses_all_parameters = True

    def __init__(self, args: Namespace) -> None:
        super().__init__()
        sizes, widths = map(list, zip(*tapered_stages(args, args.df_dim, "r3gan"), strict=True))
        self.from_rgb = FixupConv(args.channels, widths[-1])
        self.stages = _stages(widths[::-1], up=False)
        self.basis = FixupConv(widths[0], widths[0], sizes[0], groups=widths[0])
        self.out = _linear(widths[0], args.d_outputs * (widths[0] if args.n_classes else 1))
        self.embedding = _embedding(args.n_classes, widths[0], widths[0] ** -0.5)

    def forward(self, images: Tensor, label: Tensor | None = None) -> Tensor:
        x = channels_last(self.from_rgb(channels_last(images)))
        outputs = self.out(self.basis(self.stages(x)).flatten(1))
        return outputs if self.embedding is None else dotted(outputs, self.embedding(label))
