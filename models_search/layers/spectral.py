"""Spectral norm (Miyato et al. 2018) with `torch.nn.utils.spectral_norm`'s keys and numbers.

PyTorch's own follows autocast into half precision, where the power iteration loses accuracy.
"""

import contextlib
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import parametrize

# Vectors that start at random would divide by a number near zero until training had moved them.
_FIRST_ITERATIONS = 3


def _normalized_weight(layer: Any, iterate: bool) -> Tensor:
    weight = layer.weight_orig
    full_precision = (
        contextlib.nullcontext() if weight.is_meta else torch.autocast(weight.device.type, enabled=False)
    )
    with full_precision:
        matrix = (weight.transpose(0, 1) if isinstance(layer, nn.ConvTranspose2d) else weight).flatten(1)
        # The graph holds its own u and v, so a second forward cannot spoil the first one's backward.
        if iterate:
            v = F.normalize(matrix.detach().t() @ layer.weight_u, dim=0)
            image = matrix @ v
            u = F.normalize(image.detach(), dim=0)
            layer.weight_u.copy_(u)
            layer.weight_v.copy_(v)
        else:
            u, image = layer.weight_u.clone(), matrix @ layer.weight_v.clone()
        return weight / (u @ image)


def _set_weight(layer: Any, _inputs: Any) -> None:
    layer.weight = _normalized_weight(layer, iterate=layer.training)


def _drop_weight(layer: Any, _inputs: Any, _output: Any) -> None:
    # Left in place, it would keep the graph alive and make the layer impossible to copy.
    del layer.weight


def _has_ours(layer: nn.Module) -> bool:
    return _set_weight in layer._forward_pre_hooks.values()


def add_spectral_norm(network: nn.Module) -> None:
    """Normalise every convolution and linear layer, with one power iteration per training forward."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
            weight = layer.weight
            rows = weight.shape[isinstance(layer, nn.ConvTranspose2d)]
            del layer.weight
            layer.weight_orig = weight
            for name, length in (("weight_u", rows), ("weight_v", weight.numel() // rows)):
                layer.register_buffer(name, F.normalize(torch.randn(length), dim=0))
            layer.register_forward_pre_hook(_set_weight)
            layer.register_forward_hook(_drop_weight)


@torch.no_grad()
def start_power_iteration(network: nn.Module) -> None:
    """Fit the vectors to newly initialised weights."""
    for layer in filter(_has_ours, network.modules()):
        for _ in range(_FIRST_ITERATIONS):
            _normalized_weight(layer, iterate=True)


def _fold_ours(layer: nn.Module) -> None:
    weight = _normalized_weight(layer, iterate=False)
    for hooks, ours in ((layer._forward_pre_hooks, _set_weight), (layer._forward_hooks, _drop_weight)):
        del hooks[next(key for key, hook in hooks.items() if hook is ours)]
    del layer.weight_orig, layer.weight_u, layer.weight_v
    layer.weight = nn.Parameter(weight.detach())


def fold_spectral_norm(network: nn.Module) -> None:
    """Replace ours and both of PyTorch's spectral norms, in place, by the weights of eval mode."""
    for layer in list(network.modules()):
        if _has_ours(layer):
            _fold_ours(layer)
        elif hasattr(layer, "weight_orig") and hasattr(layer, "weight_u"):
            nn.utils.remove_spectral_norm(layer)
        elif parametrize.is_parametrized(layer, "weight"):
            layer.get_submodule("parametrizations").eval()
            parametrize.remove_parametrizations(layer, "weight")
