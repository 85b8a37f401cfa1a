"""Marks a file with the command that wrote it, each format in its own way, and reads the mark back."""

import contextlib
import hashlib
import json
import os
import re
import struct
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image, PngImagePlugin

from ganforge.files import sha256_of, write_bytes

GRID = "grid"
# How far from either end of a file its mark may lie.
_REACH = 4096
_MOST_BYTES_READ = 2**28
_COMMENTS = {
    **dict.fromkeys((".html", ".htm", ".svg"), "<!-- {} -->"),
    **dict.fromkeys((".tex", ".pdf"), "% {}"),
    ".md": "[//]: # ({})",
}
# A .npy header may hold nothing more than its three keys, but it may be padded. NumPy's are 128 bytes long.
_NPY_HEADER_BYTES = {"sample": 704, "project": 832}
_NPY_MAGIC = b"\x93NUMPY\x01\x00"


def mark(command: str) -> str:
    """Return the text for the metadata of a GIF, WebP, MP4, ONNX or `.pt2` file."""
    return f"Written by ganforge {command}."


def png_mark(command: str, source: str = GRID, label: str | None = None) -> PngImagePlugin.PngInfo:
    """Return a PNG's text chunks. A single image has a `source`, which names the model that drew it."""
    chunks = PngImagePlugin.PngInfo()
    chunks.add_text("Software", f"ganforge {command}")
    chunks.add_text("Title" if source == GRID else "Source", source)
    if label is not None:
        chunks.add_text("Class", label.encode(errors="backslashreplace").decode())
    return chunks


def png_text(path: Path) -> dict[Any, Any]:
    """Return the text chunks of a PNG that ganforge wrote, and none for any other file."""
    unreadable = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)
    if os.path.isfile(path):  # noqa: PTH113
        with contextlib.suppress(*unreadable), Image.open(path, formats=["PNG"]) as picture:
            if re.fullmatch(r"ganforge \w+", str(picture.info.get("Software"))):
                return picture.info
    return {}


def npy_header(command: str, shape: Sequence[int]) -> bytes:
    """Return the header of a float32 `.npy`, whose length is the mark."""
    length = _NPY_HEADER_BYTES[command] - len(_NPY_MAGIC) - 2
    keys = repr({"descr": "<f4", "fortran_order": False, "shape": tuple(shape)})
    return _NPY_MAGIC + struct.pack("<H", length) + f"{keys:<{length - 1}}\n".encode()


def with_checksum(content: bytes, suffix: str, command: str) -> bytes:
    """Add its checksum to a document, so that an edited one counts as the user's.

    Most formats take it in a last comment. A CSV file gets a column, and JSON a line of spaces and tabs.
    """
    checksum = hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:16]
    if suffix == ".csv":
        header, *rows = content.splitlines()
        return b"".join([header, b",checksum\r\n", *(row + f",sha:{checksum}\r\n".encode() for row in rows)])
    if suffix == ".json":
        return content + f"\n{int(checksum, 16):064b}\n".translate(str.maketrans("01", " \t")).encode()
    return content + f"\n{_COMMENTS[suffix].format(f'{mark(command)} {checksum}')}\n".encode()


def write_checksummed_json(path: Path, value: Any) -> None:
    write_bytes(path, with_checksum(json.dumps(value, indent=2, allow_nan=False).encode(), ".json", ""))


def written_by(path: Path) -> str | None:
    """Return the command that wrote this file, or None if it is someone else's."""
    if not os.path.isfile(path):  # noqa: PTH113
        return None
    with contextlib.suppress(OSError, ValueError, RecursionError, zipfile.BadZipFile):
        return _writer(path, path.suffix.lower()) or ("export" if _is_as_exported(path) else None)
    return None


def _writer(path: Path, suffix: str) -> str | None:
    if suffix in (*_COMMENTS, ".csv", ".json"):
        whole = _start(path).replace(b"\r\n", b"\n")
        content, _, comment = whole.removesuffix(b"\n").rpartition(b"\n")
        command = _named_in(comment)
        if suffix == ".csv":
            content, command = re.sub(rb",[^,\n]*\n", b"\n", whole), "leaderboard"
        elif suffix == ".json":
            command = _writer_of_json(json.loads(whole))
        is_intact = command and with_checksum(content, suffix, command).replace(b"\r\n", b"\n") == whole
        return command if is_intact else None
    match suffix:
        case ".png":
            return png_text(path).get("Software", "").removeprefix("ganforge ") or None
        case ".gif" | ".webp" | ".mp4" | ".onnx" | ".pt2":
            with path.open("rb") as file:
                head = file.read(_REACH)
                file.seek(max(path.stat().st_size - _REACH, 0))
                return _named_in(head + file.read())
        case ".npy":
            start = _start(path, len(_NPY_MAGIC) + 2)
            return next((each for each in _NPY_HEADER_BYTES if npy_header(each, ())[:10] == start), None)
        case ".npz":  # Other tools read every entry, so it has no mark and is known by its layout.
            with zipfile.ZipFile(path) as archive:
                arrays = {name.removesuffix(".npy") for name in archive.namelist()} - {"features"}
            return "stats" if arrays == {"format_version", "mu", "sigma", "provenance"} else None
    return None


def _writer_of_json(content: Any) -> str | None:
    match content:
        case {"format_version": _, "design": _, "evaluation": True}:
            return "eval"
        case {"library": "ganforge", "sha256": dict()}:
            return "export"
        case [{"protocol": _, "rows": _}, *_]:
            return "leaderboard"
        case [{"photo": _, "picture": _, "error": _}, *_]:
            return "project"
    return None


def _is_as_exported(path: Path) -> bool:
    """Say whether a shared folder's `config.json` lists the file, with the checksum that it has now."""
    match json.loads(_start(path.with_name("config.json"))):
        case {"library": "ganforge", "sha256": dict(checksums)} if path.name in checksums:
            return sha256_of(path) == checksums[path.name]
    return False


def _named_in(text: bytes) -> str | None:
    return found[1].decode() if (found := re.search(rb"Written by ganforge ([a-z]+)\.", text)) else None


def _start(path: Path, count: int = _MOST_BYTES_READ) -> bytes:
    with path.open("rb") as file:
        return file.read(min(count, path.stat().st_size))
