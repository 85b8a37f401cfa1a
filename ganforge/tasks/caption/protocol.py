"""Records how captions were scored."""

import dataclasses
from typing import Any

from ganforge.protocol import AnyProtocol


@dataclasses.dataclass(frozen=True)
class CaptionProtocol(AnyProtocol):
    """Names the scored images by a hash of their captions. The encoder is the model's, so it is absent."""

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
