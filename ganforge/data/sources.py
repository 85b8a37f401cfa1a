"""The one reader: a folder, zip, array file or data set's name becomes an `ImageSet`."""

import functools
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from ganforge.console import log
from ganforge.data import named
from ganforge.data.archives import zip_pictures
from ganforge.data.arrays import array_pictures, map_npy, map_npz
from ganforge.data.cache import Index, cached
from ganforge.data.convert import bad_image_error, convert
from ganforge.data.decode import BadImage, Picture, formats, quietly, to_pixels
from ganforge.data.folders import folder_pictures, open_file, stamp, walk_files
from ganforge.data.images import ImageSet
from ganforge.data.listing import IMAGE_SUFFIXES, some_of
from ganforge.data.named import DATASETS
from ganforge.data.settings import DataSettings
from ganforge.errors import UserError, suggestion
from ganforge.files import expanded

Pictures = AbstractContextManager[list[Picture]]


class _Source(NamedTuple):
    """Describes where images come from.

    `stamp` changes with the content. `open` is called only when the cache cannot serve.
    """

    name: str
    place: Path
    stamp: str
    open: Callable[[], Pictures]


def dataset_source(settings: DataSettings) -> str | Path:
    """What `--dataset` and `--data_path` name together, as `open_images` takes it."""
    if settings.dataset not in (*DATASETS, "folder"):
        raise UserError(
            f"Unknown data set {settings.dataset}.{suggestion(settings.dataset.lower(), DATASETS)} "
            f"Choose from {', '.join(DATASETS)}, or use --dataset folder --data_path IMAGES."
        )
    return Path(settings.data_path) if settings.dataset == "folder" else settings.dataset


def open_dataset(settings: DataSettings) -> ImageSet:
    """The training images that `settings` name, at their `img_size` and `channels`."""
    return open_images(
        dataset_source(settings),
        size=settings.img_size,
        channels=settings.channels,
        root=settings.data_path,
        skip_bad=settings.skip_bad_images,
        workers=settings.num_workers,
    )


def open_images(
    source: str | Path,
    *,
    size: int | None = None,
    channels: int | None = None,
    root: str | Path = "./data",
    split: str = "train",
    skip_bad: bool = False,
    workers: int = 8,
) -> ImageSet:
    """Decode `source` once, and map the result from the cache ever after.

    A string in `DATASETS` names a data set, which is downloaded into `root` and has a "test" split
    too. Without `size` or `channels`, the images keep their own.
    """
    if channels not in (None, 1, 3):
        raise UserError(f"--channels is 1 or 3, not {channels}.")
    is_named = isinstance(source, str) and source in DATASETS
    if split not in (("train", "test") if is_named else ("train",)):
        raise UserError(f"{source} has no {split} split. Name the held-out images themselves.")
    found = _data_set(str(source), expanded(root), split) if is_named else _on_disk(expanded(source))
    decoded_now = False

    def fill(out: BinaryIO) -> Index:
        nonlocal decoded_now
        decoded_now = True
        with found.open() as pictures:
            return convert(
                pictures,
                out,
                source=str(source),
                size=size,
                channels=channels,
                skip_bad=skip_bad,
                workers=workers,
            )

    # Installing a decoder may make skipped files readable, so the formats are part of the stamp.
    key = f"{found.place.resolve()} {split} {size} {channels}"
    pixels, index = cached(key, f"{found.stamp} {formats()}", fill)
    if index.skipped and not skip_bad:
        raise bad_image_error(str(source), index.skipped[0])
    if index.skipped and not decoded_now:
        log.warning(f"Skipping images in {source}: {some_of(index.skipped)}.")
    return ImageSet(found.name, pixels, index.fingerprint, tuple(index.files))


def list_images(folder: str | Path) -> list[Path]:
    """The image files under `folder`, in the order that `open_images` reads them."""
    folder = expanded(folder)
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder. Name a folder of images.")
    return [folder / picture.name for picture in folder_pictures(folder)]


def read_image(path: str | Path, channels: int) -> np.ndarray:
    """One file as uint8 C×H×W, at its own size."""
    path = Path(path)
    try:
        with quietly():
            return to_pixels(_lone_picture(path), None, channels).copy()
    except BadImage as error:
        raise UserError(f"{path} {error}.") from error


def _lone_picture(path: Path) -> Picture:
    return Picture(path.name, functools.partial(open_file, path.parent, path.name))


def _data_set(name: str, root: Path, split: str) -> _Source:
    if Path(name).is_dir():
        log.info(f"Reading the data set {name}. For the folder of that name, write ./{name}.")
    place, files = named.locate(name, root)
    return _Source(name, place, files, lambda: nullcontext(array_pictures(named.load(name, root, split))))


def _on_disk(path: Path) -> _Source:
    name = Path(os.path.abspath(path)).name  # noqa: PTH100 (a link keeps its own name)
    try:
        if path.is_dir():
            return _Source(
                name, path, stamp(path, walk_files(path)), lambda: nullcontext(folder_pictures(path))
            )
        if path.is_file():
            return _Source(name, path, stamp(path.parent, [path.name]), _file_reader(path))
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    raise UserError(
        f"{path} does not exist.{suggestion(str(path).lower(), DATASETS)} "
        f"Name a folder, a zip, .npy or .npz file, or one of {', '.join(DATASETS)}."
    )


def _file_reader(path: Path) -> Callable[[], Pictures]:
    with path.open("rb") as file:
        head = file.read(6)
    suffix = path.suffix.lower()
    if head == b"\x93NUMPY" or (suffix == ".npy" and not head.startswith(b"PK")):
        return lambda: nullcontext(array_pictures(map_npy(path)))
    if suffix in (".npz", ".npy"):
        return lambda: nullcontext(array_pictures(map_npz(path, "train")))
    if suffix == ".zip" or head.startswith(b"PK"):
        return lambda: zip_pictures(path)
    if suffix in IMAGE_SUFFIXES:
        return lambda: nullcontext([_lone_picture(path)])
    raise UserError(
        f"{path} is not a zip, .npy or .npz file. "
        "Unpack any other archive, and name the folder that holds the images."
    )
