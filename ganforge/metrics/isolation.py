"""Keeping scoring apart from the training around it: its precision and its randomness."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch


@contextlib.contextmanager
def isolated(device: torch.device, seed: int = 0) -> Iterator[None]:
    """Plain fp32 without gradients, on seeded random generators that are put back afterwards."""
    backends: Any = torch.backends
    kernels = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn, backends.mkldnn.matmul]
    precisions = [kernel.fp32_precision for kernel in kernels]
    with _seeded(device, seed), torch.no_grad(), torch.autocast(device.type, enabled=False):
        try:
            for kernel in kernels:
                kernel.fp32_precision = "ieee"
            yield
        finally:
            for kernel, precision in zip(kernels, precisions, strict=True):
                kernel.fp32_precision = precision


@contextlib.contextmanager
def _seeded(device: torch.device, seed: int) -> Iterator[None]:
    on_gpu = device.type in ("cuda", "mps")
    with torch.random.fork_rng([device] if on_gpu else [], device_type=device.type if on_gpu else "cuda"):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        elif device.type == "mps":
            torch.mps.manual_seed(seed)
        yield
