"""Lists the scorings that a time budget chooses among, with what each costs."""

import importlib.util
from typing import Any, NamedTuple


class Scoring(NamedTuple):
    """Holds an extractor, its input's side, and the number of generated images that it scores."""

    extractor: str
    size: int
    images: int
    # For one image, and the seconds that loading the network takes.
    operations: float
    loading: float

    @property
    def is_installed(self) -> bool:
        return self.extractor != "dinov2" or bool(importlib.util.find_spec("transformers"))

    def seconds(self, images: int, speed: float) -> float:
        """Estimate the time for so many images, at `speed` operations a second."""
        return self.loading + images * self.operations / speed

    def settings(self) -> dict[str, Any]:
        return {
            "feature_extractor": self.extractor,
            "extractor_size": self.size,
            "num_eval_imgs": self.images,
        }


# The best comes first.
SCORINGS = (
    Scoring("dinov2", 224, 10000, 12e9, 10),
    Scoring("dinov2", 112, 5000, 2.9e9, 10),
    DINO_56 := Scoring("dinov2", 56, 1000, 0.75e9, 10),
    RESNET_64 := Scoring("resnet18", 64, 1000, 0.3e9, 1),
    RESNET_32 := Scoring("resnet18", 32, 1000, 0.08e9, 1),
)
