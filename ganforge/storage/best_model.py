"""Reads and writes `best_model.json`, which names the model that a search's folder stands for."""

import os
from pathlib import Path

from ganforge.errors import UserError
from ganforge.files import read_json, write_json

FILE_NAME = "best_model.json"


def write_best_model(search: Path, checkpoint: Path | None) -> None:
    if checkpoint is None:
        (search / FILE_NAME).unlink(missing_ok=True)
        return
    inside = Path(os.path.relpath(checkpoint, search.resolve())).as_posix()
    write_json(search / FILE_NAME, {"format_version": 1, "checkpoint": inside})


def read_best_model(search: Path) -> Path | None:
    """Return the checkpoint that a search's folder stands for, if it has found one."""
    if not (pointer := search / FILE_NAME).is_file():
        return None
    match read_json(pointer):
        case {"checkpoint": str(inside)}:
            return search / inside
    raise UserError(f"{pointer} is damaged. Run the search's command again, which writes it anew.")
