"""Decoded images on disk, which every process maps instead of decoding again.

A cache file is the raw pixels, a JSON index, the index's length, and a checksum of those three. One rename
replaces them all, so a reader needs no lock, and a process that maps the old file keeps seeing its pixels.
"""

import contextlib
import dataclasses
import hashlib
import json
import math
import os
import shutil
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from filelock import AcquireReturnProxy, FileLock, Timeout

from ganforge.console import log
from ganforge.errors import UserError, os_errors
from ganforge.files import atomic_write, cache_dir

# Raise this when the same file would be read as other pixels.
FORMAT_VERSION = 3
_LENGTH_BYTES, _SUM_BYTES = 8, 4
_SECONDS_IN_SILENCE = 3
_ADVICE = "Set GANFORGE_CACHE to a writable folder with room."


@dataclasses.dataclass(frozen=True)
class Index:
    """Describes a cache file.

    `skipped` has a phrase for each image that could not be read, and `skipped_at` its place in the source
    and its name. `notes` say what was done to the others, and `doubts` what looks wrong with them.
    `passed_over` are the source's image files that are not in the set, such as another split's.
    """

    shape: list[int]
    fingerprint: str
    files: list[str]
    skipped: list[str]
    skipped_at: list[tuple[int, str]]
    notes: list[str] = dataclasses.field(default_factory=list)
    doubts: list[str] = dataclasses.field(default_factory=list)
    passed_over: list[str] = dataclasses.field(default_factory=list)


def cached(
    key: str, stamp: str, fill: Callable[[BinaryIO], Index], folder: Path | None = None
) -> tuple[np.ndarray, Index]:
    """The pixels stored under `key`. If they are absent, damaged or of another `stamp`, `fill` writes them.

    A `folder` that belongs to this process alone takes the file in place of the cache.
    """
    path = folder / f"{_path(key).name}.pixels" if folder else _path(key).with_suffix(".pixels")
    if found := _read(path, stamp):
        return found
    with contextlib.nullcontext() if folder else locked(key):
        if found := _read(path, stamp, warn=True):
            return found
        for abandoned in path.parent.glob(f".{path.name}.*.partial"):
            abandoned.unlink()
        with atomic_write(path) as file:
            index = fill(file)
            text = json.dumps(
                {"format_version": FORMAT_VERSION, "stamp": stamp, "index": vars(index)}
            ).encode()
            file.write(text + len(text).to_bytes(_LENGTH_BYTES))
            file.flush()
            with Path(file.name).open("rb") as written:
                file.write(_checksum(written, file.tell()))
        return np.memmap(path, np.uint8, "r", shape=tuple(index.shape)), index


def cached_json(key: str, stamp: str, make: Callable[[], Any]) -> Any:
    """Return what `make` returns, through a cache file that holds it as JSON in place of pixels."""

    def fill(out: BinaryIO) -> Index:
        return Index([out.write(json.dumps(make()).encode())], "", [], [], [])

    return json.loads(cached(key, stamp, fill)[0].tobytes())


def temporary_folder() -> Path:
    """Return where sources lie that last for one call. Their pixels are kept beside them."""
    return cache_dir() / "passing"


def wait_for_lock(path: Path, work: str) -> AcquireReturnProxy:
    """Take the lock that guards some `work`. A `with` frees it, and so does the death of this process."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    try:
        return lock.acquire(timeout=_SECONDS_IN_SILENCE)
    except Timeout:
        log.info(f"Waiting for another process, which is {work}.")
        return lock.acquire()


def locked(key: str) -> AcquireReturnProxy:
    with os_errors(f"use {cache_dir()} as a cache", _ADVICE):
        return wait_for_lock(_path(key).with_suffix(".lock"), "preparing the same images")


def require_room(needed: int) -> None:
    free = shutil.disk_usage(cache_dir()).free
    if needed > free:
        raise UserError(
            f"The decoded images need {needed / 2**30:,.1f} GiB, and {cache_dir()} has "
            f"{free / 2**30:,.1f} GiB free. {_ADVICE} Or choose a smaller --img_size."
        )


def _checksum(file: BinaryIO, length: int) -> bytes:
    """Sum the first `length` bytes. They are read, not mapped, so that they do not stay in memory."""
    total = file.seek(0)
    for start in range(0, length, 2**20):
        total = zlib.crc32(file.read(min(2**20, length - start)), total)
    return total.to_bytes(_SUM_BYTES)


def _path(key: str) -> Path:
    return cache_dir() / "images" / hashlib.sha256(os.fsencode(key)).hexdigest()[:24]


def _read(path: Path, stamp: str, warn: bool = False) -> tuple[np.ndarray, Index] | None:
    """Map a cache file, unless it is absent, out of date or damaged."""
    with (
        contextlib.suppress(OSError, ValueError, KeyError, TypeError, OverflowError),
        path.open("rb") as file,
    ):
        end = file.seek(-_LENGTH_BYTES - _SUM_BYTES, os.SEEK_END)
        start = file.seek(end - int.from_bytes(file.read(_LENGTH_BYTES)))
        stored = json.loads(file.read(min(end - start, 2**30)))
        index = Index(**stored["index"])
        is_current = (stored["format_version"], stored["stamp"]) == (FORMAT_VERSION, stamp)
        if is_current and math.prod(index.shape) == start:
            if _checksum(file, end + _LENGTH_BYTES) == file.read():
                return np.memmap(file, np.uint8, "r", shape=tuple(index.shape)), index
            if warn:
                log.warning(f"The cache file {path} is damaged, so it is being made again.")
    return None
