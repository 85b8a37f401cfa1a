"""The two sides of an image or a feature map."""

from typing import NamedTuple

# What `--img_size` holds: the side of a square, or else text such as "48x32", with the width first.
SizeSetting = int | str


class Size(NamedTuple):
    """Holds the sides in a tensor's order, so torch takes it as a size. As text, the width comes first."""

    height: int
    width: int

    @classmethod
    def of(cls, setting: SizeSetting) -> "Size":
        width, _, height = str(setting).partition("x")
        return cls(int(height or width), int(width))

    @property
    def setting(self) -> SizeSetting:
        return self.width if self.is_square else f"{self.width}x{self.height}"

    @property
    def is_square(self) -> bool:
        return self.height == self.width

    @property
    def pixels(self) -> int:
        return self.height * self.width

    def times(self, factor: int) -> "Size":
        return Size(self.height * factor, self.width * factor)

    def over(self, divisor: int) -> "Size":
        return Size(self.height // divisor, self.width // divisor)

    def divides_by(self, divisor: int) -> bool:
        return self.height % divisor == self.width % divisor == 0

    def with_shorter_side(self, side: int) -> "Size":
        """Return the size of the same shape whose shorter side is `side`."""
        return Size(*(round(length * side / min(self)) for length in self))

    def __str__(self) -> str:
        return f"{self.width}×{self.height}"
