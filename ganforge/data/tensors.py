"""Images in a file from `torch.save`. It is mapped, and nothing in it is run."""

import math
import pickle
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ganforge.data.archives import check_members, open_zip
from ganforge.data.limits import check_expansion, reading
from ganforge.data.listing import Pictures
from ganforge.data.stacks import choose_array, is_stack, rows_per_slab, stack_pictures
from ganforge.errors import UserError


def tensor_pictures(path: Path) -> Pictures:
    """Return the images of a tensor, of a list of one tensor each, or of the stack in a tuple or a dict."""
    content = _load(path)
    if _is_list_of_images(content):
        rows, others = content, tuple[str, ...]()
    else:
        tensors = dict(_tensors(content))
        key, others = choose_array(path, {key: tuple(tensor.shape) for key, tensor in tensors.items()})
        rows = tensors[key]
    with reading(path, "a file of plain tensors"):
        first = to_numpy(rows[0] if isinstance(rows, list) else rows[:0])
        shape = (len(rows), *(first.shape if isinstance(rows, list) else first.shape[1:]))
        # A tensor may be a view that repeats a few stored values without end.
        check_expansion(path, math.prod(shape) * first.itemsize)

    def slabs() -> Iterator[np.ndarray]:
        step = rows_per_slab(shape, first.dtype)
        for start in range(0, len(rows), step):
            slab = rows[start : start + step]
            yield to_numpy(torch.stack(slab) if isinstance(slab, list) else slab)

    return stack_pictures(path, shape, first.dtype, slabs)._replace(left_out=others)


def to_numpy(tensor: torch.Tensor) -> np.ndarray:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def _load(path: Path) -> Any:
    with reading(path, "a PyTorch file"), path.open("rb") as file:
        can_map = file.read(2) == b"PK"
        if can_map:
            with open_zip(path) as archive:
                check_members(path, archive.infolist())
                can_map = all(member.compress_type == zipfile.ZIP_STORED for member in archive.infolist())
                # PyTorch does not check the sums, and can be told not to write them.
                if any(member.CRC for member in archive.infolist()) and (damaged := archive.testzip()):
                    raise ValueError(f"{damaged} fails its checksum")
        try:
            return torch.load(path, map_location="cpu", weights_only=True, mmap=can_map)
        except pickle.UnpicklingError as error:
            raise UserError(
                f"{path} holds more than tensors, and loading that could run code. "
                "Save the images alone, with torch.save(tensor, path)."
            ) from error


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
