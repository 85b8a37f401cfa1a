"""Hands an array from the Python API to the reader, as a `.npy` file in the cache.

A file is what other ranks and workers can open, and what a run's stored settings can name.
"""

import contextlib
import hashlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ganforge.data.cache import temporary_folder
from ganforge.data.containers.stacks import array_pictures
from ganforge.errors import UserError, os_errors
from ganforge.files import atomic_write, cache_dir


def cached_file(name: str, images: Any) -> Path:
    """Return a file that is named after its content and stays, so that a run on it can be resumed."""
    return _kept(_as_array(name, images))


def cached_labels(labels: Any) -> Path:
    """Return such a file for a list, array or tensor that has each image's class, as a number or a name."""
    try:
        array = np.array(labels.tolist() if hasattr(labels, "tolist") else labels)
    except (TypeError, ValueError) as error:
        raise UserError(f"labels cannot be made into one array: {error}.") from error
    if array.dtype.kind not in "buifSU" or array.ndim not in (1, 2):
        raise UserError(
            "labels takes a path, or a list, array or tensor with a number or name for each image."
        )
    return _kept(array)


def temporary_file(name: str, images: Any) -> contextlib.AbstractContextManager[Path]:
    """Give a file that goes afterwards, with its decoded pixels, so that scoring in a loop fills no disk."""
    return _temporary(name, _as_array(name, images))


def temporary_latents(latents: Any) -> contextlib.AbstractContextManager[Path]:
    """Give such a file for a list, array or tensor of latents."""
    try:
        array = np.array(latents.tolist() if hasattr(latents, "tolist") else latents, np.float32)
    except (TypeError, ValueError) as error:
        raise UserError(f"latents takes a path, or an array or tensor of numbers: {error}.") from error
    return _temporary("latents", array)


@contextlib.contextmanager
def _temporary(name: str, array: np.ndarray) -> Iterator[Path]:
    with os_errors(f"write in {cache_dir()}", "Set GANFORGE_CACHE."):
        temporary_folder().mkdir(parents=True, exist_ok=True)
        folder = tempfile.TemporaryDirectory(dir=temporary_folder(), ignore_cleanup_errors=True)
    with folder:
        yield _written(array, Path(folder.name, f"{name}.npy"))


def _as_array(name: str, images: Any) -> np.ndarray:
    import torch

    from ganforge.data.containers.tensors import to_numpy

    def plain(item: Any) -> np.ndarray:
        return to_numpy(item) if isinstance(item, torch.Tensor) else np.asarray(item)

    try:
        array = (
            np.stack([plain(item) for item in images]) if isinstance(images, list | tuple) else plain(images)
        )
    except (TypeError, ValueError) as error:
        raise UserError(f"{name} cannot be made into one array of images: {error}.") from error
    if array.dtype.kind not in "buif":
        raise UserError(
            f"{name} takes a path, an array, a tensor or a list of images, not this {type(images).__name__}."
        )
    array_pictures(Path(name), array)  # Refuses a wrong shape by the argument's name.
    return array


def _kept(array: np.ndarray) -> Path:
    digest = hashlib.sha256(f"{array.shape} {array.dtype}".encode())
    for row in array:
        digest.update(row.tobytes())
    return _written(array, cache_dir() / "arrays" / f"array_{digest.hexdigest()[:16]}.npy")


def _written(array: np.ndarray, path: Path) -> Path:
    with atomic_write(path) as file:
        np.save(file, array)
    return path
