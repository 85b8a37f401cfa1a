"""Images in `.npy` and `.npz` files. They are mapped, not loaded, and never unpickled."""

import contextlib
import functools
import math
import shutil
import tempfile
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from PIL import Image

from ganforge.data.archives import check_members, open_zip
from ganforge.data.decode import MAX_PIXELS, Picture
from ganforge.data.listing import some_of
from ganforge.errors import UserError
from ganforge.files import cache_dir


class _Header(NamedTuple):
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype


def array_pictures(array: np.ndarray) -> list[Picture]:
    """The images of a uint8 N×H×W, N×H×W×C or N×C×H×W array."""
    array = np.asarray(array)
    if array.ndim == 4:
        array = np.moveaxis(array, _channel_axis(array.shape) or 3, 3)
        array = array[..., 0] if array.shape[3] == 1 else array

    def image(index: int) -> Image.Image:
        return Image.fromarray(array[index])

    return [Picture("", functools.partial(image, index)) for index in range(len(array))]


def map_npy(path: Path) -> np.ndarray:
    with _reading(path), path.open("rb") as file:
        return _map(file, _checked(_header(file), path))


def map_npz(path: Path, split: str) -> np.ndarray:
    """The one array of images in the file, unpacked into a nameless file that goes when it does."""
    with _reading(path), open_zip(path) as archive:
        members = {m.filename[:-4]: m for m in archive.infolist() if m.filename.endswith(".npy")}
        check_members(path, list(members.values()))
        headers = {}
        for key, member in members.items():
            with archive.open(member) as file:
                headers[key] = _header(file)
        key = _choose(headers, split, path)
        header = _checked(headers[key], path)
        with archive.open(members[key]) as file, tempfile.TemporaryFile(dir=cache_dir()) as unpacked:
            _header(file)
            shutil.copyfileobj(file, unpacked)
            unpacked.seek(0)
            return _map(unpacked, header)


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (
        ValueError,
        TypeError,
        SyntaxError,
        EOFError,
        tokenize.TokenError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise UserError(
            f"{path} is damaged or is not a NumPy file ({error}). Save it again with numpy.save."
        ) from error


def _header(file: IO[bytes]) -> _Header:
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    return _Header(*read(file))


def _map(file: IO[bytes], header: _Header) -> np.ndarray:
    return np.memmap(file, np.uint8, "r", file.tell(), header.shape, "F" if header.fortran_order else "C")


def _choose(headers: Mapping[str, _Header], split: str, path: Path) -> str:
    stacks = [key for key, header in headers.items() if len(header.shape) >= 3]
    usual = [key for key in (split, f"x_{split}", "arr_0", "images") if key in stacks]
    if usual or len(stacks) == 1 or len(headers) == 1:
        return (usual or stacks or list(headers))[0]
    if {"mu", "sigma"} <= headers.keys():
        raise UserError(f"{path} holds statistics (mu and sigma), and this needs the images themselves.")
    raise UserError(
        f"Cannot tell which array of {path} holds the images (it has {some_of(list(headers), 8) or 'none'}). "
        "Save them alone, or under the key arr_0."
    )


def _checked(header: _Header, path: Path) -> _Header:
    shape = header.shape
    if header.dtype.hasobject:
        raise UserError(
            f"{path} holds pickled Python objects, which could run code when loaded. "
            "Save the images as one uint8 array."
        )
    if header.dtype != np.uint8:
        raise UserError(
            f"{path} holds {header.dtype} values, and images must be uint8, from 0 to 255. From [0, 1], save "
            "(x * 255).round().astype('uint8'); from [-1, 1], ((x + 1) * 127.5).round().astype('uint8')."
        )
    if 0 in shape:
        raise UserError(f"{path} holds no images: its shape is {shape}.")
    axis = _channel_axis(shape) if len(shape) == 4 else None
    is_gray_stack = len(shape) == 3 and shape[2] not in (1, 3) and (shape[2] != 4 or shape[1] == 4)
    if not (axis or is_gray_stack):
        raise UserError(f"{path} has shape {shape}. Save N×H×W×C, N×C×H×W or N×H×W, with 1, 3 or 4 channels.")
    if math.prod(shape[1:]) > MAX_PIXELS * (shape[axis] if axis else 1):
        raise UserError(f"{path} is over the limit of {MAX_PIXELS // 10**6} million pixels for one image.")
    return header


def _channel_axis(shape: tuple[int, ...]) -> int | None:
    """Find the axis of channels. Four channels are tried last, because 4 may also be a side."""
    return next((axis for counts in ((1, 3), (4,)) for axis in (3, 1) if shape[axis] in counts), None)
