"""Welch's t-test on two rows' seeds: the p-value, the interval, and the seeds that would show a gap.

scipy.stats has the test, and takes longer to import than a whole page takes to render.
"""

import bisect
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

POWER = 0.8
MOST_SEEDS = 100


class Gap(NamedTuple):
    """Holds the distance between two means, and each side's variance and number of seeds."""

    size: float
    variances: tuple[float, float]
    seeds: tuple[int, int]

    @classmethod
    def between(cls, a: Sequence[float], b: Sequence[float]) -> "Gap":
        size = abs(statistics.fmean(a) - statistics.fmean(b))
        return cls(size, (statistics.variance(a), statistics.variance(b)), (len(a), len(b)))

    def p_value(self) -> float:
        from scipy.special import stdtr

        error, freedom = self._error()
        return float(2 * stdtr(freedom, -self.size / error)) if error else 0.0

    def interval(self, significance: float) -> tuple[float, float]:
        error, freedom = self._error()
        margin = error * _critical(freedom, significance)
        return self.size - margin, self.size + margin

    def seeds_needed(self, significance: float) -> int | None:
        """Return the seeds of each row at which this gap and spread would pass the test four times in five.

        It is None where `MOST_SEEDS` would not do.
        """
        counts = range(min(self.seeds) + 1, MOST_SEEDS + 1)
        place = bisect.bisect(counts, POWER, key=lambda n: self._replace(seeds=(n, n))._power(significance))
        return counts[place] if place < len(counts) else None

    def _power(self, significance: float) -> float:
        from scipy.special import nctdtr

        error, freedom = self._error()
        missed = nctdtr(freedom, self.size / error, _critical(freedom, significance))
        # SciPy gives NaN far out in the tail.
        return 1.0 if math.isnan(missed) else float(1 - missed)

    def _error(self) -> tuple[float, float]:
        """Return the gap's standard error, and Welch and Satterthwaite's degrees of freedom."""
        parts = [variance / n for variance, n in zip(self.variances, self.seeds, strict=True)]
        if not (total := sum(parts)):
            return 0, 1
        shares = [(part / total) ** 2 / (n - 1) for part, n in zip(parts, self.seeds, strict=True)]
        return math.sqrt(total), 1 / sum(shares)


def _critical(freedom: float, significance: float) -> float:
    from scipy.special import stdtrit

    return -float(stdtrit(freedom, significance / 2))
