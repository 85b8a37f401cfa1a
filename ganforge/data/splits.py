"""Finds the splits of a data set, such as train and test, in the names of its folders, files or arrays."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from ganforge.errors import UserError

# What may be asked for beside a split's name. None asks for the training split, where that is plain.
ALL = "all"
# Every image file and class as it lies. Of data files, the training split.
AS_IS = "as_is"
# The test split, else the validation split, else everything.
HELD_OUT = "held_out"

_SPELLINGS = {
    "train": "train training",
    "test": "test testing t10k holdout heldout",
    "val": "val valid validation dev eval evaluation",
    "extra": "extra",
    "unlabeled": "unlabeled unlabelled pred predict prediction",
}
_SPLIT_OF = {word: split for split, words in _SPELLINGS.items() for word in words.split()}
_FILLERS = ("set", "data", "dataset", "split", "images", "image", "imgs", "img")
_WORD = re.compile(r"t10k|[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+")
# Words that run together, as in trainset, Xtest and held-out.
_JOINED = re.compile(
    rf"(?<![a-z])[xy]?(train|test|val)(?:ing|idation|id)?(?:{'|'.join(_FILLERS)})?|held[ _-]out", re.I
)
_IN_FILE_NAME = {
    "train": re.compile(r"(?<![a-z])(train(ing)?|data_batch)(?![a-z])"),
    "test": re.compile(r"(?<![a-z])(test(ing)?|t10k)(?![a-z])"),
    "val": re.compile(r"(?<![a-z])(val|valid|validation|dev)(?![a-z])"),
}
# Up to this many pictures beside the splits' folders illustrate a README.
_MOST_ILLUSTRATIONS = 10


class Place(NamedTuple):
    """Says which split a file or folder is in, if any, and what remains of its name: trainA leaves a."""

    split: str | None
    name: str


def split_named(typed: str | None) -> str | None:
    """Return `--split` in one spelling."""
    word = typed and typed.strip().lower().replace("-", "_")
    return word and _SPLIT_OF.get(word, word)


def split_of_file(name: str) -> str | None:
    """Return the split that the name of a data file, an array or a whole source mentions."""
    return next((split for split, word in _IN_FILE_NAME.items() if word.search(name.lower())), None)


def choose_files(source: object, names: Sequence[str], split: str | None) -> tuple[list[str], str | None]:
    """Return the data files or arrays of a split, and the split that remains to be found inside them."""
    splits = {name: split_of_file(name) for name in names}
    if split != AS_IS:
        stems = {name: name.partition(".")[0] for name in names}
        among = _splits_among(set(stems.values()))
        splits |= {name: among[stem].split for name, stem in stems.items() if stem in among}
        if among and "train" not in splits.values():  # As in faces.npy and faces_test.npy.
            splits = {name: found or "train" for name, found in splits.items()}
    found = set(splits.values())
    if split == ALL or found <= {None, "train"} or (split in (None, AS_IS) and len(found) == 1):
        return list(names), split
    inside = AS_IS if split == AS_IS else None
    if split in (None, AS_IS, "train") and "train" in found:
        return [name for name in names if splits[name] in ("train", None)], inside
    if split == AS_IS or (split is None and None in found):
        return list(names), inside
    wanted = _settled(source, split, found)
    return [name for name in names if wanted in (ALL, splits[name])], inside


def splits_of_rows(cells: Iterable[object]) -> list[str | None]:
    """Return the split that each cell of a table's column names, if any."""
    return [_SPLIT_OF.get(str(cell).strip().lower()) for cell in cells]


def choose_rows(source: object, splits: Sequence[str | None], split: str | None) -> list[bool]:
    """Say of each row of a table whether it is in a split. A row that names none is for training."""
    if not any(splits):
        require_unsplit(source, split)
    named = [found or "train" for found in splits]
    wanted = ALL if split in (ALL, AS_IS) or not named else _settled(source, split, set(named))
    return [wanted in (ALL, found) for found in named]


def choose_places(source: object, names: Sequence[str], split: str | None) -> dict[str, Place]:
    """Return the image files of a split."""
    if split == AS_IS:
        return {name: Place(None, name) for name in names}
    places = _places(names)
    found = {place.split for place in places.values()}
    if found == {None}:
        require_unsplit(source, split)
    if split == ALL or found == {None}:
        return places
    if "train" not in found and None in found:  # As in cat/, dog/ and test/.
        places = {name: place._replace(split=place.split or "train") for name, place in places.items()}
        found = found - {None} | {"train"}
    if split is None and (beside := [name for name in names if not places[name].split]):
        inside = next(name for name in names if places[name].split == "train")
        if len(beside) > _MOST_ILLUSTRATIONS or not all(inside.startswith(_folder(n)) for n in beside):
            raise UserError(
                f"{source} has splits, and {len(beside):,} images outside them, such as {beside[0]!r}. "
                f"Say which to read: {_choices(found)}."
            )
    wanted = _settled(source, split, found)
    return {name: place for name, place in places.items() if wanted in (ALL, place.split)}


def require_unsplit(source: object, split: str | None) -> None:
    """Refuse a split of a source that has none. All of such a source is for training."""
    if split not in (None, "train", ALL, AS_IS, HELD_OUT):
        raise UserError(f"{source} has no {split} split, nor any other. Leave out --split.")


def _settled(source: object, split: str | None, found: Collection[str | None]) -> str | None:
    """Return which of the splits that were `found` is meant."""
    if split == HELD_OUT:
        return next((name for name in ("test", "val") if name in found), ALL)
    if split is None and len(found) == 1:
        return ALL
    if (wanted := split or "train") not in found:
        raise UserError(f"{source} has no {wanted} split. Say which to read: {_choices(found)}.")
    return wanted


def _choices(found: Collection[str | None]) -> str:
    return ", ".join(f"--split {name}" for name in _SPELLINGS if name in found) + f" or --split {ALL}"


def _places(names: Sequence[str]) -> dict[str, Place]:
    """Place each file by the outermost of its folders that is a split, or failing any, by its own name."""
    children = defaultdict(set)
    for folder in set(map(_folder, names)):
        parts = folder.split("/")[:-1]
        for depth, part in enumerate(parts):
            children[tuple(parts[:depth])].add(part)
    splits = {parent: _splits_among(folders) for parent, folders in children.items()}

    def place(name: str) -> Place:
        parts = name.split("/")
        for depth, part in enumerate(parts[:-1]):
            if found := splits[tuple(parts[:depth])].get(part):
                parts[depth] = found.name
                return Place(found.split, "/".join(filter(None, parts)))
        return Place(None, name)

    if any(splits.values()):
        return {name: place(name) for name in names}
    stems = {name: name.rpartition("/")[2].rpartition(".")[0] for name in names}
    if all(_parsed(stem).split for stem in stems.values()):  # As in train_001.jpg and test_001.jpg.
        own = _paired({stem: _parsed(stem) for stem in stems.values()})
        if own.keys() == set(stems.values()):
            return {name: Place(own[stem].split, name) for name, stem in stems.items()}
    return {name: Place(None, name) for name in names}


def _splits_among(names: Iterable[str]) -> dict[str, Place]:
    """Return which of some neighbours are splits. A lone train/ is a class, and a lone test/ is not."""
    parsed = {name: _parsed(name) for name in names}
    others = {found.name for found in parsed.values() if not found.split}
    # As in Training, PublicTest and PrivateTest.
    is_held_out = any(found.split in ("test", "val") for found in parsed.values())
    if is_held_out and not others and Place("train", "") in parsed.values():
        return {name: Place(found.split, "") for name, found in parsed.items()} | _paired(parsed)
    lone = {
        name: Place(split, "")
        for name, (split, rest) in parsed.items()
        if split in ("test", "val") and rest in {"", *others} and not name.lower().startswith(("dev", "eval"))
    }
    # Beside invalid or not_valid, valid is a class.
    is_verdict = any(rest in ("invalid", "not") for _, rest in parsed.values())
    return ({} if is_verdict else lone) | _paired(parsed)


def _paired(parsed: Mapping[str, Place]) -> dict[str, Place]:
    """Keep names that differ only in their split: seg_train and seg_test, not toy_train and test_tube."""
    splits = defaultdict[str, set[str | None]](set)
    for split, rest in parsed.values():
        splits[rest] |= {split} - {None}
    return {
        name: found
        for name, found in parsed.items()
        if found.split and len(splits[found.name]) > 1 and splits[found.name] & {"test", "val"}
    }


def _parsed(name: str) -> Place:
    """Return the split that a name mentions, and its other words."""
    words = [word.lower() for word in _WORD.findall(_JOINED.sub(lambda m: m[1] or "holdout", name))]
    word = next((word for word in words if word in _SPLIT_OF), "")
    return Place(_SPLIT_OF.get(word), " ".join(other for other in words if other not in (word, *_FILLERS)))


def _folder(name: str) -> str:
    return name[: name.rfind("/") + 1]
