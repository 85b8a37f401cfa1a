"""Decoded images on disk, which every process maps instead of decoding again.

A cache file is the raw pixels, then a JSON index, then the index's length. One rename replaces all
three, so a reader needs no lock, and a process that maps the old file keeps seeing the old pixels.
"""

import contextlib
import dataclasses
import hashlib
import json
import math
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
from filelock import FileLock, Timeout

from ganforge.console import log
from ganforge.errors import UserError
from ganforge.files import atomic_write, cache_dir

# Raise this when the same file would decode to other pixels.
FORMAT_VERSION = 1
_LENGTH_BYTES = 8
_ADVICE = "Set GANFORGE_CACHE to a writable folder with room."


@dataclasses.dataclass(frozen=True)
class Index:
    """Describes a cache file. `skipped` has a phrase for each image that could not be read."""

    shape: list[int]
    fingerprint: str
    files: list[str]
    skipped: list[str]


def cached(key: str, stamp: str, fill: Callable[[BinaryIO], Index]) -> tuple[np.ndarray, Index]:
    """The pixels stored under `key`. If they are absent or of another `stamp`, `fill` writes them."""
    path = _path(key).with_suffix(".pixels")
    with contextlib.suppress(_Stale):
        return _read(path, stamp)
    with locked(key):
        with contextlib.suppress(_Stale):
            return _read(path, stamp)
        for abandoned in path.parent.glob(f".{path.name}.*.partial"):
            abandoned.unlink()
        with atomic_write(path) as file:
            index = dataclasses.asdict(fill(file))
            text = json.dumps({"format_version": FORMAT_VERSION, "stamp": stamp, "index": index}).encode()
            file.write(text + len(text).to_bytes(_LENGTH_BYTES))
        return _read(path, stamp)


@contextlib.contextmanager
def locked(key: str) -> Iterator[None]:
    """One process at a time. The system frees the lock when its holder dies."""
    lock = FileLock(_path(key).with_suffix(".lock"))
    try:
        Path(lock.lock_file).parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=5)
        except Timeout:
            log.info("Waiting for another process that is preparing the same images.")
            lock.acquire()
    except OSError as error:
        raise UserError(f"Cannot use {cache_dir()} as a cache: {error.strerror}. {_ADVICE}") from error
    try:
        yield
    finally:
        lock.release()


def require_room(needed: int) -> None:
    free = shutil.disk_usage(cache_dir()).free
    if needed > free:
        raise UserError(
            f"The decoded images need {needed / 2**30:,.1f} GiB, and {cache_dir()} has "
            f"{free / 2**30:,.1f} GiB free. {_ADVICE} Or choose a smaller --img_size."
        )


class _Stale(Exception):
    """The cache file is absent, damaged or out of date."""


def _path(key: str) -> Path:
    return cache_dir() / "images" / hashlib.sha256(os.fsencode(key)).hexdigest()[:24]


def _read(path: Path, stamp: str) -> tuple[np.ndarray, Index]:
    with (
        contextlib.suppress(OSError, ValueError, KeyError, TypeError, OverflowError),
        path.open("rb") as file,
    ):
        end = file.seek(-_LENGTH_BYTES, os.SEEK_END)
        start = file.seek(end - int.from_bytes(file.read()))
        stored = json.loads(file.read(min(end - start, 2**30)))
        index = Index(**stored["index"])
        if (stored["format_version"], stored["stamp"], math.prod(index.shape)) == (
            FORMAT_VERSION,
            stamp,
            start,
        ):
            return np.memmap(file, np.uint8, "r", shape=tuple(index.shape)), index
    raise _Stale
