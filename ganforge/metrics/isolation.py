"""Keeping scoring apart from the training around it: its precision, its randomness, its failures."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch

from ganforge.errors import Diverged, UserError
from ganforge.team import Team

T = TypeVar("T")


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


def together(team: Team, work: Callable[[], T]) -> T:
    """Run `work` on every rank. If it fails on one it fails on all, so that none is left waiting."""
    try:
        result = work()
    except (Diverged, UserError) as error:
        team.gather(error)
        raise
    for failure in team.gather(None):
        if failure is not None:
            raise failure
    return result


def on_leader(team: Team, work: Callable[[], T]) -> T:
    """Run `work` on the leader alone. Every rank gets its result, or its failure."""
    results = together(team, lambda: [work()] if team.is_leader else [])
    return team.from_leader(results)[0]
