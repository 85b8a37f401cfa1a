"""Makes the images of a user's generator N×C×H×W in [-1, 1], whatever its own layout and range."""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ganforge.config.groups.networks import NetworkSettings
from ganforge.data.decoding.levels import SIGNED, ValueRange, is_signed, likely_range, usual_range
from ganforge.errors import UserError
from models_search.adapters.calls import first_layer, trial_run

_LAYERS = ("conv", "linear", "matmul", "__matmul__", "mm", "bmm", "addmm", "baddbmm", "einsum")
_SQUASHING = ("tanh", "sigmoid", "special_expit")
_HUGE = 1e4
_IMAGES_LOOKED_AT = 16


class _Saturating(TorchFunctionMode):
    """Puts huge noise in place of what layers compute, so that a network's output reaches its bounds."""

    def __torch_function__(
        self, func: Callable[..., Any], _types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        name, result = getattr(func, "__name__", ""), func(*args, **(kwargs or {}))
        if name in _SQUASHING:
            return func(_HUGE * torch.randn_like(result))
        return _HUGE * torch.randn_like(result) if name.startswith(_LAYERS) else result


def fit_output(
    network: nn.Module, settings: NetworkSettings, shape: tuple[int, int, int], label: str
) -> None:
    """Convert a generator's output from `--gen_range`, or else from the range that its code bounds it to.

    The bounds do not depend on the weights, so bright images and untrained networks cannot mislead.
    """
    network.register_forward_hook(functools.partial(_as_images, label, shape))
    ends = settings.gen_range or _bounds(network, settings.latent_dim, label)
    vars(network)["range_is_open"] = ends is None
    if ends and ends != SIGNED:
        network.register_forward_hook(functools.partial(_as_signed, ends))


def check_range(network: nn.Module, settings: NetworkSettings) -> None:
    """Refuse another tool's weights if the generator's code sets no range, and its images leave doubt.

    Weights from ganforge need no check: they were trained on images in [-1, 1].
    """
    if not getattr(network, "range_is_open", False):
        return
    images = trial_run(network, settings.latent_dim, _IMAGES_LOOKED_AT)
    values = images[images.isfinite()].float().numpy(force=True)
    if values.size and not is_signed(values):
        low, high = float(values.min()), float(values.max())
        raise UserError(
            f"--gen_model {settings.gen_model} gives values from {low:.3g} to {high:.3g} with these weights, "
            "and its last layer does not say which mean black and white. Give the range of the images that "
            f"it was trained on, as in --gen_range {likely_range(low, high)}."
        )


def fit_input(discriminator: nn.Module) -> None:
    """Let a discriminator that begins with a dense layer over flattened images take N×C×H×W."""
    if isinstance(first := first_layer(discriminator), nn.Linear):
        first.register_forward_pre_hook(_flattened)


def _bounds(network: nn.Module, latent_dim: int, label: str) -> ValueRange | None:
    low = high = math.nan
    # A network that cannot run here, as on the meta device, shows any real mistake when it is used.
    with contextlib.suppress(Exception):
        trial_run(network, latent_dim)  # Whatever it keeps from its first call must not be noise.
        with _Saturating():
            values = trial_run(network, latent_dim).float()
        values = values[~values.isnan()]
        low, high = float(values.min()), float(values.max())
    if not (ends := usual_range(low, high)) and 0 <= low < 0.5 and high > 1.5:
        raise UserError(
            f"{label} can give no negative values, so its images do not run from -1 to 1. "
            "Say which values mean black and white, as in --gen_range 0 1."
        )
    return ends


def _as_images(
    label: str, wanted: tuple[int, int, int], _network: nn.Module, _inputs: Any, output: Any
) -> Tensor:
    """Return N×C×H×W from that, N×H×W×C, N×H×W, or flattened images: square, or of the `wanted` C×H×W."""
    if not isinstance(output, Tensor):
        raise UserError(f"{label} returns a {type(output).__name__}. Make it return one N×C×H×W tensor.")
    if output.shape[1:] in (wanted, (math.prod(wanted),), (wanted[0], wanted[1] * wanted[2])):
        return output.reshape(-1, *wanted)
    match tuple(output.shape[1:]):
        case (height, width, 1 | 3 | 4 as channels) if height not in (1, 3) and width != channels:
            return output.movedim(3, 1)
        case (_, _, _):
            return output
        case (1 | 3, pixels) if side := _side(pixels):
            return output.unflatten(2, (side, side))
        case (pixels, 1 | 3) if side := _side(pixels):
            return output.movedim(2, 1).unflatten(2, (side, side))
        case (height, width) if min(height, width) > 3:
            return output.unsqueeze(1)
        # No number is both a square and three times one.
        case (length,) if side := _side(length) or _side(length / 3):
            return output.unflatten(1, (-1, side, side))
    raise UserError(
        f"{label} returns N×{'×'.join(map(str, output.shape[1:])) or 1}, which does not fold into images "
        f"of {'×'.join(map(str, wanted))}, or into square ones. Make it return N×C×H×W."
    )


def _side(pixels: float) -> int:
    side = round(pixels**0.5)
    return side if side > 1 and side * side == pixels else 0


def _as_signed(ends: ValueRange, _network: nn.Module, _inputs: Any, images: Tensor) -> Tensor:
    black, white = ends
    return images * (2 / (white - black)) - (white + black) / (white - black)


def _flattened(layer: Any, inputs: tuple[Any, ...]) -> tuple[Any, ...] | None:
    if inputs and inputs[0].ndim == 4 and math.prod(inputs[0].shape[1:]) == layer.in_features:
        return (inputs[0].flatten(1),) if inputs[0].shape[-1] != layer.in_features else None
    return None
