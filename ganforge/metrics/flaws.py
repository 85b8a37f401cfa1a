"""Checks the images that are being scored for the two flaws that make a score meaningless."""

import dataclasses

import torch

from ganforge.data.images import ImageSet
from ganforge.metrics.collapse import has_collapsed
from ganforge.metrics.generated import Draw
from ganforge.metrics.isolation import isolated
from ganforge.metrics.memorization import MIN_IMAGES, find_copies, thumbnails
from ganforge.metrics.scorer import Scorer

# One in so many of the scored images is checked, within these bounds.
_ONE_IN, _FEWEST, _MOST = 32, 64, 512
# Each is compared with every training image. A very large set affords fewer, down to the least that can tell.
_PAIRS_FOR_EACH, _ENOUGH_TO_TELL = 2**15, 16


@dataclasses.dataclass(frozen=True)
class Flaws:
    """Holds the findings, under the names that a `Result` gives them."""

    memorized: bool = False
    collapsed: bool = False


def score_and_check(
    scorer: Scorer, draw: Draw, training: ImageSet, step: int | None = None
) -> tuple[dict[str, float], Flaws]:
    """Score a generator that has trained for `step` steps. Every rank calls this, and gets the same answer.

    The checks reuse evenly spaced ones of the scored images, so nothing more is generated.
    """
    count, world = scorer.protocol.num_generated, scorer.world
    wanted = _spaced(count, min(max(count // _ONE_IN, _FEWEST), _MOST))
    kept = []

    def keeping(indices: range) -> torch.Tensor:
        images = draw(indices)
        if places := [indices.index(number) for number in wanted if number in indices]:
            kept.append(thumbnails(images[places]).cpu())
        return images

    scores = scorer.score(keeping)
    generated = torch.cat([part for parts in world.gather(kept) for part in parts])
    return scores, world.on_main(lambda: find_flaws(generated, training, world.device, step))


def find_flaws(
    generated: torch.Tensor, training: ImageSet, device: torch.device, step: int | None = None
) -> Flaws:
    """Check `thumbnails` of generated images. Too few training images cannot show what a copy is."""
    with isolated(device):
        collapsed = has_collapsed(generated, training, step)
        if len(training) < MIN_IMAGES:
            return Flaws(collapsed=collapsed)
        count = max(len(generated), _FEWEST)
        count = max(min(count, count * _PAIRS_FOR_EACH // len(training)), _ENOUGH_TO_TELL)
        ours, theirs = generated[_spaced(len(generated), count)], torch.tensor(training.spaced(count))
        found, *_ = find_copies(ours.to(device), thumbnails(theirs).to(device), training)
    return Flaws(found.flagged, collapsed)


def _spaced(total: int, count: int) -> list[int]:
    count = min(count, total)
    return [place * total // count for place in range(count)]
