"""Caption files: COCO's and Karpathy's JSON, Flickr token files and CSV. The content decides which."""

import csv
import io
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ganforge.data.labels.columns import first_called, heading
from ganforge.errors import UserError
from ganforge.files import read_text

MAX_FILE_BYTES = 256 * 2**20

_SPLITS = {"train": "train", "restval": "train", "val": "val", "test": "test"}
_SPLITS |= {"training": "train", "validation": "val", "valid": "val", "dev": "val", "": "train"}
# Headings, as `heading` writes them. The earliest that a file has is used.
_IMAGE_COLUMNS = ("image", "imagename", "filename", "imagepath", "imagefile", "file", "path", "imageid")
_CAPTION_COLUMNS = ("caption", "captions", "comment", "text", "sentence", "description")
_LINES_BEFORE_HEADER = 20
# A spreadsheet adds quotes, and may put another delimiter for the tab.
_FLICKR_LINE = re.compile(r'"?([^\t"]{1,1000}?)#\d+"?(?:[\s,;|](.*))?')
_NAME_ENDING = r"\.(?:jpe?g|png|webp|gif|bmp|tiff?)"


class Caption(NamedTuple):
    """Holds a caption, its image's name as the file gives it, and its split: train, val or test."""

    image: str
    text: str
    split: str = "train"


def read_captions(path: Path) -> list[Caption]:
    text = read_text(path, MAX_FILE_BYTES)
    lines = text[: 2**20].split("\n")[:_LINES_BEFORE_HEADER]
    if re.match(r'\s*(\{\s*["}]|\[\s*[{\]])', text) or path.suffix.lower() == ".json":
        captions = _from_json(text, path)
    elif header := _find_header(lines):
        captions = list(_from_table(text, header, path))
    elif any(_FLICKR_LINE.fullmatch(line.strip()) for line in lines):
        captions = list(_from_flickr(text, path))
    else:
        raise UserError(
            f"Cannot tell the format of {path}. Give COCO or Karpathy JSON, a Flickr token file "
            "(name.jpg#0, a tab, the caption), or CSV under the header image,caption."
        )
    if not captions:
        raise UserError(f"{path} holds no captions.")
    return captions


def _split(name: str, place: str) -> str:
    if (split := _SPLITS.get(name.strip().lower())) is None:
        raise UserError(f"{place} has the split {name!r:.40}. Use train, restval, val or test.")
    return split


def _from_json(text: str, path: Path) -> list[Caption]:
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(content, dict) or "images" not in content:
        raise UserError(
            f"{path} has no \"images\" list, so it is neither COCO's JSON nor Karpathy's. "
            "Give one of those, or CSV under the header image,caption."
        )
    return list((_from_coco if "annotations" in content else _from_karpathy)(content, str(path)))


def _entries(parent: dict[str, Any], key: str, place: str) -> Iterator[tuple[dict[str, Any], str]]:
    """The objects in a list, each with the words that locate it in a message."""
    entries = parent.get(key)
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise UserError(f'{place} needs "{key}" to be a list of objects.')
    return ((entry, f"{place}, {key}[{index}]") for index, entry in enumerate(entries))


def _field(entry: dict[str, Any], key: str, place: str, default: str | None = None) -> str:
    """Read an entry's field as text. Exporters write one id as 7, 7.0 or "7"."""
    value = default if entry.get(key) is None else entry[key]
    if type(value) not in (str, int, float):
        raise UserError(f'{place} needs text or a number as its "{key}".')
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value).strip()


def _from_coco(content: dict[str, Any], source: str) -> Iterator[Caption]:
    names: dict[str, str] = {}
    for image, place in _entries(content, "images", source):
        number, name = _field(image, "id", place), _field(image, "file_name", place)
        if names.setdefault(number, name) != name:
            raise UserError(f"{place} repeats the id {number!r:.40}. Give each image an id of its own.")
    for annotation, place in _entries(content, "annotations", source):
        if "caption" not in annotation:
            raise UserError(f'{place} has no "caption". COCO keeps those in its captions_*.json files.')
        number = _field(annotation, "image_id", place)
        yield Caption(names.get(number, f"image_id {number}"), _field(annotation, "caption", place, ""))


def _from_karpathy(content: dict[str, Any], source: str) -> Iterator[Caption]:
    for image, place in _entries(content, "images", source):
        sentences = _entries(image, "sentences", place)
        name = f"{_field(image, 'filepath', place, '')}/{_field(image, 'filename', place)}".lstrip("/")
        split = _split(_field(image, "split", place, ""), place)
        for sentence, inner in sentences:
            tokens = sentence.get("tokens")
            joined = " ".join(map(str, tokens)) if isinstance(tokens, list) else None
            yield Caption(name, _field(sentence, "raw", inner, joined), split)


def _from_flickr(text: str, path: Path) -> Iterator[Caption]:
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if parts := _FLICKR_LINE.fullmatch(line):
            if "\t" in (caption := (parts[2] or "").strip()):
                raise UserError(f"{path}, line {number} has more than two columns. Remove the further tab.")
            yield Caption(parts[1].strip(), caption)
        elif line.strip(',;|"') and not line.startswith("#"):
            raise UserError(f"{path}, line {number}: expected name.jpg#0, a tab and a caption: {line!r:.80}.")


class _TableHeader(NamedTuple):
    """Locates a table's headings. `line` counts from 0."""

    line: int
    delimiter: str
    headings: list[str]
    image: int
    caption: int


def _find_header(lines: list[str]) -> _TableHeader | None:
    """Find a table's headings and delimiter. A spreadsheet may have a title above them."""
    for (number, line), delimiter in itertools.product(enumerate(lines), ",;\t|"):
        cells = line[:10000].split(delimiter)
        image, caption = first_called(cells, _IMAGE_COLUMNS), first_called(cells, _CAPTION_COLUMNS)
        if image is not None and caption is not None:
            return _TableHeader(number, delimiter, list(map(heading, cells)), image, caption)
    return None


def _from_table(text: str, header: _TableHeader, path: Path) -> Iterator[Caption]:
    lines = itertools.islice(io.StringIO(text), header.line + 1, None)
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True)
    width = max(place for place, title in enumerate(header.headings, 1) if title)
    swallowed_row = re.compile(rf"\n.*{_NAME_ENDING}\"?\s*({re.escape(header.delimiter)}|$)", re.I)
    while True:
        place = f"{path}, line {header.line + reader.line_num + 2}"
        unclosed = f"{place} opens a quote that it does not close. Close it, or remove it."
        try:
            if (cells := next(reader, None)) is None:
                return
        except csv.Error as error:
            raise UserError(unclosed) from error
        if any("\n" in cell and swallowed_row.search(cell) for cell in cells):
            raise UserError(unclosed)
        cells += [""] * (width - len(cells))
        if any(map(str.strip, cells)) and list(map(heading, cells[:width])) != header.headings[:width]:
            yield _from_row(cells, header, width, place)


def _from_row(cells: list[str], header: _TableHeader, width: int, place: str) -> Caption:
    caption = cells[header.caption]
    if header.caption == width - 1:
        # People leave a last column's commas unquoted.
        caption = " ".join(cells[header.caption :])
    elif any(map(str.strip, cells[len(header.headings) :])):
        raise UserError(f"{place} has more cells than the header. Put its caption in double quotes.")
    split = cells[header.headings.index("split")] if "split" in header.headings else ""
    return Caption(re.sub(r"#\d+$", "", cells[header.image].strip()), caption.strip(), _split(split, place))
