"""Randomness as a function of what it is for, so that resuming needs no stored generator state."""

import contextlib
import hashlib
from collections.abc import Iterator

import torch


def derive_seed(*purpose: int | str) -> int:
    return int.from_bytes(hashlib.blake2b(repr(purpose).encode(), digest_size=7).digest())


def reseed(device: torch.device, seed: int) -> None:
    """Seed the CPU's generator and the device's. Unlike `torch.manual_seed`, it leaves other GPUs alone."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)


def forked_rng(device: torch.device) -> contextlib.AbstractContextManager[None]:
    """Put PyTorch's generators back as they were, afterwards."""
    gpus = [device] if device.type in ("cuda", "mps") else []
    return torch.random.fork_rng(gpus, device_type=device.type if gpus else "cuda")


@contextlib.contextmanager
def seeded(device: torch.device, *purpose: int | str) -> Iterator[None]:
    """Reseed PyTorch for the duration."""
    with forked_rng(device):
        reseed(device, derive_seed(*purpose))
        yield
