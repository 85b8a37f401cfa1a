"""Searches from trained weights, on real images, against a clock that only training moves."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.stats import mannwhitneyu

import ganforge
from ganforge.config.genotype import Genotype
from ganforge.config.resolve import resolve
from ganforge.data.batches import Batches
from ganforge.data.images import ImageSet
from ganforge.generator import GeneratorInterface
from ganforge.loading import read_checkpoint
from ganforge.search.by_time import from_weights, planning
from ganforge.search.by_time.changes import may_be_reshaped, rival
from ganforge.search.command import prepare
from ganforge.search.plan import make_plan
from ganforge.search.sizes import Sizes
from ganforge.storage.checkpoint import Checkpoint
from ganforge.storage.study import StudyRecord
from ganforge.tasks.limits import GeneratorCost
from ganforge.tasks.training_spec import training_spec
from ganforge.tasks.unconditional.cuts import Cuts
from ganforge.tasks.unconditional.heads import separations
from ganforge.tasks.unconditional.heirs import heir_of
from ganforge.tasks.unconditional.stored import open_generator
from ganforge.tasks.unconditional.task import UnconditionalTask
from ganforge.world import World
from models_search.registry import build_discriminator, build_generator, measure
from tests.search.conftest import START

BUDGET = 100


@pytest.fixture
def search(timed, monkeypatch):
    """The flags of a search that has time for every stage."""
    monkeypatch.setattr(planning, "_STEPS_FOR_WEIGHTS", 50)
    monkeypatch.setattr(planning, "_FEWEST_RACE_STEPS", 2)
    monkeypatch.setattr(planning, "seconds_after_a_cut", lambda step, scoring: 3 * step)
    return [*timed, "--img_size", 16, "--time_budget", f"{BUDGET}s", "--n_trials", 4]


def test_a_search_that_is_stopped_in_each_stage_keeps_its_training_and_ends_with_a_front(
    cli, search, clock, monkeypatch
):
    # A plain discriminator wins the race, and any generator scores by how few weights it has.
    def evaluate(task, fresh=False):
        weights = sum(each.numel() for each in task.networks["gen"].parameters())
        return {"fid": (1 if task.spec.networks.dis_model == "conv_dis" else 2) * 1e6 / weights}

    monkeypatch.setattr(UnconditionalTask, "evaluate", evaluate)
    monkeypatch.setattr(from_weights, "separations", lambda *networks: [0.6, 0.7, 0.9, 0.9])
    began, printed = clock.now, ""
    for seconds in (10, 20, 50):
        clock.stop_at = began + seconds
        printed += cli(*search, status=130).err
    ended = cli(*search)
    summary, printed = json.loads(ended.out), printed + ended.err
    assert clock.now - began == pytest.approx(BUDGET, rel=0.12) and "from the start" not in printed
    assert (
        [row["kind"] for row in summary["trial_rows"]]
        == ["cut"] * 4
        == ["cut"] * summary["trials"]["complete"]
    )

    model = read_checkpoint(summary["checkpoint"])
    assert model.step > 0.65 * BUDGET and model.settings["dis_model"] == "conv_dis"
    pick = training_spec({"arch": summary["best_arch"], "img_size": 16})
    assert pick.networks.dis_model == "conv_dis"
    front = summary["front"]
    assert measure(build_generator(pick), pick.networks.latent_dim)[1] == front[0]["macs"]
    assert front[0]["checkpoint"] == summary["checkpoint"]
    assert [each["macs"] / front[0]["macs"] for each in front] == pytest.approx([1, 0.5, 0.25], abs=0.04)
    for each in front:
        opened = open_generator({"load_path": each["checkpoint"]}).generator
        assert measure(opened.network, opened.latent_dim) == (each["params"], each["macs"])
    page = Path("logs/s/leaderboard.html").read_text()
    assert "cut-2" in page and page.count(" narrowing evenly</td>") == 3

    finished = clock.now
    assert json.loads(cli(*search).out)["checkpoint"] == summary["checkpoint"] and clock.now == finished


def test_a_rival_that_leads_by_under_a_tenth_is_not_taken(cli, search, clock, monkeypatch):
    def evaluate(task, fresh=False):
        return {"fid": 95 if task.spec.networks.dis_model == "conv_dis" else 100}

    monkeypatch.setattr(UnconditionalTask, "evaluate", evaluate)
    monkeypatch.setattr(planning, "_cheaper_models", lambda *seconds: (0, 0.0))
    monkeypatch.setattr(from_weights, "separations", lambda *networks: [0.6, 0.7, 0.9, 0.9])
    summary = json.loads(cli(*search, "--n_trials", 1).out)
    assert read_checkpoint(summary["checkpoint"]).settings["dis_model"] == "projected"
    assert re.search(
        r"In the race, .*5% .*, which may be chance", Path("logs/s/leaderboard.html").read_text()
    )


@pytest.mark.parametrize(("distance", "is_reshaped"), [(0.8, False), (0.7, True)])
def test_only_a_cut_that_is_clearly_nearer_than_even_narrowing_reshapes_the_model(
    cli, search, clock, monkeypatch, distance, is_reshaped
):
    distances = iter([1, distance, 2, 2])
    monkeypatch.setattr(Cuts, "distance", lambda cuts, student: next(distances))
    monkeypatch.setattr(planning, "_cheaper_models", lambda *seconds: (0, 0.0))
    monkeypatch.setattr(from_weights, "separations", lambda *networks: [0.6, 0.9, 0.7, 0.7])
    summary = json.loads(cli(*search).out)
    assert bool(read_checkpoint(summary["checkpoint"]).settings.get("stage_widths")) == is_reshaped
    # A head sees better than the pixel branch, so no time goes to a race.
    page = Path("logs/s/leaderboard.html").read_text()
    assert "suits these images well" in page and "90%" in page and "In the race" not in page


@pytest.mark.parametrize("classes", [(), ("a", "b")])
def test_each_output_is_ranked_by_its_area_under_the_roc_curve(classes):
    pixels = np.random.default_rng(0).integers(0, 256, (256, 3, 16, 16), np.uint8)
    images = ImageSet("noise", pixels, "", labels=np.arange(256) % 2 if classes else None, classes=classes)
    spec = resolve(START | {"img_size": 16, "n_classes": len(classes), "dis_batch_size": 256})
    generator, discriminator = build_generator(spec).eval(), build_discriminator(spec).eval()
    weights = {"networks": {"dis": discriminator.state_dict()}, "averages": {"gen": generator.state_dict()}}
    found = separations(Checkpoint(**weights), spec, images, World())

    real, labels = Batches(images, 256, seed=spec.run.random_seed, world=World())[0]
    drawing = GeneratorInterface(generator, spec.networks.latent_dim)
    with torch.no_grad():
        fakes = drawing(drawing.inputs(range(256), spec.run.random_seed, labels))
        means = [[each.mean((1, 2, 3)) for each in discriminator(x, labels)] for x in (real, fakes)]
    expected = [mannwhitneyu(*pair).statistic / 256**2 for pair in zip(*means, strict=True)]
    assert found == pytest.approx(expected, abs=1e-3) and len(set(found)) > 2


@pytest.mark.parametrize(
    ("flags", "from_weights", "from_scratch"),
    [
        ({"time_budget": "10m"}, False, False),
        ({"time_budget": "1h"}, True, False),
        ({"time_budget": "1h", "workers": 2}, True, True),
        ({"time_budget": "1h", "final_seeds": 2}, True, True),
        ({"time_budget": "100h"}, True, True),
        ({"time_budget": "1h", "space": "autogan", "g_widths": [4], "d_widths": [4]}, False, True),
    ],
)
def test_trials_from_scratch_need_spare_workers_a_long_budget_or_a_request(
    tiny_images, clock, flags, from_weights, from_scratch
):
    session = prepare({"data_path": str(tiny_images), "img_size": 8, "feature_extractor": "pixels"} | flags)
    session.plan_work(clock.now, may_spawn=False)
    assert (session.time_plan.from_weights, bool(session.time_plan.unit)) == (from_weights, from_scratch)


@pytest.mark.parametrize(
    ("flags", "has_a_rival", "reshaped"),
    [
        ({}, True, True),
        ({"gf_dim": 8}, True, False),
        ({"stage_growth": 2}, True, False),
        ({"stage_widths": [8, 8]}, True, False),
        ({"dis_model": "projected"}, False, True),
        ({"df_dim": 16}, False, True),
        ({"pixel_dim": 0}, False, True),
    ],
)
def test_what_the_user_gave_is_left_alone(flags, has_a_rival, reshaped):
    plan = make_plan({"img_size": 16, "time_budget": "1h"} | flags, StudyRecord(start=START))
    assert bool(rival(plan, Genotype({}))) == has_a_rival
    assert may_be_reshaped(plan, plan.trial_spec(Genotype({}))) == reshaped


def test_under_a_limit_a_search_starts_from_the_generator_that_auto_would_train(tiny_images, clock):
    flags = {"data_path": str(tiny_images), "img_size": 16, "time_budget": "2m", "max_macs": 1.2e5}
    session = prepare(flags | {"feature_extractor": "pixels"})
    specs = [session.plan.trial_spec(session.default), training_spec(flags | {"config": "auto"})]
    start, auto = (measure(build_generator(spec), spec.networks.latent_dim) for spec in specs)
    assert start == auto and 0.9e5 < start[1] <= 1.2e5


def test_the_plan_names_only_the_stages_that_will_run_and_its_advice_suffices(cli, timed, clock):
    def plan(*flags):
        return json.loads(cli(*timed, "--dry_run", "--time_budget", *flags).out)["plan"]

    advised = re.search(r"try --time_budget (\d+)m", plan("5m"))[1]
    assert int(advised) < 20 and "Cuts of" in plan(f"{advised}m")
    assert "Cuts of" not in plan(f"{advised}m", "--gf_dim", 4)


def test_widths_are_rounded_to_quick_ones_unless_that_breaks_a_limit():
    sizes = Sizes(resolve({"gen_model": "conv_gen", "img_size": 16, "latent_dim": 4}), 2)
    assert sizes.rounded((47, 11), GeneratorCost()) == (48, 11)
    assert sizes.rounded((47, 11), GeneratorCost(macs=sizes.counts((47, 11))[1])) == (47, 11)


def test_a_wider_heir_draws_its_parents_pictures_and_keeps_the_discriminator(tiny_images):
    flags = {"gen_model": "conv_gen", "gf_dim": 4, "df_dim": 4, "img_size": 16, "latent_dim": 8}
    run = ganforge.train(data_path=tiny_images, max_iter=3, metrics="none", **flags)
    stored = open_generator({"load_path": run["run_dir"]})
    parent, spec = read_checkpoint(stored.checkpoint.path), stored.spec.replace(stage_widths=(11, 7))
    heir = heir_of(parent, spec, lambda: Cuts(stored))

    wider = build_generator(spec).eval()
    wider.load_state_dict(heir.networks["gen"])
    z = torch.randn(4, 8)
    torch.testing.assert_close(wider(z), stored.generator.network(z), atol=1e-3, rtol=0)
    assert heir.step == 3 and heir.networks["dis"] is parent.networks["dis"]
    assert heir.optimizers.keys() == {"dis"}
