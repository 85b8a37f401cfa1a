"""Turns the table that `--labels` names into rows of cells, from CSV, JSON or JSON Lines."""

import csv
import io
import json
import re
from pathlib import Path
from typing import Any

from ganforge.data.labels.matching import has_image_suffix
from ganforge.data.labels.raw import class_name
from ganforge.errors import UserError
from ganforge.file_kinds import IMAGE_SUFFIXES
from ganforge.files import read_text

Rows = list[list[str]]

MAX_FILE_BYTES = 256 * 2**20
_SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_LINES_LOOKED_AT = 200
_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*([{\["]|-?\d+\s*,))')
_NUMBER = re.compile(r"[-+]?\d[\d.,e+-]*")
_NUMBERS = re.compile(rf"\s*{_NUMBER.pattern}( +{_NUMBER.pattern})+\s*")
_NAME_THEN_LABEL = re.compile(rf"(.*?(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))}))\s+(.*)", re.I)


def read_rows(path: Path) -> Rows:
    if path.suffix.lower() in _SPREADSHEETS:
        raise UserError(f"{path} is a spreadsheet's own format. Save the sheet as CSV, and name that file.")
    text = read_text(path, MAX_FILE_BYTES)
    is_json = path.suffix.lower() in (".json", ".jsonl") or _JSON_START.match(text)
    rows = _from_json(_parsed(text, path), path) if is_json else _from_csv(text, path)
    if not any(map(any, rows)):
        raise UserError(f"{path} holds no labels. Write a line for each image, such as: cat1.jpg,cat")
    return rows


def _from_csv(text: str, path: Path) -> Rows:
    text = re.sub(r"\Asep=.\n", "", text)  # Excel's hint.
    sample = [line for line in text.split("\n", _LINES_LOOKED_AT)[:_LINES_LOOKED_AT] if line.strip()]

    def lines_split_by(delimiter: str) -> int:
        return sum(delimiter in re.sub(r'"[^"]*"', "", line) for line in sample)

    # Of equals the comma comes last, because names and decimal numbers have commas of their own.
    delimiter = max("\t;|,", key=lines_split_by)
    spaced = sum(bool(_NAME_THEN_LABEL.match(line) or _NUMBERS.fullmatch(line)) for line in sample)
    if 2 * lines_split_by(delimiter) <= len(sample) < 2 * spaced:
        return _split_at_spaces([line.strip() for line in text.split("\n")])
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        return [[cell.strip() for cell in row] for row in reader]
    except csv.Error as error:
        raise UserError(f"{path} has a quote that is not closed before line {reader.line_num}.") from error


def _split_at_spaces(lines: list[str]) -> Rows:
    """Split lines such as `0001.jpg polar bear`. What follows a name is one cell, unless it is a table."""
    matches = [_NAME_THEN_LABEL.match(line) for line in lines]
    words = [match[2].split() for match in matches if match]
    widths = set(map(len, words))
    with_numbers = sum(len(row) > 1 and any(map(_NUMBER.fullmatch, row)) for row in words)
    has_headings = matches and not matches[0] and len(lines[0].split()) - 1 == min(widths, default=0) > 1
    is_table = len(widths) == 1 or 2 * with_numbers > len(words) or has_headings
    return [
        ([match[1], *match[2].split()] if is_table else list(match.groups())) if match else line.split()
        for line, match in zip(lines, matches, strict=True)
    ]


def _parsed(text: str, path: Path) -> Any:
    """Parse one JSON value, or one on each line."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found = dict(pairs)
        if repeated := [key for key, value in pairs if found[key] is not value and found[key] != value]:
            raise UserError(f"{path} gives {repeated[0]!r} twice, with different values. Remove one.")
        return found

    decoder, values, place = json.JSONDecoder(object_pairs_hook=without_repeats), [], 0
    try:
        while start := re.compile(r"\S").search(text, place):
            value, place = decoder.raw_decode(text, start.start())
            values.append(value)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from error
    return values[0] if len(values) == 1 else values


def _from_json(content: Any, path: Path) -> Rows:
    def label(value: Any) -> str:
        return class_name(value, str(path)) or ""

    def cell(value: Any) -> str:
        # A column that is not the label may hold anything, so only lists are looked at later.
        return value.strip() if isinstance(value, str) else _plain(value)

    if isinstance(content, dict):
        inner = [value for key, value in content.items() if key.lower() in ("labels", "data")]
        if len(inner) == 1 and (len(content) == 1 or _is_table(inner[0])):
            return _from_json(inner[0] or [], path)
        values = list(content.values())
        if any(map(has_image_suffix, content)) or not all(isinstance(v, list | dict) for v in values):
            if all(isinstance(value, dict) for value in values):
                return _from_json([{**value, "image": name} for name, value in content.items()], path)
            return [["image", "label"], *([name, label(value)] for name, value in content.items())]
        # pandas writes each column as an object.
        columns = [list(map(cell, v.values() if isinstance(v, dict) else v)) for v in values]
        if all(has_image_suffix(name) for column in columns for name in column):
            listed = zip(content, columns, strict=True)
            return [["image", "label"], *([name, key] for key, column in listed for name in column)]
        if len(set(map(len, columns))) == 1:
            return [list(content), *map(list, zip(*columns, strict=True))]
    elif isinstance(content, list):
        if all(isinstance(entry, dict) for entry in content):
            keys = list(dict.fromkeys(key for entry in content for key in entry))
            return [keys, *([cell(entry.get(key)) for key in keys] for entry in content)]
        if all(isinstance(entry, list) for entry in content):
            return [list(map(cell, entry)) for entry in content]
        return [["label"], *([label(entry)] for entry in content)]
    raise UserError(
        f'Cannot find the labels in {path}. Write them as {{"cat1.jpg": "cat", "dog1.jpg": "dog"}}.'
    )


def _is_table(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(has_image_suffix, value))
    return isinstance(value, list) and all(isinstance(entry, list | dict) for entry in value)


def _plain(value: Any) -> str:
    """Write a JSON value that is not text as a CSV file would have it."""
    if isinstance(value, list) and len(value) <= 1:
        value = value[0] if value else None
    return "" if value is None else str(value)
