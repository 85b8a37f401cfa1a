import gc
import json
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from ganforge.config.resolve import resolve
from ganforge.tasks.registry import build_task
from ganforge.tasks.unconditional.stored import open_generator
from ganforge.training.engine import Engine
from ganforge.world import World
from models_search.registry import build_discriminator
from tests.support import CHEAP_SCORES
from tests.training.helpers import MLP, engine_for, latest, records, trained, words

EPOCH_MODEL = """
from torch import nn

class Generator(nn.Module):
    epochs = []

    def __init__(self, args):
        super().__init__()
        self.side = args.side
        self.layer = nn.Linear(args.latent_dim, 3 * self.side**2)

    def forward(self, z, epoch):
        if self.training:
            self.epochs.append(epoch)
        return self.layer(z).view(-1, 3, self.side, self.side)
"""


def run_of(captured):
    return Path(json.loads(captured.out)["run_dir"])


@pytest.mark.parametrize("profile", ["autogan", "transgan", "dcgan", "wgan-gp", "sngan"])
def test_every_profile_trains(cli, tiny_images, profile):
    small = "--img_size 16 --gf_dim 8 --df_dim 16 -gen_bs 4 -dis_bs 4 --max_iter 1 --metrics none --json"
    small += " --gf_dim 64 --g_depth 1,1,1 --d_depth 1 --patch_size 4" * (profile == "transgan")
    data = ["--dataset", "folder", "--data_path", tiny_images]
    (record,) = records(run_of(cli("train", "--config", profile, *data, *small.split())))
    assert np.isfinite([record["loss/gen"], record["loss/dis"]]).all()
    assert ("penalty" in record) == (profile in ("transgan", "wgan-gp"))


@pytest.mark.parametrize(
    ("profile", "logged"),
    [
        *((name, {"penalty", "augment/p"}) for name in ("r3gan", "r3gan-ffhq64", "stylegan2-ada-cifar10")),
        ("stylegan2-ada", {"penalty", "augment/p", "path_length"}),
        ("fastgan", {"self_supervision"}),
    ],
)
def test_a_profile_trains_with_the_parts_of_its_recipe(tiny_images, profile, logged):
    small = {"img_size": 16, "gf_dim": 4, "df_dim": 4, "gen_batch_size": 4, "dis_batch_size": 4}
    data = {"dataset": "folder", "data_path": str(tiny_images), "metrics": "none"}
    engine = Engine(build_task(resolve({"config": profile, **small, **data}), World()))
    engine.advance()
    assert (
        engine.collect_stats().keys() & {"penalty", "augment/p", "path_length", "self_supervision"} == logged
    )


@pytest.mark.parametrize(
    "flags",
    [
        "--gen_model stylegan2 --dis_model fastgan --regularizers r1,path_length --precision bf16",
        "--gen_model fastgan --dis_model r3gan --loss mmd",
        "--gen_model r3gan --dis_model stylegan2 --loss mmd --deviation_group 1 --d_shortcuts false",
        "--gen_model dcgan --dis_model fastgan --loss mmd --d_reconstruction 0",
    ],
)
def test_a_generator_trains_against_another_familys_discriminator(tiny_images, flags):
    stats = trained(tiny_images, f"{flags} --gf_dim 4 --df_dim 4", steps=1).collect_stats()
    assert min(stats["grad_norm/gen"], stats["grad_norm/dis"]) > 1e-4


def test_the_wgan_gp_profiles_critic_scores_each_image_alone():
    critic = build_discriminator(resolve({"config": "wgan-gp", "df_dim": 8}))
    images = torch.randn(4, 3, 32, 32)
    torch.testing.assert_close(critic(images)[:2], critic(images[:2]), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("size", "channels"), [(32, 1), (128, 3)])
def test_dcgan_trains_at_any_size_and_depth(tiny_images, size, channels):
    flags = f"--gen_model dcgan --dis_model dcgan --img_size {size} --channels {channels} -gen_bs 2 -dis_bs 2"
    engine = trained(tiny_images, flags, steps=1)
    assert engine.task.averaged["gen"](torch.randn(1, 8)).shape == (1, channels, size, size)
    assert engine.collect_stats()["grad_norm/gen"] > 0


def test_a_growing_pair_is_fed_images_of_its_own_size(tiny_images):
    engine = engine_for(tiny_images, "--dis_model shared_gan --grow_steps 1 2 -dis_bs 50 --max_iter 6")
    sides = []
    engine.task.networks["dis"].register_forward_pre_hook(lambda _, given: sides.append(given[0].shape[-1]))
    list(engine.run())
    assert sides == [4] * 4 + [8] * 4 + [16] * 4


def test_a_generator_that_is_still_growing_is_scored_drawn_and_sampled(cli, tiny_images):
    flags = "--dis_model shared_gan --grow_steps 1 9 -dis_bs 50 --max_iter 3 --val_iter 2 --json"
    run = run_of(cli("train", *words(tiny_images, flags), *CHEAP_SCORES))
    assert [record["step"] for record in records(run) if record.get("fid", 0) > 0] == [2, 3]
    assert {Image.open(path).size for path in (run / "Samples").iterdir()} == {(8 * 18 + 2, 8 * 18 + 2)}
    assert (
        open_generator({"load_path": str(run / "Model/checkpoint.pth"), "device": "cpu"})
        .generator.network(torch.randn(1, 8))
        .shape[-1]
        == 8
    )


def test_a_users_model_is_found_by_name_and_told_the_epoch(cli, tiny_images):
    Path("models_search").mkdir()
    Path("models_search/mine.py").write_text(EPOCH_MODEL)
    flags = "--gen_model mine -dis_bs 50 --max_iter 3 --json"
    run = run_of(cli("train", *words(tiny_images, flags), "--model_options", "{side: 16}"))
    # Later calls are those of the throw-away step whose operations are counted.
    assert open_generator({"load_path": str(run)}).generator.network.epochs[:6] == [0, 0, 0, 0, 1, 1]

    error = cli("train", *words(tiny_images, flags), "--model_options", "{side: 8}", status=2).err
    assert "(3, 8, 8)" in error and "--img_size 16" in error


def test_the_stored_generator_is_the_average_with_spectral_norm_folded_away(cli, tiny_images):
    run = run_of(cli("train", *words(tiny_images, "--g_spectral_norm --max_iter 3 --ema 0.5 --json")))
    unfolded = engine_for(tiny_images, "--g_spectral_norm").task.averaged["gen"]
    unfolded.load_state_dict(latest(run)["avg_gen_state_dict"])
    stored, z = open_generator({"load_path": str(run), "device": "cpu"}).generator.network, torch.randn(4, 8)
    assert not [key for key in stored.state_dict() if key.endswith(("_orig", "_u", "_v"))]
    torch.testing.assert_close(stored(z), unfolded(z))


def test_max_epoch_is_multiplied_by_n_critic(tiny_images):
    task = engine_for(tiny_images, "--max_epoch 2 --n_critic 5").task
    assert task.epoch_at(task.total_steps) == 10


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (f"{MLP} --loss wgangp-mode -gen_bs 1", "halves. Raise --gen_batch_size"),
        (
            "--gen_model sngan --img_size 8 -gen_bs 1",
            "sngan has batch norm over single values. Raise --gen_batch_size",
        ),
        (f"{MLP} --loss mmd -dis_bs 1", "within a batch. Raise --dis_batch_size"),
        ("--loss mmd", "--dis_model conv_dis gives one"),
        ("--loss mmd --augment ada", "Use --augment fixed"),
        ("--regularizers path_length", "take path_length out of --regularizers"),
        ("--style_mixing 0.5", "set --style_mixing 0"),
        ("--augment ada --augment_ops colour", "Did you mean color"),
        ("--augment ada --augment_ops color=half", "--augment_ops cannot take 'color=half'"),
        ("--augment ada --augment_ops color=0", "--augment_ops names no transform"),
    ],
)
def test_a_recipe_that_cannot_train_these_networks_is_refused_by_flag(cli, tiny_images, flags, message):
    assert message in cli("train", *words(tiny_images, flags), status=2).err


def test_a_batch_of_one_trains_networks_without_batch_norm(tiny_images):
    assert trained(tiny_images, f"{MLP} -gen_bs 1 -dis_bs 1", steps=1).collect_stats()["grad_norm/gen"] > 0


@pytest.mark.parametrize("task", ["unconditional", "cyclegan"])
def test_a_finished_task_frees_its_networks_without_the_garbage_collector(tiny_images, task):
    flags = "--augment ada --d_spectral_norm"
    if task == "cyclegan":
        for folder in ("trainA", "trainB"):
            Path("pair", folder).mkdir(parents=True)
            Image.new("RGB", (16, 16)).save(f"pair/{folder}/0.png")
        flags = "--task cyclegan --data_path pair --gen_model shared_gan --dis_model shared_gan"
        flags += " --res_blocks 1 --patch_layers 1"
    # The first optimiser imports modules, whose frames linger.
    engine_for(tiny_images, flags)
    gc.disable()
    try:
        engine = trained(tiny_images, flags, steps=1)
        held = [weakref.ref(each) for each in (engine.task, *engine.task.networks.values())]
        del engine
        assert [reference() for reference in held] == [None] * len(held)
    finally:
        gc.enable()


@pytest.mark.parametrize(("size", "columns", "shown"), [(128, 8, 128), (256, 4, 256), (512, 4, 256)])
def test_a_grid_of_large_samples_holds_fewer_and_then_smaller_ones(tiny_images, size, columns, shown):
    np.save("two.npy", np.load(tiny_images)[:2])
    task = engine_for("two.npy", f"--gen_model dcgan --gf_dim 1 --df_dim 1 --img_size {size}").task
    assert task.samples()["samples"].shape == (3, *[columns * (shown + 2) + 2] * 2)
