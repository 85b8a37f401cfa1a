"""Whole timed searches on real images, against a clock that only training moves."""

import json
import re
import shlex
import tarfile
from pathlib import Path

import optuna
import pytest
import torch

from ganforge.console import Bar
from ganforge.search import start
from ganforge.search.command import prepare
from ganforge.search.plan import make_plan
from ganforge.training.engine import Engine
from tests.support import ROOT


def weights(path):
    return torch.load(path, weights_only=True)["gen_state_dict"]


def test_a_search_that_is_stopped_and_slowed_fits_its_time_and_hands_over_a_model(cli, timed, clock):
    search, began = [*timed, "--time_budget", "150s", "--max_iter", 6, "--max_macs", "3e4"], clock.now
    clock.stop_at = began + 35
    cli(*search, status=130)
    clock.step = 1.5
    summary = json.loads(cli(*search).out)
    assert clock.now - began == pytest.approx(150, rel=0.1)
    trials = optuna.load_study(study_name="s", storage="sqlite:///logs/s/study.db").trials
    assert summary["trials"]["complete"] >= 3 and all(t.user_attrs["macs"] <= 3e4 for t in trials)

    (table,) = json.loads(cli("leaderboard", "logs/s", "--json").out)
    rows = {row["name"]: row for row in table["rows"]}
    (model,) = [row for name, row in rows.items() if name.endswith("-continued")]
    assert model["checkpoint"] == summary["checkpoint"]
    assert list(Path(summary["checkpoint"]).parents[1].glob("Samples/*_best.png"))
    assert model["train_steps"] > 3 * rows["default"]["train_steps"]
    assert json.loads(cli("eval", "--load_path", "logs/s", "--json").out)["fid"] > 0

    # A final that continued its trial is the run that its command trains from the start.
    final = next(Path("logs/s/finals").glob("default_seed12345*/*/result.json"))
    flags = shlex.split(json.loads(final.read_text())["command"])[2:]
    again = Path(json.loads(cli("train", *flags, "--log_dir", "again", "--json").out)["run_dir"])
    paths = [folder / "Model/checkpoint.pth" for folder in (again, final.parent)]
    torch.testing.assert_close(*map(weights, paths), rtol=0, atol=0)

    ended = clock.now
    assert json.loads(cli(*timed, "--max_iter", 6, "--max_macs", "3e4").out) == summary
    assert clock.now == ended
    # More time goes to the same model.
    longer = json.loads(cli(*search, "--time_budget", "170s").out)
    assert (longer["trials"], clock.now - ended) == (summary["trials"], pytest.approx(20, abs=6))
    assert torch.load(summary["checkpoint"].replace("_best", ""))["step"] > model["train_steps"]


@pytest.mark.parametrize(
    ("length", "advised"),
    [("--time_budget 150s", False), ("--finalists 1 --final_seeds 1 --final_iter 6", True)],
)
def test_only_a_counted_search_advises_on_slow_scoring(cli, timed, clock, monkeypatch, length, advised):
    monkeypatch.setattr("ganforge.training.run.scoring_warning", lambda *_: "Scoring will take long.")
    printed = cli(*timed, "--max_iter", 6, "--n_trials", 2, "--max_macs", "3e4", *length.split()).err
    assert ("Scoring will take long." in printed) == advised


def test_with_too_little_time_it_says_so_and_trains_the_default(cli, timed, clock):
    plan = json.loads(cli(*timed, "--time_budget", "1h", "--dry_run").out)["plan"]
    assert (
        "design trains for 9.0 min" in plan and "--dis_model projected" in plan and not Path("logs").exists()
    )

    began, result = clock.now, cli(*timed, "--time_budget", "30s")
    assert "30s is too little time to search" in result.err
    assert clock.now - began == pytest.approx(30, rel=0.15)
    assert sum(json.loads(result.out)["trials"].values()) == 0
    (table,) = json.loads(cli("leaderboard", "logs/s", "--json").out)
    assert [(row["name"], row["checkpoint"]) for row in table["rows"]] == [
        ("default", json.loads(result.out)["checkpoint"])
    ]
    again = json.loads(cli(*timed, "--time_budget", "40s", "--max_iter", 2, "--n_trials", 2).out)
    assert again["trials"]["complete"] == 2
    assert "--judges was" in cli(*timed, "--judges", "resnet18@32", status=2).err


@pytest.mark.parametrize(("slow_steps", "verdict"), [(5, "design trains for"), (100, "too little time")])
def test_a_stall_while_steps_are_timed_does_not_cancel_the_search(
    cli, timed, clock, monkeypatch, slow_steps, verdict
):
    seconds, advance = iter([10.0] * slow_steps), Engine.advance

    def stalling(engine):
        clock.step = next(seconds, 1.0)
        advance(engine)

    monkeypatch.setattr(Engine, "advance", stalling)
    assert verdict in json.loads(cli(*timed, "--time_budget", "1h", "--dry_run").out)["plan"]


@pytest.mark.parametrize(("budget", "finalists"), [("1h", 1), ("10h", 2)])
def test_where_trials_are_dear_only_the_best_meets_the_default(tiny_images, clock, budget, finalists):
    flags = {"data_path": str(tiny_images), "img_size": 8, "feature_extractor": "pixels"}
    session = prepare(flags | {"time_budget": budget})
    session.plan_work(clock.now, may_spawn=False)
    assert session.time_plan.finalists == finalists


def test_a_counted_search_of_the_auto_space_has_the_default_and_goes_by_a_fair_judge_too(cli, timed):
    flags = "--n_trials 2 --max_iter 1 --rungs 1 --finalists 2 --final_seeds 1 --feature_extractor resnet18"
    assert json.loads(cli(*timed, *flags.split(), "--extractor_size", 32).out)["trials"]["complete"] == 2
    for trial in optuna.load_study(study_name="s", storage="sqlite:///logs/s/study.db").trials:
        ((_, scores),) = trial.user_attrs["rungs"]
        assert trial.value == pytest.approx((scores["fid"] * scores["pixels/fid"]) ** 0.5)

    tables = json.loads(cli("leaderboard", "logs/s", "--json").out)
    first, second = ({row["name"]: row for row in table["rows"]} for table in tables)
    assert sorted(first) == ["default", "trial-1"]
    pick = min(first, key=lambda name: first[name]["fid"] * second[name]["fid"])
    assert first[pick]["checkpoint"].endswith(
        json.loads(Path("logs/s/best_model.json").read_text())["checkpoint"]
    )


def test_the_time_left_is_right_and_the_printed_command_continues_the_model(cli, timed, clock, monkeypatch):
    shown, update = [], Bar.update

    def noting(bar, *arguments):
        update(bar, *arguments)
        if bar.label == "search" and (left := re.match(r"0:(\d+):(\d+) left", bar._time_left(clock.now))):
            shown.append((clock.now, 60 * int(left[1]) + int(left[2])))

    monkeypatch.setattr(Bar, "update", noting)
    began, out = clock.now, cli(*timed[:-1], "--time_budget", "50s", "--max_iter", 2, "--n_trials", 2).out
    later = [(clock.now - at, left) for at, left in shown if began + 10 <= at <= clock.now - 12]
    assert len(later) > 10 and all(left == pytest.approx(true, rel=0.25) for true, left in later)

    model = json.loads(next(Path("logs/s/model").rglob("result.json")).read_text())
    words = shlex.split(out.splitlines()[-1])
    printed = cli(*words[words.index("train") :], "--json")
    assert f"Training steps {model['step']} to {4 * model['step']} " in printed.err
    run = Path(json.loads(printed.out)["run_dir"])
    again = json.loads((run / "result.json").read_text())
    assert (again["protocol"], again["architecture"]) == (model["protocol"], model["architecture"])
    assert again["step"] > model["step"]


@pytest.mark.parametrize(
    ("budget", "images", "expected"),
    [
        ("1h", 1000, ("resnet18", 64, "dinov2@56,pixels")),
        ("20m", 10_000, ("resnet18", 64, "pixels")),
        ("10m", 10_000, ("resnet18", 32, "pixels")),
        ("3m", 10_000, ("resnet18", 32, "pixels")),
        ("3m", 100_000, ("pixels", None, None)),
    ],
)
def test_a_shorter_budget_or_more_images_get_a_cheaper_scoring(monkeypatch, budget, images, expected):
    monkeypatch.setattr(start, "extractor_seconds", lambda scoring, device: 0.001)
    chosen = start._scoring(make_plan({"time_budget": budget}), images, torch.device("cpu"))
    assert (
        chosen.get("final_extractor", "resnet18"),
        chosen["final_extractor_size"],
        chosen["judges"],
    ) == expected


def test_a_search_that_the_second_release_stopped_in_its_finals_goes_on_from_its_checkpoints(cli, clock):
    with tarfile.open(ROOT / "tests/released/timed_2.tar.xz") as archive:
        archive.extractall(filter="data")
    (final,) = Path("logs/s/finals").rglob("result.json")
    stored, clock.step = final.read_bytes(), 3
    printed = cli(*Path("search.txt").read_text().split(), "--json")
    assert json.loads(printed.out)["trials"] == {"complete": 3, "pruned": 0, "failed": 0, "running": 0}
    # No trial and no try of the baseline's rates is repeated, and no job trains from the start.
    ended = re.findall(r"(?m)^(.+?): step", printed.err)
    assert [title.rpartition(", ")[2] for title in ended[:-1]] == ["seed 12345"] * 3
    assert ended[-1].endswith("-continued") and "from the start" not in printed.err
    assert final.read_bytes() == stored
