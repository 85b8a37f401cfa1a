"""Turns stored values into the 8-bit picture that a viewer shows."""

import contextlib
import functools
import io
from collections.abc import Callable

import numpy as np
from PIL import ExifTags, Image, ImageColor, ImageOps

from ganforge.data.decoding.levels import SIXTEEN_BITS, ValueRange, to_levels
from ganforge.data.decoding.opening import BadImage
from ganforge.data.decoding.style import Observations, Style

EIGHT_BIT_MODES = ("L", "LA", "RGB", "RGBA")


def is_gray(image: Image.Image) -> bool:
    return image.mode in ("1", "L", "LA") or image.mode.startswith("I")


def from_array(values: np.ndarray, style: Style, seen: Observations) -> Image.Image:
    if values.dtype == np.uint8:
        return Image.fromarray(values)
    if not (value_range := (0, 1) if values.dtype == np.bool_ else style.value_range):
        raise BadImage(f"holds {values.dtype} values, which need --value_range")
    return Image.fromarray(_scaled(values, value_range, seen))


def scale_deep_colours(image: Image.Image, values: np.ndarray, style: Style, seen: Observations) -> None:
    """Put a picture's 16-bit H×W×3 `values` in place of their high bytes, which is all that Pillow keeps."""
    levels = _scaled(values, style.value_range or SIXTEEN_BITS, seen)
    if seen.value_range != SIXTEEN_BITS:
        alpha = np.asarray(image)[..., 3:]
        image.paste(Image.fromarray(np.concatenate([levels, alpha], axis=2)))


def as_shown(image: Image.Image, style: Style, seen: Observations) -> Image.Image:
    """The first frame, upright, in 8-bit sRGB or gray, with any transparency as an alpha channel."""
    image.load()
    # A viewer shows a picture whose EXIF data is damaged.
    with contextlib.suppress(Exception):
        ImageOps.exif_transpose(image, in_place=True)
    profile = image.info.get("icc_profile")
    if image.mode == "F" or image.mode.startswith("I"):
        image = _eight_bit(image, style.value_range, seen)
    elif style.rescales_8_bits and style.value_range:
        image = Image.fromarray(_scaled(np.asarray(image), style.value_range, seen))
    if not image.has_transparency_data:
        return _in_srgb(image, profile)
    gray, layers = is_gray(image), image.convert("RGBA")
    colours = _in_srgb(layers.convert("L" if gray else "RGB"), profile)
    colours.putalpha(layers.getchannel("A"))
    return colours


def over_background(image: Image.Image, style: Style, seen: Observations) -> Image.Image:
    """Return a picture from `as_shown` without its alpha channel."""
    if image.mode not in ("LA", "RGBA"):
        return image
    colours, alpha = image.convert(image.mode[:-1]), image.getchannel("A")
    # A coloured background shows through a gray picture too.
    if len(set(ImageColor.getrgb(style.background)[:3])) > 1:
        colours = colours.convert("RGB")
    background = Image.new(colours.mode, image.size, style.background)
    flat = Image.composite(colours, background, alpha)
    if np.asarray(alpha).min() < 255:
        seen.marks |= (
            {"transparent", "vanished"} if flat.tobytes() == background.tobytes() else {"transparent"}
        )
    return flat


def _scaled(values: np.ndarray, value_range: ValueRange, seen: Observations) -> np.ndarray:
    seen.marks.add("scaled")
    seen.value_range, seen.extremes = value_range, (float(values.min()), float(values.max()))
    if not np.isfinite(seen.extremes).all():
        raise BadImage("holds values that are not finite")
    # One pixel in a thousand, or a lone one, may be hot.
    pixels = values.reshape(values.shape[0] * values.shape[1], -1).max(axis=1)
    place = max(len(pixels) - 2 - len(pixels) // 1000, 0)
    seen.top = float(np.partition(pixels, place)[place])
    return to_levels(values, value_range)


def _eight_bit(image: Image.Image, value_range: ValueRange | None, seen: Observations) -> Image.Image:
    """Scale 12-bit, 16-bit and float gray, which Pillow's own conversion would clip."""
    values, tags = np.asarray(image), getattr(image, "tag_v2", {})
    bits = tags.get(ExifTags.Base.BitsPerSample, (16,))[0]
    if not value_range and (image.mode == "F" or bits > 16 or values.min() < 0 or values.max() > 65535):
        raise BadImage("holds 32-bit values with no fixed range, which need --value_range")
    levels = _scaled(values, value_range or (0, 2**bits - 1), seen)
    # Pillow turns a TIFF whose zero is white the right way round only at 8 bits.
    gray = Image.fromarray(~levels if tags.get(ExifTags.Base.PhotometricInterpretation) == 0 else levels)
    if "transparency" in image.info:
        gray.putalpha(Image.fromarray(values != image.info["transparency"]))
    return gray


def _in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if not isinstance(profile, bytes):
        return image
    image = image.convert("RGB") if image.mode == "P" else image
    transform = _transform(profile, image.mode)
    return transform(image) if transform else image


@functools.lru_cache(maxsize=16)
def _transform(profile: bytes, mode: str) -> Callable[[Image.Image], Image.Image] | None:
    """Return the conversion from an ICC profile to sRGB.

    Nothing for sRGB itself, and for a damaged or mismatched profile, which viewers ignore too.
    """
    from PIL import ImageCms

    with contextlib.suppress(ImageCms.PyCMSError, OSError):
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if not ImageCms.getProfileDescription(source).startswith(("sRGB IEC", "sRGB built-in")):
            return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB").apply
    return None
