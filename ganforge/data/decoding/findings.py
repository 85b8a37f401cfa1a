"""What decoding did to a set of images, and what looks wrong with it, in words."""

import dataclasses
from collections import Counter
from typing import NamedTuple

from ganforge.data.decoding.levels import (
    EIGHT_BITS,
    SIXTEEN_BITS,
    USUAL_RANGES,
    ValueRange,
    likely_range,
    usual_range,
)
from ganforge.data.decoding.style import Observations, Style
from ganforge.errors import UserError
from ganforge.size import Size


class _Values(NamedTuple):
    """Sums up the stored values of some images. `top` is the highest but for hot pixels."""

    low: float
    high: float
    top: float
    # Some image has more than one value.
    varies: bool


@dataclasses.dataclass
class DecodingReport:
    """Adds up what was `Observations` of each image."""

    style: Style
    size: Size | None
    keeps_alpha: bool
    counts: Counter[str] = dataclasses.field(default_factory=Counter)
    cropped: float = 0
    # By the range that they were read with.
    values: dict[ValueRange, _Values] = dataclasses.field(default_factory=dict)

    def add(self, seen: Observations) -> None:
        self.counts.update(seen.marks | {"image"})
        self.cropped += seen.cropped
        low, high = seen.extremes
        earlier = self.values.get(seen.value_range, _Values(low, high, seen.top, False))
        self.values[seen.value_range] = _Values(
            min(low, earlier.low),
            max(high, earlier.high),
            max(seen.top, earlier.top),
            low < high or earlier.varies,
        )

    def check(self, source: str) -> None:
        """Refuse a set whose pixels cannot be the ones that the user has in mind."""
        if 2 * self.counts["vanished"] > self.counts["image"]:
            raise UserError(
                f"In {source}, {self._some('vanished')} are blank against {self.style.background}. "
                "Choose another --background."
            )
        for ends, values in self.values.items():
            is_given = ends == self.style.value_range
            if is_given and not self.counts["scaled"]:  # The user vouches for these 8-bit images.
                continue
            if outcome := _range_fault(ends, values, is_given):
                black, white = ends
                low, high = values.low, values.top or values.high
                other_way = (
                    "One --value_range serves every set of a command, so save any other set as uint8."
                    if self.style.value_range
                    else f"If they really are so, give --value_range {black:g} {white:g}."
                )
                raise UserError(
                    f"The values in {source} run from {low:g} to about {high:g}. With {black:g} as black and "
                    f"{white:g} as white, the images come out {outcome}. Say which values mean black and "
                    f"white, as in --value_range {likely_range(low, high)}. {other_way}"
                )

    def changes(self) -> list[str]:
        """Say what was cropped, flattened or dropped."""
        lost = self.cropped / max(self.counts["other shape"], 1)
        shape = "square" if not self.size or self.size.is_square else f"rectangle of the shape {self.size}"
        background = self.style.background
        fitted = {
            "crop": f"cropped to the central {shape}, losing {lost:.0%} on average",
            "pad": f"padded to a {shape} with {'transparency' if self.keeps_alpha else background}",
            "stretch": f"stretched to a {shape}",
        }
        phrases = {
            "other shape": f"{fitted[self.style.fit]} (--fit)",
            "transparent": f"with transparency flattened onto {background} (--background, --channels 4)",
            "frames": "with all but the first page or frame left out",
        }
        if self.keeps_alpha:
            del phrases["transparent"]
        said = [f"{self._some(mark)} {phrase}" for mark, phrase in phrases.items() if self.counts[mark]]
        is_opaque = self.keeps_alpha and not self.counts["transparent"]
        return said + ["no image has any transparency (--channels)"] * is_opaque

    def doubts(self) -> list[str]:
        """Say what suggests that the pixels are not the ones that the user has in mind."""
        if 2 * self.counts["grid"] > self.counts["checked for grid"]:
            return [
                "the images look like grids of smaller ones, and each grid counts as one image. "
                "Save every image to a file of its own"
            ]
        return []

    def _some(self, mark: str) -> str:
        return f"{self.counts[mark]:,} of {self.counts['image']:,} images"


def _range_fault(ends: ValueRange, values: _Values, is_given: bool) -> str | None:
    """Say how images come out when they are read against the wrong `ends`."""
    (black, white), (low, high, top, varies) = ends, values
    span = white - black
    if low == high or (ends == EIGHT_BITS and not varies):
        return None
    if not is_given and ends in (EIGHT_BITS, SIXTEEN_BITS):
        # Sensors of up to 14 bits are saved in 16. A set in 8 bits may well be dark.
        return "nearly black" if top <= span / (15 if ends == EIGHT_BITS else 4) else None
    if -2 < low < high < 2 and span >= 255:
        return "blank"
    # Any other range is a window that the user chose, and is meant to clip.
    if ends in USUAL_RANGES:
        if top > white + 16 * span:
            return "clipped"
        if usual_range(low, high) not in (None, ends):
            return "clipped" if high - low > span else "washed out"
    return None
