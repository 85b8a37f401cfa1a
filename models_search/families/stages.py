"""Holds what R3GAN, StyleGAN2 and FastGAN share: their stages' sides and widths, and two settings."""

from argparse import Namespace
from dataclasses import dataclass

from ganforge.config.descriptors import Family
from ganforge.config.option import Group, option
from ganforge.errors import UserError

_NARROWEST = 8


@dataclass(frozen=True)
class StageSettings(Group):
    """R3GAN's, StyleGAN2's and FastGAN's networks"""

    role = "networks"
    taper_from: int = option(
        32,
        "r3gan, stylegan2: the largest side at full width; beyond it, each stage halves the width",
        least=1,
    )
    d_outputs: int = option(
        1, "values that the discriminator gives for an image; 16 with --loss mmd", least=1
    )


def stage_sides(img_size: int, model: str, fewest: int = 2) -> list[int]:
    """Return sides that double up to `img_size`, from one that is between 4 and 7, or odd."""
    sides = [img_size]
    while sides[0] >= 8 and sides[0] % 2 == 0:
        sides.insert(0, sides[0] // 2)
    if len(sides) < fewest:
        factor = 2 ** (fewest - 1)
        raise UserError(
            f"{model} needs an --img_size that is a multiple of {factor} and at least {4 * factor}, "
            f"not {img_size}."
        )
    return sides


def tapered_stages(args: Namespace, width: int, model: str) -> list[tuple[int, int]]:
    """Return each stage's side and width, from the smallest side up."""
    sides = stage_sides(args.img_size, model)
    beyond = [sum(args.taper_from < earlier <= side for earlier in sides) for side in sides]
    return [(side, max(width >> n, min(width, _NARROWEST))) for side, n in zip(sides, beyond, strict=True)]


def taper_reads(args: Namespace) -> list[str]:
    return ["taper_from"] * (args.taper_from < args.img_size)


FAMILY = Family({}, options=(StageSettings,))
