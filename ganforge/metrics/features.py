"""The one pass over a set of images that every metric is computed from, shared among the ranks."""

import dataclasses
from collections.abc import Collection

import torch

from ganforge.console import progress
from ganforge.metrics.extractors import Extractor
from ganforge.metrics.frechet import Gaussian, Moments
from ganforge.metrics.generated import Draw
from ganforge.metrics.inception_score import InceptionScore
from ganforge.metrics.isolation import isolated
from ganforge.world import World


@dataclasses.dataclass(frozen=True)
class Summary:
    """What is kept of the images. `features` (N×D, on the CPU) is None unless a metric needs it."""

    gaussian: Gaussian
    inception_score: dict[str, float]
    features: torch.Tensor | None


def needs_features(metrics: Collection[str]) -> bool:
    """Whether a metric compares images one by one, so that a mean and covariance will not do."""
    return "kid" in metrics or "pr" in metrics


def summarize(
    extractor: Extractor,
    draw: Draw,
    count: int,
    *,
    metrics: Collection[str] = (),
    batch_size: int = 100,
    world: World = World(),
    label: str = "scoring",
) -> Summary:
    """Summarise images 0 to `count - 1`. Every rank calls this, and gets the same answer."""
    mine = world.share(count)
    width, classifier = extractor.network.width, extractor.network.classifier
    moments = Moments(width, extractor.device)
    score = InceptionScore(count, classifier.out_features) if classifier and "is" in metrics else None
    # Each rank fills its own rows, so the sum over the ranks is the whole.
    kept = torch.zeros(count, width) if needs_features(metrics) else None

    def extract() -> None:
        with isolated(extractor.device, seed=world.rank), progress(label, len(mine)) as bar:
            for start in range(0, len(mine), batch_size):
                indices = mine[start : start + batch_size]
                features = extractor(draw(indices))
                moments.add(features)
                if score and classifier:
                    score.add(indices, classifier(features))
                if kept is not None:
                    kept[indices.start : indices.stop] = features
                bar.advance(len(indices))

    world.on_all(extract)
    return Summary(
        moments.gaussian(count, world),
        score.result(world) if score else {},
        None if kept is None else world.sum(kept),
    )
