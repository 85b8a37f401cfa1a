"""`ganforge stats`: reference statistics that other FID tools can read too."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ganforge.config.resolve import explicit, resolve
from ganforge.data.images import ImageSet
from ganforge.data.settings import DataSettings
from ganforge.data.sources import open_images, style_of
from ganforge.errors import UserError
from ganforge.files import expanded
from ganforge.metrics.cache import statistics_of
from ganforge.metrics.extractors import load_extractor
from ganforge.metrics.scorer import wanted_metrics
from ganforge.metrics.statistics import holds_images_too, holds_statistics
from ganforge.training.devices import pick_device


def write_statistics(flags: Mapping[str, Any], *, reference: str, out: str) -> dict[str, Any]:
    """Write the mean and covariance of the images' features, and with kid, pr or dc the features too."""
    spec, path = resolve(flags), expanded(out)
    metrics = wanted_metrics(spec.scoring)
    if path.suffix != ".npz":
        raise UserError(f"--out must end in .npz, which is how other tools know statistics; not {out}.")
    if path.exists() and (holds_images_too(path) or not holds_statistics(path)):
        raise UserError(f"{path} exists, and holds something other than statistics. Choose another --out.")

    images = open_as_given(reference, spec.data, explicit(flags))
    extractor = load_extractor(spec.scoring, pick_device(spec.machine))
    statistics_of(images, extractor, metrics, expanded(spec.scoring.stats_dir)).write(path)
    return {
        "out": str(path),
        **extractor.identity,
        "reference": images.fingerprint,
        "num_reference": len(images),
    }


def open_as_given(
    source: str | Path,
    settings: DataSettings,
    flags: Mapping[str, Any],
    split: str = "train",
    labels: bool | str = False,
) -> ImageSet:
    """Images with their own size and channels, unless `flags` sets those."""
    return open_images(
        source,
        size=flags.get("img_size"),
        channels=flags.get("channels"),
        style=style_of(settings, accepts_samples=True),
        root=settings.data_path,
        split=split,
        skip_bad=settings.skip_bad_images,
        labels=labels,
        workers=settings.num_workers,
    )
