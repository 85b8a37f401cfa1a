"""Images in a file from `torch.save`. It is mapped, and nothing in it is run."""

import copy
import functools
import math
import pickle
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ganforge.data.containers.archives import check_members, open_zip
from ganforge.data.containers.limits import check_expansion, reading
from ganforge.data.containers.stacks import choose_array, is_stack, rows_per_slab, stack_pictures
from ganforge.data.finding.listing import Pictures
from ganforge.data.labels.arrays import labels_beside
from ganforge.data.labels.raw import Labels, no_labels
from ganforge.data.splits import require_unsplit
from ganforge.errors import UserError

# The pages of a mapped file stay in memory until it is unmapped, so it is mapped anew after this much.
_WINDOW_BYTES = 32 * 2**20
# Mapping anew rebuilds every tensor, so a file with one for each image gets a wider window.
_WINDOW_BYTES_PER_TENSOR = 16 * 2**10


def tensor_pictures(path: Path, split: str | None = None) -> Pictures:
    """Return the images of a tensor, of a list of one tensor each, or of the stack in a tuple or a dict."""
    can_map = _can_map(path)
    content = _load(path, can_map)
    if is_list := _is_list_of_images(content):
        require_unsplit(path, split)
        key, others = "", tuple[str, ...]()
    else:
        found = {key: tuple(tensor.shape) for key, tensor in _tensors(content)}
        key, others = choose_array(path, found, split)

    def rows_of(loaded: Any) -> Any:
        return loaded if is_list else dict(_tensors(loaded))[key]

    with reading(path, "a file of plain tensors"):
        rows = rows_of(content)
        first = to_numpy(rows[0] if is_list else rows[:0])
        shape, dtype = (len(rows), *(first.shape if is_list else first.shape[1:])), first.dtype
        # A tensor may be a view that repeats a few stored values without end.
        check_expansion(path, math.prod(shape) * dtype.itemsize)
    load = functools.partial(_load, path, True) if can_map else functools.partial(copy.copy, content)
    window = max(_WINDOW_BYTES, _WINDOW_BYTES_PER_TENSOR * sum(1 for _ in _tensors(content)))

    def slabs() -> Iterator[np.ndarray]:
        step, rows, touched = rows_per_slab(shape, dtype), None, 0
        for start in range(0, shape[0], step):
            if rows is None or touched >= window:
                rows, touched = rows_of(load()), 0
            slab = rows[start : start + step]
            # A copy, so that pictures which wait to be decoded do not keep the file mapped.
            array = to_numpy(torch.stack(slab) if is_list else slab).copy()
            touched += array.nbytes
            yield array

    def labels(column: str | None = None) -> Labels:
        if is_list:
            raise no_labels(f"{path} holds only images")
        arrays: dict[str, Any] = dict(_tensors(loaded := load())) | _plain_lists(loaded)
        shapes = {name: tuple(array.shape) for name, array in arrays.items()}

        def values(name: str) -> np.ndarray:
            check_expansion(path, math.prod(shapes[name]))
            return to_numpy(array) if isinstance(array := arrays[name], torch.Tensor) else array

        return labels_beside(path, key, shapes, values, column)

    return stack_pictures(path, shape, dtype, slabs)._replace(left_out=others, labels=labels, column=labels)


def to_numpy(tensor: torch.Tensor) -> np.ndarray:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def _can_map(path: Path) -> bool:
    """Check the file, and return whether its tensors lie in it uncompressed."""
    with reading(path, "a PyTorch file"), path.open("rb") as file:
        if file.read(2) != b"PK":
            return False
        with open_zip(path) as archive:
            check_members(path, archive.infolist())
            # PyTorch does not check the sums, and can be told not to write them.
            if any(member.CRC for member in archive.infolist()) and (damaged := archive.testzip()):
                raise ValueError(f"{damaged} fails its checksum")
            return all(member.compress_type == zipfile.ZIP_STORED for member in archive.infolist())


def _load(path: Path, mapped: bool) -> Any:
    with reading(path, "a PyTorch file"):
        try:
            return torch.load(path, map_location="cpu", weights_only=True, mmap=mapped)
        except pickle.UnpicklingError as error:
            raise UserError(
                f"{path} holds more than tensors, and loading that could run code. "
                "Save the images alone, with torch.save(tensor, path)."
            ) from error


def _plain_lists(content: Any) -> dict[str, np.ndarray]:
    """Return the lists of numbers or names in a dict or tuple, as arrays."""
    items = (
        content.items()
        if isinstance(content, Mapping)
        else enumerate(content)
        if isinstance(content, list | tuple)
        else ()
    )
    return {
        str(name): np.array(item, object)
        for name, item in items
        if isinstance(item, list | tuple) and all(isinstance(value, int | str) for value in item)
    }


def _is_list_of_images(content: Any) -> bool:
    if not isinstance(content, list) or not all(isinstance(item, torch.Tensor) for item in content):
        return False
    shapes = {tuple(item.shape) for item in content}
    return len(shapes) == 1 and is_stack((len(content), *shapes.pop()))


def _tensors(content: Any, key: str = "", depth: int = 3) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(content, torch.Tensor):
        yield key, content
    elif isinstance(content, Mapping | list | tuple) and depth:
        for name, item in content.items() if isinstance(content, Mapping) else enumerate(content):
            yield from _tensors(item, f"{key}/{name}".removeprefix("/"), depth - 1)
