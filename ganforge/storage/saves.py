"""Finds the checkpoint that a run's `Model` folder stands for, passing over any that is damaged.

Training goes on from the newest whole save. Every other command uses the one whose score was reported.
"""

import contextlib
import functools
from pathlib import Path
from typing import NamedTuple

from ganforge.errors import UserError, os_errors
from ganforge.files import expanded, read_json, sha256_of
from ganforge.storage.best_model import read_best_model
from ganforge.storage.checkpoint import is_ours
from ganforge.storage.weight_files import read_weight_file

LATEST, BEST = "checkpoint.pth", "checkpoint_best.pth"
# TransGAN's name for its latest.
_BARE = "checkpoint"
_WHAT_TO_GIVE = (
    "Give a run folder, a finished search's folder, a checkpoint file, an exported folder or hf://OWNER/NAME."
)


class Save(NamedTuple):
    """Describes a checkpoint that can be read. Another tool's says nothing more than its `path`."""

    path: Path
    is_ours: bool = False
    step: int = 0
    # Whether its run had a score by then, and the step of the best.
    has_score: bool = False
    best_step: int | None = None


def intact_save(path: Path) -> Save | None:
    """Describe a checkpoint, unless it is missing or damaged."""
    advice = "If it stays unreadable, move it away, and another save will be used."
    absent = (FileNotFoundError, NotADirectoryError, IsADirectoryError)
    with os_errors(f"read {path}", advice), contextlib.suppress(*absent):
        found = path.stat()
        return _read(path, (found.st_dev, found.st_ino, found.st_size, found.st_ctime_ns))
    return None


@functools.lru_cache(maxsize=256)
def _read(path: Path, _version: tuple[int, ...]) -> Save | None:
    try:
        content = read_weight_file(path)
    except UserError:
        # Only its content can make a file damaged. An error of the disk or the network shows here.
        sha256_of(path)
        return None
    if not (is_ours(content) and type(content.get("step")) is int):
        return Save(path)
    return Save(path, True, content["step"], content.get("best_score") is not None, content.get("best_step"))


def save_files(folder: Path) -> list[Path]:
    """List a `Model` folder's checkpoints, whole or not."""
    return sorted(path for path in (*folder.glob("checkpoint*.pth"), folder / _BARE) if path.is_file())


def _our_saves(folder: Path) -> list[Save]:
    return [save for path in save_files(folder) if (save := intact_save(path)) and save.is_ours]


def newest_save(folder: Path) -> Save | None:
    """Return the latest checkpoint. If that is missing or damaged, return the furthest whole one."""
    if latest := intact_save(folder / LATEST) or intact_save(folder / _BARE):
        return latest
    # Of two saves at one step, the best is from after the scoring, and the other may be from before.
    return max(_our_saves(folder), key=lambda save: (save.step, save.path.name == BEST), default=None)


def best_save(folder: Path) -> Save | None:
    """Return the best validation's checkpoint. If that is missing or damaged, return another of its step."""
    if best := intact_save(folder / BEST):
        return best
    step = newest.best_step if (newest := newest_save(folder)) else None
    with contextlib.suppress(UserError, KeyError, TypeError):
        step = step or read_json(folder.parent / "result.json", max_bytes=2**26, own=True)["step"]
    return next((save for save in _our_saves(folder) if save.step == step), None)


def reported_save(folder: Path) -> Save | None:
    """Return the checkpoint whose score the run reported, or the newest if it has no score."""
    best = best_save(folder)
    if best and (best.has_score or not best.is_ours):
        return best
    newest = newest_save(folder)
    if newest and newest.has_score:
        raise UserError(
            f"{folder / BEST}, whose score this run reported, is missing or damaged. To use the newest "
            f"checkpoint instead, name {newest.path}. To mend the run, give its command again, or train with "
            f"--load_path {folder.parent}."
        )
    return best if best and newest and best.step >= newest.step else newest


def find_checkpoint(path: str | Path) -> Path:
    """Return `path` if it is a file, and for a run's or a search's folder the checkpoint that it reported."""
    path = expanded(path)
    if best := read_best_model(path):
        path = best.parent
    if path.is_file():
        return path
    for folder in (path / "Model", path):
        if save := reported_save(folder):
            return save.path
        if unreadable := save_files(folder):
            return unreadable[0]  # Reading it will say what is wrong.
    if path.is_dir():
        raise UserError(f"{path} holds no Model/checkpoint.pth. {_WHAT_TO_GIVE}")
    raise UserError(f"There is no checkpoint at {path}. {_WHAT_TO_GIVE}")
