"""Batch norm over the batches of all ranks, on GPUs and on CPUs."""

from typing import Any

import torch
from torch import Tensor, nn

from ganforge.world import World


class _SumOverRanks(torch.autograd.Function):
    """Sums a tensor over all ranks, and can be differentiated any number of times."""

    @staticmethod
    def forward(_context: Any, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        torch.distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(_context: Any, *gradients: Tensor) -> Tensor:
        return _SumOverRanks.apply(*gradients)


class _PortableSyncBatchNorm(nn.modules.batchnorm._BatchNorm):
    """Replaces `nn.SyncBatchNorm`, which has no second derivative and which DDP refuses on CPUs."""

    def _check_input_dim(self, input: Tensor) -> None:
        """Accept any N×C×... input."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return super().forward(input)
        values, axes = input.float(), [0, *range(2, input.dim())]
        shape = [1, -1] + [1] * (input.dim() - 2)
        count = values.numel() // values.shape[1] * torch.distributed.get_world_size()
        mean = _SumOverRanks.apply(values.sum(axes)) / count
        centred = values - mean.view(shape)
        variance = _SumOverRanks.apply(centred.square().sum(axes)) / count
        if self.running_mean is not None and self.running_var is not None:
            self.running_mean.lerp_(mean.detach(), self.momentum or 0.1)
            self.running_var.lerp_(variance.detach() * count / max(count - 1, 1), self.momentum or 0.1)
        output = centred * (variance + self.eps).rsqrt().view(shape)
        if self.affine:
            output = output * self.weight.view(shape) + self.bias.view(shape)
        return output.to(input.dtype)


def synchronize_batch_norm(network: nn.Module, world: World) -> nn.Module:
    """The network with its batch norms replaced. State-dict keys and parameter order do not change."""
    if world.size == 1:
        return network
    for module in network.modules():
        if type(module) in (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm):
            module.__class__ = _PortableSyncBatchNorm
    return network
