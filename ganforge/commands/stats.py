"""`ganforge stats`: reference statistics that other FID tools can read too."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ganforge.config.groups.data import DataSettings
from ganforge.config.resolve import explicit, resolve
from ganforge.data.finding.folders import matching_files, walk_files
from ganforge.data.images import ImageSet
from ganforge.data.sources import open_images, style_of
from ganforge.errors import UserError
from ganforge.file_kinds import IMAGE_SUFFIXES, is_pattern
from ganforge.files import expanded
from ganforge.marks import GRID, png_text
from ganforge.metrics.cache import statistics_of
from ganforge.metrics.extractors import load_extractor
from ganforge.metrics.scorer import wanted_metrics
from ganforge.outputs import check_out, named_files, output_kind
from ganforge.training.devices import pick_device


def stats(flags: Mapping[str, Any], *, reference: str, out: str, overwrite: bool = False) -> str:
    """Write the mean and covariance of the images' features, and with kid, pr or dc the features too."""
    spec, path = resolve(flags), expanded(out)
    metrics = wanted_metrics(spec.scoring)
    output_kind(out, [".npz"])
    check_out(out, "stats", [path], [expanded(reference), *named_files(flags)], overwrite)

    images = open_as_given(reference, spec.data, explicit(flags), spec.data.split)
    extractor = load_extractor(spec.scoring, pick_device(spec.machine), spec.data.scoring_background)
    statistics_of(images, extractor, metrics, expanded(spec.scoring.stats_dir)).write(path)
    return f"Wrote {out}"


def open_as_given(
    source: str | Path,
    settings: DataSettings,
    flags: Mapping[str, Any],
    split: str | None = None,
    labels: bool | str = False,
) -> ImageSet:
    """Images with their own size and channels, unless `flags` sets those."""
    if labels is True and (folder := _folder_of_samples(source)):
        return _with_drawn_classes(open_as_given(source, settings, flags, split), folder)
    return open_images(
        source,
        size=flags.get("img_size"),
        channels=flags.get("channels"),
        style=style_of(settings, accepts_samples=True),
        root=settings.data_path,
        split=split,
        skip_bad=settings.skip_bad_images,
        labels=labels,
        label_column=settings.label_column if labels else None,
        workers=settings.num_workers,
    )


def _folder_of_samples(source: str | Path) -> Path | None:
    """Return the folder, if `source` is one, or a pattern, of images that `ganforge sample` drew by class."""
    path = expanded(source)
    folder, names = matching_files(path) if is_pattern(path) else (path, walk_files(path))
    texts = (png_text(folder / name) for name in names if name.lower().endswith(IMAGE_SUFFIXES))
    singles = (text for text in texts if text.get("Title") != GRID)
    return folder if folder.is_dir() and "Class" in next(singles, {}) else None


def _with_drawn_classes(images: ImageSet, folder: Path) -> ImageSet:
    """Label each sample with the class in its own text, since a file's name cannot hold every class name."""
    drawn = [png_text(folder / name).get("Class") for name in images.files]
    if None in drawn:
        odd = folder / images.files[drawn.index(None)]
        raise UserError(f"{odd} has no class, unlike the samples beside it. Move it out.")
    numbers = {name: number for number, name in enumerate(dict.fromkeys(drawn))}
    labels = np.array([numbers[name] for name in drawn], np.int64)
    return dataclasses.replace(images, labels=labels, classes=tuple(map(str, numbers)))
