"""Scores real images as if they were generated: the floor, which a perfect generator would reach."""

import contextlib
import dataclasses
import functools
from typing import Any

import numpy as np

from ganforge import clock
from ganforge.config.spec import Spec
from ganforge.console import quiet
from ganforge.data.images import ImageSet
from ganforge.data.sources import dataset_source, open_dataset, open_images, style_of
from ganforge.data.splits import HELD_OUT
from ganforge.errors import UserError
from ganforge.metrics.memorization import check_held_out
from ganforge.metrics.scorer import Scorer, wanted_metrics
from ganforge.world import World

# Splitting copies the images, so it takes no more than this of them.
_MOST_SPLIT_BYTES = 2**29


def open_held_out(spec: Spec, source: str | None) -> ImageSet | None:
    """Open `--held_out`, or else the data's own test split if it has one that is not trained on."""
    data = spec.data
    read = functools.partial(
        open_images,
        size=data.img_size,
        channels=data.channels,
        style=style_of(data),
        root=data.data_path,
        skip_bad=data.skip_bad_images,
        workers=data.num_workers,
    )
    with quiet():
        training = open_dataset(data)
    if source is not None:
        check_held_out(held_out := read(source, split=HELD_OUT), training)
        return held_out
    for split in ("test", "val"):
        with contextlib.suppress(UserError), quiet():
            check_held_out(held_out := read(dataset_source(data), split=split), training)
            return held_out
    return None


def score_floor(spec: Spec, held_out: ImageSet | None, world: World) -> dict[str, Any]:
    """Return the `scores`, judges' included, a `note` on which images they are of, and their `seconds`."""
    wanted = spec.scoring.num_eval_imgs
    if not (metrics := [name for name in wanted_metrics(spec.scoring) if name != "class_fid"]):
        raise UserError("It is not measured for each class.")
    settings = dataclasses.replace(spec.scoring, metrics=",".join(metrics))
    reference = open_dataset(spec.data)
    if held_out is None:
        held_out, reference = _split(reference, wanted)
        settings = dataclasses.replace(settings, fid_stat=None)
        note = f"{len(held_out):,} training images against {len(reference):,} others, so an estimate"
    elif len(held_out) < wanted:
        note = f"only {len(held_out):,} held-out images, so an estimate"
    else:
        note = "held out"
    settings = dataclasses.replace(settings, num_eval_imgs=min(wanted, len(held_out)))
    if min(settings.num_eval_imgs, len(reference)) < 2:
        raise UserError("There are too few real images.")
    with quiet(warnings_too=True):
        scorer, started = (
            Scorer(settings, reference, world, background=spec.data.scoring_background),
            clock.now(),
        )
        scores = scorer.score_images(held_out)
    return {"scores": scores, "note": f"the floor: {note}", "seconds": clock.now() - started}


def _split(images: ImageSet, wanted: int) -> tuple[ImageSet, ImageSet]:
    """Draw up to half of the images, and return them and the others."""
    order = np.random.default_rng(0).permutation(len(images))[: _MOST_SPLIT_BYTES // images.pixels[0].nbytes]
    drawn, others = (
        ImageSet.from_pixels(f"{images.name}-part", images.pixels[np.sort(rows)])
        for rows in np.split(order, [min(wanted, len(order) // 2)])
    )
    return drawn, others
