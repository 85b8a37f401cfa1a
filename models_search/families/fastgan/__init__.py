"""Describes FastGAN, and lays out its stages for any size of image."""

from argparse import Namespace
from dataclasses import dataclass

from ganforge.config.descriptors import Family, Model, Network
from ganforge.config.option import Group, option
from ganforge.diagram import Box, Diagram
from ganforge.size import Size
from models_search.families.stages import stage_sizes

# How many stages later the stage is that a stage's excitation gates.
GENERATOR_REACH, DISCRIMINATOR_REACH = 4, 3
# Each stage's width from the smallest side up, in units of gf_dim and df_dim.
_GENERATOR_WIDTHS = (16, 8, 4, 2, 2, 1, 1 / 2, 1 / 4, 1 / 8)
_DISCRIMINATOR_WIDTHS = (8, 4, 2, 1, 1 / 2, 1 / 4)
_NARROWEST = 4


@dataclass(frozen=True)
class FastGanSettings(Group):
    """FastGAN's networks"""

    role = "networks"
    d_reconstruction: float = option(
        1.0, "weight of the discriminator's error in rebuilding real images; 0 drops its decoders", least=0
    )


def scaled(unit: int, share: float) -> int:
    return max(int(unit * share), min(unit, _NARROWEST))


def generator_stages(args: Namespace) -> list[tuple[Size, int]]:
    """Return each stage's size and width, from the smallest side up."""
    sizes, last = stage_sizes(args.img_size, "fastgan"), len(_GENERATOR_WIDTHS) - 1
    return [(size, scaled(args.gf_dim, _GENERATOR_WIDTHS[min(n, last)])) for n, size in enumerate(sizes)]


def discriminator_stages(args: Namespace) -> list[tuple[Size, int]]:
    """Return the size and width after the stem, and after each stage: at 256 px, from 256 down to 8."""
    pairs = zip(stage_sizes(args.img_size, "fastgan", fewest=3)[1:], _DISCRIMINATOR_WIDTHS, strict=False)
    return [(size, scaled(args.df_dim, share)) for size, share in pairs][::-1]


def small_depth(args: Namespace) -> int:
    """Return the halvings of the second discriminator, which sees half the side, from 16 to 128 px."""
    return max(len(discriminator_stages(args)) - 2, 1)


def _gate(diagram: Diagram, boxes: list[Box], reach: int) -> None:
    for lane, (source, target) in enumerate(zip(boxes, boxes[reach:], strict=False)):
        diagram.bypass(source, target, lane=(lane // 2 + 1) * (-1) ** lane, style="skip")


def _generator(diagram: Diagram, args: Namespace) -> None:
    (size, width), *later = generator_stages(args)
    boxes = [diagram.then("latent, linear", f"{args.latent_dim} → {size}×{width}", style="end")]
    for index, (size, width) in enumerate(later):
        units = "conv 3×3, batch norm, GLU" if index % 2 else "2 × (conv 3×3, noise, batch norm, GLU)"
        boxes.append(diagram.then(f"nearest ↑ {size}×{width}", units, style="resize"))
    diagram.then("image", "conv 3×3, tanh", style="end")
    _gate(diagram, boxes, GENERATOR_REACH)


def _discriminator(diagram: Diagram, args: Namespace) -> None:
    (size, width), *later = discriminator_stages(args)
    boxes = [diagram.then("image", f"stem, to {size}×{width}", style="end")]
    for size, width in later:
        boxes.append(diagram.then(f"↓ {size}×{width}", "strided and pooled paths", style="resize"))
    beside = [f"a second network sees {size.times(2 ** small_depth(args))}"]
    beside += ["decoders rebuild real images"] * (args.d_reconstruction > 0)
    diagram.then("patch scores", "conv 1×1, conv 4×4", *beside, style="end")
    _gate(diagram, boxes, DISCRIMINATOR_REACH)


# The average warms up, so that a short run's does not lag behind.
_RECIPE = {
    **{"loss": "hinge-random", "diff_aug": "color,translation", "share_fakes": True, "flip": True},
    **{"gen_batch_size": 8, "dis_batch_size": 8, "beta1": 0.5, "beta2": 0.999, "latent_dim": 256},
    "ema_mode": "beta",
}
_GENERATOR = Network(("gf_dim", "init_type", "init_gain"), _generator)
_DISCRIMINATOR = Network(
    ("df_dim", "d_outputs", "d_reconstruction", "init_type", "init_gain"), _discriminator
)
FAMILY = Family({"fastgan": Model(_GENERATOR, _DISCRIMINATOR, _RECIPE)}, options=(FastGanSettings,))
