"""Progressive growth: which of the three stages a network is at, and how far a new one has faded in."""

import math
from argparse import Namespace
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ganforge.errors import UserError
from models_search.layers import upsample

LAST_STAGE = 2


class Growing(nn.Module):
    """A network whose stages 1 and 2 begin at the epochs `args.grow_steps`. It starts at full size."""

    def __init__(self, args: Namespace) -> None:
        super().__init__()
        self.starts = tuple(args.grow_steps or (0, 0))
        if len(self.starts) != LAST_STAGE or not 0 <= self.starts[0] <= self.starts[1]:
            raise UserError(
                f"--grow_steps takes two epochs in rising order, not {' '.join(map(str, self.starts))}."
            )
        self.fade_in = args.fade_in
        self.uses_all_parameters = not any(self.starts)
        self.training_epoch = math.inf

    def blend(self, at_stage: Callable[[int, int], Tensor]) -> Tensor:
        """`at_stage(stage, current stage)` for the current stage, mixed with the one that it replaces."""
        stage = sum(self.training_epoch >= start for start in self.starts)
        start = self.starts[stage - 1] if stage else 0
        if start == 0 or self.training_epoch >= start + self.fade_in:
            return at_stage(stage, stage)
        old, new = at_stage(self.starts.index(start), stage), at_stage(stage, stage)
        return torch.lerp(old.to(new.dtype), new, (self.training_epoch - start) / self.fade_in)


def shrink(images: Tensor, stages: int) -> Tensor:
    return F.avg_pool2d(images, 2**stages) if stages else images


def enlarge(images: Tensor, stages: int) -> Tensor:
    return upsample(images, "nearest", 2**stages) if stages else images


def match_growth(discriminator: nn.Module, real_images: Tensor) -> Tensor:
    """Full-size N×C×H×W images, reduced to what the generator draws at the discriminator's stage."""
    if not isinstance(discriminator, Growing):
        return real_images
    return discriminator.blend(
        lambda stage, current: enlarge(shrink(real_images, LAST_STAGE - stage), current - stage)
    )
