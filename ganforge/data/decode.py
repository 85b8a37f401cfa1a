"""One image file to pixels: the picture that a viewer shows, at the size that is asked for."""

import contextlib
import dataclasses
import functools
import io
import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageColor, ImageOps

from ganforge.data.grids import looks_like_grid
from ganforge.data.levels import ValueRange, to_levels
from ganforge.errors import UserError

MAX_PIXELS = 120_000_000
MAX_FILE_BYTES = 512 * 2**20
EIGHT_BIT_MODES = ("L", "LA", "RGB", "RGBA")

# Pillow knows many more, among them EPS, which it would hand to Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF", "HEIF", "JPEG2000", "TGA")
_HEIF_BRANDS = (b"heic", b"heix", b"hevc", b"heim", b"heis", b"mif1", b"msf1")
_LARGE_PHOTO_PIXELS = 4_000_000


class BadImage(Exception):
    """One image cannot be used. The message says why, as a phrase that follows its name."""


class Picture(NamedTuple):
    """An image that has not been read yet. One from an array opens as H×W or H×W×C, and may have no name."""

    name: str
    open: Callable[[], Image.Image | np.ndarray]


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
class Seen:
    """Collects what decoding notices about one picture.

    `off_square` is the share of it that lies outside its central square. `extremes` are its lowest and
    highest stored value, and `value_range` is what those were read against.
    """

    marks: set[str] = dataclasses.field(default_factory=set)
    off_square: float = 0
    value_range: ValueRange = (0, 255)
    extremes: ValueRange = (0, 0)


@functools.cache
def formats() -> tuple[str, ...]:
    """The formats that can be read here. HEIF is one where pillow-heif is installed."""
    with contextlib.suppress(ImportError):
        import pillow_heif

        pillow_heif.register_heif_opener()
    Image.init()
    return tuple(name for name in _FORMATS if name in Image.OPEN)


def looks_like_image(head: bytes) -> bool:
    """Recognise an image by its first 12 bytes. TIFF's mark is not enough: camera raw files have it too."""
    return (
        head.startswith((b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n", b"GIF87a", b"GIF89a"))
        or (head[:4], head[8:12]) == (b"RIFF", b"WEBP")
        or (head[4:8] == b"ftyp" and head[8:12] in (b"avif", *_HEIF_BRANDS))
    )


def check_file_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise BadImage(f"is over the limit of {MAX_FILE_BYTES // 2**20} MiB for one image")


def open_bytes(content: bytes) -> Image.Image:
    """Read the header alone. The content decides the format, whatever the file is called."""
    too_large = BadImage(f"is over the limit of {MAX_PIXELS // 10**6} million pixels for one image")
    try:
        image = Image.open(io.BytesIO(content), formats=formats())
    except Image.DecompressionBombError as error:
        raise too_large from error
    except Image.UnidentifiedImageError as error:
        raise BadImage(_what_it_is(content)) from error
    if image.width * image.height > MAX_PIXELS:
        raise too_large
    return image


def is_gray(image: Image.Image) -> bool:
    return image.mode in ("1", "L", "LA") or image.mode.startswith("I")


def to_pixels(
    picture: Picture, size: int | None, channels: int, style: Style | None = None, seen: Seen | None = None
) -> np.ndarray:
    """uint8 C×H×W: a square of side `size`, or the whole image at its own size. Raises `BadImage`."""
    style, seen = style or Style(), seen or Seen()
    with as_bad_image():
        opened = picture.open()
        opened = _from_array(opened, style, seen) if isinstance(opened, np.ndarray) else opened
        if size and opened.width * opened.height > _LARGE_PHOTO_PIXELS:
            # JPEG decodes several times faster at a fraction of its size, with detail to spare.
            opened.draft(None, (4 * size, 4 * size))
        image = _as_shown(opened, style, seen).convert("L" if channels == 1 else "RGB")
    # The further frames of a camera's JPEG are previews and depth maps.
    with contextlib.suppress(Exception):
        if opened.format != "MPO" and getattr(opened, "is_animated", False):
            seen.marks.add("frames")
    if "checked for grid" in seen.marks and looks_like_grid(image):
        seen.marks.add("grid")
    square = _squared(image, size, style, seen) if size and image.size != (size, size) else image
    pixels = np.ascontiguousarray(np.atleast_3d(np.asarray(square)).transpose(2, 0, 1))
    if "scaled" not in seen.marks:
        own = np.asarray(image) if style.fit == "pad" else pixels
        seen.extremes = int(own.min()), int(own.max())
    return pixels


def _squared(image: Image.Image, size: int, style: Style, seen: Seen) -> Image.Image:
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


@contextlib.contextmanager
def as_bad_image() -> Iterator[None]:
    """Turn any exception into `BadImage`. Decoders raise nearly every kind on a damaged file."""
    try:
        yield
    except (BadImage, MemoryError):
        raise
    except Exception as error:
        raise BadImage(f"cannot be read: {getattr(error, 'strerror', None) or error}") from error


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Hide Pillow's warnings about metadata and size. Enter it before starting any threads."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")
        yield


def _what_it_is(content: bytes) -> str:
    if not content:
        return "is empty"
    if content[8:12] in _HEIF_BRANDS and "HEIF" not in formats():
        return "is a HEIC photo, which needs `pip install pillow-heif`"
    if content[:256].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        return "is a web page or other markup, not an image"
    if content.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, which `git lfs pull` replaces with the image"
    return "is damaged, or is not an image"


def _from_array(values: np.ndarray, style: Style, seen: Seen) -> Image.Image:
    if values.dtype == np.uint8:
        return Image.fromarray(values)
    if not (value_range := (0, 1) if values.dtype == np.bool_ else style.value_range):
        raise BadImage(f"holds {values.dtype} values, which need --value_range")
    return Image.fromarray(_scaled(values, value_range, seen))


def _scaled(values: np.ndarray, value_range: ValueRange, seen: Seen) -> np.ndarray:
    seen.marks.add("scaled")
    seen.value_range, seen.extremes = value_range, (float(values.min()), float(values.max()))
    if not np.isfinite(seen.extremes).all():
        raise BadImage("holds values that are not finite")
    return to_levels(values, value_range)


def _as_shown(image: Image.Image, style: Style, seen: Seen) -> Image.Image:
    """The first frame, upright, in 8-bit sRGB or gray, over the background."""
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
    colours, alpha = _in_srgb(layers.convert("L" if gray else "RGB"), profile), layers.getchannel("A")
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


def _eight_bit(image: Image.Image, value_range: ValueRange | None, seen: Seen) -> Image.Image:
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
