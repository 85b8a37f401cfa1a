import pytest
import torch
from torch import nn
from torch.nn import functional as F

from models_search.families.autogan import CellSpec
from models_search.families.autogan.cells import Block
from models_search.layers import Conv1x1Pool, Conv3x3Pool, UpConv1x1, UpConv3x3, channels_last
from models_search.layers.gate import Gate


def up_then_conv(mode, scale, padding):
    return lambda x, w, b: F.conv2d(F.interpolate(x, scale_factor=scale, mode=mode), w, b, padding=padding)


def conv_then_pool(padding):
    return lambda x, w, b: F.avg_pool2d(F.conv2d(x, w, b, padding=padding), 2)


def derivatives(output, inputs):
    """The output, and the first and second derivatives of a function of it."""
    first = torch.autograd.grad(output.sin().sum(), inputs, create_graph=True)
    return output, first, torch.autograd.grad(sum(g.square().sum() for g in first), inputs)


@pytest.mark.parametrize("rewrite", [None, False], ids=["as built", "as defined"])
@pytest.mark.parametrize(
    ("kind", "options", "reference"),
    [
        (UpConv1x1, ["nearest", 2], up_then_conv("nearest", 2, 0)),
        (UpConv1x1, ["bilinear", 4], up_then_conv("bilinear", 4, 0)),
        (UpConv3x3, ["nearest"], up_then_conv("nearest", 2, 1)),
        (UpConv3x3, ["bilinear"], up_then_conv("bilinear", 2, 1)),
        (Conv1x1Pool, [], conv_then_pool(0)),
        (Conv3x3Pool, [], conv_then_pool(1)),
    ],
)
def test_rewrites_keep_outputs_and_two_orders_of_gradients(kind, options, reference, rewrite):
    torch.manual_seed(0)
    layer = kind(3, 2, *options).double()
    if rewrite is not None:
        layer.rewrite = rewrite
    x = torch.randn(2, 3, 5, 6, dtype=torch.double, requires_grad=True)
    inputs = (x, layer.weight, layer.bias)
    torch.testing.assert_close(
        derivatives(layer(channels_last(x)), inputs), derivatives(reference(*inputs), inputs)
    )


def test_a_blocks_instance_norm_is_pytorchs():
    norm = Block(3, 3, CellSpec(True, "instance", "nearest", False, ()), None).bn
    x = torch.randn(2, 3, 4, 4, dtype=torch.double, requires_grad=True)
    torch.testing.assert_close(
        derivatives(norm(channels_last(x)), [x]), derivatives(nn.InstanceNorm2d(3)(x), [x])
    )


@pytest.mark.parametrize("as_on_a_cpu", [True, False])
def test_a_gate_is_pytorchs_glu_and_keeps_the_channels_last(as_on_a_cpu, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_cpu", as_on_a_cpu)
    x = channels_last(torch.randn(2, 6, 4, 5, dtype=torch.float64)).requires_grad_()
    torch.testing.assert_close(derivatives(Gate()(x), x), derivatives(F.glu(x, 1), x))
    (gradient,) = torch.autograd.grad(y := Gate()(x), x, y)
    assert all(each.is_contiguous(memory_format=torch.channels_last) for each in (y, gradient))
