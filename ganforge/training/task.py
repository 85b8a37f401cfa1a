"""What the engine needs from a task."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ganforge.compat.weights import Role, load_weights
from ganforge.config.model_files import sources_of
from ganforge.config.spec import Spec
from ganforge.errors import UserError
from ganforge.metrics.scorer import wanted_metrics
from ganforge.protocol import AnyProtocol
from ganforge.storage.checkpoint import Checkpoint, Weights
from ganforge.storage.design import design
from ganforge.training.colours import recoloured
from ganforge.training.devices import precision_on
from ganforge.training.phase import Phase
from ganforge.world import World
from models_search.layers.conditioning import class_tables

_MONITORS = {
    "fid": "fid",
    "class_fid": "class_fid",
    "kid": "kid",
    "is": "is",
    "pr": "precision",
    "dc": "coverage",
}


@dataclasses.dataclass(frozen=True)
class Inputs:
    """A task's data and scorers. They are slow to load, so a search's trials share one."""

    # A hash of the training data's content.
    fingerprint: str
    # How the task scores, or None if it does not.
    protocol: AnyProtocol | None
    _: dataclasses.KW_ONLY
    # For a conditional model: a hash of the labels, the classes' names, and how many images each has.
    labels: str | None = None
    classes: tuple[str, ...] = ()
    class_counts: tuple[int, ...] = ()

    def sized(self, spec: Spec) -> Spec:
        """Return the settings from which networks are built: with the data's number of classes."""
        return spec.replace(n_classes=len(self.classes)) if self.classes else spec


class Task(abc.ABC):
    """Supplies the engine with networks, data, phases, samples and scores. It has no loop of its own.

    The constructor runs under a seed that all ranks share, and puts its networks on `world.device`.
    """

    # A checkpoint holds these as `NAME_state_dict`.
    networks: dict[str, nn.Module]
    # Copies, by the same names, that the engine keeps at the moving average: `avg_NAME_state_dict`.
    averaged: dict[str, nn.Module]
    # In the order in which they run. A checkpoint holds their optimisers as `NAME_optimizer`.
    phases: list[Phase]
    # Batches in one pass over the data.
    batches_per_epoch: int
    # A name for the weights that it began from, unless this very recipe trained them from scratch.
    origin: str | None = None
    from_scratch = True
    # A digest of the weights that it distils, since the file of that name may change.
    teacher: str | None = None
    # Whether a user's source counts in the design. A run that began without that keeps its name.
    named_by_source = True
    # What the count of epochs gained or lost when the run was resumed with other batches.
    epoch_offset = 0.0
    # Under a time budget, the step at which the run now expects to end.
    planned_steps: int | None = None

    def __init__(self, spec: Spec, world: World, inputs: Inputs) -> None:
        self.spec, self.world, self.inputs = spec, world, inputs
        self.fingerprint, self.protocol = inputs.fingerprint, inputs.protocol
        self.sources = sources_of(spec)
        self.precision = precision_on(world.device, spec.machine.precision)
        # Other modules whose buffers a checkpoint keeps, such as the augmentation.
        self.stateful: dict[str, nn.Module] = {}

    @staticmethod
    @abc.abstractmethod
    def load_inputs(spec: Spec, world: World) -> Inputs:
        """Read the data and load the extractor, so that a mistake in either shows before training."""

    @staticmethod
    @abc.abstractmethod
    def measure(spec: Spec) -> tuple[int, int]:
        """The generator's parameters, and its multiply-accumulates for one sample."""

    @property
    def monitor(self) -> str:
        """The score that picks the best checkpoint: the first of those asked for."""
        wanted = wanted_metrics(self.spec.scoring)
        return next((score for metric, score in _MONITORS.items() if metric in wanted), "fid")

    @property
    def batches_per_step(self) -> int:
        """Batches of real data that one engine step consumes."""
        return self.spec.steps.n_critic * self.spec.steps.accumulated_times

    @property
    def global_batch(self) -> int:
        """Real images in one batch, over all ranks."""
        return self.rank_batch("dis_batch_size") * self.world.size

    @property
    def images_per_step(self) -> int:
        return self.batches_per_step * self.global_batch

    @property
    def total_steps(self) -> int:
        if self.planned_steps is not None:
            return self.planned_steps
        by_epochs = self.spec.steps.max_epoch * self.batches_per_epoch // self.spec.steps.accumulated_times
        return self.spec.steps.max_iter or max(by_epochs - round(self.epoch_offset / self.epochs_per_step), 1)

    def identity(self) -> dict[str, Any]:
        """Return the names that checkpoints and results keep, which exactly this run's other seeds share."""
        facts = {"data": self.fingerprint, "steps": self.total_steps, "batch": self.global_batch}
        if seconds := self.spec.run.budget_seconds:
            # The steps that fit differ from seed to seed. The time, and what it was spent on, do not.
            device = self.world.device
            kind = torch.cuda.get_device_name(device) if device.type == "cuda" else torch.get_num_threads()
            facts |= {"steps": self.spec.steps.max_iter, "seconds": seconds, "on": [self.world.size, kind]}
        facts |= {"labels": self.inputs.labels} if self.inputs.labels else {}
        facts |= {"origin": self.origin} if self.origin else {}
        facts |= {"teacher": self.teacher} if self.teacher else {}
        synchronized = self.spec.machine.sync_bn and self.world.size > 1
        digests = [source.digest for source in self.sources.values() if self.named_by_source]
        code = {"sources": digests} if digests else {}
        return {
            "design": design(self.spec, **facts, **code, precision=self.precision, sync_bn=synchronized),
            "precision": self.precision,
        }

    @property
    def epochs_per_step(self) -> float:
        return self.batches_per_step / self.batches_per_epoch

    def epoch_at(self, step: int) -> float:
        return step * self.batches_per_step / self.batches_per_epoch + self.epoch_offset

    def rank_batch(self, setting: str) -> int:
        """This rank's part of a batch. Its size is for each of the nodes that the run began on."""
        size, nodes = getattr(self.spec.steps, setting), self.spec.machine.batch_nodes or 1
        if size * nodes % self.world.size:
            counted = f" on each of {nodes} nodes" * (nodes > 1)
            raise UserError(
                f"--{setting} {size}{counted} cannot be divided among {self.world.size} processes. "
                "Change it, or their number."
            )
        return size * nodes // self.world.size

    @abc.abstractmethod
    def evaluate(self, fresh: bool = False) -> dict[str, float]:
        """Scores of the averaged networks, the same on every rank; empty if none were asked for.

        Validations all use one draw of noise, so they compare. A `fresh` one uses another, so the
        reported score is not the luckiest of many.
        """

    @abc.abstractmethod
    def samples(self) -> dict[str, Tensor]:
        """Named picture grids, uint8 C×H×W, from fixed inputs. The first goes on the leaderboard."""

    def draw_some(self) -> int:
        """Draw a few images as scoring does, so that it can be timed. Returns how many."""
        return 0

    def collapse(self, step: int) -> str | None:
        """Say in plain words how the averaged generator has collapsed, if it has."""
        return None

    def is_flawed(self) -> bool:
        """Say whether the averaged generator copies its training data or has collapsed."""
        return False

    def obstacle_to_replay(self) -> str | None:
        """Name what makes its steps depend on the host, other than through `Context.feed` and `choose`."""
        return f"--task {self.spec.run.task}"

    def begin_step(self, step: int) -> None:  # noqa: B027
        """Prepare the networks for a step, before its phases run."""

    def calibrate(self, name: str) -> None:  # noqa: B027
        """Pass typical inputs through `averaged[name]`, while the engine collects its statistics."""

    def load_network(self, name: str, weights: Weights, role: Role, checkpoint: Checkpoint) -> None:
        """Load one of a checkpoint's networks into `networks[name]`."""
        network = self.networks[name]
        load_weights(network, self.in_own_colours(weights, network, checkpoint), role)

    def in_own_colours(self, weights: Weights, network: nn.Module, checkpoint: Checkpoint) -> Weights:
        """Return the weights of `--init_from` with this run's number of channels."""
        after, stored = self.spec.data.channels, checkpoint.settings.get("channels")
        # Another tool's file does not say whether it is gray or RGB.
        for before in {stored} if stored else {1, 3}:
            if self.spec.run.init_from and before != after:
                leave = class_tables(network, len(self.inputs.classes))
                weights = recoloured(weights, network, before, after, leave)
        return weights

    def saved_state(self) -> object | None:
        """Return a dataclass of further top-level entries for the checkpoint."""
        return None

    def restore(self, checkpoint: Checkpoint) -> None:  # noqa: B027
        """Read back what `saved_state` added."""

    def rank_state(self) -> dict[str, list[Tensor]]:
        """Return the state that differs between ranks, such as a pool of past fakes."""
        return {}

    def load_rank_state(self, state: Mapping[str, list[Tensor]]) -> None:  # noqa: B027
        """Read back this rank's `rank_state`."""
