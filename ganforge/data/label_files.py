"""Opens the table or the arrays that `--labels` names."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from ganforge.data.containers.arrays import load_npy, load_npz, npz_shapes
from ganforge.data.finding.folders import matching_files
from ganforge.data.labels.arrays import array_labels, labels_beside
from ganforge.data.labels.columns import (
    column_called,
)
from ganforge.data.labels.files import read_rows
from ganforge.data.labels.matching import Matcher, has_image_suffix
from ganforge.data.labels.raw import Labels
from ganforge.data.labels.tables import count_unnamed, table_labels
from ganforge.data.names import in_natural_order
from ganforge.data.splits import split_of_file
from ganforge.errors import UserError
from ganforge.file_kinds import is_pattern


def open_labels(path: Path, column: str | None = None) -> Callable[[Matcher], Labels]:
    """Read the file now, so that it fails before images are decoded, and return what pairs it with them."""
    if path.suffix.lower() == ".npz":
        shapes = npz_shapes(path)
        arrays = {key: load_npz(path, key) for key, shape in shapes.items() if len(shape) in (1, 2)}
        return lambda images: _from_arrays(path, arrays, images, column)
    if path.suffix.lower() == ".npy":
        folder, names = matching_files(path) if is_pattern(path) else (path.parent, [path.name])
        parts = [np.atleast_1d(load_npy(folder / name)) for name in in_natural_order(names)]
        if len({part.shape[1:] for part in parts}) > 1:
            raise UserError(f"The arrays of {path} differ in shape. Let it match only the labels.")
        array = np.concatenate(parts)
        if column:
            numbers = [str(number + 1) for number in range(array[0].size)]
            array = array.reshape(len(array), -1)[:, column_called(path, numbers, column)]
        return lambda images: array_labels(str(path), array, count_unnamed(path, images))
    rows = read_rows(path)
    return lambda images: table_labels(path, rows, images, column)


def _from_arrays(path: Path, arrays: dict[str, np.ndarray], images: Matcher, column: str | None) -> Labels:
    """Read the arrays of a `.npz` as a table if one of them names the images, and else by their order."""
    texts = [array for array in arrays.values() if array.ndim == 1 and array.dtype.kind in "SU"]
    if images.has_names and (names := [a for a in texts if any(map(has_image_suffix, a[:1].astype(str)))]):
        table = {
            key: array.astype(str).tolist() for key, array in arrays.items() if array.shape == names[0].shape
        }
        return table_labels(
            path, [list(table), *map(list, zip(*table.values(), strict=True))], images, column
        )
    own = f"{split_of_file(images.folder) or 'train'} images"
    shapes = {key: array.shape for key, array in arrays.items()} | {own: (count_unnamed(path, images),)}
    only = next(iter(arrays)) if len(arrays) == 1 else None
    return labels_beside(path, own, shapes, arrays.__getitem__, column or only)
