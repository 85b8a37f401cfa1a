import numpy as np
import pytest
import torch

from models_search.layers.deviation import MinibatchDeviation


@pytest.mark.parametrize(("count", "group"), [(8, 4), (6, 3), (2, 2), (1, 1)])
def test_the_new_channel_is_the_mean_deviation_within_each_group(count, group):
    x = torch.randn(count, 5, 3, 2)
    found = MinibatchDeviation(4)(x)
    expected = [np.std(part.numpy(), axis=0).mean() for part in x.split(group) for _ in range(group)]
    assert torch.equal(found[:, :5], x)
    np.testing.assert_allclose(
        found[:, 5], np.broadcast_to(np.reshape(expected, (-1, 1, 1)), (count, 3, 2)), atol=2e-4
    )


def test_identical_images_give_finite_derivatives():
    x = torch.ones(4, 2, 2, 2, requires_grad=True)
    (gradient,) = torch.autograd.grad(MinibatchDeviation()(x).square().sum(), x, create_graph=True)
    assert torch.autograd.grad(gradient.square().sum(), x)[0].isfinite().all()
