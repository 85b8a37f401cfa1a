"""Madam, the multiplicative optimiser of Bernstein et al. 2020. pytorch-optimizer has none."""

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

# The authors' defaults.
_BETA = 0.999
_LARGEST_STEP_IN_RATES = 10.0
_LARGEST_WEIGHT_IN_FIRST_RMS = 3.0


class Madam(torch.optim.Optimizer):
    """Multiplies each weight by about exp(±lr), so none changes sign and a zero stays zero."""

    def __init__(self, params: ParamsT, lr: float) -> None:
        super().__init__(params, {"lr": lr})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    self._update(weight, weight.grad, group["lr"])

    def _update(self, weight: Tensor, gradient: Tensor, lr: float) -> None:
        if not (state := self.state[weight]):
            limit = _LARGEST_WEIGHT_IN_FIRST_RMS * weight.norm() / weight.numel() ** 0.5
            state.update(updates=0, mean_square=torch.zeros_like(weight), limit=limit)
        state["updates"] += 1
        mean_square = state["mean_square"].lerp_(gradient.square(), 1 - _BETA)
        typical = (mean_square / (1 - _BETA ** state["updates"])).sqrt_().clamp_(min=1e-30)
        ratio = (gradient / typical).clamp_(-_LARGEST_STEP_IN_RATES, _LARGEST_STEP_IN_RATES)
        weight.mul_(ratio.mul_(weight.sign()).mul_(-lr).exp_()).clamp_(-state["limit"], state["limit"])
