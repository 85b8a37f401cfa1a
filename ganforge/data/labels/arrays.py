"""Finds the labels beside an array of images, whichever kind of file holds both."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from ganforge.data.labels.columns import column_called
from ganforge.data.labels.raw import Labels, joined_labels, listed, no_labels
from ganforge.data.names import some_of
from ganforge.errors import UserError

# A tuple from `torch.save` has the keys 0 and 1, and `numpy.savez` without names arr_0 and arr_1.
_LABEL_KEY = re.compile(r"(?<![a-z])(labels?|targets?|class(es)?|categor(y|ies)|ys?)(?![a-z])|(^|/|arr_)1$")
_NAMES_KEY = re.compile(r"(.*/)?(classes|list_classes|(class|label|target)_?names)")
_SPLIT = re.compile(r"train|test|t10k|val|(?<![a-z])dev(?![a-z])")
_SHARD_WORD = re.compile(r"(?<![a-z])(part|shard|chunk|batch|fold|extra|unlabell?ed)(?![a-z])", re.I)
_NUMBERED_CLASS = re.compile(r"(?:.*[^a-z])?(?:class|label|digit)[ _-]?(\d+)", re.I)
_SPLIT_WORD = re.compile(r"[ _.-]*(?<![a-z])(train(ing)?|test(ing)?|val(id|idation)?)(?![a-z])", re.I)

Shapes = Mapping[str, tuple[int, ...]]
Load = Callable[[str], np.ndarray]


def labels_beside(path: Path, images: str, shapes: Shapes, load: Load, column: str | None = None) -> Labels:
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
    if len(found := [others[column_called(path, others, column)]] if column else plain or named) != 1:
        has = f"it has {some_of(list(shapes), 8)}" + "; --label_column chooses" * bool(others)
        raise no_labels(f"{path} has no one array called labels ({has})")
    names = next((load(key) for key in lists if key != found[0]), np.empty(0))
    return array_labels(
        f"the array {found[0]} of {path}", load(found[0]), total, names if names.dtype.kind in "OSU" else None
    )


def labels_of_shards(
    folder: Path, shards: Sequence[str], shapes: Shapes, load: Load, column: str | None = None
) -> Labels:
    """Return the labels of several arrays of images: one array for each, one for all, or their names."""
    rest = {key: shape for key, shape in shapes.items() if key not in shards}
    lists = {key: shape for key, shape in rest.items() if _NAMES_KEY.fullmatch(key.lower())}
    partners = [{key: rest[key] for key in rest if _marks(key) == _marks(shard)} for shard in shards]
    if len(shards) > 1 and all(partners) and len(set(map(_marks, shards))) == len(shards):
        each = zip(shards, partners, strict=True)
        return joined_labels(
            [labels_beside(folder, s, {s: shapes[s]} | lists | own, load, column) for s, own in each]
        )
    counts = [shapes[shard][0] for shard in shards]
    has_array = column or any(_LABEL_KEY.search(key.lower()) for key in rest.keys() - lists.keys())
    if not has_array and (classes := _classes_in_names(shards)):
        values = [name for name, count in zip(classes, counts, strict=True) for _ in range(count)]
        return Labels(f"the names of the arrays in {folder}", values)
    return labels_beside(folder, shards[0], {shards[0]: (sum(counts),)} | rest, load, column)


def _marks(key: str) -> tuple[object, ...]:
    """Return what an array of images has in common with its labels: its folder, split and numbers."""
    folder, _, name = key.lower().rpartition("/")
    return folder, *_SPLIT.findall(name), *map(int, re.findall(r"\d+", name))


def _classes_in_names(shards: Sequence[str]) -> list[str]:
    """Return each array's class, as in cat.npy, cat/0.npy or class_3.npy, or none if they are mere shards."""
    if all(map(_SPLIT_WORD.search, shards)):
        shards = [_SPLIT_WORD.sub("", shard).strip("/ _.-") for shard in shards]
    folders, names = zip(*(shard.rpartition("/")[::2] for shard in shards), strict=True)
    if all(numbered := [_NUMBERED_CLASS.fullmatch(name) for name in names]):
        return [str(int(match[1])) for match in numbered if match]
    for spelled in ([folder.rpartition("/")[2] for folder in folders], names):
        classes = [re.sub(r"[ _-]\d+$", "", name) for name in spelled]
        words = {re.sub(r"\d+", "", name) for name in classes}
        if len(words) > 1 and all(classes) and not any(map(_SHARD_WORD.search, classes)):
            return classes
    return []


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
