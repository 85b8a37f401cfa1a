"""A run's record: the text log, `metrics.jsonl`, TensorBoard events and sample pictures."""

import contextlib
import json
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tensorboardX import SummaryWriter
from torch import Tensor
from torchvision.transforms.functional import to_pil_image

from ganforge.console import log
from ganforge.errors import UserError
from ganforge.files import atomic_write, write_text
from ganforge.training.run_folder import RunFolder


def read_metrics(path: Path) -> list[dict[str, Any]]:
    """The records of a `metrics.jsonl`, without any line that a crash tore."""
    records = []
    for line in path.read_bytes().splitlines() if path.is_file() else []:
        with contextlib.suppress(ValueError):
            records.append(json.loads(line))
    return [record for record in records if isinstance(record, dict) and "step" in record]


def write_picture(picture: Tensor, path: Path) -> None:
    with atomic_write(path) as file:
        to_pil_image(picture).save(file, "PNG")


class Journal:
    def __init__(self, folder: RunFolder, board: SummaryWriter) -> None:
        self._folder, self._board = folder, board

    def record(self, step: int, values: Mapping[str, float], group: str = "") -> None:
        try:
            with self._folder.metrics.open("a", encoding="utf-8") as file:
                file.write(json.dumps({"step": step, **values}) + "\n")
        except OSError as error:
            raise UserError(f"Cannot write {self._folder.metrics}: {error.strerror}.") from error
        for name, value in values.items():
            self._board.add_scalar(group + name, value, step)

    def show(self, step: int, pictures: Mapping[str, Tensor]) -> None:
        for name, picture in pictures.items():
            write_picture(picture, self._folder.picture(name, f"{step:08d}"))
            self._board.add_image(name, picture, step)


@contextlib.contextmanager
def open_journal(folder: RunFolder, step: int, scored_at: int) -> Iterator[Journal]:
    """Continue the record from `step`, dropping what a killed run logged after its last checkpoint."""
    kept = [
        record
        for record in read_metrics(folder.metrics)
        if record["step"] <= (step if "images_per_second" in record else scored_at)
    ]
    write_text(folder.metrics, "".join(json.dumps(record) + "\n" for record in kept))

    logs = folder.path / "Log"
    logs.mkdir(exist_ok=True)
    handler = logging.FileHandler(logs / "train.log", encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    log.addHandler(handler)
    # An absolute path, because tensorboardX reads a name with a colon in it as a cloud address.
    board = SummaryWriter(
        str(logs.absolute()), purge_step=step + 1 if step else None, filename_suffix=f".{step}"
    )
    try:
        yield Journal(folder, board)
    finally:
        log.removeHandler(handler)
        with contextlib.suppress(OSError):
            handler.close()
            board.close()
