"""A history of fakes, so that a discriminator does not forget what generators used to do."""

import torch
from torch import Tensor


class Pool:
    """Keeps past fakes (Shrivastava et al. 2017). It draws from the CPU's seeded generator."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.images: list[Tensor] = []

    def exchange(self, fakes: Tensor) -> Tensor:
        """Return N×C×H×W fakes. Once the pool is full, half are swapped at random for old ones."""
        if not self.size:
            return fakes
        shown = list(fakes)
        for row, slot in enumerate(torch.randint(2 * self.size, (len(fakes),)).tolist()):
            # A clone, because a view would keep its whole batch alive, in memory and in checkpoints.
            if len(self.images) < self.size:
                self.images.append(fakes[row].clone())
            elif slot < self.size:
                shown[row], self.images[slot] = self.images[slot], fakes[row].clone()
        return torch.stack(shown)

    def restore(self, images: list[Tensor], shape: tuple[int, ...], device: torch.device) -> None:
        """Take back stored images, as far as they suit this run's `--pool_size` and C×H×W `shape`."""
        self.images = [image.to(device) for image in images[: self.size] if image.shape == shape]
