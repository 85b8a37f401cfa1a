"""Intervals, the correction for many comparisons, and the seeds that would settle a pair."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from ganforge.protocol import AnyProtocol
from ganforge.ranking.table import Row, Table
from ganforge.ranking.verdict import beaten, compare, neighbours
from ganforge.storage.results import Result

SEEDS = st.lists(st.integers(0, 5000).map(lambda n: n / 100), min_size=2, max_size=6, unique=True)


def row(name, fids):
    return Row(
        name, tuple(Result(name=name, design=name, protocol={}, scores={"fid": float(fid)}) for fid in fids)
    )


def table(scores):
    return Table(
        AnyProtocol(), tuple(row(str(n), fids) for n, fids in enumerate(sorted(scores, key=np.mean)))
    )


@given(SEEDS, SEEDS, st.integers(1, 40))
def test_the_interval_is_scipys_and_leaves_out_zero_exactly_when_the_rows_differ(first, second, pairs):
    ahead, behind = sorted((first, second), key=np.mean)
    verdict = compare(row("a", first), row("b", second), pairs=pairs)
    if "ties" not in verdict.sentence:
        test = stats.ttest_ind(behind, ahead, equal_var=False)
        assert verdict.interval == pytest.approx(tuple(test.confidence_interval(1 - 0.05 / pairs)))
        assert verdict.p_value == pytest.approx(min(test.pvalue * pairs, 1))
        assert verdict.distinct is (verdict.interval[0] > 0)


def test_among_equal_models_one_table_in_twenty_at_most_claims_a_lead():
    draws = np.random.default_rng(0).normal(30, 2, (300, 6, 4))
    tables = list(map(table, draws))
    claims = np.mean([any(beaten(each)) for each in tables])
    uncorrected = np.mean([compare(each.rows[0], each.rows[-1]).distinct for each in tables])
    assert claims <= 0.05 and uncorrected > 0.15


def test_a_row_may_beat_distant_rows_while_its_neighbour_is_open():
    found = table([[10, 11, 12], [11, 12, 13], [50, 51, 52], [99]])
    assert beaten(found) == [[2], [2], [], []]
    first, second, third = neighbours(found)
    assert (first.distinct, second.distinct, third.distinct) == (False, True, None)
    assert "allowing for 3 pairs" in first.sentence


@pytest.mark.parametrize(("behind", "pairs"), [([11, 12, 13], 1), ([10, 13, 16], 10)])
def test_the_seeds_said_to_settle_a_pair_do_so_four_times_in_five(behind, pairs):
    ahead = [9, 10, 11] if pairs > 1 else [10, 11, 12]
    verdict = compare(row("a", ahead), row("b", behind), pairs=pairs)
    needed, random = 3 + verdict.more_seeds, np.random.default_rng(0)
    assert f"About {verdict.more_seeds} more seeds ({needed} each)" in verdict.sentence

    def power(seeds):
        a, b = (random.normal(np.mean(s), np.std(s, ddof=1), (seeds, 20_000)) for s in (ahead, behind))
        return np.mean(stats.ttest_ind(a, b, equal_var=False).pvalue < 0.05 / pairs)

    assert power(needed - 1) < 0.805 and 0.795 < power(needed) < 0.85


def test_a_gap_far_below_the_noise_promises_no_number_of_seeds():
    verdict = compare(row("a", [10, 20]), row("b", [10.1, 20.1]))
    assert verdict.more_seeds is None and "Even 100 seeds each" in verdict.sentence
