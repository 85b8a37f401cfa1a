"""CIFAR's batches and MNIST's IDX files, as their authors publish them."""

import contextlib
import gzip
import math
import pickle
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, cast

import numpy as np

from ganforge.data.containers.arrays import read_slabs
from ganforge.data.containers.limits import check_expansion, reading
from ganforge.data.containers.stacks import stack_pictures
from ganforge.data.decoding.opening import MAX_FILE_BYTES
from ganforge.data.finding.listing import Pictures
from ganforge.data.labels.raw import Labels, listed, no_labels
from ganforge.errors import UserError
from ganforge.files import read_text

IDX_IMAGES, _IDX_LABELS = b"\0\0\x08\x03", b"\0\0\x08\x01"
_UINT8 = np.dtype(np.uint8)
_CIFAR_IMAGE = (3, 32, 32)


def idx_pictures(path: Path) -> Pictures:
    def slabs() -> Iterator[np.ndarray]:
        with _open_idx(path, IDX_IMAGES, "images") as (file, shape):
            yield from read_slabs(file, shape, _UINT8)

    with _open_idx(path, IDX_IMAGES, "images") as (_, shape):
        return stack_pictures(path, shape, _UINT8, slabs)._replace(labels=lambda: _idx_labels(path, shape[0]))


def cifar_pictures(path: Path) -> Pictures:
    """Return the images of one batch. It is read again when its turn comes, so only one is ever in memory."""
    found = stack_pictures(path, _cifar_batch(path)[0].shape, _UINT8, lambda: [_cifar_batch(path)[0]])
    return found._replace(labels=lambda: _cifar_labels(path))


@contextlib.contextmanager
def _open_idx(path: Path, mark: bytes, kind: str) -> Iterator[tuple[IO[bytes], tuple[int, ...]]]:
    """Give the file after its header, and its shape. The last byte of `mark` counts the axes."""
    with reading(path, f"an IDX file of {kind}"), path.open("rb") as raw:
        file = cast(IO[bytes], gzip.open(raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw)  # noqa: SIM115
        if file.read(4) != mark:
            raise ValueError("it does not begin like one")
        shape = struct.unpack(f">{mark[3]}I", file.read(4 * mark[3]))
        check_expansion(path, math.prod(shape))
        yield file, shape


def _idx_labels(images: Path, total: int) -> Labels:
    name = images.name.replace("images", "labels").replace("idx3", "idx1").removesuffix(".gz")
    beside = [images.with_name(name + ending) for ending in ("", ".gz")]
    if not (path := next((path for path in beside if path.is_file() and path != images), None)):
        raise no_labels(f"there is no file of labels, such as train-labels-idx1-ubyte, for {images}")
    with _open_idx(path, _IDX_LABELS, "labels") as (file, shape):
        return listed(str(path), file.read(shape[0] + 1)[: shape[0]], total)


def _cifar_batch(path: Path) -> tuple[np.ndarray, Any]:
    """Return a batch's images, and its labels as they are stored."""
    with reading(path, "a CIFAR batch"):
        if path.suffix == ".bin":
            # Each record is a label, then the pixels.
            records = np.frombuffer(_limited(path).read_bytes(), _UINT8).reshape(
                -1, 1 + math.prod(_CIFAR_IMAGE)
            )
            return records[:, 1:].reshape(-1, *_CIFAR_IMAGE), records[:, 0].tolist()
        batch = _unpickled(path)
        if not isinstance(stored := batch.get("data"), _Recorded):
            raise ValueError("it has no array called data")
        if (rows := stored.as_array()).dtype != _UINT8 or rows.ndim != 2:
            raise ValueError("its data is not uint8 rows")
        side = math.isqrt(rows.shape[1] // 3)
        return rows.reshape(len(rows), 3, side, side), batch.get("labels", batch.get("fine_labels"))


def _cifar_labels(path: Path) -> Labels:
    def plain(stored: Any) -> Any:
        return stored.as_array().tolist() if isinstance(stored, _Recorded) else stored

    images, stored = _cifar_batch(path)
    if stored is None:
        raise no_labels(f"{path} has no list called labels")
    with reading(path, "a CIFAR batch"):
        return listed(str(path), map(plain, plain(stored)), len(images), _cifar_classes(path.parent))


def _cifar_classes(folder: Path) -> list[Any]:
    if (path := folder / "batches.meta.txt").is_file():
        return read_text(path).strip().splitlines()
    for name, key in {"batches.meta": "label_names", "meta": "fine_label_names"}.items():
        if (path := folder / name).is_file():
            with reading(path, "CIFAR's list of classes"):
                return list(_unpickled(path).get(key, ()))
    return []


def _unpickled(path: Path) -> dict[str, Any]:
    """Return a pickled dict, with the keys that Python 2 wrote as text."""
    with _limited(path).open("rb") as file:
        content = _Unpickler(file, encoding="bytes").load()
    items = content.items() if isinstance(content, dict) else ()
    return {key.decode("latin-1") if isinstance(key, bytes) else key: value for key, value in items}


def _limited(path: Path) -> Path:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MiB for a CIFAR batch.")
    return path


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
        elif len(self.arguments) == 2:  # One number.
            (dtype, content), shape, order = self.arguments, (), "C"
        else:  # Protocol 5.
            content, dtype, shape, order = self.arguments[:4]
        code = dtype.arguments[0].decode() if isinstance(dtype.arguments[0], bytes) else dtype.arguments[0]
        if not re.fullmatch("[ui][1248]", code):
            raise ValueError("it holds an array that is not of whole numbers")
        return np.frombuffer(content, f"<{code}").reshape(shape, order=cast(Any, order))


class _Unpickler(pickle.Unpickler):
    """Loads plain containers, and runs nothing that the file names."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy":
            return _Recorded
        if (module, name) == ("_codecs", "encode"):  # How Python 3 writes bytes for Python 2.
            return lambda text, _: text.encode("latin-1")
        raise pickle.UnpicklingError(f"it calls {module}.{name}, and ganforge runs no code from a pickle")
