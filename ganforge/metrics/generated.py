"""Turning a generator, or stored images, into the numbered uint8 images that are scored."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch

from ganforge.alpha import without_hidden_colours
from ganforge.errors import Diverged
from ganforge.generator import GeneratorInterface
from ganforge.metrics.isolation import isolated

# Gives the images with these numbers, as uint8 N×C×H×W.
Draw = Callable[[range], torch.Tensor]


def in_batches(numbers: range, size: int) -> Iterator[range]:
    return (numbers[start : start + size] for start in range(0, len(numbers), size))


def check_finite(images: torch.Tensor) -> None:
    if not images.isfinite().all():
        raise Diverged("The generator's output is not finite.")


def quantize(images: torch.Tensor) -> torch.Tensor:
    """Images in [-1, 1] as the uint8 that a PNG of them would hold."""
    check_finite(images)
    return without_hidden_colours(images.float().mul(127.5).add_(128).clamp_(0, 255).to(torch.uint8))


def draw_from(
    generator: GeneratorInterface, seed: int, classes: Sequence[int] | np.ndarray | None = None
) -> Draw:
    """Draw images from a generator that is already in eval mode. `seed` also fixes any noise of its own.

    Image i has class number `classes[i]`, where those are given.
    """

    def draw(indices: range) -> torch.Tensor:
        own_noise = np.random.SeedSequence([seed, indices.start, 2]).generate_state(1)
        with isolated(generator.device, int(own_noise[0])):
            return quantize(generator(generator.inputs(indices, seed, classes)))

    return draw


def draw_stored(pixels: np.ndarray, count: int | None = None) -> Draw:
    """Images from a uint8 N×C×H×W array, which may be memory-mapped.

    With `count`, that many are spaced evenly through it: the first few are often all of one class.
    """
    total = len(pixels)
    return lambda indices: torch.from_numpy(pixels[np.asarray(indices) * total // (count or total)])
