import csv
import dataclasses
import itertools
from pathlib import Path

import numpy as np
import pytest

from benchmarks import search_replay, search_table
from benchmarks.replay_table import read_table
from ganforge.errors import UserError
from ganforge.search.plan import make_plan
from ganforge.search.session import silence_optuna


def write_table(score, described=True):
    """24 points on a 2×3×4 grid, two seeds, three rungs."""
    with Path("table.csv").open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["point", "seed", "step", "score", *"abc" * described])
        for point, choices in enumerate(itertools.product(range(2), range(3), range(4))):
            for seed, step in itertools.product((1, 2), (10, 30, 90)):
                rows.writerow([point, seed, step, score(point, seed, step), *choices * described])
    silence_optuna()
    return read_table(Path("table.csv"))


def test_the_closed_form_of_random_search_is_the_mean_over_all_draws():
    random = np.random.default_rng(0)
    table = write_table(lambda *_: random.normal())
    final = table.scores[:, :, -1]
    picks = [
        final[min(drawn, key=lambda point: final[point, seen]), 1 - seen]
        for drawn in itertools.combinations(range(24), 3)
        for seen in (0, 1)
    ]
    costs, means = table.random_search()
    assert (costs[2], means[2]) == (3 * 90, pytest.approx(np.mean(picks)))


def test_a_pick_is_judged_on_the_seed_that_the_search_did_not_see():
    table = write_table(lambda point, seed, _: point if seed == 1 else -point, described=False)
    found = search_replay.replay(table, {"n_trials": 24}, repeats=2)
    assert found["pick_percentile"] == 100
    assert found["speedup_over_random"] < 1
    assert table.correlations()["seed_correlation"] == pytest.approx(-1)


def test_honest_rungs_make_pruning_pay_and_a_search_is_charged_for_what_it_trains():
    table = write_table(lambda point, _, step: (7 * point) % 24 + 100 / step)
    assert list(table.choices) == ["a", "b", "c"]
    assert search_replay.replay(table, {"sampler": "random"}, repeats=6)["speedup_over_random"] > 1.3
    settings = dataclasses.replace(make_plan({}).search, rungs=1, n_trials=5)
    assert search_replay.search_once(table, settings, 0, seen=0)[1] == 5 * 90


def test_a_table_with_a_row_missing_is_refused():
    write_table(lambda *_: 1)
    Path("table.csv").write_text("".join(Path("table.csv").read_text().splitlines(keepends=True)[:-1]))
    with pytest.raises(UserError, match="no row for point 23, seed 2, step 90"):
        read_table(Path("table.csv"))


def test_the_committed_table_enumerates_its_subspace():
    table = read_table(search_table.TABLE)
    assert table.choices == {name: sorted(options) for name, options in search_table.CHOICES.items()}
    assert table.scores.shape == (72, 2, len(search_table.STEPS))


def test_a_header_that_a_spreadsheet_restyled_still_gives_the_costs(tmp_path):
    rows = [f"{point},{seed},10,5,7" for point in "ab" for seed in (1, 2)]
    (tmp_path / "t.csv").write_text("\n".join(["Point,Seed,Step,Score,Train Seconds", *rows]))
    assert read_table(tmp_path / "t.csv").train.flatten().tolist() == [7] * 4
