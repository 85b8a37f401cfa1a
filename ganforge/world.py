"""The ranks (processes) of a distributed job, and how they share anything but gradients."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from ganforge.errors import Diverged, UserError

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class World:
    """This rank's device and its place among all the ranks. `World()` is a single process on the CPU.

    `group` is a gloo group with a very long timeout. Waiting on it for a slow validation or a slow
    disk never trips the short timeout that guards gradient collectives, and never stalls a GPU.
    """

    device: torch.device = dataclasses.field(default_factory=lambda: torch.device("cpu"))
    rank: int = 0
    size: int = 1
    group: Any = None
    nodes: int = 1
    # Under `--dry_run`, the run is set up as usual, but nothing is stored or computed at length.
    dry_run: bool = False

    @property
    def is_main(self) -> bool:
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

    def broadcast(self, value: T) -> T:
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box, src=0, group=self.group)
        return box[0]

    def on_all(self, work: Callable[[], T]) -> T:
        """Run `work` on every rank. If it fails on one it fails on all, so that none is left waiting."""
        try:
            result = work()
        except (Diverged, UserError) as error:
            self.gather(error)
            raise
        for failure in self.gather(None):
            if failure is not None:
                raise failure
        return result

    def on_main(self, work: Callable[[], T]) -> T:
        """Run `work` on the main rank alone. Every rank gets its result, or its failure."""
        return self.broadcast(self.on_all(lambda: [work()] if self.is_main else []))[0]

    def sum(self, tensor: torch.Tensor) -> torch.Tensor:
        """The sum of every rank's tensor, on the CPU."""
        total = tensor.detach().to("cpu", copy=self.size > 1)
        if self.size > 1:
            dist.all_reduce(total, group=self.group)
        return total

    def mean(self, tensor: torch.Tensor) -> torch.Tensor:
        """The mean of every rank's tensor, detached. It stays on the device, so a training step may ask."""
        share = tensor.detach() / self.size
        if self.size > 1:
            dist.all_reduce(share)
        return share
