"""Starts a network from weights that have another number of channels: gray, RGB or RGBA."""

from collections.abc import Collection

import torch
from torch import Tensor, nn

from ganforge.storage.checkpoint import Weights

# How much red, green and blue count in gray, as when Pillow converts an image (ITU-R 601).
_LUMA = (0.299, 0.587, 0.114)


def recoloured(
    weights: Weights, network: nn.Module, before: int, after: int, leave: Collection[str] = ()
) -> Weights:
    """Resize the tensors that differ from the network's by their channels alone, apart from those to `leave`.

    A layer that made gray then makes that gray in each colour, and one that read gray reads their mean.
    What makes or reads a new alpha channel keeps the network's own initial values.
    """
    wanted, fitted = network.state_dict(), dict(weights)
    for key in (wanted.keys() & weights.keys()) - set(leave):
        tensor, shape = weights[key], wanted[key].shape
        if tensor.ndim != len(shape):
            continue
        differing = [axis for axis, size in enumerate(shape) if size != tensor.shape[axis]]
        if len(differing) != 1:
            continue
        (axis,) = differing
        transposed = getattr(network.get_submodule(key.rpartition(".")[0]), "transposed", False)
        makes_colours = tensor.ndim == 1 or axis == int(bool(transposed))
        if shape[axis] * before != tensor.shape[axis] * after or tensor.shape[axis] % before:
            continue
        colours = tensor.chunk(before, axis)[:3]
        if before == 1:
            colours = (tensor if makes_colours else tensor / 3,) * 3
        elif after == 1:
            colours = (_mixed(colours, _LUMA if makes_colours else (1, 1, 1)),)
        alpha = wanted[key].to(tensor).chunk(after, axis)[3:]
        fitted[key] = torch.cat([*colours, *alpha], axis)
        if key.endswith(("weight_u", "weight_v")):  # Spectral norm's singular vectors.
            fitted[key] = nn.functional.normalize(fitted[key], dim=0)
    return fitted


def _mixed(colours: tuple[Tensor, ...], shares: tuple[float, ...]) -> Tensor:
    return torch.stack([share * colour for share, colour in zip(shares, colours, strict=True)]).sum(0)
