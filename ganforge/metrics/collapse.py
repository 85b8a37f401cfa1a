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
_LEAST_VARIETY, _FAINT = 0.25, 0.25


def has_collapsed(generated: Tensor, training: ImageSet, step: int | None = None) -> bool:
    """Say whether N×C×H×W images in [0, 255] are far nearer to one another than as many real ones are."""
    ours, theirs = _small(generated), _small(thumbnails(torch.tensor(training.spaced(_COMPARED))))
    if step is not None and step < FIRST_STEP and contrast(ours).mean() < _FAINT * contrast(theirs).mean():
        return False
    # Real images that are themselves a few pictures are no less varied than they should be.
    if len(kept := distinct(theirs.flatten(1))) >= MIN_IMAGES:
        theirs = theirs[kept]
    count = min(len(ours), len(theirs))
    spaced = torch.arange(count) * len(ours) // count
    return count > 1 and _gap_to_nearest(ours[spaced]) < _LEAST_VARIETY * _gap_to_nearest(theirs[:count])


def _small(images: Tensor) -> Tensor:
    return F.adaptive_avg_pool2d(images.cpu().float(), 8)


def _gap_to_nearest(images: Tensor) -> float:
    """Return the median RMS distance from an image to the one most like it."""
    flat = images.flatten(1).double()
    gaps = torch.cdist(flat, flat).fill_diagonal_(torch.inf).amin(1)
    return round(gaps.median().item() / flat.shape[1] ** 0.5, 3)
