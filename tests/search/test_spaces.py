import json

import optuna
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ganforge.config.genotype import Genotype
from ganforge.search.limits import SizeLimits
from ganforge.search.plan import make_plan
from ganforge.search.spaces.proposals import Proposer
from ganforge.search.spaces.samplers import LeaningSampler
from ganforge.storage.study import StudyRecord
from ganforge.tasks.registry import build_task
from ganforge.training.engine import Engine
from ganforge.world import World
from models_search.families import autogan, dag
from models_search.families.conv_gen import stages
from tests.search.conftest import START

NARROW = {
    "auto": {},
    "autogan": {"g_widths": (4, 8), "d_widths": (4, 8)},
    "dag": {"g_widths": (4, 8), "d_widths": (4, 8)},
    "transformer": {"g_widths": (16, 32), "d_widths": (8, 16)},
}


def draw(plan, seed=0, choices=None):
    study = optuna.create_study(sampler=LeaningSampler(seed, lean=seed % 3 / 3))
    study.enqueue_trial(choices or {})
    return plan.suggest(study.ask())


@pytest.mark.parametrize("space", NARROW)
@settings(max_examples=8)
@given(seed=st.integers(0, 2**31), size=st.sampled_from([8, 16, 24]), channels=st.sampled_from([1, 3]))
@example(seed=2, size=64, channels=3)
def test_every_genotype_survives_json_builds_and_takes_a_step(tiny_images, space, seed, size, channels):
    flags = {"data_path": str(tiny_images), "img_size": size, "channels": channels, "search_recipe": True}
    flags |= {"space": space, "gen_batch_size": 2, "dis_batch_size": 2, **NARROW[space]}
    plan = make_plan(flags, StudyRecord(start=START if space == "auto" else {}))
    genotype = draw(plan, seed)
    assert Genotype.from_json(json.loads(json.dumps(genotype.to_json())), "test") == genotype

    task = build_task(plan.final_spec(genotype, metrics="none"), World())
    before = {
        name: torch.nn.utils.parameters_to_vector(net.parameters()) for name, net in task.networks.items()
    }
    Engine(task).advance()
    for name, network in task.networks.items():
        after = torch.nn.utils.parameters_to_vector(network.parameters())
        assert after.isfinite().all()
        assert not torch.equal(after, before[name])


def test_each_stage_of_conv_gen_can_be_chosen_by_itself():
    plan = make_plan({"img_size": 16}, StudyRecord(start=START | {"stage_upsampling": "transposed,shuffle"}))
    choices = {"generator": "conv_gen", "gf_dim": 8, "stages": "each its own"}
    choices |= {"width_0": 0.5, "blocks_0": 1, "upsampling_0": "nearest", "norm_0": "group"}
    choices |= {"width_1": 2.0, "blocks_1": 0, "upsampling_1": "shuffle", "norm_1": "batch"}
    found = stages(plan.trial_spec(draw(plan, choices=choices)).args())
    assert found == [((4, 4), 8, 1, "nearest", "group"), ((8, 8), 16, 0, "shuffle", "batch")]


@pytest.mark.parametrize(("channels", "is_tried"), [(1, True), (3, False)])
def test_a_head_on_the_stem_alone_is_a_likely_gain_only_for_gray_images(channels, is_tried):
    plan = make_plan({"channels": channels}, StudyRecord(start=START | {"backbone_layers": [1, 2]}))
    start = plan.space.published()[0]
    changed = [draw(plan, choices=start | change).model for change in plan.space.changes()]
    assert ([0] in [list(model.get("backbone_layers", ())) for model in changed]) == is_tried


def test_published_choices_give_the_published_genotypes():
    def published(space):
        plan = make_plan({"space": space})
        return [draw(plan, choices=choices).model for choices in plan.space.published()]

    assert [model["arch"] for model in published("autogan")] == list(autogan.AUTOGAN.values())
    assert [(model["arch"], model["dis_arch"]) for model in published("dag")] == [
        (dag.ADVERSARIAL_NAS_G, dag.EAGAN_D),
        (dag.EAGAN_G, dag.EAGAN_D),
    ]
    (transgan,) = published("transformer")
    assert (transgan["g_depth"], transgan["d_depth"], transgan["patch_size"], transgan["g_heads"]) == (
        "5,4,2",
        3,
        2,
        4,
    )


@pytest.mark.parametrize("space", ["autogan", "dag", "transformer"])
def test_first_choices_make_the_smallest_generator(space):
    plan = make_plan({"space": space, "img_size": 16})
    budget = SizeLimits(plan)
    smallest = budget.size(Proposer(plan.search, 0, plan.suggest, budget.allows).cheapest())
    sizes = [budget.size(draw(plan, seed)) for seed in range(9)]
    assert all(smallest.params <= size.params and smallest.macs <= size.macs for size in sizes)
