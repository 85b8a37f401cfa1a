"""A set of decoded images: what every source becomes, and all that training and scoring see."""

import dataclasses
import hashlib
import json
from collections.abc import Iterable

import numpy as np


@dataclasses.dataclass(frozen=True, eq=False)
class ImageSet:
    """Holds decoded images. `pixels` is uint8 N×C×H×W, usually a read-only memory map.

    `fingerprint` is a hash of the pixels, in order. `files` names each image, relative to its folder
    or archive, and is empty where the source has no names. A set that was opened with its classes has
    `labels`, each image's int64 class number, which counts into the names in `classes`.
    """

    name: str
    pixels: np.ndarray
    fingerprint: str
    files: tuple[str, ...] = ()
    labels: np.ndarray | None = None
    classes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.pixels)

    def spaced(self, count: int) -> np.ndarray:
        """Return up to `count` of the images, evenly spaced from the first to the last."""
        return self.pixels[np.linspace(0, len(self) - 1, min(count, len(self)), dtype=int)]

    @property
    def labels_fingerprint(self) -> str | None:
        """A hash of the classes' names and of each image's class, or None without labels."""
        if self.labels is None:
            return None
        return hashlib.sha256(
            json.dumps(self.classes).encode() + self.labels.astype("<i8").tobytes()
        ).hexdigest()[:16]

    @classmethod
    def from_pixels(cls, name: str, pixels: np.ndarray) -> "ImageSet":
        """Wrap uint8 N×C×H×W pixels that are already in memory."""
        return cls(name, pixels, fingerprint(pixels))


def fingerprint(images: Iterable[np.ndarray]) -> str:
    """A hash of the shapes and values of uint8 C×H×W images, in order."""
    digest = hashlib.sha256()
    for image in images:
        digest.update(str(image.shape).encode() + image.tobytes())
    return digest.hexdigest()[:16]
