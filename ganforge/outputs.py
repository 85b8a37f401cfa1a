"""Guards every command's `--out`, before the work: what it may replace, and whether it can be written."""

import contextlib
import functools
import glob
import os
import re
import tempfile
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from ganforge.config.spec import DEFAULTS, marked
from ganforge.data.finding.folders import walk_files
from ganforge.errors import UserError, os_errors
from ganforge.file_kinds import IMAGE_SUFFIXES, data_kind
from ganforge.files import expanded
from ganforge.marks import GRID, png_text, written_by

FOLDER = ""
# What follows the dot in `samples_v1.2` or `lr0.001_run` is no extension.
_EXTENSION = re.compile(r"\.(?=.*[a-z])([a-z][a-z0-9]*|\d[a-z]{1,2})")
_SIGNS_OF_A_RUN = ("Model/checkpoint*.pth", "Log/train.log", "study.db", "best_model.json", "unranked.json")
# In a run, a search or a comparison: the names that are taken even before they exist, and the other places
# where it writes.
_RECORDS = (
    *("launch.json", "result.json", "profile.csv"),
    *("best_arch.json", "best_model.json", "tuning.json", "unranked.json"),
)
_PLACES = ("model", "log", "samples", "finals", "trials", "front", "runs", "leaderboard.html")


def output_kind(out: str, kinds: Collection[str]) -> str:
    """Return which of `kinds`, each an extension or `FOLDER`, an `--out` names."""
    if not out.strip():
        raise UserError("--out is empty. Give a path.")
    path = expanded(out)
    kind = path.suffix.lower()
    if os.path.isdir(path) or out.endswith(("/", os.sep)) or not _EXTENSION.fullmatch(kind):  # noqa: PTH112
        kind = FOLDER
    if kind not in kinds or (kind == FOLDER and os.path.isfile(path)):  # noqa: PTH113
        *others, last = (f"a {each or 'folder'}" for each in kinds)
        names = f"{', '.join(others)} or {last}" if others else last
        hint = " For a folder of that name, end it with /." if FOLDER in kinds and kind else ""
        raise UserError(f"--out {out} must be {names}.{hint}")
    return kind


def named_files(*layers: Mapping[str, Any]) -> list[Path]:
    """List the files and the data that some flags or settings name."""
    paths = []
    for values in layers:
        named = {name: values.get(name) for name in (*marked("path"), "config", "arch", "dis_arch")}
        if named["data_path"] == DEFAULTS["data_path"] and values.get("dataset") != "folder":
            del named["data_path"]  # Only where named data sets are downloaded.
        given = {name: expanded(value) for name, value in named.items() if isinstance(value, str)}
        # A folder that happens to have a model's or a profile's name is not what that setting means.
        paths += [path for name, path in given.items() if name == "data_path" or not os.path.isdir(path)]  # noqa: PTH112
    return paths


def check_out(
    out: str,
    command: str,
    targets: Iterable[Path],
    inputs: Iterable[Path],
    overwrite: bool,
    source: str | None = None,
) -> list[Path]:
    """Refuse unless `command` may write all of `targets`.

    It may replace what it wrote before, and with `overwrite` someone else's file, but never one of `inputs`
    or a run's own. For a folder of single images, `source` names the model that draws them. The result
    then lists the images of other models there, which the caller removes before it writes its first.
    """
    within_runs, folders, existing = functools.cache(_within_runs), set(), []
    for target in targets:
        folders.add(target.parent)
        if not within_runs(target.parent) and not os.path.lexists(target):
            continue
        names = {(*inside, target.name)[0].lower() for inside in within_runs(target.parent)}
        is_anothers = os.path.lexists(target) and written_by(target) != command
        if names.intersection(_RECORDS) or (is_anothers and names.intersection(_PLACES)):
            raise UserError(f"{target} is one of a run's own files. Choose another --out.")
        if os.path.lexists(target):
            existing.append((target, is_anothers))
    for folder in folders:
        check_writable(folder, "--out")
    replaced = [target for target, _ in existing]
    stale = [image for folder in folders for image in _drawn_by_others(folder, source)] if source else []
    _spare_inputs([*replaced, *stale], inputs)

    for target, is_anothers in existing:
        if target.is_dir():
            raise UserError(f"{target} is a folder. Choose another --out.")
        if is_anothers and not overwrite and not (target.is_file() and target.stat().st_size == 0):
            raise UserError(
                f"{target} was not written by ganforge {command}, or was edited since. "
                "Choose another --out, or pass --overwrite to replace it."
            )
    for image in sorted(set(stale).difference(replaced)):
        if not ((is_own := written_by(image) == command) and overwrite):
            raise UserError(
                f"--out {out} holds images of another model, or of other settings, such as {image.name}, and "
                f"the new ones would be mixed with them. Choose another folder"
                f"{', or pass --overwrite to delete them' * is_own}."
            )
    return stale


def check_writable(folder: Path, flag: str) -> None:
    """Refuse a folder in which no file could be made. This leaves nothing behind."""
    nearest = next((each for each in (folder, *folder.parents) if os.path.lexists(each)), folder)
    with os_errors(f"write in {folder}", f"Choose another {flag}."):
        tempfile.TemporaryFile(dir=nearest).close()


def keep_outside(out: str, targets: Iterable[Path], source: Path) -> None:
    """Refuse to write inside an input folder, where the next reading would find the outputs."""
    folders = {Path(os.path.realpath(parent)) for parent in {target.parent for target in targets}}
    above = {_identity(path) for folder in folders for path in (folder, *folder.parents)} - {None}
    if _identity(source) in above:
        raise UserError(f"--out {out} would write among the images of {source}. Choose a folder outside it.")


def is_run(folder: Path) -> bool:
    """Say whether this is the folder of a run, a search or a comparison."""
    return any(glob.glob(sign, root_dir=folder) for sign in _SIGNS_OF_A_RUN)  # noqa: PTH207


def _within_runs(folder: Path) -> list[tuple[str, ...]]:
    """Return the way to a folder from each run that it lies in."""
    real = Path(os.path.realpath(folder))
    return [real.relative_to(above).parts for above in (real, *real.parents) if is_run(above)]


def _drawn_by_others(folder: Path, source: str) -> list[Path]:
    return [image for image in folder.glob("*.png") if _source_of(image) not in (None, source)]


def _source_of(image: Path) -> str | None:
    """Name the model that drew a single image. A grid has none, nor has someone else's picture."""
    text = png_text(image)
    is_single = text and text["Software"] != "ganforge eval" and text.get("Title") != GRID
    return text.get("Source", "unknown") if is_single else None


def _spare_inputs(doomed: Iterable[Path], inputs: Iterable[Path]) -> None:
    by_identity = {identity: path for path in doomed if (identity := _identity(path))}
    for source in inputs if by_identity else ():
        files = _files_of(source)
        # What ganforge wrote is read as data only where nothing else is, and its grids never are.
        has_others = not all(map(written_by, files))
        for file in files:
            if (identity := _identity(file)) not in by_identity:
                continue
            is_drawn = _source_of(file) or file.suffix.lower() == ".npy"
            if file == source or not written_by(file) or (is_drawn and not has_others):
                raise UserError(
                    f"{by_identity[identity]} is an input of this command or of its checkpoint ({source}), "
                    "and would be replaced. Choose another --out."
                )


def _files_of(source: Path) -> list[Path]:
    """List a file itself, a folder's images and data files, or a pattern's matches."""
    if not source.is_dir():
        return [source] if source.exists() else [*map(Path, glob.iglob(str(source), recursive=True))]  # noqa: PTH207
    files = []
    with contextlib.suppress(UserError):
        for name in walk_files(source):
            if name.lower().endswith(IMAGE_SUFFIXES) or data_kind(name):
                files.append(source / name)
    return files


def _identity(path: Path) -> tuple[int, int] | None:
    """Identify a file by more than its name, so that no link or difference of case hides it."""
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_dev, found.st_ino
