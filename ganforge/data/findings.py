"""What decoding did to a set of images, and what looks wrong with it, in words."""

import dataclasses
from collections import Counter

from ganforge.data.levels import likely_range
from ganforge.data.style import Seen, Style


@dataclasses.dataclass
class Findings:
    """Adds up what was `Seen` of each image."""

    style: Style
    counts: Counter[str] = dataclasses.field(default_factory=Counter)
    off_square: float = 0
    # The extremes of the stored values, by the range that they were read with.
    extremes: dict[tuple[float, float], tuple[float, float]] = dataclasses.field(default_factory=dict)

    def add(self, seen: Seen) -> None:
        self.counts.update(seen.marks | {"image"})
        self.off_square += seen.off_square
        low, high = self.extremes.get(seen.value_range, seen.extremes)
        self.extremes[seen.value_range] = min(low, seen.extremes[0]), max(high, seen.extremes[1])

    def changes(self) -> list[str]:
        """Say what was cropped, flattened or dropped."""
        lost = self.off_square / max(self.counts["not square"], 1)
        fitted = {
            "crop": f"cropped to the central square, losing {lost:.0%} on average",
            "pad": f"padded to a square with {self.style.background}",
            "stretch": "stretched to a square",
        }
        phrases = {
            "not square": f"{fitted[self.style.fit]} (--fit)",
            "transparent": f"with transparency flattened onto {self.style.background} (--background)",
            "frames": "with all but the first page or frame left out",
        }
        return [f"{self._some(mark)} {phrase}" for mark, phrase in phrases.items() if self.counts[mark]]

    def doubts(self) -> list[str]:
        """Say what suggests that the pixels are not the ones that the user has in mind."""
        found = [doubt for ends, seen in self.extremes.items() if (doubt := _range_doubt(ends, seen))]
        if 2 * self.counts["grid"] > self.counts["checked for grid"]:
            found.append(
                "the images look like grids of smaller ones, and each grid counts as one image. "
                "Save every image to a file of its own"
            )
        if 2 * self.counts["vanished"] > self.counts["image"]:
            found.append(
                f"{self._some('vanished')} are blank against {self.style.background}. "
                "Choose another --background"
            )
        return found

    def _some(self, mark: str) -> str:
        return f"{self.counts[mark]:,} of {self.counts['image']:,} images"


def _range_doubt(value_range: tuple[float, float], extremes: tuple[float, float]) -> str | None:
    (black, white), (low, high) = value_range, extremes
    span = white - black
    if low < black - span / 4 or high > white + span / 4:
        outcome = "clipped"
    # Sensors of up to 14 bits are saved in 16. A set in 8 bits may well be dark.
    elif low < high <= black + span / (15 if value_range == (0, 255) else 4):
        outcome = "nearly black"
    elif black < 0 <= low < high:
        outcome = "washed out"
    else:
        return None
    return (
        f"the values run from {low:g} to {high:g}, and {black:g} to {white:g} is read as black to white, "
        f"so the images come out {outcome}. If that is wrong, give {likely_range(low, high)}"
    )
