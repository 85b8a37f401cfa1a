"""The one pass over a set of images that every metric is computed from, shared among the ranks."""

import dataclasses
from collections.abc import Collection, Sequence

import torch

from ganforge.console import progress
from ganforge.metrics.extractors import Extractor
from ganforge.metrics.frechet import Gaussian, Moments
from ganforge.metrics.generated import Draw, in_batches
from ganforge.metrics.inception_score import InceptionScore
from ganforge.metrics.isolation import isolated
from ganforge.world import World


@dataclasses.dataclass(frozen=True)
class FeatureSummary:
    """What is kept of the images. `features` (N×D, on the CPU) is None unless a metric needs it."""

    gaussian: Gaussian
    inception_score: dict[str, float]
    features: torch.Tensor | None


def needs_features(metrics: Collection[str]) -> bool:
    """Whether a metric compares images one by one, so that a mean and covariance will not do."""
    return not {"kid", "pr", "dc", "class_fid"}.isdisjoint(metrics)


class FeatureAccumulator:
    """Collects, a batch at a time, what `metrics` need of `count` images under one extractor."""

    def __init__(self, extractor: Extractor, metrics: Collection[str], count: int) -> None:
        self.extractor, self._count = extractor, count
        width, classifier = extractor.network.width, extractor.network.classifier
        self._moments = Moments(width, extractor.device)
        self._score = (
            InceptionScore(count, classifier.out_features) if classifier and "is" in metrics else None
        )
        # Each rank fills its own rows, so the sum over the ranks is the whole.
        self._kept = torch.zeros(count, width) if needs_features(metrics) else None

    def add(self, indices: range, images: torch.Tensor) -> None:
        features = self.extractor(images)
        self._moments.add(features)
        if self._score and (classifier := self.extractor.network.classifier):
            self._score.add(indices, classifier(features))
        if self._kept is not None:
            self._kept[indices.start : indices.stop] = features

    def summary(self, world: World) -> FeatureSummary:
        return FeatureSummary(
            self._moments.gaussian(self._count, world),
            self._score.result(world) if self._score else {},
            None if self._kept is None else world.sum(self._kept),
        )


def summarize_each(
    accumulators: Sequence[FeatureAccumulator],
    draw: Draw,
    count: int,
    batch_size: int,
    world: World,
    label: str = "scoring",
) -> list[FeatureSummary]:
    """Draw images 0 to `count - 1` once for all. Every rank calls this, and gets the same answer."""
    mine = world.share(count)

    def extract() -> None:
        with isolated(accumulators[0].extractor.device, seed=world.rank), progress(label, len(mine)) as bar:
            for indices in in_batches(mine, batch_size):
                images = draw(indices)
                for each in accumulators:
                    each.add(indices, images)
                bar.advance(len(indices))

    world.on_all(extract)
    return [each.summary(world) for each in accumulators]


def summarize(
    extractor: Extractor,
    draw: Draw,
    count: int,
    *,
    metrics: Collection[str] = (),
    world: World = World(),
    label: str = "scoring",
) -> FeatureSummary:
    """Summarise images 0 to `count - 1` under one extractor."""
    return summarize_each([FeatureAccumulator(extractor, metrics, count)], draw, count, 100, world, label)[0]
