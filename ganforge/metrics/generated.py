"""Turning a generator, or stored images, into the numbered uint8 images that are scored."""

from collections.abc import Callable

import numpy as np
import torch

from ganforge.errors import Diverged

# Gives the images with these numbers, as uint8 N×C×H×W with one or three channels.
Draw = Callable[[range], torch.Tensor]

_LATENTS_PER_SEED = 64


def latents(indices: range, latent_dim: int, seed: int) -> torch.Tensor:
    """Standard normal N×latent_dim. Latent i depends on `seed` and i alone, however they are batched."""
    if not indices:
        return torch.empty(0, latent_dim)
    blocks, rows = np.divmod(np.asarray(indices), _LATENTS_PER_SEED)
    needed, places = np.unique(blocks, return_inverse=True)
    shape = (_LATENTS_PER_SEED, latent_dim)
    noise = [np.random.default_rng([seed, block]).standard_normal(shape, np.float32) for block in needed]
    return torch.from_numpy(np.stack(noise)[places, rows])


def check_finite(images: torch.Tensor) -> None:
    if not images.isfinite().all():
        raise Diverged("The generator's output is not finite.")


def quantize(images: torch.Tensor) -> torch.Tensor:
    """Images in [-1, 1] as the uint8 that a PNG of them would hold."""
    check_finite(images)
    return images.float().mul(127.5).add_(128).clamp_(0, 255).to(torch.uint8)


def draw_from(
    generator: Callable[[torch.Tensor], torch.Tensor], latent_dim: int, seed: int, device: torch.device
) -> Draw:
    """Images from a generator that is already in eval mode."""

    @torch.no_grad()
    def draw(indices: range) -> torch.Tensor:
        return quantize(generator(latents(indices, latent_dim, seed).to(device)))

    return draw


def draw_stored(pixels: np.ndarray, count: int | None = None) -> Draw:
    """Images from a uint8 N×C×H×W array, which may be memory-mapped.

    With `count`, that many are spaced evenly through it: the first few are often all of one class.
    """
    total = len(pixels)
    return lambda indices: torch.from_numpy(pixels[np.asarray(indices) * total // (count or total)])
