"""Whether the gap between two rows is more than seed noise."""

import itertools
import math
import statistics
from dataclasses import dataclass

from ganforge.ranking.table import Row, Table
from ganforge.ranking.welch import MOST_SEEDS, Gap
from ganforge.storage.results import SCORE_SIGNS

SIGNIFICANCE = 0.05
# Beyond the best rows of a long table, only neighbours are compared.
MOST_PAIRED_ROWS = 30


@dataclass(frozen=True)
class Verdict:
    """Says whether two rows differ. `p_value` is None where one has a single seed, whose noise is unknown.

    `interval` is that of the lead, and `more_seeds` what the row with fewer lacks to settle an open pair.
    """

    sentence: str
    p_value: float | None = None
    interval: tuple[float, float] | None = None
    more_seeds: int | None = None

    @property
    def distinct(self) -> bool | None:
        return None if self.p_value is None else self.p_value < SIGNIFICANCE


def compare(first: Row, second: Row, metric: str = "fid", tries: int = 1, pairs: int = 1) -> Verdict:
    """Welch's two-sided t-test on the rows' seeds. The rows may come in either order.

    Bonferroni's correction allows for a row that was picked as the best of several `tries`, and for the
    number of `pairs` that a table compares. A disqualified row's score says nothing, so it is not tested.
    """
    if out := [_cannot_win(row) for row in (first, second) if row.disqualified]:
        return Verdict(" ".join(out))
    if not (first.values(metric) and second.values(metric)):
        return Verdict(f"{first.name} and {second.name} were not scored by the same metric.")
    leader, other = sorted((first, second), key=lambda row: SCORE_SIGNS[metric] * (row.mean(metric) or 0))
    ahead, behind = leader.values(metric), other.values(metric)
    means, has_seeds = (statistics.fmean(ahead), statistics.fmean(behind)), min(len(ahead), len(behind)) > 1
    if math.isclose(*means, rel_tol=1e-12):
        return Verdict(f"{first.name} ties with {second.name}.", 1 if has_seeds else None)
    lead = f"{leader.name} leads {other.name} by {_figure(abs(means[0] - means[1]))}"
    if leader.flattered_by and not other.flattered_by:
        lead += " on a score that flatters it"
    if not has_seeds:
        return Verdict(f"{lead}, but one seed cannot show whether that is noise.")

    gap, significance = Gap.between(ahead, behind), SIGNIFICANCE / (tries * pairs)
    p_value, (low, high) = min(gap.p_value() * tries * pairs, 1), gap.interval(significance)
    evidence = f"95% interval {_figure(low)} to {_figure(high)}, "
    evidence += "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"
    evidence += f", allowing for a pick among {tries}" * (tries > 1)
    evidence += f", allowing for {pairs:,} pairs" * (pairs > 1)
    if p_value < SIGNIFICANCE:
        return Verdict(f"{lead}, which is more than seed noise ({evidence}).", p_value, (low, high))
    needed = gap.seeds_needed(significance)
    more = needed and needed - min(gap.seeds)
    outlook = f"Even {MOST_SEEDS} seeds each might not settle it."
    if more:
        outlook = f"About {more} more seed{'s' * (more > 1)} ({needed} each) should settle it."
    sentence = f"{lead}, within seed noise ({evidence}): they cannot be told apart. {outlook}"
    return Verdict(sentence, p_value, (low, high), more)


def neighbours(table: Table) -> list[Verdict]:
    """Each row against the one below it."""
    if not table.has_verdicts:
        return [Verdict("")] * (len(table.rows) - 1)
    pairs = _pairs(table)
    return [compare(*rows, table.metrics[0], pairs=pairs) for rows in itertools.pairwise(table.rows)]


def sentences(table: Table) -> list[str]:
    """Say how each sound row compares with the next, and why each of the others cannot win."""
    verdicts = zip(neighbours(table), table.rows[1:], strict=True)
    leads = [verdict.sentence for verdict, lower in verdicts if verdict.sentence and not lower.disqualified]
    return leads + [_cannot_win(row) for row in table.rows if row.disqualified]


def _cannot_win(row: Row) -> str:
    return f"{row.name} cannot win: it {row.disqualified}."


def beaten(table: Table) -> list[list[int]]:
    """For each row, the places (from 0) of the rows that it leads by more than seed noise."""
    values, pairs = _tested(table), _pairs(table)
    found: list[list[int]] = [[] for _ in values]
    for upper, ahead in enumerate(values):
        for lower in range(upper + 1, min(max(MOST_PAIRED_ROWS, upper + 2), len(values))):
            if min(len(ahead), len(values[lower])) > 1:
                gap = Gap.between(ahead, values[lower])
                found[upper] += [lower] * (gap.size > 0 and gap.p_value() * pairs < SIGNIFICANCE)
    return found


def _pairs(table: Table) -> int:
    """Count every pair that can be tested. The scores choose who is a neighbour, so any pair might be."""
    return max(math.comb(sum(len(values) > 1 for values in _tested(table)), 2), 1)


def _tested(table: Table) -> list[list[float]]:
    metric = table.metrics[0]
    return [row.values(metric) if table.has_verdicts and not row.disqualified else [] for row in table.rows]


def _figure(value: float) -> str:
    return f"{value:.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"
