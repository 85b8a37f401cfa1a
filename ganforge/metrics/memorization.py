"""Does a generator copy its training images? FID cannot tell: a replay of them scores best of all.

An image is a *copy* when it is much nearer to one training image than to the next few. Unlike a plain
distance, that ratio does not mistake a blurry image, which is near to everything, for a copy. Real
images that are not in the training set show how often it happens by chance.
"""

import dataclasses
import math

import numpy as np
import torch
import torch.nn.functional as F

from ganforge.console import log, progress
from ganforge.data.images import ImageSet
from ganforge.errors import UserError
from ganforge.metrics.generated import Draw, draw_stored
from ganforge.metrics.isolation import isolated
from ganforge.metrics.networks import average_to

MAX_CHECKED = 2000
MIN_IMAGES = 20

_SIDE = 32
_NEIGHBOURS = 10
_BLOCK = 1000
_IDENTICAL = 0.5  # RMS grey levels
# The threshold is the ratio that this share of the held-out images fall under, within these bounds.
# Near-duplicates in the real images would otherwise push it towards 0, and a small set towards 1.
_CHANCE_RATE, _THRESHOLD_BOUNDS = 0.01, (1 / 3, 1 / 2)
_FLAG_FACTOR, _FLAG_P_VALUE = 3, 1e-3
_SHOWN, _SHOWN_NEIGHBOURS = 12, 5


@dataclasses.dataclass(frozen=True)
class Memorization:
    flagged: bool
    copy_rate: float
    held_out_rate: float
    threshold: float
    p_value: float
    num_generated: int
    num_held_out: int


def check_memorization(
    draw: Draw,
    count: int,
    training: ImageSet,
    held_out: ImageSet | None,
    device: torch.device,
    batch_size: int = 100,
) -> tuple[Memorization, torch.Tensor]:
    """The verdict on `count` generated images, and the most suspect of them with their neighbours.

    The second is uint8 rows×6×C×H×W: a generated image, then its five nearest training images.
    Without `held_out`, training images stand in for it, each left out of its own search.
    """
    from scipy.stats import hypergeom

    real = training if held_out is None else held_out
    for images in (training, real):
        if len(images) < MIN_IMAGES:
            raise UserError(
                f"--memorization needs {MIN_IMAGES} real images; {images.name} has {len(images)}."
            )
    channels, *size = training.pixels.shape[1:]

    with isolated(device):
        generated = _sample(draw, count, channels, size, batch_size)
        controls = _sample(draw_stored(real.pixels), len(real), channels, size, batch_size)
        queries = torch.cat([_thumbnails(generated, device), _thumbnails(controls, device)])
        distances, nearest = _search(queries, len(generated), training.pixels)
    # An untrained generator's blank image is nearest to the blankest training image, yet copies nothing.
    contrast = queries.var(dim=(2, 3), correction=0).mean(dim=1).sqrt().cpu()
    otherwise = torch.minimum(distances[:, 1:].mean(dim=1), contrast)
    ratios = distances[:, 0] / otherwise.clamp(min=_IDENTICAL)
    ours, theirs = ratios.split([len(generated), len(controls)])

    threshold = float(theirs.quantile(_CHANCE_RATE).clamp(*_THRESHOLD_BOUNDS))
    copies, by_chance = int((ours <= threshold).sum()), int((theirs <= threshold).sum())
    rate, chance = copies / len(ours), by_chance / len(theirs)
    # Fisher's exact test, one-sided.
    p_value = float(hypergeom.sf(copies - 1, len(ratios), copies + by_chance, len(ours)))
    if _FLAG_FACTOR * chance >= 1:
        log.warning(
            f"{chance:.0%} of the real images in {real.name} look like copies of training images themselves, "
            "so nothing can be flagged. Give --held_out images that were not trained on."
        )
    flagged = p_value < _FLAG_P_VALUE and rate > _FLAG_FACTOR * chance

    suspects = ours.argsort(stable=True)[:_SHOWN]
    neighbours = torch.from_numpy(training.pixels[nearest[suspects, :_SHOWN_NEIGHBOURS].numpy()])
    rows = torch.cat([generated[suspects, None], neighbours], dim=1)
    return Memorization(flagged, rate, chance, threshold, p_value, len(ours), len(theirs)), rows


def _sample(draw: Draw, count: int, channels: int, size: list[int], batch_size: int) -> torch.Tensor:
    """Evenly spaced images, as uint8 in the training images' shape."""
    chosen = range(0, count, math.ceil(count / MAX_CHECKED))
    batches = []
    for start in range(0, len(chosen), batch_size):
        images = draw(chosen[start : start + batch_size]).float()
        images = F.interpolate(images, size, mode="bilinear", antialias=True)
        if images.shape[1] != channels:
            images = images.mean(dim=1, keepdim=True).expand(-1, channels, -1, -1)
        batches.append(images.round().to("cpu", torch.uint8))
    return torch.cat(batches)


def _thumbnails(images: torch.Tensor, device: torch.device) -> torch.Tensor:
    size = (min(_SIDE, images.shape[2]), min(_SIDE, images.shape[3]))
    return torch.cat([average_to(part.to(device) - 127.5, size) for part in images.split(50)])


def _search(
    queries: torch.Tensor, first_control: int, training: np.ndarray
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each image's nearest training images, mirrored or not: RMS distances in grey levels, and indices."""
    device = queries.device
    views = [queries.flatten(1), queries.flip(3).flatten(1)]
    best = queries.new_empty(len(queries), 0)
    indices = best.long()
    with progress("nearest training images", len(training)) as bar:
        for start in range(0, len(training), _BLOCK):
            block = _thumbnails(
                draw_stored(training)(range(start, min(start + _BLOCK, len(training)))), device
            ).flatten(1)
            distances = torch.minimum(*(torch.cdist(view, block) for view in views)) / block.shape[1] ** 0.5
            identical = distances < _IDENTICAL
            distances[identical] = 0
            # A control that is itself a training image is not held out until that image is ignored.
            distances[first_control:][identical[first_control:]] = 255

            numbers = torch.arange(start, start + len(block), device=device).expand(len(queries), -1)
            best, kept = torch.cat([best, distances], dim=1).topk(_NEIGHBOURS + 1, largest=False)
            indices = torch.cat([indices, numbers], dim=1).gather(1, kept)
            bar.advance(len(block))
    return best.cpu(), indices.cpu()
