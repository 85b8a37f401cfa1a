"""Reads a PyTorch or safetensors file. No file gets to run code, and a damaged one is refused."""

import pickle
import re
import warnings
import zipfile
from argparse import Namespace
from collections import OrderedDict
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, BinaryIO

import numpy as np
import safetensors.torch
import torch
from torch.torch_version import TorchVersion

from ganforge.errors import UserError, os_errors

_NUMPY_SCALAR = np.float64(0).__reduce__()[0]
_LIGHTNING = ("lightning.fabric.utilities.data", "lightning_fabric.utilities.data")
_LIGHTNING_1 = ("pytorch_lightning.utilities.parsing", "lightning.pytorch.utilities.parsing")
_ALLOWED: list[Any] = [
    (_NUMPY_SCALAR, "numpy.core.multiarray.scalar"),
    (_NUMPY_SCALAR, "numpy._core.multiarray.scalar"),
    np.dtype,
    *(type(np.dtype(name)) for name in ("float32", "float64", "int32", "int64")),
    Namespace,
    # Only pure paths can be made on every system.
    *((PurePosixPath, f"{module}.PosixPath") for module in ("pathlib", "pathlib._local")),
    *((PureWindowsPath, f"{module}.WindowsPath") for module in ("pathlib", "pathlib._local")),
    *((OrderedDict, f"{module}.AttributeDict") for module in (*_LIGHTNING, *_LIGHTNING_1)),
    TorchVersion,
]
# How files begin that arrive in place of weights.
_STAND_INS = {
    b"version https://git-lfs": "a Git LFS pointer, not the weights. Run `git lfs pull` in its repository",
    b"<!doctype html": "a web page, not the weights. Download the file itself, through a browser if need be",
}


def _passes_checksums(file: BinaryIO) -> bool:
    """Say whether a file is a whole zip, as `torch.save` writes. `torch.load` does not check that."""
    try:
        with zipfile.ZipFile(file) as archive:
            # PyTorch can be told to leave the checksums at zero.
            return not any(entry.CRC for entry in archive.infolist()) or archive.testzip() is None
    except Exception:  # Damage surfaces as almost any exception, depending on where it lies.
        return False


def read_weight_file(path: Path, only_safetensors: bool = False) -> Any:
    """Return the file's content, with its tensors on the CPU."""
    with os_errors(f"read {path}"), path.open("rb") as file:
        head = file.read(32)
        for beginning, what in _STAND_INS.items():
            if head.lstrip().lower().startswith(beginning):
                raise UserError(f"{path} is {what}.")
        if head.startswith(b"PK\x03\x04") and not _passes_checksums(file):
            raise UserError(
                f"{path} is damaged: it fails its checksums. Copy it again, or use an earlier one."
            )
        file.seek(0)
        try:
            if only_safetensors or (head[8:9] == b"{" and not head.startswith(b"PK\x03\x04")):
                return safetensors.torch.load_file(path)
            with torch.serialization.safe_globals(_ALLOWED), warnings.catch_warnings(action="ignore"):
                return torch.load(file, map_location="cpu", weights_only=True)
        except MemoryError:
            raise
        except Exception as error:
            if isinstance(error, pickle.UnpicklingError) and (name := re.search(r"GLOBAL (\S+)", str(error))):
                raise UserError(
                    f"{path} holds a pickled {name[1]}, and loading that could run code. "
                    "Save it again with only state dicts, tensors and plain values."
                ) from error
            kinds = "a PyTorch checkpoint or " * (not only_safetensors) + "a safetensors file"
            raise UserError(
                f"{path} is damaged, or is not {kinds}. Copy it again, or use an earlier one."
            ) from error
