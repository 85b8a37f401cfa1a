"""Finds what a job's run has left on this host's disk, and mends it."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any

from ganforge.errors import UserError
from ganforge.storage.results import Result
from ganforge.storage.run_folder import RunFolder
from ganforge.storage.saves import Save, intact_save

from .job import Job


def run_in(folder: Path) -> RunFolder | None:
    """Return the run in a job's folder, whatever its entrant was called when it began."""
    runs = [run for path in folder.glob("*/") if (run := RunFolder(path)).has_begun]
    return max(runs, key=lambda run: run.began, default=None)


def save_at(place: Path) -> Save | None:
    """Return the checkpoint at a path, or the newest in a job's folder, if it is whole."""
    return run.newest_save() if (run := run_in(place)) else intact_save(place)


def parent_checkpoint(parent: Path) -> Path | None:
    """Return the checkpoint that a job's `parent` names, if it is whole."""
    return save.path if (save := save_at(parent)) else None


def mend(job: Job) -> bool:
    """Replace a run's damaged checkpoints with its whole ones. Say whether it then needs more training."""
    if not (run := run_in(job.folder)):
        return False
    with run.claim():
        return not run.finished()


def has_result(job: Job) -> bool:
    with contextlib.suppress(UserError):
        return bool((run := run_in(job.folder)) and Result.read(run.result))
    return False


def fetch_result(job: Job, stored: Any) -> tuple[Result, Path]:
    """Return a run's result and its file. The study's copy, `stored`, replaces a damaged or absent one."""
    run = run_in(job.folder)
    path = run.result if run else job.folder / "result.json"
    with contextlib.suppress(UserError):
        return Result.read(path), path
    result, best = Result.from_json(stored, path), run and intact_save(run.best)
    if not (best and best.step == result.step):
        result = dataclasses.replace(result, checkpoint=None, samples=None)
    result.write(path)
    return result, path
