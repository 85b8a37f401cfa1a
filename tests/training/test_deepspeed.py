"""DeepSpeed changes much in the process that imports it, so it only ever runs in children here."""

import importlib.util
import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from ganforge.errors import UserError
from ganforge.tasks.launch import train_rank
from ganforge.training.deepspeed_config import deepspeed_config
from ganforge.training.engine import Engine
from tests.forks import Job
from tests.support import CHEAP_SCORES, require
from tests.training.helpers import (
    MLP,
    assert_identical,
    engine_for,
    latest,
    learned,
    on_ranks,
    records,
    settings_for,
    trained,
    weights,
    words,
)

DCGAN = (
    "--gen_model dcgan --dis_model dcgan --n_critic 2 --accumulated_times 2 --lr_decay --max_iter 4 "
    "--save_iter 2 --keep_checkpoints 9"
)
PENALTY = (
    f"{MLP} --loss wgangp --optimizer sgd --beta1 0.5 --g_lr 0.05 --d_lr 0.05 --clip_grad 0.5 --share_fakes"
)
STAGES = [0, 1, 2]


def finished(images, world, flags):
    run = train_rank(settings_for(images, flags), world)["run_dir"]
    return Path(run).absolute()


def refusal(build):
    try:
        build()
    except UserError as error:
        return str(error)
    return ""


def every_case(images, world):
    Path(f"groups{world.rank}.yaml").write_text("param_groups: {gen.l1.*: {lr_scale: 0.5}}")
    penalty, bf16 = f"{PENALTY} --config groups{world.rank}.yaml", f"{PENALTY} --precision bf16"
    found = {
        "ddp": finished(images, world, DCGAN),
        "ddp penalty": weights(trained(images, penalty, world)),
        "ddp bf16": weights(trained(images, bf16, world)),
    }
    for stage in STAGES:
        backend = f"--backend deepspeed --zero_stage {stage}"
        found[stage] = finished(images, world, f"{DCGAN} {backend}")
        for source in (stage, "ddp"):
            halfway = found[source] / "Model" / "checkpoint_00000002.pth"
            found[stage, source] = finished(images, world, f"{DCGAN} {backend} --load_path {halfway}")
        found[stage, "penalty"] = weights(trained(images, f"{penalty} {backend}", world))
        found[stage, "bf16"] = weights(trained(images, f"{bf16} {backend}", world))

    config = Path(f"config{world.rank}.json")
    config.write_text('{"zero_optimization": {"stage": 2, "reduce_bucket_size": 100}}')
    flags = f"{penalty} --backend deepspeed --deepspeed_config {config}"
    engine = trained(images, flags, world)
    found["file"] = weights(engine), engine.steppers["gen"].optimizer.param_groups[0]["params"][0].numel()
    config.write_text('{"zero_optimization": {"stage": 1, "reduce_bucket_size": "large"}}')
    found["bad file"] = refusal(lambda: engine_for(images, flags, world))

    task = engine_for(images, MLP, world).task
    task.phases.append(task.phases[0])
    task.spec = task.spec.replace(backend="deepspeed", zero_stage=1)
    found["two phases"] = refusal(lambda: Engine(task))
    return found


@pytest.fixture(scope="module")
def _deepspeed():
    require(importlib.util.find_spec("deepspeed"), "DeepSpeed is not installed")


@pytest.fixture(scope="module")
def found(_deepspeed, tiny_images, tmp_path_factory):
    return on_ranks(every_case, tiny_images, "--nproc 2", tmp_path_factory)[0]


def assert_alike(run, other):
    torch.testing.assert_close(learned(latest(run)), learned(latest(other)), atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("stage", STAGES)
def test_dcgans_weights_moments_and_logs_match_ddps(found, stage):
    assert_alike(found[stage], found["ddp"])
    ours, theirs = (records(found[run])[-1] | {"images_per_second": 0} for run in (stage, "ddp"))
    assert ours.pop("kind") == theirs.pop("kind") == "training"
    assert ours == pytest.approx(theirs, rel=1e-4)


@pytest.mark.parametrize("stage", STAGES)
def test_penalties_clipping_groups_and_bf16_match_ddps(found, stage):
    torch.testing.assert_close(found[stage, "penalty"], found["ddp penalty"])
    torch.testing.assert_close(found[stage, "bf16"], found["ddp bf16"], atol=1e-5, rtol=0)


@pytest.mark.parametrize("stage", STAGES)
def test_it_resumes_bit_for_bit_and_takes_over_from_ddp(found, stage):
    assert_identical(learned(latest(found[stage, stage])), learned(latest(found[stage])))
    assert_alike(found[stage, "ddp"], found["ddp"])


def test_a_users_file_reaches_deepspeed(found):
    trained_weights, own_elements = found["file"]
    torch.testing.assert_close(trained_weights, found["ddp penalty"])
    assert own_elements < 8 * 8 + 8, "a rank steps only its part of the first layer"
    assert "config0.json" in found["bad file"] and "reduce_bucket_size" in found["bad file"]


def test_zero_refuses_a_network_that_two_phases_train(found):
    assert "--zero_stage 0" in found["two phases"]


def test_its_checkpoint_samples_scores_and_resumes_without_deepspeed(found, cli, resume, monkeypatch):
    monkeypatch.setitem(sys.modules, "deepspeed", None)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    best = found[2] / "Model" / "checkpoint_best.pth"
    cli("sample", "--load_path", best, "--out", "images.npy", "--num_images", 2)
    assert np.load("images.npy").shape == (2, 3, 16, 16)
    assert json.loads(cli("eval", "--load_path", best, *CHEAP_SCORES, "--json").out)["fid"] > 0

    run = resume(best, "--max_iter 5 --nproc 1 --backend ddp")
    assert latest(run)["gen_optimizer"]["state"][0]["step"] == 5
    assert "[deepspeed]" in cli("train", "--load_path", best, "--max_iter", 5, "--nproc", 1, status=2).err


@pytest.mark.usefixtures("_deepspeed")
def test_one_process_needs_no_launcher(tiny_images, train):
    flags = words(tiny_images, f"{DCGAN} --backend deepspeed --zero_stage 2 --json")
    out, err = (job := Job("train", *flags)).communicate(timeout=300)
    assert job.returncode == 0, err
    assert_alike(json.loads(out)["run_dir"], train(DCGAN))


@pytest.mark.parametrize(
    ("config", "flags", "named"),
    [
        ({"train_batch_size": 64, "optimizer": {"type": "Adam"}}, "", r"--dis_batch_size.*--optimizer"),
        ({"gradient_accumulation_steps": 2}, "", "--accumulated_times"),
        ({"gradient_clipping": 1.0}, "--clip_grad 5", "--clip_grad"),
        ({"scheduler": {"type": "WarmupLR"}}, "", "--lr_policy"),
        ({"fp16": {"enabled": True}}, "", "--precision"),
        ({"zero_optimization": {"stage": 1}}, "--zero_stage 2", "--zero_stage is 2"),
        ({"zero_optimization": {"stage": 3}}, "", "stage 3"),
        ({"zero_optimization": True}, "", "zero_optimization"),
        ([], "", "JSON object"),
        ({}, "--zero_stage 1 --optimizer fromage", "--zero_stage 0"),
        ({}, "--precision fp16", "bf16"),
    ],
)
def test_conflicts_are_named(tiny_images, config, flags, named):
    Path("ds.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match=named):
        deepspeed_config(settings_for(tiny_images, f"--deepspeed_config ds.json {flags}"))


def test_entries_that_defer_to_the_flags_are_accepted_in_any_encoding(tiny_images):
    config = {
        "train_batch_size": "auto",
        "gradient_clipping": 5,
        "fp16": {"enabled": False},
        "zero_optimization": {"stage": "auto", "overlap_comm": True},
    }
    Path("ds.json").write_text(json.dumps(config), encoding="utf-16")
    merged = deepspeed_config(
        settings_for(tiny_images, "--deepspeed_config ds.json --clip_grad 5 --zero_stage 1")
    )
    assert merged["zero_optimization"].items() >= {"stage": 1, "overlap_comm": True}.items()
    assert merged["gradient_clipping"] == 5 and "train_batch_size" not in merged
