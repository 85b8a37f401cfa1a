"""Encoded images in a column of a parquet file, as Hugging Face keeps them. pyarrow reads it."""

import contextlib
import functools
import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from PIL import Image

from ganforge.console import log
from ganforge.data.containers.limits import check_expansion, reading
from ganforge.data.decoding.opening import BadImage, Picture, check_file_size, open_bytes
from ganforge.data.finding.listing import Pictures, joined
from ganforge.data.labels.columns import (
    attribute_classes,
    column_called,
    is_attribute,
    split_column,
    usual_column,
    which_column,
)
from ganforge.data.labels.raw import Labels, listed
from ganforge.data.names import left_out, some_of
from ganforge.data.splits import choose_rows, splits_of_rows
from ganforge.errors import UserError, import_extra

_USUAL_COLUMNS = ("image", "img", "jpg", "png")
_ROWS_PER_BATCH, _LABELS_PER_BATCH = 16, 1024
_LARGE_PAGE_BYTES = 256 * 2**20


def parquet_pictures(paths: Sequence[Path], split: str | None) -> Pictures:
    """Return the images in the order of their rows. A column may say which split each is in."""
    splits = [_splits(path) for path in paths]
    source = paths[0] if len(paths) == 1 else paths[0].parent
    chosen = iter(choose_rows(source, list(itertools.chain(*splits)), split))
    kept = [list(itertools.islice(chosen, len(rows))) for rows in splits]
    found = joined(list(map(_pictures, paths, kept)))
    others = sum(rows.count(False) for rows in kept)
    phrase = left_out([f"{others:,} rows"] * bool(others), "not in the split to read (--split)")
    return found._replace(left_out=(*found.left_out, *phrase))


def _open_file(path: Path) -> Any:
    parquet = import_extra("pyarrow.parquet", "parquet", f"Reading {path}")
    # Without a buffer, pyarrow reads a whole row group at once, and that may be the whole file.
    return parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True)


def _cells(path: Path, file: Any, column: str, rows_at_once: int = _LABELS_PER_BATCH) -> Iterator[Any]:
    unpacked = 0
    for batch in file.iter_batches(rows_at_once, columns=[column], use_threads=False):
        # The index counts a value once, however many rows repeat it.
        check_expansion(path, unpacked := unpacked + batch.nbytes)
        yield from batch.column(0).to_pylist()


def _splits(path: Path) -> list[str | None]:
    with reading(path, "a parquet file"), _open_file(path) as file:
        # A row that is only claimed still costs its place in a list.
        check_expansion(path, 8 * file.metadata.num_rows)
        if (column := split_column(names := file.schema_arrow.names)) is None:
            return [None] * int(file.metadata.num_rows)
        listed_names = dict(enumerate(_class_names(file.schema_arrow).get(names[column], ())))
        cells = _cells(path, file, names[column])
        return splits_of_rows(listed_names.get(cell) if listed_names else cell for cell in cells)


def _pictures(path: Path, kept: Sequence[bool]) -> Pictures:
    arrow = import_extra("pyarrow", "parquet", f"Reading {path}")
    with reading(path, "a parquet file"), _open_file(path) as file:
        column, others = _image_column(path, file.schema_arrow, arrow.types)
        about = file.metadata
        check_expansion(path, sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups)))

    warn_once = functools.cache(lambda: _warn_of_large_pages(path, about))

    def each() -> Iterator[Picture]:
        warn_once()
        with reading(path, "a parquet file"), _open_file(path) as file:
            for cell in itertools.compress(_cells(path, file, column, _ROWS_PER_BATCH), kept):
                stored = cell if isinstance(cell, dict) else {"bytes": cell}
                yield Picture(str(stored.get("path") or ""), functools.partial(_open, stored["bytes"]))

    def labels(wanted: str | None = None) -> Labels:
        with reading(path, "a parquet file"), _open_file(path) as file:
            name, classes = _label_column(path, file.schema_arrow, wanted)
            values = list(itertools.compress(_cells(path, file, name), kept))
        origin = f"the column {name} of {path}"
        if wanted and not classes and is_attribute(name, values):
            values, classes = [int(value == 1) for value in values], attribute_classes(name)
        return listed(origin, values, sum(kept), classes)

    return Pictures(sum(kept), each, left_out=others, labels=labels, column=labels)


def _class_names(schema: Any) -> dict[str, list[str]]:
    """Return the names that Hugging Face keeps for the numbers in some columns."""
    with contextlib.suppress(KeyError, TypeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: kind["names"] for name, kind in features.items() if "names" in kind}
    return {}


def _label_column(path: Path, schema: Any, wanted: str | None) -> tuple[str, list[str]]:
    """Return the column of classes, and the names of its numbers."""
    named = _class_names(schema)
    usual = column_called(path, schema.names, wanted) if wanted else usual_column(schema.names)
    found = [name for name in named if name in schema.names] if usual is None else [schema.names[usual]]
    if len(found) != 1:
        raise which_column(path, schema.names)
    return found[0], named.get(found[0], [])


def _warn_of_large_pages(path: Path, about: Any) -> None:
    """Warn if the file's pages are large. pyarrow decompresses a page whole, and holds up to four at once.

    Only the first page of a column, its dictionary, has its size in the index.
    """
    chunks = [about.row_group(0).column(i) for i in range(about.num_columns)] if about.num_row_groups else []
    page = max(
        (c.data_page_offset - c.dictionary_page_offset for c in chunks if c.dictionary_page_offset), default=0
    )
    if page > _LARGE_PAGE_BYTES:
        log.warning(
            f"{path} was written in pages of {page >> 20:,} MiB, so reading it takes about four times "
            "that much memory. To need less, write it with smaller row groups (row_group_size=100)."
        )


def _image_column(path: Path, schema: Any, types: ModuleType) -> tuple[str, tuple[str, ...]]:
    def holds_bytes(kind: Any) -> bool:
        if types.is_struct(kind):
            return any(field.name == "bytes" and holds_bytes(field.type) for field in kind)
        return str(kind) in ("binary", "large_binary", "binary_view")

    columns = [field.name for field in schema if holds_bytes(field.type)]
    if not columns:
        raise UserError(
            f"{path} has no column of encoded images, only {some_of(schema.names, 8)}. Save rows of pixels "
            "as a .npy file; for paths or addresses, name the folder that holds the files."
        )
    usual = [name for name in _USUAL_COLUMNS if name in columns] or columns
    if len(usual) > 1:
        raise UserError(f"Cannot tell which column of {path} to read: {some_of(usual)}. Call one image.")
    return usual[0], left_out(
        [name for name in columns if name != usual[0]], f"other columns than {usual[0]}"
    )


def _open(content: bytes | None) -> Image.Image:
    if content is None:
        raise BadImage("is not stored in the file, which has at most its path")
    check_file_size(len(content))
    return open_bytes(content)
