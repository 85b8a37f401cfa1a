"""Finds a table's column of images and its column of classes, and pairs them up."""

import functools
import re
from collections.abc import Callable
from pathlib import Path

from ganforge.data.labels.columns import (
    LABEL_COLUMNS,
    attribute_classes,
    column_called,
    first_called,
    heading,
    is_attribute,
    is_no_class,
    split_column,
    usual_column,
    which_column,
)
from ganforge.data.labels.files import Rows
from ganforge.data.labels.matching import Matcher, has_image_suffix
from ganforge.data.labels.raw import Labels, class_name, listed
from ganforge.data.names import some_of
from ganforge.data.splits import splits_of_rows
from ganforge.errors import UserError

# The earliest that a table has is used.
_IMAGE_COLUMNS = (
    *("filepath", "imagepath", "path", "filename", "file", "imagefile", "imagename", "image", "img"),
    *("imageid", "id", "name", "index", "row"),
)
_IS_SET = {"1": True, "true": True, "0": False, "false": False, "-1": False, "": False}
_ROWS_BEFORE_HEADER = 20
_ROWS_LOOKED_AT = 2000


def table_labels(path: Path, rows: Rows, images: Matcher, wanted: str | None) -> Labels:
    """Return the labels in a table's rows. `wanted` is `--label_column`."""
    header, body = _split_header(rows, images)
    filled = [row for row in body if any(row) and not _is_comment(row, images)]
    used = sorted({column for row in filled for column, cell in enumerate(row) if cell})
    if not used:
        raise UserError(f"{path} holds no labels, only a header.")
    header = _aligned(path, header, filled, is_counted=rows[0] == [str(len(filled))])
    if header and (long := next((row for row in filled if any(row[len(header) :])), None)):
        raise UserError(
            f"In {path}, the row {some_of(long, 5)} has more cells than the header. "
            "Put a name that has a comma in double quotes."
        )

    numbers = [str(column + 1) for column in range(used[-1] + 1)]
    label = column_called(path, header or numbers, wanted) if wanted else usual_column(header)
    image = _image_column(header, filled, [c for c in used if c != label], images, label is not None)
    # A column with no heading, or with a heading for images, numbers or names them a second time.
    rest = [c for c in used if c != image and not (header and heading(header[c]) in ("", *_IMAGE_COLUMNS))]
    hot = _one_hot_columns(filled, rest) if label is None else []
    if label is None and not hot:
        if len(rest) != 1 or is_no_class(_cell(header, rest[0])):
            raise which_column(path, header or filled[0])
        label = rest[0]
    title = "" if label is None else _cell(header, label)
    origin = f"the column {title!r} of {path}" if title and len(used) > 2 else str(path)

    class_in: Callable[[list[str]], str | None]
    if label is None:
        declared = [class_name(_cell(header, c), origin) or str(number) for number, c in enumerate(hot)]
        class_in = functools.partial(_hot_class, dict(zip(hot, declared, strict=True)))
    elif is_attribute(title, (class_name(_cell(row, label), origin) for row in filled)):
        declared = attribute_classes(title)
        class_in = lambda row: declared[bool(_is_set(_cell(row, label)))] if any(row) else None  # noqa: E731
    else:
        declared, class_in = [], functools.partial(_named_class, label, origin)

    if image is not None:
        names = [_cell(row, image) or '""' for row in filled]
        found = images.labels(origin, zip(names, map(class_in, filled), strict=True))
        absent = set(found.unmatched)
        read = [row for name, row in zip(names, filled, strict=True) if name not in absent]
        return found._replace(declared=declared, splits=_splits_in(header, read, label))
    total = count_unnamed(path, images)
    if others := [
        column
        for column in used
        if column != label and any(has_image_suffix(_cell(r, column)) for r in filled)
    ]:
        raise UserError(
            f"{path} names files, such as {_cell(filled[0], others[0])!r}, and these images have no names. "
            "Give their numbers from 0 instead, or the labels alone in the images' order."
        )
    # An empty line stands for a missing label only if one is missing.
    values = [class_in(row) for row in (filled if len(filled) >= total else body[:total])]
    return listed(origin, values, total, declared)._replace(splits=_splits_in(header, filled, label))


def _splits_in(header: list[str], rows: Rows, label: int | None) -> list[str]:
    if (column := split_column(header)) in (None, label):
        return []
    return sorted(filter(None, set(splits_of_rows(_cell(row, column or 0) for row in rows))))


def _named_class(column: int, origin: str, row: list[str]) -> str | None:
    if re.fullmatch(r"\[.*,.*\]", cell := _cell(row, column)):
        raise UserError(f"There is a label {cell[:60]} in {origin}. An image has one class.")
    return None if (name := class_name(cell, origin)) == "-1" else name


def _hot_class(classes: dict[int, str], row: list[str]) -> str | None:
    return next((name for column, name in classes.items() if _is_set(_cell(row, column))), None)


def _one_hot_columns(rows: Rows, columns: list[int]) -> list[int]:
    """Return the columns of ones and zeros, if there are several, and each row has a one in just one."""
    flags = [column for column in columns if all(_is_set(_cell(row, column)) is not None for row in rows)]
    ones = (sum(bool(_is_set(_cell(row, column))) for column in flags) for row in rows)
    return flags if len(flags) > 1 and all(count == 1 for count in ones) else []


@functools.lru_cache
def _is_set(cell: str) -> bool | None:
    return _IS_SET.get((class_name(cell, "") or "").lower())


def _split_header(rows: Rows, images: Matcher) -> tuple[list[str], Rows]:
    """Return the headings, if there are any, and the rows below. A title may stand above them."""

    def is_data(row: list[str]) -> bool:
        # The heading "image" does not stand for a file called image.png.
        cells = [cell for cell in row if cell and heading(cell) not in (*LABEL_COLUMNS, *_IMAGE_COLUMNS)]
        return any(has_image_suffix(cell) or images.find(cell)[0] for cell in cells)

    def likeness(number: int) -> tuple[int, int, int]:
        row = rows[number]
        known = sum(first_called(row, names) is not None for names in (LABEL_COLUMNS, _IMAGE_COLUMNS))
        return known, sum(map(bool, row)), number

    top = rows[:_ROWS_BEFORE_HEADER]
    first = next((number for number, row in enumerate(top) if is_data(row)), None)
    known, width, number = max(map(likeness, range(len(top) if first is None else first)), default=(0, 0, 0))
    if known or (first and width > 1):
        return rows[number], [row for row in rows[number + 1 :] if row != rows[number]]
    is_wide = first is not None and sum(map(bool, rows[first])) > 1
    return [], rows[first:] if is_wide else rows


def _aligned(path: Path, header: list[str], rows: Rows, is_counted: bool) -> list[str]:
    """Give the images' column a place in a header that has none for it, as CelebA's and R's have not."""
    if not header or heading(header[0]) in ("", *_IMAGE_COLUMNS) or not has_image_suffix(rows[0][0]):
        return header
    if all(len(row) == len(header) + 1 for row in rows):
        return ["", *header]
    if is_counted:
        raise UserError(
            f"{path} has {len(header)} headings for {len(rows[0]) - 1} values. "
            "Write each heading without spaces, or separate the columns with commas."
        )
    return header


def _image_column(
    header: list[str], rows: Rows, columns: list[int], images: Matcher, has_label: bool
) -> int | None:
    """Return the column that names the images, or None if the rows can only go by their order."""

    def likeness(column: int) -> tuple[bool, int, int]:
        cells = {_cell(row, column) for row in rows[:_ROWS_LOOKED_AT]} - {""}
        title = heading(_cell(header, column))
        rank = _IMAGE_COLUMNS[::-1].index(title) + 1 if title in _IMAGE_COLUMNS else 0
        found = sum(bool(images.find(cell)[0]) for cell in cells)
        return images.has_names and any(map(has_image_suffix, cells)), rank * bool(found), found

    if len(columns) < (1 if has_label else 2):
        return None
    best = max(columns, key=likeness)
    if images.has_names:
        return best if any(likeness(best)) else first_called(header, _IMAGE_COLUMNS)
    # A column of numbers that repeat says something else about the images.
    cells = [_cell(row, best) for row in rows]
    return best if likeness(best)[1] or (likeness(best)[2] and len(set(cells)) == len(cells)) else None


def count_unnamed(path: Path, images: Matcher) -> int:
    """Return the number of images, if labels may go by their order, which only an array makes plain."""
    if images.has_names:
        raise UserError(
            f"{path} does not name the images, such as {images.names[0]!r}. "
            "Give a table of two columns, under the header image,label."
        )
    return len(images.names)


def _is_comment(row: list[str], images: Matcher) -> bool:
    return row[0].startswith("# ") and not images.find(row[0])[0]


def _cell(row: list[str], column: int) -> str:
    return row[column] if column < len(row) else ""
