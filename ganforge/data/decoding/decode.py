"""One picture to pixels, at the size and with the channels that are asked for."""

import contextlib
from fractions import Fraction

import numpy as np
from PIL import Image

from ganforge.data.decoding.appearance import as_shown, from_array, over_background, scale_deep_colours
from ganforge.data.decoding.grids import looks_like_grid
from ganforge.data.decoding.opening import Picture, as_bad_image, deep_colours
from ganforge.data.decoding.style import Observations, Style
from ganforge.size import Size

_LARGE_PHOTO_PIXELS = 4_000_000


def to_pixels(
    picture: Picture,
    size: Size | None,
    channels: int,
    style: Style | None = None,
    seen: Observations | None = None,
) -> np.ndarray:
    """uint8 C×H×W: the image at `size`, or the whole image at its own size. Raises `BadImage`."""
    style, seen = style or Style(), seen or Observations()
    with as_bad_image():
        opened = picture.open()
        opened = from_array(opened, style, seen) if isinstance(opened, np.ndarray) else opened
        if (values := deep_colours(opened, picture)) is not None:
            scale_deep_colours(opened, values, style, seen)
        if size and opened.width * opened.height > _LARGE_PHOTO_PIXELS:
            # JPEG decodes several times faster at a fraction of its size, with detail to spare.
            opened.draft(None, (4 * max(size), 4 * max(size)))
        shown = as_shown(opened, style, seen)
        image = over_background(shown, style, seen).convert("L" if channels == 1 else "RGB")
        kept = shown.convert("RGBA") if channels == 4 else image
    # The further frames of a camera's JPEG are previews and depth maps.
    with contextlib.suppress(Exception):
        if opened.format != "MPO" and getattr(opened, "is_animated", False):
            seen.marks.add("frames")
    if "checked for grid" in seen.marks and looks_like_grid(image):
        seen.marks.add("grid")
    fitted = _fitted(kept, size, style, seen) if size and kept.size != size[::-1] else kept
    pixels = np.ascontiguousarray(np.atleast_3d(np.asarray(fitted)).transpose(2, 0, 1))
    if channels == 4:  # Editors leave any colour under transparent pixels.
        pixels = pixels * (pixels[3] > 0)
    if "scaled" not in seen.marks:
        own = np.asarray(image)  # Shrinking dims stars and thin lines.
        seen.extremes = int(own.min()), int(own.max())
        seen.top = seen.extremes[1]
    return pixels


def _fitted(image: Image.Image, size: Size, style: Style, seen: Observations) -> Image.Image:
    """Bring a picture to `size`. Pillow premultiplies RGBA as it resizes, so no hidden colour bleeds out."""
    wanted = (size.width, size.height)
    # How many times longer than wanted each side is.
    least, most = sorted(Fraction(own, side) for own, side in zip(image.size, wanted, strict=True))
    if least < most:
        seen.marks.add("other shape")
        seen.cropped = float(1 - least / most)
    if style.fit == "pad":
        # Resized first, because the frame around a long strip could be huge.
        width, height = (max(round(length / most), 1) for length in image.size)
        frame = Image.new(image.mode, wanted, 0 if image.mode == "RGBA" else style.background)
        frame.paste(
            image.resize((width, height), Image.Resampling.BICUBIC),
            ((size.width - width) // 2, (size.height - height) // 2),
        )
        return frame
    if style.fit == "crop":
        width, height = (max(round(side * least), 1) for side in wanted)
        left, top = (image.width - width) // 2, (image.height - height) // 2
        image = image.crop((left, top, left + width, top + height))
    return image.resize(wanted, Image.Resampling.BICUBIC)
