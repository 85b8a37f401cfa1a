"""Decides whose code may run: what this user has named, and what `--trust_source` allows.

The cache has a record of each such source, and of the folders that it ran from. A checkpoint cannot write
there, and losing the record only means giving the flag once.
"""

import contextlib
import os
from pathlib import Path
from types import ModuleType

from ganforge.errors import UserError
from ganforge.files import cache_dir, digest, write_text
from ganforge.import_paths import import_source
from ganforge.source import ModelFile, Source


def _record(source: Source) -> Path:
    return cache_dir() / "trusted_sources" / source.digest


def trusted_folders(source: Source) -> list[Path]:
    """Return the folders from which this user has run a source. There are none for a stranger's."""
    return [Path(entry.read_text("utf-8")) for entry in sorted(_record(source).glob("*.txt"))]


def import_model(model: ModelFile, source: Source, flag: str, trust_source: bool) -> ModuleType:
    """Import a model's source, or refuse one that came with a file and that the user has never run."""
    folder, known = model.file.resolve().parent, trusted_folders(source)
    if model.came_with is None or trust_source:
        if folder not in known:
            with contextlib.suppress(UserError):
                write_text(_record(source) / f"{digest(str(folder))}.txt", str(folder))
        return import_source(source, folder)
    if not known:
        raise UserError(
            f"{model.came_with} needs the Python code {model!r}, which you have not run here before, and "
            f"which could do anything. If it is yours, or you trust its author, add --trust_source. "
            f"Or give a copy of that file which you have read, as {flag} FILE.py."
        )
    # The stored file chose `folder`, so nothing is imported from there unless the user has done so before.
    if folder not in known:
        folder = next((each for each in known if each.is_dir()), folder)
    return import_source(source, folder, local=folder in known)


def is_in_own_project(file: Path, named_by: Path) -> bool:
    """Say whether a model file, which a stored file names without keeping its source, counts as the user's.

    The stored file must be in its run's or search's folder. That and the model file must both lie in the
    working folder, and not in one folder within it, as a download would.
    """
    run, here = named_by.resolve().parent, Path.cwd()
    if run.name == "Model":
        run = run.parent
    elif named_by.name != "best_arch.json":
        return False
    inside = all(path.is_relative_to(here) for path in (run, file.resolve()))
    return inside and run != here and Path(os.path.commonpath([run, file.resolve()])) == here
