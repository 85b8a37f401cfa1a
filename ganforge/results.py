"""`result.json`: one scored model, as runs and evaluations write it and leaderboards read it."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ganforge.errors import UserError
from ganforge.files import check_format_version, read_json, write_json

FORMAT_VERSION = 1
# Each metric with the sign that makes lower better, in the order in which they decide a rank.
METRICS = {"fid": 1, "kid": 1, "is": -1, "precision": -1, "recall": -1, "bleu": -1, "diversity": -1}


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
    # Written by `ganforge eval`, and not by the run that trained the model.
    evaluation: bool = False
    # The memorisation check flagged it.
    memorized: bool = False

    def write(self, path: Path) -> None:
        write_json(path, {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)})

    @classmethod
    def read(cls, path: Path) -> "Result":
        """Read and check a result file. Keys that this release does not know are ignored."""
        stored = read_json(path, max_bytes=2**24)
        if not isinstance(stored, dict):
            raise UserError(f"{path} is not a result file: it should hold one JSON object.")
        check_format_version(stored.get("format_version"), FORMAT_VERSION, path)
        values = {key: stored[key] for key in _CHECKS if stored.get(key) is not None}
        for key in ("name", "protocol", "scores", "design"):
            if key not in values:
                raise UserError(f"{path} has no {key}.")
        for key, value in values.items():
            if not _CHECKS[key](value):
                raise UserError(f"{path} has a damaged {key}: {value!r:.80}.")
        values["curve"] = [tuple(point) for point in values.get("curve", [])]
        return cls(**values)


def _is_number(value: Any) -> bool:
    """The bound shuts out NaN and infinity, and anything whose square would overflow."""
    return type(value) in (int, float) and abs(value) < 1e100


def _is_count(value: Any) -> bool:
    return _is_number(value) and value >= 0


def _is_curve(value: Any) -> bool:
    return isinstance(value, list) and all(
        isinstance(point, list) and len(point) == 2 and all(map(_is_number, point)) for point in value
    )


_CHECKS: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(
        ("name", "design", "checkpoint", "samples", "command", "dataset"),
        lambda value: isinstance(value, str) and "\0" not in value,
    ),
    **dict.fromkeys(("seed", "params", "macs", "train_images", "train_seconds", "step"), _is_count),
    **dict.fromkeys(("protocol", "architecture"), lambda value: isinstance(value, dict)),
    **dict.fromkeys(("evaluation", "memorized"), lambda value: isinstance(value, bool)),
    "scores": lambda value: isinstance(value, dict) and all(map(_is_number, value.values())),
    "curve": _is_curve,
}
