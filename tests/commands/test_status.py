"""`ganforge status`, and whether its commands really continue what they say."""

import contextlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch

import ganforge
from ganforge.cli.main import main
from ganforge.errors import Diverged, UserError
from ganforge.storage.launches import recorded
from ganforge.storage.results import Result
from ganforge.training.engine import Engine
from tests.forks import Fork
from tests.support import ROOT

SMALL = (
    "--data_path images.npy --img_size 8 --gf_dim 4 --df_dim 4 --latent_dim 8 -gen_bs 4 -dis_bs 4 "
    "--feature_extractor pixels --num_eval_imgs 16 --metrics fid"
).split()
TRAIN = ["train", *SMALL, *"--gen_model dcgan --max_iter 4 --val_iter 2".split()]


@pytest.fixture(autouse=True)
def _project(_scratch_cwd, tiny_images, monkeypatch):
    """Work happens in a folder whose name needs quoting, on data that a relative path names."""
    (project := Path("ann's $HOME; project")).mkdir()
    monkeypatch.chdir(project)
    shutil.copy(tiny_images, "images.npy")


@contextlib.contextmanager
def at_step(count, act):
    """Calls `act` before the training step that follows `count` others."""
    advance, taken = Engine.advance, []

    def counted(engine):
        if len(taken) == count:
            act()
        taken.append(engine.step)
        advance(engine)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Engine, "advance", counted)
        yield


def terminate():
    signal.raise_signal(signal.SIGTERM)


def test_a_stopped_run_has_its_best_score_and_its_command_ends_as_an_unbroken_run_does(cli, in_shell):
    cli(*TRAIN, "--log_dir", "unbroken")
    with at_step(2, terminate):
        cli(*TRAIN, status=143)
    (entry,) = json.loads(cli("status", "--json").out)
    assert (entry["kind"], entry["state"]) == ("train", "stopped")
    assert entry["score"].startswith(f"FD-pixels {torch.load(entry['checkpoint'])['best_fid']:.4g}")
    assert f"continue: {entry['command']}\n" in cli("status").out

    assert "Training steps 3 to 4" in in_shell(entry["command"]).err
    (entry,), (unbroken,) = ganforge.status(), ganforge.status("unbroken")
    assert entry["state"] == "finished" and entry["score"] == unbroken["score"]
    assert "Training steps 4 to 8" in in_shell(entry["command"]).err


@pytest.mark.parametrize(
    "words",
    [
        "search --space autogan --n_trials 2 --rungs 1 --finalists 1 --final_seeds 1",
        "compare dcgan --seeds 2 --held_out other.npy --out table.md --overwrite",
    ],
)
def test_a_stopped_study_is_one_entry_whose_command_finishes_it_and_then_takes_it_further(
    cli, in_shell, words
):
    def results():
        return {path: path.read_bytes() for path in Path("logs").rglob("result.json")}

    def stop_after_the_first_run(result, path):
        write(result, path)
        seen.extend(ganforge.status())
        raise KeyboardInterrupt

    np.save("other.npy", 255 - np.load("images.npy")[:20])
    kind, write, seen = words.split()[0], Result.write, []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Result, "write", stop_after_the_first_run)
        cli(*words.split(), *SMALL, "--max_iter", 2, "--exp_name", "my study", status=130)
    (entry,), before = ganforge.status(), results()
    assert [(each["kind"], each["state"]) for each in (*seen, entry)] == [
        (kind, "running"),
        (kind, "stopped"),
    ]
    assert Path(entry["checkpoint"]).is_file() and entry["score"].startswith("FD-pixels")

    in_shell(entry["command"])
    (entry,) = ganforge.status()
    assert entry["state"] == "finished" and before.items() < results().items()
    cli(*words.split(), *SMALL, "--exp_name", "my study", "--data_path", "gone", status=2)
    assert ganforge.status() == [entry]

    printed = in_shell(entry["command"] + " --json").out
    assert len(results()) == 4 if kind == "compare" else sum(json.loads(printed)["trials"].values()) == 4


def train_until_killed():
    def die():
        Path("seen.json").write_text(json.dumps(ganforge.status()))
        os.kill(os.getpid(), signal.SIGKILL)

    with at_step(1, die):
        main(TRAIN)


def test_a_run_is_running_only_while_its_process_lives():
    (child := Fork(target=train_until_killed)).start()
    child.join()
    assert [entry["state"] for entry in json.loads(Path("seen.json").read_text())] == ["running"]
    assert [entry["state"] for entry in ganforge.status()] == ["stopped"]


@pytest.mark.parametrize(
    ("error", "state", "rate"),
    [(Diverged("Not finite."), "diverged", 1e-4), (OSError("Gone."), "failed", 2e-4)],
)
def test_a_run_from_python_that_ends_badly_says_why_and_goes_on_after_its_project_has_moved(
    in_shell, monkeypatch, error, state, rate
):
    def fail():
        raise error

    tiny = {"gen_model": "dcgan", "gf_dim": 4, "df_dim": 4, "img_size": 8, "gen_bs": 4, "dis_bs": 4}
    with at_step(1, fail), pytest.raises(type(error)):
        ganforge.train(data_path="images.npy", max_iter=2, g_lr=2e-4, metrics="none", **tiny)
    monkeypatch.chdir(Path.cwd().rename(Path.cwd().with_name("moved")))
    (entry,) = ganforge.status()
    assert entry["state"] == state and str(error) in entry["note"]
    in_shell(entry["command"])
    (entry,) = ganforge.status()
    assert (entry["state"], entry["note"]) == ("finished", "")
    assert torch.load(entry["checkpoint"])["settings"]["g_lr"] == rate


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("postgresql://ann:se cret@db:5432/runs", "postgresql://ann@db:5432/runs"),
        ("postgresql://db/runs?password=secret&sslmode=require", "postgresql://db/runs?sslmode=require"),
    ],
)
def test_a_databases_password_is_neither_stored_nor_shown(url, shown):
    with pytest.raises(UserError), recorded(Path("logs/s"), ["search"], {"storage": url}):
        raise UserError(f"Cannot reach {url}")
    (entry,) = ganforge.status()
    assert shown in shlex.split(entry["command"]) and "PGPASSWORD" in entry["note"]
    assert "cret" not in json.dumps(entry) + Path("logs/s/launch.json").read_text()


def unpack(name):
    with tarfile.open(ROOT / "tests/released" / f"{name}.tar.xz") as archive:
        archive.extractall(name, filter="data")


def test_earlier_releases_folders_are_listed_without_their_inner_runs_and_nothing_is_written():
    def files():
        return {path: path.stat().st_mtime_ns for path in Path().rglob("*")}

    for name in ("format_1", "format_2"):
        unpack(name)
    before = files()
    script = "import ganforge, json, sys; print(json.dumps([ganforge.status('.'), 'torch' in sys.modules]))"
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    entries, has_torch = json.loads(subprocess.check_output([sys.executable, "-c", script], env=environment))
    assert files() == before and not has_torch
    assert sorted((each["kind"], each["state"]) for each in entries) == [
        (kind, "finished") for kind in ("compare", "search", "search", "train")
    ]
    assert all(Path(each["checkpoint"]).is_file() and each["score"].startswith("FD-") for each in entries)


def test_a_run_that_the_first_release_left_unfinished_continues(in_shell):
    unpack("release_1")
    entries = ganforge.status("release_1/runs", "release_1/searches")
    assert len(entries) == 15 and {entry["state"] for entry in entries} == {"stopped"}
    (entry,) = (entry for entry in entries if "dcgan" in entry["run_dir"])
    in_shell(entry["command"])
    assert [entry["state"] for entry in ganforge.status(entry["run_dir"])] == ["finished"]


@pytest.mark.parametrize("content", [b"", b"[]", b"\xff{", b'{"format_version": 9}'])
def test_damaged_files_hide_no_folder(content):
    unpack("format_2")
    logs = Path("format_2/logs")
    (logs / "loop").symlink_to(".")
    (run,) = logs.glob("conv_gen_*")
    for name in ("launch.json", "result.json", "config.yaml", "Model/checkpoint_best.pth"):
        (run / name).write_bytes(content)
    (logs / "s/best_model.json").write_bytes(content)
    entries = {entry["kind"]: entry for entry in ganforge.status(logs)}
    assert entries.keys() == {"train", "search", "compare"} and entries["compare"]["score"]
    assert entries["train"]["checkpoint"].endswith("checkpoint.pth") and not entries["train"]["score"]
    assert "launch.json" in entries["train"]["note"] and "best_model.json" in entries["search"]["note"]


def test_an_empty_log_folder_is_no_error_and_a_mistyped_one_is(cli):
    assert json.loads(cli("status", "--json").out) == []
    assert "lgos is no folder" in cli("status", "lgos", status=2).err
