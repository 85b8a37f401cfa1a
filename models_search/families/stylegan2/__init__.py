"""Describes StyleGAN2, and StyleGAN2-ADA's recipe."""

import math
from argparse import Namespace
from dataclasses import dataclass

from ganforge.config.descriptors import Family, Model, Network, Widths
from ganforge.config.option import Group, Values, option
from ganforge.diagram import Diagram
from ganforge.size import Size
from models_search.families.stages import given_widths, taper_reads, tapered_stages, with_widths


@dataclass(frozen=True)
class StyleGanSettings(Group):
    """StyleGAN2's networks"""

    role = "networks"
    mapping_layers: int = option(2, "dense layers from the latent to the styles", least=1, most=64)
    deviation_group: int = option(4, "images that minibatch deviation compares; 1 leaves it out", least=1)
    d_shortcuts: bool = option(True, "a 1×1 shortcut around each of the discriminator's stages")


def generator_stages(args: Namespace) -> list[tuple[Size, int]]:
    """Return each stage's size and width, from the smallest side up."""
    sizes, usual = zip(*tapered_stages(args, args.gf_dim, "stylegan2"), strict=True)
    return list(zip(sizes, given_widths(args, usual), strict=True))


def _generator(diagram: Diagram, args: Namespace) -> None:
    (size, width), *later = generator_stages(args)
    diagram.then("latent, mapping", f"{args.mapping_layers} dense layers of {args.latent_dim}", style="end")
    diagram.then(f"constant, {size}×{width}", "modulated 3×3, noise; to RGB")
    for size, width in later:
        diagram.then(f"↑ {size}×{width}", "2 × (modulated 3×3, noise); to RGB", style="resize")
    diagram.then("image", "sum of the upsampled RGB outputs", style="end")


def _discriminator(diagram: Diagram, args: Namespace) -> None:
    block = "conv 3×3, blur, conv 3×3 of stride 2" + " + shortcut" * args.d_shortcuts
    diagram.then("image", "conv 1×1", style="end")
    for size, width in reversed(tapered_stages(args, args.df_dim, "stylegan2")[:-1]):
        diagram.then(f"↓ {size}×{width}", block, style="resize")
    if args.deviation_group > 1:
        diagram.then("minibatch deviation", f"in groups of {args.deviation_group}")
    diagram.then("score", "conv 3×3, two dense layers", style="end")


def _recipe(chosen: Values) -> Values:
    """Return the authors' `auto` preset for one GPU. γ and the average follow the batch that was chosen."""
    pixels = Size.of(chosen["img_size"]).pixels
    side = math.isqrt(pixels)
    usual = max(min(4096 // side, 32), 2)
    batch, rate = chosen.get("dis_batch_size", usual), 0.0025 if side < 1024 else 0.002
    return {
        **{"loss": "standard", "regularizers": "r1,path_length", "r1_gamma": 0.0002 * pixels / batch},
        **{"d_reg_interval": 16, "g_reg_interval": 4, "style_mixing": 0.9, "augment": "ada"},
        **{"gen_batch_size": usual, "dis_batch_size": usual, "g_lr": rate, "d_lr": rate, "beta2": 0.99},
        **{"ema_kimg": 0.3125 * batch, "ema_warmup": 0.05, "taper_from": 32 if side < 512 else 64},
    }


_GENERATOR = Network(
    lambda args: with_widths(args, ["gf_dim", "mapping_layers", *taper_reads(args)]),
    _generator,
    widths=Widths("gen_widths", lambda args: [width for _, width in generator_stages(args)]),
)
_DISCRIMINATOR = Network(
    lambda args: ["df_dim", "d_outputs", "deviation_group", "d_shortcuts", *taper_reads(args)], _discriminator
)
FAMILY = Family({"stylegan2": Model(_GENERATOR, _DISCRIMINATOR, _recipe)}, options=(StyleGanSettings,))
