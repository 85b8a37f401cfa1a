"""Finds the classes of image files, in a folder or an archive."""

import json
import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence

from ganforge.data.decoding.opening import BadImage, as_bad_image
from ganforge.data.labels.matching import Matcher
from ganforge.data.labels.raw import Labels, class_name, no_labels
from ganforge.data.names import sample_key
from ganforge.errors import UserError

_SPLIT = re.compile(r"(?<![a-z])(train|test|val|dev)(?:ing|id|idation)?(?![a-z])")
# Tiny ImageNet and YOLO keep pictures in such a folder, which is no class.
_PLAIN_FOLDER = re.compile(r"(?<![^/])(images|imgs?|jpegimages)/", re.I)


def file_labels(
    source: str,
    images: Sequence[str],
    others: Sequence[str],
    read: Callable[[str, int | None], bytes],
    paths: Sequence[str],
    as_is: bool,
) -> Labels:
    """Return the labels in StyleGAN's dataset.json, else in WebDataset's .cls files, else the sub-folders.

    `others` are the files that are no images. `paths` are the images' names without their split's folder.
    """

    def content(name: str) -> bytes:
        try:
            with as_bad_image():
                return read(name, None)
        except BadImage as error:
            raise UserError(f"In {source}, {name!r} {error}.") from error

    lists = {name: content(name) for name in others if posixpath.basename(name) == "dataset.json"}
    if pairs := [pair for name, text in lists.items() for pair in _stylegan_pairs(source, name, text)]:
        return Matcher(images).labels(f"the dataset.json of {source}", pairs)
    if notes := [name for name in others if name.endswith(".cls")]:
        origin = f"the .cls files of {source}"
        keys = Counter(map(sample_key, images))
        by_key = {key: name for name in images if keys[key := sample_key(name)] == 1}
        named = ((by_key.get(note[:-4], note[:-4]), class_name(content(note), origin)) for note in notes)
        return Matcher(images).labels(origin, named)
    if as_is:
        return subfolder_labels(source, paths)
    found = subfolder_labels(source, paths := [_PLAIN_FOLDER.sub("", path) for path in paths])
    _refuse_nested(source, found.values, paths)
    return found


def _refuse_nested(source: str, classes: Sequence[str | None], paths: Sequence[str]) -> None:
    """Refuse a class that holds the other classes again, as many a download holds a copy of itself."""
    inside = defaultdict(set)
    for name, path in zip(classes, paths, strict=True):
        inside[name].update(path.split("/")[:-1])
    for name, folders in inside.items():
        if name and len(inside) > 2 and inside.keys() <= folders:
            raise UserError(
                f"In {source}, the folder {name!r} is no class: it holds the other classes again. "
                "Name that folder, or move it out."
            )


def subfolder_labels(source: str, images: Sequence[str]) -> Labels:
    """Take each image's class from the first level of folders that tells images apart.

    A level that holds only splits, such as train and test, is passed over.
    """
    folders = [unicodedata.normalize("NFC", name).split("/")[:-1] for name in images]
    level = None
    for depth in range(max(map(len, folders))):
        if not _are_splits(names := {parts[depth] for parts in folders if depth < len(parts)}):
            level = depth
            if len(names) > 1:
                break
    if level is None:
        raise no_labels(f"{source} has no sub-folder for each class")
    values = [parts[level] if level < len(parts) else None for parts in folders]
    return Labels(f"the sub-folders of {source}", values)


def _are_splits(names: Collection[str]) -> bool:
    """Whether folders are splits, as seg_train and seg_test are, and steam_train and toy_train are not."""
    found = [_SPLIT.search(name.lower()) for name in names]
    kinds = {match[1] for match in found if match}
    return all(match and (len(kinds) > 1 or match[0] == match.string) for match in found)


def _stylegan_pairs(source: str, name: str, text: bytes) -> list[tuple[str, str | None]]:
    """Return a dataset.json's images and classes. Other programs' files of that name have none."""
    origin = f"the dataset.json of {source}"
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"In {source}, {name!r} is not valid JSON: {error}.") from error
    if not isinstance(content, dict) or "labels" not in content:
        return []
    # StyleGAN numbers its folders by the thousand images, so they must not pass for classes.
    if not (entries := content["labels"]):
        raise no_labels(f"{origin} has no labels")
    entries = [list(entry) for entry in entries.items()] if isinstance(entries, dict) else entries
    if not isinstance(entries, list) or any(not isinstance(pair, list) or len(pair) != 2 for pair in entries):
        raise UserError(f'In {origin}, "labels" must be a list of pairs, such as ["00000/img0.png", 6].')
    folder = name.removesuffix("dataset.json")
    return [(f"{folder}{image}", class_name(label, origin)) for image, label in entries]
