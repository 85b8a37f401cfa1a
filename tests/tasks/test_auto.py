"""What `--config auto` chooses."""

import shlex
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from ganforge.data import sources
from ganforge.errors import UserError
from ganforge.tasks import auto, limits
from ganforge.tasks.training_spec import training_spec
from models_search.families.conv_gen import stages


def chosen(tmp_path, lopsided=False, **flags):
    pixels = np.random.default_rng(0).integers(0, 256, (200, 32, 32, 3), dtype=np.uint8)
    if lopsided:
        pixels[:, :, :16] //= 4
    np.save(path := tmp_path / f"images{lopsided}.npy", pixels)
    return training_spec({"config": "auto", "data_path": str(path), "img_size": 32, "device": "cpu"} | flags)


def test_images_that_face_one_way_are_not_mirrored(tmp_path):
    assert chosen(tmp_path).data.flip
    assert not chosen(tmp_path, lopsided=True).data.flip


def test_the_more_often_a_set_will_be_seen_the_more_it_is_augmented(tmp_path):
    found = [chosen(tmp_path, max_iter=steps).objective.diff_aug for steps in (100, 1000, 10000)]
    assert found == [None, "translation", "translation,color"]


def test_the_budget_is_ten_minutes_unless_a_flag_sets_the_length(tmp_path):
    assert chosen(tmp_path).run.budget_seconds == 600
    assert chosen(tmp_path, time_budget="30s").run.budget_seconds == 30
    assert not chosen(tmp_path, max_iter=10).run.budget_seconds


def test_fine_tuning_keeps_the_networks_and_the_method_that_trained_them(tmp_path, cli, tiny_images):
    flags = "--gen_model dcgan --gf_dim 4 --df_dim 4 --img_size 16 --loss lsgan --g_lr 0.0005 --max_iter 1"
    cli("train", "--data_path", tiny_images, "--metrics", "none", *flags.split())
    (source,) = (tmp_path / "logs").iterdir()
    spec = training_spec({"config": "auto", "data_path": str(tiny_images), "init_from": str(source)})
    assert (spec.networks.gen_model, spec.networks.gf_dim, spec.data.img_size) == ("dcgan", 4, 16)
    assert (spec.objective.loss, spec.optimizer.g_lr, spec.optimizer.optimizer) == ("lsgan", 0.0005, "adam")
    assert spec.optimizer.lr_policy == "linear" and spec.objective.diff_aug


def test_autos_own_networks_are_fine_tuned_at_higher_rates(tmp_path, cli, tiny_images):
    flags = {"config": "auto", "data_path": str(tiny_images), "img_size": 16}
    cli("train", *(f"--{name}={value}" for name, value in flags.items()), "--max_iter=1", "--metrics=none")
    (source,) = (tmp_path / "logs").iterdir()
    fresh, tuned = training_spec(flags).optimizer, training_spec(flags | {"init_from": str(source)}).optimizer
    assert tuned.g_lr > fresh.g_lr and tuned.d_lr > fresh.d_lr


def test_more_time_buys_a_larger_batch_wider_networks_and_a_better_judge(tmp_path):
    short, long = (chosen(tmp_path, time_budget=budget) for budget in ("10s", "100h"))
    assert long.steps.dis_batch_size > short.steps.dis_batch_size
    assert long.networks.gf_dim > short.networks.gf_dim
    assert long.scoring.num_eval_imgs > short.scoring.num_eval_imgs
    assert short.scoring.feature_extractor == "pixels" != long.scoring.feature_extractor


def test_days_on_a_gpu_buy_the_sizes_of_the_published_recipes_and_less_time_never_buys_more(tmp_path):
    spec = chosen(tmp_path)
    images, sizes = sources.open_dataset(spec.data), []
    for budget in ("1m", "10m", "1h", "10h", "3d", "30d"):
        found = spec.replace(**auto.choose(spec.replace(time_budget=budget), images, torch.device("cuda")))
        sizes.append(
            [found.steps.dis_batch_size, *(n for s in stages(found.args()) for n in (s.width, s.blocks))]
        )
    assert (np.diff(sizes, axis=0) >= 0).all() and len(np.unique(sizes[:4], axis=0)) == 4
    assert sizes[-2] == [64, *[256, 1] * 3]


def test_the_generator_narrows_until_it_is_quick_enough_or_else_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "latency_of", lambda spec: spec.networks.gf_dim)
    assert 6 <= chosen(tmp_path, max_latency=8.5).networks.gf_dim <= 8
    with pytest.raises(UserError, match=r"narrowest generator.*--max_latency"):
        chosen(tmp_path, max_latency=0.5)


def test_each_rank_gets_an_equal_share_of_the_batch(tmp_path):
    assert chosen(tmp_path, nproc=3).steps.dis_batch_size % 3 == 0


def test_the_printed_choice_repeats_the_run_and_leaves_out_what_was_typed(cli, tiny_images):
    flags = ["train", "--data_path", tiny_images, "--img_size", 16, "--g_lr", 0.001, "--metrics", "none"]
    auto = cli(*flags, "--config", "auto", "--dry_run")
    (line,) = [line for line in auto.err.splitlines() if line.startswith("--config auto chose")]
    assert "--g_lr" not in line and "--d_lr" in line
    by_hand = cli(*flags, *shlex.split(line)[3:], "--dry_run")
    assert by_hand.out.splitlines()[0] == auto.out.splitlines()[0]


def test_the_deep_design_and_a_larger_batch_come_once_there_is_time_for_them(tmp_path, monkeypatch):
    monkeypatch.setattr("torch.get_num_threads", lambda: 2)
    cases = [(64, "30s"), (64, "10m"), (16, "10m"), (256, "10m")]
    designs = [chosen(tmp_path, img_size=size, time_budget=budget) for size, budget in cases]
    assert [spec.value("backbone_blocks") for spec in designs] == [1, 2, 2, 1]
    assert [spec.steps.dis_batch_size for spec in designs] == [8, 16, 48, 8]


def test_clothes_get_the_deep_design_as_photographs_do_but_keep_their_tanh(tmp_path, monkeypatch):
    monkeypatch.setattr("torch.get_num_threads", lambda: 2)
    designs = [chosen(tmp_path, time_budget=budget) for budget in ("15s", "1m")]
    designs.append(training_spec({"config": "auto", "dataset": "demo", "device": "cpu"}))
    assert [spec.value("backbone_blocks") for spec in designs] == [1, 2, 2]
    assert [spec.value("last_activation") for spec in designs] == ["linear", "linear", "tanh"]


def test_tiny_images_are_enlarged_for_the_backbone_once_there_is_time_for_it(tmp_path, monkeypatch):
    monkeypatch.setattr("torch.get_num_threads", lambda: 2)
    cases = [(16, "5s"), (16, "1m"), (32, "1m")]
    designs = [chosen(tmp_path, img_size=size, time_budget=budget) for size, budget in cases]
    designs.append(training_spec({"config": "auto", "dataset": "demo", "img_size": 16, "device": "cpu"}))
    assert [spec.value("backbone_size") for spec in designs] == [None, 32, None, 32]
    assert [max(spec.value("backbone_layers")) for spec in designs] == [2, 2, 2, 1]


def test_a_run_opens_its_images_once_and_a_resumed_one_chooses_nothing(cli, tiny_images, monkeypatch):
    monkeypatch.setattr(sources, "open_images", opened := Mock(wraps=sources.open_images))
    command = ["train", "--config", "auto", "--data_path", tiny_images, "--img_size", 8, "--resume", "auto"]
    command += ["--dis_model", "conv_dis", "--metrics", "none", "--max_params", 10**6]
    assert "auto chose" in cli(*command, "--max_iter", 1).err
    assert opened.call_count == 1
    assert "auto chose" not in cli(*command, "--max_iter", 2).err
    assert opened.call_count == 2 and len(list(Path("logs").iterdir())) == 1
