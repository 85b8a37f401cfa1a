"""Describes the devices of a launch: those of one node, or of all that `srun` or `mpirun` started."""

import dataclasses

from ganforge.config.groups.training import MachineSettings
from ganforge.config.spec import Spec
from ganforge.training.launchers import find_launch

# Batch norm, and losses that compare a batch's images, need this many on each rank.
FEWEST_IMAGES = 2


@dataclasses.dataclass(frozen=True)
class Team:
    """Describes so many `nodes` of so many `devices` each. This process is on `node`, from 0."""

    devices: int = 1
    nodes: int = 1
    node: int = 0
    # Where the ranks of several nodes meet.
    url: str = ""

    @classmethod
    def launched(cls, machine: MachineSettings, devices: int) -> "Team":
        """Return the nodes that a launcher has started, unless `--world-size` says that each is alone."""
        launch = find_launch() if machine.world_size < 1 else None
        if launch and launch.one_to_a_node and (url := machine.dist_url or launch.url):
            return cls(devices, launch.size, launch.rank, url)
        return cls(devices)

    @property
    def size(self) -> int:
        return self.nodes * self.devices

    @property
    def alone(self) -> "Team":
        return Team(self.devices)

    def ranks(self, spec: Spec) -> int:
        """Return the most ranks, equally many on each node, that can share the batches. That may be none."""
        batches = (spec.steps.gen_batch_size, spec.steps.dis_batch_size)
        counts = range(self.nodes, self.size + 1, self.nodes)
        return max(
            (n for n in counts if all(b % n == 0 and b >= n * FEWEST_IMAGES for b in batches)), default=0
        )


ONE_DEVICE = Team()
