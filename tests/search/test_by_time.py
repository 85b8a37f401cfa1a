"""The stages of a search by time, on the real scheduler, with a closed form in place of training."""

import math
from collections import Counter

import pytest

from ganforge.config.genotype import Genotype
from ganforge.errors import Diverged
from ganforge.search.by_time.shares import TimeShares
from ganforge.search.by_time.stages import ByTime
from ganforge.search.jobs import scheduler
from ganforge.search.jobs.database import Locks
from ganforge.search.jobs.job import History
from ganforge.search.jobs.ledger import Ledger
from ganforge.search.jobs.quick_storage import MemoryStorage
from ganforge.search.plan import make_plan
from ganforge.search.spaces.proposals import Proposer
from ganforge.search.tournament import Entrant
from ganforge.storage.study import StudyRecord, TimePlan
from tests.search.conftest import START

BUDGET, UNIT_SECONDS, UNIT_STEPS = 100, 1, 120
# They are tested with a list of their own, so that the space's can be put in any order.
CHANGES = [
    *({"deepest_layer": 0}, {"batch": 16}, {"diff_aug": "translation,color"}, {"optimizer": "muon"}),
    *({"g_lr": 0.006, "d_lr": 0.002}, {"gf_dim": 16}, {"discriminator": "conv_dis"}, {"pixel_dim": 8}),
]


def prefers_large_batches(spec, units):
    return 100 * (8 / spec.steps.dis_batch_size) ** 0.5 * (0.001 / spec.optimizer.d_lr) ** 0.3


def prefers_the_default(spec, units):
    return 100 * 1.5 ** sum(spec.value(name) != value for name, value in START.items() if "lr_" not in name)


class World:
    """A step's work is its batch. `quality(spec, units)` is a score, apart from what training gains."""

    def __init__(self, monkeypatch, quality, slowness=lambda now: 1, baselines=None, **flags):
        self.quality, self.slowness, self.now, self.jobs = quality, slowness, 0.0, []
        monkeypatch.setattr("ganforge.clock.now", lambda: self.now)
        plan = make_plan({"time_budget": str(BUDGET), **flags}, StudyRecord(start=START))
        proposer = Proposer(plan.search, 1, plan.suggest, bool, plan.space.published(), CHANGES)
        shares = TimeShares(
            plan, TimePlan(str(BUDGET), BUDGET, 8 * UNIT_STEPS, UNIT_STEPS, 0.1, 1, 2), lambda: BUDGET
        )
        default = proposer.propose(History({})).genotype
        self.tournament = ByTime(plan, shares, proposer, default, baselines or {}).tournament()
        self.scheduler = scheduler.Scheduler(Ledger(MemoryStorage(), "s"), Locks(), self.train)
        self.trained = Counter()

    def run(self):
        return self.scheduler.run(self.tournament)

    def train(self, job, attempt):
        self.jobs.append(job)
        batch, record = job.spec.steps.dis_batch_size, attempt.record
        if job.spec.run.time_budget:
            self.left_for_the_model, self.now = job.budget.deadline - self.now, job.budget.deadline
            record.result = {"scores": {"fid": 1}}
            return
        points = job.budget.rungs or [job.spec.steps.max_iter * batch / (8 * UNIT_STEPS)]
        seconds = (points[-1] - self.trained[job.parent]) * UNIT_SECONDS * self.slowness(self.now)
        self.now += seconds
        self.trained[job.save_to] = points[-1] if job.save_to else 0
        scores = [{"fid": self.quality(job.spec, units) / units**0.3} for units in points]
        if not job.budget.rungs:
            record.result = {"scores": scores[0]}
            return
        for units, each in zip(points, scores, strict=True):
            assert attempt.scored(round(units * 8 * UNIT_STEPS / batch), each)
        record.step_work, record.seconds = batch, {"train": seconds}

    def keys(self, prefix):
        return [job.key for job in self.jobs if job.key.startswith(prefix)]


def seeds(found):
    return {each.name: sum(bool(r and r.scores) for *_, r in each.finals) for each in found.entrants}


def test_gains_add_up_and_the_pick_gets_most_of_the_time(monkeypatch):
    world = World(monkeypatch, prefers_large_batches)
    found = world.run()
    assert found.pick.genotype.recipe["dis_batch_size"] >= 2 * START["dis_batch_size"]
    assert found.pick.genotype.recipe["d_lr"] >= 2 * START["d_lr"]
    assert world.left_for_the_model >= 0.69 * BUDGET and world.jobs[-1].key == found.model.job.key

    finals = [job for job in world.jobs if job.key.startswith("final")]
    work = [job.spec.steps.max_iter * job.spec.steps.dis_batch_size for job in finals]
    assert len(set(work)) == 1 and len({job.spec.steps.max_iter for job in finals}) > 1
    # The first seed of each finalist continues its trial, and the model continues one of the pick's finals.
    assert all((job.parent in world.trained and job.parent is not None) for job in finals[:3])
    assert found.model.job.parent in [
        job.folder for job in finals if job.spec.run.exp_name == found.pick.name
    ]
    assert found.model.job.spec.optimizer.lr_policy == "linear" != finals[0].spec.optimizer.lr_policy


def test_where_jobs_are_quick_there_are_rungs_and_more_seeds(monkeypatch):
    world = World(monkeypatch, prefers_large_batches, slowness=lambda now: 0.5)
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

    (misled := World(monkeypatch, reversing, slowness=lambda now: 0.5)).run()
    (sound := World(monkeypatch, prefers_large_batches, slowness=lambda now: 0.5)).run()
    assert len(misled.keys("trial")) == len(misled.keys("rung1")) == 6
    assert len(sound.keys("trial")) > 2 * len(sound.keys("rung1")) > 6


def test_a_machine_that_slows_down_runs_fewer_trials_and_still_ends_in_time(monkeypatch):
    world = World(monkeypatch, prefers_large_batches, slowness=lambda now: 1 if now < 2 else 6)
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
    leader = min(found.entrants, key=lambda each: each.finals[0].record.scores["fid"])
    assert leader.finals[1].record.state == "diverged"
    assert found.pick.genotype.recipe["dis_batch_size"] == 8


def test_a_trial_that_time_cut_short_ranks_behind_those_with_their_whole_training():
    whole, short = (Entrant("", Genotype({}), scores=[score], is_pruned=score < 9) for score in (9, 1))
    assert whole.standing < short.standing


def test_when_only_the_default_gets_a_final_the_leader_of_the_rungs_is_picked(monkeypatch):
    world = World(monkeypatch, prefers_large_batches, slowness=lambda now: 40 if world.keys("final") else 1)
    found = world.run()
    assert [name for name, count in seeds(found).items() if count] == ["default"]
    assert found.pick.genotype.recipe["dis_batch_size"] > 8


def test_a_baseline_meets_the_pick_at_its_own_best_rate_and_equal_compute(monkeypatch):
    def quality(spec, units):
        own = 1 + abs(math.log(spec.optimizer.g_lr / 0.001)) if spec.networks.gen_model == "sngan" else 0
        return own or prefers_large_batches(spec, units)

    baseline = Genotype({"gen_model": "sngan"}, {"dis_batch_size": 40, "g_lr": 0.003})
    found = World(monkeypatch, quality, baselines={"SNGAN": baseline}, n_trials=3).run()
    finals = {each.name: each.finals[0].job.spec for each in found.entrants}
    assert finals["SNGAN"].optimizer.g_lr == pytest.approx(0.001)
    assert 5 * finals["SNGAN"].steps.max_iter == finals["default"].steps.max_iter
    # It scores best here, and still is no design of the search's.
    assert found.pick.name.startswith("trial")


def test_a_search_that_is_stopped_in_any_job_ends_with_the_same_pick(monkeypatch):
    whole = World(monkeypatch, prefers_large_batches, n_trials=4).run()
    world = World(monkeypatch, prefers_large_batches, n_trials=4)
    stopped = []

    def stopping(job, attempt):
        if len(stopped) == len(world.jobs):
            stopped.append(job.key)
            raise KeyboardInterrupt
        return world.train(job, attempt)

    world.scheduler._do = stopping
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


def test_the_pick_stands_once_its_model_has_begun(monkeypatch):
    world = World(monkeypatch, prefers_large_batches, n_trials=3, rungs=1)
    found = world.run()
    # An earlier release weighed close finalists otherwise, so its records may favour another today.
    rival = next(each for each in found.entrants if each is not found.pick)
    for _, job, record in rival.finals:
        if record:
            record.result = {"scores": {"fid": 1e-3}}
            world.scheduler.ledger.write(job.key, record)
    assert world.run().model.job.key == found.model.job.key


@pytest.mark.parametrize(("state", "is_picked"), [("pruned", True), ("failed", False)])
def test_a_final_that_ran_out_of_time_counts_against_nobody_but_one_that_broke_does(
    monkeypatch, state, is_picked
):
    world = World(monkeypatch, prefers_large_batches, n_trials=3, rungs=1)

    def train(job, attempt):
        if job.stage == "finals" and job.spec.steps.dis_batch_size > 8:
            attempt.record.state = state
        else:
            world.train(job, attempt)

    world.scheduler._do = train
    assert (world.run().pick.genotype.recipe["dis_batch_size"] > 8) == is_picked
