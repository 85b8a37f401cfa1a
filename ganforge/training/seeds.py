"""Randomness as a function of what it is for, so that resuming needs no stored generator state."""

import contextlib
import hashlib
from collections.abc import Iterator

import torch


def derive_seed(*purpose: int | str) -> int:
    return int.from_bytes(hashlib.blake2b(repr(purpose).encode(), digest_size=7).digest())


def reseed(device: torch.device, *purpose: int | str) -> None:
    seed = derive_seed(*purpose)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)


@contextlib.contextmanager
def seeded(device: torch.device, *purpose: int | str) -> Iterator[None]:
    """Reseed PyTorch for the duration, then put its generators back as they were."""
    gpus = [device] if device.type in ("cuda", "mps") else []
    with torch.random.fork_rng(gpus, device_type=device.type if gpus else "cuda"):
        reseed(device, *purpose)
        yield
