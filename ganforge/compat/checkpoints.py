"""Opening checkpoints: ours, shared folders, AutoGAN's, TransGAN's and state dicts, bare or wrapped."""

from pathlib import Path
from typing import Any

import torch

from ganforge.compat.supernet import drop_untrained_branches
from ganforge.compat.wrappers import find_networks, is_state_dict
from ganforge.errors import UserError
from ganforge.files import check_format_version, expanded, read_json
from ganforge.storage.checkpoint import FORMAT_VERSION, Checkpoint
from ganforge.storage.migrations import upgrade_checkpoint
from ganforge.storage.saves import reported_save, save_files
from ganforge.storage.shared import read_shared, shared_folder
from ganforge.storage.weight_files import read_weight_file

_WHAT_TO_GIVE = (
    "Give a run folder, a finished search's folder, a checkpoint file, an exported folder or hf://OWNER/NAME."
)
_STATE_DICTS = ("gen_state_dict", "avg_gen_state_dict", "dis_state_dict")
# What is kept of another tool's file, if it has the right type.
_UPSTREAM_ENTRIES: dict[str, Any] = {
    **dict.fromkeys((*_STATE_DICTS, "gen_optimizer", "dis_optimizer"), dict),
    **{"epoch": int | float, "step": int, "best_fid": object, "fixed_z": torch.Tensor},
    **{"gen_model": str, "dis_model": str},
}


def find_checkpoint(path: str | Path) -> Path:
    """Return `path` if it is a file, and for a run's or a search's folder the checkpoint that it reported."""
    path = expanded(path)
    if (pointer := path / "best_model.json").is_file():
        named = read_json(pointer)
        if not isinstance(named, dict) or not isinstance(named.get("checkpoint"), str):
            raise UserError(f"{pointer} is damaged. Run the search's command again, which writes it anew.")
        path = (path / named["checkpoint"]).parent
    if path.is_file():
        return path
    for folder in (path / "Model", path):
        if save := reported_save(folder):
            return save.path
        if unreadable := save_files(folder):
            return unreadable[0]  # Reading it will say what is wrong.
    if path.is_dir():
        raise UserError(f"{path} holds no Model/checkpoint.pth. {_WHAT_TO_GIVE}")
    raise UserError(f"There is no checkpoint at {path}. {_WHAT_TO_GIVE}")


def _from_another_tool(content: Any, path: Path) -> dict[str, Any]:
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


def read_checkpoint(path: str | Path) -> Checkpoint:
    """Read a checkpoint, the one that a run's folder reported, or a shared generator, onto the CPU."""
    if folder := shared_folder(path):
        return read_shared(folder)
    path = find_checkpoint(path)
    content = read_weight_file(path)
    if not (isinstance(content, dict) and "format_version" in content):
        return Checkpoint.from_stored(_from_another_tool(content, path), path)
    check_format_version(content["format_version"], FORMAT_VERSION, path)
    if not isinstance(content.get("settings"), dict):
        raise UserError(f"{path} has no settings, so it is not a ganforge checkpoint.")
    return Checkpoint.from_stored(upgrade_checkpoint(content), path)
