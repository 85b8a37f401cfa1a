"""Finds images that repeat one another, exactly or with noise, so that they count once as neighbours."""

import torch

# Repeats are this many times nearer than the next image is.
_GAP = 3
# Where images vary in only a few ways, neighbours come at all distances, and such a gap may be chance. So it
# must also be over the square of the factor by which this many images after it differ in distance.
BEYOND = 10


def count_repeats(distances: torch.Tensor) -> torch.Tensor:
    """Given N×K ascending distances to images' neighbours, return how many in each row are repeats."""
    places = distances.shape[1] - BEYOND
    if places < 1:
        return distances.new_zeros(len(distances), dtype=torch.long)
    before, after, last = distances[:, :places], distances[:, 1 : places + 1], distances[:, BEYOND:]
    gaps = (_GAP * before < after) & (before * last**2 < after**3)
    return (gaps * torch.arange(1, places + 1, device=gaps.device)).amax(dim=1)
