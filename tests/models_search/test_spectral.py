import copy

import pytest
import torch
from torch import nn

from models_search.layers.spectral import add_spectral_norm, fold_spectral_norm


def layers():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(2, 3, 3), nn.ConvTranspose2d(3, 4, 2), nn.Flatten(), nn.Linear(36, 2))


def normalized(by=None, together=True):
    network = layers()
    network.uses_all_parameters = together
    if by is None:
        add_spectral_norm(network)
    else:
        for index in (0, 1, 3):
            by(network[index])
    return network


X = torch.randn(2, 2, 4, 4, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("together", [False, True])
def test_it_matches_pytorchs_through_several_forwards_a_penalty_and_one_backward(together):
    ours, theirs = normalized(together=together), normalized(nn.utils.spectral_norm)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict(theirs.state_dict())
    results = []
    for network in (ours, theirs):
        x = X.clone().requires_grad_()
        outputs = [network(x), network(2 * X)]
        (slope,) = torch.autograd.grad(outputs[0].sum(), x, create_graph=True)
        (sum(outputs).square().sum() + slope.square().sum()).backward()
        gradients = [parameter.grad for parameter in network.parameters()]
        results.append((outputs, gradients, network.eval()(X), network.state_dict()))
    torch.testing.assert_close(*results)


def test_the_power_iteration_ignores_autocast():
    plain, mixed = normalized(), normalized()
    plain(X)
    with torch.autocast("cpu", torch.bfloat16):
        assert mixed(X).dtype == torch.bfloat16
    torch.testing.assert_close(mixed.state_dict(), plain.state_dict(), atol=0, rtol=0)


def test_under_autocast_all_layers_at_once_get_the_gradients_of_each_alone():
    found = []
    for together in (False, True):
        network = normalized(together=together)
        with torch.autocast("cpu", torch.bfloat16):
            loss = network(X).float().square().sum()
        found.append(torch.autograd.grad(loss, list(network.parameters())))
    torch.testing.assert_close(*found, atol=1e-3, rtol=0.02)


def test_a_pass_that_fails_leaves_no_weight_behind_for_the_next():
    network = normalized()
    with pytest.raises(RuntimeError):
        network(X[:, :1])
    assert not any(hasattr(layer, "weight") for layer in network)


def test_folded_weights_have_a_largest_singular_value_of_one():
    network = normalized()
    for _ in range(200):
        network(X)
    network = copy.deepcopy(network)
    fold_spectral_norm(network)
    for weight in (network[0].weight, network[1].weight.transpose(0, 1), network[3].weight):
        assert torch.linalg.matrix_norm(weight.flatten(1), 2).item() == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("by", [None, nn.utils.spectral_norm, nn.utils.parametrizations.spectral_norm])
def test_folding_leaves_plain_layers_with_the_output_of_eval_mode(by):
    network = normalized(by)
    network(X)
    expected = network.eval()(X)
    fold_spectral_norm(network.train())
    plain = layers()
    plain.load_state_dict(network.state_dict())
    torch.testing.assert_close([network(X), plain(X)], [expected, expected])
