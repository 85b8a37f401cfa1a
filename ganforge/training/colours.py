"""Starts a colour network from gray weights, or a gray one from colour weights."""

from collections.abc import Collection

import torch
from torch import Tensor, nn

from ganforge.storage.checkpoint import Weights

# How much red, green and blue count in gray, as when Pillow converts an image (ITU-R 601).
_LUMA = (0.299, 0.587, 0.114)


def recoloured(weights: Weights, network: nn.Module, leave: Collection[str] = ()) -> Weights:
    """Resize the tensors that differ from the network's by their colours alone, apart from those to `leave`.

    A layer that made gray then makes that gray in each colour, and one that read gray reads their mean.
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
        if shape[axis] == 3 * tensor.shape[axis]:
            fitted[key] = torch.cat([tensor if makes_colours else tensor / 3] * 3, axis)
        elif 3 * shape[axis] == tensor.shape[axis]:
            fitted[key] = _mixed(tensor.chunk(3, axis), _LUMA if makes_colours else (1, 1, 1))
        if key.endswith(("weight_u", "weight_v")):  # Spectral norm's singular vectors.
            fitted[key] = nn.functional.normalize(fitted[key], dim=0)
    return fitted


def _mixed(colours: tuple[Tensor, ...], shares: tuple[float, ...]) -> Tensor:
    return torch.stack([share * colour for share, colour in zip(shares, colours, strict=True)]).sum(0)
