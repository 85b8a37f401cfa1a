"""Muon, against the singular value decomposition and against Adam."""

import copy

import pytest
import torch
from torch import nn

from ganforge.config.groups.training import OptimizerSettings
from ganforge.training.muon import orthogonalized
from ganforge.training.optim import build_optimizer


@pytest.mark.parametrize("shape", [(8, 40), (40, 8)])
def test_singular_vectors_stay_and_a_hundredfold_spread_of_values_nearly_goes(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    found = left.T @ orthogonalized([left * torch.logspace(0, -2, 8) @ right])[0] @ right.T
    torch.testing.assert_close(found, found.diag().diag(), atol=0.01, rtol=0)
    assert 0.1 < found.diag().min() < found.diag().max() < 2


def test_a_zero_gradient_moves_nothing():
    assert not orthogonalized([torch.zeros(6, 9)])[0].any()


@pytest.mark.parametrize("generator", [True, False])
def test_only_a_generators_matrices_leave_adam_and_they_move_by_half_the_rate(generator):
    torch.manual_seed(0)
    first, images = nn.Conv2d(3, 8, 3).to(memory_format=torch.channels_last), torch.randn(4, 3, 8, 8)
    moved = {}
    for kind in ("muon", "adam"):
        layer = copy.deepcopy(first)
        optimizer = build_optimizer(layer, OptimizerSettings(kind), 0.1, generator)
        layer(images).square().sum().backward()
        optimizer.step()
        moved[kind] = (layer.weight - first.weight, layer.bias)
    assert torch.equal(moved["muon"][1], moved["adam"][1])
    assert (moved["muon"][0] * moved["adam"][0]).sum() > 0
    assert moved["muon"][0].square().mean().sqrt().item() == pytest.approx(
        0.05 if generator else 0.1, rel=1e-3
    )
