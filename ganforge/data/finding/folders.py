"""Folders as people have them: nested, linked, looped, and littered by operating systems."""

import functools
import glob
import hashlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from ganforge.data.decoding.opening import BadImage, check_file_size
from ganforge.errors import UserError, os_errors
from ganforge.file_kinds import is_litter, is_pattern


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


def matching_files(pattern: Path) -> tuple[Path, list[str]]:
    """Return the folder where a pattern's wildcards begin, and the relative names of what it matches.

    A folder that matches stands for every file under it.
    """
    folder = next(parent for parent in pattern.parents if not is_pattern(parent))
    wanted = str(pattern.relative_to(folder))
    # By real folder, because `**` follows a link that leads in a circle until the system refuses.
    found: dict[tuple[str, str], str] = {}
    real = functools.cache(lambda inside: os.path.realpath(folder / inside))
    for match in sorted(glob.glob(wanted, root_dir=folder, recursive=True), key=len):  # noqa: PTH207
        name = Path(match).as_posix()
        if not any(map(is_litter, name.split("/"))):
            under = (folder / name).is_dir()
            for file in (f"{name}/{file}" for file in walk_files(folder / name)) if under else [name]:
                inside, _, own_name = file.rpartition("/")
                found.setdefault((real(inside), own_name), file)
    if not found:
        raise UserError(f"No file matches {pattern}. A * stays within one folder, and **/ goes to any depth.")
    return folder, sorted(found.values())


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


def read_file(folder: Path, name: str, most: int | None) -> bytes:
    """Return an image file's content, or only that many of its first bytes."""
    path = folder / name
    found = path.stat()
    # Reading a named pipe would wait for ever.
    if not stat.S_ISREG(found.st_mode):
        raise BadImage("is not a regular file")
    check_file_size(found.st_size)
    with path.open("rb") as file:
        return file.read(most)


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    with os_errors(f"list {folder}", "Make it readable, or move it."):
        return sorted(os.scandir(folder), key=lambda entry: entry.name)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link that leads to itself
        return False
