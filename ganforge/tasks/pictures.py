"""Laying images out for people to look at."""

import math

from torch import Tensor
from torch.nn import functional as F
from torchvision.utils import make_grid

from ganforge.alpha import resampled

# A preview's longest side in pixels, without the gaps between its images.
_PREVIEW_SIDE = 1024
_FEWEST_COLUMNS = 4
_MOST_CLASSES, _IMAGES_PER_CLASS = 32, 10


def grid(images: Tensor, columns: int | None = None) -> Tensor:
    """uint8 N×C×H×W as one RGB or RGBA picture on the CPU, square unless `columns` is given."""
    return make_grid(images.cpu(), nrow=columns or math.ceil(math.sqrt(len(images))))


def preview_count(side: int) -> int:
    """Return how many images of this longer side a square preview should hold at most."""
    return max(_PREVIEW_SIDE // side, _FEWEST_COLUMNS) ** 2


def class_rows(classes: int, side: int) -> tuple[list[int], int]:
    """Return the class that each row of a preview shows, and its columns. Of many, some are spaced evenly."""
    # Rather than leave one of a few classes out, `preview` shrinks the images.
    rows = min(classes, _MOST_CLASSES)
    columns = min(_IMAGES_PER_CLASS, math.isqrt(preview_count(side)))
    return [row * classes // rows for row in range(rows)], columns


def preview(images: Tensor, columns: int | None = None) -> Tensor:
    """Return a `grid` of bounded size, whose images are shrunk if they would not fit."""
    columns = columns or math.ceil(math.sqrt(len(images)))
    room = max(_PREVIEW_SIDE // max(columns, math.ceil(len(images) / columns)), 1)
    if (longest := max(images.shape[2:])) > room:
        size = [max(side * room // longest, 1) for side in images.shape[2:]]
        images = resampled(
            images.cpu(), lambda each: F.interpolate(each, size, mode="bilinear", antialias=True)
        )
    return grid(images, columns)
