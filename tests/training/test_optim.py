import math
import sys

import pytest
import torch
from torch import nn

from ganforge.config.groups.training import OptimizerSettings
from ganforge.errors import UserError
from ganforge.training.optim import build_optimizer, check_param_groups, learning_rate
from tests.training.helpers import MLP, engine_for, trained, weights

LR, BETA1, BETA2, WD = 0.1, 0.5, 0.9, 0.2


def formula(kind, w, gradients):
    first, second, limit = 0, 0, 3 * w.square().mean().sqrt()
    for t, g in enumerate(gradients, 1):
        if kind in ("adam", "adamw"):
            w = w * (1 - LR * WD * (kind == "adamw"))
            first, second = BETA1 * first + (1 - BETA1) * g, BETA2 * second + (1 - BETA2) * g**2
            w = w - LR * first / (1 - BETA1**t) / ((second / (1 - BETA2**t)).sqrt() + 1e-8)
        elif kind == "rmsprop":
            second = BETA2 * second + (1 - BETA2) * (g + WD * w) ** 2
            first = BETA1 * first + (g + WD * w) / (second.sqrt() + 1e-8)
            w = w - LR * first
        elif kind == "sgd":
            first = BETA1 * first + g + WD * w
            w = w - LR * first
        elif kind == "fromage":
            w = (w - LR * g * w.norm() / g.norm()) / math.sqrt(1 + LR**2)
        else:
            second = 0.999 * second + 0.001 * g**2
            w = (w * torch.exp(-LR * w.sign() * g / (second / (1 - 0.999**t)).sqrt())).clamp(-limit, limit)
    return w


@pytest.mark.parametrize("kind", ["adam", "adamw", "rmsprop", "sgd", "fromage", "madam"])
def test_optimisers_follow_their_formulas(kind):
    torch.manual_seed(0)
    layer, gradients = nn.Linear(5, 3, bias=False), torch.randn(4, 3, 5)
    expected = formula(kind, layer.weight.detach().clone(), gradients)
    optimizer = build_optimizer(layer, OptimizerSettings(kind, beta1=BETA1, beta2=BETA2, wd=WD), LR)
    for gradient in gradients:
        layer.weight.grad = gradient.clone()
        optimizer.step()
    torch.testing.assert_close(layer.weight.detach(), expected)


def test_madam_bounds_weights_and_ignores_zero_gradients():
    layer = nn.Linear(2, 1, bias=False)
    nn.init.ones_(layer.weight)
    optimizer = build_optimizer(layer, OptimizerSettings("madam"), 1.0)
    for _ in range(3):
        layer.weight.grad = torch.tensor([[-1.0, 0.0]])
        optimizer.step()
    assert layer.weight.flatten().tolist() == pytest.approx([3, 1])


def test_fromage_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pytorch_optimizer", None)
    with pytest.raises(UserError, match=r"\[optimizers\]"):
        build_optimizer(nn.Linear(1, 1), OptimizerSettings("fromage"), LR)


@pytest.mark.parametrize(
    ("values", "rates"),
    [
        ({}, [1, 1, 1, 1, 1]),
        ({"lr_decay": True}, [1, 0.75, 0.5, 0.25, 0]),
        ({"lr_policy": "linear", "lr_decay_start": 0.5}, [1, 1, 1, 0.5, 0]),
        (
            {"lr_policy": "linear", "lr_decay_start": 25, "lr_decay_end": 75, "lr_target": 0.2},
            [1, 1, 0.6, 0.2, 0.2],
        ),
        ({"lr_policy": "step", "lr_step_size": 50, "lr_gamma": 0.5}, [1, 1, 0.5, 0.5, 0.25]),
    ],
)
def test_rates_follow_their_policy(values, rates):
    found = [learning_rate(OptimizerSettings(**values), 1.0, step, 100) for step in range(0, 101, 25)]
    assert found == pytest.approx(rates)


def test_a_parameter_group_scales_the_rate_and_decay_of_its_members_alone(tiny_images, tmp_path):
    (tmp_path / "groups.yaml").write_text("param_groups: {gen.l1.w*: {lr_scale: 0.25}, gen.l2.*: {wd: 0.5}}")
    flags = f"{MLP} --optimizer sgd --g_lr 0.1"
    start = weights(engine_for(tiny_images, flags))["gen"]
    plain = weights(trained(tiny_images, flags, steps=1))["gen"]
    expected = plain | {"l1.weight": start["l1.weight"].lerp(plain["l1.weight"], 0.25)}
    expected |= {key: plain[key] - 0.1 * 0.5 * start[key] for key in ("l2.weight", "l2.bias")}
    grouped = weights(trained(tiny_images, f"{flags} --config groups.yaml", steps=1))["gen"]
    torch.testing.assert_close(grouped, expected, atol=1e-7, rtol=1e-6)


@pytest.mark.parametrize(
    "rules", [{"gen.nothing": {"wd": 0}}, {"gen.*": {"lr": 1}}, {"gen.*": 3}, {"gen.*": {"wd": -1}}]
)
def test_a_bad_parameter_group_is_refused(rules):
    with pytest.raises(UserError, match="--param_groups"):
        check_param_groups(rules, ["gen.l1.weight"])


def test_madam_is_refused_for_classes_whose_weights_start_at_zero(cli):
    flags = "--dataset demo --gen_model dcgan --conditional --optimizer madam".split()
    assert "would learn no classes" in cli("train", *flags, status=2).err
