"""Which files of a folder or archive are images, and in what order."""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from ganforge.data.decoding.opening import BadImage, Picture, as_bad_image, looks_like_image, open_bytes
from ganforge.data.finding.strays import Read, strays
from ganforge.data.labels.folders import file_labels
from ganforge.data.labels.matching import without_labels_of
from ganforge.data.labels.raw import Labels, joined_labels, no_labels
from ganforge.data.names import in_order, left_out, some_of
from ganforge.data.splits import AS_IS, choose_places
from ganforge.errors import UserError
from ganforge.file_kinds import IMAGE_SUFFIXES, data_kind, is_litter
from ganforge.own_outputs import PEEK_BYTES, own_outputs

# Backups, unfinished downloads and cameras' video thumbnails begin like images.
_LEFTOVER_SUFFIXES = (".bak", "~", "_original", ".tmp", ".part", ".crdownload", ".thm")


def _unlabelled() -> Labels:
    raise no_labels("these images come without labels")


def _without_columns(name: str) -> Labels:
    raise no_labels(f"these images come without a column {name!r} for --label_column")


class Pictures(NamedTuple):
    """Describes images that have not been read yet. Each call of `each` goes through them afresh."""

    total: int
    each: Callable[[], Iterable[Picture]]
    # Known beforehand only for arrays.
    gray: bool | None = None
    # They are stored as `ganforge sample` stores its raw output: float32 N×C×H×W.
    like_samples: bool = False
    # Phrases about what else the source holds.
    left_out: tuple[str, ...] = ()
    # Reads the source's own labels, or says why it has none.
    labels: Callable[[], Labels] = _unlabelled
    # Reads them from the column or array that `--label_column` names.
    column: Callable[[str], Labels] = _without_columns
    # Its image files that are not among these.
    passed_over: tuple[str, ...] = ()


def joined(parts: Sequence[Pictures]) -> Pictures:
    grays = [part.gray for part in parts]
    return Pictures(
        sum(part.total for part in parts),
        lambda: (picture for part in parts for picture in part.each()),
        None if None in grays else all(grays),
        all(part.like_samples for part in parts),
        tuple(dict.fromkeys(phrase for part in parts for phrase in part.left_out)),
        lambda: joined_labels([part.labels() for part in parts]),
        lambda name: joined_labels([part.column(name) for part in parts]),
        tuple(name for part in parts for name in part.passed_over),
    )


def choose_images(names: Iterable[str], read: Read) -> tuple[list[str], list[str]]:
    """Return the names that end or begin like an image's, and the others, both sorted."""
    images, others = list[str](), list[str]()
    for name in in_order(names):
        (images if _is_image(name, read) else others).append(name)
    return images, others


def file_pictures(images: Sequence[str], read: Read, left_out: tuple[str, ...] = ()) -> Pictures:
    def image(name: str) -> Image.Image:
        return open_bytes(read(name, None))

    return Pictures(
        len(images),
        lambda: (Picture(name, functools.partial(image, name)) for name in images),
        left_out=left_out,
    )


def set_pictures(
    source: Path | str,
    images: Sequence[str],
    others: Sequence[str],
    read: Read,
    split: str | None,
    made_up_levels: int = 0,
) -> Pictures:
    """Return the image files that make up a split, in a folder or an archive. `others` are no images."""
    names, phrases = without_strays(source, images, read, split == AS_IS)
    places = choose_places(source, names, split)
    chosen = list(places)
    passed_over = tuple(name for name in images if name not in places)
    phrases += left_out([name for name in names if name not in places], "not in the split to read (--split)")

    def labels() -> Labels:
        paths = [place.name.split("/", made_up_levels)[-1] for place in places.values()]
        found = file_labels(str(source), chosen, others, read, paths, split == AS_IS)
        return without_labels_of(passed_over, found)

    return file_pictures(chosen, read, phrases)._replace(labels=labels, passed_over=passed_over)


def without_strays(
    source: Path | str, images: Sequence[str], read: Read, as_is: bool
) -> tuple[list[str], tuple[str, ...]]:
    """Return the image files that belong to the set, and phrases about the rest."""
    found = strays(source, images, read, as_is)
    phrases = tuple(
        phrase
        for reason in dict.fromkeys(found.values())
        for phrase in left_out([name for name in found if found[name] == reason], reason)
    )
    if len(found) == len(images):
        raise UserError(
            f"Found no single images in {source}: {phrases[0]}. For a model's images, give ganforge sample "
            "a folder as --out."
        )
    return [name for name in images if name not in found], phrases


def member_pictures(
    source: Path | str, members: Collection[str], read: Read, split: str | None, made_up_levels: int = 0
) -> Pictures:
    """Return the images among an archive's members, as if it had been unpacked."""

    def peek(name: str) -> bytes | None:
        with contextlib.suppress(BadImage), as_bad_image():
            return read(name, PEEK_BYTES) if name in members else None
        return b""

    visible = (name for name in members if not any(map(is_litter, name.split("/"))))
    names, own = without_outputs(visible, own_outputs(peek))
    images, others = choose_images(names, read)
    if not images:
        packed = any(map(data_kind, others))
        raise no_images(source, others, "Unpack it, and name what comes out." if packed else None)
    found = set_pictures(source, images, others, read, split, made_up_levels)
    return found._replace(left_out=(*left_out(others), *own, *found.left_out))


def without_outputs(
    names: Iterable[str], output_of: Callable[[str], str | None]
) -> tuple[list[str], tuple[str, ...]]:
    """Return the names that ganforge did not write, and a phrase about the rest."""
    kept, outputs = list[str](), set[str]()
    for name in names:
        if output := output_of(name):
            outputs.add(output)
        else:
            kept.append(name)
    return kept, left_out(sorted(outputs), "ganforge's own output")


def no_images(source: Path | str, others: Sequence[str], advice: str | None = None) -> UserError:
    holds = f"only {some_of(others)}" if others else "no visible files"
    advice = advice or "Name a folder or archive of JPEG, PNG or similar files, or a file of arrays."
    return UserError(f"Found no images in {source}: it holds {holds}. {advice}")


def _is_image(name: str, read: Read) -> bool:
    if name.lower().endswith(IMAGE_SUFFIXES):
        return True
    with contextlib.suppress(BadImage), as_bad_image():
        return not name.lower().endswith(_LEFTOVER_SUFFIXES) and looks_like_image(read(name, 12))
    return False
