"""Runs under `--time_budget`, on a clock that only training steps and scoring move."""

import itertools
import json
import time
from types import SimpleNamespace

import pytest

from ganforge.tasks import launch
from ganforge.tasks.unconditional.task import UnconditionalTask
from ganforge.training import costs, pacing
from ganforge.training.engine import Engine
from tests.support import CHEAP_SCORES
from tests.training.helpers import MLP, latest, records, words

TIMED = f"{MLP} --time_budget 100s --lr_decay --lr_decay_start 0.5 --print_freq 1"
SCORED = " ".join(CHEAP_SCORES)


@pytest.fixture
def clock(monkeypatch):
    """A step takes `clock.step()` seconds, and a validation `clock.validation`."""
    state = SimpleNamespace(now=time.time(), step=lambda: 1.0, validation=0.0)
    state.began = state.now
    state.spent = lambda: state.now - state.began
    monkeypatch.setattr("ganforge.clock.now", lambda: state.now)
    advance = Engine.advance

    def slow_step(engine):
        state.now += (seconds := state.step())
        engine.clock.seconds["train/waiting"] += seconds
        advance(engine)

    def slow_scores(task, fresh=False):
        state.now += state.validation
        return {"fid": 1.0} if task.protocol else {}

    monkeypatch.setattr(Engine, "advance", slow_step)
    monkeypatch.setattr(UnconditionalTask, "evaluate", slow_scores)
    monkeypatch.setattr(
        costs, "extractor_seconds", lambda settings, _: state.validation / settings.num_eval_imgs
    )
    return state


def rates(folder):
    return [record["lr/gen"] / 2e-4 for record in records(folder) if "lr/gen" in record]


@pytest.mark.parametrize("later_step", [1.0, 3.0, 0.5], ids=["steady", "slowing", "quickening"])
def test_a_run_ends_on_time_with_its_rates_decayed(clock, train, later_step):
    clock.step = lambda: 1.0 if clock.spent() < 40 else later_step
    found = rates(train(TIMED))
    assert clock.spent() == pytest.approx(100, rel=0.05)
    assert found[:40] == [1] * 40 and found[-1] < 0.05


@pytest.mark.parametrize("slow", [{1: 100}, {1: 250}, {1: 60, 2: 60}, {20: 100}])
def test_steps_that_compile_or_stall_do_not_end_a_run_early(clock, train, slow):
    numbers = itertools.count(1)
    clock.step, clock.validation = (lambda: slow.get(next(numbers), 2.0)), 2.0
    found = rates(train(f"{TIMED} {SCORED} --time_budget 5m --val_iter 1000"))
    assert clock.spent() == pytest.approx(300, rel=0.03)
    assert len(found) >= (285 - sum(slow.values())) / 2 and found[:8] == [1] * 8 and found[-1] < 0.15


def test_a_pause_in_quick_steps_does_not_inflate_the_time_kept_for_scoring(clock, train):
    pauses = iter([0.2] * 4)
    clock.step, clock.validation = (lambda: next(pauses, 0.05) if clock.spent() > 3 else 0.05), 4.0
    train(f"{TIMED} {SCORED} --time_budget 17s --val_iter 1000")
    assert clock.spent() > 15


def test_one_validation_that_stalls_does_not_end_a_run_early(clock, train, monkeypatch):
    def first_is_slow(task, fresh=False):
        clock.now += next(seconds, 2.0)
        return {"fid": 1.0}

    seconds, clock.validation, clock.step = iter([100.0]), 2.0, lambda: 4.0
    monkeypatch.setattr(UnconditionalTask, "evaluate", first_is_slow)
    train(f"{TIMED} {SCORED} --time_budget 5m --val_iter 10")
    assert clock.spent() == pytest.approx(300, rel=0.05)


def test_scoring_is_inside_the_budget(clock, train):
    clock.validation = 8.0
    folder = train(f"{TIMED} {SCORED} --val_iter 15")
    assert clock.spent() == pytest.approx(100, rel=0.05)
    assert sum("fid" in record for record in records(folder)) >= 3


def test_a_killed_run_resumes_with_the_time_that_was_left(clock, cli, tiny_images, resume):
    clock.step = lambda: 1.0 if clock.spent() < 60 else 1 / 0
    with pytest.raises(ZeroDivisionError):
        cli("train", *words(tiny_images, TIMED))
    (folder,) = launch.expanded("logs").iterdir()
    saved = latest(folder)["spent_seconds"]
    assert 50 <= saved <= 60
    clock.now += 3600
    clock.began, clock.step = clock.now, lambda: 1.0
    assert resume(folder) == folder
    assert clock.spent() == pytest.approx(100 - saved, abs=3) and rates(folder)[-1] < 0.05

    assert "raise --time_budget" in cli("train", "--load_path", folder).err
    steps = latest(folder)["step"]
    assert latest(resume(folder, "--time_budget 2m"))["step"] == pytest.approx(steps + 20, abs=3)


def test_max_iter_ends_a_run_that_has_time_to_spare(clock, train):
    assert rates(train(f"{TIMED} --max_iter 4")) == pytest.approx([1, 1, 1, 0.5])


def test_seeds_that_fit_different_numbers_of_steps_share_a_row(clock, train, cli):
    first = train(f"{TIMED} {SCORED} --time_budget 10")
    clock.step = lambda: 2.0
    assert latest(train(f"{TIMED} {SCORED} --time_budget 10s --seed 1"))["step"] < latest(first)["step"]
    train(f"{TIMED} {SCORED} --time_budget 12s --seed 2")
    (table,) = json.loads(cli("leaderboard", "--json").out)
    assert sorted(row["seeds"] for row in table["rows"]) == [1, 2]


@pytest.mark.parametrize(
    ("flags", "validation", "warning"),
    [
        ("--max_iter 6", 100.0, "3.3 min"),
        ("--max_iter 6", 10.0, "20 s"),
        ("--max_iter 6 --val_iter 1", 3.0, "21 s"),
        ("--time_budget 60 --val_iter 4", 8.0, "40 s"),
        ("--time_budget 30 --val_iter 1000", 4.0, None),
        ("--max_iter 6", 1.0, None),
    ],
)
def test_a_run_says_at_the_start_if_scoring_will_outlast_training(
    clock, cli, tiny_images, flags, validation, warning
):
    clock.validation = validation
    printed = cli("train", *words(tiny_images, f"{MLP} {SCORED} {flags} --print_freq 4")).err
    assert (f"Scoring will take about {warning or ''}" in printed.partition("step 4:")[0]) == bool(warning)


def test_time_is_kept_for_drawing_the_last_images(clock, train, monkeypatch):
    def slow_drawing(task):
        clock.now += 0.3
        return 10

    monkeypatch.setattr(UnconditionalTask, "draw_some", slow_drawing)
    train(TIMED)
    assert clock.spent() == pytest.approx(100 - 0.03 * pacing._LAST_IMAGES, abs=3)


@pytest.mark.parametrize("budget", ["0", "ten minutes", "-5m", "11:30"])
def test_a_budget_that_is_no_time_is_refused(cli, tiny_images, budget):
    assert (
        "--time_budget cannot be"
        in cli("train", *words(tiny_images), f"--time_budget={budget}", status=2).err
    )


def test_a_dry_run_gives_the_plan_and_leaves_no_run(cli, tiny_images):
    printed = cli("train", *words(tiny_images, f"{SCORED} --max_iter 7 --val_iter 3 --dry_run")).out
    assert all(part in printed for part in ("--max_iter 7", "Training: 7 steps", "Scoring: 4 times", "GiB"))
    assert not any(launch.expanded(name).exists() for name in ("logs", "fid_stat"))


def test_a_dry_run_of_a_resumed_run_plans_what_is_left(train, cli):
    folder = train(f"{MLP} --max_iter 4")
    plan = json.loads(cli("train", "--load_path", folder, "--max_iter", 7, "--dry_run", "--json").out)
    assert plan["steps"] == 3 and "at step 4" in plan["plan"]
    assert latest(folder)["step"] == 4
