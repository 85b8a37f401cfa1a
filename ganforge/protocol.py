"""How a score was measured. Two scores are comparable exactly when their protocols are equal."""

import dataclasses
from collections.abc import Mapping
from typing import Any

# SHA-256 of each extractor's published weights file.
OFFICIAL_WEIGHTS = {
    "inception": "6726825d0af5f729cebd5821db510b11b1cfad8faad88a03f1befd49fb9129b2",
    "resnet18": "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
    "dinov2": "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
}
# Stands for the hash where an extractor has no weights.
NO_WEIGHTS = "none"

# Each metric's name on the standard Inception, and on any other network.
_NAMES = {
    "fid": ("FID", "FD"),
    "is": ("IS", "IS"),
    "kid": ("KID", "KD"),
    "precision": ("precision", "precision"),
    "recall": ("recall", "recall"),
    "class_fid": ("class FID", "class FD"),
}


@dataclasses.dataclass(frozen=True)
class AnyProtocol:
    """Says how a task's scores were measured, and what they are called."""

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def label(self, metric: str = "fid") -> str:
        raise NotImplementedError

    def counted(self, metric: str = "fid", value: str = "") -> str:
        """The label and any `value`, as people are shown them: `FID 12.3 (n=500)`."""
        return " ".join(filter(None, (self.label(metric), value, self.count_note(metric))))

    def count_note(self, metric: str = "fid") -> str:
        """Say how many images a score came from, if its value depends on that."""
        return ""

    def describe(self) -> str:
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class Protocol(AnyProtocol):
    """Says how images were scored, by content alone: moving or renaming files changes nothing.

    `weights` is the SHA-256 of the weights file, and `reference` the fingerprint of the reference
    images. Statistics that do not say where they came from are not `verified`: `reference` is then
    the hash of their numbers, and `num_reference` is unknown.

    `labels` is set only for a conditional generator. It is the fingerprint of the reference's labels, or
    where that has none, of those that the generator trained on.

    `background` is set only for RGBA images. It is the colour that the extractor saw behind them.

    `judges` are the protocols that score the same images beside this one, and are no part of it.
    Among a set of scores, theirs have the judge's `network` in front, as in `dinov2@56/fid`.
    """

    extractor: str
    weights: str
    extractor_size: int
    resize: str
    reference: str
    num_reference: int | None
    num_generated: int
    verified: bool = True
    labels: str | None = None
    background: str | None = None
    judges: "tuple[Protocol, ...]" = dataclasses.field(default=(), compare=False)

    def to_dict(self) -> dict[str, Any]:
        left_out = ["judges", *(name for name in ("labels", "background") if getattr(self, name) is None)]
        return {name: value for name, value in vars(self).items() if name not in left_out}

    @property
    def network(self) -> str:
        """Name the extractor, as in `resnet18@64`. Weights other than the published ones go by their hash."""
        if self.weights == NO_WEIGHTS:
            return self.extractor
        official = self.weights == OFFICIAL_WEIGHTS.get(self.extractor)
        return f"{self.extractor}{'' if official else '-' + self.weights[:8]}@{self.extractor_size}"

    def label(self, metric: str = "fid") -> str:
        """The metric's name. "FID", "IS" and "KID" are kept for the network that defines them."""
        kind, _, qualifier = (metric, "", "") if metric in _NAMES else metric.partition("_")
        standard, other = _NAMES.get(kind, (kind, kind))
        name = standard if self.network == "inception@299" else f"{other}-{self.network}"
        return f"{name} {qualifier}".rstrip()

    def count_note(self, metric: str = "fid") -> str:
        """Few images on either side raise a Fréchet distance, so the real ones are counted if fewer."""
        if "fid" not in metric.split("_"):
            return ""
        fewer = self.num_reference and self.num_reference < self.num_generated
        return f"(n={self.num_generated:,}{f', {self.num_reference:,} real' if fewer else ''})"

    def describe(self) -> str:
        text = f"{self.network}, {self.resize} resize, {self.num_generated:,} generated images"
        if not self.verified:
            text += f" against unverified statistics ({self.reference[:8]})"
        elif self.num_reference:
            text += f" against {self.num_reference:,} reference images ({self.reference[:8]})"
        if self.background:
            text += f", RGBA over {self.background}"
        if self.labels:
            text += f", conditional on classes ({self.labels[:8]})"
        judges = ", ".join(judge.network for judge in self.judges)
        return f"{text}; also judged by {judges}" if judges else text


def scores_of(judge: Protocol | None, scores: Mapping[str, float]) -> dict[str, float]:
    """Pick out a judge's scores, or with None the primary extractor's, under the metrics' own names."""
    keys = {key: key.rpartition("/") for key in scores}
    wanted = judge.network if judge else ""
    return {metric: scores[key] for key, (network, _, metric) in keys.items() if network == wanted}
