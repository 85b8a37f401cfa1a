"""The study's rules, against an objective in closed form."""

import math
from types import SimpleNamespace

import pytest
import torch
from optuna.trial import TrialState

from ganforge.config.genotype import Genotype
from ganforge.config.groups.search import SearchSettings
from ganforge.config.spec import Spec
from ganforge.errors import Diverged
from ganforge.search.by_count.session import CountedSession
from ganforge.search.by_count.stages import ByCount
from ganforge.search.jobs.database import Locks
from ganforge.search.jobs.ledger import Ledger
from ganforge.search.jobs.quick_storage import MemoryStorage
from ganforge.search.jobs.scheduler import Scheduler
from ganforge.search.spaces.proposals import Proposer
from ganforge.search.spaces.samplers import directions, make_pruner, rung_steps

RUNGS = [1, 3, 9]


def suggest(trial):
    return Genotype({"gf_dim": trial.suggest_int("g", 1, 6), "df_dim": trial.suggest_int("d", 1, 4)})


def bowl(number, networks):
    for step in RUNGS:
        yield step, (networks.gf_dim - 4) ** 2 + (networks.df_dim - 2.4) ** 2 + 9 / step


class Search:
    """The product's first stages and its scheduler, with a function in place of training."""

    def __init__(self, storage=None, allows=lambda genotype: True, published=(), **changes):
        settings, self.storage = SearchSettings(**changes), storage or MemoryStorage()
        self.ledger = Ledger(
            self.storage, "s", directions=directions(settings), pruner=make_pruner(settings, RUNGS)
        )
        plan = SimpleNamespace(search=settings, trial_spec=lambda genotype: Spec(**genotype.values))
        proposer = Proposer(settings, 12345, suggest, allows, published)
        self.tournament = ByCount(plan, proposer, Genotype({}), RUNGS, 9).tournament().before("baselines")

    @property
    def trials(self):
        return self.ledger.study.trials

    @property
    def ranked(self):
        return self.ledger.history().ranked

    def count(self, state):
        return sum(trial.state.name == state for trial in self.trials)

    def run(self, objective):
        def train(job, attempt):
            attempt.record.macs = job.spec.networks.gf_dim
            for step, score in objective(int(job.key.split()[1]), job.spec.networks):
                if not attempt.scored(step, {"fid": score}):
                    break
            attempt.record.state = "pruned" if step < RUNGS[-1] else "complete"

        return Scheduler(self.ledger, Locks(), train).run(self.tournament)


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
    assert shared.ranked[0].params == {"g": 4, "d": 2}
    assert (shared.count("PRUNED") == 0) == (pruner == "none")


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
    (rest := Search(first.storage, n_trials=10)).run(bowl)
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
    assert sorted(trial.number for trial in shared.ranked) == [2, 3, 4, 5]


def test_a_bug_in_every_trial_stops_the_search_and_uses_up_nothing():
    shared = Search(n_trials=5)
    with pytest.raises(KeyError, match="the bug"):
        shared.run(failing_at(range(99), KeyError("the bug")))
    assert shared.count("FAIL") == 3
    (mended := Search(shared.storage, n_trials=5)).run(bowl)
    assert len(mended.ranked) == 5


@pytest.mark.parametrize(("killed", "times", "scored"), [(True, 2, 4), (True, 3, 3), (False, 5, 4)])
def test_a_trial_is_retried_until_it_looks_like_the_cause_of_its_workers_deaths(killed, times, scored):
    whole, shared = Search(n_trials=2), Search(n_trials=4)
    whole.run(bowl)
    for _ in range(times):
        launch = Search(shared.storage, n_trials=4)

        def dying(number, networks, ledger=launch.ledger):
            if number and killed:
                ledger.write = None  # Like a killed process, it stores nothing more.
            return failing_at({1}, KeyboardInterrupt())(number, networks)

        with pytest.raises(KeyboardInterrupt):
            launch.run(dying)
    shared.run(bowl)
    assert points(shared)[:2] == points(whole) and len(shared.trials) == 4
    assert len(shared.ranked) == scored


def test_two_objectives_give_the_front():
    shared = Search(multi_objective=True, n_trials=24, finalists=4)
    finalists = shared.run(bowl).entrants
    assert [each.genotype.model for each in finalists] == [{"gf_dim": g, "df_dim": 2} for g in (4, 3, 2, 1)]
    assert {each.name for each in finalists} == {f"trial-{t.number}" for t in shared.ledger.study.best_trials}
    ends = Search(shared.storage, multi_objective=True, n_trials=24, finalists=2).run(bowl).entrants
    assert [each.macs for each in ends] == [4, 1]


def test_rungs_that_reverse_the_order_correlate_at_minus_one():
    def reversing(number, networks):
        yield from zip(RUNGS, (number, number, -number), strict=True)

    shared = Search(pruner="none", n_trials=4)
    shared.run(reversing)
    found = CountedSession.correlations(SimpleNamespace(rungs=RUNGS), None, shared.ledger.history())
    assert found == [(1, 3, 1, 4), (1, 9, -1, 4), (3, 9, -1, 4)]


@pytest.mark.parametrize(("sampler", "learns"), [("tpe", True), ("gp", True), ("random", False)])
def test_only_the_random_sampler_ignores_the_scores(sampler, learns):
    tried = []
    for objective in (bowl, lambda *pair: ((step, -score) for step, score in bowl(*pair))):
        (shared := Search(sampler=sampler, n_trials=7, startup_trials=5)).run(objective)
        # A Gaussian process must learn from pruned trials too, or it would still be starting up.
        assert sum(trial.state == TrialState.COMPLETE for trial in shared.trials[:-1]) < 5
        tried.append(points(shared))
    assert (tried[0] != tried[1]) == learns
