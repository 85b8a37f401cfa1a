import pytest
import torch
from torch import nn

from ganforge.config.groups.training import AverageSettings
from ganforge.training.ema import ema_beta
from tests.training.helpers import MLP, TRANSFORMER, engine_for, settings_for, trained, weights


@pytest.mark.parametrize(
    ("values", "images_seen", "beta"),
    [
        ({"ema": 0.9}, 640, 0.9),
        ({"ema": 0, "ema_warmup": 0.1}, 640, 0),
        ({"ema_start": 11}, 640, 0),
        ({"ema_mode": "half_life", "ema_kimg": 0.128}, 640, 0.5**0.5),
        ({"ema_warmup": 0.1}, 640, 0.5),
        ({"ema_warmup": 0.1}, 10**8, 0.5 ** (64 / 500_000)),
        ({"ema_warmup": 0.1, "ema_mode": "beta", "ema": 0.9}, 10**8, 0.9),
    ],
)
def test_beta_follows_its_formula(values, images_seen, beta):
    assert ema_beta(AverageSettings(**values), 10, 64, images_seen) == pytest.approx(beta, abs=1e-12)


@pytest.mark.parametrize(
    ("flags", "betas"),
    [
        ("--ema 0.75 --ema_start 1", [0, 0.75, 0.75]),
        # A half-life of half the steps so far, however many batches a step takes.
        ("--ema_warmup 0.5 --n_critic 5", [0.5 ** (1 / (0.5 * steps)) for steps in (1, 2, 3)]),
        (
            "--ema_warmup 0.5 --n_critic 2 --ema_warmup_unit batch",
            [0.5 ** (8 / (0.5 * seen)) for seen in (16, 32, 48)],
        ),
    ],
)
def test_the_average_moves_once_for_each_generator_step(tiny_images, flags, betas):
    engine = engine_for(tiny_images, f"{MLP} --g_lr 0.05 {flags}")
    expected = weights(engine)["gen"]
    for beta in betas:
        engine.advance()
        expected = {k: beta * expected[k] + (1 - beta) * live for k, live in weights(engine)["gen"].items()}
    torch.testing.assert_close(dict(engine.task.averaged["gen"].named_parameters()), expected)


def test_transgans_command_lines_keep_their_warm_up(tiny_images):
    units = [settings_for(tiny_images, flags).average.ema_warmup_unit for flags in (TRANSFORMER, MLP)]
    assert units == ["batch", "step"]


@pytest.mark.usefixtures("full_calibration")
def test_running_statistics_describe_the_averaged_weights(tiny_images):
    engine = trained(tiny_images, "--g_lr 0.05 --ema 0.9 -gen_bs 32", steps=5)
    engine.prepare_averages()
    averaged, live = (
        next(module for module in networks["gen"].modules() if isinstance(module, nn.BatchNorm2d))
        for networks in (engine.task.averaged, engine.task.networks)
    )
    seen = []
    averaged.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    engine.task.averaged["gen"](torch.randn(1000, 8, generator=torch.Generator().manual_seed(0)))
    variance, mean = torch.var_mean(seen[0], (0, 2, 3))
    assert ((averaged.running_mean - mean).abs() < 0.1 * variance.sqrt()).all()
    torch.testing.assert_close(averaged.running_var, variance, rtol=0.15, atol=0)
    assert ((live.running_mean - mean).abs() > variance.sqrt()).any()


def test_spectral_vectors_describe_the_averaged_weights(tiny_images):
    engine = trained(tiny_images, "--g_spectral_norm --g_lr 0.05 --ema 0.9", steps=5)
    engine.prepare_averages()
    layers = [module for module in engine.task.averaged["gen"].modules() if hasattr(module, "weight_u")]
    assert layers
    for layer in layers:
        matrix = layer.weight_orig.flatten(1)
        exact = torch.linalg.matrix_norm(matrix, 2)
        torch.testing.assert_close(layer.weight_u @ matrix @ layer.weight_v, exact, rtol=0.02, atol=0)


@pytest.mark.parametrize("flags", ["--max_iter 20", "--config sngan --time_budget 1m", "--max_iter 1e9"])
def test_by_default_a_short_runs_average_forgets_its_first_weights(tiny_images, flags):
    engine = engine_for(tiny_images, f"{MLP} {flags} --n_critic 1 --g_lr 0")
    for parameter in engine.task.averaged["gen"].parameters():
        parameter.add_(1)
    for _ in range(20):
        engine.advance()
    averaged = dict(engine.task.averaged["gen"].named_parameters())
    torch.testing.assert_close(averaged, weights(engine)["gen"], atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    "flags", ["--max_iter 50000", "--config autogan", "--config fastgan", "--ema 0.999", "--ema_warmup 0"]
)
def test_published_lengths_and_a_chosen_beta_get_no_warm_up(tiny_images, flags):
    assert ema_beta(settings_for(tiny_images, flags).average, 0, 8, 8) == 0.999
