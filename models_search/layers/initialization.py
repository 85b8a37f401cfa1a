"""Initial weights, as `--init_type` and `--init_gain` choose them."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.conv import _ConvNd
from torch.nn.utils import parametrize

from models_search.layers.spectral import start_power_iteration


def _trained_weight(layer: Any) -> Tensor:
    """Return the weight that is trained. Under spectral norm, `weight` is only computed from it."""
    if parametrize.is_parametrized(layer, "weight"):
        return getattr(layer.parametrizations.weight, "original", layer.weight)
    return layer.weight_orig if hasattr(layer, "weight_orig") else layer.weight


def _fill(weight: Tensor, init_type: str, gain: float | None) -> None:
    if init_type == "normal":
        nn.init.normal_(weight, std=gain or 0.02)
    elif init_type == "orth":
        weight.copy_(nn.init.orthogonal_(weight.contiguous(), gain or 1.0))
    elif init_type == "xavier_uniform":
        nn.init.xavier_uniform_(weight, gain or 1.0)
    else:
        nn.init.kaiming_normal_(weight).mul_(gain or 1.0)


@torch.no_grad()
def initialize(network: nn.Module, init_type: str, gain: float | None = None) -> None:
    """Set convolutions and batch norms, unless the network has an `initialize()` method of its own."""
    if any(parameter.is_meta for parameter in network.parameters()):
        return
    if callable(own := getattr(network, "initialize", None)):
        own()
    elif init_type != "false":
        for layer in network.modules():
            if isinstance(layer, _ConvNd):
                _fill(_trained_weight(layer), init_type, gain)
            elif isinstance(layer, _BatchNorm) and layer.affine:
                nn.init.normal_(layer.weight, 1.0, 0.02)
                nn.init.zeros_(layer.bias)
    start_power_iteration(network)
