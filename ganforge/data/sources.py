"""The one reader: a folder, pattern, archive, data file or data set's name becomes an `ImageSet`."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from ganforge.config.groups.data import CHANNELS, DataSettings
from ganforge.console import log
from ganforge.data import named
from ganforge.data.cache import Index, cached, cached_json, temporary_folder
from ganforge.data.containers.formats import pictures_of_file, pictures_of_files
from ganforge.data.convert import READ_AS_SAMPLES, bad_image_error, convert
from ganforge.data.decoding.decode import to_pixels
from ganforge.data.decoding.opening import BadImage, Picture, formats, open_bytes, quietly
from ganforge.data.decoding.style import Style
from ganforge.data.finding.folders import matching_files, read_file, stamp, walk_files
from ganforge.data.finding.listing import Pictures, choose_images, no_images, without_outputs
from ganforge.data.finding.strays import READ_AS_IS
from ganforge.data.images import ImageSet
from ganforge.data.label_files import open_labels
from ganforge.data.labels.classes import number_classes
from ganforge.data.labels.matching import Matcher, without_labels_of
from ganforge.data.labels.raw import Labels
from ganforge.data.named import DATASETS
from ganforge.data.names import left_out, some_of
from ganforge.data.splits import ALL, AS_IS, HELD_OUT, split_named
from ganforge.errors import UserError, os_errors, suggestion
from ganforge.file_kinds import data_kind, is_pattern
from ganforge.files import expanded
from ganforge.own_outputs import own_outputs
from ganforge.size import Size, SizeSetting

_FOR_A_DOWNLOAD = "To download a data set there, name it, as in --dataset cifar10."
_opener: ContextVar[Callable[..., ImageSet]] = ContextVar("opener")


class _Source(NamedTuple):
    """Describes where images come from.

    `stamp` changes with the content. `open` is called only when the cache cannot serve, and leaves on
    the stack what must be closed. `left_out` is about files that are no part of the stamp. Where
    `open` is slow, the labels are cached too.
    """

    name: str
    place: Path
    stamp: str
    open: Callable[[contextlib.ExitStack], Pictures]
    left_out: tuple[str, ...] = ()
    slow_to_open: bool = False


def dataset_source(settings: DataSettings) -> str | Path:
    """What `--dataset` and `--data_path` name together, as `open_images` takes it."""
    if settings.dataset not in (*DATASETS, "folder"):
        raise UserError(
            f"Unknown data set {settings.dataset}.{suggestion(settings.dataset.lower(), DATASETS)} "
            f"Choose from {', '.join(DATASETS)}, or use --dataset folder --data_path IMAGES."
        )
    return Path(settings.data_path) if settings.dataset == "folder" else settings.dataset


@contextlib.contextmanager
def opening_once() -> Iterator[None]:
    """Let `open_dataset` give the same images again, without listing and checking their files anew."""
    token = _opener.set(functools.cache(open_images))
    try:
        yield
    finally:
        _opener.reset(token)


def open_dataset(settings: DataSettings, source: str | Path | None = None) -> ImageSet:
    """The training images that `settings` name, or `source` prepared in the same way but without labels."""
    images = _opener.get(open_images)(
        source or dataset_source(settings),
        size=settings.img_size,
        channels=settings.channels,
        style=style_of(settings),
        root=settings.data_path,
        skip_bad=settings.skip_bad_images,
        workers=settings.num_workers,
        split=settings.split,
        label_column=settings.label_column,
        labels=settings.has_classes and not source and (settings.labels or True),
    )
    if images.classes and settings.n_classes not in (0, count := len(images.classes)):
        raise UserError(
            f"--n_classes is {settings.n_classes}, but {images.name} has {count} classes: "
            f"{some_of(images.classes, 10)}. Give --n_classes {count}, or --conditional in its place."
        )
    return images


def style_of(settings: DataSettings, accepts_samples: bool = False) -> Style:
    return Style(settings.fit, settings.background, settings.value_range, accepts_samples)


def open_images(
    source: str | Path,
    *,
    size: SizeSetting | None = None,
    channels: int | None = None,
    style: Style | None = None,
    root: str | Path = "./data",
    split: str | None = None,
    skip_bad: bool = False,
    workers: int = 8,
    labels: bool | str | Path = False,
    label_column: str | None = None,
) -> ImageSet:
    """Decode `source` once, and map the result from the cache ever after.

    A string in `DATASETS` names a data set, which is downloaded into `root`. `split` is a split's name, or
    one of the words in `splits`. Without `size` or `channels`, the images keep their own. `labels` is True
    for the source's own classes, or names a file of them.
    """
    style = style or Style()
    if channels not in (None, *CHANNELS):
        raise UserError(f"--channels is 1, 3 or 4, not {channels}.")
    split = split_named(split)
    as_is = split == AS_IS
    if isinstance(source, str) and source in DATASETS:
        split = named.part_of(source, split, bool(labels))
        found = _data_set(source, expanded(root), split)
    else:
        found = _on_disk(expanded(source), split)
    # Published statistics are found by a data set's name, and describe its training split.
    is_default = split in (None, AS_IS, HELD_OUT, "train", "labelled train")
    name = found.name if is_default else f"{found.name}-{split}"
    beside = found.place.parent if found.place.is_relative_to(temporary_folder()) else None
    # Labels are read first, because a fault in them should not wait for the decoding.
    labels_of = _open_labels(labels, label_column, found, split) if labels else None
    decoded_now = False

    def fill(out: BinaryIO) -> Index:
        nonlocal decoded_now
        decoded_now = True
        with contextlib.ExitStack() as closing:
            index = convert(
                pictures := found.open(closing),
                out,
                source=str(source),
                size=Size.of(size) if size else None,
                channels=channels,
                style=style,
                skip_bad=skip_bad,
                workers=workers,
            )
        return dataclasses.replace(index, passed_over=list(pictures.passed_over))

    key = f"{found.place.resolve()} {split} {size} {channels}"
    if (chosen := dataclasses.replace(style, accepts_samples=False)) != Style():
        key += f" {chosen}"
    # Installing a decoder may make skipped files readable, so the formats are part of the stamp.
    pixels, index = cached(key, f"{found.stamp} {formats()}", fill, beside)
    if READ_AS_SAMPLES in index.notes and not style.accepts_samples:
        raise UserError(f"{source} holds float32 values. Say which mean black and white: --value_range -1 1.")
    # A young generator's own images may have seams. Files were looked at when they were listed.
    may_be_drawn = style.accepts_samples and (index.files or READ_AS_SAMPLES in index.notes)
    if index.doubts and not (as_is or may_be_drawn):
        raise UserError(f"In {source}, {index.doubts[0]}. {READ_AS_IS}")
    if index.skipped and not skip_bad:
        raise bad_image_error(str(source), index.skipped[0])
    if index.skipped and not decoded_now:
        log.warning(f"Skipping images in {source}: {some_of(index.skipped)}.")
    if notes := [*index.notes, *found.left_out]:
        log.info(f"In {source}: {'; '.join(notes)}.")
    images = ImageSet(name, pixels, index.fingerprint, tuple(index.files))
    if not labels_of:
        return images
    names = list(index.files) or [""] * len(pixels)
    for place, skipped in index.skipped_at:
        names.insert(place, skipped)
    given = without_labels_of(
        index.passed_over, labels_of(Matcher(names, found.name if index.files else name))
    )
    # Every command must find the same images in a source, with its labels or without them.
    if len(given.splits) > 1 and split in (None, "train"):
        raise UserError(
            f"{labels} puts the images of {source} in several splits: {some_of(given.splits)}. "
            f"Move each split to a folder of its name, or give --split {ALL} to train on them all."
        )
    numbers, classes = number_classes(
        given, names, dict(index.skipped_at), source=str(source), skip_bad=skip_bad, as_is=as_is
    )
    return dataclasses.replace(images, labels=numbers, classes=classes)


def list_images(folder: str | Path) -> list[Path]:
    """The image files under `folder`, in the order that `open_images` reads them."""
    folder = expanded(folder)
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder. Name a folder of images.")
    names, own = without_outputs(walk_files(folder), own_outputs(folder))
    images, others = choose_images(names, functools.partial(read_file, folder))
    if not images:
        raise no_images(folder, others, "Name a folder of JPEG, PNG or similar files.")
    if notes := [*left_out(others), *own]:
        log.info(f"In {folder}: {'; '.join(notes)}.")
    return [folder / name for name in images]


def read_image(path: str | Path, channels: int, style: Style | None = None) -> np.ndarray:
    """One file as uint8 C×H×W, at its own size."""
    path = Path(path)
    picture = Picture(path.name, lambda: open_bytes(read_file(path.parent, path.name, None)))
    try:
        with quietly():
            return to_pixels(picture, None, channels, style).copy()
    except BadImage as error:
        raise UserError(f"{path} {error}.") from error


def _open_labels(
    labels: bool | str | Path, column: str | None, found: _Source, split: str | None
) -> Callable[[Matcher], Labels]:
    """Read a file of labels, or the source's own, and return what pairs them with the decoded images."""
    if not isinstance(labels, bool):
        return open_labels(expanded(labels), column)

    def read() -> Labels:
        with contextlib.ExitStack() as closing:
            pictures = found.open(closing)
            return pictures.column(column) if column else pictures.labels()

    key = f"labels of {found.place.resolve()} {split} {column}"
    own = Labels(*cached_json(key, found.stamp, read)) if found.slow_to_open else read()
    return lambda _: own


def _data_set(name: str, root: Path, split: str) -> _Source:
    if Path(name).is_dir():
        log.info(f"Reading the data set {name}. For the folder of that name, write ./{name}.")
    place, files = named.locate(name, root)
    return _Source(name, place, files, lambda _: named.load(name, root, split), slow_to_open=name != "demo")


def _on_disk(path: Path, split: str | None) -> _Source:
    name = Path(os.path.abspath(path)).name  # noqa: PTH100 (a link keeps its own name)
    with os_errors(f"read {path}"):
        if path.is_file():
            pictures = functools.partial(pictures_of_file, path, split)
            return _Source(name, path, stamp(path.parent, [path.name]), pictures, (), _is_slow([path.name]))
        if path.is_dir():
            return _files(name, path, path, list(walk_files(path)), split)
        if is_pattern(path):
            return _files(name, path, *matching_files(path), split)
    raise UserError(
        f"{path} does not exist.{suggestion(str(path).lower(), DATASETS)} "
        f"Name a folder, an archive or data file, a pattern in quotes, or one of {', '.join(DATASETS)}. "
        + _FOR_A_DOWNLOAD
    )


def _files(name: str, source: Path, folder: Path, names: list[str], split: str | None) -> _Source:
    if not names:
        raise UserError(f"{no_images(source, [])} {_FOR_A_DOWNLOAD}")
    kept, own = without_outputs(names, own_outputs(folder))

    def pictures(closing: contextlib.ExitStack) -> Pictures:
        try:
            return pictures_of_files(source, folder, kept, split, closing)
        except UserError as error:
            if not own:
                raise
            raise UserError(f"{error} Also {own[0]}. For a model's images, use ganforge sample.") from error

    return _Source(name, source, stamp(folder, kept), pictures, own, _is_slow(kept))


def _is_slow(names: list[str]) -> bool:
    """Whether opening the files reads them whole."""
    return any(data_kind(name) in ("tar", "pt") for name in names)
