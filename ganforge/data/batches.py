"""Training batches as a pure function of (seed, number), so that a resumed run sees the same data."""

import weakref
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch

from ganforge.console import log
from ganforge.data.images import ImageSet
from ganforge.world import World

# The rest of a GPU's free memory is left to the networks.
_RESIDENT_SHARE = 0.25
# A smaller batch is read sooner than it is handed to a thread.
_BYTES_WORTH_PREFETCHING = 2**19
# A search's trials share one ImageSet, and with it one copy on each GPU, which is freed with the set.
_uploads = weakref.WeakKeyDictionary[ImageSet, dict[torch.device, torch.Tensor]]()


class Batch(NamedTuple):
    """Holds float32 N×C×H×W images in [-1, 1], and their N class numbers if there are classes."""

    images: torch.Tensor
    labels: torch.Tensor | None = None


class Batches:
    """Serves this rank's `Batch` number `number`, on its device, as `batches[number]`.

    `number` counts from 0 over the whole run. The ranks' batches, joined in rank order, are the batch
    that a single rank with the global batch size gets. An epoch leaves out its incomplete last batch.
    With `balance`, an epoch is as long, and draws from every class equally often.
    """

    def __init__(
        self, images: ImageSet, batch_size: int, *, seed: int, world: World = World(), balance: bool = False
    ) -> None:
        self._balanced_by = images.labels if balance else None
        self.images, self.batch_size, self.seed, self.world = images, batch_size, seed, world
        self._global_size = batch_size * world.size
        self.per_epoch = max(len(images) // self._global_size, 1)
        if len(images) < self._global_size and world.is_main:
            log.warning(
                f"{images.name} has {len(images)} images, fewer than a batch of {self._global_size}, "
                "so each batch repeats some."
            )
        self._pixels = np.asarray(images.pixels)
        self._resident = _resident_copy(images, world.device)
        worthwhile = (
            self._resident is None and batch_size * self._pixels[0].nbytes >= _BYTES_WORTH_PREFETCHING
        )
        self._reader = ThreadPoolExecutor(1) if worthwhile else None
        self._ahead: dict[int, Future[np.ndarray]] = {}
        self._epoch = -1
        self._order = np.empty((0, batch_size), np.int64)
        self._order_on_device = torch.empty(0)

    def indices(self, number: int) -> np.ndarray:
        """Which images make up this rank's batch `number`."""
        row = self._enter_epoch_of(number)
        return self._order[row].copy()

    def __getitem__(self, number: int) -> Batch:
        row = self._enter_epoch_of(number)
        if self._resident is None:
            batch = send(self._read(number, row), self.world.device)
        else:
            batch = self._resident.index_select(0, self._order_on_device[row])
        labels = self.images.labels
        return Batch(
            batch.to(torch.float32).div_(127.5).sub_(1),
            None if labels is None else send(labels[self._order[row]], self.world.device),
        )

    def _read(self, number: int, row: int) -> np.ndarray:
        """Return a batch's pixels, and start reading the next one's while this one is trained on."""
        ahead = self._ahead.get(number)
        if self._reader and row + 1 < self.per_epoch and number + 1 not in self._ahead:
            self._ahead = {number + 1: self._reader.submit(self._pixels.take, self._order[row + 1], axis=0)}
        return ahead.result() if ahead else self._pixels.take(self._order[row], axis=0)

    def _enter_epoch_of(self, number: int) -> int:
        """Shuffle for the epoch that holds batch `number`, and return the batch's place in it."""
        epoch, row = divmod(number, self.per_epoch)
        if epoch != self._epoch:
            random = np.random.default_rng([self.seed, epoch])
            shuffled = random.permutation(len(self.images))
            if self._balanced_by is not None:
                shuffled = _balanced(shuffled, self._balanced_by, self.per_epoch * self._global_size, random)
            # `resize` drops what is left over, and repeats a set smaller than one batch.
            by_rank = np.resize(shuffled, (self.per_epoch, self.world.size, self.batch_size))
            self._epoch, self._order = epoch, by_rank[:, self.world.rank].copy()
            if self._resident is not None:
                self._order_on_device = send(self._order, self.world.device)
        return row


def _balanced(
    shuffled: np.ndarray, labels: np.ndarray, count: int, random: np.random.Generator
) -> np.ndarray:
    """Draw `count` images in rounds of one from each class, going through each class's images in turn."""
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    _, starts, sizes = np.unique(labels[by_class], return_index=True, return_counts=True)
    rounds = np.arange(-(-count // len(sizes)))[:, None]
    return random.permuted(by_class[starts + rounds % sizes], axis=1).ravel()[:count]


def _resident_copy(images: ImageSet, device: torch.device) -> torch.Tensor | None:
    copies, pixels = _uploads.setdefault(images, {}), np.asarray(images.pixels)
    if device not in copies and _fits(pixels, device):
        copies[device] = _upload(pixels, device)
    return copies.get(device)


def _fits(pixels: np.ndarray, device: torch.device) -> bool:
    return device.type == "cuda" and pixels.nbytes < _RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]


def _upload(pixels: np.ndarray, device: torch.device) -> torch.Tensor:
    """Copy a part at a time, because the host may have less memory than the set needs."""
    resident = torch.empty(pixels.shape, dtype=torch.uint8, device=device)
    rows = max(2**26 // pixels[0].nbytes, 1)
    for start in range(0, len(pixels), rows):
        resident[start : start + rows] = torch.from_numpy(pixels[start : start + rows].copy())
    return resident


def send(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """A copy from pinned memory lets the host go on without waiting for the GPU."""
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
