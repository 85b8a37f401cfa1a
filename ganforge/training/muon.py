"""Muon (Jordan et al. 2024), which steps every direction of a weight matrix about equally far.

PyTorch's own takes no convolutions, and works in bfloat16, which most CPUs only emulate.
"""

from typing import Any

import torch
from torch import Tensor

# The first three Newton-Schulz polynomials of Polar Express (Amsel et al. 2025).
_POLYNOMIALS = ((8.287, -23.596, 17.300), (4.107, -2.948, 0.545), (3.949, -2.909, 0.552))
# The root mean square of an update, in learning rates. Adam's is about this too, so a rate suits both.
_UPDATE_SIZE = 0.5
_FEWEST_ROWS = 5


def orthogonalized(matrix: Tensor) -> Tensor:
    """Return the matrix with the same singular vectors, and singular values brought close to each other."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalized(matrix.T).T
    matrix = matrix / matrix.norm().clamp(min=1e-20)
    # Iterating on the small Gram matrix saves most of the work, but needs more digits than TF32 has.
    gram = (matrix @ matrix.T).to(torch.float64 if matrix.is_cuda else matrix.dtype)
    product = identity = torch.eye(len(gram), dtype=gram.dtype, device=gram.device)
    for a, b, c in _POLYNOMIALS:
        factor = torch.addmm(a * identity + b * gram, gram, gram, alpha=c)
        product, gram = factor @ product, factor @ gram @ factor
    return product.to(matrix.dtype) @ matrix


class Muon(torch.optim.Adam):
    """Steps weight matrices along their orthogonalised gradients, without momentum, and the rest by Adam."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        # The loss scaler must skip a step that overflowed, since only fused Adam's kernel would notice it.
        self._step_supports_amp_scaling = False

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None and weight.dim() > 1 and len(weight) >= _FEWEST_ROWS:
                    update = orthogonalized(weight.grad.flatten(1))
                    size = update.norm().clamp(min=1e-20) / update.numel() ** 0.5
                    weight.addcdiv_(update.reshape(weight.shape), size, value=-_UPDATE_SIZE * group["lr"])
                    weight.grad = None
        super().step()
