"""Inception-2015-12-05, the network that defines FID, rearranged for speed.

The features are torch-fidelity's, to rounding. Batch norm and ReLU are folded into the convolutions,
average pooling runs after its 1×1 convolution, on a fraction of the channels, and the seven-tap
convolutions run in the Fourier domain.
"""

from typing import Any

import torch
from torch import nn

from ganforge.metrics.convolutions import FusedConv, SpectralConv, fastest_layout
from ganforge.metrics.networks import FeatureNetwork, load_state


def _conv(unit: Any, relu: bool = True) -> nn.Module:
    """One of torchvision's units of convolution, batch norm and ReLU, as a single operation."""
    conv = nn.utils.fuse_conv_bn_eval(unit.conv, unit.bn)
    return SpectralConv(conv) if 7 in conv.kernel_size else FusedConv(conv, relu)


class _Branches(nn.ModuleList):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cat([branch(x) for branch in self], dim=1)


def _branch(block: nn.Module, name: str) -> nn.Module:
    """The units `name_1`, `name_2`... in turn. Two last ones that end in a and b run side by side."""
    units = {key: _conv(unit) for key, unit in block.named_children() if key.partition("_")[0] == name}
    fork = [units.pop(key) for key in list(units) if key.endswith(("a", "b"))]
    return nn.Sequential(*units.values(), *([_Branches(fork)] if fork else []))


def _mixed(name: str, block: nn.Module) -> nn.Module:
    names = dict.fromkeys(key.partition("_")[0] for key, _ in block.named_children() if key != "branch_pool")
    pooled: nn.Module
    if name in ("Mixed_6a", "Mixed_7a"):
        pooled = nn.MaxPool2d(3, stride=2)
    elif name == "Mixed_7c":  # The 2015 graph takes a maximum here, where the paper averages.
        pooled = nn.Sequential(nn.MaxPool2d(3, stride=1, padding=1), _conv(block.branch_pool))
    else:
        average = nn.AvgPool2d(3, stride=1, padding=1, count_include_pad=False)
        pooled = nn.Sequential(_conv(block.branch_pool, relu=False), average, nn.ReLU(inplace=True))
    return _Branches([*(_branch(block, branch) for branch in names), pooled])


def _resize_axis(images: torch.Tensor, axis: int, size: int) -> torch.Tensor:
    """TensorFlow 1's bilinear resize, which has no half-pixel offset and no anti-aliasing."""
    length = images.shape[axis]
    places = torch.arange(size, dtype=images.dtype, device=images.device) * (length / size)
    before = places.long()
    after = (before + 1).clamp_(max=length - 1)
    weights = (places - before).view(-1, *[1] * (images.ndim - axis - 1))
    return torch.lerp(images.index_select(axis, before), images.index_select(axis, after), weights)


class Inception(FeatureNetwork):
    width, own_size, least_size, resize = 2048, 299, 75, "tensorflow-bilinear"

    def __init__(self, state: dict[str, torch.Tensor]) -> None:
        from torchvision.models import Inception3

        super().__init__()
        with torch.device("meta"):
            net = Inception3(num_classes=1008, aux_logits=False, init_weights=False)
        load_state(net, state)
        self.body = nn.Sequential()
        for name, layer in net.named_children():
            if name.startswith("Conv2d"):
                self.body.append(_conv(layer))
            elif name.startswith("Mixed"):
                self.body.append(_mixed(name, layer))
            elif name.startswith("maxpool"):
                self.body.append(layer)
        # The Inception Score is defined on logits without the bias.
        net.fc.bias = None
        self.classifier = net.fc

    def forward(self, images: torch.Tensor, size: int) -> torch.Tensor:
        x = ((images - 128) / 128).permute(0, 2, 3, 1).contiguous()
        x = _resize_axis(_resize_axis(x, 2, size), 1, size)
        x = x.permute(0, 3, 1, 2).contiguous(memory_format=fastest_layout(x.device))
        return self.body(x).mean(dim=(2, 3))
