"""Notices mode collapse: a generator that draws the same few images, whatever its input."""

import torch
from torch import Tensor
from torch.nn import functional as F

# A new generator draws nearly one image, and has left that behind by this step.
FIRST_STEP = 200
_LEAST_VARIETY = 0.25


def _gap_to_nearest(images: Tensor) -> float:
    """Return the median distance from an image to the one most like it, both averaged to 8×8."""
    small = F.adaptive_avg_pool2d(images.cpu().float(), 8).flatten(1)
    return torch.cdist(small, small).fill_diagonal_(torch.inf).amin(1).median().item()


def describe_collapse(generated: Tensor, real: Tensor) -> str | None:
    """Compare two equally large batches of uint8 images, and say what to try if the first has collapsed."""
    gap, usual = _gap_to_nearest(generated), _gap_to_nearest(real)
    if len(real) < 2 or gap >= _LEAST_VARIETY * usual:
        return None
    return (
        f"the generator has collapsed: it draws the same few pictures over and over. Its images differ from "
        f"their nearest neighbours {gap / usual:.0%} as much as the real ones do. Train again with a lower "
        "--g_lr, a larger batch or --diff_aug translation,color. If you chose the networks yourself, try "
        "--config auto."
    )
