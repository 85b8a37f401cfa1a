"""Statistics of a set of images, computed once and kept under a name that derives from their content."""

import contextlib
import dataclasses
import hashlib
import json
from collections.abc import Collection
from pathlib import Path

from ganforge.console import log
from ganforge.data.cache import wait_for_lock
from ganforge.data.images import ImageSet
from ganforge.errors import UserError
from ganforge.metrics.extractors import Extractor
from ganforge.metrics.features import needs_features, summarize
from ganforge.metrics.generated import draw_stored
from ganforge.metrics.statistics import Provenance, Statistics, read_statistics
from ganforge.world import World

_DRY_RUN_IMAGES = 32


def statistics_of(
    images: ImageSet, extractor: Extractor, metrics: Collection[str], folder: Path, world: World = World()
) -> Statistics:
    """All ranks share the work. The main rank alone touches `folder`, which other nodes may not see."""
    count = len(images)
    if count < 2:
        raise UserError(f"Statistics need at least 2 images, and {images.name} has {count}.")
    shape = list(images.pixels.shape[1:])
    provenance = Provenance(extractor.identity, images.name, images.fingerprint, count, shape)
    key = hashlib.sha256(json.dumps([extractor.identity, images.fingerprint]).encode()).hexdigest()
    path = folder / f"{extractor.name}-{extractor.size}-{key[:16]}.npz"

    def compute(count: int) -> Statistics:
        draw, kept = draw_stored(images.pixels, count), set(metrics) - {"is"}
        summary = summarize(extractor, draw, count, metrics=kept, world=world, label="reference statistics")
        return Statistics(summary.gaussian, provenance, summary.features)

    if world.dry_run:  # A few images stand for all, which could take an hour.
        return compute(min(count, _DRY_RUN_IMAGES))

    with contextlib.ExitStack() as held:

        def look_up() -> Statistics | None:
            with contextlib.suppress(OSError):  # A read-only folder needs no lock.
                lock = path.with_name(f".{path.stem}.lock")
                held.enter_context(wait_for_lock(lock, "computing the same statistics"))
            return _read(path, provenance, needs_features(metrics))

        if found := world.on_main(look_up):
            return dataclasses.replace(found, provenance=provenance)

        log.info("Computing %s statistics of %s (%s images).", extractor.name, images.name, f"{count:,}")
        statistics = compute(count)
        if world.is_main:
            try:
                statistics.write(path)
            except UserError as error:
                log.warning("The statistics were not cached; choose another --stats_dir. %s", error)
        return statistics


def _read(path: Path, wanted: Provenance, with_features: bool) -> Statistics | None:
    if not path.is_file():
        return None
    try:
        found = read_statistics(path, with_features)
    except UserError:
        log.warning("%s cannot be read, so it is computed again.", path)
        return None
    if found.fingerprint != wanted.fingerprint or (with_features and found.features is None):
        return None
    return found
