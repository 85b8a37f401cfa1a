"""Reads and writes `result.json`: one scored model, as runs and evaluations leave it for leaderboards."""

import dataclasses
import time
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from ganforge.config.option import Values
from ganforge.errors import UserError
from ganforge.files import check_format_version, read_json, validated, write_json
from ganforge.storage.migrations import upgrade_result

FORMAT_VERSION = 2
# Each metric with the sign that makes lower better, in the order in which they decide a rank.
SCORE_SIGNS = {
    **dict.fromkeys(("fid", "class_fid", "kid"), 1),
    **dict.fromkeys(("is", "precision", "recall", "coverage", "density", "bleu", "diversity"), -1),
}

# The bounds shut out NaN and infinity, and anything whose square would overflow.
Number = Annotated[float, Meta(gt=-1e100, lt=1e100)]
Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Text = Annotated[str, Meta(pattern=r"^[^\x00]*$")]
StoredProtocol = dict[str, str | int | bool | None]


def reason_to_disqualify(memorized: bool, collapsed: bool) -> str | None:
    reasons = ["copies training images"] * memorized + ["has collapsed to a few pictures"] * collapsed
    return " and ".join(reasons) or None


@dataclasses.dataclass(frozen=True)
class Judgement:
    """Holds the scores of a model's samples under one protocol: a result's own, or a judge's."""

    # What its task's protocol stores; empty for a run without scores.
    protocol: StoredProtocol
    scores: dict[str, Number]
    curve: list[tuple[Count, Number]] = dataclasses.field(default_factory=list)
    # The network whose features the model trained against, where that flatters these scores.
    flattered_by: Text | None = None
    # The distances whose mean is `class_fid`, by class name.
    per_class: dict[str, Number] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Result(Judgement):
    """Holds a model's scores. Paths are relative to the file where they can be, so its folder can move."""

    name: Text
    # Results with one `design` are seeds of one architecture and recipe, and form one row.
    design: Text
    seed: Annotated[int, Meta(ge=0)] | None = None
    architecture: Values = dataclasses.field(default_factory=dict)
    # The design's other settings.
    recipe: Values = dataclasses.field(default_factory=dict)
    params: Count | None = None
    macs: Count | None = None
    train_images: Count | None = None
    train_seconds: Annotated[float, Meta(ge=0, lt=1e100)] | None = None
    train_flops: Annotated[float, Meta(ge=0, lt=1e100)] | None = None
    # All the steps that were trained, and the step of the checkpoint that was scored.
    train_steps: Count | None = None
    step: Count | None = None
    checkpoint: Text | None = None
    samples: Text | None = None
    command: Text | None = None
    dataset: Text | None = None
    # The C×H×W at which images were scored, where `architecture` may not say.
    image_shape: tuple[Count, Count, Count] | None = None
    # Written by `ganforge eval`, and not by the run that trained the model.
    evaluation: bool = False
    # It returns training images, or draws the same few pictures. Either disqualifies it.
    memorized: bool = False
    collapsed: bool = False
    # By each judge's name, such as `dinov2@56`.
    judges: dict[str, Judgement] = dataclasses.field(default_factory=dict)
    # What training computed in.
    precision: Text | None = None
    # Seconds since 1970.
    finished_at: Number = dataclasses.field(default_factory=time.time)

    @property
    def disqualified(self) -> str | None:
        """Why the model cannot win whatever its scores, in words that follow its name. None if it can."""
        return reason_to_disqualify(self.memorized, self.collapsed)

    def to_json(self) -> Any:
        reason = {"disqualified": self.disqualified}  # For readers. It follows from the fields.
        return {"format_version": FORMAT_VERSION, **dataclasses.asdict(self), **reason}

    def write(self, path: Path) -> None:
        write_json(path, self.to_json())

    @classmethod
    def from_json(cls, stored: Any, source: Path) -> "Result":
        """Check a result of any release so far. Keys that this one does not know are ignored."""
        if not isinstance(stored, dict):
            raise UserError(f"{source} is not a result file: it should hold one JSON object.")
        check_format_version(stored.get("format_version"), FORMAT_VERSION, source)
        present = {key: value for key, value in stored.items() if value is not None}
        return validated(upgrade_result(present, source), cls, source)

    @classmethod
    def read(cls, path: Path) -> "Result":
        return cls.from_json(read_json(path, max_bytes=2**26, own=True), path)
