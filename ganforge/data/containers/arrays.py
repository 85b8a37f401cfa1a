"""Images in `.npy` and `.npz` files. They are streamed, not loaded, and never unpickled."""

import contextlib
import functools
import math
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from ganforge.data.containers.archives import check_members, open_zip
from ganforge.data.containers.limits import reading
from ganforge.data.containers.stacks import Shape, choose_array, is_stack, rows_per_slab, stack_pictures
from ganforge.data.decoding.opening import Picture, check_file_size
from ganforge.data.finding.listing import Pictures, joined, no_images
from ganforge.data.labels.arrays import labels_beside, labels_of_shards
from ganforge.data.labels.folders import subfolder_labels
from ganforge.data.names import left_out
from ganforge.data.splits import require_unsplit
from ganforge.errors import UserError
from ganforge.files import cache_dir

_reading = functools.partial(reading, kind="a NumPy file", advice="Save it again with numpy.save.")


class _NpyHeader(NamedTuple):
    shape: Shape
    fortran_order: bool
    dtype: np.dtype


def npy_pictures(path: Path) -> Pictures:
    return _pictures(path, _npy_header(path), lambda: path.open("rb"))


def npy_folder_pictures(folder: Path, names: Sequence[str], split: str | None) -> Pictures:
    """Return the images of several files, which hold either a stack each or one image each."""
    require_unsplit(folder, split)
    shapes = {name: _npy_header(folder / name).shape for name in names}
    # A short stack has the shape of one image with channels, so the longer ones beside it decide.
    rows = {shape[1:] for shape in shapes.values() if is_stack(shape) and not _is_one(shape)}
    stacks = [name for name in names if shapes[name][1:] in rows]
    singles = [name for name in names if _is_one(shapes[name]) and shapes[name][1:] not in rows]
    # The smaller group is labels or the like.
    used = max(stacks, singles, key=lambda group: sum(math.prod(shapes[name]) for name in group))
    if not used:
        raise no_images(folder, names, "An array of one image is H×W, H×W×C or C×H×W.")
    found = (
        joined([npy_pictures(folder / name) for name in used]) if used is stacks else _singles(folder, used)
    )
    rest = sorted(set(names) - set(used))

    if used is singles:
        return found._replace(left_out=left_out(rest), labels=lambda: subfolder_labels(str(folder), used))
    files = {name[:-4]: name for name in names}
    labels = functools.partial(
        labels_of_shards,
        folder,
        [name[:-4] for name in used],
        {stem: shapes[name] for stem, name in files.items()},
        lambda stem: load_npy(folder / files[stem]),
    )
    return found._replace(left_out=left_out(rest), labels=labels, column=labels)


def npz_pictures(path: Path, split: str | None) -> Pictures:
    """Return the file's one array of images of that split."""
    headers = _npz_headers(path)
    shapes = {name: header.shape for name, header in headers.items()}
    key, others = choose_array(path, shapes, split)
    labels = functools.partial(labels_beside, path, key, shapes, functools.partial(load_npz, path))
    found = _pictures(path, headers[key], functools.partial(_open_member, path, key))
    return found._replace(left_out=others, labels=labels, column=labels)


def npz_shapes(path: Path) -> dict[str, Shape]:
    return {name: header.shape for name, header in _npz_headers(path).items()}


def load_npz(path: Path, key: str) -> np.ndarray:
    """Read one small array of a file whole."""
    return _whole(path, functools.partial(_open_member, path, key))


def load_npy(path: Path) -> np.ndarray:
    """Read a small array, such as labels, whole."""
    return _whole(path, lambda: path.open("rb"))


def read_slabs(file: IO[bytes], shape: Shape, dtype: np.dtype) -> Iterator[np.ndarray]:
    """Read a raw array from a stream, some rows at a time."""
    step, row_bytes = rows_per_slab(shape, dtype), math.prod(shape[1:]) * dtype.itemsize
    for start in range(0, shape[0], step):
        wanted = min(step, shape[0] - start) * row_bytes
        if len(content := file.read(wanted)) < wanted:
            raise EOFError(f"it ends before the last of its {shape[0]:,} images")
        yield np.frombuffer(content, dtype).reshape(-1, *shape[1:])
    # A compressed stream checks its sum at its end.
    file.read(1)


def _pictures(
    path: Path, header: _NpyHeader, opener: Callable[[], AbstractContextManager[IO[bytes]]]
) -> Pictures:
    def slabs() -> Iterator[np.ndarray]:
        with _reading(path), opener() as file:
            _header(file)
            if not header.fortran_order:
                yield from read_slabs(file, header.shape, header.dtype)
                return
            # Each image is spread over the whole file, which therefore has to be mapped.
            with tempfile.TemporaryFile(dir=cache_dir()) as unpacked:
                shutil.copyfileobj(file, unpacked)
                unpacked.flush()
                yield np.memmap(unpacked, header.dtype, "r", 0, header.shape, "F")

    return stack_pictures(path, header.shape, header.dtype, slabs)


def _whole(path: Path, opener: Callable[[], AbstractContextManager[IO[bytes]]]) -> np.ndarray:
    with _reading(path), opener() as file:
        if _header(file).dtype.hasobject:
            raise UserError(
                f"The labels in {path} are pickled Python objects, which could run code when loaded. "
                "Save them as numbers or as text: labels.astype(str)."
            )
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)


def _is_one(shape: Shape) -> bool:
    """Whether a file among several has the shape of one image."""
    if len(shape) == 3:
        return shape[0] in (1, 3, 4) or shape[2] in (1, 3, 4)
    return len(shape) == 2 and min(shape) > 1 and (shape[0] == shape[1] or not is_stack(shape))


def _singles(folder: Path, names: Sequence[str]) -> Pictures:
    def image(path: Path) -> np.ndarray:
        check_file_size(path.stat().st_size)
        array = np.array(np.load(path, mmap_mode="r", allow_pickle=False))
        (picture,) = stack_pictures(path, (1, *array.shape), array.dtype, lambda: [array[None]]).each()
        return np.asarray(picture.open())

    return Pictures(len(names), lambda: (Picture(n, functools.partial(image, folder / n)) for n in names))


@contextlib.contextmanager
def _open_member(path: Path, key: str) -> Iterator[IO[bytes]]:
    with open_zip(path) as archive, archive.open(f"{key}.npy") as file:
        yield file


def _npz_headers(path: Path) -> dict[str, _NpyHeader]:
    with _reading(path), open_zip(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        check_members(path, members)
        headers = {}
        for member in members:
            with archive.open(member) as file:
                headers[member.filename[:-4]] = _header(file)
    return headers


def _npy_header(path: Path) -> _NpyHeader:
    with _reading(path), path.open("rb") as file:
        return _header(file)


def _header(file: IO[bytes]) -> _NpyHeader:
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    header = _NpyHeader(*read(file))
    if min(header.shape, default=0) < 0:
        raise ValueError(f"its shape is {header.shape}")
    return header
