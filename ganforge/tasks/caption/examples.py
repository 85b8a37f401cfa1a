"""Training examples on the device, as a function of the batch's number and the step's noise."""

import numpy as np
import torch
from torch import Tensor

from ganforge.training.phase import Context


class Examples:
    """Serves batches of images' features and their captions.

    `features` is N×D. `captions` is M×T: the first image's `counts[0]`, then the next image's.
    """

    def __init__(self, features: Tensor, captions: Tensor, counts: list[int], seed: int) -> None:
        self.features, self._captions, self._seed = features, captions.to(features.device), seed
        self._counts = torch.tensor(counts, device=features.device)
        self._firsts = self._counts.cumsum(0) - self._counts
        # By batch size, since the phases pass through the data at their own rates.
        self._orders: dict[int, tuple[int, Tensor]] = {}

    def __len__(self) -> int:
        return len(self.features)

    @property
    def length(self) -> int:
        return self._captions.shape[1]

    def images(self, context: Context, size: int) -> Tensor:
        """This rank's `size` images of batch `context.batch`. A set smaller than a batch repeats."""
        world = context.world
        per_epoch = max(len(self) // (size * world.size), 1)
        epoch, place = divmod(context.batch, per_epoch)
        if size not in self._orders or self._orders[size][0] != epoch:
            shuffled = np.random.default_rng([self._seed, epoch]).permutation(len(self))
            order = np.resize(shuffled, (per_epoch, world.size, size))[:, world.rank]
            self._orders[size] = epoch, torch.from_numpy(order).to(world.device)
        return self._orders[size][1][place]

    def captions(self, context: Context, images: Tensor) -> Tensor:
        """One of each image's captions, at random."""
        return self._captions[
            self._firsts[images] + (context.rand(len(images)) * self._counts[images]).long()
        ]

    def mismatched(self, context: Context, images: Tensor) -> Tensor:
        """For each image, a caption of any other."""
        shift = 1 + (context.rand(len(images)) * (len(self) - 1)).long()
        return self.captions(context, (images + shift) % len(self))
