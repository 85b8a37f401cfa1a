"""Another tool's optimiser state, by the names of our parameters."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ganforge.compat.keys import optimizer_ids, our_key
from ganforge.errors import UserError

_MISFIT = (
    "The checkpoint's optimiser state does not fit its weights. Use --init_from to take the weights alone."
)


def _converted(name: str, value: Any, parameter: Tensor) -> Any:
    if name == "step":  # PyTorch before 1.12 counted in an int.
        return torch.tensor(float(value))
    if torch.is_tensor(value) and value.dim() and value.shape != parameter.shape:
        raise UserError(_MISFIT)
    return value


def translate_optimizer_state(
    network: nn.Module,
    upstream_network_state: Mapping[str, Tensor],
    upstream_optimizer_state: Mapping[str, Any],
) -> dict[str, dict[str, Any]]:
    """The optimiser's state for each of `network`'s parameters that has one."""
    parameters = dict(network.named_parameters())
    ids = optimizer_ids(upstream_network_state, upstream_optimizer_state, dict(network.named_buffers()))
    if ids is None:
        raise UserError(_MISFIT)
    translated = {}
    for key, number in ids.items():
        name, state = our_key(key, parameters), upstream_optimizer_state["state"].get(number)
        if name in parameters and state:
            translated[name] = {k: _converted(k, value, parameters[name]) for k, value in state.items()}
    return translated
