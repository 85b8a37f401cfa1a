"""Scoring generated images against one reference, under the primary extractor and any judges."""

import dataclasses
import functools
from collections.abc import Collection
from pathlib import Path

import numpy as np
import torch

from ganforge.config.groups.scoring import ScoreSettings
from ganforge.console import log
from ganforge.data.images import ImageSet
from ganforge.errors import UserError, suggestion
from ganforge.files import expanded
from ganforge.metrics.cache import statistics_of
from ganforge.metrics.class_distance import Classes, check_generated, class_distances, scored_classes
from ganforge.metrics.extractors import NETWORKS, load_extractor
from ganforge.metrics.features import FeatureAccumulator, FeatureSummary, summarize_each
from ganforge.metrics.frechet import frechet_distance
from ganforge.metrics.generated import Draw, draw_stored
from ganforge.metrics.isolation import isolated
from ganforge.metrics.judges import judge_settings
from ganforge.metrics.kid import kernel_distance
from ganforge.metrics.precision_recall import NEIGHBOURS, density_coverage, distinct, precision_recall
from ganforge.metrics.reference import images_in, reference_statistics
from ganforge.metrics.statistics import Statistics
from ganforge.protocol import Protocol
from ganforge.world import World

METRIC_NAMES = ("fid", "is", "kid", "pr", "dc", "class_fid")


def wanted_metrics(settings: ScoreSettings) -> tuple[str, ...]:
    """The metrics that `--metrics` names, in a fixed order."""
    has_classifier = NETWORKS[settings.feature_extractor].has_classifier
    if settings.metrics is None:
        return ("fid", "is") if has_classifier else ("fid",)
    names = settings.metrics.lower().replace(",", " ").split()
    if names == ["none"]:
        return ()
    for name in names or [""]:
        if name not in METRIC_NAMES:
            raise UserError(
                f"--metrics takes a comma list of {', '.join(METRIC_NAMES)}, or none alone; "
                f"not {settings.metrics!r}.{suggestion(name, METRIC_NAMES)}"
            )
    if "is" in names and not has_classifier:
        raise UserError(
            f"The Inception Score needs a classifier, and {settings.feature_extractor} has none. "
            "Remove is from --metrics, or choose another --feature_extractor."
        )
    return tuple(name for name in METRIC_NAMES if name in names)


def needs_reference(metrics: Collection[str]) -> bool:
    """Say whether any metric needs real images. Only the Inception Score does not."""
    return any(name != "is" for name in metrics)


class Scorer:
    """Scores generated images. It loads all that it needs at once, so that a failure comes before training.

    `reference` is the real images, a statistics file, or None where `needs_reference` is false. Every
    rank of `world` builds one, and every rank calls `score`. `classes` are those of the images that will be
    scored, where the generator is conditional. RGBA images need a `background`.
    """

    def __init__(
        self,
        settings: ScoreSettings,
        reference: ImageSet | Path | None,
        world: World = World(),
        classes: Classes | None = None,
        background: str | None = None,
    ) -> None:
        judges = judge_settings(settings)
        others = [own for own in judges if own != settings]
        images = _images_for_judges(reference, world) if others else None
        made = {settings: _ExtractorScorer(settings, reference, classes, world, background)}
        made |= {own: _ExtractorScorer(own, images, classes, world, background) for own in others}
        self._comparisons, self._judges = list(made.values()), [made[own] for own in judges]
        self.extractor = made[settings].extractor
        self.protocol = dataclasses.replace(
            made[settings].protocol, judges=tuple(judge.protocol for judge in self._judges)
        )
        self.classes, self._batch_size, self.world = classes, settings.eval_batch_size, world

    def score(self, draw: Draw) -> dict[str, float]:
        """Score images 0 to `num_eval_imgs - 1`. Raises `Diverged` on all ranks if `draw` does on one.

        The primary extractor's scores come first, as `fid`, and then the judges', as `dinov2@56/fid`.
        `split_per_class` takes out the distances of single classes.
        """
        return self._score(draw, self.classes)

    def score_images(self, images: ImageSet) -> dict[str, float]:
        """Score `num_eval_imgs` real images as if they were generated: what a perfect generator would get."""
        count = self.protocol.num_generated
        if len(images) < count:
            raise UserError(f"{images.name} has {len(images):,} images, and the protocol scores {count:,}.")
        classes = Classes.of(images, count)
        if classes:
            check_generated(classes, self._comparisons[0].real_classes)
        return self._score(draw_stored(images.pixels, count), classes)

    def _score(self, draw: Draw, classes: Classes | None) -> dict[str, float]:
        count, comparisons = self.protocol.num_generated, self._comparisons
        accumulators = [FeatureAccumulator(each.extractor, each.metrics, count) for each in comparisons]
        summaries = summarize_each(accumulators, draw, count, self._batch_size, self.world)
        scores = self.world.on_main(
            lambda: [each.scores(found, classes) for each, found in zip(comparisons, summaries, strict=True)]
        )
        return scores[0] | {
            f"{judge.protocol.network}/{metric}": value
            for judge in self._judges
            for metric, value in scores[comparisons.index(judge)].items()
        }


def _images_for_judges(reference: ImageSet | Path | None, world: World) -> ImageSet | None:
    if not isinstance(reference, Path):
        return reference
    if (images := images_in(reference, world)) is None:
        raise UserError(
            f"--judges need the real images, and {reference} holds one extractor's statistics. "
            "Give the images as --reference and that file as --fid_stat, or give --judges none."
        )
    return images


class _ExtractorScorer:
    """Compares generated images with the reference under one extractor."""

    def __init__(
        self,
        settings: ScoreSettings,
        reference: ImageSet | Path | None,
        classes: Classes | None,
        world: World,
        background: str | None,
    ) -> None:
        self.metrics = wanted_metrics(settings)
        real = Classes.of(reference) if isinstance(reference, ImageSet) else None
        self.real_classes = _classes_to_score(classes, real) if "class_fid" in self.metrics else {}
        if classes:
            check_generated(classes, self.real_classes)
        self.extractor = world.on_all(lambda: load_extractor(settings, world.device, background))
        self.protocol = Protocol(
            **self.extractor.identity, reference="none", num_reference=0, num_generated=settings.num_eval_imgs
        )
        if classes:
            labels = reference.labels_fingerprint if isinstance(reference, ImageSet) else None
            self.protocol = dataclasses.replace(self.protocol, labels=labels or classes.fingerprint)
        self._reference: Statistics | None = None
        self._labelled: torch.Tensor | None = None
        # The numbers of the reference's images that count as neighbours.
        self._distinct = torch.arange(0)
        if reference is not None and needs_reference(self.metrics):
            unlabelled = [metric for metric in self.metrics if metric != "class_fid"]
            if isinstance(reference, ImageSet) and self.real_classes:
                # Labels belong to the images' own features, whatever file the other metrics go by.
                folder = expanded(settings.stats_dir)
                self._labelled = statistics_of(
                    reference, self.extractor, self.metrics, folder, world
                ).features
            self._reference = reference_statistics(settings, reference, self.extractor, unlabelled, world)
            known = self._reference.provenance
            self.protocol = dataclasses.replace(
                self.protocol,
                reference=self._reference.fingerprint,
                num_reference=known.count if known else None,
                verified=known is not None,
            )
            if (features := self._reference.features) is not None and NEIGHBOURS.keys() & self.metrics:
                self._distinct = world.on_main(lambda: _without_repeats(features, world.device))
            self._check(self._reference)

    def _check(self, reference: Statistics) -> None:
        count = self.protocol.num_generated
        listed = min(count, len(self._distinct))
        for metric, names in (("pr", "Precision and recall"), ("dc", "Density and coverage")):
            if metric in self.metrics and listed <= NEIGHBOURS[metric]:
                raise UserError(
                    f"{names} need over {NEIGHBOURS[metric]} images on each side, not {listed}. "
                    "Repeats of a real image count once."
                )
        if reference.gaussian.is_point:
            log.warning(
                f"The reference images all look the same to {self.protocol.network}, so its scores only "
                "measure the distance from that one picture. Check that they are the right images."
            )
        fewest = min(count, self.protocol.num_reference or count)
        if "fid" in self.metrics and fewest < self.extractor.network.width:
            _warn_of_few_images(fewest, self.extractor.network.width)

    def scores(self, generated: FeatureSummary, classes: Classes | None) -> dict[str, float]:
        reference, device = self._reference, self.extractor.device
        if reference is None:
            return generated.inception_score
        scores = {}
        with isolated(device):
            if "fid" in self.metrics:
                scores["fid"] = frechet_distance(generated.gaussian, reference.gaussian, device)
            scores |= generated.inception_score
            if generated.features is not None and reference.features is not None:
                if "kid" in self.metrics:
                    scores |= kernel_distance(generated.features, reference.features)
                for metric, measure in (("pr", precision_recall), ("dc", density_coverage)):
                    if metric in self.metrics:
                        real = reference.features[self._distinct]
                        scores |= measure(generated.features.to(device), real.to(device))
            if classes and generated.features is not None and self._labelled is not None:
                scores |= class_distances(generated.features, classes, self._labelled, self.real_classes)
        return scores


def _without_repeats(features: torch.Tensor, device: torch.device) -> torch.Tensor:
    with isolated(device):
        kept = distinct(features.to(device))
    if repeats := len(features) - len(kept):
        log.info(
            f"{repeats:,} of the {len(features):,} reference images are repeats of others. "
            "Each image counts once in precision, recall, density and coverage."
        )
    return kept


def _classes_to_score(generated: Classes | None, real: Classes | None) -> dict[str, np.ndarray]:
    if generated is None:
        raise UserError(
            "--metrics class_fid needs a generator with classes. "
            "Train with --conditional, or leave class_fid out."
        )
    if real is None:
        raise UserError(
            "--metrics class_fid needs the real images with their labels, which statistics do not keep. "
            "Give the images as --reference."
        )
    return scored_classes(real)


@functools.cache  # Once in a process, however many scorers it builds.
def _warn_of_few_images(count: int, width: int) -> None:
    log.warning(
        "Only %d images for %d features: with so few samples the Fréchet distance is biased upwards. "
        "Compare it only with scores from the same counts.",
        count,
        width,
    )
