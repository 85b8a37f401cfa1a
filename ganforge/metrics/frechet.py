"""The Fréchet distance between Gaussians fitted to two sets of features (Heusel et al., 2017)."""

import contextlib
import dataclasses
import functools

import torch
from scipy.linalg import eigh
from scipy.linalg.lapack import dsygst

from ganforge.world import World

_EPSILON = torch.finfo(torch.float64).eps


@dataclasses.dataclass(frozen=True)
class Gaussian:
    """A mean (D) and a covariance (D×D), in float64 on the CPU."""

    mean: torch.Tensor
    covariance: torch.Tensor

    @property
    def is_point(self) -> bool:
        """Whether all the features were the same, but for their rounding to float32."""
        return bool(self.covariance.trace() <= 1e-10 * self.mean.square().sum())

    def eigenvalues_with(self, other: torch.Tensor) -> torch.Tensor:
        """The eigenvalues of `covariance @ other`, for another covariance matrix.

        With covariance = R Rᵀ they are those of the symmetric Rᵀ other R: real, and far cheaper than
        a matrix square root. R is kept for the next call.
        """
        if self._cholesky is None:
            return torch.linalg.eigvalsh(self._thin_root.T @ other @ self._thin_root)
        # LAPACK forms the lower half of that product from a triangular R in a quarter of the operations.
        product, _ = dsygst(other.numpy().T, self._cholesky.numpy(), itype=2, lower=True)
        return torch.linalg.eigvalsh(torch.from_numpy(product), UPLO="L")

    def eigenvalues_on(self, device: torch.device, other: torch.Tensor) -> torch.Tensor:
        """The same, with the work done on `device`. The answer is on the CPU."""
        root = (self._thin_root if self._cholesky is None else self._cholesky).to(device)
        return torch.linalg.eigvalsh(root.T @ other.to(device) @ root).cpu()

    @functools.cached_property
    def _cholesky(self) -> torch.Tensor | None:
        factor, singular = torch.linalg.cholesky_ex(self.covariance)
        return None if singular else factor

    @functools.cached_property
    def _thin_root(self) -> torch.Tensor:
        """D×rank, for a covariance of fewer images than dimensions."""
        try:
            values, vectors = torch.linalg.eigh(self.covariance)
        except torch.linalg.LinAlgError:
            # Repeated images can defeat its divide and conquer. The QR algorithm is slower, and converges.
            values, vectors = map(torch.from_numpy, eigh(self.covariance.numpy(), driver="ev"))
        kept = values > values[-1].abs() * len(values) * _EPSILON
        return vectors[:, kept] * values[kept].sqrt()


class Moments:
    """Running sums of features, so that memory does not grow with the number of images."""

    def __init__(self, width: int, device: torch.device) -> None:
        device = torch.device("cpu") if device.type == "mps" else device  # MPS has no float64.
        self._sum = torch.zeros(width, dtype=torch.float64, device=device)
        self._outer = torch.zeros(width, width, dtype=torch.float64, device=device)

    def add(self, features: torch.Tensor) -> None:
        features = features.to(self._sum.device).double()
        self._sum += features.sum(dim=0)
        self._outer.addmm_(features.T, features)

    def gaussian(self, count: int, world: World) -> Gaussian:
        """The fit to the `count` features that all ranks added between them."""
        mean = world.sum(self._sum) / count
        scatter = world.sum(self._outer).addr(mean, mean, alpha=-count)
        return Gaussian(mean, scatter.div_(count - 1))


def _eigenvalues(generated: Gaussian, reference: Gaussian, device: torch.device | None) -> torch.Tensor:
    if device is not None and device.type == "cuda":
        # The CPU takes over if the GPU is full, or its solver does not converge.
        with contextlib.suppress(RuntimeError):
            if (values := reference.eigenvalues_on(device, generated.covariance)).isfinite().all():
                return values
    return reference.eigenvalues_with(generated.covariance)


def frechet_distance(generated: Gaussian, reference: Gaussian, device: torch.device | None = None) -> float:
    """|μ₁ - μ₂|² + tr Σ₁ + tr Σ₂ - 2 tr √(Σ₁Σ₂). Later calls with the same `reference` are faster."""
    values = _eigenvalues(generated, reference, device)
    # With fewer images than dimensions most are rounding error, which the square root would magnify.
    overlap = values[values > values.abs().sum() * _EPSILON].sqrt().sum()
    shift = (generated.mean - reference.mean).square().sum()
    return max(0.0, float(shift + generated.covariance.trace() + reference.covariance.trace() - 2 * overlap))
