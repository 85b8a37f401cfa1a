"""Finds the images in arrays, whichever kind of file they come from."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from ganforge.data.decoding.opening import MAX_PIXELS, Picture
from ganforge.data.finding.listing import Pictures
from ganforge.data.names import left_out, some_of
from ganforge.data.splits import ALL, choose_files, require_unsplit, split_of_file
from ganforge.errors import UserError

Shape = tuple[int, ...]

_FLAT_SIDE = 28
_SLAB_BYTES = 2**20
_USUAL_KEYS = ("train", "x_train", "arr_0", "images", "image", "imgs", "data", "x")


def stack_pictures(
    path: Path, shape: Shape, dtype: np.dtype, slabs: Callable[[], Iterable[np.ndarray]]
) -> Pictures:
    """Return the images of an array of this shape, which `slabs` gives some rows at a time."""
    channels = _checked_channels(path, shape, dtype)
    axis = _channel_axis(shape)

    def each() -> Iterator[Picture]:
        for slab in map(np.asarray, slabs()):
            if slab.ndim == 2:
                slab = slab.reshape(-1, _FLAT_SIDE, _FLAT_SIDE)
            elif axis:
                slab = np.moveaxis(slab, axis, 3)
                slab = slab[..., 0] if channels == 1 else slab
            yield from (Picture("", functools.partial(slab.__getitem__, row)) for row in range(len(slab)))

    return Pictures(shape[0], each, gray=channels == 1, like_samples=axis == 1 and dtype == np.float32)


def array_pictures(path: Path, array: np.ndarray) -> Pictures:
    return stack_pictures(path, array.shape, array.dtype, lambda: [array])


def rows_per_slab(shape: Shape, dtype: np.dtype) -> int:
    return max(_SLAB_BYTES // (math.prod(shape[1:]) * dtype.itemsize), 1)


def is_stack(shape: Shape) -> bool:
    """Whether the shape is N×H×W×C, N×C×H×W, N×H×W or N×784."""
    if len(shape) == 3:
        return shape[2] not in (1, 3) and (shape[2] != 4 or shape[1] == 4)
    return bool(_channel_axis(shape)) or shape[1:] == (_FLAT_SIDE**2,)


def choose_array(path: Path, shapes: Mapping[str, Shape], split: str | None) -> tuple[str, tuple[str, ...]]:
    """Return the key of the one array of images in a file, and a phrase about others that might have been."""
    stacks = [key for key, shape in shapes.items() if len(shape) >= 3 or is_stack(shape)]
    if any(key.endswith(".weight") for key in stacks):
        raise UserError(f"{path} holds a network's weights, not images. A checkpoint goes to --load_path.")
    likely, remaining = choose_files(path, stacks, split)
    require_unsplit(path, remaining)
    if split == ALL and len(set(map(split_of_file, stacks)) - {None}) > 1:
        raise UserError(f"{path} keeps its splits in several arrays: {some_of(stacks)}. Give --split one.")
    usual = [key for name in _USUAL_KEYS for key in likely if key.rpartition("/")[2].lower() == name]
    usual = [key for key in _USUAL_KEYS[:4] if key in likely][:1] or usual
    for keys in (usual, likely, list(shapes)):
        if len(keys) == 1:
            return keys[0], left_out(
                [key for key in stacks if key != keys[0]], f"other arrays than {keys[0]}"
            )
    if {"mu", "sigma"} <= shapes.keys():
        raise UserError(f"{path} holds statistics (mu and sigma), and this needs the images themselves.")
    raise UserError(
        f"Cannot tell which array of {path} holds the images (it has {some_of(list(shapes), 8) or 'none'}). "
        "Save them as one array, alone or under the key images."
    )


def _checked_channels(path: Path, shape: Shape, dtype: np.dtype) -> int:
    if dtype.hasobject:
        raise UserError(
            f"{path} holds pickled Python objects, which could run code when loaded. "
            "Save the images as one uint8 array."
        )
    if dtype.kind not in "buif":
        raise UserError(f"{path} holds {dtype} values, which are not pixels. Save the images as uint8.")
    if 0 in shape:
        raise UserError(f"{path} holds no images: its shape is {shape}.")
    if not is_stack(shape):
        raise UserError(
            f"{path} has shape {shape}. Save N×H×W×C, N×C×H×W or N×H×W, with 1, 3 or 4 channels. "
            "Of flattened images, only N×784 is read: other rows do not say how they fold."
        )
    if _may_end_in_count(shape):
        count, height, width = shape
        raise UserError(
            f"{path} has shape {shape}, which may be {width:,} images of {count}×{height}, or {count:,} of "
            f"{height}×{width}. For the former, save numpy.moveaxis(array, 2, 0)[..., None], and for the "
            "latter array[..., None]."
        )
    channels = shape[axis] if (axis := _channel_axis(shape)) else 1
    if math.prod(shape[1:]) > MAX_PIXELS * channels:
        raise UserError(f"{path} is over the limit of {MAX_PIXELS // 10**6} million pixels for one image.")
    return channels


def _may_end_in_count(shape: Shape) -> bool:
    """Whether the shape is as likely H×W×N, which is how MATLAB and volumes stack images, as N×H×W."""
    if len(shape) != 3:
        return False
    first, second, third = shape
    are_strips = max(second, third) >= 4 * min(second, third)
    return (
        second != third
        and min(first, second) > 4
        and (first == second or (are_strips and max(first, second) <= 2 * min(first, second)))
    )


def _channel_axis(shape: Shape) -> int | None:
    """Find the axis of channels. Four channels are tried last, because 4 may also be a side."""
    if len(shape) != 4:
        return None
    return next((axis for counts in ((1, 3), (4,)) for axis in (3, 1) if shape[axis] in counts), None)
