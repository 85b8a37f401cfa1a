"""Choosing the device, and how training uses it."""

import ctypes
import functools
import gc
import platform
import re

import torch

from ganforge.config.groups.training import ENDLESS, MachineSettings
from ganforge.console import log
from ganforge.errors import UserError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# cuDNN's tuner tries every algorithm on each new shape of convolution, which only a long run repays.
_STEPS_WORTH_TUNING = range(20_000, ENDLESS)


def pick_device(settings: MachineSettings, slot: int | None = None) -> torch.device:
    """The device for this process. `slot` is its number among several on this node."""
    if not (parsed := re.fullmatch(r"auto|cpu|mps|cuda(?::(\d+))?", settings.device)):
        raise UserError(f"--device cannot be {settings.device!r}: use auto, cpu, cuda, cuda:N or mps.")
    if settings.device == "cpu":
        return torch.device("cpu")
    if settings.device == "mps":
        if slot:
            raise UserError("--device mps trains in one process. Leave out --nproc.")
        if not torch.backends.mps.is_available():
            raise UserError(
                "--device mps needs a Mac with Apple silicon, and PyTorch sees none. Use --device cpu."
            )
        return torch.device("mps")
    if not (count := torch.cuda.device_count() if torch.cuda.is_available() else 0):
        if settings.device != "auto":
            raise UserError(
                f"--device {settings.device} needs a GPU, and PyTorch sees none. Use --device cpu."
            )
        if settings.gpu is not None:
            log.warning(
                f"--gpu {settings.gpu} is ignored: PyTorch sees no GPU. To insist on one, give --device cuda."
            )
        return torch.device("cpu")

    index = (int(parsed[1]) if parsed[1] else settings.gpu or 0) + (slot or 0)
    if index >= count:
        raise UserError(
            f"GPU {index} is needed, but PyTorch sees {count}. Check --device, --gpu and --nproc."
        )
    if problem := _missing_kernels(index):
        if settings.device != "auto":
            raise UserError(f"{problem}, or use --device cpu.")
        _warn_once(f"{problem}. Until then, the CPU does the work.")
        return torch.device("cpu")
    return torch.device("cuda", index)


_warn_once = functools.cache(log.warning)


def _missing_kernels(index: int) -> str | None:
    """Explain why this PyTorch cannot run a GPU that it sees, if it cannot."""
    built = re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
    major, minor = torch.cuda.get_device_capability(index)
    own = 10 * major + minor
    # Compiled kernels run on later GPUs of their own generation, and PTX on any later GPU.
    if not built or any(int(n) <= own and (kind == "compute" or int(n) // 10 == major) for kind, n in built):
        return None
    return (
        f"PyTorch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(index)}, which is "
        f"sm_{own}: it was built for {', '.join(map('_'.join, built))}. Install a build that has them, for "
        f"{'an older' if own < int(built[0][1]) else 'a newer'} CUDA, from pytorch.org/get-started"
    )


def gpu_count(settings: MachineSettings) -> int:
    return torch.cuda.device_count() if pick_device(settings).type == "cuda" else 0


def prepare_for_training(device: torch.device, steps: int = 0) -> None:
    """Turn on the fast paths for so many steps. Scoring turns TF32 off again for as long as it runs."""
    if device.type == "cpu" and platform.libc_ver()[0] == "glibc":
        # By default glibc returns each step's activations to the kernel, and the next step faults
        # every page in again.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
    if device.type == "cuda":
        if device.index is not None:
            torch.cuda.set_device(device)
        exact = torch.are_deterministic_algorithms_enabled()
        torch.backends.cudnn.benchmark = steps in _STEPS_WORTH_TUNING and not exact
        # Setting `fp32_precision` instead makes the older getters raise, and `torch.compile` calls them.
        torch.set_float32_matmul_precision("high")


def free_memory(device: torch.device, compiled: bool = False) -> None:
    """Free what finished work left on a GPU and, if it was `compiled`, in the compiler.

    The compiler counts every network of one class against a single limit, and then stops compiling.
    """
    if compiled:
        torch.compiler.reset()
    if device.type == "cuda":
        gc.collect()
        torch.cuda.empty_cache()


def precision_on(device: torch.device, precision: str) -> str:
    """Resolve `--precision auto` and `native`."""
    if precision not in ("auto", "native"):
        return precision
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    return "bf16" if precision == "native" and device.type == "cpu" and _cpu_has_bf16() else "fp32"


def _cpu_has_bf16() -> bool:
    # oneDNN's own answer is also yes where it would emulate bf16, which is slower than fp32.
    return (
        torch.cpu._is_avx512_bf16_supported()
        and torch.backends.mkldnn.is_available()
        and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


def is_out_of_memory(error: BaseException) -> bool:
    # The allocators of Unix, Windows and MPS raise a plain RuntimeError.
    plain = re.search(r"can't allocate memory|not enough memory|MPS backend out of memory", str(error))
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or plain is not None
