"""Opening checkpoints: ours, AutoGAN's, TransGAN's and bare state dicts. No file gets to run code."""

import pickle
import re
import warnings
from argparse import Namespace
from pathlib import Path, PosixPath
from typing import Any

import numpy as np
import torch
from torch.torch_version import TorchVersion

from ganforge.checkpoint_format import FORMAT_VERSION, Checkpoint
from ganforge.compat.supernet import drop_untrained_branches
from ganforge.errors import UserError
from ganforge.files import check_format_version, expanded

_STATE_DICTS = ("gen_state_dict", "avg_gen_state_dict", "dis_state_dict")
# What is kept of another tool's file, if it has the right type.
_UPSTREAM_ENTRIES: dict[str, Any] = {
    **dict.fromkeys((*_STATE_DICTS, "gen_optimizer", "dis_optimizer"), dict),
    **{"epoch": int | float, "step": int, "best_fid": object, "fixed_z": torch.Tensor},
    **{"gen_model": str, "dis_model": str},
}
_NUMPY_SCALAR = np.float64(0).__reduce__()[0]
_ALLOWED: list[Any] = [
    (_NUMPY_SCALAR, "numpy.core.multiarray.scalar"),
    (_NUMPY_SCALAR, "numpy._core.multiarray.scalar"),
    np.dtype,
    *(type(np.dtype(name)) for name in ("float32", "float64", "int32", "int64")),
    Namespace,
    (PosixPath, "pathlib.PosixPath"),
    (PosixPath, "pathlib._local.PosixPath"),
    TorchVersion,
]


def find_checkpoint(path: str | Path) -> Path:
    """`path` if it is a file; for a run folder or its Model/ folder, the latest checkpoint there."""
    path = expanded(path)
    latest = [folder / name for folder in (path / "Model", path) for name in ("checkpoint.pth", "checkpoint")]
    for candidate in (path, *latest):
        if candidate.is_file():
            return candidate
    if path.is_dir():
        raise UserError(f"{path} holds no Model/checkpoint.pth. Give a run folder or a checkpoint file.")
    raise UserError(f"There is no checkpoint at {path}. Give a run folder or a checkpoint file.")


def _unpickle(path: Path) -> Any:
    try:
        file = path.open("rb")
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    try:
        with file, torch.serialization.safe_globals(_ALLOWED), warnings.catch_warnings(action="ignore"):
            return torch.load(file, map_location="cpu", weights_only=True)
    except MemoryError:
        raise
    except Exception as error:  # Damage surfaces as almost any exception, depending on where it lies.
        if isinstance(error, pickle.UnpicklingError) and (name := re.search(r"GLOBAL (\S+)", str(error))):
            raise UserError(
                f"{path} holds a pickled {name[1]}, and loading that could run code. "
                "Save it again with only state dicts, tensors and plain values."
            ) from error
        raise UserError(
            f"{path} is damaged, or is not a PyTorch checkpoint. Copy it again, or use an earlier one."
        ) from error


def _is_state_dict(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and len(value) > 0
        and all(isinstance(key, str) and torch.is_tensor(tensor) for key, tensor in value.items())
    )


def _from_another_tool(content: Any, path: Path) -> dict[str, Any]:
    if _is_state_dict(content):
        return {"gen_state_dict": content}
    states = [key for key in _STATE_DICTS if key in content] if isinstance(content, dict) else []
    if not set(states) - {"dis_state_dict"} or not all(_is_state_dict(content[key]) for key in states):
        raise UserError(
            f"{path} holds no generator weights. Give a checkpoint from ganforge, AutoGAN or TransGAN, "
            "or a generator's state dict."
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
    """Read a checkpoint, or the latest one of a run's folder, onto the CPU."""
    path = find_checkpoint(path)
    content = _unpickle(path)
    if not (isinstance(content, dict) and "format_version" in content):
        return Checkpoint.from_stored(_from_another_tool(content, path), path)
    check_format_version(content["format_version"], FORMAT_VERSION, path)
    if not isinstance(settings := content.get("settings"), dict):
        raise UserError(f"{path} has no settings, so it is not a ganforge checkpoint.")
    if content["format_version"] == 1 and settings.get("precision") != "auto":
        content["precision"] = settings.get("precision")
    return Checkpoint.from_stored(content, path)
