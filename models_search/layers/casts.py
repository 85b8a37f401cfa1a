"""Casts a network's weights for mixed precision all at once. Autocast takes two operators for each."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

WEIGHTED_LAYERS = (nn.Conv2d, nn.ConvTranspose2d, nn.Linear)


def copies(tensors: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
    """Return contiguous copies of that type, in one block of memory."""
    # A GPU's fast kernels need each to start at a multiple of 16 bytes.
    sizes = [tensor.numel() + -tensor.numel() % 8 for tensor in tensors]
    parts = tensors[0].new_empty(sum(sizes), dtype=dtype).split(sizes)
    found = [part[: like.numel()].view(like.shape) for part, like in zip(parts, tensors, strict=True)]
    torch._foreach_copy_(found, list(tensors))
    return found


def working_type(weight: Tensor) -> torch.dtype:
    """Return the type in which a convolution or a linear layer would use this weight now."""
    kind = weight.device.type
    is_cast = weight.dtype == torch.float32 and not weight.is_meta and torch.is_autocast_enabled(kind)
    return torch.get_autocast_dtype(kind) if is_cast else weight.dtype


class _Cast(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, *weights: Tensor) -> tuple[Tensor, ...]:
        return tuple(copies(weights, working_type(weights[0])))

    @staticmethod
    @once_differentiable
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        return tuple(copies(gradients, torch.float32))


@contextlib.contextmanager
def cast_together(network: nn.Module) -> Iterator[None]:
    """Give the convolutions and linear layers their weights in autocast's type, for one training pass."""
    places: list[tuple[nn.Module, str]] = []
    if network.training and not torch.compiler.is_compiling():
        layers = [each for each in network.modules() if isinstance(each, WEIGHTED_LAYERS)]
        places = [
            (layer, name)
            for layer in layers
            for name, weight in layer.named_parameters(recurse=False)
            # Spectral norm casts its own.
            if not hasattr(layer, "weight_orig") and working_type(weight) != weight.dtype
        ]
    try:
        if places:
            weights = _Cast.apply(*(getattr(layer, name) for layer, name in places))
            for (layer, name), weight in zip(places, weights, strict=True):
                vars(layer)[name] = weight  # A plain attribute hides the parameter of its name.
        yield
    finally:
        for layer, name in places:
            vars(layer).pop(name, None)
