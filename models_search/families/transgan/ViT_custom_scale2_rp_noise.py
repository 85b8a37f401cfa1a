"""TransGAN's discriminator, which reads patches of two sizes."""

import math
from argparse import Namespace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ganforge.errors import UserError
from models_search.families.transgan import square_side
from models_search.families.transgan.attention import small_normal
from models_search.families.transgan.transformer import (
    BlockStyle,
    TokenNorm,
    TransformerBlock,
    attention_window,
    blocks,
)
from models_search.layers import channels_last
from models_search.layers.spectral import add_spectral_norm


def _check(args: Namespace) -> None:
    if square_side(args.img_size) % (2 * args.patch_size):
        raise UserError(
            f"--img_size {args.img_size} must be a multiple of twice --patch_size {args.patch_size}, "
            "the side of the discriminator's large patches."
        )
    if args.df_dim % (4 * args.d_heads):
        raise UserError(
            f"--df_dim {args.df_dim} is cut in quarters and shared among --d_heads {args.d_heads}. "
            f"Choose a multiple of {4 * args.d_heads}."
        )


def _tokens(grid: Tensor) -> Tensor:
    return grid.flatten(2).transpose(1, 2)


class Discriminator(nn.Module):
    """N×C×H×W to N×1."""

    uses_all_parameters = True

    def __init__(self, args: Namespace) -> None:
        super().__init__()
        _check(args)
        width, patch, side = args.df_dim, args.patch_size, args.img_size // args.patch_size
        fine_width = 3 * width // 4
        scale = math.sqrt(0.5) if args.d_norm == "none" else 1.0
        style = BlockStyle(args.d_heads, args.d_mlp, args.d_norm, args.d_act, args.dropout, True, scale)
        fine, coarse = (
            attention_window(tokens, args.window_above, args.d_window_size, "--d_window_size")
            for tokens in (side, side // 2)
        )
        self.per_sample = args.d_norm != "bn"
        # Only the class token is read, so the last block computes the others only for a norm across them.
        self.last_queries = None if args.d_norm in ("bn", "in") else 1

        self.cls_token = small_normal(1, 1, width)
        self.pos_embed_1 = small_normal(1, side**2, fine_width)
        self.pos_embed_2 = small_normal(1, side**2 // 4, width)
        self.fRGB_1 = nn.Conv2d(args.channels, fine_width, patch, stride=patch)
        self.fRGB_2 = nn.Conv2d(args.channels, width // 4, 2 * patch, stride=2 * patch)
        self.blocks_1 = blocks(args.d_depth, fine_width, fine, style)
        self.blocks_2 = blocks(args.d_depth, width, coarse, style)
        self.last_block = nn.ModuleList([TransformerBlock(width, None, style)])
        self.norm = TokenNorm(args.d_norm, width)
        self.head = nn.Linear(width, 1)
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.normal_(layer.weight, std=0.02)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)
        if args.d_spectral_norm:
            add_spectral_norm(self)

    def forward(self, images: Tensor) -> Tensor:
        images = channels_last(images)
        patches = self.fRGB_1(images)
        x = self.blocks_1(_tokens(patches) + self.pos_embed_1)
        pooled = F.avg_pool2d(x.transpose(1, 2).unflatten(2, patches.shape[2:]), 2)
        x = self.blocks_2(torch.cat([_tokens(pooled), _tokens(self.fRGB_2(images))], 2) + self.pos_embed_2)
        x = torch.cat([self.cls_token.expand(x.shape[0], -1, -1), x], 1)
        return self.head(self.norm(self.last_block[0](x, self.last_queries))[:, 0])
