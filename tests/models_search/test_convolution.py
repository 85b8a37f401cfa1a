import pytest
import torch
from torch.nn import functional as F

from models_search.layers.convolution import Filter, convolve


@pytest.mark.parametrize(
    ("size", "stride", "padding", "groups", "transposed"),
    [(1, 1, 0, 1, False), (3, 1, 1, 2, False), (3, 2, 0, 1, False), (3, 2, 0, 1, True), (4, 2, 1, 4, True)],
)
def test_a_penalised_loss_has_the_gradients_that_pytorch_gives(size, stride, padding, groups, transposed):
    shapes = [(2, 4, 6, 7), (4, 4 // groups, size, size), (4,)]
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]

    def gradients(function, **more):
        loss = function(*inputs, stride=stride, padding=padding, groups=groups, **more).sin().sum()
        (slope,) = torch.autograd.grad(loss, inputs[0], create_graph=True)
        return loss, slope, *torch.autograd.grad(loss + slope.square().sum(), inputs)

    expected = gradients(F.conv_transpose2d if transposed else F.conv2d)
    torch.testing.assert_close(gradients(convolve, transposed=transposed), expected)


@pytest.mark.parametrize(("kind", "side"), [("up", 16), ("down", 4)])
def test_resampling_is_bilinear_away_from_the_border(kind, side):
    x = torch.randn(2, 3, 8, 8)
    expected = F.interpolate(x, side, mode="bilinear", antialias=True)
    torch.testing.assert_close(Filter(3, kind)(x)[..., 1:-1, 1:-1], expected[..., 1:-1, 1:-1])
