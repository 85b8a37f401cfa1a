"""Choosing the statistics that generated images are compared with, and refusing the wrong ones."""

import dataclasses
from collections.abc import Collection, Sequence
from pathlib import Path

from ganforge.config.groups.scoring import ScoreSettings
from ganforge.console import log
from ganforge.data.images import ImageSet
from ganforge.data.sources import open_images
from ganforge.errors import UserError
from ganforge.files import expanded
from ganforge.metrics.cache import statistics_of
from ganforge.metrics.extractors import Extractor
from ganforge.metrics.features import needs_features, summarize
from ganforge.metrics.generated import draw_stored
from ganforge.metrics.statistics import Statistics, holds_images_too, read_shape, read_statistics
from ganforge.world import World

# The files that AutoGAN and TransGAN expect in fid_stat/, with the data set and C×H×W they describe.
UPSTREAM_FILES = {
    "fid_stats_cifar10_train.npz": ("cifar10", [3, 32, 32]),
    "stl10_train_unlabeled_fid_stats_48.npz": ("stl10", [3, 48, 48]),
}

_PROBE_IMAGES = 128
_MAX_MEAN_SHIFT = 0.05


def reference_statistics(
    settings: ScoreSettings,
    reference: ImageSet | Path,
    extractor: Extractor,
    metrics: Collection[str],
    world: World,
) -> Statistics:
    images = None if isinstance(reference, Path) else reference
    folder = expanded(settings.stats_dir)
    if settings.fid_stat:
        path = expanded(settings.fid_stat)
    elif isinstance(reference, Path):
        path = reference
    elif upstream := world.on_main(
        lambda: upstream_file(settings, reference.name, reference.pixels.shape[1:], metrics)
    ):
        path = upstream
    else:
        return statistics_of(reference, extractor, metrics, folder, world)

    statistics = world.on_main(lambda: _checked(path, images, extractor, needs_features(metrics)))
    if needs_features(metrics) and statistics.features is None:
        if images is not None and images.fingerprint == statistics.fingerprint:
            return statistics_of(images, extractor, metrics, folder, world)
        if (own := images_in(path, world)) is not None:
            # The file's mean and covariance still stand: ADM's describe more images than it holds.
            features = statistics_of(own, extractor, metrics, folder, world).features
            return dataclasses.replace(statistics, features=features)
        raise UserError(
            f"kid, pr and dc need each reference image's features, and {path} has only their mean and "
            "covariance. Give the images themselves, or a file from: ganforge stats --metrics kid,pr"
        )
    return statistics


def images_in(path: Path, world: World) -> ImageSet | None:
    """Open the images that a file keeps beside its statistics, as ADM's do."""
    return world.on_all(lambda: open_images(path) if holds_images_too(path) else None)


def upstream_file(
    settings: ScoreSettings, dataset: str, shape: Sequence[int], metrics: Collection[str]
) -> Path | None:
    """The published statistics of a data set at C×H×W `shape`, if they are present and will serve."""
    standard = settings.feature_extractor == "inception" and settings.extractor_size in (None, 299)
    for name, described in UPSTREAM_FILES.items():
        path = expanded(settings.stats_dir) / name
        if (
            standard
            and not needs_features(metrics)
            and described == (dataset, list(shape))
            and path.is_file()
        ):
            log.info("Using the reference statistics in %s.", path)
            return path
    return None


def described_shape(path: Path) -> list[int] | None:
    """The C×H×W of the images behind a statistics file, where that is known."""
    return read_shape(path) or UPSTREAM_FILES.get(path.name, (None, None))[1]


def _checked(path: Path, images: ImageSet | None, extractor: Extractor, with_features: bool) -> Statistics:
    statistics = read_statistics(path, with_features)
    _check_extractor(statistics, path, extractor)
    if images is not None:
        _check_images(statistics, path, images, extractor)
    if statistics.provenance is None:
        log.warning("%s does not say which network or images it came from: scores are unverified.", path)
    return statistics


def _check_extractor(statistics: Statistics, path: Path, extractor: Extractor) -> None:
    fix = "Use the extractor that made it, or write new statistics with ganforge stats."
    width = len(statistics.gaussian.mean)
    if width != extractor.network.width:
        raise UserError(
            f"{path} holds statistics of {width} features, and --feature_extractor {extractor.name} "
            f"gives {extractor.network.width}. {fix}"
        )
    if statistics.provenance:
        for name, value in ({"background": None} | extractor.identity).items():
            if (stored := statistics.provenance.extractor.get(name)) != value:
                raise UserError(f"{path} was made with {name} {stored!s:.20}, not {value!s:.20}. {fix}")


def _check_images(statistics: Statistics, path: Path, images: ImageSet, extractor: Extractor) -> None:
    """Refuse a file that is known to describe other data. Another split of the same data passes."""
    shape = list(images.pixels.shape[1:])
    if statistics.provenance:
        name, its_shape = statistics.provenance.name, statistics.provenance.shape
        same = statistics.fingerprint == images.fingerprint
    elif path.name in UPSTREAM_FILES:
        name, its_shape = UPSTREAM_FILES[path.name]
        same = (name, its_shape) == (images.name, shape)
    else:
        return
    if same:
        return
    if its_shape[1:] != shape[1:] or _mean_shift(statistics, images, extractor) > _MAX_MEAN_SHIFT:
        raise UserError(
            f"{path} describes {name} at {its_shape[2]}×{its_shape[1]}, which is other data than "
            f"{images.name} at {shape[2]}×{shape[1]}. Leave out --fid_stat to compute the right statistics."
        )
    log.warning("%s describes %s, not exactly these images. Scores are against that file.", path, name)


def _mean_shift(statistics: Statistics, images: ImageSet, extractor: Extractor) -> float:
    """The squared distance between the two means, beyond sampling noise, over the total variance."""
    count = min(_PROBE_IMAGES, len(images))
    mean = summarize(extractor, draw_stored(images.pixels, count), count, label="checking").gaussian.mean
    shift = (mean - statistics.gaussian.mean).square().sum() / statistics.gaussian.covariance.trace()
    noise = 1 / count + (1 / statistics.provenance.count if statistics.provenance else 0)
    return float(shift) - 2 * noise
