"""How a score was measured. Two scores are comparable exactly when their protocols are equal."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from ganforge.errors import UserError

# SHA-256 of each extractor's published weights file.
OFFICIAL_WEIGHTS = {
    "inception": "6726825d0af5f729cebd5821db510b11b1cfad8faad88a03f1befd49fb9129b2",
    "resnet18": "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
    "dinov2": "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
}

# Each metric's name on the standard Inception, and on any other network.
_NAMES = {
    "fid": ("FID", "FD"),
    "is": ("IS", "IS"),
    "kid": ("KID", "KD"),
    "precision": ("precision", "precision"),
    "recall": ("recall", "recall"),
}


@dataclasses.dataclass(frozen=True)
class Protocol:
    """Content alone: no path or data set name, so that moving or renaming files changes nothing.

    `weights` is the SHA-256 of the weights file, and `reference` the fingerprint of the reference
    images. Statistics that do not say where they came from are not `verified`: `reference` is then
    the hash of their numbers, and `num_reference` is unknown.
    """

    extractor: str
    weights: str
    extractor_size: int
    resize: str
    reference: str
    num_reference: int | None
    num_generated: int
    verified: bool = True

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Protocol":
        if not isinstance(stored, Mapping):
            raise UserError(f"A protocol is a mapping, not {type(stored).__name__}.")
        fields = dataclasses.fields(cls)
        for field in fields:
            if field.name not in stored or not isinstance(stored[field.name], field.type):  # type: ignore[arg-type]
                raise UserError(f"The protocol's {field.name} is missing or of the wrong type.")
        return cls(**{field.name: stored[field.name] for field in fields})

    @property
    def network(self) -> str:
        """Such as `resnet18@64`. Weights other than the published ones are named by their hash."""
        official = self.weights == OFFICIAL_WEIGHTS.get(self.extractor)
        return f"{self.extractor}{'' if official else '-' + self.weights[:8]}@{self.extractor_size}"

    def label(self, metric: str = "fid") -> str:
        """The metric's name. "FID", "IS" and "KID" are kept for the network that defines them."""
        kind, _, qualifier = metric.partition("_")
        standard, other = _NAMES.get(kind, (kind, kind))
        name = standard if self.network == "inception@299" else f"{other}-{self.network}"
        return f"{name} {qualifier}".rstrip()

    def describe(self) -> str:
        text = f"{self.network}, {self.resize} resize, {self.num_generated:,} generated images"
        if not self.verified:
            return f"{text} against unverified statistics ({self.reference[:8]})"
        if self.num_reference:
            return f"{text} against {self.num_reference:,} reference images ({self.reference[:8]})"
        return text
