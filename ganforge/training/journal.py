"""A run's record: the text log, `metrics.jsonl`, TensorBoard events and sample pictures, and any tracker."""

import contextlib
import io
import logging
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tensorboardX.proto import event_pb2, summary_pb2
from tensorboardX.record_writer import RecordWriter
from torch import Tensor
from torchvision.transforms.functional import to_pil_image

from ganforge.config.record import run_name, stored
from ganforge.config.spec import Spec
from ganforge.console import log
from ganforge.errors import os_errors
from ganforge.files import atomic_write, write_bytes
from ganforge.storage.metrics_log import LogLine, read_metrics
from ganforge.storage.run_folder import RunFolder
from ganforge.training.trackers import Tracker

# Protocol buffers make their classes at run time.
_events: Any = event_pb2
_summaries: Any = summary_pb2


def write_picture(picture: Tensor, path: Path) -> bytes:
    """Write a uint8 C×H×W picture as a PNG, and return the file's content."""
    content = io.BytesIO()
    to_pil_image(picture).save(content, "PNG")
    write_bytes(path, content.getbuffer())
    return content.getvalue()


class _TextLog(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """Stay quiet about a full disk, which the next record or checkpoint reports in one line."""


class Journal:
    """Writes a run's logs, each at once: `SummaryWriter`'s thread dies on a full disk, and then hangs."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        # An absolute path, because tensorboardX reads a name with a colon in it as a cloud address.
        self.logs = logs = folder.path.absolute() / "Log"
        self._events_path = logs / f"events.out.tfevents.{time.time():.6f}"
        with os_errors(f"write {logs}"):
            logs.mkdir(exist_ok=True)
            self._text = _TextLog(logs / "train.log", encoding="utf-8", errors="backslashreplace")
            self._events = RecordWriter(str(self._events_path))
        self._text.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        log.addHandler(self._text)
        self.tracker: Tracker | None = None

    def start_after(self, step: int) -> None:
        self._event(0, file_version="brain.Event:2")
        # TensorBoard drops the later steps of a killed run when it meets this.
        self._event(step + 1, session_log=_events.SessionLog(status=_events.SessionLog.START))

    def note(self, message: str) -> None:
        """A line for the text log alone."""
        self._text.handle(logging.makeLogRecord({"msg": message}))

    def record(self, line: LogLine) -> None:
        with os_errors(f"write {self._folder.metrics}"), self._folder.metrics.open("ab") as file:
            file.write(line.encode())
        group = "validation/" if line.kind == "validation" else ""
        values = {group + name: value for name, value in line.values.items()}
        scalars = [{"tag": name, "simple_value": value} for name, value in values.items()]
        self._event(line.step, summary=_summaries.Summary(value=scalars))
        if self.tracker:
            self.tracker.curves(line.step, values)

    def show(self, step: int, pictures: Mapping[str, Tensor]) -> None:
        for name, picture in pictures.items():
            image = dict(zip(("colorspace", "height", "width"), picture.shape, strict=True))
            png = write_picture(picture, path := self._folder.picture(name, f"{step:08d}"))
            entry = {"tag": name, "image": {**image, "encoded_image_string": png}}
            self._event(step, summary=_summaries.Summary(value=[entry]))
            if self.tracker:
                self.tracker.grid(step, name, path)

    def _event(self, step: int, **content: Any) -> None:
        with os_errors(f"write {self._events_path}"):
            self._events.write(_events.Event(wall_time=time.time(), step=step, **content).SerializeToString())
            self._events.flush()

    def close(self) -> None:
        log.removeHandler(self._text)
        for file in (self._text, self._events):
            with contextlib.suppress(OSError):
                file.close()


@contextlib.contextmanager
def open_journal(folder: RunFolder, spec: Spec, step: int, scored_at: int) -> Iterator[Journal]:
    """Continue the record from `step`, dropping what a killed run logged after its last checkpoint."""
    last = {"training": step, "validation": scored_at}
    with atomic_write(folder.metrics) as file:
        file.writelines(
            line.encode() for line in read_metrics(folder.metrics) if line.step <= last[line.kind]
        )
    with contextlib.closing(Journal(folder)) as journal:
        journal.start_after(step)
        if spec.run.tracker:
            journal.tracker = Tracker(spec.run.tracker, run_name(spec), stored(spec), journal.logs)
        with journal.tracker or contextlib.nullcontext():
            yield journal
