"""Finds the training images that are nearest to some others, in pixels, whether mirrored or a little shifted.

A *sketch* of some fifty numbers picks each image's candidates from the whole training set. Only those are
then compared closely.
"""

import contextlib
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ganforge.alpha import premultiplied_levels
from ganforge.data.images import ImageSet
from ganforge.errors import UserError
from ganforge.files import atomic_write, cache_dir

# Shifts are counted in the pixels of an image of at most this size.
SIDE = 32
CANDIDATES = 20
_MOST_SHIFT, _CELLS = 3, 10
_NUMBERS_AT_ONCE = 2**18
_QUERIES_AT_ONCE = 16
# The sketches of a larger set are kept, as its statistics are, so that it is read only once.
_CACHED_BYTES = 2**24
# Among more images than this, candidates are picked without shifts, which a sketch hardly sees.
_SHIFTED_UP_TO = 2**17
# Images that repeat one another, exactly or with noise, count once as neighbours.
# Repeats are this many times nearer than the next image is.
_GAP = 3
# Where images vary in only a few ways, neighbours come at all distances, and such a gap may be chance. So it
# must also be over the square of the factor by which this many images after it differ in distance.
BEYOND = 10


def nearest_training_images(queries: Tensor, training: ImageSet) -> tuple[Tensor, Tensor, Tensor]:
    """For premultiplied N×C×H×W images in [0, 255], return N×20 ascending RMS distances, and whose they are.

    Exact repeats are listed once, and the third result says which of the images have any. The work is done
    on the device of `queries`, and the answer is on the CPU.
    """
    channels, *size = training.pixels.shape[1:]
    side = min(SIDE, *size)
    frame = _Frame(side, min(_MOST_SHIFT, side // 8))
    sketches = _sketches(training, frame)
    numbers, repeated = _distinct(sketches)
    sketches = sketches[numbers].to(queries.device)

    step = min(frame.reach, 2) if len(sketches) <= _SHIFTED_UP_TO else 0
    distances, nearest = [], []
    for part in queries.split(_QUERIES_AT_ONCE):
        rough = frame.views(part, frame.sketch_cells(channels), sorted({-step, 0, step}))
        candidates = numbers[_candidates(rough, sketches).cpu()]
        read, places = candidates.unique(return_inverse=True)
        theirs = frame.stored(training.pixels, read.numpy(), _CELLS).to(part.device)[places]
        ours = frame.views(part, _CELLS, range(-frame.reach, frame.reach + 1))
        found, order = (torch.cdist(ours, theirs).amin(dim=1) / ours.shape[2] ** 0.5).cpu().sort()
        distances.append(found)
        nearest.append(candidates.gather(1, order))
    return torch.cat(distances), torch.cat(nearest), repeated[torch.cat(nearest)]


class _Frame:
    """Averages the middle of an image, of any size, into cells. It can move `reach` of `side` pixels."""

    def __init__(self, side: int, reach: int) -> None:
        self.side, self.reach = side, reach

    @staticmethod
    def sketch_cells(channels: int) -> int:
        return 7 if channels == 1 else 4

    def views(self, images: Tensor, cells: int, shifts: Sequence[int]) -> Tensor:
        """Return N×V×D: each image under every pair of shifts, as it is and mirrored."""
        rows, columns = (self._weights(length, cells, shifts) for length in images.shape[2:])
        return _averaged(images, rows, torch.cat([columns, columns.flip(2)]))

    def stored(
        self, pixels: np.ndarray, numbers: np.ndarray, cells: int, dtype: torch.dtype | None = None
    ) -> Tensor:
        """Return N×D: the images with these `numbers`, as they are."""
        rows, columns = (self._weights(length, cells, [0]) for length in pixels.shape[2:])
        parts = np.array_split(numbers, 1 + len(numbers) * pixels[0].size // _NUMBERS_AT_ONCE)
        found = (
            _averaged(premultiplied_levels(torch.from_numpy(pixels[part])), rows, columns)[:, 0]
            for part in parts
            if len(part)
        )
        return torch.cat([part.round_().to(dtype) if dtype else part for part in found])

    def _weights(self, length: int, cells: int, shifts: Sequence[int]) -> Tensor:
        """Return shifts×cells×length: the share of each cell that each pixel covers."""
        cells = min(cells, self.side - 2 * self.reach)
        edges = torch.linspace(self.reach, self.side - self.reach, cells + 1) + torch.tensor(shifts)[:, None]
        covered = (edges[..., None] * length / self.side - torch.arange(length)).clamp(0, 1).diff(dim=1)
        return covered / covered.sum(dim=2, keepdim=True)


def _averaged(images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Apply every pair of weights. Centring keeps the rounding errors of distances small."""
    across = torch.einsum("nchw,xjw->nchxj", images.float(), columns.to(images.device))
    cells = torch.einsum("nchxj,yih->nyxcij", across, rows.to(images.device))
    return cells.flatten(3).flatten(1, 2) - 128


def _sketches(training: ImageSet, frame: _Frame) -> Tensor:
    """Return an int8 row for each training image."""
    pixels = training.pixels
    path = cache_dir() / "sketches" / f"{training.fingerprint}.npy"
    with contextlib.suppress(OSError, ValueError, EOFError):
        return torch.from_numpy(np.load(path))
    sketches = frame.stored(pixels, np.arange(len(pixels)), frame.sketch_cells(pixels.shape[1]), torch.int8)
    if pixels.nbytes > _CACHED_BYTES:
        with contextlib.suppress(UserError), atomic_write(path) as file:
            np.save(file, sketches.numpy())
    return sketches


def _distinct(sketches: Tensor) -> tuple[Tensor, Tensor]:
    """Return the numbers of one of each set of exact repeats, if that leaves enough, and who has repeats."""
    factors = np.random.default_rng(0).integers(2**48, size=sketches.shape[1])
    hashes = np.einsum("nd,d->n", sketches.numpy(), factors)
    _, first, sets, sizes = np.unique(hashes, return_index=True, return_inverse=True, return_counts=True)
    numbers = torch.from_numpy(np.sort(first)) if len(first) >= CANDIDATES else torch.arange(len(sketches))
    return numbers, torch.from_numpy(sizes[sets] > 1)


def _candidates(views: Tensor, sketches: Tensor) -> Tensor:
    """For N×V×D views, return the places of the sketches that are nearest to any of an image's views."""
    flat = views.flatten(0, 1)
    lengths = flat.square().sum(dim=1, keepdim=True)
    distances = views.new_empty(len(views), len(sketches))
    step = _NUMBERS_AT_ONCE // len(flat)
    for block, found in zip(sketches.split(step), distances.split(step, dim=1), strict=True):
        # |v − s|² is |v|² − 2v·s + |s|², and the last term is the same for all the views.
        block = block.float()
        nearest = torch.addmm(lengths, flat, block.T, alpha=-2).unflatten(0, views.shape[:2]).amin(dim=1)
        found.copy_(nearest + block.square().sum(dim=1))
    return distances.topk(CANDIDATES, largest=False).indices


def count_repeats(distances: torch.Tensor) -> torch.Tensor:
    """Given N×K ascending distances to images' neighbours, return how many in each row are repeats."""
    places = distances.shape[1] - BEYOND
    if places < 1:
        return distances.new_zeros(len(distances), dtype=torch.long)
    before, after, last = distances[:, :places], distances[:, 1 : places + 1], distances[:, BEYOND:]
    gaps = (_GAP * before < after) & (before * last**2 < after**3)
    return (gaps * torch.arange(1, places + 1, device=gaps.device)).amax(dim=1)
