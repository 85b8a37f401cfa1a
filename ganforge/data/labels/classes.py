"""Checks that images and labels pair up, and numbers the classes."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from ganforge.console import log
from ganforge.data.labels.raw import Labels
from ganforge.data.names import in_order, some_of
from ganforge.data.splits import AS_IS
from ganforge.errors import UserError

_FEWEST_CLASSES_TO_DOUBT = 20


def number_classes(
    labels: Labels,
    names: Sequence[str],
    skipped: Mapping[int, str],
    *,
    source: str,
    skip_bad: bool,
    as_is: bool,
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return the class number of each image that was read, and the classes' names in that order.

    `names` are those of all the source's pictures, and `skipped` has the places of the unreadable ones.
    With `as_is`, each spelling is a class of its own, however few images it has.
    """
    labels = labels if as_is else _in_one_spelling(labels)
    kept = {place: value for place, value in enumerate(labels.values) if place not in skipped}
    absent = f"In {labels.origin}, there is a label but no image for {some_of(labels.unmatched)}."
    if bare := [names[place] or f"image {place}" for place, value in kept.items() if value is None]:
        raise UserError(
            f"In {source}, there is no label for {some_of(bare)}. The labels come from {labels.origin}: "
            f"give every image a class there, or remove the image.{f' {absent}' * bool(labels.unmatched)}"
        )
    if labels.unmatched:
        if not (skip_bad and any(names)):
            # Labels that go by position cannot be trusted once their count is wrong.
            way_out = ", or pass --skip_bad_images to go on without it" * any(names)
            raise UserError(f"{absent} Add the image to {source} or remove its label{way_out}.")
        log.warning(absent)

    counts = Counter(map(str, kept.values()))
    classes = _in_label_order(counts, labels.declared)
    if len(classes) == 1:
        raise UserError(
            f"Every image in {source} is of one class, {some_of(classes)} (from {labels.origin}). "
            "--conditional needs two or more: add another class, or train without it."
        )
    if not as_is and len(classes) > max(_FEWEST_CLASSES_TO_DOUBT, counts.total() / 2):
        raise UserError(
            f"The {counts.total():,} images of {source} would have {len(classes):,} classes, such as "
            f"{some_of(classes)}, so {labels.origin} cannot hold classes. Give --labels or --label_column, "
            f"or --split {AS_IS} if it does."
        )
    _describe(classes, counts, labels, source)
    numbers = {name: number for number, name in enumerate(classes)}
    return np.array([numbers[str(value)] for value in kept.values()], np.int64), tuple(classes)


def _in_one_spelling(labels: Labels) -> Labels:
    """Give cat, Cat and CAT their commonest spelling. Letters and listed classes stay apart."""
    uses = Counter(name for name in labels.values if name is not None and name not in labels.declared)
    first: dict[str, str] = {}
    usual: dict[str | None, str] = {}
    for name in sorted(uses, key=lambda name: (-uses[name], name.swapcase())):
        plain = unicodedata.normalize("NFKC", name).casefold().replace("_", " ").strip(" ").rstrip(".")
        if len(plain) > 1:
            usual[name] = first.setdefault(plain, name)
    return labels._replace(values=[usual.get(name, name) for name in labels.values])


def _in_label_order(found: Collection[str], declared: Sequence[str]) -> list[str]:
    """Sort as the source lists its classes, and failing that by value or by name."""
    rest = in_order(set(found) - set(declared))
    if all(name.isdecimal() for name in rest):
        rest.sort(key=lambda digits: (len(digits.lstrip("0")), digits.lstrip("0")))
    return [name for name in declared if name in found] + rest


def _describe(classes: Sequence[str], counts: Counter[str], labels: Labels, source: str) -> None:
    fewest, most = min(counts.values()), max(counts.values())
    sizes = f"{most:,}" if fewest == most else f"{fewest:,} to {most:,}"
    log.info(f"{len(classes):,} classes of {sizes} images, from {labels.origin}: {some_of(classes, 10)}.")
    known = dict.fromkeys([*labels.declared, *labels.values])
    if empty := [name for name in known if name is not None and name not in counts]:
        log.warning(f"{source} has no usable image of {some_of(empty)}, so there is no such class.")
