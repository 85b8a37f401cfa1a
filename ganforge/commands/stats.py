"""`ganforge stats`: reference statistics that other FID tools can read too."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ganforge.config.resolve import resolve
from ganforge.config.settings import DataSettings
from ganforge.data.images import ImageSet
from ganforge.data.sources import open_images
from ganforge.errors import UserError
from ganforge.metrics.cache import statistics_of
from ganforge.metrics.extractors import load_extractor
from ganforge.metrics.scorer import wanted_metrics
from ganforge.metrics.statistics import holds_statistics
from ganforge.training.devices import pick_device


def write_statistics(given: Mapping[str, Any], *, reference: str, out: str) -> dict[str, Any]:
    """Write the mean and covariance of the images' features, and with kid or pr the features too."""
    settings, path = resolve(given), Path(out).expanduser()
    metrics = wanted_metrics(settings)
    if path.suffix != ".npz":
        raise UserError(f"--out must end in .npz, which is how other tools know statistics; not {out}.")
    if path.exists() and not holds_statistics(path):
        raise UserError(f"{path} exists and does not hold statistics. Choose another --out.")

    images = open_as_given(reference, settings, given)
    extractor = load_extractor(settings, pick_device(settings))
    statistics_of(images, extractor, metrics, Path(settings.stats_dir).expanduser()).write(path)
    return {
        "out": str(path),
        **extractor.identity,
        "reference": images.fingerprint,
        "num_reference": len(images),
    }


def open_as_given(source: str, settings: DataSettings, given: Mapping[str, Any]) -> ImageSet:
    """Images with their own size and channels, unless `given` sets those."""
    return open_images(
        source,
        size=given.get("img_size"),
        channels=given.get("channels"),
        root=settings.data_path,
        skip_bad=settings.skip_bad_images,
        workers=settings.num_workers,
    )
