"""How captions were scored, and the reading of either kind of protocol."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from ganforge.errors import UserError
from ganforge.metrics.protocol import Protocol


@dataclasses.dataclass(frozen=True)
class CaptionProtocol:
    """`references` is a hash of the scored images' captions. The encoder is the model's, so it is absent."""

    references: str
    num_images: int
    held_out: bool

    def to_dict(self) -> dict[str, Any]:
        return {"task": "caption", **dataclasses.asdict(self)}

    def label(self, metric: str = "bleu") -> str:
        return "BLEU" if metric == "bleu" else metric

    def describe(self) -> str:
        images = "held-out images" if self.held_out else "training images, which shows fit alone"
        return (
            f"corpus BLEU-4 (sacreBLEU; lower case, no punctuation) of one greedy caption for each of "
            f"{self.num_images:,} {images} ({self.references[:8]})"
        )


AnyProtocol = Protocol | CaptionProtocol


def read_protocol(stored: Mapping[str, Any]) -> AnyProtocol:
    if stored.get("task") != "caption":
        return Protocol.from_dict(stored)
    fields = dataclasses.fields(CaptionProtocol)
    if wrong := [field.name for field in fields if type(stored.get(field.name)) is not field.type]:
        raise UserError(f"The protocol's {wrong[0]} is missing or of the wrong type.")
    return CaptionProtocol(**{field.name: stored[field.name] for field in fields})
