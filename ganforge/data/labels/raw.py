"""What a source says about its images' classes, before that is checked and turned into numbers."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ganforge.errors import UserError

GIVE_A_FILE = "give --labels FILE, a CSV or JSON table of each image's class"

_NO_VALUE = ("", "#N/A", "nan", "NaN")
# Padding, byte-order marks, zero-width spaces and a terminal's colours would each make a second class.
_INVISIBLE = re.compile(r"[\x00\ufeff\u200b]|\x1b\[[\d;]*m")
# As spreadsheets and numpy.savetxt write one. 1,000 and 1.000 may mean a thousand, so they stay as typed.
_WHOLE_NUMBER = re.compile(r"-?\d{1,15}([.,](?!000$)0+|(\.\d+)?[eE]\+\d\d)")


class Labels(NamedTuple):
    """Holds a class name, or None, for each picture of a source, in the source's order.

    `origin` is what a message calls them. `declared` are the classes that the source lists, in its own
    order. `unmatched` names the images that have a label and are not in the source. `splits` are those
    that a table puts the pictures in.
    """

    origin: str
    values: Sequence[str | None]
    declared: Sequence[str] = ()
    unmatched: Sequence[str] = ()
    splits: Sequence[str] = ()


def listed(origin: str, values: Iterable[Any], total: int, names: Iterable[Any] = ()) -> Labels:
    """Return the labels of `total` pictures, from values in their order. Numbers count into `names`."""
    declared = [class_name(name, origin) or str(number) for number, name in enumerate(names)]
    # Two classes may share a name, as ImageNet's two cranes do.
    uses = Counter(declared)
    declared = [f"{name} {number}" if uses[name] > 1 else name for number, name in enumerate(declared)]

    def name_of(value: Any) -> str | None:
        name = class_name(value, origin)
        if name is None or isinstance(value, str | bytes) or not declared:
            return name
        if not 0 <= value < len(declared):
            raise UserError(
                f"There is a label {name} in {origin}, but the class names are numbered from 0 to "
                f"{len(declared) - 1}. Correct it, or {GIVE_A_FILE}."
            )
        return declared[int(value)]

    found = [name_of(value) for value in values]
    extra = [f"image {number}" for number in range(total, len(found))]
    return Labels(origin, found[:total] + [None] * (total - len(found)), declared, extra)


def joined_labels(parts: Sequence[Labels]) -> Labels:
    """Return the labels of several files whose pictures follow one another."""
    faulty = (part for part in parts if part.unmatched or None in part.values)
    return Labels(
        next(faulty, parts[0]).origin,
        [value for part in parts for value in part.values],
        list(dict.fromkeys(name for part in parts for name in part.declared)),
        [name for part in parts for name in part.unmatched],
    )


def class_name(value: Any, origin: str) -> str | None:
    """Return a stored label in one spelling, or None if it means "unlabelled", as the number -1 does."""
    if isinstance(value, list) and len(value) <= 1:
        value = value[0] if value else None
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str):
        text = " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFC", value)).split())
        if _WHOLE_NUMBER.fullmatch(text) and (number := float(text.replace(",", "."))).is_integer():
            return str(int(number))
        return None if text in _NO_VALUE else text
    if value is None or value == -1 or (isinstance(value, float) and math.isnan(value)):
        return None
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return str(value if isinstance(value, bool) else int(value))
    raise UserError(
        f"There is a label {str(value)[:60]} in {origin}. An image has one class: a name or a whole number."
    )


def no_labels(reason: str) -> UserError:
    return UserError(f"Each image needs a class, and {reason}. For the classes, {GIVE_A_FILE}.")
