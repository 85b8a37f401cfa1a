"""A light generator: one upsampling convolution for each doubling, and residual blocks where asked."""

import functools
import math
from argparse import Namespace
from typing import Any

from torch import Tensor, nn

from models_search.families.conv_gen import stages
from models_search.layers import UpConv3x3
from models_search.layers.casts import cast_together
from models_search.layers.conditioning import centred, centres_unless_normed, condition_norms, through
from models_search.layers.cutting import Channels
from models_search.layers.gate import Gate
from models_search.layers.modulation import ModulatedNorm
from models_search.layers.spectral import add_spectral_norm


def _doubling(kind: str, inputs: int, outputs: int) -> nn.Module:
    if kind == "transposed":
        return nn.ConvTranspose2d(inputs, outputs, 4, stride=2, padding=1)
    if kind == "shuffle":
        return nn.Sequential(nn.Conv2d(inputs, 4 * outputs, 3, padding=1), nn.PixelShuffle(2))
    return UpConv3x3(inputs, outputs, kind)


def _norm(kind: str, width: int, style_width: int) -> nn.Module:
    if kind == "modulated":
        return ModulatedNorm(style_width, width)
    if kind == "group":
        return nn.GroupNorm(math.gcd(width, 4), width)
    return nn.BatchNorm2d(width) if kind == "batch" else nn.Identity()


def _activated(width: int, norm: str, gated: bool, style_width: int) -> list[nn.Module]:
    """Return a norm and an activation that leave `width` channels. A gate takes in twice as many."""
    inputs = width * (2 if gated else 1)
    return [_norm(norm, inputs, style_width), Gate() if gated else nn.ReLU(inplace=True)]


class ConditionedSequence(nn.Sequential):
    """Runs layers in turn, and hands the classes and the styles on to their norms."""

    def forward(self, x: Tensor, label: Tensor | None = None, style: Tensor | None = None) -> Tensor:
        for layer in self:
            is_nested = isinstance(layer, ConditionedSequence)
            x = layer(x, label, style) if is_nested else through(layer, x, label, style)
        return x


class Residual(ConditionedSequence):
    def forward(self, x: Tensor, label: Tensor | None = None, style: Tensor | None = None) -> Tensor:
        return x + super().forward(x, label, style)


class Generator(nn.Module):
    """Maps N×latent_dim to N×C×H×W in [-1, 1]. No feature map is larger than half the image's side.

    A linear output may leave that range in training, so that the discriminator can push it back.
    """

    uses_all_parameters = True

    def __init__(self, args: Namespace) -> None:
        super().__init__()
        plan, gated = stages(args), args.stage_activation == "glu"
        gain = 2 if gated else 1
        self.bottom = (*plan[0].size, gain * plan[0].width)
        self.l1 = nn.Linear(args.latent_dim, math.prod(self.bottom), bias=False)
        nn.init.normal_(self.l1.weight, std=0.02)
        self.stages = ConditionedSequence()
        following = [gain * stage.width for stage in plan[1:]] + [args.channels]
        for (_, width, blocks, upsampling, norm), outputs in zip(plan, following, strict=True):
            activated = functools.partial(_activated, width, norm, gated, args.latent_dim)
            layers = activated()
            for _ in range(blocks):
                layers.append(Residual(nn.Conv2d(width, gain * width, 3, padding=1), *activated()))
            self.stages.append(ConditionedSequence(*layers, _doubling(upsampling, width, outputs)))
        condition_norms(self, args.n_classes)
        self.centres = centres_unless_normed([stage.norm for stage in plan], args.n_classes, args.latent_dim)
        self.has_tanh, self.to_style = args.last_activation == "tanh", None
        if any(stage.norm == "modulated" for stage in plan):
            self.to_style = nn.Sequential(nn.Linear(args.latent_dim, args.latent_dim), nn.ReLU())
        if args.g_spectral_norm:
            add_spectral_norm(self)

    def forward(self, z: Tensor, label: Tensor | None = None) -> Tensor:
        z = centred(z, self.centres, label)
        with cast_together(self):
            # In this order the linear layer's output already has its channels last.
            x = self.l1(z).unflatten(1, self.bottom).permute(0, 3, 1, 2)
            style = None if self.to_style is None else self.to_style(z)
            images = self.stages(x, label, style).contiguous()
        if self.has_tanh:
            return images.tanh()
        return images if self.training else images.clamp(-1, 1)

    def channel_groups(self) -> list[Channels]:
        """Return one group for each stage. Its residual blocks add to the channels that they read."""
        groups: list[Channels] = []
        writer: Any = self.l1
        shuffles = False
        for stage in self.stages:
            norm, _, *blocks, doubling = stage.children()
            group = Channels([writer, norm], pixels={writer: 4} if shuffles else {})
            for convolution, block_norm, _ in (block.children() for block in blocks):
                group.readers.append(convolution)
                group.writers.extend([convolution, block_norm])
            shuffles = isinstance(doubling, nn.Sequential)
            writer = next(doubling.children()) if shuffles else doubling
            group.readers.append(writer)
            groups.append(group)
        return groups
