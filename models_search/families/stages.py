"""Holds what several families share: their stages' sizes and widths, and two settings."""

import math
from argparse import Namespace
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from ganforge.config.descriptors import Family
from ganforge.config.option import Group, option
from ganforge.errors import UserError
from ganforge.size import Size, SizeSetting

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


def stage_sizes(img_size: SizeSetting, model: str, fewest: int = 2) -> list[Size]:
    """Return sizes that double up to `img_size`. The first has a side between 4 and 7, or an odd one."""
    sizes = [Size.of(img_size)]
    while min(sizes[0]) >= 8 and sizes[0].divides_by(2):
        sizes.insert(0, sizes[0].over(2))
    if len(sizes) < fewest:
        factor = 2 ** (fewest - 1)
        raise UserError(
            f"{model} needs an --img_size that is a multiple of {factor} and at least {4 * factor}"
            f"{'' if sizes[0].is_square else ' on both sides'}, not {img_size}."
        )
    return sizes


def tapered_stages(args: Namespace, width: int, model: str) -> list[tuple[Size, int]]:
    """Return each stage's size and width, from the smallest up."""
    sizes = stage_sizes(args.img_size, model)
    beyond = accumulate(max(size) > args.taper_from for size in sizes)
    return [(size, max(width >> n, min(width, _NARROWEST))) for size, n in zip(sizes, beyond, strict=True)]


def usual_widths(gf_dim: int, count: int, growth: float = 2) -> list[int]:
    """Return widths that end at `gf_dim`, and grow towards the first stage three times at most."""
    # Convolutions are quickest on multiples of eight channels.
    step = math.gcd(gf_dim, 8)
    return [step * round(gf_dim * growth ** min(later, 3) / step) for later in reversed(range(count))]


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
    return ["taper_from"] * (args.taper_from < max(Size.of(args.img_size)))


FAMILY = Family({}, options=(StageSettings,))
