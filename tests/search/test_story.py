"""What a search's page and its last lines say."""

import dataclasses
import html
import itertools
import re
from pathlib import Path

import pytest
from optuna.distributions import CategoricalDistribution

from ganforge.search.jobs.job import Budget, History, StoredTrial
from ganforge.search.jobs.runner import Runner
from ganforge.search.story import importances
from ganforge.storage.study import JobRecord
from ganforge.tasks.unconditional.task import UnconditionalTask

CHOICES = dict.fromkeys(("big", "small", "idle", "fixed"), CategoricalDistribution([0, 1]))


def history(choices, score):
    def trial(number, params):
        record = JobRecord(state="complete", rungs=[(1, {"fid": score(params) + number / 1000})])
        return StoredTrial(number, params, CHOICES, record)

    return History({}, [trial(n, dict(zip(CHOICES, each, strict=True))) for n, each in enumerate(choices)])


GRID = list(itertools.product([0, 1], [0, 1], [0, 1], [0])) * 4


def test_importances_rank_the_choices_that_varied_once_there_are_trials_enough():
    def score(params):
        return 20 - 10 * params["big"] - params["small"]

    shares = importances(history(GRID, score))
    assert shares.keys() == {"big", "small", "idle"} and min(shares, key=shares.get) == "idle"
    assert importances(history(GRID[:12], score)) == {}


def test_there_are_no_importances_that_give_nothing_to_the_largest_change(monkeypatch):
    blind = {"big": 0.0, "small": 1.0}
    monkeypatch.setattr("optuna.importance.get_param_importances", lambda *_, **__: blind)
    one_at_a_time = [(0, 0, 0, 0), (1, 0, 0, 0), (0, 1, 0, 0)] * 10
    assert importances(history(one_at_a_time, lambda params: 20 - 10 * params["big"] - params["small"])) == {}
    assert (
        importances(history(one_at_a_time, lambda params: 20 - params["big"] - 9 * params["small"])) == blind
    )


@pytest.fixture
def told(cli, timed, clock, monkeypatch):
    """Runs a timed search under two judges, in which `conv_dis` scores better. Gives its text and page."""

    def scores(task, fresh=False):
        fid = (50 if task.spec.networks.dis_model == "conv_dis" else 100) + task.spec.run.random_seed % 2
        return {"fid": fid, "resnet18@32/fid": 4 * fid}

    def run():
        flags = "--time_budget 60s --max_iter 1 --n_trials 2 --final_seeds 2 --judges resnet18@32"
        text = cli(*timed[:-1], *flags.split()).out
        return text, html.unescape(Path("logs/s/leaderboard.html").read_text(encoding="utf-8"))

    monkeypatch.setattr(UnconditionalTask, "evaluate", scores)
    return run


def test_under_two_judges_a_pair_of_designs_has_one_verdict_and_a_trial_says_what_it_did(told):
    text, page = told()
    assert "pick is trial-1: the starting design with a conv_dis discriminator" in text
    assert "Against the default: 50% better than default in equal finals" in text
    assert len(re.findall(r"\bp [=<] 0", text + page)) == 1 and "within noise of" not in page
    places = [page.index(part) for part in ("<img", "50% better than trial 0", "95% interval")]
    assert places == sorted(places)


def test_a_baseline_without_a_final_is_named(told, monkeypatch):
    def late(runner, job, attempt):
        if job.key.startswith("final_default"):
            job = dataclasses.replace(job, budget=Budget(deadline=1), parent=None)
        run(runner, job, attempt)

    run = Runner.__call__
    monkeypatch.setattr(Runner, "__call__", late)
    for each in told():
        assert "Against the default: unknown, because default had no scored final" in each
        assert "It ran out of time." in each
