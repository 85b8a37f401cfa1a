"""Images in an HDF5 file, read with h5py."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ganforge.data.containers.limits import check_expansion, reading
from ganforge.data.containers.stacks import Shape, choose_array, rows_per_slab, stack_pictures
from ganforge.data.finding.listing import Pictures
from ganforge.data.labels.arrays import labels_beside
from ganforge.errors import UserError, import_extra

_MOST_SLABS_AT_ONCE = 128


def hdf5_pictures(path: Path, split: str | None) -> Pictures:
    h5py = import_extra("h5py", "hdf5", f"Reading {path}")
    shapes: dict[str, Shape] = {}

    def note(key: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and item.shape:
            shapes[key] = item.shape

    with reading(path, "an HDF5 file"), h5py.File(path, "r") as file:
        file.visititems(note)
        key, others = choose_array(path, shapes, split)
        data = _checked(path, file, key)
        if data.dtype.hasobject:
            raise UserError(
                f"{key} in {path} has rows of varying length. Save the images as one uint8 array."
            )
        shape, dtype, chunk_rows = data.shape, data.dtype, (data.chunks or (1,))[0]

    def slabs() -> Iterator[np.ndarray]:
        rows = rows_per_slab(shape, dtype)
        # A chunk is decompressed whole, so slabs end where chunks do, unless that takes too much memory.
        step = min(-(-rows // chunk_rows) * chunk_rows, rows * _MOST_SLABS_AT_ONCE)
        with reading(path, "an HDF5 file"), h5py.File(path, "r") as file:
            for start in range(0, shape[0], step):
                yield file[key][start : start + step]

    def load(name: str) -> np.ndarray:
        with reading(path, "an HDF5 file"), h5py.File(path, "r") as file:
            return _checked(path, file, name)[()]

    found = stack_pictures(path, shape, dtype, slabs)
    labels = functools.partial(labels_beside, path, key, shapes, load)
    return found._replace(left_out=others, labels=labels, column=labels)


def _checked(path: Path, file: Any, key: str) -> Any:
    data = file[key]
    if data.external or data.is_virtual:
        raise UserError(f"{path} keeps the values of {key} in other files. Name those, or copy them in.")
    check_expansion(path, data.nbytes)
    return data
