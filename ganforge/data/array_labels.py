"""Finds the labels beside an array of images, whichever kind of file holds both."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from ganforge.data.labels import Labels, listed, no_labels
from ganforge.data.listing import some_of
from ganforge.errors import UserError

# A tuple from `torch.save` has the keys 0 and 1, and `numpy.savez` without names arr_0 and arr_1.
_LABEL_KEY = re.compile(r"(?<![a-z])(labels?|targets?|class(es)?|categor(y|ies)|ys?)(?![a-z])|(^|/|arr_)1$")
_NAMES_KEY = re.compile(r"(.*/)?(classes|list_classes|(class|label|target)_?names)")
_SPLIT = re.compile(r"train|test|t10k|val|(?<![a-z])dev(?![a-z])")


def labels_beside(
    path: Path, images: str, shapes: Mapping[str, tuple[int, ...]], load: Callable[[str], np.ndarray]
) -> Labels:
    """Return the labels of the array called `images`. `load` reads one of the arrays in `shapes`."""
    total, split = shapes[images][0], _SPLIT.findall(images.lower())
    others = [key for key, shape in shapes.items() if key != images and len(shape) in (1, 2)]
    lists = [key for key in others if _NAMES_KEY.fullmatch(key.lower()) and len(shapes[key]) == 1]
    named = [key for key in others if _LABEL_KEY.search(key.lower())]
    named = [key for key in named if key not in lists] or [key for key in named if shapes[key][0] == total]
    named = [key for key in named if _SPLIT.findall(key.lower()) == split] or [
        key for key in named if not _SPLIT.search(key.lower())
    ]
    plain = [key for key in named if key.rpartition("/")[2].lower() in ("labels", "label")]
    if len(found := plain or named) != 1:
        has = f"it has {some_of(list(shapes), 8)}"
        raise no_labels(f"{path} has no one array called labels beside its images ({has})")
    names = next((load(key) for key in lists if key != found[0]), np.empty(0))
    return array_labels(
        f"the array {found[0]} of {path}", load(found[0]), total, names if names.dtype.kind in "OSU" else None
    )


def array_labels(origin: str, array: np.ndarray, total: int, names: np.ndarray | None = None) -> Labels:
    """Return the labels in an array of N numbers, N names, or N one-hot rows."""
    if array.ndim == 2 and array.shape[0] == 1 and array.shape[1] == total:
        array = array[0]
    if array.ndim == 2 and array.shape[1] > 1:
        is_set = array == 1
        if len(wrong := np.flatnonzero((is_set.sum(1) > 1) | ~(is_set | (array == 0)).all(1))):
            raise UserError(
                f"In {origin}, row {wrong[0]} is not one-hot. An image has one class: save one number each."
            )
        array = np.where(is_set.any(1), is_set.argmax(1), -1)
    return listed(origin, np.atleast_1d(array).tolist(), total, () if names is None else names.tolist())
