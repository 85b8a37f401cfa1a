"""Two real ranks. One pair of processes runs every case."""

import time
from unittest import mock

import numpy as np
import pytest
import torch

from ganforge.errors import UserError
from ganforge.tasks.launch import train_rank
from ganforge.tasks.unconditional.task import UnconditionalTask
from ganforge.training import run
from tests.support import CHEAP_SCORES
from tests.training.helpers import (
    MLP,
    TRANSFORMER,
    assert_identical,
    engine_for,
    on_ranks,
    records,
    settings_for,
    trained,
    weights,
)

# With SGD, a step's change in the weights is its gradient.
SGD = "--optimizer sgd --g_lr 0.02 --d_lr 0.02"
LIKE_ONE_RANK = [
    f"{MLP} --loss wgangp --n_critic 2 --flip --clip_grad 0.5",
    f"{MLP} --loss r3gan --accumulated_times 3 --g_accumulated_times 2",
    f"{MLP} --share_fakes --n_critic 2",
    # One step: by the second, this pair has magnified rounding a hundredfold, on one rank too.
    "--sync_bn --d_spectral_norm --loss wgangp --share_fakes --max_iter 1",
    "--sync_bn --gen_model dcgan --dis_model dcgan --loss wgangp --d_lr 0.001",
    "--sync_bn --dis_model shared_gan --grow_steps 1 2 -dis_bs 50",
    "--gen_model r3gan --dis_model r3gan --max_iter 2",
    "--gen_model stylegan2 --dis_model stylegan2 --augment none --max_iter 1",
]
# The first pair takes its classes by norms and projection, and the second by embeddings.
WITH_CLASSES = [
    "--data_path labelled.npz --balance_classes --sync_bn --gen_model conv_gen --max_iter 2",
    "--data_path labelled.npz --conditional --gen_model r3gan --dis_model r3gan --max_iter 1",
]
# Each rank draws these recipes' augmentations, margins and crops for itself.
AGREEING = [
    "--gen_model stylegan2 --dis_model stylegan2 --augment_p 0.5 --ada_kimg 0.2 --img_size 8 --max_iter 5",
    "--gen_model fastgan --dis_model fastgan --gf_dim 2 --df_dim 2 --max_iter 2",
]
SCORED = f"{MLP} {SGD} --max_iter 2 --val_iter 1 {' '.join(CHEAP_SCORES)}"
TIMEOUT = 6


def slow_once(function, world):
    delays = [TIMEOUT + 1] if world.is_main else []

    def slow(*arguments, **options):
        time.sleep(delays.pop() if delays else 0)
        return function(*arguments, **options)

    return slow


def inputs_of_a_step(images, world):
    """The first weights, then images, latents and dropout noise, as this rank sees them."""
    engine, seen = engine_for(images, MLP, world), {}
    start = weights(engine)
    for name, network in engine.task.networks.items():
        network.register_forward_pre_hook(lambda _, given, name=name: seen.update({name: given[0]}))
    engine.advance()
    return start, {name: value.detach() for name, value in seen.items()} | {"dropout": torch.rand(8)}


def whole_state(engine):
    stateful = engine.task.stateful.items()
    return weights(engine) | {name: dict(part.state_dict()) for name, part in stateful}


def write_labelled(images):
    np.savez("labelled.npz", images=np.load(images), labels=np.arange(100) % 7 // 3)


def every_case(images, world):
    world.on_main(lambda: write_labelled(images))
    found = {
        flags: weights(trained(images, f"{SGD} {flags}", world)) for flags in LIKE_ONE_RANK + WITH_CLASSES
    }
    found["unsynchronised"] = weights(trained(images, f"{SGD} --gen_model dcgan --dis_model dcgan", world))
    found["transformer"] = weights(trained(images, f"{TRANSFORMER} --loss wgangp-eps", world))
    found |= {flags: whole_state(trained(images, flags, world)) for flags in AGREEING}
    found["start"], found["inputs"] = inputs_of_a_step(images, world)
    try:
        engine_for(images, "-dis_bs 7", world)
    except UserError as error:
        found["odd batch"] = str(error)

    # The leader is slow to score and slow to save, while the other rank waits.
    with (
        mock.patch.object(UnconditionalTask, "evaluate", slow_once(UnconditionalTask.evaluate, world)),
        mock.patch.object(run, "write_checkpoint", slow_once(run.write_checkpoint, world)),
    ):
        found["run"] = train_rank(settings_for(images, SCORED), world)
    found["scores"] = [record["fid"] for record in records(found["run"]["run_dir"]) if "fid" in record]
    return found


@pytest.fixture(scope="module")
def ranks(tiny_images, tmp_path_factory):
    return on_ranks(every_case, tiny_images, f"--nproc 2 --dist_timeout {TIMEOUT}", tmp_path_factory)


@pytest.mark.parametrize("flags", LIKE_ONE_RANK + WITH_CLASSES)
def test_two_ranks_take_the_steps_of_one_with_the_same_global_batch(ranks, tiny_images, flags):
    write_labelled(tiny_images)
    assert_identical(ranks[0][flags], ranks[1][flags])
    expected = weights(trained(tiny_images, f"{SGD} {flags}"))
    torch.testing.assert_close(ranks[0][flags], expected, atol=2e-5, rtol=1e-4)


def test_without_sync_bn_ranks_agree_with_each_other_but_not_with_one(ranks, tiny_images):
    for case in ("unsynchronised", "transformer"):
        assert_identical(ranks[0][case], ranks[1][case])
    alone = weights(trained(tiny_images, f"{SGD} --gen_model dcgan --dis_model dcgan"))
    assert (ranks[0]["unsynchronised"]["gen"]["l1.weight"] - alone["gen"]["l1.weight"]).abs().max() > 1e-3


def test_ranks_agree_on_the_augmentation_and_the_mean_path_length(ranks):
    for flags in AGREEING:
        assert_identical(ranks[0][flags], ranks[1][flags])
    state = ranks[0][AGREEING[0]]
    # One adjustment, after four steps of eight images over both ranks.
    assert abs(state["adaptive"]["p"].item() - 0.5) == pytest.approx(4 * 8 / 200)
    assert state["path_length"]["mean"] > 0


def test_ranks_start_alike_and_draw_different_data_and_noise(ranks):
    assert_identical(ranks[0]["start"], ranks[1]["start"])
    for kind in ("dis", "gen", "dropout"):
        assert not torch.equal(ranks[0]["inputs"][kind], ranks[1]["inputs"][kind])


def test_a_batch_that_the_ranks_cannot_share_is_refused(ranks):
    assert "--dis_batch_size 7" in ranks[0]["odd batch"]


def test_scoring_and_saving_may_outlast_the_timeout_and_give_one_ranks_scores(ranks, train):
    assert ranks[0]["run"] == ranks[1]["run"]
    alone = [record["fid"] for record in records(train(SCORED)) if "fid" in record]
    assert ranks[0]["scores"] == pytest.approx(alone, rel=1e-3)
