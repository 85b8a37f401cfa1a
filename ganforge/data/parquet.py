"""Encoded images in a column of a parquet file, as Hugging Face keeps them. pyarrow reads it."""

import functools
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from PIL import Image

from ganforge.data.decode import BadImage, Picture, check_file_size, open_bytes
from ganforge.data.limits import check_expansion, reading
from ganforge.data.listing import Pictures, left_out, some_of
from ganforge.errors import UserError, import_extra

_USUAL_COLUMNS = ("image", "img", "jpg", "png")
_ROWS_PER_BATCH = 16


def parquet_pictures(path: Path) -> Pictures:
    """Return the images in the order of their rows."""
    arrow, parquet = (
        import_extra(name, "parquet", f"Reading {path}") for name in ("pyarrow", "pyarrow.parquet")
    )
    # Without a buffer, pyarrow reads a whole row group at once, and that may be the whole file.
    open_file = functools.partial(
        parquet.ParquetFile, path, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True
    )
    with reading(path, "a parquet file"), open_file() as file:
        column, others = _image_column(path, file.schema_arrow, arrow.types)
        about = file.metadata
        check_expansion(path, sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups)))

    def each() -> Iterator[Picture]:
        unpacked = 0
        with reading(path, "a parquet file"), open_file() as file:
            for batch in file.iter_batches(_ROWS_PER_BATCH, columns=[column], use_threads=False):
                # The index counts a value once, however many rows repeat it.
                check_expansion(path, unpacked := unpacked + batch.nbytes)
                for cell in batch.column(0).to_pylist():
                    stored = cell if isinstance(cell, dict) else {"bytes": cell}
                    yield Picture(str(stored.get("path") or ""), functools.partial(_open, stored["bytes"]))

    return Pictures(about.num_rows, each, left_out=others)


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
