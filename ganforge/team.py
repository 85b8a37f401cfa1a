"""The processes that share one job, and the few things they say to each other outside a step."""

import dataclasses
from typing import Any, TypeVar

import torch
import torch.distributed as dist

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Team:
    """One rank's view of a job. `Team()` is a single process on the CPU.

    `group` is a gloo group with a very long timeout. Waiting on it for a slow validation or a slow
    disk never trips the short timeout that guards gradient collectives, and never stalls a GPU.
    """

    device: torch.device = dataclasses.field(default_factory=lambda: torch.device("cpu"))
    rank: int = 0
    size: int = 1
    local_size: int = 1
    group: Any = None

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    def share(self, count: int) -> range:
        """This rank's contiguous part of `range(count)`. Together the parts hold each index once."""
        return range(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def gather(self, value: T) -> list[T]:
        """Every rank's value, in rank order, on every rank."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, group=self.group)
        return values

    def from_leader(self, value: T) -> T:
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box, src=0, group=self.group)
        return box[0]

    def sum(self, tensor: torch.Tensor) -> torch.Tensor:
        """The sum of every rank's tensor, on the CPU."""
        total = tensor.detach().to("cpu", copy=self.size > 1)
        if self.size > 1:
            dist.all_reduce(total, group=self.group)
        return total
