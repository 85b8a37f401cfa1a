"""The moving average of a network's weights, and the statistics that belong to it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ganforge.config.groups.training import AverageSettings

_POWER_ITERATIONS = 20


def ema_beta(settings: AverageSettings, step: int, batch: int, images_seen: int, batches: int = 1) -> float:
    """Return the old average's weight after step `step`, from 0, which took `batches` batches."""
    if step < settings.ema_start or settings.ema == 0:
        return 0.0
    warm_up = settings.ema_warmup
    beta = 0.5 ** (batch / (1000 * settings.ema_kimg)) if settings.by_half_life else settings.ema
    images = batch * batches if settings.ema_warmup_unit == "step" else batch
    return min(beta, 0.5 ** (images / (warm_up * images_seen))) if warm_up else beta


class MovingAverage:
    """Keeps `averaged`'s parameters at a moving average of `live`'s."""

    def __init__(self, live: nn.Module, averaged: nn.Module) -> None:
        self.live, self.averaged = live, averaged.eval().requires_grad_(False)
        self._sources, self._targets = list(live.parameters()), list(averaged.parameters())
        self.reset()

    def reset(self) -> None:
        self.averaged.load_state_dict(self.live.state_dict())

    @torch.no_grad()
    def update(self, share: float | Tensor) -> None:
        """Move the average this `share` of the way to the live weights."""
        shares: Any = [share] * len(self._targets) if isinstance(share, Tensor) else share
        torch._foreach_lerp_(list(self._targets), list(self._sources), shares)

    @torch.no_grad()
    def refresh_buffers(self, calibrate: Callable[[], None]) -> None:
        """Recompute spectral-norm vectors and running statistics for the averaged weights.

        The live network's describe other weights. `calibrate` passes inputs through the average.
        """
        for target, source in zip(self.averaged.buffers(), self.live.buffers(), strict=True):
            target.copy_(source)
        for module in self.averaged.modules():
            if hasattr(module, "weight_u") and hasattr(module, "weight_orig"):
                _converge_singular_vectors(module)

        norms = [m for m in self.averaged.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)]
        if not norms:
            return
        for norm in norms:
            norm.reset_running_stats()
            norm.momentum = None  # a plain mean over the calibration batches
            norm.train()
        try:
            calibrate()
        finally:
            self.averaged.eval()


def _converge_singular_vectors(module: nn.Module) -> None:
    weight = module.get_parameter("weight_orig")
    u, v = module.get_buffer("weight_u"), module.get_buffer("weight_v")
    transposed = isinstance(module, nn.modules.conv._ConvTransposeNd)
    matrix = (weight.transpose(0, 1) if transposed else weight).reshape(len(u), -1)
    for _ in range(_POWER_ITERATIONS):
        v.copy_(nn.functional.normalize(matrix.T @ u, dim=0))
        u.copy_(nn.functional.normalize(matrix @ v, dim=0))
