"""A set of decoded images: what every source becomes, and all that training and scoring see."""

import dataclasses
import hashlib

import numpy as np


@dataclasses.dataclass(frozen=True, eq=False)
class ImageSet:
    """`pixels` is uint8 N×C×H×W, read-only and usually memory-mapped.

    `fingerprint` is a hash of the pixels, in order. `files` names each image, relative to its folder
    or archive, and is empty where the source has no names.
    """

    name: str
    pixels: np.ndarray
    fingerprint: str
    files: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.pixels)

    @classmethod
    def from_pixels(cls, name: str, pixels: np.ndarray) -> "ImageSet":
        """Wrap uint8 N×C×H×W pixels that are already in memory."""
        return cls(name, pixels, fingerprint(pixels))


def fingerprint(pixels: np.ndarray) -> str:
    digest = hashlib.sha256(str(pixels.shape).encode())
    for image in pixels:
        digest.update(image.tobytes())
    return digest.hexdigest()[:16]
