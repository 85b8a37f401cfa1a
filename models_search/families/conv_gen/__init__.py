"""Describes the light convolutional generator, whose every stage can be chosen."""

from argparse import Namespace
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ganforge.config.descriptors import Family, Model, Network, Widths
from ganforge.config.groups.networks import GENERATOR_SETTINGS
from ganforge.config.option import Group, listed, names, option
from ganforge.diagram import Diagram
from ganforge.errors import UserError
from ganforge.size import Size
from models_search.families.stages import stage_sizes, usual_widths

UPSAMPLINGS = ("transposed", "nearest", "bilinear", "shuffle")
NORMS = ("batch", "group", "modulated", "none")
_MOST_BLOCKS, _MOST_WIDTH = 16, 2**14


@dataclass(frozen=True)
class ConvGenSettings(Group):
    """The conv_gen generator. A list has an entry for each stage, smallest first, and its last repeats"""

    role = "networks"
    stage_widths: tuple[int, ...] | None = option(
        None, "channels (default: --gf_dim in the last stage, and more by --stage_growth before it)"
    )
    stage_growth: float = option(
        2.0, "how many times wider than the next each of the three stages before the last is", least=1, most=4
    )
    stage_blocks: tuple[int, ...] = option((0,), "residual blocks in each stage")
    stage_upsampling: str = option("transposed", f"how each stage doubles the side: {', '.join(UPSAMPLINGS)}")
    stage_norm: str = option("batch", f"each stage's norm: {', '.join(NORMS)}")
    stage_activation: Literal["glu", "relu"] = option("glu", "the activation; glu gates half the channels")
    last_activation: Literal["tanh", "linear"] = option(
        "tanh", "what gives the image: tanh keeps plain backgrounds flat, and linear cannot saturate"
    )


class Stage(NamedTuple):
    """Describes the layers at one size. Its `upsampling` leads to the next stage, or to the image."""

    size: Size
    width: int
    blocks: int
    upsampling: str
    norm: str


def stages(args: Namespace) -> list[Stage]:
    """Return the stages, from the smallest size up to half the image's."""
    sizes = stage_sizes(args.img_size, "conv_gen")[:-1]
    lists = {
        "stage_widths": args.stage_widths or usual_widths(args.gf_dim, len(sizes), args.stage_growth),
        "stage_blocks": args.stage_blocks,
        "stage_upsampling": listed(args.stage_upsampling, "--stage_upsampling", UPSAMPLINGS),
        # `listed` would take "none" for an empty list.
        "stage_norm": [word.strip().lower() for word in args.stage_norm.split(",")],
    }
    for name, values in lists.items():
        if not 0 < len(values) <= len(sizes):
            raise UserError(
                f"--{name} has {len(values)} entries, and at --img_size {args.img_size} conv_gen has "
                f"{len(sizes)} stages."
            )
    if not set(lists["stage_norm"]) <= set(NORMS):
        raise UserError(f"--stage_norm takes {', '.join(NORMS)}; not {args.stage_norm!r}.")
    if not all(0 < width <= _MOST_WIDTH for width in args.stage_widths or ()):
        raise UserError(f"--stage_widths must be from 1 to {_MOST_WIDTH:,}.")
    if not all(0 <= blocks <= _MOST_BLOCKS for blocks in args.stage_blocks):
        raise UserError(f"--stage_blocks must be from 0 to {_MOST_BLOCKS}.")
    return [
        Stage(size, *(values[min(index, len(values) - 1)] for values in lists.values()))
        for index, size in enumerate(sizes)
    ]


def _reads(args: Namespace) -> list[str]:
    unread = ("gf_dim", "stage_growth") if args.stage_widths else ()
    return [name for name in (*GENERATOR_SETTINGS, *names(ConvGenSettings)) if name not in unread]


def _draw(diagram: Diagram, args: Namespace) -> None:
    diagram.then(f"latent of {args.latent_dim}, linear", style="end")
    for stage in stages(args):
        parts = [f"{stage.norm} norm"] * (stage.norm != "none") + [args.stage_activation.upper()]
        parts += [f"{stage.blocks} residual"] * bool(stage.blocks)
        diagram.then(
            f"{stage.size}×{stage.width}",
            ", ".join(parts),
            f"{stage.upsampling} ↑",
            style="resize",
        )
    diagram.then(f"image, {Size.of(args.img_size)}", args.last_activation, style="end")


_RECIPE = {"dis_model": "conv_dis", "d_spectral_norm": True, "beta2": 0.99, "latent_dim": 64}
_WIDTHS = Widths(
    "stage_widths",
    lambda args: [stage.width for stage in stages(args)],
    alongside=("stage_blocks", "stage_upsampling", "stage_norm"),
)
FAMILY = Family(
    {"conv_gen": Model(Network(_reads, _draw, widths=_WIDTHS), recipe=_RECIPE)}, options=(ConvGenSettings,)
)
