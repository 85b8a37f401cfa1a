"""Choosing the device, and how training uses it."""

import ctypes
import gc
import platform
import re
from typing import Any

import torch

from ganforge.console import log
from ganforge.errors import UserError
from ganforge.training.settings import MachineSettings

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def pick_device(settings: MachineSettings, slot: int | None = None) -> torch.device:
    """The device for this process. `slot` is its number among several on this node."""
    if not (parsed := re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", settings.device)):
        raise UserError(f"--device cannot be {settings.device!r}: use auto, cpu, cuda or cuda:N.")
    if settings.device == "cpu":
        return torch.device("cpu")
    if not (count := torch.cuda.device_count() if torch.cuda.is_available() else 0):
        if settings.device != "auto":
            raise UserError(
                f"--device {settings.device} needs a GPU, and PyTorch sees none. Use --device cpu."
            )
        if settings.gpu is not None:
            log.warning(f"--gpu {settings.gpu} is ignored: PyTorch sees no GPU.")
        return torch.device("cpu")

    index = (int(parsed[1]) if parsed[1] else settings.gpu or 0) + (slot or 0)
    if index >= count:
        raise UserError(
            f"GPU {index} is needed, but PyTorch sees {count}. Check --device, --gpu and --nproc."
        )
    return torch.device("cuda", index)


def gpu_count(settings: MachineSettings) -> int:
    return torch.cuda.device_count() if pick_device(settings).type == "cuda" else 0


def prepare_for_training(device: torch.device) -> None:
    """Turn on the device's fast paths. Scoring turns TF32 off again for as long as it runs."""
    if device.type == "cpu" and platform.libc_ver()[0] == "glibc":
        # By default glibc returns each step's activations to the kernel, and the next step faults
        # every page in again.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = not torch.are_deterministic_algorithms_enabled()
        # Only the `fp32_precision` switches, as in scoring: PyTorch refuses a mix of them and `allow_tf32`.
        backends: Any = torch.backends
        for kernel in (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn):
            kernel.fp32_precision = "tf32"


def release(device: torch.device, compiled: bool = False) -> None:
    """Free what finished work left on a GPU and, if it was `compiled`, in the compiler.

    The compiler counts every network of one class against a single limit, and then stops compiling.
    """
    if compiled:
        torch.compiler.reset()
    if device.type == "cuda":
        gc.collect()
        torch.cuda.empty_cache()


def precision_on(device: torch.device, precision: str) -> str:
    """Resolve `--precision auto`."""
    native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return precision if precision != "auto" else "bf16" if native else "fp32"


def is_out_of_memory(error: BaseException) -> bool:
    # The CPU allocator raises a plain RuntimeError.
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error)
