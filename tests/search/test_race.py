"""The timed search's policy on the real scheduler, with a closed form in place of training."""

import math
from collections import Counter

import msgspec
import optuna
import pytest

from ganforge.config.genotype import Genotype
from ganforge.errors import Diverged
from ganforge.search import outset, scheduler
from ganforge.search.jobs import Outcome
from ganforge.search.plan import Begun, make_plan
from ganforge.search.proposals import Proposer
from ganforge.search.race import Entrant, Race
from ganforge.search.records import Terms
from ganforge.search.storage import Locks
from ganforge.search.study import TrialBook
from tests.search.conftest import START

BUDGET, UNIT_SECONDS, UNIT_STEPS = 100, 2, 120
# The policy is tested with a list of its own, so that the space's can be put in any order.
CHANGES = [
    *({"deepest_layer": 0}, {"batch": 16}, {"diff_aug": "translation,color"}, {"optimizer": "muon"}),
    *({"g_lr": 0.006, "d_lr": 0.002}, {"gf_dim": 16}, {"discriminator": "conv_dis"}, {"pixel_dim": 8}),
]


# Terms as a release stored them. They state no shares, and those that they get leave room for every stage.
STORED = {"time_budget": str(BUDGET), "available": BUDGET, "unit": 8 * UNIT_STEPS, "unit_steps": UNIT_STEPS}
STORED |= {"step_seconds": 0.1, "workers": 1, "finalists": 2}


def prefers_large_batches(spec, units):
    return 100 * (8 / spec.steps.dis_batch_size) ** 0.5 * (0.001 / spec.optimizer.d_lr) ** 0.3


def prefers_the_default(spec, units):
    return 100 * 1.5 ** sum(spec.value(name) != value for name, value in START.items() if "lr_" not in name)


class World:
    """A step's work is its batch. `quality(spec, units)` is a score, apart from what training gains."""

    def __init__(self, monkeypatch, quality, slowness=lambda now: 1, baselines=None, terms=None, **flags):
        self.quality, self.slowness, self.now, self.jobs = quality, slowness, 0.0, []
        monkeypatch.setattr("ganforge.clock.now", lambda: self.now)
        monkeypatch.setattr(scheduler, "_COURTESY_SECONDS", 0)
        plan = make_plan({"time_budget": str(BUDGET), **flags}, Begun(start=START))
        proposer = Proposer(plan.search, 1, plan.suggest, bool, plan.space.published(), CHANGES)
        terms = msgspec.convert(STORED | (terms or {}), Terms)
        self.race = Race(plan, terms, BUDGET, proposer, proposer.first(), baselines or {})
        study = optuna.create_study()
        self.scheduler = scheduler.Scheduler(study, Locks(), self.train, TrialBook(study, plan.suggest))
        self.trained = Counter()

    def run(self):
        self.scheduler.run(self.race)
        return self.race.standings(self.scheduler.history())

    def train(self, job, goes_on):
        self.jobs.append(job)
        batch = job.spec.steps.dis_batch_size
        if job.spec.run.time_budget:
            self.left_for_the_model, self.now = job.until - self.now, job.until
            return Outcome({"scores": {"fid": 1}})
        points = job.brief or [job.spec.steps.max_iter * batch / (8 * UNIT_STEPS)]
        seconds = (points[-1] - self.trained[job.parent]) * UNIT_SECONDS * self.slowness(self.now)
        self.now += seconds
        self.trained[job.save_to] = points[-1] if job.save_to else 0
        scores = [{"fid": self.quality(job.spec, units) / units**0.3} for units in points]
        if not job.brief:
            return Outcome({"scores": scores[0]})
        rungs = [
            (round(units * 8 * UNIT_STEPS / batch), each) for units, each in zip(points, scores, strict=True)
        ]
        assert all(goes_on(*rung) for rung in rungs)
        return Outcome(rungs=rungs, step_work=batch, seconds={"train": seconds})

    def keys(self, prefix):
        return [job.key for job in self.jobs if job.key.startswith(prefix)]


def seeds(found):
    return {each.entrant.name: len(each.logs) for each in found.finalists}


def test_gains_add_up_and_the_pick_gets_most_of_the_time(monkeypatch):
    world = World(monkeypatch, prefers_large_batches)
    found = world.run()
    assert found.pick.genotype.recipe["dis_batch_size"] >= 2 * START["dis_batch_size"]
    assert found.pick.genotype.recipe["d_lr"] >= 2 * START["d_lr"]
    assert world.left_for_the_model >= 0.55 * BUDGET and world.jobs[-1].key == found.model.key

    finals = [job for job in world.jobs if job.key.startswith("final")]
    work = [job.spec.steps.max_iter * job.spec.steps.dis_batch_size for job in finals]
    assert len(set(work)) == 1 and len({job.spec.steps.max_iter for job in finals}) > 1
    # The first seed of each finalist continues its trial, and the model continues one of the pick's finals.
    assert all((job.parent in world.trained and job.parent is not None) for job in finals[:3])
    assert found.model.parent in [job.folder for job in finals if job.spec.run.exp_name == found.pick.name]
    assert found.model.spec.optimizer.lr_policy == "linear" != finals[0].spec.optimizer.lr_policy


def test_a_new_search_leaves_more_to_the_model_and_a_stored_one_keeps_its_shares(monkeypatch):
    new = World(monkeypatch, prefers_large_batches, terms={"shares": outset._SHARES})
    assert new.run().pick.genotype.recipe["dis_batch_size"] > START["dis_batch_size"]
    stored = World(monkeypatch, prefers_large_batches)
    stored.run()
    assert stored.left_for_the_model <= 0.65 * BUDGET < 0.7 * BUDGET <= new.left_for_the_model


def test_where_jobs_are_quick_a_new_search_still_has_rungs_and_more_seeds(monkeypatch):
    quick = {"slowness": lambda now: 0.25, "terms": {"shares": outset._SHARES}}
    world = World(monkeypatch, prefers_large_batches, **quick)
    found = world.run()
    assert len(world.keys("trial")) > len(world.keys("rung1")) > 2
    assert min(seeds(found)["default"], seeds(found)[found.pick.name]) >= 2
    assert world.left_for_the_model >= 0.69 * BUDGET


def test_where_nothing_is_better_the_default_is_the_pick(monkeypatch):
    found = World(monkeypatch, prefers_the_default).run()
    assert found.pick.name == "default"
    assert found.pick.genotype.values.items() >= {"gf_dim": 8, "d_lr": 0.001, "dis_batch_size": 8}.items()


def test_close_contenders_get_more_seeds_and_a_clear_loser_none(monkeypatch):
    close = World(
        monkeypatch, lambda spec, units: 100 + spec.steps.dis_batch_size / 100, n_trials=3, rungs=1
    ).run()
    clear = World(monkeypatch, prefers_large_batches, n_trials=3, rungs=1).run()
    assert min(seeds(close).values()) >= 3
    assert seeds(clear) == {"default": 2, "trial-1": 1, "trial-2": 2}


def test_scores_that_predict_nothing_cut_nobody(monkeypatch):
    def reversing(spec, units):
        return prefers_large_batches(spec, units) ** (1 if units >= 1 else -1)

    misled, sound = World(monkeypatch, reversing), World(monkeypatch, prefers_large_batches)
    misled.run(), sound.run()
    assert len(misled.keys("trial")) == len(misled.keys("rung1")) == 6
    assert len(sound.keys("trial")) > 6 > len(sound.keys("rung1"))


def test_a_machine_that_slows_down_runs_fewer_trials_and_still_ends_in_time(monkeypatch):
    world = World(monkeypatch, prefers_large_batches, slowness=lambda now: 1 if now < 4 else 3)
    assert seeds(world.run())["default"] >= 1
    assert len(world.keys("trial")) <= 5 and world.left_for_the_model > BUDGET / 3


def test_a_design_that_diverges_later_is_not_picked(monkeypatch):
    def fragile(spec, units):
        if units > 1 and spec.optimizer.d_lr > 0.001:
            raise Diverged("It diverged.")
        return prefers_large_batches(spec, units)

    assert World(monkeypatch, fragile).run().pick.genotype.recipe["d_lr"] <= 0.001


def test_a_design_whose_second_seed_diverges_is_not_picked_on_its_first(monkeypatch):
    def fragile(spec, units):
        if spec.steps.dis_batch_size > 8 and spec.run.random_seed != 12345:
            raise Diverged("It diverged.")
        return prefers_large_batches(spec, units)

    found = World(monkeypatch, fragile, n_trials=3, rungs=1).run()
    assert min(found.finalists, key=lambda each: each.mean).diverged
    assert found.pick.genotype.recipe["dis_batch_size"] == 8


def test_a_trial_that_time_cut_short_ranks_behind_those_with_their_whole_training():
    whole, short = (Entrant("", Genotype({}), 1, [merit], cut_short=merit < 9) for merit in (9, 1))
    assert whole.standing < short.standing


def test_when_only_the_default_gets_a_final_the_leader_of_the_rungs_is_picked(monkeypatch):
    found = World(monkeypatch, prefers_large_batches, slowness=lambda now: 1 if now < 19 else 7).run()
    assert [name for name, count in seeds(found).items() if count] == ["default"]
    assert found.pick.genotype.recipe["dis_batch_size"] > 8


def test_a_baseline_meets_the_pick_at_its_own_best_rate_and_equal_compute(monkeypatch):
    def quality(spec, units):
        own = 1 + abs(math.log(spec.optimizer.g_lr / 0.001)) if spec.networks.gen_model == "sngan" else 0
        return own or prefers_large_batches(spec, units)

    baseline = Genotype({"gen_model": "sngan"}, {"dis_batch_size": 40})
    found = World(monkeypatch, quality, baselines={"SNGAN": baseline}, n_trials=3).run()
    finals = {each.entrant.name: each.jobs[0].spec for each in found.finalists}
    assert finals["SNGAN"].optimizer.g_lr == pytest.approx(0.001)
    assert 5 * finals["SNGAN"].steps.max_iter == finals["default"].steps.max_iter
    # It scores best here, and still is no design of the search's.
    assert found.pick.name.startswith("trial")


def test_a_race_that_is_stopped_in_any_job_ends_with_the_same_pick(monkeypatch):
    whole = World(monkeypatch, prefers_large_batches, n_trials=4).run()
    world = World(monkeypatch, prefers_large_batches, n_trials=4)
    stopped = []

    def stopping(job, goes_on):
        if len(stopped) == len(world.jobs):
            stopped.append(job.key)
            raise KeyboardInterrupt
        return world.train(job, goes_on)

    world.scheduler._run = stopping
    while True:
        try:
            found = world.run()
            break
        except KeyboardInterrupt:
            continue
    assert (found.pick.genotype, sorted(seeds(found).values())) == (
        whole.pick.genotype,
        sorted(seeds(whole).values()),
    )
    assert stopped[-1].startswith("model")
