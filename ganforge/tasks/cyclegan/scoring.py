"""Scoring both directions under one protocol: translated images against the other domain's real ones."""

import dataclasses
import math
import statistics
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from ganforge.config.groups.scoring import ScoreSettings
from ganforge.data.images import ImageSet
from ganforge.errors import UserError
from ganforge.files import digest
from ganforge.metrics.generated import Draw, draw_stored, quantize
from ganforge.metrics.scorer import Scorer
from ganforge.protocol import Protocol
from ganforge.tasks.cyclegan.domains import DIRECTIONS
from ganforge.world import World


@torch.no_grad()
def translate_pixels(generator: nn.Module, pixels: Tensor) -> Tensor:
    """uint8 N×C×H×W to the same, on the device of a generator that is in eval mode."""
    return quantize(generator(pixels.to(next(generator.parameters()).device) / 127.5 - 1))


class TwoWayScorer:
    """Scores each domain's images, up to `num_eval_imgs`, translated into the other domain."""

    def __init__(self, settings: ScoreSettings, images: Mapping[str, ImageSet], world: World) -> None:
        if settings.fid_stat:
            raise UserError("--fid_stat describes one set of images, and CycleGAN has two. Leave it out.")
        self._scorers, self._sources = {}, {}
        for direction, (source, target) in DIRECTIONS.items():
            count = min(settings.num_eval_imgs, len(images[source]))
            self._sources[direction] = draw_stored(images[source].pixels, count)
            own = dataclasses.replace(settings, num_eval_imgs=count)
            self._scorers[direction] = Scorer(own, images[target], world)
        reference = digest([domain.fingerprint for domain in images.values()])
        self.protocol = _joined([scorer.protocol for scorer in self._scorers.values()], reference)

    def score(self, generators: Mapping[str, nn.Module]) -> dict[str, float]:
        """Each metric's mean over the directions, then its value in each, such as `fid_AtoB`."""
        found = {way: self._scorers[way].score(self._draw(way, generators[way])) for way in DIRECTIONS}
        means = {name: _of_mean(name, [scores[name] for scores in found.values()]) for name in found["AtoB"]}
        return means | {f"{name}_{way}": found[way][name] for name in means for way in DIRECTIONS}

    def _draw(self, direction: str, generator: nn.Module) -> Draw:
        return lambda indices: translate_pixels(generator, self._sources[direction](indices))


def _joined(ways: Sequence[Protocol], reference: str) -> Protocol:
    """Make one protocol of the two directions', and likewise for each judge."""
    judges = zip(*(way.judges for way in ways), strict=True)
    return dataclasses.replace(
        ways[0],
        reference=reference,
        num_reference=sum(way.num_reference or 0 for way in ways),
        num_generated=sum(way.num_generated for way in ways),
        judges=tuple(_joined(judge, reference) for judge in judges),
    )


def _of_mean(name: str, values: list[float]) -> float:
    """The mean, or for a `_std`, the deviation of that mean."""
    return math.hypot(*values) / len(values) if name.endswith("_std") else statistics.fmean(values)
