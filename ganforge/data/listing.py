"""Which files of a folder or archive are images, and in what order."""

import contextlib
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from ganforge.console import log
from ganforge.data.decode import BadImage, as_bad_image, looks_like_image
from ganforge.errors import UserError

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".apng", ".webp", ".gif", ".bmp", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".heic", ".heif", ".jp2", ".tga"),
)
# Backups, unfinished downloads and cameras' video thumbnails begin like images.
_LEFTOVER_SUFFIXES = (".bak", "~", "_original", ".tmp", ".part", ".crdownload", ".thm")
_LITTER = {
    *("__macosx", "thumbs.db", "ehthumbs.db", "desktop.ini", "$recycle.bin", "system volume information"),
    *("@eadir", "#recycle", "lost+found"),
}


def is_litter(name: str) -> bool:
    """Whether a file or folder is hidden, or is one that an operating system or a NAS leaves behind."""
    return (name.startswith(".") and name not in (".", "..")) or name.lower() in _LITTER


def choose_images(source: Path, names: Iterable[str], head: Callable[[str], bytes]) -> list[str]:
    """The names that end or begin like an image's, sorted. `head(name)` is a file's first bytes."""
    images, others = list[str](), list[str]()
    # macOS stores accents apart from their letters, which would change the order.
    for name in sorted(names, key=lambda name: (unicodedata.normalize("NFC", name), name)):
        (images if _is_image(name, head) else others).append(name)
    if not images:
        holds = f"only {some_of(others)}" if others else "no visible files"
        raise UserError(
            f"Found no images in {source}: it holds {holds}. "
            "Name a folder or zip of JPEG, PNG or similar files, or the .npy or .npz file itself."
        )
    if others:
        log.info(f"Left out of {source}, as not images: {some_of(others)}.")
    return images


def some_of(names: Sequence[str], most: int = 3) -> str:
    shown = ", ".join(map(printable, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def printable(name: str) -> str:
    """Escape the control characters and undecodable bytes in a file's name."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in name)


def _is_image(name: str, head: Callable[[str], bytes]) -> bool:
    if name.lower().endswith(IMAGE_SUFFIXES):
        return True
    with contextlib.suppress(BadImage), as_bad_image():
        return not name.lower().endswith(_LEFTOVER_SUFFIXES) and looks_like_image(head(name))
    return False
