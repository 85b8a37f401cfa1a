"""Which of a run's checkpoints each command finds, after damage, a roll-back or a second launch."""

import errno
import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch

from ganforge.storage import run_folder
from ganforge.storage.run_folder import RunFolder
from ganforge.tasks import launch
from ganforge.tasks.unconditional.task import UnconditionalTask
from ganforge.training.signals import handling_signals
from tests.training.helpers import (
    MLP,
    assert_identical,
    contents,
    engine_for,
    latest,
    learned,
    records,
    words,
)

JOB = f"{MLP} --exp_name job --resume auto --print_freq 1"
DAMAGE = {
    "deleted": Path.unlink,
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:500]),
    "emptied": lambda path: path.write_bytes(b""),
    "one flipped byte": lambda path: path.write_bytes(flipped(path.read_bytes())),
}


def flipped(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 255]) + content[middle + 1 :]


def step_in(path):
    return torch.load(path, weights_only=True)["step"]


@pytest.fixture
def stopped(cli, tiny_images, monkeypatch):
    """`stopped(flags, step)` trains until a signal comes in that step, and returns the run's folder."""

    def run(flags, step, number=signal.SIGTERM):
        with monkeypatch.context() as patch:
            patch.setattr(
                UnconditionalTask, "begin_step", lambda _, at: at == step - 1 and signal.raise_signal(number)
            )
            cli("train", *words(tiny_images, flags), status=143)
        return max(Path("logs").iterdir())

    return run


@pytest.fixture
def best_at_step_2(train, monkeypatch):
    """`best_at_step_2(flags)` trains four steps, of which the second scores best."""

    def scores(task, fresh=False):
        return {"fid": 1.0 if fresh or task.trained == 2 else 5.0}

    monkeypatch.setattr(
        UnconditionalTask, "begin_step", lambda task, step: vars(task).update(trained=step + 1)
    )
    monkeypatch.setattr(UnconditionalTask, "evaluate", scores)
    return lambda flags="": train(f"{JOB} --max_iter 4 --val_iter 1 {flags}")


@pytest.mark.parametrize(
    ("damage", "flags"), list(zip(DAMAGE, ["", "--keep_checkpoints 2"] * 2, strict=True))
)
def test_a_run_goes_on_from_its_newest_whole_save(cli, train, stopped, tiny_images, damage, flags):
    flags = f"{JOB} --max_iter 7 --save_iter 2 {flags}"
    run = stopped(flags, 5)
    DAMAGE[damage](run / "Model/checkpoint.pth")
    printed = cli("train", *words(tiny_images, flags)).err
    assert f"Training steps {5 if 'keep' in flags else 4} to 7" in printed
    assert list(Path("logs").iterdir()) == [run]
    assert [record["step"] for record in records(run)] == list(range(1, 8))
    assert_identical(learned(latest(run)), learned(latest(train(f"{flags} --log_dir whole"))))


@pytest.mark.parametrize("path", ["", "Model", "Model/checkpoint.pth"])
def test_load_path_goes_on_in_the_folder_of_a_damaged_run(train, resume, path):
    run = train(f"{MLP} --max_iter 2")
    DAMAGE["truncated"](run / "Model/checkpoint.pth")
    assert resume(run / path, "--max_iter 3") == run and latest(run)["step"] == 3


def test_resume_auto_refuses_a_run_with_no_whole_save(cli, train, tiny_images):
    older, run = train(f"{JOB} --max_iter 1"), train(f"{MLP} --exp_name job --max_iter 2")
    shutil.rmtree(run / "Model")
    error = cli("train", *words(tiny_images, f"{JOB} --max_iter 3"), status=2).err
    assert f"{run} has no whole checkpoint" in error and latest(older)["step"] == 1


@pytest.mark.parametrize(
    ("flags", "cause"), [("--data_path other.npy", "other images"), ("--seed 1", "seed")]
)
def test_resume_auto_never_takes_another_job_for_its_own(cli, train, tiny_images, flags, cause):
    run = train(f"{JOB} --max_iter 1")
    np.save("other.npy", np.load(tiny_images)[:50])
    assert cause in cli("train", *words(tiny_images, f"{JOB} --max_iter 2 {flags}"), status=2).err
    assert list(Path("logs").iterdir()) == [run] and latest(run)["step"] == 1


def test_the_state_is_read_after_the_lock_is_taken(cli, train, stopped, tiny_images, monkeypatch):
    run, claim = stopped(f"{JOB} --max_iter 6", 2), RunFolder.claim

    def after_a_twin_has_finished(folder):
        monkeypatch.setattr(RunFolder, "claim", claim)
        launch.train({"load_path": str(run), "device": "cpu"})
        return claim(folder)

    monkeypatch.setattr(RunFolder, "claim", after_a_twin_has_finished)
    printed = cli("train", *words(tiny_images, f"{JOB} --max_iter 6")).err
    assert printed.count("Training steps") == 1 and "already finished" in printed


def test_two_first_launches_of_a_job_make_one_run(cli, tiny_images, monkeypatch):
    monkeypatch.setattr(run_folder, "_SECONDS_TO_WAIT_FOR_LOCK", 0)
    with RunFolder.first(Path("logs"), "job").claim():
        assert "Another process" in cli("train", *words(tiny_images, f"{JOB} --max_iter 1"), status=2).err
    assert len(list(Path("logs").iterdir())) == 1


def test_a_roll_back_deletes_no_later_snapshot_and_no_better_best(best_at_step_2, resume):
    models = best_at_step_2("--keep_checkpoints 9") / "Model"
    shutil.copy(models / "checkpoint_00000001.pth", models / "checkpoint.pth")
    (models.parent / "result.json").unlink()
    resume(models.parent, "--max_iter 2 --keep_checkpoints 1")
    assert [step_in(path) for path in sorted(models.glob("checkpoint_0*.pth"))] == [2, 3, 4]
    assert step_in(models / "checkpoint_best.pth") == 2


def test_a_runs_folder_means_the_checkpoint_whose_score_was_reported(cli, best_at_step_2):
    run = best_at_step_2("--g_lr 0.1 --keep_checkpoints 9")

    def drawn(path):
        cli("sample", "--load_path", run / path, "--seeds", "1,2", "--out", "drawn.npy", "--overwrite")
        return np.load("drawn.npy").tobytes()

    assert json.loads((run / "result.json").read_text())["step"] == 2
    best = drawn("Model/checkpoint_best.pth")
    assert drawn("") == best != drawn("Model/checkpoint.pth")
    DAMAGE["truncated"](run / "Model/checkpoint_best.pth")
    assert drawn("") == best
    (run / "Model/checkpoint_00000002.pth").unlink()
    assert "missing or damaged" in cli("sample", "--load_path", run, "--out", "new.npy", status=2).err


@pytest.mark.parametrize(("flags", "step"), [("--keep_checkpoints 9", 2), ("", 4)])
def test_a_lost_best_checkpoint_is_restored_or_chosen_again(best_at_step_2, flags, step):
    run = best_at_step_2(flags)
    (run / "Model/checkpoint_best.pth").unlink()
    assert best_at_step_2(flags) == run
    assert step_in(run / "Model/checkpoint_best.pth") == step
    assert json.loads((run / "result.json").read_text())["step"] == step


def test_no_result_outlives_the_weights_that_it_scored(train, stopped):
    run = train(f"{JOB} --max_iter 2 --val_iter 2")
    stopped(f"{JOB} --max_iter 9 --val_iter 2", 5)
    assert step_in(run / "Model/checkpoint_best.pth") == 4 and not (run / "result.json").exists()


@pytest.mark.parametrize("name", ["SIGUSR1", "SIGUSR2", "SIGXCPU", "SIGHUP"])
def test_a_schedulers_warning_or_a_closed_terminal_saves_as_sigterm_does(stopped, name):
    if not (number := getattr(signal, name, None)):
        pytest.skip(f"needs {name}")
    before = signal.signal(number, signal.SIG_DFL)
    try:
        assert latest(stopped(f"{JOB} --max_iter 9", 3, number))["step"] == 3
        # As under nohup.
        signal.signal(number, signal.SIG_IGN)
        with handling_signals(lambda *_: pytest.fail("An ignored signal was handled.")):
            signal.raise_signal(number)
    finally:
        signal.signal(number, before)


@pytest.mark.parametrize(("flawed", "step"), [({2, 3, 4}, 1), ({1, 2}, 3), ({1, 2, 3, 4}, 2)])
def test_a_flawed_checkpoint_is_the_best_only_if_all_are(best_at_step_2, monkeypatch, flawed, step):
    monkeypatch.setattr(UnconditionalTask, "is_flawed", lambda task: task.trained in flawed)
    assert step_in(best_at_step_2() / "Model/checkpoint_best.pth") == step


def test_a_validation_notices_a_generator_that_replays_its_training_images(tiny_images, monkeypatch):
    task = engine_for(tiny_images, MLP).task
    assert not task.is_flawed()
    monkeypatch.setattr(task, "_fixed_images", lambda: torch.tensor(task.inputs.images.pixels[:64]))
    assert task.is_flawed()


def test_a_disk_that_fails_to_read_is_no_reason_to_fall_back(cli, train, tiny_images, monkeypatch):
    run, opened = train(f"{JOB} --max_iter 2"), Path.open

    def failing(path, *given, **named):
        if path.name == "checkpoint.pth":
            raise OSError(errno.EIO, "Input/output error")
        return opened(path, *given, **named)

    (run / "Model/checkpoint.pth").touch()
    before = contents(run)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", failing)
        assert "Input/output error" in cli("train", *words(tiny_images, f"{JOB} --max_iter 3"), status=2).err
    assert contents(run) == before
