"""MPS has no float64. These tests watch the operations, so they need no such device."""

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from ganforge.metrics.frechet import Moments
from ganforge.metrics.inception_score import InceptionScore
from ganforge.metrics.precision_recall import precision_recall


class Float64Devices(TorchDispatchMode):
    """Notes the kinds of device on which float64 tensors are made."""

    def __init__(self):
        super().__init__()
        self.found = set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and result.dtype == torch.float64:
            self.found.add(result.device.type)
        return result


def test_running_sums_of_mps_features_are_kept_on_the_cpu():
    score = InceptionScore(4, 8)
    with FakeTensorMode(allow_non_fake_inputs=True), Float64Devices() as devices:
        features = torch.empty(4, 8, device="mps")
        Moments(8, features.device).add(features)
        score.add(range(4), features)
    assert devices.found == {"cpu"}


def test_precision_and_recall_use_no_float64():
    with Float64Devices() as devices:
        precision_recall(torch.randn(9, 4), torch.randn(7, 4))
    assert not devices.found
