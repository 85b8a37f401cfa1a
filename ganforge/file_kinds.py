"""Tells from a name what a file or folder holds. Settings are resolved with it, so it imports no NumPy."""

import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from ganforge.own_outputs import own_outputs

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".apng", ".webp", ".gif", ".bmp", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".heic", ".heif", ".jp2", ".tga"),
)
# The files that hold many images. Of several kinds in one folder, the earliest is read.
_DATA_FILES = {
    "cifar": r"(\w+_)?data_batch_\d+(\.bin)?|test_batch(\.bin)?|train|test",
    "idx": r".*idx3[-.]ubyte(\.gz)?",
    "parquet": r".*\.(parquet|parq|pq)",
    "hdf5": r".*\.(h5|hdf5|hdf)",
    "tar": r".*\.(tar(\.(gz|bz2|xz))?|tgz|tbz2?|txz)",
    "zip": r".*\.zip",
    "npy": r".*\.npy",
    "npz": r".*\.npz",
    "pt": r".*\.(pt|pth)",
}
DATA_KINDS = tuple(_DATA_FILES)
_DATA_FILE = re.compile("|".join(f"(?P<{kind}>{names})" for kind, names in _DATA_FILES.items()), re.I | re.S)
# What torchvision leaves in a download folder, finished or not.
_DOWNLOADED = (
    *("cifar-10-batches-py", "cifar-100-python", "stl10_binary", "MNIST/raw", "FashionMNIST/raw"),
    *("cifar-10-python.tar.gz", "cifar-100-python.tar.gz", "stl10_binary.tar.gz"),
)
_LITTER = {
    *("__macosx", "thumbs.db", "ehthumbs.db", "desktop.ini", "$recycle.bin", "system volume information"),
    *("@eadir", "#recycle", "lost+found"),
}
_MOST_FOLDERS_SEARCHED = 2000


def is_litter(name: str) -> bool:
    """Whether a file or folder is hidden, or is one that an operating system or a NAS leaves behind."""
    return (name.startswith(".") and name not in (".", "..")) or name.lower() in _LITTER


def data_kind(name: str) -> str | None:
    """Return which of `DATA_KINDS` a file's name suggests."""
    found = _DATA_FILE.fullmatch(name.rpartition("/")[2])
    return found.lastgroup if found else None


def is_pattern(path: Path) -> bool:
    """Whether the path has wildcards. A file that really has such a name is no pattern."""
    return any(mark in str(path) for mark in "*?[") and not os.path.lexists(path)


def holds_images(path: Path, nested: bool = True) -> bool:
    """Whether `path` names images, and not a place for downloads. `nested` looks into its folders too."""
    if not os.path.isdir(path):  # noqa: PTH112 (pathlib raises on a folder that cannot be entered)
        return os.path.lexists(path) or is_pattern(path) or bool(path.suffix and _is_data(path.name))
    if any(os.path.lexists(path / name) for name in _DOWNLOADED):
        return False
    is_own = own_outputs(path)
    folders = itertools.islice(_visible_files(path), _MOST_FOLDERS_SEARCHED if nested else 1)
    return any(_is_data(name) and not is_own(name) for names in folders for name in names)


def holds_cifar10(path: Path) -> bool:
    """Whether torchvision has downloaded CIFAR-10 into `path`."""
    return any(os.path.lexists(path / name) for name in _DOWNLOADED if name.startswith("cifar-10-"))


def _is_data(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES) or data_kind(name) is not None


def _visible_files(root: Path) -> Iterator[list[str]]:
    """List the files of each folder under `root`, by their relative names."""
    for folder, folders, files in os.walk(root, followlinks=True):
        folders[:] = sorted(name for name in folders if not is_litter(name))
        prefix = Path(folder).relative_to(root).as_posix() + "/"
        yield [prefix.removeprefix("./") + name for name in files if not is_litter(name)]
