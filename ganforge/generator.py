"""Makes a generator's inputs and runs it. Training, scoring, measuring, sampling and export all use this."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

_LATENTS_PER_SEED = 64


def latents(indices: range, latent_dim: int, seed: int) -> torch.Tensor:
    """Draw normal N×latent_dim. Latent i depends on `seed` and i alone, however they are batched."""
    if not indices:
        return torch.empty(0, latent_dim)
    blocks, rows = np.divmod(np.asarray(indices), _LATENTS_PER_SEED)
    needed, places = np.unique(blocks, return_inverse=True)
    shape = (_LATENTS_PER_SEED, latent_dim)
    noise = [np.random.default_rng([seed, block]).standard_normal(shape, np.float32) for block in needed]
    return torch.from_numpy(np.stack(noise)[places, rows])


class GeneratorInput(NamedTuple):
    """Holds N×latent_dim latents, N class numbers if there are classes, and N×... noise for each layer."""

    latent: Tensor
    label: Tensor | None = None
    noise: tuple[Tensor, ...] = ()

    def map(self, change: Callable[[Tensor], Tensor]) -> "GeneratorInput":
        label = None if self.label is None else change(self.label)
        return GeneratorInput(change(self.latent), label, tuple(map(change, self.noise)))


class GeneratorInterface:
    """Wraps a generator network, which always takes latents.

    One with `num_labels` is also given `label=`, and one with `noise_shapes` is given `noise=`.
    """

    def __init__(self, network: nn.Module, latent_dim: int, device: torch.device | str = "cpu") -> None:
        self.network, self.latent_dim, self.device = network, latent_dim, torch.device(device)
        self.num_labels: int = getattr(network, "num_labels", 0)
        self.noise_shapes: list[tuple[int, ...]] = list(getattr(network, "noise_shapes", ()))

    def inputs(self, indices: range, seed: int) -> GeneratorInput:
        """Return the inputs with these numbers. Each depends on `seed` and its number alone."""
        label = torch.tensor(indices, dtype=torch.long) % self.num_labels if self.num_labels else None
        streams = [np.random.default_rng([seed, index, 1]) for index in indices if self.noise_shapes]
        noise = tuple(
            torch.from_numpy(np.stack([stream.standard_normal(shape, np.float32) for stream in streams]))
            for shape in self.noise_shapes
        )
        return GeneratorInput(latents(indices, self.latent_dim, seed), label, noise).map(
            lambda t: t.to(self.device)
        )

    def random_inputs(self, randn: Callable[..., Tensor], count: int, label: Tensor | None) -> GeneratorInput:
        """Return a training batch's inputs, drawn by `randn(count, *shape)`."""
        latent = randn(count, self.latent_dim)
        return GeneratorInput(latent, label, tuple(randn(count, *shape) for shape in self.noise_shapes))

    def __call__(self, inputs: GeneratorInput) -> Tensor:
        """Return N×C×H×W images in about [-1, 1]."""
        more: dict[str, Any] = {"label": inputs.label} if self.num_labels else {}
        if self.noise_shapes:
            more["noise"] = inputs.noise
        return self.network(inputs.latent, **more)
