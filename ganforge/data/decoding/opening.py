"""Recognises an image file and reads its header, or says why it cannot be used."""

import contextlib
import functools
import io
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ganforge.data.decoding.avif import AVIF_BRANDS, with_alpha_size

MAX_PIXELS = 120_000_000
MAX_FILE_BYTES = 512 * 2**20

# Pillow knows many more, among them EPS, which it would hand to Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF", "HEIF", "JPEG2000", "TGA")
_HEIF_BRANDS = (b"heic", b"heix", b"hevc", b"heim", b"heis", b"mif1", b"msf1")
# How Pillow unpacks the high bytes of 16-bit colours, and what unpacks the low bytes in their place.
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_LOW_BYTES = {
    f"{bands};16{order}": f"{bands};16{other}"
    for bands in ("RGB", "RGBA", "RGBX")
    for order, other in _OTHER_ORDER.items()
} | {"LA;16B": "RGBA"}
DICOM = (
    "a DICOM file, whose values need a window before they are a picture. "
    "Read it with pydicom, and save the images as PNGs or with numpy.save"
)


class BadImage(Exception):
    """One image cannot be used. The message says why, as a phrase that follows its name."""


class Picture(NamedTuple):
    """An image that has not been read yet. One from an array opens as H×W or H×W×C, and may have no name."""

    name: str
    open: Callable[[], Image.Image | np.ndarray]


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
        or (head[4:8] == b"ftyp" and head[8:12] in (*AVIF_BRANDS, *_HEIF_BRANDS))
    )


def is_dicom(head: bytes) -> bool:
    return head[128:132] == b"DICM"


def check_file_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise BadImage(f"is over the limit of {MAX_FILE_BYTES // 2**20} MiB for one image")


def open_bytes(content: bytes) -> Image.Image:
    """Read the header alone. The content decides the format, whatever the file is called."""
    too_large = BadImage(f"is over the limit of {MAX_PIXELS // 10**6} million pixels for one image")
    try:
        image = _identified(content)
    except Image.DecompressionBombError as error:
        raise too_large from error
    except Image.UnidentifiedImageError as error:
        raise BadImage(_what_it_is(content)) from error
    if image.width * image.height > MAX_PIXELS:
        raise too_large
    return image


def _identified(content: bytes) -> Image.Image:
    try:
        return Image.open(io.BytesIO(content), formats=formats())
    except Image.UnidentifiedImageError:
        if _is_avif(content):
            with contextlib.suppress(LookupError, ValueError):
                return Image.open(io.BytesIO(with_alpha_size(content)), formats=formats())
        raise


def _is_avif(content: bytes) -> bool:
    return content[4:8] == b"ftyp" and any(brand in content[8:40] for brand in AVIF_BRANDS)


def deep_colours(image: Image.Image, picture: Picture) -> np.ndarray | None:
    """Return the H×W×3 values of a 16-bit PNG or TIFF in colour or with alpha. `image` is not loaded yet.

    Pillow keeps only their high bytes, so the picture is decoded again for the low ones.
    """
    args = next((tile.args for tile in getattr(image, "tile", ())), None)
    layout = args[0] if args and isinstance(args, tuple) else args
    if not isinstance(layout, str) or not (low_layout := _LOW_BYTES.get(layout)):
        return None
    again: Any = picture.open()
    again.tile = [
        tile._replace(args=(low_layout, *tile.args[1:]) if isinstance(tile.args, tuple) else low_layout)
        for tile in again.tile
    ]
    low_bytes = np.asarray(again)[..., [1, 1, 1] if layout == "LA;16B" else [0, 1, 2]]
    return np.asarray(image)[..., :3].astype(np.uint16) << 8 | low_bytes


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
    if is_dicom(content):
        return f"is {DICOM}"
    if _is_avif(content):
        return "is an AVIF file that Pillow cannot decode. If other programs show it, save it as a PNG"
    if content[8:12] in _HEIF_BRANDS and "HEIF" not in formats():
        return "is a HEIC photo, which needs `pip install pillow-heif`"
    if content[:256].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        return "is a web page or other markup, not an image"
    if content.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, which `git lfs pull` replaces with the image"
    return "is damaged, or is not an image"
