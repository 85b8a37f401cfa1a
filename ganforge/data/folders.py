"""Walking folders as people have them: linked, looped, and littered by operating systems."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from ganforge.errors import UserError


def walk_files(folder: Path, skip: Callable[[str], bool] = lambda name: False) -> Iterator[str]:
    """The relative name, with forward slashes, of everything under `folder` that is not a folder.

    Links are followed, but each real folder is entered once, by its real name if it has one here.
    Files and folders whose own name `skip` accepts are left out.
    """
    entered: set[str] = set()
    pending, linked = [""], list[str]()
    while pending or linked:
        prefix = pending.pop() if pending else linked.pop(0)
        real = os.path.realpath(folder / prefix)
        # A link to a folder above would pull in the neighbours of `folder`.
        if real in entered or Path(real) in folder.resolve().parents:
            continue
        entered.add(real)
        for entry in _entries(folder / prefix):
            if skip(entry.name):
                continue
            if _is_folder(entry):
                (linked if entry.is_symlink() else pending).append(f"{prefix}{entry.name}/")
            else:
                yield prefix + entry.name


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
