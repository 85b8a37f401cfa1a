"""Describes CycleGAN's networks. The task chooses them, not `--gen_model`, so there is no `FAMILY`."""

from dataclasses import dataclass
from typing import Literal

from ganforge.config.option import Group, option
from ganforge.size import Size


@dataclass(frozen=True)
class CycleModelSettings(Group):
    """CycleGAN's networks"""

    role = "networks"
    res_blocks: int = option(9, "residual blocks in each generator", least=1, most=1000)
    upsampling: Literal["transposed", "nearest", "bilinear"] = option("transposed", "how the side doubles")
    input_skip: bool = option(False, "add the input to the output, so a small generator starts sharp")
    patch_layers: int = option(3, "times a discriminator halves the side; 3 judges 70×70 patches", least=1)
    channels_b: int | None = option(None, "1 or 3, where domain B's differ from --channels")


def most_patch_layers(size: Size) -> int:
    """Return how often a side can halve and leave three pixels, of which the last convolutions take two."""
    return (min(size) // 3).bit_length() - 1
