"""FastGAN (Liu et al. 2021): skip-layer excitation, and a discriminator that also rebuilds real images.

Batch norm cancels the scale of the layer before it, and with it any spectral norm. Only the other layers are
normalised, which gives the same function for less work.
"""

from argparse import Namespace
from collections.abc import Sequence
from itertools import pairwise
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ganforge.size import Size
from models_search.families import fastgan as layout
from models_search.layers import Conv1x1Pool, UpConv3x3, channels_last
from models_search.layers.conditioning import centred, class_centres, projected, projection
from models_search.layers.gate import Gate
from models_search.layers.noise import Noise, NoiseStream, noise_shapes
from models_search.layers.spectral import add_spectral_norm

M = TypeVar("M", bound=nn.Module)
_SLOPE = 0.2
_LOGIT_KERNEL = 4
# A decoder's widths, of which a small image uses the first few, in units of df_dim.
_DECODER_WIDTHS = (2, 1, 1, 0.5)


def _normalized(layer: M) -> M:
    add_spectral_norm(layer)
    return layer


def _unbiased(conv: nn.Conv2d) -> nn.Conv2d:
    conv.bias = None
    return conv


def _conv(inputs: int, outputs: int, size: int | Size, stride: int = 1, padding: int = 0) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, padding, bias=False)


def _activated(conv: nn.Conv2d) -> nn.Sequential:
    return nn.Sequential(conv, nn.BatchNorm2d(conv.out_channels), nn.LeakyReLU(_SLOPE, inplace=True))


def _to_image(inputs: int, channels: int) -> nn.Sequential:
    return nn.Sequential(_normalized(_conv(inputs, channels, 3, padding=1)), nn.Tanh())


class Unit(nn.Module):
    """A 3×3 convolution, after doubling if `up`; noise, if it has a `noise_size`; batch norm; GLU."""

    def __init__(self, inputs: int, outputs: int, up: bool = True, noise_size: Size | None = None) -> None:
        super().__init__()
        inner = 2 * outputs
        conv = _unbiased(UpConv3x3(inputs, inner, "nearest")) if up else _conv(inputs, inner, 3, padding=1)
        self.conv = _normalized(conv) if noise_size else conv
        self.noise = Noise(noise_size) if noise_size else None
        self.norm, self.gate = nn.BatchNorm2d(inner), Gate()

    def forward(self, x: Tensor, noise: NoiseStream | None = None) -> Tensor:
        x = self.conv(x)
        return self.gate(self.norm(x if self.noise is None else self.noise(x, noise or iter(()))))


class Excitation(nn.Module):
    """Turns one stage's features, pooled to the `bottom` size, into N×outputs×1×1 gates for another's."""

    def __init__(self, size: Size, inputs: int, outputs: int, bottom: Size) -> None:
        super().__init__()
        self.pool = size.width // bottom.width
        layers = (_conv(inputs, outputs, bottom), nn.SiLU(), _conv(outputs, outputs, 1), nn.Sigmoid())
        self.layers = _normalized(nn.Sequential(*layers))

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(F.avg_pool2d(x, self.pool))


def _excitations(stages: list[tuple[Size, int]], reach: int, bottom: Size) -> nn.ModuleList:
    """Link each stage to the one that is `reach` later."""
    pairs = zip(stages, stages[reach:], strict=False)
    return nn.ModuleList(Excitation(size, inputs, outputs, bottom) for (size, inputs), (_, outputs) in pairs)


class Generator(nn.Module):
    """N×latent_dim to N×C×H×W in [-1, 1]."""

    uses_all_parameters = True

    def __init__(self, args: Namespace) -> None:
        super().__init__()
        stages = layout.generator_stages(args)
        bottom, width = stages[0]
        # On a 1×1 input, a transposed convolution is a linear layer.
        self.l1 = nn.Linear(args.latent_dim, bottom.pixels * 2 * width, bias=False)
        nn.init.normal_(self.l1.weight, std=0.02)
        self.bottom, self.norm = (*bottom, 2 * width), nn.BatchNorm2d(2 * width)
        self.stages = nn.ModuleList(
            nn.ModuleList([Unit(inputs, outputs)])
            if index % 2
            else nn.ModuleList([Unit(inputs, outputs, True, size), Unit(outputs, outputs, False, size)])
            for index, ((_, inputs), (size, outputs)) in enumerate(pairwise(stages))
        )
        self.gate = Gate()
        self.gates = _excitations(stages, layout.GENERATOR_REACH, bottom)
        self.to_rgb = _to_image(stages[-1][1], args.channels)
        self.noise_shapes = noise_shapes(self)
        self.centres = class_centres(args.n_classes, args.latent_dim)

    def forward(self, z: Tensor, noise: Sequence[Tensor] = (), label: Tensor | None = None) -> Tensor:
        z, stream = centred(z, self.centres, label), iter(noise)
        maps = [x := self.gate(self.norm(self.l1(z).unflatten(1, self.bottom).permute(0, 3, 1, 2)))]
        for source, stage in enumerate(self.stages, 1 - layout.GENERATOR_REACH):
            for unit in stage.children():
                x = unit(x, stream)
            maps.append(x := x * self.gates[source](maps[source]) if source >= 0 else x)
        return self.to_rgb(x).contiguous()


class TwoPathStage(nn.Module):
    """Halves the side, as the mean of a strided path and a pooled one."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.strided = _activated(_conv(inputs, outputs, 4, 2, 1)) + _activated(
            _conv(outputs, outputs, 3, 1, 1)
        )
        self.pooled = _activated(_unbiased(Conv1x1Pool(inputs, outputs)))

    def forward(self, x: Tensor) -> Tensor:
        return (self.strided(x) + self.pooled(x)) / 2


def _stem(channels: int, width: int, halvings: int) -> nn.Sequential:
    """Reach `width` channels after so many halvings. The first layer has no batch norm."""
    widths = [max(width >> later, 1) for later in reversed(range(max(halvings, 1)))]
    first = _conv(channels, widths[0], 4, 2, 1) if halvings else _conv(channels, width, 3, 1, 1)
    later = (_activated(_conv(*pair, 4, 2, 1)) for pair in pairwise(widths))
    return nn.Sequential(_normalized(first), nn.LeakyReLU(_SLOPE, inplace=True), *later)


def _decoder(inputs: int, doublings: int, args: Namespace) -> nn.Sequential:
    widths = [inputs, *(layout.scaled(args.df_dim, share) for share in _DECODER_WIDTHS[:doublings])]
    return nn.Sequential(*(Unit(*pair) for pair in pairwise(widths)), _to_image(widths[-1], args.channels))


def _quadrants(x: Tensor, choices: Tensor) -> Tensor:
    """Return a quarter of each image or map, by N×2 booleans that choose its top and its left half."""
    for axis, first in zip((2, 3), choices.unbind(1), strict=True):
        near, far = x.chunk(2, axis)
        x = torch.where(first.view(-1, 1, 1, 1), near, far)
    return x


def _resized(images: Tensor, size: Size) -> Tensor:
    return images if images.shape[2:] == size else F.adaptive_avg_pool2d(images, size)


class Discriminator(nn.Module):
    """N×C×H×W to two outputs, from the image and from a smaller copy.

    Each has a score for every patch; with several `d_outputs`, their means over the patches.
    """

    uses_all_parameters = True

    def __init__(self, args: Namespace) -> None:
        super().__init__()
        stages, depth = layout.discriminator_stages(args), layout.small_depth(args)
        (top, first), (size, last) = stages[0], stages[-1]
        self.stem = _stem(args.channels, first, (Size.of(args.img_size).width // top.width).bit_length() - 1)
        self.stages = nn.ModuleList(
            TwoPathStage(inputs, outputs) for (_, inputs), (_, outputs) in pairwise(stages)
        )
        self.gates = _excitations(stages, layout.DISCRIMINATOR_REACH, size.over(2))
        self.out = _activated(_conv(last, 2 * last, 1))
        self.out.append(_normalized(_conv(2 * last, args.d_outputs, _LOGIT_KERNEL)))

        self.small_size, small_width = size.times(2**depth), 4 * args.df_dim
        self.small = _stem(args.channels, small_width, depth)
        self.small_out = _normalized(_conv(small_width, args.d_outputs, _LOGIT_KERNEL))

        self.reconstruction_weight, self.self_supervised = args.d_reconstruction, args.d_reconstruction > 0
        decoded = (last, small_width, stages[-2][1]) if self.self_supervised else ()
        self.decoders = nn.ModuleList(_decoder(width, depth, args) for width in decoded)
        self.by_class, self.small_by_class = (
            projection(args.n_classes, width) for width in (last, small_width)
        )
        for layer in filter(None, (self.by_class, self.small_by_class)):
            add_spectral_norm(layer)

    def forward(
        self, images: Tensor, losses: list[Tensor] | None = None, label: Tensor | None = None
    ) -> list[Tensor]:
        """Score images. Given `losses`, also rebuild them, and add the weighted error to that list."""
        images = channels_last(images)
        maps = [x := channels_last(self.stem(images))]
        for source, stage in enumerate(self.stages, 1 - layout.DISCRIMINATOR_REACH):
            x = stage(x)
            maps.append(x := x * self.gates[source](maps[source]) if source >= 0 else x)
        small_images = _resized(images, self.small_size)
        small = self.small(small_images)

        if losses is not None:
            choices = torch.rand(len(images), 2, device=images.device) < 0.5
            part = _resized(_quadrants(images.detach(), choices), self.small_size)
            pairs = ((x, small_images), (small, small_images), (_quadrants(maps[-2], choices), part))
            losses += [
                self.reconstruction_weight * F.mse_loss(decoder(features).float(), target.detach().float())
                for decoder, (features, target) in zip(self.decoders, pairs, strict=True)
            ]
        scores = [self.out(x), self.small_out(small)]
        if self.by_class is not None:
            sides = zip(scores, (self.by_class, self.small_by_class), (x, small), strict=True)
            scores = [projected(s, by_class, features.mean((2, 3)), label) for s, by_class, features in sides]
        # A loss on vectors needs few of them, or its kernel would see every image as far from every other.
        return [s.flatten(1) if s.shape[1] == 1 else s.mean((2, 3)) for s in scores]
