"""Reads another tool's optimiser state: whose moments it holds, and so which parameters were trained."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ganforge.compat.keys import has_both_block_kinds, optimizer_ids, our_key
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


def drop_untrained_branches(checkpoint: dict[str, Any]) -> None:
    """Cut a derived run's checkpoint down to its generator, so that a wrong `--arch` fails to load.

    AutoGAN saves its whole supernet and no `--arch`, but the optimiser shows which branches were trained.
    """
    state, optimizer = checkpoint["gen_state_dict"], checkpoint.get("gen_optimizer", {})
    ids = optimizer_ids(state, optimizer) if has_both_block_kinds(state) else None
    trained = {key: number for key, number in (ids or {}).items() if number in optimizer["state"]}
    # A search trains every branch, and any of its generators may be drawn from it.
    if not trained or has_both_block_kinds(trained):
        return
    layers = {key.rpartition(".")[0] for key in trained}
    for name in {"gen_state_dict", "avg_gen_state_dict"} & set(checkpoint):
        checkpoint[name] = {
            key: value for key, value in checkpoint[name].items() if key.rpartition(".")[0] in layers
        }
    for group in optimizer["param_groups"]:
        group["params"] = [number for number in group["params"] if number in optimizer["state"]]
