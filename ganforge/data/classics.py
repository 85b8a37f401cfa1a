"""CIFAR's batches and MNIST's IDX files, as their authors publish them."""

import contextlib
import gzip
import math
import pickle
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, cast

import numpy as np

from ganforge.data.arrays import read_slabs
from ganforge.data.decode import MAX_FILE_BYTES
from ganforge.data.limits import check_expansion, reading
from ganforge.data.listing import Pictures
from ganforge.data.stacks import stack_pictures
from ganforge.errors import UserError

IDX_IMAGES = b"\0\0\x08\x03"
_UINT8 = np.dtype(np.uint8)
_CIFAR_IMAGE = (3, 32, 32)


def idx_pictures(path: Path) -> Pictures:
    @contextlib.contextmanager
    def opened() -> Iterator[tuple[IO[bytes], tuple[int, ...]]]:
        with reading(path, "an IDX file of images"), path.open("rb") as raw:
            file = cast(IO[bytes], gzip.open(raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw)  # noqa: SIM115
            if file.read(4) != IDX_IMAGES:
                raise ValueError("it does not begin like one")
            yield file, struct.unpack(">3I", file.read(12))

    def slabs() -> Iterator[np.ndarray]:
        with opened() as (file, shape):
            yield from read_slabs(file, shape, _UINT8)

    with opened() as (_, shape):
        check_expansion(path, math.prod(shape))
    return stack_pictures(path, shape, _UINT8, slabs)


def cifar_pictures(path: Path) -> Pictures:
    """Return the images of one batch. It is read again when its turn comes, so only one is ever in memory."""
    return stack_pictures(path, _cifar_batch(path).shape, _UINT8, lambda: [_cifar_batch(path)])


def _cifar_batch(path: Path) -> np.ndarray:
    with reading(path, "a CIFAR batch"), path.open("rb") as file:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UserError(f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MiB for a CIFAR batch.")
        if path.suffix == ".bin":
            # Each record is a label, then the pixels.
            records = np.frombuffer(file.read(), _UINT8).reshape(-1, 1 + math.prod(_CIFAR_IMAGE))
            return records[:, 1:].reshape(-1, *_CIFAR_IMAGE)
        batch = _Unpickler(file, encoding="bytes").load()
        stored = batch.get(b"data", batch.get("data")) if isinstance(batch, dict) else None
        if not isinstance(stored, _Recorded):
            raise ValueError("it has no array called data")
        rows = stored.as_array()
        side = math.isqrt(rows.shape[1] // 3)
        return rows.reshape(len(rows), 3, side, side)


class _Recorded:
    """Stands in for each NumPy object in a pickle, and only keeps what it was given.

    NumPy's own constructors would let a crafted file treat its bytes as pointers.
    """

    def __init__(self, *arguments: Any) -> None:
        self.arguments, self.state = arguments, ()

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def as_array(self) -> np.ndarray:
        if self.state:
            _, shape, dtype, fortran_order, content = self.state
            order = "F" if fortran_order else "C"
        else:  # Protocol 5.
            content, dtype, shape, order = self.arguments[:4]
        if dtype.arguments[0] not in ("u1", b"u1") or len(shape) != 2:
            raise ValueError("its data is not uint8 rows")
        return np.frombuffer(content, _UINT8).reshape(shape, order=cast(Any, order))


class _Unpickler(pickle.Unpickler):
    """Loads plain containers, and runs nothing that the file names."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy":
            return _Recorded
        if (module, name) == ("_codecs", "encode"):  # How Python 3 writes bytes for Python 2.
            return lambda text, _: text.encode("latin-1")
        raise pickle.UnpicklingError(f"it calls {module}.{name}, and ganforge runs no code from a pickle")
