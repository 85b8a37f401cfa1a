"""The FID between two sets of CIFAR-10 images, beside the figure that torch-fidelity's own tests expect.

python -m benchmarks.published_fid cifar10-fidelity-5000.npz [--extractor_weights FILE] [--device cuda]

The file holds `train` and `test`, the 5,000 lossless images of each split that those tests use, as uint8
N×32×32×3. It takes about 20 minutes of one core. Features are kept in `--scratch` until the end, so the
same command continues after an interruption. The exit status is 0 if the figures agree.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import torch

from benchmarks import timing
from ganforge.config.groups.scoring import ScoreSettings
from ganforge.data.images import ImageSet
from ganforge.files import atomic_write, cache_dir, digest
from ganforge.metrics.extractors import Extractor, load_extractor
from ganforge.metrics.features import summarize
from ganforge.metrics.frechet import Gaussian, Moments, frechet_distance
from ganforge.metrics.generated import draw_stored
from ganforge.metrics.kid import kernel_distance
from ganforge.world import World

PUBLISHED = {"fid": 10.32333, "kid": -2.907863e-05}
# The features are float32, so their rounding moves the last of those digits.
TOLERANCE = {"fid": 1e-4, "kid": 1e-7}
_IMAGES_IN_A_FILE = 100


def _features(extractor: Extractor, pixels: np.ndarray, scratch: Path, kept: set[Path]) -> torch.Tensor:
    """Return the features of N×C×H×W images, and add the files that hold them to `kept`."""
    parts = []
    for start in range(0, len(pixels), _IMAGES_IN_A_FILE):
        part = ImageSet.from_pixels("part", pixels[start : start + _IMAGES_IN_A_FILE])
        kept.add(path := scratch / f"{digest(extractor.identity | {'images': part.fingerprint})}.npy")
        if not path.is_file():
            found = summarize(extractor, draw_stored(part.pixels), len(part), metrics=["kid"]).features
            with atomic_write(path) as file:
                np.save(file, np.asarray(found))
            print(f"{start + len(part):,} of {len(pixels):,} images", file=sys.stderr, flush=True)
        parts.append(torch.from_numpy(np.load(path)))
    return torch.cat(parts)


def _gaussian(features: torch.Tensor, device: torch.device) -> Gaussian:
    moments = Moments(features.shape[1], device)
    moments.add(features)
    return moments.gaussian(len(features), World())


def scores(images: Path, extractor: Extractor, scratch: Path) -> dict[str, float]:
    """Return the FID and the KID between the file's two splits."""
    kept: set[Path] = set()
    with np.load(images) as splits:
        train, test = (
            _features(extractor, splits[name].transpose(0, 3, 1, 2), scratch, kept)
            for name in ("train", "test")
        )
    device = extractor.device
    fid = frechet_distance(_gaussian(train, device), _gaussian(test, device), device)
    found = {"fid": fid, "kid": kernel_distance(train, test)["kid"]}
    # Left there, they would hide a later change to the extractor.
    for path in kept:
        path.unlink()
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="the .npz file")
    parser.add_argument("--extractor_weights", help="Inception's weights, in place of the download")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--scratch", type=Path, default=cache_dir() / "published_fid", help="a folder")
    flags = parser.parse_args()
    extractor = load_extractor(ScoreSettings(extractor_weights=flags.extractor_weights), flags.device)
    found = scores(flags.images, extractor, flags.scratch)
    print(timing.machine(flags.device))
    for name, published in PUBLISHED.items():
        print(f"{name.upper()} {found[name]:.9g}, against the published {published:.7g}")
    return int(not all(abs(found[name] - PUBLISHED[name]) <= TOLERANCE[name] for name in PUBLISHED))


if __name__ == "__main__":
    sys.exit(main())
