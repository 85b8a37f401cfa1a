"""Describes the light convolutional discriminator."""

from argparse import Namespace
from dataclasses import dataclass
from typing import Literal

from ganforge.config.descriptors import Family, Model, Network
from ganforge.config.groups.networks import DISCRIMINATOR_SETTINGS
from ganforge.config.option import Group, names, option
from ganforge.diagram import MOST_REPEATS, Diagram
from models_search.families.stages import stage_sizes


@dataclass(frozen=True)
class ConvDisSettings(Group):
    """The conv_dis discriminator"""

    role = "networks"
    d_block: Literal["strided", "pooled", "residual"] = option(
        "strided", "how a stage halves: a strided 4×4, a 3×3 and pooling, or that plus a shortcut"
    )
    d_extra_blocks: int = option(0, "blocks added at the smallest resolution", least=0)
    d_readout: Literal["flatten", "sum"] = option("flatten", "how features become a score")


def _conv_discriminator(diagram: Diagram, args: Namespace) -> None:
    residual = " + shortcut" if args.d_block == "residual" else ""
    halve = "conv 4×4, stride 2 ↓" if args.d_block == "strided" else "conv 3×3, pool ↓"
    image, *sizes = reversed(stage_sizes(args.img_size, "conv_dis"))
    diagram.then(f"image, {image}", style="end")
    for stage, size in enumerate(sizes):
        width = args.df_dim << min(stage, 3)
        diagram.then(f"stage {stage + 1}: {size}×{width}", f"{halve}, LeakyReLU{residual}", style="resize")
    for number in range(1, min(args.d_extra_blocks, MOST_REPEATS) + 1):
        diagram.then(f"extra block {number} of {args.d_extra_blocks}", f"conv 3×3, LeakyReLU{residual}")
    readout = "sum over positions" if args.d_readout == "sum" else "flatten"
    diagram.then("score", f"{readout}, linear", style="end")


_NETWORK = Network((*DISCRIMINATOR_SETTINGS, *names(ConvDisSettings)), _conv_discriminator)
FAMILY = Family({"conv_dis": Model(discriminator=_NETWORK)}, options=(ConvDisSettings,))
