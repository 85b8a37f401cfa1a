"""Finds the networks in the dictionaries and key prefixes that training scripts wrap them in."""

import re
from pathlib import Path
from typing import Any

import torch

from ganforge.compat.keys import unwrapped
from ganforge.compat.optimizer_state import drop_untrained_branches
from ganforge.errors import UserError
from ganforge.storage.checkpoint import Weights

_GENERATOR = r"(net_?|model_?)?(g|gen|generator)"
# Upstream's key for each network, and what other scripts call it.
_NAMES = {
    "gen_state_dict": _GENERATOR,
    "avg_gen_state_dict": rf"{_GENERATOR}_?(ema|avg)|(ema|avg)_?{_GENERATOR}|ema",
    "dis_state_dict": r"(net_?|model_?)?(d|dis|disc|discriminator|critic)",
}
# Entries that hold a whole model, the averaged ones first.
_WRAPPERS = (
    *("model_ema", "state_dict_ema", "params_ema"),
    *("state_dict", "model_state_dict", "model_state", "model", "net", "params", "weights", "module"),
)
_STATE_DICTS = ("gen_state_dict", "avg_gen_state_dict", "dis_state_dict")
# What is kept of another tool's file, if it has the right type.
_UPSTREAM_ENTRIES: dict[str, Any] = {
    **dict.fromkeys((*_STATE_DICTS, "gen_optimizer", "dis_optimizer"), dict),
    **{"epoch": int | float, "step": int, "best_fid": object, "fixed_z": torch.Tensor},
    **{"gen_model": str, "dis_model": str},
}


def is_state_dict(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and len(value) > 0
        and all(isinstance(key, str) and torch.is_tensor(tensor) for key, tensor in value.items())
    )


def _role(name: object) -> str | None:
    bare = re.sub(r"_?state(_dict)?$", "", str(name).lower())
    return next((role for role, pattern in _NAMES.items() if re.fullmatch(pattern, bare)), None)


def _split_by_prefix(state: Weights, whole_gan: bool) -> dict[str, Weights]:
    found: dict[str, Weights] = {}
    for key, tensor in state.items():
        prefix, _, rest = unwrapped(key).removeprefix("model.").partition(".")
        if rest and (role := _role(prefix)):
            found.setdefault(role, {})[rest] = tensor
    # One such name among others may be just a layer of a lone generator.
    divides = whole_gan or len(found) > 1 or sum(map(len, found.values())) == len(state)
    return found if found and divides else {"gen_state_dict": state}


def find_networks(content: Any, whole_gan: bool = False, depth: int = 3) -> dict[str, Weights]:
    """Return the state dicts in a file's content, under upstream's keys."""
    if is_state_dict(content):
        return _split_by_prefix(content, whole_gan)
    if not isinstance(content, dict) or not depth:
        return {}
    if named := {role: v for name, v in content.items() if (role := _role(name)) and is_state_dict(v)}:
        return named
    lightning = "pytorch-lightning_version" in content
    inner = (find_networks(content.get(name), lightning, depth - 1) for name in _WRAPPERS)
    return next(filter(None, inner), {})


def upstream_entries(content: Any, path: Path) -> dict[str, Any]:
    """Return what can be used of another tool's file, under upstream's keys."""
    entries = [str(key) for key in content] if isinstance(content, dict) else []
    if not {"gen_state_dict", "avg_gen_state_dict"}.intersection(entries):
        content = find_networks(content)
    states = [key for key in _STATE_DICTS if key in content]
    if not set(states) - {"dis_state_dict"} or not all(is_state_dict(content[key]) for key in states):
        holds = f" Its entries are {', '.join(entries[:8])}{', ...' * (len(entries) > 8)}." * bool(entries)
        raise UserError(
            f"{path} holds no generator weights under a known name.{holds} Give a checkpoint from ganforge, "
            "AutoGAN or TransGAN, or a generator's state dict, bare or under `generator` or `state_dict`."
        )
    content.setdefault("gen_state_dict", content.get("avg_gen_state_dict"))
    drop_untrained_branches(content)
    # NumPy's scalars would make any checkpoint that inherits them unreadable with weights_only.
    plain = {key: value.item() if getattr(value, "ndim", 1) == 0 else value for key, value in content.items()}
    return {
        key: plain[key]
        for key, kind in _UPSTREAM_ENTRIES.items()
        if key in plain and isinstance(plain[key], kind)
    }
