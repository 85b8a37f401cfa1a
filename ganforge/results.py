"""`result.json`: one scored model, as runs and evaluations write it and leaderboards read it."""

import dataclasses
from pathlib import Path
from typing import Any

from ganforge.files import write_json

FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Result:
    """Paths are relative to the result file where they can be, so its folder can move."""

    name: str
    protocol: dict[str, Any]
    scores: dict[str, float]
    # Results with one `design` are seeds of one architecture and recipe, and form one row.
    design: str
    seed: int | None = None
    architecture: dict[str, Any] = dataclasses.field(default_factory=dict)
    params: int | None = None
    macs: int | None = None
    train_images: int | None = None
    train_seconds: float | None = None
    step: int | None = None
    checkpoint: str | None = None
    samples: str | None = None
    curve: list[tuple[int, float]] = dataclasses.field(default_factory=list)
    command: str | None = None
    dataset: str | None = None

    def write(self, path: Path) -> None:
        write_json(path, {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)})
