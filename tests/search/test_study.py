"""The study's rules, against an objective in closed form."""

import math

import optuna
import pytest
import torch
from optuna.trial import TrialState

from ganforge.config.genotype import Genotype
from ganforge.config.groups.search import SearchSettings
from ganforge.config.spec import Spec
from ganforge.errors import Diverged
from ganforge.search.by_count import CountedTrials
from ganforge.search.finals import finalists
from ganforge.search.jobs import Outcome
from ganforge.search.proposals import Proposer
from ganforge.search.scheduler import Scheduler
from ganforge.search.storage import Locks
from ganforge.search.strategy import directions, make_pruner, rung_steps
from ganforge.search.study import TrialBook
from ganforge.search.trials import counts, front, ranked, rung_correlations

RUNGS = [1, 3, 9]


def suggest(trial):
    return Genotype({"gf_dim": trial.suggest_int("g", 1, 6), "df_dim": trial.suggest_int("d", 1, 4)})


def bowl(number, networks):
    for step in RUNGS:
        yield step, (networks.gf_dim - 4) ** 2 + (networks.df_dim - 2.4) ** 2 + 9 / step


class Search:
    """The product's policy and scheduler, with a function in place of training."""

    def __init__(self, study=None, allows=lambda genotype: True, published=(), **changes):
        settings = SearchSettings(**changes)
        pruner = make_pruner(settings, RUNGS)
        self.study = study or optuna.create_study(directions=directions(settings), pruner=pruner)
        proposer = Proposer(settings, 12345, suggest, allows, published)
        self.policy = CountedTrials(proposer, lambda genotype: Spec(**genotype.values), RUNGS)

    @property
    def trials(self):
        return self.study.trials

    def run(self, objective):
        def train(job, goes_on):
            rungs = []
            for step, score in objective(len(self.trials) - 1, job.spec.networks):
                rungs.append((step, {"fid": score}))
                if not goes_on(*rungs[-1]):
                    break
            return Outcome(rungs=rungs, cut_short=len(rungs) < len(RUNGS))

        book = TrialBook(self.study, suggest, lambda genotype: {"macs": genotype.model["gf_dim"]})
        Scheduler(self.study, Locks(), train, book).run(self.policy)


def points(shared):
    return [(trial.params["g"], trial.params["d"]) for trial in shared.trials]


def failing_at(numbers, error):
    def objective(number, networks):
        if number in numbers:
            raise error
        return bowl(number, networks)

    return objective


def test_rungs_end_at_the_budget():
    settings = SearchSettings(rungs=3, reduction=3)
    assert [rung_steps(settings, last) for last in (450, 17, 2)] == [[50, 150, 450], [1, 5, 17], [1, 2]]


@pytest.mark.parametrize(
    ("sampler", "pruner"), [("tpe", "halving"), ("random", "median"), ("tpe", "hyperband"), ("gp", "none")]
)
def test_a_small_space_is_exhausted_without_a_repeat_and_its_optimum_found(sampler, pruner):
    startup = 22 if sampler == "gp" else 5
    shared = Search(sampler=sampler, pruner=pruner, n_trials=30, startup_trials=startup)
    shared.run(bowl)
    assert len(points(shared)) == len(set(points(shared))) == 24
    assert ranked(shared.trials)[0].params == {"g": 4, "d": 2}
    assert (counts(shared.trials)["pruned"] == 0) == (pruner == "none")


def test_published_genotypes_go_first_and_rejected_proposals_cost_no_trial():
    published = [{"g": 2}, {"g": 6}, {"g": 1, "d": 3}]
    shared = Search(allows=lambda genotype: genotype.model["gf_dim"] <= 2, published=published, n_trials=7)
    shared.run(bowl)
    assert (points(shared)[0][0], points(shared)[1]) == (2, (1, 3))
    assert len(set(points(shared))) == len(shared.trials) == 7
    assert max(g for g, _ in points(shared)) == 2


def test_a_search_continued_is_the_search_uninterrupted():
    whole, first = Search(n_trials=10), Search(n_trials=4)
    whole.run(bowl)
    first.run(bowl)
    (rest := Search(first.study, n_trials=10)).run(bowl)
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
    shared = Search(n_trials=6)
    shared.run(failing_at({0, 1}, error))
    assert [(t.state, t.value) for t in shared.trials[:2]] == [
        (state, math.inf if isinstance(error, Diverged) else None)
    ] * 2
    assert sorted(trial.number for trial in ranked(shared.trials)) == [2, 3, 4, 5]


def test_a_bug_in_every_trial_stops_the_search_and_uses_up_nothing():
    shared = Search(n_trials=5)
    with pytest.raises(KeyError, match="the bug"):
        shared.run(failing_at(range(99), KeyError("the bug")))
    assert counts(shared.trials)["failed"] == 3
    (mended := Search(shared.study, n_trials=5)).run(bowl)
    assert len(ranked(mended.trials)) == 5


@pytest.mark.parametrize(("deaths", "scored"), [(1, 4), (2, 4), (3, 3)])
def test_an_interrupted_trial_is_retried_until_it_looks_like_the_cause(deaths, scored):
    shared = Search(n_trials=4)
    for _ in range(deaths):
        with pytest.raises(KeyboardInterrupt):
            shared.run(failing_at(range(1, 99), KeyboardInterrupt()))
    shared.run(bowl)
    assert points(shared).count(points(shared)[1]) == min(deaths + 1, 3)
    assert len(ranked(shared.trials)) == scored


def test_two_objectives_give_the_front():
    shared = Search(multi_objective=True, n_trials=24)
    shared.run(bowl)
    best = front(shared.trials)
    assert [trial.params for trial in best] == [{"g": g, "d": 2} for g in (4, 3, 2, 1)]
    assert {trial.number for trial in best} == {trial.number for trial in shared.study.best_trials}
    assert finalists(shared.trials, SearchSettings(multi_objective=True, finalists=2)) == [best[0], best[-1]]


def test_rungs_that_reverse_the_order_correlate_at_minus_one():
    def reversing(number, networks):
        yield from zip(RUNGS, (number, number, -number), strict=True)

    shared = Search(pruner="none", n_trials=4)
    shared.run(reversing)
    assert rung_correlations(shared.trials, RUNGS) == [(1, 3, 1, 4), (1, 9, -1, 4), (3, 9, -1, 4)]


@pytest.mark.parametrize(("sampler", "learns"), [("tpe", True), ("gp", True), ("random", False)])
def test_only_the_random_sampler_ignores_the_scores(sampler, learns):
    tried = []
    for objective in (bowl, lambda *pair: ((step, -score) for step, score in bowl(*pair))):
        (shared := Search(sampler=sampler, n_trials=7, startup_trials=5)).run(objective)
        # A Gaussian process must learn from pruned trials too, or it would still be starting up.
        assert counts(shared.trials[:-1])["complete"] < 5
        tried.append(points(shared))
    assert (tried[0] != tried[1]) == learns
