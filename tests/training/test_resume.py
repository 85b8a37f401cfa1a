import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.support import CHEAP_SCORES
from tests.training.helpers import (
    MLP,
    TRANSFORMER,
    assert_identical,
    contents,
    latest,
    learned,
    records,
    words,
)


@pytest.mark.parametrize(
    "flags",
    [
        "--d_spectral_norm --g_spectral_norm --n_critic 2 --flip --beta1 0.5 --ema_warmup 0.3",
        f"{TRANSFORMER} --loss wgangp-eps --diff_aug translation,cutout,color --dropout 0.1",
        "--dis_model shared_gan --grow_steps 1 2 -dis_bs 48",
        f"{MLP} --precision fp16 --loss r3gan --accumulated_times 2",
        '--gen_model r3gan --dis_model r3gan --img_size 8 --schedule {"augment_p":{"to":1}}',
        "--gen_model stylegan2 --dis_model stylegan2 --img_size 8 --augment_p 0.5 --ada_kimg 0.2",
        "--gen_model fastgan --dis_model fastgan --gf_dim 1 --df_dim 1 -gen_bs 32",
        *(
            f"{MLP} --beta1 0.5 --optimizer {name}"
            for name in ("adamw", "rmsprop", "sgd", "fromage", "madam")
        ),
    ],
)
def test_load_path_alone_ends_bit_for_bit_where_the_whole_run_does(train, resume, flags):
    whole = train(
        f"{flags} --g_lr 2e-4 --max_iter 5 --save_iter 3 --keep_checkpoints 9 --lr_decay --print_freq 1"
    )
    resumed = resume(whole / "Model" / "checkpoint_00000003.pth")
    assert resumed != whole
    found, expected = latest(resumed), latest(whole)
    assert_identical(learned(found), learned(expected))
    assert_identical(found["stateful"], expected["stateful"])
    assert found["dis_optimizer"]["scaler"] == expected["dis_optimizer"]["scaler"]
    assert [r["lr/gen"] for r in records(resumed)] == pytest.approx([2e-4 * 2 / 5, 2e-4 * 1 / 5])


def test_a_growing_run_that_stopped_before_its_last_score_is_scored_at_its_size(train, resume):
    run = train("--dis_model shared_gan --grow_steps 1 9 -dis_bs 48 --max_iter 3")
    expected = latest(run)
    torch.save(expected | {"scored_at": 0}, run / "Model" / "checkpoint.pth")
    (run / "result.json").unlink()
    assert_identical(learned(latest(resume(run))), learned(expected))


def test_flags_override_the_checkpoints_settings(train, resume):
    run = resume(train(f"{MLP} --max_iter 2 --d_lr 0.01"), "--max_iter 3 --g_lr 0.5 -dis_bs 4")
    assert (records(run)[-1]["lr/gen"], records(run)[-1]["lr/dis"]) == (0.5, 0.01)
    assert latest(run)["train_images"] == 8 + 8 + 4


def test_another_optimiser_starts_afresh_and_says_so(cli, train):
    run = train(f"{MLP} --max_iter 1")
    assert "starts afresh" in cli("train", "--load_path", run, "--max_iter", 2, "--optimizer", "rmsprop").err
    assert latest(run)["gen_optimizer"]["state"][0].keys() == {"step", "square_avg"}


@pytest.mark.parametrize("flag", ["--gf_dim", "--df_dim", "--latent_dim"])
def test_a_width_that_disagrees_with_the_checkpoint_is_named(cli, train, flag):
    assert flag in cli("train", "--load_path", train("--max_iter 1"), flag, 16, status=2).err


@pytest.mark.parametrize("flags", [[], ["--max_iter", 1], ["-dis_bs", 4]])
def test_resuming_a_finished_run_says_so_and_changes_nothing(cli, train, flags):
    run = train(f"{MLP} --max_iter 2")
    before = contents(Path("logs"))
    printed = cli("train", "--load_path", run, *flags, "--json")
    assert "already finished" in printed.err
    assert json.loads(printed.out) == {"run_dir": str(run), "step": 2, "best_fid": None}
    assert contents(Path("logs")) == before


def test_a_moved_run_continues_where_it_now_lies(train, resume, tmp_path, monkeypatch):
    moved = Path(shutil.move(train(f"{MLP} --max_iter 1"), tmp_path / "my: run"))
    monkeypatch.chdir(moved / "Model")
    assert resume("checkpoint.pth", "--max_iter 2") == moved
    assert [record["step"] for record in records(moved)] == [1, 2]
    assert not list((tmp_path / "logs").iterdir())


@pytest.mark.parametrize("change", ["data", "protocol", "best"])
def test_other_data_another_protocol_or_another_file_starts_a_new_run(train, resume, tiny_images, change):
    source = train(f"{MLP} --max_iter 1 {' '.join(CHEAP_SCORES)}")
    torch.save(latest(source) | {"best_score": 0.0}, source / "Model" / "checkpoint.pth")
    np.save("other.npy", np.load(tiny_images)[:50])
    flags = {"data": "--data_path other.npy", "protocol": "--num_eval_imgs 16", "best": ""}[change]
    before = contents(source)
    run = resume(
        source / "Model" / "checkpoint_best.pth" if change == "best" else source, f"--max_iter 2 {flags}"
    )
    assert run != source and contents(source) == before
    assert latest(run)["best_fid"] == records(run)[-1]["fid"] > 0


def test_a_last_step_that_cannot_continue_in_its_folder_is_refused(cli, train):
    best = train(f"{MLP} --max_iter 1") / "Model" / "checkpoint_best.pth"
    assert "--init_from" in cli("train", "--load_path", best, status=2).err


def test_resume_auto_continues_the_newest_run_of_exactly_that_name(train):
    flags = f"{MLP} --exp_name job"
    older = train(f"{flags} --max_iter 1 --resume auto")
    newer, namesake = train(f"{flags} --max_iter 1"), train(f"{MLP} --exp_name job_2 --max_iter 1")
    assert train(f"{flags} --max_iter 3 --resume auto") == newer
    assert [latest(run)["step"] for run in (older, newer, namesake)] == [1, 3, 1]


def test_resume_auto_finds_a_run_that_took_its_name_from_a_checkpoint(cli, train, tiny_images):
    source = train("--max_iter 1 --exp_name source")
    command = f"--init_from {source} --resume auto --dataset folder --metrics none -gen_bs 2 -dis_bs 2 --json"
    first, second = (
        json.loads(cli("train", *command.split(), "--data_path", tiny_images, "--max_iter", steps).out)
        for steps in (1, 2)
    )
    assert second == first | {"step": 2}


def test_init_from_takes_the_weights_and_nothing_else(train):
    source = train(f"{MLP} --max_iter 3 --loss lsgan")
    started = latest(train(f"{MLP} --init_from {source} --max_iter 1 --g_lr 0 --d_lr 0"))
    for ours, theirs in (("gen", "gen"), ("avg_gen", "gen"), ("dis", "dis")):
        assert_identical(started[f"{ours}_state_dict"], latest(source)[f"{theirs}_state_dict"])
    assert (started["step"], started["gen_optimizer"]["state"][0]["step"]) == (1, 1)
    assert started["settings"]["loss"] == "hinge"


@pytest.mark.parametrize("flag", ["--load_path", "--init_from"])
def test_a_bare_generator_starts_a_run_with_a_new_discriminator(cli, train, tiny_images, flag):
    generator = latest(train(f"{MLP} --max_iter 2"))["gen_state_dict"]
    torch.save({f"module.{key}": value for key, value in generator.items()}, "G.pth")
    printed = cli("train", *words(tiny_images, f"{MLP} {flag} G.pth --max_iter 1 --g_lr 0 --json"))
    assert "no weights for dis" in printed.err
    assert_identical(latest(json.loads(printed.out)["run_dir"])["avg_gen_state_dict"], generator)
