"""Loads ResNet-18 as a stack of frozen layers that a gradient can pass through."""

import functools
from pathlib import Path

import torch
from torch import Tensor, nn

from ganforge.errors import UserError
from ganforge.metrics.networks import folded_resnet18
from ganforge.metrics.weights import read_weights


class _Standardize(nn.Module):
    """Maps one or three channels in [-1, 1] to the three that ImageNet's networks take."""

    mean: Tensor
    std: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", 2 * torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1) - 1)
        self.register_buffer("std", 2 * torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)


def resnet18_layers(weights: Path | None, blocks: int, device: torch.device) -> list[nn.Module]:
    """Return the stem and the four layers, cut to their first `blocks` blocks, with batch norm folded in."""
    # Autocast would cast each frozen weight again at every pass.
    mixed = device.type != "meta" and torch.is_autocast_enabled(device.type)
    return _layers(weights, blocks, device, torch.get_autocast_dtype(device.type) if mixed else torch.float32)


@functools.lru_cache(maxsize=4)
def _layers(weights: Path | None, blocks: int, device: torch.device, dtype: torch.dtype) -> list[nn.Module]:
    try:
        net = folded_resnet18(read_weights("resnet18", weights)[0], lambda conv: conv.to(dtype))
    except ValueError as error:
        raise UserError(
            f"{weights} does not hold resnet18 weights: {error}. Check --backbone_weights."
        ) from error
    except UserError as error:
        raise UserError(
            f"The frozen ResNet-18 is missing; --backbone_weights takes its file. {error}"
        ) from error
    # Pooling commutes with the ReLU, which then has a quarter of the work.
    stem = nn.Sequential(_Standardize(), net.conv1, net.maxpool, nn.ReLU())
    layers: list[nn.Module] = [stem, *(getattr(net, f"layer{n}")[:blocks] for n in range(1, 5))]
    return [layer.requires_grad_(False).to(device).to(memory_format=torch.channels_last) for layer in layers]
