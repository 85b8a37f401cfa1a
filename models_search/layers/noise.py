"""Per-layer noise, as StyleGAN2 and FastGAN add it."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from ganforge.size import Size

# What each noisy layer takes its N×1×H×W map from, in turn. An empty stream means the stored maps.
NoiseStream = Iterator[Tensor]


class Noise(nn.Module):
    """Adds one noise map to every channel, in place, at a learned strength that starts at zero."""

    fixed: Tensor

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.strength = nn.Parameter(torch.zeros(()))
        self.register_buffer("fixed", torch.randn(1, *size))

    def forward(self, x: Tensor, stream: NoiseStream, gain: float = 1.0) -> Tensor:
        return x.add_((gain * self.strength * next(stream, self.fixed)).to(x.dtype))


def noise_shapes(network: nn.Module) -> Sequence[tuple[int, ...]]:
    """Return the shapes of a network's noise maps. Its layers must run in the order of their definition."""
    return [tuple(layer.fixed.shape) for layer in network.modules() if isinstance(layer, Noise)]
