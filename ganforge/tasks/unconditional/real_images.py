"""Serves the real images as the discriminator gets them."""

from typing import Any

from torch import Tensor

from ganforge.alpha import premultiplied
from ganforge.config.spec import Spec
from ganforge.data.batches import Batch, Batches
from ganforge.host import memory_bytes
from ganforge.objectives.augment import mirror
from ganforge.objectives.objective import Gan
from ganforge.tasks.unconditional.kept_features import KeptFeatures
from ganforge.training.phase import Context
from models_search.layers.growth import Growing, match_growth

_LARGEST_SHARE_OF_MEMORY = 0.25


class RealImages:
    """Gives this rank's batch number `context.batch`, mirrored at random and at a growing network's size."""

    def __init__(self, batches: Batches, gan: Gan, spec: Spec) -> None:
        self._batches, self._gan = batches, gan
        self._kept = None
        world = batches.world
        # On a GPU the backbone's pass is cheap, and memory is dear.
        if world.device.type == "cpu" and _features_repeat(gan, spec):
            network: Any = gan.discriminator
            ours = _LARGEST_SHARE_OF_MEMORY * memory_bytes() * world.nodes / world.size
            limit = min(spec.machine.feature_memory * 2**30, ours)
            self._kept = KeptFeatures(network.features, len(batches.images), spec.data.flip, limit)

    def batch(self, context: Context) -> Batch:
        return self._draw(context)[0]

    def with_features(self, context: Context) -> tuple[Batch, list[Tensor] | None]:
        """Return the batch and, where they are the same in every epoch, its frozen features."""
        batch, mirrored = self._draw(context)
        if self._kept is None:
            return batch, None
        numbers = context.feed(lambda now: self._batches.indices(now.batch))
        return batch, self._kept(batch.images, numbers, mirrored)

    def _draw(self, context: Context) -> tuple[Batch, Tensor | None]:
        (images, labels), mirrored = context.feed(lambda now: self._batches[now.batch]), None
        if context.spec.data.flip:
            mirrored = context.rand(len(images)) < 0.5
            images = mirror(images, mirrored)
        return Batch(match_growth(self._gan.discriminator, premultiplied(images)), labels), mirrored


def _features_repeat(gan: Gan, spec: Spec) -> bool:
    """Say whether the objective reads the real images through frozen features that nothing changes."""
    network, settings = gan.discriminator, spec.objective
    return getattr(network, "frozen_features", False) and not (
        gan.augments
        or isinstance(network, Growing)
        or getattr(network, "self_supervised", False)
        or any(traits.gradient_at for traits in settings.penalties().values())
    )
