"""Runs that are resumed or warm-started with other settings than they began with."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from ganforge.storage.results import Result
from ganforge.tasks.unconditional.task import UnconditionalTask
from ganforge.training.engine import Engine
from tests.support import CHEAP_SCORES
from tests.training.helpers import MLP, MLP_FILE, latest, words

SCORED = " ".join(CHEAP_SCORES)


@pytest.mark.parametrize(("metric", "best_step"), [("kid", 2), ("is", 3)])
def test_without_fid_another_metric_picks_the_best_checkpoint(train, monkeypatch, metric, best_step):
    values = iter([2.0, 1.0, 4.0, 3.0, 9.0])
    monkeypatch.setattr(UnconditionalTask, "evaluate", lambda self, fresh=False: {metric: next(values)})
    run = train(f"{SCORED} --metrics {metric} --max_iter 4 --val_iter 1")
    assert Result.read(run / "result.json").step == best_step


def test_weights_from_other_training_make_a_row_of_their_own(train, resume, cli):
    first = train("--max_iter 2 --log_dir earlier")
    train(f"{SCORED} --max_iter 3 --exp_name scratch")
    resume(train(f"{SCORED} --max_iter 2 --exp_name scratch --seed 1"), "--max_iter 3")
    resume(
        train(f"{SCORED} --max_iter 2 --exp_name switched --seed 2 --loss lsgan"), "--max_iter 3 --loss hinge"
    )
    for seed in (1, 2):
        train(f"{SCORED} --max_iter 3 --exp_name warm --init_from {first} --seed {seed}")
    (table,) = json.loads(cli("leaderboard", "--json").out)
    assert {row["name"]: row["seeds"] for row in table["rows"]} == {"scratch": 2, "switched": 1, "warm": 2}


def test_new_flags_are_on_disk_before_the_first_step(train, resume, monkeypatch):
    run = train("--max_iter 2")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Engine, "advance", lambda self: 1 / 0)
        resume(run, "--max_iter 4 --g_lr 1e-5")
    assert (latest(resume(run))["step"], latest(run)["settings"]["g_lr"]) == (4, 1e-5)


def test_epochs_already_trained_survive_another_batch_size(train, resume):
    run = train(f"{MLP} -dis_bs 50 --max_iter None --max_epoch 2")
    assert latest(run)["step"] == 4
    ended = latest(resume(run, "-dis_bs 20 --max_epoch 3"))
    assert (ended["step"], ended["epoch"], ended["train_images"]) == (9, 3, 300)


def test_an_unfinished_run_cannot_end_before_its_step(train, cli):
    run = train("--max_iter 3")
    (run / "result.json").unlink()
    assert "--max_iter 3" in cli("train", "--load_path", run, "--max_iter", 2, status=2).err


@pytest.mark.parametrize("data", ["images.npy", "ima*.npy"])
def test_from_another_folder_a_run_finds_its_own_data_and_model(cli, tiny_images, resume, monkeypatch, data):
    Path("models_search").mkdir()
    shutil.copy(MLP_FILE, "models_search/mine.py")
    shutil.copy(tiny_images, "images.npy")
    flags = words(data, "--gen_model mine --dis_model mine --max_iter 1 --json")
    run = Path(json.loads(cli("train", *flags).out)["run_dir"]).resolve()
    Path("other").mkdir()
    monkeypatch.chdir("other")
    np.save("images.npy", 255 - np.load(tiny_images))
    assert resume(run, "--max_iter 2") == run


def test_after_a_rollback_the_new_snapshots_are_kept_and_the_later_ones_too(train, resume):
    run = train("--max_iter 5 --save_iter 1 --keep_checkpoints 5")
    shutil.copy(run / "Model/checkpoint_00000001.pth", run / "Model/checkpoint.pth")
    resume(run, "--max_iter 3 --keep_checkpoints 2")
    assert sorted(path.stem[-1] for path in run.glob("Model/checkpoint_0*")) == ["2", "3", "4", "5"]


def test_a_tilde_that_the_shell_left_means_home(train, cli, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    run = train("--max_iter 1 --log_dir=~/runs")
    cli("sample", "--load_path", run, "--out=~/x.png")
    assert run.parent == tmp_path / "home/runs" and Path("home/x.png").exists() and not Path("~").exists()


def test_a_best_checkpoint_from_before_a_change_keeps_its_own_command(train, resume, monkeypatch):
    values = iter([1.0, 1.0, 2.0, 1.0])
    monkeypatch.setattr(UnconditionalTask, "evaluate", lambda self, fresh=False: {"fid": next(values)})
    run = resume(train(f"{SCORED} --max_iter 1 --loss standard"), "--max_iter 2 --loss lsgan")
    result = Result.read(run / "result.json")
    assert result.step == 1 and "--loss standard" in result.command
