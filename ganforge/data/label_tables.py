"""Reads `--labels FILE`: finds the column of images and the column of classes, and pairs them up."""

import re
from collections.abc import Callable
from pathlib import Path

from ganforge.data.array_labels import array_labels
from ganforge.data.arrays import load_npy
from ganforge.data.label_files import Rows, read_rows
from ganforge.data.labels import LABEL_COLUMNS, Labels, class_name, heading, listed
from ganforge.data.listing import some_of
from ganforge.data.matching import Matcher, has_image_suffix
from ganforge.errors import UserError

# The earliest that a table has is used.
_IMAGE_COLUMNS = (
    *("filepath", "imagepath", "path", "filename", "file", "imagefile", "imagename", "image", "img"),
    *("imageid", "id", "name", "index", "row"),
)
_ROWS_BEFORE_HEADER = 20
_ROWS_LOOKED_AT = 2000


def open_labels(path: Path) -> Callable[[Matcher], Labels]:
    """Read the file now, so that it fails before images are decoded, and return what pairs it with them."""
    if path.suffix.lower() == ".npy":
        array = load_npy(path)
        return lambda images: array_labels(str(path), array, _count_unnamed(path, images))
    rows = read_rows(path)
    return lambda images: _from_table(path, rows, images)


def _from_table(path: Path, rows: Rows, images: Matcher) -> Labels:
    header, body = _split_header(rows, images)
    filled = [row for row in body if any(row) and not _is_comment(row, images)]
    used = sorted({column for row in filled for column, cell in enumerate(row) if cell})
    if not used:
        raise UserError(f"{path} holds no labels, only a header.")
    if header and (long := next((row for row in filled if any(row[len(header) :])), None)):
        raise UserError(
            f"In {path}, the row {some_of(long, 5)} has more cells than the header. "
            "Put a name that has a comma in double quotes."
        )

    label = _called(header, LABEL_COLUMNS)
    image = _image_column(header, filled, [column for column in used if column != label], images)
    if label is None:
        # A column with no heading, or with a heading for images, numbers or names them a second time.
        rest = [
            c for c in used if c != image and not (header and heading(header[c]) in ("", *_IMAGE_COLUMNS))
        ]
        if len(rest) != 1:
            raise UserError(
                f"Cannot tell which column of {path} holds the classes "
                f"(it has {some_of(header or filled[0], 8)}). Call that one label."
            )
        label = rest[0]
    origin = f"the column {header[label]!r} of {path}" if header and len(used) > 2 else str(path)

    def class_in(row: list[str]) -> str | None:
        if re.fullmatch(r"\[.*,.*\]", cell := _cell(row, label)):
            raise UserError(f"There is a label {cell[:60]} in {origin}. An image has one class.")
        return None if (name := class_name(cell, origin)) == "-1" else name

    if image is not None:
        return images.labels(origin, ((_cell(row, image) or '""', class_in(row)) for row in filled))
    total = _count_unnamed(path, images)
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
    return listed(origin, values, total)


def _split_header(rows: Rows, images: Matcher) -> tuple[list[str], Rows]:
    """Return the headings, if there are any, and the rows below. A title may stand above them."""

    def is_data(row: list[str]) -> bool:
        # The heading "image" does not stand for a file called image.png.
        cells = [cell for cell in row if cell and heading(cell) not in (*LABEL_COLUMNS, *_IMAGE_COLUMNS)]
        return any(has_image_suffix(cell) or images.find(cell)[0] for cell in cells)

    def likeness(number: int) -> tuple[int, int, int]:
        row = rows[number]
        known = sum(_called(row, names) is not None for names in (LABEL_COLUMNS, _IMAGE_COLUMNS))
        return known, sum(map(bool, row)), number

    top = rows[:_ROWS_BEFORE_HEADER]
    first = next((number for number, row in enumerate(top) if is_data(row)), None)
    known, width, number = max(map(likeness, range(len(top) if first is None else first)), default=(0, 0, 0))
    if known or (first and width > 1):
        return rows[number], [row for row in rows[number + 1 :] if row != rows[number]]
    is_wide = first is not None and sum(map(bool, rows[first])) > 1
    return [], rows[first:] if is_wide else rows


def _image_column(header: list[str], rows: Rows, columns: list[int], images: Matcher) -> int | None:
    """Return the column that names the images, or None if the rows can only go by their order."""

    def likeness(column: int) -> tuple[bool, int, int]:
        cells = {_cell(row, column) for row in rows[:_ROWS_LOOKED_AT]} - {""}
        title = heading(_cell(header, column))
        rank = _IMAGE_COLUMNS[::-1].index(title) + 1 if title in _IMAGE_COLUMNS else 0
        found = sum(bool(images.find(cell)[0]) for cell in cells)
        return images.has_names and any(map(has_image_suffix, cells)), rank * bool(found), found

    if len(columns) < (1 if _called(header, LABEL_COLUMNS) is not None else 2):
        return None
    best = max(columns, key=likeness)
    if images.has_names:
        return best if any(likeness(best)) else _called(header, _IMAGE_COLUMNS)
    # A column of numbers that repeat says something else about the images.
    cells = [_cell(row, best) for row in rows]
    return best if likeness(best)[1] or (likeness(best)[2] and len(set(cells)) == len(cells)) else None


def _count_unnamed(path: Path, images: Matcher) -> int:
    """Return the number of images, if labels may go by their order, which only an array makes plain."""
    if images.has_names:
        raise UserError(
            f"{path} does not name the images, such as {images.names[0]!r}. "
            "Give a table of two columns, under the header image,label."
        )
    return len(images.names)


def _is_comment(row: list[str], images: Matcher) -> bool:
    return row[0].startswith("# ") and not images.find(row[0])[0]


def _called(header: list[str], names: tuple[str, ...]) -> int | None:
    headings = list(map(heading, header))
    return next((headings.index(name) for name in names if name in headings), None)


def _cell(row: list[str], column: int) -> str:
    return row[column] if column < len(row) else ""
