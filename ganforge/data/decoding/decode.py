"""One picture to pixels, at the size and with the channels that are asked for."""

import contextlib

import numpy as np
from PIL import Image

from ganforge.data.decoding.appearance import as_shown, from_array, scale_deep_colours
from ganforge.data.decoding.grids import looks_like_grid
from ganforge.data.decoding.opening import Picture, as_bad_image, deep_colours
from ganforge.data.decoding.style import Observations, Style

_LARGE_PHOTO_PIXELS = 4_000_000


def to_pixels(
    picture: Picture,
    size: int | None,
    channels: int,
    style: Style | None = None,
    seen: Observations | None = None,
) -> np.ndarray:
    """uint8 C×H×W: a square of side `size`, or the whole image at its own size. Raises `BadImage`."""
    style, seen = style or Style(), seen or Observations()
    with as_bad_image():
        opened = picture.open()
        opened = from_array(opened, style, seen) if isinstance(opened, np.ndarray) else opened
        if (values := deep_colours(opened, picture)) is not None:
            scale_deep_colours(opened, values, style, seen)
        if size and opened.width * opened.height > _LARGE_PHOTO_PIXELS:
            # JPEG decodes several times faster at a fraction of its size, with detail to spare.
            opened.draft(None, (4 * size, 4 * size))
        image = as_shown(opened, style, seen).convert("L" if channels == 1 else "RGB")
    # The further frames of a camera's JPEG are previews and depth maps.
    with contextlib.suppress(Exception):
        if opened.format != "MPO" and getattr(opened, "is_animated", False):
            seen.marks.add("frames")
    if "checked for grid" in seen.marks and looks_like_grid(image):
        seen.marks.add("grid")
    square = _squared(image, size, style, seen) if size and image.size != (size, size) else image
    pixels = np.ascontiguousarray(np.atleast_3d(np.asarray(square)).transpose(2, 0, 1))
    if "scaled" not in seen.marks:
        own = np.asarray(image)  # Shrinking dims stars and thin lines.
        seen.extremes = int(own.min()), int(own.max())
        seen.top = seen.extremes[1]
    return pixels


def _squared(image: Image.Image, size: int, style: Style, seen: Observations) -> Image.Image:
    side, longer = sorted(image.size)
    if side < longer:
        seen.marks.add("not square")
        seen.off_square = 1 - side / longer
    if style.fit == "pad":
        # Resized first, because the square around a long strip could be huge.
        width, height = (max(round(length * size / longer), 1) for length in image.size)
        square = Image.new(image.mode, (size, size), style.background)
        square.paste(
            image.resize((width, height), Image.Resampling.BICUBIC),
            ((size - width) // 2, (size - height) // 2),
        )
        return square
    if style.fit == "crop":
        left, top = (image.width - side) // 2, (image.height - side) // 2
        image = image.crop((left, top, left + side, top + side))
    return image.resize((size, size), Image.Resampling.BICUBIC)
