"""Keeping scoring apart from the training around it: its precision and its randomness."""

import contextlib
from collections.abc import Iterator

import torch


@contextlib.contextmanager
def isolated(device: torch.device, seed: int = 0) -> Iterator[None]:
    """Plain fp32 without gradients, on seeded random generators that are put back afterwards."""
    # PyTorch's newer `fp32_precision` would make these getters raise, and `torch.compile` calls them.
    products, convolutions = torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32
    with _seeded(device, seed), torch.no_grad(), torch.autocast(device.type, enabled=False):
        try:
            torch.set_float32_matmul_precision("highest")
            torch.backends.cudnn.allow_tf32 = False
            yield
        finally:
            torch.set_float32_matmul_precision(products)
            torch.backends.cudnn.allow_tf32 = convolutions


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
