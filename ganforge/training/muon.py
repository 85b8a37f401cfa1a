"""Muon (Jordan et al. 2024), which steps every direction of a weight matrix about equally far.

PyTorch's own takes no convolutions, and works in bfloat16, which most CPUs only emulate.
"""

import functools
from typing import Any

import torch
from torch import Tensor

# The first three Newton-Schulz polynomials of Polar Express (Amsel et al. 2025).
_POLYNOMIALS = ((8.287, -23.596, 17.300), (4.107, -2.948, 0.545), (3.949, -2.909, 0.552))
# The root mean square of an update, in learning rates. Adam's is about this too, so a rate suits both.
_UPDATE_SIZE = 0.5
_FEWEST_ROWS = 5


def orthogonalized(matrices: list[Tensor]) -> list[Tensor]:
    """Return matrices with the same singular vectors, and singular values brought close to each other."""
    scaled = torch._foreach_div(matrices, _norms(matrices).unbind())
    is_tall = [len(matrix) > matrix.shape[1] for matrix in matrices]
    wide = [matrix.T if tall else matrix for matrix, tall in zip(scaled, is_tall, strict=True)]
    # Iterating on the small Gram matrices saves most of the work, and those of one size share each operator.
    for rows in dict.fromkeys(map(len, wide)):
        places = [place for place, matrix in enumerate(wide) if len(matrix) == rows]
        factors = _inverse_roots(torch.stack([wide[place] @ wide[place].T for place in places]))
        for place, factor in zip(places, factors.unbind(), strict=True):
            wide[place] = factor @ wide[place]
    return [matrix.T if tall else matrix for matrix, tall in zip(wide, is_tall, strict=True)]


def _norms(matrices: list[Tensor]) -> Tensor:
    return torch.stack(torch._foreach_norm(matrices)).clamp_(min=1e-20)


def _inverse_roots(grams: Tensor) -> Tensor:
    """Approximate the inverse square roots of N×R×R Gram matrices whose traces are 1."""
    # The iteration needs more digits than TF32 has.
    gram = grams.to(torch.float64 if grams.is_cuda else grams.dtype)
    factors: list[Tensor] = []
    for a, b, c in _POLYNOMIALS:
        gram = factors[-1].bmm(gram).bmm(factors[-1]) if factors else gram
        factors.append(torch.baddbmm(gram, gram, gram, beta=b, alpha=c))
        factors[-1].diagonal(dim1=1, dim2=2).add_(a)
    return functools.reduce(torch.bmm, reversed(factors)).to(grams.dtype)


class Muon(torch.optim.Adam):
    """Steps weight matrices along their orthogonalised gradients, without momentum, and the rest by Adam."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        # The loss scaler must skip a step that overflowed, since only fused Adam's kernel would notice it.
        self._step_supports_amp_scaling = False

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            trained = (weight for weight in group["params"] if weight.grad is not None)
            if not (weights := [each for each in trained if each.dim() > 1 and len(each) >= _FEWEST_ROWS]):
                continue
            updates = orthogonalized([weight.grad.flatten(1) for weight in weights])
            # The rate may be a tensor.
            scales = torch.div(-_UPDATE_SIZE * group["lr"], _norms(updates)).unbind()
            shaped = [update.reshape(weight.shape) for update, weight in zip(updates, weights, strict=True)]
            torch._foreach_addcmul_(weights, shaped, scales, [weight.numel() ** 0.5 for weight in weights])
            for weight in weights:
                weight.grad = None
        super().step()
