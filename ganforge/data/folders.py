"""Folders as people have them: nested, linked, looped, and littered by operating systems."""

import functools
import hashlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from PIL import Image

from ganforge.data.decode import BadImage, Picture, check_file_size, open_bytes
from ganforge.data.listing import choose_images, is_litter
from ganforge.errors import UserError


def walk_files(folder: Path, skip: Callable[[str], bool] = is_litter) -> Iterator[str]:
    """The relative name, with forward slashes, of everything under `folder` that is not a folder.

    Links are followed, but each real folder is entered once, by its real name if it has one here.
    Files and folders whose own name `skip` accepts are left out.
    """
    # A link to a folder above would pull in the neighbours of `folder`, so those count as entered.
    entered = set(map(str, folder.resolve().parents))
    pending, linked = [""], list[str]()
    while pending or linked:
        prefix = pending.pop() if pending else linked.pop(0)
        real = os.path.realpath(folder / prefix)
        if real in entered:
            continue
        entered.add(real)
        for entry in _entries(folder / prefix):
            if skip(entry.name):
                continue
            if _is_folder(entry):
                (linked if entry.is_symlink() else pending).append(f"{prefix}{entry.name}/")
            else:
                yield prefix + entry.name


def folder_pictures(folder: Path) -> list[Picture]:
    names = choose_images(folder, walk_files(folder), lambda name: _read(folder, name, 12))
    return [Picture(name, functools.partial(open_file, folder, name)) for name in names]


def open_file(folder: Path, name: str) -> Image.Image:
    return open_bytes(_read(folder, name))


def stamp(folder: Path, names: Iterable[str]) -> str:
    """A hash that changes when any of the files does, without reading them.

    It takes in the change time, which moves even when a copy keeps the size and modification time.
    """
    digest = hashlib.sha256()
    for name in names:
        try:
            found = os.stat(f"{folder}/{name}")  # noqa: PTH116 (a Path for each file doubles the time)
            facts = [found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino]
        except OSError:
            facts = []
        digest.update(f"{name!a}{facts}".encode())
    return digest.hexdigest()


def _read(folder: Path, name: str, most: int = -1) -> bytes:
    path = folder / name
    found = path.stat()
    # Reading a named pipe would wait for ever.
    if not stat.S_ISREG(found.st_mode):
        raise BadImage("is not a regular file")
    check_file_size(found.st_size)
    with path.open("rb") as file:
        return file.read(most)


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        return sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise UserError(f"Cannot list {folder}: {error.strerror}. Make it readable, or move it.") from error


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link that leads to itself
        return False
