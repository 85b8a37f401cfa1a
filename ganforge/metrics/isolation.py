"""Keeping scoring apart from the training around it: its precision and its randomness."""

import contextlib
from collections.abc import Iterator

import torch

from ganforge.seeds import forked_rng, reseed


@contextlib.contextmanager
def isolated(device: torch.device, seed: int = 0) -> Iterator[None]:
    """Plain fp32 without gradients, on seeded random generators that are put back afterwards."""
    # PyTorch's newer `fp32_precision` would make these getters raise, and `torch.compile` calls them.
    products, convolutions = torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32
    with forked_rng(device), torch.no_grad(), torch.autocast(device.type, enabled=False):
        reseed(device, seed)
        try:
            torch.set_float32_matmul_precision("highest")
            torch.backends.cudnn.allow_tf32 = False
            yield
        finally:
            torch.set_float32_matmul_precision(products)
            torch.backends.cudnn.allow_tf32 = convolutions
