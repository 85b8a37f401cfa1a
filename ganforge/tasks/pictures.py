"""Laying images out for people to look at."""

import math

from torch import Tensor
from torchvision.utils import make_grid


def grid(images: Tensor, columns: int | None = None) -> Tensor:
    """uint8 N×C×H×W as one uint8 3×H×W picture on the CPU, square unless `columns` is given."""
    return make_grid(images.cpu(), nrow=columns or math.ceil(math.sqrt(len(images))))
