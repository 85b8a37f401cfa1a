"""Reading files as people save them, and writing files so that a crash never tears one."""

import contextlib
import hashlib
import io
import json
import os
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import msgspec

from ganforge.errors import UserError, os_errors

T = TypeVar("T")
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


def expanded(path: str | Path) -> Path:
    """A user's path with `~` as the home folder. `Path.expanduser` would raise on one called `~photos`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def cache_dir() -> Path:
    """Where decoded images and downloaded weights are kept. Deleting it loses nothing."""
    if chosen := os.environ.get("GANFORGE_CACHE"):
        return expanded(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ganforge"


def _read_bytes(path: Path, max_bytes: int) -> bytes:
    with os_errors(f"read {path}"), path.open("rb") as file:
        if (size := os.fstat(file.fileno()).st_size) <= max_bytes:
            return file.read(size or max_bytes)  # A pipe has no size.
    raise UserError(f"{path} is over the limit of {max_bytes / 2**20:g} MiB for this kind of file.")


def read_text(path: Path, max_bytes: int = 2**20) -> str:
    """Read a user's UTF-8, UTF-16, UTF-32 or Windows-1252 file, with `\\n` line ends."""
    import chardet

    raw = _read_bytes(path, max_bytes)
    try:
        found = chardet.detect(raw, include_encodings=_ENCODINGS, max_bytes=max_bytes)
        return io.TextIOWrapper(io.BytesIO(raw), found["encoding"] or "utf-8").read()
    except UnicodeError as error:
        raise UserError(f"{path} is not a text file. Save it as UTF-8.") from error


def read_json(path: Path, max_bytes: int = 2**20, own: bool = False) -> Any:
    """Read a user's JSON file, or one of ganforge's `own`, which are UTF-8."""
    try:
        return json.loads(
            _read_bytes(path, max_bytes).decode("utf-8-sig") if own else read_text(path, max_bytes)
        )
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON{' in UTF-8' * own}: {error}.") from error


def validated(content: Any, record: type[T], source: Path | str) -> T:
    """Convert stored content to a typed record, or say which of its entries is wrong."""
    try:
        return msgspec.convert(content, record)
    except msgspec.ValidationError as error:
        raise UserError(f"{source} is damaged: {error}.") from error


def digest(value: Any) -> str:
    """Return a short, stable name for JSON-like content."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path`, flush to disk, then rename: `path` is always the old file or the new."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with os_errors(f"write {path}", "Any earlier version of it is whole."):
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def new_folder(parent: Path, names: Iterable[str]) -> Path:
    """Make a folder of the first of some endless `names` that is free. No other process gets the same."""
    with os_errors(f"make a folder in {parent}", "Check --log_dir."):
        parent.mkdir(parents=True, exist_ok=True)
        for name in names:
            with contextlib.suppress(FileExistsError):
                (parent / name).mkdir()
                break
    return parent / name


def write_bytes(path: Path, content: bytes | bytearray | memoryview) -> None:
    with atomic_write(path) as file:
        file.write(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="backslashreplace"))


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def check_format_version(found: Any, newest: int, source: Path | str) -> None:
    """Refuse a file from a later release, whose meaning this one cannot know."""
    if not isinstance(found, int) or isinstance(found, bool) or found < 1:
        raise UserError(f"{source} has format_version {found!r}; expected a whole number from 1.")
    if found > newest:
        raise UserError(
            f"{source} has format_version {found}, and this release reads up to {newest}. Upgrade ganforge."
        )
