"""Heads on a frozen ResNet-18, and a branch on the pixels, which sees the colours that deep features miss."""

from argparse import Namespace
from itertools import pairwise, zip_longest

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ganforge.alpha import flattened
from ganforge.errors import UserError
from ganforge.files import expanded
from ganforge.metrics.backbone import resnet18_layers
from ganforge.size import Size
from models_search.families.projected import LAYERS, head_layers
from models_search.layers import channels_last, halvings, stage_widths
from models_search.layers.conditioning import ClassProjection, projected
from models_search.layers.spectral import add_spectral_norm

_SLOPE = 0.2


def _head(channels: int, width: int, side: int) -> nn.Module:
    """Return two convolutions that turn features into a map of scores. The first strides towards 4×4."""
    stride = min(max(side // 4, 1), 4)
    first = nn.Conv2d(channels, width, 4 if side > 4 else 3, stride, padding=int(stride < 4))
    return nn.Sequential(first, nn.LeakyReLU(_SLOPE, inplace=True), nn.Conv2d(width, 1, min(side, 2)))


def _pixel_branch(args: Namespace) -> nn.Sequential:
    stages, bottom = halvings(args.img_size, "projected")
    widths = [args.channels, *stage_widths(args.pixel_dim, stages)]
    branch = nn.Sequential()
    for inputs, outputs in pairwise(widths):
        branch.extend([nn.Conv2d(inputs, outputs, 4, 2, 1), nn.LeakyReLU(_SLOPE, inplace=True)])
    return branch.append(nn.Conv2d(widths[-1], 1, bottom))


def _score(layers: nn.Module, x: Tensor, by_class: nn.Module | None, label: Tensor | None) -> Tensor:
    """Run a head or the pixel branch. A class scores what the last layer reads: whole, or as a mean."""
    if by_class is None:
        return layers(x)
    *body, last = layers.children()
    for layer in body:
        x = layer(x)
    features = x.mean((2, 3)) if by_class.in_features == x.shape[1] else x.permute(0, 2, 3, 1).flatten(1)
    return projected(last(x), by_class, features, label)


class Discriminator(nn.Module):
    """Maps N×C×H×W to a list of N×1×h×w scores. The backbone is no submodule, so no checkpoint holds it."""

    per_sample = True
    uses_all_parameters = True
    frozen_features = True

    def __init__(self, args: Namespace) -> None:
        super().__init__()
        size = Size.of(args.img_size)
        self._layers, self._size = head_layers(args), size.with_shorter_side(args.backbone_size or min(size))
        weights = expanded(args.backbone_weights).absolute() if args.backbone_weights else None
        self._backbone, self._background = (weights, args.backbone_blocks), args.background
        if args.channels == 4 and not args.pixel_dim:
            raise UserError(
                "Only the branch on the pixels sees --channels 4's alpha. Set --pixel_dim above 0."
            )
        self.heads = nn.ModuleList(
            _head(LAYERS[layer][0], args.df_dim, -(-min(self._size) // LAYERS[layer][1]))
            for layer in self._layers
        )
        self.pixels = _pixel_branch(args) if args.pixel_dim else None
        self.by_class, self.pixels_by_class = nn.ModuleList(), None
        if args.n_classes:
            self.by_class.extend(ClassProjection(args.df_dim, args.n_classes) for _ in self.heads)
            if self.pixels is not None:
                self.pixels_by_class = ClassProjection(
                    self.pixels.get_parameter(f"{len(self.pixels) - 1}.weight").numel(), args.n_classes
                )
        if args.d_spectral_norm:
            add_spectral_norm(self)
        if torch.get_default_device().type != "meta":  # A missing download shows before training.
            resnet18_layers(*self._backbone, torch.device("cpu"))

    def initialize(self) -> None:
        """Keep PyTorch's initial weights, whatever `--init_type` gives the generator."""

    def features(self, images: Tensor) -> list[Tensor]:
        """Return what the heads read. No trained weight takes part, so both updates can share one call."""
        x, found = flattened(images, self._background), []
        if images.shape[2:] != self._size:
            x = F.interpolate(x, self._size, mode="bilinear", antialias=images.shape[2] > self._size.height)
        for layer in resnet18_layers(*self._backbone, images.device)[: self._layers[-1] + 1]:
            found.append(x := layer(x))
        return [*(found[layer] for layer in self._layers), channels_last(images)]

    def forward(self, images: Tensor | list[Tensor], label: Tensor | None = None) -> list[Tensor]:
        """Score images, or their `features`."""
        features = self.features(images) if isinstance(images, Tensor) else images
        heads = zip_longest(self.heads, features[:-1], self.by_class)
        scores = [_score(head, x, by_class, label) for head, x, by_class in heads]
        if self.pixels is None:
            return scores
        # Outputs count equally, so repeated, the pixels weigh as much as all the heads together.
        return scores + [_score(self.pixels, features[-1], self.pixels_by_class, label)] * len(scores)
