"""The counted operations of training, against closed forms and against whole runs."""

import json
from pathlib import Path

import pytest
import torch

from ganforge.config.resolve import resolve
from ganforge.tasks.registry import build_task
from ganforge.training.engine import Engine
from ganforge.training.flops import _Counter, step_operations
from ganforge.world import World

MODEL = """
from torch import nn

def Generator(args):
    return nn.Sequential(nn.Linear(args.latent_dim, 64), nn.Unflatten(1, (1, 8, 8)))

def Discriminator(args):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 1))
"""


def test_a_result_counts_both_networks_forward_and_backward(cli, tiny_images):
    Path("linear.py").write_text(MODEL)
    flags = "--gen_model linear.py --img_size 8 --channels 1 --latent_dim 5 --metrics none --max_iter 3"
    cli("train", "--data_path", tiny_images, *flags.split(), "-gen_bs", 32, "-dis_bs", 16, "--n_critic", 2)
    result = json.loads(next(Path("logs").glob("*/result.json")).read_text())
    gen, dis = 2 * 5 * 64, 2 * 64
    # The critic draws fakes, scores them and the reals, and takes its weights' gradient for both.
    critic = 16 * (gen + 2 * dis + 2 * dis)
    # The generator's gradient passes through the critic, and ends at its own weights.
    generator = 32 * (gen + dis + dis + gen)
    assert (result["train_steps"], result["train_flops"]) == (3, 3 * (2 * critic + generator))
    assert result["recipe"]["n_critic"] == 2 and "latent_dim" not in result["recipe"]


@pytest.mark.parametrize("kind", [torch.nn.Conv2d, torch.nn.ConvTranspose2d])
def test_each_gradient_of_a_grouped_convolution_costs_one_forward_pass(kind):
    layer, images = kind(8, 12, 3, padding=1, groups=4), torch.ones(2, 8, 5, 5, requires_grad=True)
    with _Counter() as counter:
        layer(images).sum().backward()
    assert counter.total == 3 * 2 * (2 * 5 * 5) * 12 * (8 // 4) * 9


def test_a_few_small_steps_stand_for_a_whole_cycle_of_lazy_penalties(tiny_images):
    settings = {"gen_model": "stylegan2", "gf_dim": 8, "df_dim": 8, "latent_dim": 8, "augment": "none"}
    settings |= {"gen_batch_size": 16, "dis_batch_size": 16, "d_reg_interval": 4, "g_reg_interval": 2}
    task = build_task(
        resolve({**settings, "data_path": str(tiny_images), "img_size": 16, "metrics": "none"}), World()
    )
    weights = [parameter.clone() for parameter in task.networks["gen"].parameters()]
    estimate = step_operations(task)
    assert all(map(torch.equal, weights, task.networks["gen"].parameters()))
    engine = Engine(task)
    with _Counter() as counter:
        for _ in range(4):
            engine.advance()
    assert estimate == pytest.approx(counter.total / 4, rel=0.02)
