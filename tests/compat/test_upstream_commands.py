"""AutoGAN's and TransGAN's own command lines and checkpoints, through `train` and `eval`."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from ganforge.cli.parser import parse
from ganforge.config.resolve import resolve
from ganforge.loading import read_checkpoint
from tests.support import CHEAP_SCORES, UPSTREAM_CHECKPOINTS
from tests.training.helpers import assert_identical, contents, latest, records

SMALL = "--latent_dim 8 --gf_dim 8 --df_dim 8 -gen_bs 4 -dis_bs 2 --max_iter 1 --device cpu"
SMALL_TRANSFORMER = "--gf_dim 64 --df_dim 16 --g_depth 1,1,1 --d_depth 1 --img_size 16 --bottom_width 4"


@pytest.fixture
def typed(shared):
    """`typed(script)` is the flags of that upstream script."""
    text = (shared / "upstream" / "flags.md").read_text()
    return lambda script: shlex.split(re.search(rf"{re.escape(script)}:\s+.*?python \S+ (.*)", text)[1])


@pytest.fixture
def data(tiny_images):
    return ["--dataset", "folder", "--data_path", tiny_images, "--json"]


@pytest.fixture
def stored(shared):
    """`stored(name)` is an upstream checkpoint's path, and its model flags."""
    folder = shared / "upstream" / "checkpoints"
    return lambda name: (folder / f"{name}.pth", str(np.load(folder / f"{name}.npz")["flags"]).split())


@pytest.mark.parametrize(
    "script", ["derive.sh", "autogan_cifar10_a.sh", "a2stl10.sh", "cifar_train.py", "stl_train.py"]
)
def test_training_commands_run_as_typed(cli, typed, data, script):
    transgan = script.endswith(".py")
    smaller = f"{SMALL} {SMALL_TRANSFORMER * transgan} --metrics none".split()
    run = Path(json.loads(cli("train", *typed(script), *smaller, *data).out)["run_dir"])
    settings, (record,) = latest(run)["settings"], records(run)
    assert run.name.startswith(typed(script)[-1])
    assert (settings["flip"], settings["clip_grad"]) == ((True, 5) if transgan else (False, 0))
    assert record["lr/dis"] == (0.0001 if transgan else 0.0002)
    assert latest(run)["dis_optimizer"]["state"][0]["step"] == settings["n_critic"] >= 4


def test_the_search_commands_controller_flags_get_one_notice(cli, typed, data):
    architecture = "--arch 1 0 1 1 1 0 0 1 1 1 0 1 0 3 --metrics none"
    printed = cli("train", *typed("autogan_search.sh"), *f"{SMALL} {architecture}".split(), *data).err
    (notice,) = [line for line in printed.splitlines() if "No effect" in line]
    assert "--ctrl_step" in notice and "--topk" in notice


@pytest.mark.parametrize(
    ("profile", "script"), [("autogan", "autogan_cifar10_a.sh"), ("transgan", "cifar_train.py")]
)
def test_profiles_equal_the_published_commands(typed, profile, script):
    ours, theirs = resolve({"config": profile}).flat(), resolve(parse("train", typed(script)).flags).flat()
    # Adam ignores wd, and a transformer does not grow. The rest say where and how loudly to run.
    assert {name for name in ours if ours[name] != theirs[name]} <= {
        *("wd", "grow_steps", "fade_in", "exp_name", "num_workers", "print_freq", "val_freq"),
        *("dist_url", "multiprocessing_distributed", "world_size", "rank"),
    }


@pytest.mark.parametrize(
    ("script", "name"), [("README test", "autogan_cifar10_a"), ("cifar_test.py", "transgan_ln")]
)
def test_test_commands_run_as_eval(cli, typed, data, stored, script, name):
    path, model = stored(name)
    report = json.loads(cli("eval", *typed(script), *model, "--load_path", path, *CHEAP_SCORES, *data).out)
    assert report["fid"] > 0 and report["protocol"]["num_generated"] == 32


@pytest.mark.parametrize("name", UPSTREAM_CHECKPOINTS)
def test_checkpoints_resume_with_their_weights_and_moments(cli, data, stored, name):
    path, model = stored(name)
    source = Path("upstream_run")
    (source / "Model").mkdir(parents=True)
    shutil.copy(path, source / "Model" / ("checkpoint" if "transgan" in name else "checkpoint.pth"))
    before, theirs = contents(source), read_checkpoint(path).to_stored()

    # With no rate and next to no decay, a step leaves the weights and second moments where they were.
    step = theirs["epoch"] * (100 // 4) + 1
    flags = f"-gen_bs 4 -dis_bs 4 --max_iter {step} --g_lr 0 --d_lr 0 --beta2 0.999999999999 --ema_warmup 0"
    command = ["--load_path", source, *model, *flags.split(), "--device", "cpu", *CHEAP_SCORES, *data]
    summary = json.loads(cli("train", *command).out)
    ours = latest(summary["run_dir"])

    assert contents(source) == before
    assert [record["step"] for record in records(summary["run_dir"])] == [step, step]
    assert summary["best_fid"] != theirs["best_fid"]
    live, averaged = (
        next(value for key, value in theirs[kind].items() if key.endswith("l1.weight"))
        for kind in ("gen_state_dict", "avg_gen_state_dict")
    )
    assert_identical(ours["gen_state_dict"]["l1.weight"], live)
    expected = live.lerp(averaged, ours["settings"]["ema"])
    torch.testing.assert_close(ours["avg_gen_state_dict"]["l1.weight"], expected)
    for optimizer in ("gen_optimizer", "dis_optimizer"):
        found, given = (list(state[optimizer]["state"].values()) for state in (ours, theirs))
        assert {float(m["step"]) for m in found} == {float(m["step"]) + 1 for m in given}
        # A supernet also has moments for the branches that this generator leaves out.
        sums = [moments["exp_avg_sq"].sum().item() for moments in given]
        assert len(found) == len(ours[optimizer]["names"])
        assert all(pytest.approx(m["exp_avg_sq"].sum().item(), rel=1e-3, abs=1e-6) in sums for m in found)
