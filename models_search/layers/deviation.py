"""Minibatch deviation (Karras et al. 2018, section 3), which lets a discriminator see a lack of variety."""

import torch
from torch import Tensor, nn

from models_search.layers import channels_last


class MinibatchDeviation(nn.Module):
    """N×C×H×W to N×(C+1)×H×W. The new channel is the features' mean deviation within the image's group.

    A group is `group` consecutive images, or the most below that which divide the batch. A network that
    has this layer is not `per_sample`.
    """

    def __init__(self, group: int = 4) -> None:
        super().__init__()
        self.group = group

    def forward(self, x: Tensor) -> Tensor:
        count, _, height, width = x.shape
        group = max(size for size in range(1, min(self.group, count) + 1) if count % size == 0)
        groups = x.to(torch.promote_types(x.dtype, torch.float32)).unflatten(0, (-1, group))
        variance = (groups - groups.mean(1, keepdim=True)).square().mean(1, keepdim=True)
        deviation = (variance + 1e-8).sqrt().mean((2, 3, 4), keepdim=True).to(x.dtype)
        channel = deviation.expand(-1, group, 1, height, width).flatten(0, 1)
        return channels_last(torch.cat([x, channel], 1))
