"""What decoding is asked to do to a picture, and what it notices about it."""

import dataclasses

from PIL import ImageColor

from ganforge.data.decoding.levels import ValueRange
from ganforge.errors import UserError


@dataclasses.dataclass(frozen=True)
class Style:
    """Says how pictures become pixels. The first three fields are the settings of those names."""

    fit: str = "crop"
    background: str = "white"
    value_range: ValueRange | None = None
    # Floats that look like `ganforge sample`'s raw output need no `value_range`.
    accepts_samples: bool = False
    # `value_range` applies to 8-bit pictures too.
    rescales_8_bits: bool = False

    def __post_init__(self) -> None:
        try:
            is_opaque = ImageColor.getrgb(self.background)[3:] in ((), (255,))
        except ValueError:
            is_opaque = False
        if not is_opaque:
            raise UserError(
                f"--background cannot be {self.background!r}: "
                "give an opaque colour, such as black, '#808080' or 'rgb(0,128,0)'."
            )


@dataclasses.dataclass
class Observations:
    """Collects what decoding notices about one picture.

    `cropped` is the share of it that a crop to the wanted shape loses. `extremes` are its lowest and
    highest stored value, and `value_range` is what those were read against. `top` is its highest but for
    hot pixels.
    """

    marks: set[str] = dataclasses.field(default_factory=set)
    cropped: float = 0
    value_range: ValueRange = (0, 255)
    extremes: ValueRange = (0, 0)
    top: float = 0
