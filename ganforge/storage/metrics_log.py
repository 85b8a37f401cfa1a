"""Reads and writes `metrics.jsonl`: a line for each of a run's reports on its losses and scores."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import msgspec

from ganforge.storage.migrations import upgrade_metrics_line


class LogLine(msgspec.Struct):
    """Holds one line of `metrics.jsonl`, where the `values` stand beside the step and the kind."""

    step: int
    kind: Literal["training", "validation"]
    values: dict[str, float]

    def encode(self) -> bytes:
        return json.dumps({"step": self.step, "kind": self.kind, **self.values}).encode() + b"\n"


def read_metrics(path: Path) -> Iterator[LogLine]:
    """Read a `metrics.jsonl` a line at a time, leaving out any that a crash tore."""
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        for line in file:
            with contextlib.suppress(msgspec.MsgspecError, UnicodeError):
                values = upgrade_metrics_line(msgspec.json.decode(line, type=dict[str, Any]))
                step, kind = values.pop("step", None), values.pop("kind")
                yield msgspec.convert({"step": step, "kind": kind, "values": values}, LogLine)
