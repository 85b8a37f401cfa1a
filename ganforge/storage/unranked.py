"""Reads and writes `unranked.json`: what a comparison shows beside its results, and never ranks."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from ganforge.files import check_format_version, read_json, validated, write_json
from ganforge.storage.results import Number, StoredProtocol, Text

FILE_NAME = "unranked.json"
FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Unranked:
    """Describes the floor, which is the score of real images, or the seeds that an entrant lost."""

    kind: Literal["floor", "lost"]
    name: Text
    note: Text
    # The table that it belongs in.
    protocol: StoredProtocol
    scores: dict[str, Number] = dataclasses.field(default_factory=dict)
    # The row of the entrant's other seeds, if any has a score.
    design: Text | None = None


@dataclasses.dataclass(frozen=True)
class _File:
    format_version: int
    rows: list[Unranked]


def write_unranked(rows: Sequence[Unranked], folder: Path) -> None:
    write_json(folder / FILE_NAME, dataclasses.asdict(_File(FORMAT_VERSION, list(rows))))


def read_unranked(path: Path) -> list[Unranked]:
    content = read_json(path, own=True)
    if isinstance(content, dict):
        check_format_version(content.get("format_version"), FORMAT_VERSION, path)
    return validated(content, _File, path).rows
