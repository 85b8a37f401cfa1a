"""Notices mode collapse: a generator that draws the same few images, whatever its input."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ganforge.data.images import ImageSet
from ganforge.metrics.memorization import MIN_IMAGES, contrast, thumbnails
from ganforge.metrics.precision_recall import distinct

# A new generator draws nearly one faint image, and has left that behind by this step.
FIRST_STEP = 200
ADVICE = (
    "Train again with a lower --g_lr, a larger batch or --diff_aug translation,color. "
    "If you chose the networks yourself, try --config auto."
)
_COMPARED = 64
_LEAST_VARIETY = 0.25
# Before `FIRST_STEP`, only clear pictures that recur all but unchanged count. These are shares of the real
# images' contrast, of the gaps between those, and of the usual distance between the generator's own.
_FAINT, _SAME_AS_REAL, _SAME_AS_OWN = 0.5, 0.05, 0.1


def has_collapsed(generated: Tensor, training: ImageSet, step: int | None = None) -> bool:
    """Say whether N×C×H×W images in [0, 255] are far nearer to one another than as many real ones are."""
    ours, theirs = _small(generated), _small(thumbnails(torch.tensor(training.spaced(_COMPARED))))
    # Real images that are themselves a few pictures are no less varied than they should be.
    if len(kept := distinct(theirs.flatten(1))) >= MIN_IMAGES:
        theirs = theirs[kept]
    count = min(len(ours), len(theirs))
    if count < 2:
        return False
    ours, theirs = ours[torch.arange(count) * len(ours) // count], theirs[:count]
    gap, usual = _gap_to_nearest(ours), _gap_to_nearest(theirs)
    if step is not None and step < FIRST_STEP:
        spread = float(ours.var(dim=0).mean().mul(2).sqrt())
        repeats = gap < max(_SAME_AS_REAL * usual, _SAME_AS_OWN * spread)
        if not repeats or contrast(ours).mean() < _FAINT * contrast(theirs).mean():
            return False
    return gap < _LEAST_VARIETY * usual


def _small(images: Tensor) -> Tensor:
    return F.adaptive_avg_pool2d(images.cpu().float(), 8)


def _gap_to_nearest(images: Tensor) -> float:
    """Return the median RMS distance from an image to the one most like it."""
    flat = images.flatten(1).double()
    gaps = torch.cdist(flat, flat).fill_diagonal_(torch.inf).amin(1)
    return round(gaps.median().item() / flat.shape[1] ** 0.5, 3)
