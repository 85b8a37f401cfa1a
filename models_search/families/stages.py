"""Holds what several families share: their stages' sides and widths, and two settings."""

from argparse import Namespace
from collections.abc import Iterable, Sequence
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


def usual_widths(gf_dim: int, count: int) -> list[int]:
    """Return widths that end at `gf_dim` and double towards the first stage, up to eight times that."""
    return [gf_dim * 2 ** min(later, 3) for later in reversed(range(count))]


def given_widths(args: Namespace, usual: Sequence[int]) -> list[int]:
    """Return `--gen_widths` if it is given, and else the `usual` widths, which follow from `--gf_dim`."""
    if args.gen_widths and len(args.gen_widths) != len(usual):
        raise UserError(
            f"--gen_widths has {len(args.gen_widths)} entries, and at --img_size {args.img_size} "
            f"{args.gen_model} takes {len(usual)}."
        )
    return list(args.gen_widths or usual)


def with_widths(args: Namespace, reads: Iterable[str]) -> list[str]:
    """Name the settings that a generator reads, with `--gen_widths` for `--gf_dim` if that is given."""
    return ["gen_widths" if name == "gf_dim" and args.gen_widths else name for name in reads]


def taper_reads(args: Namespace) -> list[str]:
    return ["taper_from"] * (args.taper_from < args.img_size)


FAMILY = Family({}, options=(StageSettings,))
