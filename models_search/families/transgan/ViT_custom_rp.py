"""TransGAN's generator, with a stage for each number in `g_depth`, and the discriminator it pairs with."""

import math
import re
from argparse import Namespace
from collections import OrderedDict

from torch import Tensor, nn

from ganforge.errors import UserError
from models_search.families.transgan import square_side
from models_search.families.transgan.attention import small_normal
from models_search.families.transgan.transformer import BlockStyle, attention_window, blocks
from models_search.families.transgan.ViT_custom_scale2_rp_noise import Discriminator
from models_search.layers import bottom_size
from models_search.layers.spectral import add_spectral_norm

__all__ = ["Discriminator", "Generator"]


def _depths(args: Namespace) -> list[int]:
    if not re.fullmatch(r" *[0-9]{1,3} *(, *[0-9]{1,3} *)*", args.g_depth):
        raise UserError(f"--g_depth takes the blocks in each stage, such as 5,4,2, not {args.g_depth!r}.")
    depths = [int(depth) for depth in args.g_depth.split(",")]
    unit = 4 ** (len(depths) - 1) * args.g_heads
    if args.gf_dim % unit:
        raise UserError(
            f"--gf_dim {args.gf_dim} is quartered at each later stage of --g_depth {args.g_depth} and "
            f"shared among --g_heads {args.g_heads}. Choose a multiple of {unit}."
        )
    return depths


def _pixel_shuffle(x: Tensor) -> Tensor:
    """N×tokens×width to four times the tokens at a quarter of the width."""
    side = math.isqrt(x.shape[1])
    return x.unflatten(2, (-1, 2, 2)).unflatten(1, (side, side)).permute(0, 1, 4, 2, 5, 3).flatten(1, 4)


class Generator(nn.Module):
    """N×latent_dim to N×C×H×W. There is no tanh, so values can leave [-1, 1]."""

    uses_all_parameters = True

    def __init__(self, args: Namespace) -> None:
        super().__init__()
        depths = _depths(args)
        self.latent_norm, self.img_size, self.width = (
            args.latent_norm,
            square_side(args.img_size),
            args.gf_dim,
        )
        bottom_size(args, 2 ** (len(depths) - 1))
        self.l1 = nn.Linear(args.latent_dim, args.bottom_width**2 * args.gf_dim)
        style = BlockStyle(args.g_heads, args.g_mlp, args.g_norm, args.g_act, args.dropout)
        stages = []
        for index, depth in enumerate(depths):
            side, width = args.bottom_width * 2**index, args.gf_dim // 4**index
            window = attention_window(side, args.window_above, args.g_window_size, "--g_window_size")
            self.register_parameter(f"pos_embed_{index + 1}", small_normal(1, side**2, width))
            stages.append(nn.Sequential(OrderedDict(block=blocks(depth, width, window, style))))
        self.blocks = stages[0]
        self.upsample_blocks = nn.ModuleList(stages[1:])
        self.deconv = nn.Sequential(nn.Conv2d(width, args.channels, 1))
        if args.g_spectral_norm:
            add_spectral_norm(self)

    def forward(self, z: Tensor) -> Tensor:
        if self.latent_norm:
            z = z * (z.square().mean(1, keepdim=True) + 1e-8).rsqrt()
        x = self.blocks(self.l1(z).unflatten(1, (-1, self.width)) + self.pos_embed_1)
        for number, stage in enumerate(self.upsample_blocks, 2):
            x = stage(_pixel_shuffle(x) + getattr(self, f"pos_embed_{number}"))
        return self.deconv(x.unflatten(1, (self.img_size, self.img_size)).permute(0, 3, 1, 2)).contiguous()
