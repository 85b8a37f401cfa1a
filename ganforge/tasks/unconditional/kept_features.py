"""Keeps the frozen features of the real images, so that the backbone sees each image once."""

from collections.abc import Callable

import torch
from torch import Tensor

from ganforge.console import log
from ganforge.objectives.augment import mirror
from ganforge.seeds import forked_rng


class KeptFeatures:
    """Gives what `compute` would, bit for bit, and calls it only for a batch with an image that is new.

    It keeps all `count` images, with their mirror images if `mirrors`, or none if they need more than `limit`
    bytes: nearly every batch would then hold one that is missing.
    """

    def __init__(
        self, compute: Callable[[Tensor], list[Tensor]], count: int, mirrors: bool, limit: float
    ) -> None:
        self._compute, self._mirrors, self._limit = compute, mirrors, limit
        # Image i has row i, or with mirrors, rows 2i and 2i + 1.
        self._known = torch.zeros(count * (1 + mirrors), dtype=torch.bool)
        # For each layer: its rows, as they lie in memory, and a batch whose shape and strides they take.
        self._layers: list[tuple[Tensor, Tensor]] | None = None

    @torch.no_grad()
    def __call__(self, images: Tensor, numbers: Tensor, mirrored: Tensor | None) -> list[Tensor]:
        """Return the features of `images`, which have these `numbers` in the set, and may be `mirrored`."""
        if self._layers is None:
            self._layers = self._allocate(images)
        if not self._layers:
            return self._compute(images)
        rows = numbers if mirrored is None else 2 * numbers + mirrored
        if not (known := self._known[rows]).all():
            new = rows
            if self._mirrors:
                # The batch must keep its size, or the rounding could change. Known images give way to their
                # mirror images, so two epochs fill the store.
                images, new = mirror(images, known), rows ^ known
            for (kept, _), layer in zip(self._layers, self._compute(images), strict=True):
                kept.index_copy_(0, new, layer.as_strided((len(new), kept.shape[1]), kept.stride()))
            self._known[new] = True
        return [
            kept.index_select(0, rows).as_strided(like.shape, like.stride()) for kept, like in self._layers
        ]

    def _allocate(self, images: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Return room for each layer's features, or no layers if they cannot be kept."""
        with forked_rng(images.device):
            layers = self._compute(images)
            needed = len(self._known) * sum(layer[0].nbytes for layer in layers)
            if needed > self._limit:
                log.info(f"The real images' features need {needed / 2**30:.1f} GiB, so none are kept.")
                return []
            moved = self._compute(images.roll(1, 0))
        # Otherwise a resumed run, which meets its images in other batches, would not continue exactly.
        if not all(_is_dense(a) and torch.equal(a.roll(1, 0), b) for a, b in zip(layers, moved, strict=True)):
            log.info("The real images' features depend on their batch, so none are kept.")
            return []
        return [(layer.new_empty(len(self._known), layer[0].numel()), layer) for layer in layers]


def _is_dense(layer: Tensor) -> bool:
    """Say whether each image's values lie in one block of memory, and the blocks in the images' order."""
    return layer.dim_order()[0] == 0 and layer.permute(layer.dim_order()).is_contiguous()
