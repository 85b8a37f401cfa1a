"""Spectral norm (Miyato et al. 2018) with `torch.nn.utils.spectral_norm`'s keys and numbers.

PyTorch's own follows autocast into half precision, where the power iteration loses accuracy. It also takes
some twenty operators for each layer, where a network that `uses_all_parameters` here takes about four.
"""

import contextlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional as F
from torch.nn.utils import parametrize

from models_search.layers.casts import WEIGHTED_LAYERS, copies, working_type

# Vectors that start at random would divide by a number near zero until training had moved them.
_FIRST_ITERATIONS = 3


def _rows_first(layer: nn.Module, weight: Tensor) -> Tensor:
    return weight.transpose(0, 1) if isinstance(layer, nn.ConvTranspose2d) else weight


def _normalized_weight(layer: Any, iterate: bool) -> Tensor:
    weight = layer.weight_orig
    full_precision = (
        contextlib.nullcontext() if weight.is_meta else torch.autocast(weight.device.type, enabled=False)
    )
    with full_precision:
        matrix = _rows_first(layer, weight).flatten(1)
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


def _divided(vectors: Sequence[Tensor], divisors: Tensor) -> Sequence[Tensor]:
    """Divide each vector by its own number."""
    spread = torch.cat([divisor.expand_as(vector) for divisor, vector in zip(divisors, vectors, strict=True)])
    return torch.cat(list(vectors)).div_(spread).split([len(vector) for vector in vectors])


class _AllWeights(torch.autograd.Function):
    """Does `_normalized_weight`'s work for many layers, and gives the results the type that they will need.

    Its `tensors` are the layers' weights, and then any biases, which are only cast.
    """

    @staticmethod
    def forward(context: Any, layers: list[Any], dtype: torch.dtype, *tensors: Tensor) -> tuple[Tensor, ...]:
        count, weights = len(layers), list(tensors[: len(layers)])
        matrices = [_rows_first(*pair).flatten(1) for pair in zip(layers, weights, strict=True)]
        # Scaling commutes with the products, so all the vectors are normalised at the end.
        right = [matrix.t() @ layer.weight_u for matrix, layer in zip(matrices, layers, strict=True)]
        left = [matrix @ vector for matrix, vector in zip(matrices, right, strict=True)]
        lengths = torch.stack(torch._foreach_norm(left + right))
        vectors, sigmas = _divided(left + right, lengths), lengths[:count] / lengths[count:]
        buffers = [layer.weight_u for layer in layers] + [layer.weight_v for layer in layers]
        torch._foreach_copy_(buffers, list(vectors))

        context.save_for_backward(sigmas, *weights, *vectors)
        context.layers = layers
        results = [*torch._foreach_div(weights, sigmas.unbind()), *tensors[count:]]
        return tuple(results if dtype == weights[0].dtype else copies(results, dtype))

    @staticmethod
    @once_differentiable
    def backward(context: Any, *given: Tensor) -> tuple[Tensor | None, ...]:
        """With σ = uᵀWv, a gradient G by W/σ is (G − ⟨G, W⟩ uvᵀ/σ) / σ by W."""
        layers, (sigmas, *saved) = context.layers, context.saved_tensors
        weights, left, right = (saved[n * len(layers) : (n + 1) * len(layers)] for n in range(3))
        gradients = copies(given, sigmas.dtype)
        by_weight = gradients[: len(layers)]
        products = torch.stack([g.flatten() @ w.flatten() for g, w in zip(by_weight, weights, strict=True)])
        rows = [_rows_first(*pair) for pair in zip(layers, by_weight, strict=True)]
        scaled = _divided(left, sigmas / products)
        torch._foreach_addcmul_(
            rows,
            [u.view(-1, *[1] * (g.dim() - 1)) for u, g in zip(scaled, rows, strict=True)],
            [v.view(g.shape[1:]) for v, g in zip(right, rows, strict=True)],
            value=-1,
        )
        torch._foreach_div_(by_weight, sigmas.unbind())
        return None, None, *gradients


def _set_all_weights(network: nn.Module, _inputs: Any) -> None:
    """Prepare every layer for its first call in this pass. Otherwise each prepares itself."""
    if not getattr(network, "uses_all_parameters", False) or torch.compiler.is_compiling():
        return
    layers: list[Any] = [layer for layer in network.modules() if layer.training and _has_ours(layer)]
    if not layers or layers[0].weight_orig.is_meta:
        return
    weights, kind = [layer.weight_orig for layer in layers], layers[0].weight_orig.device.type
    dtype = working_type(weights[0])
    biased = [layer for layer in layers if dtype != weights[0].dtype and layer.bias is not None]
    with torch.autocast(kind, enabled=False):
        results = _AllWeights.apply(layers, dtype, *weights, *(layer.bias for layer in biased))
    places = [(layer, "weight") for layer in layers] + [(layer, "bias") for layer in biased]
    for (layer, name), result in zip(places, results, strict=True):
        vars(layer)[name] = result  # A plain attribute hides the parameter of its name.


def _drop_all_weights(network: nn.Module, _inputs: Any, _output: Any) -> None:
    if not torch.compiler.is_compiling():
        for layer in filter(_has_ours, network.modules()):
            _forget(layer)


def _set_weight(layer: Any, _inputs: Any) -> None:
    if torch.compiler.is_compiling() or "weight" not in vars(layer):
        layer.weight = _normalized_weight(layer, iterate=layer.training)


def _drop_weight(layer: Any, _inputs: Any, _output: Any) -> None:
    # Left in place, it would keep the graph alive and make the layer impossible to copy.
    if torch.compiler.is_compiling():
        del layer.weight
    else:
        _forget(layer)


def _forget(layer: nn.Module) -> None:
    for name in ("weight", "bias"):
        vars(layer).pop(name, None)


def _has_ours(layer: nn.Module) -> bool:
    return _set_weight in layer._forward_pre_hooks.values()


def add_spectral_norm(network: nn.Module) -> None:
    """Normalise every convolution and linear layer, with one power iteration per training forward."""
    for layer in network.modules():
        if isinstance(layer, WEIGHTED_LAYERS):
            weight = layer.weight
            rows = weight.shape[isinstance(layer, nn.ConvTranspose2d)]
            del layer.weight
            layer.weight_orig = weight
            for name, length in (("weight_u", rows), ("weight_v", weight.numel() // rows)):
                layer.register_buffer(name, F.normalize(torch.randn(length), dim=0))
            layer.register_forward_pre_hook(_set_weight)
            layer.register_forward_hook(_drop_weight, always_call=True)
    if not _has_ours(network):
        network.register_forward_pre_hook(_set_all_weights)
        network.register_forward_hook(_drop_all_weights, always_call=True)


@torch.no_grad()
def start_power_iteration(network: nn.Module) -> None:
    """Fit the vectors to newly initialised weights."""
    for layer in filter(_has_ours, network.modules()):
        for _ in range(_FIRST_ITERATIONS):
            _normalized_weight(layer, iterate=True)


def _remove_hooks(module: nn.Module) -> None:
    ours = (_set_weight, _drop_weight, _set_all_weights, _drop_all_weights)
    for hooks in (module._forward_pre_hooks, module._forward_hooks):
        for key in [key for key, hook in hooks.items() if hook in ours]:
            del hooks[key]
            module._forward_hooks_always_called.pop(key, None)


def _fold_ours(layer: nn.Module) -> None:
    weight = _normalized_weight(layer, iterate=False)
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
        _remove_hooks(layer)
