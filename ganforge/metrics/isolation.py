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
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus), torch.no_grad(), torch.autocast(device.type, enabled=False):
        # Some generators add noise of their own.
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        try:
            for kernel in kernels:
                kernel.fp32_precision = "ieee"
            yield
        finally:
            for kernel, precision in zip(kernels, precisions, strict=True):
                kernel.fp32_precision = precision
