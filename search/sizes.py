"""Scales a generator's shape to the largest widths that fit some limits."""

import bisect
import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch

from ganforge.config.spec import Spec
from ganforge.seeds import forked_rng
from ganforge.tasks.limits import GeneratorCost, latency_of
from ganforge.tasks.unconditional.cuts import widths_of, with_widths
from models_search.registry import build_generator, measure

Widths = tuple[int, ...]
# Convolutions are quickest on multiples of so many channels.
_QUICK = 8


def widths_in(spec: Spec) -> Widths:
    """Return the widths of a generator that can be cut."""
    described = widths_of(spec)
    assert described
    return tuple(described.are(spec.args()))


class Sizes:
    """Knows the cost of a generator at any widths. `spec` has its classes, and `count` widths.

    Every weight joins two groups of channels at most, so parameters and multiply-accumulates are quadratic
    in the widths. A few measurements then give all the others exactly, and at once.
    """

    def __init__(self, spec: Spec, count: int) -> None:
        self._spec, self._count = spec, count

    def latency_ms(self, widths: Widths) -> float:
        return latency_of(with_widths(self._spec, widths))

    @functools.cached_property
    def _coefficients(self) -> np.ndarray:
        steps = [np.zeros(self._count, int), *np.eye(self._count, dtype=int)]
        points = [(1 + a + b).tolist() for a, b in itertools.combinations_with_replacement(steps, 2)]
        with forked_rng(torch.device("cpu")):
            networks = (build_generator(with_widths(self._spec, each)) for each in points)
            measured = [measure(network, self._spec.networks.latent_dim) for network in networks]
        return np.linalg.solve([_terms(each) for each in points], measured).round()

    def counts(self, widths: Sequence[int]) -> tuple[int, int]:
        """Return the parameters and the multiply-accumulates."""
        params, macs = _terms(widths) @ self._coefficients
        return int(params), int(macs)

    def largest(self, shape: Sequence[float], most: Widths, limits: GeneratorCost) -> Widths | None:
        """Return the largest widths, in the proportions of `shape` and up to `most`, that fit the limits."""
        # Growing one channel at a time, these are all the widths from the narrowest to `most`.
        turns = sorted(((n + 0.5) / shape[at], at) for at, top in enumerate(most) for n in range(1, top))
        order = [at for _, at in turns]

        def widths(step: int) -> Widths:
            return tuple((1 + np.bincount(order[:step], minlength=len(most))).tolist())

        def is_too_large(step: int) -> bool:
            return not GeneratorCost(*self.counts(widths(step)), 0).is_within(limits)

        def is_too_slow(step: int) -> bool:
            return self.latency_ms(widths(step)) > limits.latency_ms

        fitting = bisect.bisect(range(len(order) + 1), False, key=is_too_large)
        if fitting and limits.latency_ms < math.inf and is_too_slow(fitting - 1):
            fitting = bisect.bisect(range(fitting), False, key=is_too_slow)
        return widths(fitting - 1) if fitting else None

    def rounded(self, widths: Widths, limits: GeneratorCost) -> Widths:
        """Return the nearest widths that train quickly, if those fit the limits. Small ones stay."""
        near = tuple(_QUICK * round(each / _QUICK) if each > 2 * _QUICK else each for each in widths)
        return near if GeneratorCost(*self.counts(near), 0).is_within(limits) else widths


def _terms(widths: Sequence[int]) -> np.ndarray:
    """Return 1, each width, and each product of two."""
    return np.array([a * b for a, b in itertools.combinations_with_replacement([1, *widths], 2)], float)
