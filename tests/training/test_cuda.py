import json
import math
import time
from pathlib import Path

import numpy as np
import pytest
import torch

from ganforge.cli.main import main
from ganforge.config.catalog import models
from ganforge.training.timer import SectionTimer
from ganforge.world import World
from models_search.families.autogan import AUTOGAN
from models_search.families.dag import EAGAN_G
from models_search.families.transgan.attention import attend
from tests.support import CHEAP_SCORES, RESNET18
from tests.training.helpers import (
    MLP,
    TRANSFORMER,
    assert_identical,
    engine_for,
    latest,
    learned,
    records,
    trained,
    weights,
)

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.usefixtures("fresh_interpreters"),
]
GPU = World(torch.device("cuda", 0))


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("model", ["--d_spectral_norm --flip", f"{TRANSFORMER} --diff_aug cutout,color"])
def test_a_step_never_waits_for_the_gpu(tiny_images, model, precision):
    flags = f"{model} --loss wgangp --clip_grad 1 --precision {precision} --cuda_graph false"
    engine = trained(tiny_images, flags, GPU)
    torch.cuda.set_sync_debug_mode("error")
    try:
        engine.advance()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert engine.collect_stats()["penalty"] > 0


BACKBONE = f"--backbone_weights {RESNET18}" if RESNET18 else ""
REPLAYED = [
    f"--config auto --gen_model conv_gen --dis_model projected --optimizer muon --flip {BACKBONE}",
    "--dis_model autogan_cifar10_a --d_spectral_norm --n_critic 2 --diff_aug translation,color",
    f"{TRANSFORMER} --loss wgangp-eps --clip_grad 1",
    "--gen_model stylegan2 --dis_model stylegan2 --regularizers r1 --d_reg_interval 2 --augment ada",
]


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("flags", REPLAYED)
def test_a_graph_passes_its_check_and_takes_the_ordinary_steps(tiny_images, flags, precision):
    flags += f" --precision {precision} --lr_policy linear --lr_decay_start 0.1"
    start = weights(engine_for(tiny_images, flags, GPU))
    ours, plain = (trained(tiny_images, f"{flags} --cuda_graph {on}", GPU, steps=8) for on in (True, False))
    assert ours.replayer.failure is None and ours.replayer.replayed >= 4
    for name in start:
        before, found, expected = (
            torch.cat([weight.flatten() for weight in each[name].values()])
            for each in (start, weights(ours), weights(plain))
        )
        # Other batches or noise would put them about as far apart as they are from the start.
        assert (found - expected).norm() < 0.4 * (expected - before).norm()


def test_a_run_with_a_graph_resumes_exactly(train, cli, declared):
    flags = f"{declared} --device cuda --flip --ema_warmup 0.1"
    whole, half = train(f"{flags} --max_iter 10"), train(f"{flags} --max_iter 5")
    assert "CUDA graph" not in cli("train", "--load_path", half, "--device", "cuda", "--max_iter", 10).err
    assert_identical(learned(latest(half)), learned(latest(whole)))


def test_training_goes_on_after_cuda_refuses_to_record_a_graph(tiny_images, declared):
    flags = f"{declared} --diff_aug color --max_iter 4"
    refused, replayed = engines = [engine_for(tiny_images, flags, GPU) for _ in range(2)]
    refused.task.networks["gen"].register_forward_hook(lambda *_: torch.cuda.synchronize())
    for engine in engines:
        for _ in range(4):
            engine.advance()
    assert refused.replayer.failure and replayed.replayer.replayed == 2
    assert_identical(weights(refused), weights(replayed))


def test_a_gpu_run_is_scored_and_resumes_on_a_cpu(train, resume):
    run = train(f"--device cuda --max_iter 2 {' '.join(CHEAP_SCORES)}")
    assert records(run)[-1]["fid"] > 0
    tensors = torch.utils._pytree.tree_leaves(learned(latest(run)))
    assert tensors and all(tensor.is_cpu for tensor in tensors)
    assert latest(resume(run, "--max_iter 3"))["step"] == 3


def test_a_gpu_gives_the_scores_of_a_cpu(cli, tiny_images):
    words = ["eval", "--generated", "demo", "--reference", tiny_images, *CHEAP_SCORES, "--json"]
    cpu, gpu = (
        json.loads(cli(*words, "--metrics", "fid,is,kid,pr", "--device", name, "--stats_dir", name).out)
        for name in ("cpu", "cuda")
    )
    for score in ("fid", "is", "kid"):
        assert gpu[score] == pytest.approx(cpu[score], rel=1e-3, abs=1e-3)
    for score in ("precision", "recall"):
        assert gpu[score] == pytest.approx(cpu[score], abs=0.03)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_gpus_take_the_steps_of_one(train):
    flags = f"{MLP} --device cuda --precision fp32 --optimizer sgd --g_lr 0.1 --d_lr 0.1 --max_iter 3"
    one, two = (latest(train(f"{flags} --nproc {count}"))["gen_state_dict"] for count in (1, 2))
    torch.testing.assert_close(two, one, atol=1e-4, rtol=1e-3, check_device=False)


ARCH = {"shared_gan": AUTOGAN["autogan_cifar10_a"], "dag_gan": EAGAN_G}


def train_score_and_resume(name, images, capfd, device="cuda"):
    """Take a model through a few steps in bf16. One that is half a pair gets DCGAN's other half."""
    model = models()[name]
    pair = ["--gen_model", name if model.generator else "dcgan"]
    pair += ["--dis_model", name if model.discriminator else "dcgan"]
    pair += ["--arch", *map(str, ARCH[name])] if name in ARCH else []
    pair += ["--backbone_weights", RESNET18] if RESNET18 else []
    sizes = "--img_size 32 --channels 3 --gf_dim 64 --df_dim 32 --g_depth 1,1,1 --d_depth 1"
    steps = "-gen_bs 8 -dis_bs 8 --max_iter 2 --precision bf16"
    data = ["--dataset", "folder", "--data_path", str(images)]

    def run(*words):
        status, printed = main(["train", *words, "--device", device, "--json"]), capfd.readouterr()
        if "Cannot download" in printed.err:
            pytest.skip(f"{name} needs a download")
        assert status == 0 and "without a CUDA graph" not in printed.err, printed.err
        return Path(json.loads(printed.out)["run_dir"])

    folder = run(*data, *pair, *sizes.split(), *steps.split(), *CHEAP_SCORES)
    before = latest(folder)
    assert run("--load_path", str(folder), "--max_iter", "4") == folder
    after = latest(folder)
    assert (after["step"], after["precision"]) == (4, "bf16")
    for network in ("gen_state_dict", "dis_state_dict"):
        assert any(not torch.equal(before[network][key], value) for key, value in after[network].items())
    assert 0 < records(folder)[-1]["fid"] < math.inf


@pytest.mark.parametrize("name", models())
def test_each_built_in_model_trains_scores_and_resumes_in_bf16(name, tiny_images, capfd):
    train_score_and_resume(name, tiny_images, capfd)


@pytest.mark.parametrize("flags", ["--config auto", "--config demo --conditional --metrics fid,class_fid"])
def test_a_gpu_trains_on_the_demo_set_and_samples(cli, flags):
    backbone = ["--backbone_weights", RESNET18] if RESNET18 else []
    words = ["--dataset", "demo", *CHEAP_SCORES, "--num_eval_imgs", 200, *backbone, *flags.split()]
    run = json.loads(cli("train", *words, "--max_iter", 3, "--device", "cuda", "--json").out)
    assert run["step"] == 3 and 0 < run["best_fid"] < math.inf
    for name in ("cpu", "cuda"):
        cli(
            "sample",
            "--load_path",
            run["run_dir"],
            "--num_images",
            4,
            "--device",
            name,
            "--out",
            f"{name}.npy",
        )
    np.testing.assert_allclose(np.load("cuda.npy"), np.load("cpu.npy"), atol=0.02)


@pytest.mark.parametrize(("tokens", "width"), [(64, 64), (256, 64), (1024, 4)])
@pytest.mark.parametrize("learned_bias", [True, False])
def test_attention_with_a_bias_has_the_gradients_of_the_formula(tokens, width, learned_bias):
    torch.manual_seed(0)
    shapes = [(16, 4, tokens, width)] * 3 + [(1, 4, tokens, tokens)]
    ours = [torch.randn(shape, device="cuda", dtype=torch.bfloat16, requires_grad=True) for shape in shapes]
    ours[3].requires_grad_(learned_bias)
    q, k, v, bias = exact = [tensor.detach().double().requires_grad_() for tensor in ours]
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        output = attend(*ours)
    assert "aten::_scaled_dot_product_efficient_attention" in {event.name for event in profile.events()}
    output.float().square().sum().backward()
    ((q @ k.mT / width**0.5 + bias).softmax(-1) @ v).square().sum().backward()
    for mine, theirs in zip(ours, exact, strict=True):
        if mine.requires_grad:
            assert (mine.grad - theirs.grad).norm() < 0.03 * theirs.grad.norm()


def test_the_clock_counts_work_that_is_still_queued():
    clock, x = SectionTimer(torch.device("cuda", 0)), torch.randn(8192, 8192, device="cuda")
    (x @ x).sum().item()
    started = time.perf_counter()
    with clock.section("train"):
        for _ in range(50):
            x @ x
    torch.cuda.synchronize()
    assert clock.total("train") > 0.7 * (time.perf_counter() - started)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_compiled_run_is_scored_between_its_steps(train, precision):
    flags = f"{MLP} --device cuda --compile --precision {precision} --max_iter 4 --val_iter 2"
    assert records(train(f"{flags} {' '.join(CHEAP_SCORES)}"))[-1]["fid"] > 0


def test_a_compiled_transformer_trains(train):
    assert latest(train(f"{TRANSFORMER} --device cuda --compile --share_fakes --max_iter 2"))["step"] == 2
