"""The study's rules, against an objective in closed form."""

import math

import optuna
import pytest
import torch
from optuna.trial import TrialState

from ganforge.config.genotype import Genotype
from ganforge.errors import Diverged
from ganforge.search.finals import finalists
from ganforge.search.proposals import Proposer
from ganforge.search.settings import SearchSettings
from ganforge.search.storage import Locks
from ganforge.search.strategy import directions, make_pruner, rung_steps
from ganforge.search.study import SharedStudy
from ganforge.search.trials import counts, front, ranked, rung_correlations

RUNGS = [1, 3, 9]


def suggest(trial):
    return Genotype({"gf_dim": trial.suggest_int("g", 1, 6), "df_dim": trial.suggest_int("d", 1, 4)})


def bowl(trial, genotype):
    g, d = genotype.model["gf_dim"], genotype.model["df_dim"]
    trial.set_user_attr("macs", g)
    for step in RUNGS:
        yield step, (g - 4) ** 2 + (d - 2.4) ** 2 + 9 / step


def shared_study(study=None, allows=lambda genotype: True, published=(), **changes):
    settings = SearchSettings(**changes)
    study = study or optuna.create_study(directions=directions(settings), pruner=make_pruner(settings, RUNGS))
    return SharedStudy(study, Locks(), Proposer(settings, 12345, suggest, allows, published), RUNGS[-1])


def points(shared):
    return [(trial.params["g"], trial.params["d"]) for trial in shared.trials]


def failing_at(numbers, error):
    def objective(trial, genotype):
        if trial.number in numbers:
            raise error
        return bowl(trial, genotype)

    return objective


def test_rungs_end_at_the_budget():
    settings = SearchSettings(rungs=3, reduction=3)
    assert [rung_steps(settings, last) for last in (450, 17, 2)] == [[50, 150, 450], [1, 5, 17], [1, 2]]


@pytest.mark.parametrize(
    ("sampler", "pruner"), [("tpe", "halving"), ("random", "median"), ("tpe", "hyperband"), ("gp", "none")]
)
def test_a_small_space_is_exhausted_without_a_repeat_and_its_optimum_found(sampler, pruner):
    startup = 22 if sampler == "gp" else 5
    shared = shared_study(sampler=sampler, pruner=pruner, n_trials=30, startup_trials=startup)
    shared.run(bowl)
    assert len(points(shared)) == len(set(points(shared))) == 24
    assert ranked(shared.trials)[0].params == {"g": 4, "d": 2}
    assert (counts(shared.trials)["pruned"] == 0) == (pruner == "none")


def test_published_genotypes_go_first_and_rejected_proposals_cost_no_trial():
    published = [{"g": 2}, {"g": 6}, {"g": 1, "d": 3}]
    shared = shared_study(
        allows=lambda genotype: genotype.model["gf_dim"] <= 2, published=published, n_trials=7
    )
    shared.run(bowl)
    assert (points(shared)[0][0], points(shared)[1]) == (2, (1, 3))
    assert len(set(points(shared))) == len(shared.trials) == 7
    assert max(g for g, _ in points(shared)) == 2


def test_a_search_continued_is_the_search_uninterrupted():
    whole, first = shared_study(n_trials=10), shared_study(n_trials=4)
    whole.run(bowl)
    first.run(bowl)
    (rest := shared_study(first.study, n_trials=10)).run(bowl)
    assert points(rest) == points(whole)


@pytest.mark.parametrize(
    ("error", "state"),
    [
        (Diverged(), TrialState.COMPLETE),
        (torch.OutOfMemoryError(), TrialState.FAIL),
        (KeyError(), TrialState.FAIL),
    ],
)
def test_a_bad_trial_costs_only_itself(error, state):
    shared = shared_study(n_trials=6)
    shared.run(failing_at({0, 1}, error))
    assert [(t.state, t.value) for t in shared.trials[:2]] == [
        (state, math.inf if isinstance(error, Diverged) else None)
    ] * 2
    assert sorted(trial.number for trial in ranked(shared.trials)) == [2, 3, 4, 5]


def test_a_bug_in_every_trial_stops_the_search_and_uses_up_nothing():
    shared = shared_study(n_trials=5)
    with pytest.raises(KeyError, match="the bug"):
        shared.run(failing_at(range(99), KeyError("the bug")))
    assert counts(shared.trials)["failed"] == 3
    (mended := shared_study(shared.study, n_trials=5)).run(bowl)
    assert len(ranked(mended.trials)) == 5


@pytest.mark.parametrize(("deaths", "scored"), [(1, 4), (2, 4), (3, 3)])
def test_an_interrupted_trial_is_retried_until_it_looks_like_the_cause(deaths, scored):
    shared = shared_study(n_trials=4)
    for _ in range(deaths):
        with pytest.raises(KeyboardInterrupt):
            shared.run(failing_at(range(1, 99), KeyboardInterrupt()))
    shared.run(bowl)
    assert points(shared).count(points(shared)[1]) == min(deaths + 1, 3)
    assert len(ranked(shared.trials)) == scored


def test_two_objectives_give_the_front():
    shared = shared_study(multi_objective=True, n_trials=24)
    shared.run(bowl)
    best = front(shared.trials)
    assert [trial.params for trial in best] == [{"g": g, "d": 2} for g in (4, 3, 2, 1)]
    assert {trial.number for trial in best} == {trial.number for trial in shared.study.best_trials}
    assert finalists(shared.trials, SearchSettings(multi_objective=True, finalists=2)) == [best[0], best[-1]]


def test_rungs_that_reverse_the_order_correlate_at_minus_one():
    def reversing(trial, genotype):
        yield from zip(RUNGS, (trial.number, trial.number, -trial.number), strict=True)

    shared = shared_study(pruner="none", n_trials=4)
    shared.run(reversing)
    assert rung_correlations(shared.trials, RUNGS) == [(1, 3, 1, 4), (1, 9, -1, 4), (3, 9, -1, 4)]


@pytest.mark.parametrize(("sampler", "learns"), [("tpe", True), ("gp", True), ("random", False)])
def test_only_the_random_sampler_ignores_the_scores(sampler, learns):
    tried = []
    for objective in (bowl, lambda *pair: ((step, -score) for step, score in bowl(*pair))):
        (shared := shared_study(sampler=sampler, pruner="none", n_trials=8, startup_trials=5)).run(objective)
        tried.append(points(shared))
    assert (tried[0] != tried[1]) == learns
