"""Finds the column of classes among a table's headings."""

import re
from collections.abc import Iterable, Sequence

from ganforge.data.names import printable
from ganforge.errors import UserError, suggestion

# The headings of a column of classes, as `heading` writes them. The earliest that a table has is used.
LABEL_COLUMNS = (
    *("label", "labels", "class", "classname", "labelname", "classlabel", "finelabel", "category"),
    *("target", "classid", "labelid", "categoryid", "classes", "cls", "y"),
)
_SPLIT_COLUMNS = ("split", "set", "subset", "partition", "dataset", "usage")
_NO_CLASS = re.compile(
    r"(img|image|bbox|box|file)?(width|height|w|h|size|area|[xy](\d|min|max|cent(er|re))|left|top)(px)?"
    r"|x|split|set|subset|partition|fold|caption|text|url|date|score|confidence"
)
_MOST_NAMED = 50


def heading(text: str) -> str:
    """Return a column's name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", text.lower())


def is_no_class(title: str) -> bool:
    """Whether a heading says that its column holds something else, such as a size or a coordinate."""
    return bool(_NO_CLASS.fullmatch(heading(title)))


def usual_column(titles: Sequence[str]) -> int | None:
    """Return the column whose heading says that it holds the classes."""
    headings = list(map(heading, titles))
    # Beside an x and another column, y is a coordinate or a letter.
    names = [name for name in LABEL_COLUMNS if name != "y" or "x" not in headings or len(headings) == 2]
    return first_called(titles, names)


def split_column(titles: Sequence[str]) -> int | None:
    """Return the column whose heading says that it may hold each row's split."""
    return first_called(titles, _SPLIT_COLUMNS)


def first_called(titles: Sequence[str], names: Iterable[str]) -> int | None:
    """Return the column that has the earliest of these headings."""
    headings = list(map(heading, titles))
    return next((headings.index(name) for name in names if name in headings), None)


def column_called(source: object, titles: Sequence[str], wanted: str) -> int:
    """Return the column that `--label_column` means, by its heading or by its number from 1."""
    for spell in (str, heading):
        if len(found := [n for n, title in enumerate(titles) if spell(title) == spell(wanted)]) == 1:
            return found[0]
    if wanted.isdecimal() and 1 <= int(wanted) <= len(titles):
        return int(wanted) - 1
    raise UserError(
        f"{source} has no one column {wanted!r} for --label_column: it has {_listed(titles)}."
        f"{suggestion(wanted, titles)}"
    )


def which_column(source: object, titles: Sequence[str]) -> UserError:
    return UserError(
        f"Cannot tell which column of {source} holds the classes (it has {_listed(titles)}). "
        "Choose one with --label_column, by its heading or by its number from 1."
    )


def is_attribute(title: str, values: Iterable[object]) -> bool:
    """Whether a column says yes or no with 1 and -1, as CelebA's do. Elsewhere -1 means unlabelled."""
    return bool(title) and set(map(str, values)) == {"1", "-1"}


def attribute_classes(title: str) -> list[str]:
    """Return the names of the classes for no and yes."""
    return ["-1", "1"] if heading(title) in LABEL_COLUMNS else [f"not_{title}", title]


def _listed(titles: Sequence[str]) -> str:
    shown = [printable(title[:40]) for title in titles[:_MOST_NAMED] if title]
    return ", ".join(shown) + " and more" * (len(titles) > _MOST_NAMED) or "none"
