"""A light convolutional discriminator, with the variants that a search chooses among."""

from argparse import Namespace
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional as F

from models_search.layers import Conv1x1Pool, Conv3x3Pool, channels_last, halvings, stage_widths
from models_search.layers.conditioning import projected, projection
from models_search.layers.spectral import add_spectral_norm

_SLOPE = 0.2


class ConvBlock(nn.Module):
    """A convolution and LeakyReLU, plus a shortcut where one is given."""

    def __init__(self, conv: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.conv, self.shortcut = conv, shortcut

    def forward(self, x: Tensor) -> Tensor:
        out = F.leaky_relu(self.conv(x), _SLOPE, inplace=True)
        return out if self.shortcut is None else out + self.shortcut(x)


def _halving_block(kind: str, inputs: int, outputs: int) -> ConvBlock:
    if kind == "strided":
        return ConvBlock(nn.Conv2d(inputs, outputs, 4, stride=2, padding=1))
    return ConvBlock(
        Conv3x3Pool(inputs, outputs), Conv1x1Pool(inputs, outputs) if kind == "residual" else None
    )


def _extra_block(kind: str, width: int) -> ConvBlock:
    return ConvBlock(nn.Conv2d(width, width, 3, padding=1), nn.Identity() if kind == "residual" else None)


class Discriminator(nn.Module):
    """N×C×H×W to N×1. Each stage halves the side and doubles the width: three stages at 32 px."""

    per_sample = True
    uses_all_parameters = True

    def __init__(self, args: Namespace) -> None:
        super().__init__()
        stages, bottom = halvings(args.img_size, "conv_dis")
        widths = [args.channels, *stage_widths(args.df_dim, stages)]
        self.stages = nn.Sequential(*(_halving_block(args.d_block, *pair) for pair in pairwise(widths)))
        self.extra = nn.Sequential(
            *(_extra_block(args.d_block, widths[-1]) for _ in range(args.d_extra_blocks))
        )
        self.summed = args.d_readout == "sum"
        self.score = nn.Linear(widths[-1] * (1 if self.summed else bottom.pixels), 1)
        self.by_class = projection(args.n_classes, self.score.in_features)
        if args.d_spectral_norm:
            add_spectral_norm(self)

    def forward(self, images: Tensor, label: Tensor | None = None) -> Tensor:
        x = self.extra(self.stages(channels_last(images)))
        # With the channels last, flattening in this order copies nothing.
        features = x.sum((2, 3)) if self.summed else x.permute(0, 2, 3, 1).flatten(1)
        return projected(self.score(features), self.by_class, features, label)
