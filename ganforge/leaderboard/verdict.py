"""Whether the gap between two rows is more than seed noise."""

import itertools
import math
import statistics
from dataclasses import dataclass

from ganforge.leaderboard.table import Row, Table
from ganforge.results import SCORE_SIGNS

SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class Verdict:
    """Says whether two rows differ. `p_value` is None where one has a single seed, whose noise is unknown."""

    sentence: str
    p_value: float | None = None

    @property
    def distinct(self) -> bool | None:
        return None if self.p_value is None else self.p_value < SIGNIFICANCE


def compare(first: Row, second: Row, metric: str = "fid", tries: int = 1) -> Verdict:
    """Welch's two-sided t-test on the rows' seeds. The rows may come in either order.

    Where one row was picked as the best of several `tries`, Bonferroni's correction allows for that.
    """
    if not (first.values(metric) and second.values(metric)):
        return Verdict(f"{first.name} and {second.name} were not scored by the same metric.")
    leader, other = sorted((first, second), key=lambda row: SCORE_SIGNS[metric] * (row.mean(metric) or 0))
    ahead, behind = leader.values(metric), other.values(metric)
    means, has_seeds = (statistics.fmean(ahead), statistics.fmean(behind)), min(len(ahead), len(behind)) > 1
    if math.isclose(*means, rel_tol=1e-12):
        return Verdict(f"{first.name} ties with {second.name}.", 1 if has_seeds else None)
    lead = f"{leader.name} leads {other.name} by {abs(means[0] - means[1]):.3g}"
    if leader.flattered_by and not other.flattered_by:
        lead += " on a score that flatters it"
    if not has_seeds:
        return Verdict(f"{lead}, but one seed cannot show whether that is noise.")
    p_value = min(_welch(ahead, behind) * tries, 1)
    evidence = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"
    if tries > 1:
        evidence += f", allowing for a pick among {tries}"
    if p_value < SIGNIFICANCE:
        return Verdict(f"{lead}, which is more than seed noise ({evidence}).", p_value)
    return Verdict(f"{lead}, within seed noise ({evidence}): they cannot be told apart.", p_value)


def neighbours(table: Table) -> list[Verdict]:
    """Each row against the one below it."""
    return [compare(upper, lower, table.metrics[0]) for upper, lower in itertools.pairwise(table.rows)]


def _welch(a: list[float], b: list[float]) -> float:
    # scipy.stats has this test, and takes longer to import than a whole page takes to render.
    from scipy.special import stdtr

    gap = abs(statistics.fmean(a) - statistics.fmean(b))
    noise_a, noise_b = statistics.variance(a) / len(a), statistics.variance(b) / len(b)
    noise = noise_a + noise_b
    if noise == 0:
        return 0
    freedom = 1 / ((noise_a / noise) ** 2 / (len(a) - 1) + (noise_b / noise) ** 2 / (len(b) - 1))
    return float(2 * stdtr(freedom, -gap / math.sqrt(noise)))
