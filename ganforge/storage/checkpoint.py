"""Defines a checkpoint as a typed record, and its layout on disk, which keeps upstream's keys."""

import copy
import dataclasses
import io
import re
from pathlib import Path
from typing import Annotated, Any, TypeVar

import torch
from msgspec import Meta
from torch import Tensor

from ganforge.config.option import Values
from ganforge.errors import UserError
from ganforge.files import check_format_version, validated, write_bytes
from ganforge.source import Source
from ganforge.storage.migrations import upgrade_checkpoint

T = TypeVar("T")
FORMAT_VERSION = 2
Weights = dict[str, Tensor]
# The fields that hold one entry for each network or phase, and those entries' keys on disk.
_KEYS = {"averages": "avg_{}_state_dict", "networks": "{}_state_dict", "optimizers": "{}_optimizer"}


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """Holds everything that resuming needs. Another tool's file has no `format_version`, and little else."""

    # Where it was read from. This is not stored.
    path: Path = Path()
    format_version: int | None = None
    settings: Values = dataclasses.field(default_factory=dict)
    working_dir: str = "."
    # The source of each model that is a user's, by its setting. Earlier releases kept none.
    sources: dict[str, Source] | None = None
    networks: dict[str, Weights] = dataclasses.field(default_factory=dict)
    averages: dict[str, Weights] = dataclasses.field(default_factory=dict)
    # In PyTorch's own layout, with the parameters' `names` and the loss `scaler` beside it.
    optimizers: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    # The buffers of a task's other modules, such as its augmentation.
    stateful: dict[str, Weights] = dataclasses.field(default_factory=dict)
    rank_states: list[dict[str, list[Tensor]]] = dataclasses.field(default_factory=list)
    # The task's own entries, which `task_state` checks.
    extras: dict[str, Any] = dataclasses.field(default_factory=dict)

    step: int | None = None
    scored_at: int | None = None
    epoch: float = 0
    epochs_per_step: float | None = None
    epoch_offset: float = 0.0
    train_images: int | None = None
    train_seconds: float | None = None

    # The training data's fingerprint, and the `Inputs` and `Task` attributes of the same names.
    data: str | None = None
    labels: str | None = None
    classes: list[str] = dataclasses.field(default_factory=list)
    class_counts: list[Annotated[int, Meta(ge=0, lt=2**53)]] = dataclasses.field(default_factory=list)
    protocol: dict[str, str | int | bool | None] | None = None
    origin: str | None = None
    # Its weights go back to a fresh start on these images, whatever recipes they passed through.
    from_scratch: bool = False
    named_by_source: bool = False
    design: str | None = None
    precision: str | None = None
    monitor: str | None = None
    best_score: float | None = None
    # For upstream's scripts.
    best_fid: float | None = None
    path_helper: dict[str, str] | None = None

    def task_state(self, record: type[T]) -> T:
        return validated(self.extras, record, self.path)

    def without_weights(self) -> "Checkpoint":
        return dataclasses.replace(self, networks={}, averages={}, optimizers={}, stateful={}, rank_states=[])

    def to_stored(self) -> dict[str, Any]:
        stored = {name: value for name, value in vars(self).items() if name not in ("path", "extras", *_KEYS)}
        for field, key in _KEYS.items():
            stored |= {key.format(name): value for name, value in getattr(self, field).items()}
        if self.sources:
            stored["sources"] = {name: dataclasses.asdict(source) for name, source in self.sources.items()}
        return stored | self.extras

    @classmethod
    def from_stored(cls, stored: dict[str, Any], path: Path) -> "Checkpoint":
        """Check a checkpoint of any release so far, or the entries that were kept of another tool's."""
        if is_ours(stored):
            check_format_version(stored["format_version"], FORMAT_VERSION, path)
            if not isinstance(stored.get("settings"), dict):
                raise UserError(f"{path} has no settings, so it is not a ganforge checkpoint.")
            stored = upgrade_checkpoint(stored)
        content: dict[str, Any] = {field: {} for field in ("extras", *_KEYS)}
        for key, value in stored.items():
            matches = (
                (field, re.fullmatch(pattern.format("(.+)"), str(key))) for field, pattern in _KEYS.items()
            )
            if found := next(((field, match[1]) for field, match in matches if match), None):
                content[found[0]][found[1]] = value
            else:
                (content if key in cls.__dataclass_fields__ else content["extras"])[key] = value
        return validated(content | {"path": path}, cls, path)


def is_ours(content: Any) -> bool:
    return isinstance(content, dict) and "format_version" in content


def _on_cpu(value: Any) -> Any:
    """Copy nested tensors to the CPU, so that a plain `torch.load` works on a machine without a GPU."""
    if isinstance(value, dict):
        # A copy keeps a state dict's `_metadata`.
        value = copy.copy(value)
        value.update({key: _on_cpu(item) for key, item in value.items()})
    elif isinstance(value, list):
        return [_on_cpu(item) for item in value]
    return value.cpu() if isinstance(value, torch.Tensor) else value


def write_checkpoint(checkpoint: Checkpoint, *paths: Path) -> None:
    # Serialised in memory first: torch.save reports a full disk as an unrelated RuntimeError.
    content = io.BytesIO()
    torch.save(_on_cpu(checkpoint.to_stored()), content)
    for path in paths:
        write_bytes(path, content.getbuffer())
