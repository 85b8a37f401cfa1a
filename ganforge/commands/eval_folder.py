"""Where `ganforge eval` keeps its files, and which existing ones it may replace."""

import contextlib
import datetime
import itertools
import os
from collections.abc import Iterable
from pathlib import Path

from ganforge.commands.outputs import is_marked
from ganforge.errors import UserError
from ganforge.files import expanded, read_json
from ganforge.results import Result
from ganforge.training.run_folder import RunFolder

RESULT, SAMPLES, MEMORIZATION = "result.json", "samples.png", "memorization.png"


def new_folder(log_dir: Path, name: str | None) -> Path:
    """Make `<log_dir>/eval_<name>_<date>-<time>`, which neither begins nor ends as a run's name does."""
    stem = "_".join(filter(None, ("eval", name, f"{datetime.datetime.now():%Y%m%d-%H%M%S}")))
    try:
        log_dir.mkdir(parents=True, exist_ok=True)
        for repeat in itertools.count():
            with contextlib.suppress(FileExistsError):
                (folder := log_dir / (f"{stem}_{repeat}" if repeat else stem)).mkdir()
                break
    except OSError as error:
        raise UserError(f"Cannot make a folder in {log_dir}: {error.strerror}.") from error
    return folder


def check_out(out: str, names: Iterable[str], inputs: Iterable[object]) -> None:
    """Refuse an `--out` where writing `names` would replace an input, or anything but an evaluation."""
    if not out:
        raise UserError("--out is empty. Name a folder, or leave the flag out to get a new one.")
    folder = expanded(out)
    if os.path.lexists(RunFolder(folder).latest):
        raise UserError(f"{out} is a training run, whose own result would be replaced. Choose another --out.")
    read = {os.path.realpath(expanded(given)) for given in inputs if isinstance(given, str | Path)}
    for path in filter(os.path.lexists, (folder / name for name in names)):
        if os.path.realpath(path) in read:
            raise UserError(f"{path} is one of this command's inputs. Choose another --out.")
        if not _is_ours(path):
            raise UserError(f"{path} was not written by ganforge eval. Move it, or choose another --out.")


def _is_ours(path: Path) -> bool:
    with contextlib.suppress(UserError):
        if path.name == RESULT:
            return Result.read(path).evaluation
        if is_marked(path, "eval"):
            return True
        # The first release signed no pictures, so its result vouches for them.
        result = Result.from_json(stored := read_json(path.with_name(RESULT), own=True), path)
        pictured = path.name == SAMPLES or "--memorization" in (result.command or "")
        return stored["format_version"] == 1 and result.evaluation and pictured
    return False
