"""Casting a network's weights at once, against autocast's own cast of each."""

import contextlib

import pytest
import torch
from torch import nn

from models_search.layers.casts import cast_together
from models_search.layers.spectral import add_spectral_norm

X = torch.linspace(-1, 1, 2 * 3 * 4 * 4).view(2, 3, 4, 4)


def layers():
    torch.manual_seed(0)
    return nn.Sequential(
        *(nn.Conv2d(3, 5, 3, bias=False), nn.GroupNorm(1, 5), nn.ConvTranspose2d(5, 2, 2)),
        *(nn.Tanh(), nn.Flatten(), nn.Linear(18, 1)),
    )


@pytest.mark.parametrize("spectral", [False, True])
def test_outputs_and_gradients_under_a_penalty_are_those_of_autocast(spectral):
    found = []
    for casting in (contextlib.nullcontext, cast_together):
        network, x = layers(), X.clone().requires_grad_()
        if spectral:
            add_spectral_norm(network[2])
        with torch.autocast("cpu", torch.bfloat16), casting(network):
            scores = network(x)
        (slope,) = torch.autograd.grad(scores.sum(), x, create_graph=True)
        (scores.sum() + slope.square().sum()).backward()
        found.append((scores, [weight.grad for weight in network.parameters()]))
    torch.testing.assert_close(*found, atol=0, rtol=0)


def test_only_a_training_pass_under_autocast_is_cast_and_one_that_fails_leaves_nothing_behind():
    network = layers()
    with cast_together(network):
        assert network[0].weight.dtype == torch.float32
    with torch.autocast("cpu", torch.bfloat16):
        with pytest.raises(RuntimeError, match="channels"), cast_together(network):
            assert (network[0].weight.dtype, network[1].weight.dtype) == (torch.bfloat16, torch.float32)
            network(X[:, :1])
        with cast_together(network.eval()):
            assert isinstance(network[0].weight, nn.Parameter)
