"""Lets the ranks agree on a statistic within a training step."""

import torch
from torch import Tensor

from ganforge.world import World


def mean_over_ranks(value: Tensor, world: World) -> Tensor:
    """Return the mean of every rank's value, detached. Unlike `World.sum`, it stays on the device."""
    share = value.detach() / world.size
    if world.size > 1:
        torch.distributed.all_reduce(share)
    return share
