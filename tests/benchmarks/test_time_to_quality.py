"""The bookkeeping of the benchmark of quality against time."""

import argparse
from unittest import mock

import pytest

from benchmarks import time_to_quality as benchmark
from benchmarks import time_to_quality_report as report


@pytest.fixture(autouse=True)
def own_records(tmp_path, monkeypatch):
    monkeypatch.setattr(benchmark, "RECORDS", tmp_path / "records.jsonl")


def record(contender, step_seconds, scores_by_steps):
    benchmark._append(benchmark.StepTime("demo", contender, 0, step_seconds))
    for steps, score in scores_by_steps.items():
        benchmark._append(
            benchmark.Score("demo", contender, 1, 1, steps, dict.fromkeys(benchmark.JUDGES, score))
        )


def test_widths_are_compared_at_equal_time_and_only_when_all_three_have_run(capsys):
    record("fastgan 4", 0.1, {1000: 50, 3000: 10})
    record("fastgan 8", 0.2, {250: 60, 750: 20})
    assert report.best_widths(report.read_runs("demo")) == {}
    assert "until these have run: fastgan 16" in capsys.readouterr().out

    # At 100 s, which all have, they score 50, 40 and 45.
    record("fastgan 16", 0.5, {200: 45})
    best = report.best_widths(report.read_runs("demo"))
    assert report.table(best).splitlines()[2:] == ["| fastgan 8 | 150 | 750 | 1 | 20 | 20 | 20.00 |"]


def test_a_run_is_repeated_only_if_its_budget_now_fits_other_steps(tmp_path):
    flags = argparse.Namespace(seconds=[10, 20], pictures=tmp_path)
    with pytest.raises(SystemExit, match="Run `time` first"):
        benchmark._train_missing("demo", "", "fastgan 4", 1, flags)
    record("fastgan 4", 0.1, {100: 5, 150: 4})
    with mock.patch.object(benchmark, "train", return_value=[]) as train:
        benchmark._train_missing("demo", "", "fastgan 4", 1, flags)
    assert [call.args[1] for call in train.call_args_list] == [{20: 200}]
