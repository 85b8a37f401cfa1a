"""One image file to pixels: the picture that a viewer shows, at the size that is asked for."""

import contextlib
import functools
import io
import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

MAX_PIXELS = 120_000_000
MAX_FILE_BYTES = 512 * 2**20
BACKGROUND = "white"

# Pillow knows many more, among them EPS, which it would hand to Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF", "HEIF", "JPEG2000", "TGA")
_HEIF_BRANDS = (b"heic", b"heix", b"hevc", b"heim", b"heis", b"mif1", b"msf1")
_LARGE_PHOTO_PIXELS = 4_000_000


class BadImage(Exception):
    """One image cannot be used. The message says why, as a phrase that follows its name."""


class Picture(NamedTuple):
    """An image that has not been read yet. One from an array has no name."""

    name: str
    open: Callable[[], Image.Image]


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


def to_pixels(picture: Picture, size: int | None, channels: int) -> np.ndarray:
    """uint8 C×H×W: the central square at `size`, or the whole image at its own size. Raises `BadImage`."""
    with as_bad_image():
        image = picture.open()
        if size and image.width * image.height > _LARGE_PHOTO_PIXELS:
            # JPEG decodes several times faster at a fraction of its size, with detail to spare.
            image.draft(None, (4 * size, 4 * size))
        image = _as_shown(image).convert("L" if channels == 1 else "RGB")
    if size and image.size != (size, size):
        side = min(image.size)
        left, top = (image.width - side) // 2, (image.height - side) // 2
        image = image.crop((left, top, left + side, top + side)).resize(
            (size, size), Image.Resampling.BICUBIC
        )
    return np.ascontiguousarray(np.atleast_3d(np.asarray(image)).transpose(2, 0, 1))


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


def _as_shown(image: Image.Image) -> Image.Image:
    """The first frame, upright, in 8-bit sRGB or gray, over the background."""
    image.load()
    # A viewer shows a picture whose EXIF data is damaged.
    with contextlib.suppress(Exception):
        ImageOps.exif_transpose(image, in_place=True)
    profile = image.info.get("icc_profile")
    if image.mode == "F" or image.mode.startswith("I"):
        image = _eight_bit(image)
    if not image.has_transparency_data:
        return _in_srgb(image, profile)
    gray, layers = is_gray(image), image.convert("RGBA")
    colours = _in_srgb(layers.convert("L" if gray else "RGB"), profile)
    return Image.composite(colours, Image.new(colours.mode, image.size, BACKGROUND), layers.getchannel("A"))


def _eight_bit(image: Image.Image) -> Image.Image:
    """Scale 12- and 16-bit gray, which Pillow's own conversion would clip."""
    values, tags = np.asarray(image), getattr(image, "tag_v2", {})
    bits = tags.get(ExifTags.Base.BitsPerSample, (16,))[0]
    if image.mode == "F" or bits > 16 or values.min() < 0 or values.max() > 65535:
        raise BadImage("holds 32-bit values with no fixed range, and must be saved with 8 or 16 bits")
    levels = np.rint(values * np.float32(255 / (2**bits - 1))).astype(np.uint8)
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
