"""Does a generator copy its training images? FID cannot tell: a replay of them scores best of all.

An image is a *copy* when it is much nearer to one training image than to the next few. Unlike a plain
distance, that ratio does not mistake a blurry image, which is near to everything, for a copy. Real
images that are not in the training set show how often it happens by chance.
"""

import dataclasses
import math

import torch
import torch.nn.functional as F

from ganforge.alpha import premultiplied_levels, resampled
from ganforge.data.images import ImageSet, fingerprint
from ganforge.errors import UserError
from ganforge.metrics.generated import Draw, draw_stored, in_batches
from ganforge.metrics.isolation import isolated
from ganforge.metrics.neighbours import BEYOND, CANDIDATES, SIDE, count_repeats, nearest_training_images
from ganforge.metrics.networks import average_to

MAX_CHECKED = 2000
MIN_IMAGES = CANDIDATES

_IDENTICAL = 0.5  # RMS grey levels
# The threshold is the ratio that this share of the held-out images fall under, within these bounds.
# Near-duplicates in the real images would otherwise push it towards 0, and a small set towards 1.
_CHANCE_RATE, _THRESHOLD_BOUNDS = 0.01, (1 / 3, 1 / 2)
_FLAG_FACTOR, _FLAG_RATE, _FLAG_P_VALUE = 3, 0.03, 1e-3
_SHOWN, _SHOWN_NEIGHBOURS = 12, 5
# Published splits share a few images by chance: up to this many, or these shares of exact and of near copies.
_CHANCE_REPEATS, _EXACT_SHARE, _NEAR_SHARE = 2, 0.01, 0.1
_MOST_SEARCHED = 256


@dataclasses.dataclass(frozen=True)
class Memorization:
    flagged: bool
    copy_rate: float
    held_out_rate: float
    threshold: float
    p_value: float
    num_generated: int
    num_held_out: int
    # Those of the held-out images that repeat another image, which is in the training set.
    num_repeats: int = 0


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
        ours, theirs = (thumbnails(each).to(device) for each in (generated, controls))
        found, ratios, nearest = find_copies(ours, theirs, training, held_out is not None)

    suspects = ratios.argsort(stable=True)[:_SHOWN]
    neighbours = torch.from_numpy(training.pixels[nearest[suspects, :_SHOWN_NEIGHBOURS].numpy()])
    return found, torch.cat([generated[suspects, None], neighbours], dim=1)


def find_copies(
    generated: torch.Tensor, controls: torch.Tensor, training: ImageSet, held_out: bool = False
) -> tuple[Memorization, torch.Tensor, torch.Tensor]:
    """Judge two sets of `thumbnails`. Also returns the generated ones' ratios and nearest training images."""
    generated = _in_shape(generated, *controls.shape[1:])
    searched, nearest, repeated = nearest_training_images(torch.cat([generated, controls]), training)
    distances, of_controls = searched.split([len(generated), len(controls)])
    ours = _ratios(generated, distances, first=0, others=count_repeats(distances).clamp(min=1))

    # A control is not held out until the training images that it repeats are passed over.
    distances = of_controls.clamp(min=_IDENTICAL)
    same = torch.maximum(count_repeats(distances), (distances == _IDENTICAL).sum(dim=1))
    theirs = _ratios(controls, distances, first=same, others=same + 1)
    exact = (same > 0) & repeated[len(generated) :, 0]
    repeats = int((exact | (same > (0 if held_out else 1))).sum())

    threshold = float(theirs.quantile(_CHANCE_RATE).clamp(*_THRESHOLD_BOUNDS))
    copies, by_chance = int((ours <= threshold).sum()), int((theirs <= threshold).sum())
    rate, chance = copies / len(ours), by_chance / len(theirs)
    p_value = _fisher(copies, len(ours), by_chance, len(theirs))
    # Where chance is high, halfway from there to all is enough.
    too_many = rate > max(min(_FLAG_FACTOR * chance, (1 + chance) / 2), _FLAG_RATE)
    flagged = too_many and p_value < _FLAG_P_VALUE
    found = Memorization(flagged, rate, chance, threshold, p_value, len(ours), len(theirs), repeats)
    return found, ours, nearest[: len(ours)]


def thumbnails(images: torch.Tensor) -> torch.Tensor:
    """Return uint8 N×C×H×W images as premultiplied floats in [0, 255], at no more than 32×32."""
    size = (min(SIDE, images.shape[2]), min(SIDE, images.shape[3]))
    return torch.cat([average_to(premultiplied_levels(part), size) for part in images.split(50)])


def contrast(images: torch.Tensor) -> torch.Tensor:
    """Return each image's RMS distance from its own mean colour."""
    return images.var(dim=(2, 3), correction=0).mean(dim=1).sqrt().cpu()


def _ratios(
    images: torch.Tensor, distances: torch.Tensor, first: torch.Tensor | int, others: torch.Tensor
) -> torch.Tensor:
    """Divide the distance at place `first` by the mean of the ten from place `others`."""
    places = torch.column_stack([torch.zeros_like(others) + first, others[:, None] + torch.arange(BEYOND)])
    chosen = distances.gather(1, places.clamp(max=distances.shape[1] - 1))
    # An untrained generator's blank image is nearest to the blankest training image, yet copies nothing.
    otherwise = torch.minimum(chosen[:, 1:].mean(dim=1), contrast(images))
    return chosen[:, 0].clamp(min=_IDENTICAL) / otherwise.clamp(min=_IDENTICAL)


def _fisher(copies: int, generated: int, by_chance: int, controls: int) -> float:
    """Fisher's exact test, one-sided. Importing SciPy's would take longer than a whole check."""
    found = copies + by_chance
    ways = sum(math.comb(generated, k) * math.comb(controls, found - k) for k in range(copies, found + 1))
    return ways / math.comb(generated + controls, found)


def _sample(draw: Draw, count: int, channels: int, size: list[int], batch_size: int) -> torch.Tensor:
    """Evenly spaced images, as uint8 in the training images' shape."""
    chosen = range(0, count, math.ceil(count / MAX_CHECKED))

    def fit(images: torch.Tensor) -> torch.Tensor:
        return _in_shape(images.float(), channels, *size).round()

    parts = in_batches(chosen, batch_size)
    return torch.cat([resampled(draw(part), fit).to("cpu", torch.uint8) for part in parts])


def _in_shape(images: torch.Tensor, channels: int, *size: int) -> torch.Tensor:
    images = F.interpolate(images, size, mode="bilinear", antialias=True)
    if images.shape[1] == channels:
        return images
    return images.mean(dim=1, keepdim=True).expand(-1, channels, -1, -1)


def check_held_out(held_out: ImageSet, training: ImageSet) -> None:
    """Refuse held-out images that are among the training images, as they are, compressed or resized."""
    theirs, ours = ({fingerprint([image]) for image in each.pixels} for each in (held_out, training))
    shared, fewer = len(theirs & ours), min(len(theirs), len(ours))
    if shared > max(_CHANCE_REPEATS, _EXACT_SHARE * fewer) or 2 * shared >= fewer:
        found = f"{shared:,} of the {len(held_out):,} in {held_out.name} are also in {training.name}"
    elif (share := _share_of_copies(*sorted((held_out, training), key=len))) > _NEAR_SHARE:
        found = f"about {share:.0%} of the smaller of {held_out.name} and {training.name} are near copies"
    else:
        return
    raise UserError(
        f"--held_out names the training images: {found}. "
        "Give images that were not trained on, or leave it out."
    )


def _share_of_copies(fewer: ImageSet, more: ImageSet) -> float:
    if len(more) < CANDIDATES:
        return 0
    searched = premultiplied_levels(torch.tensor(fewer.spaced(_MOST_SEARCHED)))
    distances, *_ = nearest_training_images(searched, more)
    copies = int(count_repeats(distances).count_nonzero())
    return copies / len(distances) if copies > _CHANCE_REPEATS else 0
