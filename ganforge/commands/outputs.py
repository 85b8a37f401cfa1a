"""Checks a command's `--out`, so that it replaces none of its inputs, and no file of the user's unasked."""

import contextlib
import glob
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from PIL import Image, PngImagePlugin
from torch import Tensor
from torchvision.transforms.functional import to_pil_image

from ganforge.checkpoint_format import Checkpoint
from ganforge.config.spec import DEFAULTS, marked
from ganforge.console import log
from ganforge.data.folders import walk_files
from ganforge.data.kinds import IMAGE_SUFFIXES, data_kind
from ganforge.data.outputs import own_outputs
from ganforge.data.settings import DataSettings
from ganforge.errors import UserError
from ganforge.files import atomic_write, expanded
from ganforge.training.checkpoint import settings_of

FOLDER = ""
# What Pillow raises on a file that is no whole picture.
UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)
# What follows the dot in `samples_v1.2` or `lr0.001_run` is no extension.
_EXTENSION = re.compile(r"\.(?=.*[a-z])([a-z][a-z0-9]*|\d[a-z]{1,2})")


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


def inputs_of(flags: Mapping[str, Any], checkpoint: Checkpoint) -> list[Path]:
    """List a checkpoint's file, and the files and data that its settings or the flags name."""
    paths = [checkpoint.path]
    for values in (flags, settings_of(checkpoint)):
        named = {name: values.get(name) for name in (*marked("path"), "config", "arch", "dis_arch")}
        if named["data_path"] == DEFAULTS["data_path"] and values.get("dataset") != "folder":
            del named["data_path"]  # Only where named data sets are downloaded.
        paths += [expanded(value) for value in named.values() if isinstance(value, str)]
    return paths


def _identity(path: Path) -> tuple[int, int] | None:
    """Identify a file by more than its name, so that no link or difference of case hides it."""
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_dev, found.st_ino


def _files_of(source: Path) -> Iterator[Path]:
    """Yield a file itself, a folder's images and data files, or a pattern's matches."""
    if source.is_dir():
        names = (
            name for name in walk_files(source) if name.lower().endswith(IMAGE_SUFFIXES) or data_kind(name)
        )
        with contextlib.suppress(UserError):
            yield from (source / name for name in names)
    else:
        yield from [source] if source.exists() else map(Path, glob.iglob(str(source), recursive=True))  # noqa: PTH207


def protect_inputs(out: str, targets: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Refuse to write any of `targets` that is one of `inputs`, or one of the images in such a folder."""
    existing = {identity: target for target in targets if (identity := _identity(target))}
    for source in inputs if existing else ():
        for file in _files_of(source):
            if (identity := _identity(file)) in existing:
                raise UserError(
                    f"--out {out} would replace {existing[identity]}, which is an input of this command or "
                    f"of its checkpoint ({source}). Choose another --out."
                )


def keep_outside(out: str, targets: Iterable[Path], source: Path) -> None:
    """Refuse to write inside an input folder, where the next reading would find the outputs."""
    folders = {Path(os.path.realpath(parent)) for parent in {target.parent for target in targets}}
    above = {_identity(path) for folder in folders for path in (folder, *folder.parents)} - {None}
    if _identity(source) in above:
        raise UserError(f"--out {out} would write among the images of {source}. Choose a folder outside it.")


def warn_if_among_data(out: str, picture: Path, data: DataSettings) -> None:
    """Warn of writing a picture where the next training would read it.

    Refusing would leave no place to write under `--data_path .`.
    """
    folder, picture = (Path(os.path.realpath(path)) for path in (expanded(data.data_path), picture))
    if data.dataset != "folder" or not picture.is_relative_to(folder):
        return
    if not own_outputs(folder)(picture.relative_to(folder).as_posix()):
        log.warning(
            f"{out} lies among the training images in {data.data_path}, so training on them again would "
            "read it too. Move it out first."
        )


def is_marked(path: Path, command: str) -> bool:
    """Say whether `write_png` wrote this file for this command."""
    with contextlib.suppress(*UNREADABLE), Image.open(path, formats=["PNG"]) as picture:
        return picture.info.get("Software") == f"ganforge {command}"
    return False


def protect_strangers(out: str, targets: Iterable[Path], command: str) -> None:
    """Refuse to write any of `targets` that exists, unless `write_png` wrote it for this command."""
    for target in filter(os.path.lexists, targets):
        if not is_marked(target, command):
            raise stranger_error(out, target, command)


def stranger_error(out: str, target: Path, command: str, note: str = "") -> UserError:
    return UserError(
        f"--out {out} already holds {target.name}, which is not marked as `ganforge {command}`'s. "
        f"Choose another folder, or pass --overwrite.{note}"
    )


def write_png(picture: Tensor, path: Path, command: str) -> None:
    """Write a uint8 C×H×W picture, marked with the command that may replace it."""
    mark = PngImagePlugin.PngInfo()
    mark.add_text("Software", f"ganforge {command}")
    with atomic_write(path) as file:
        to_pil_image(picture).save(file, "PNG", pnginfo=mark)
