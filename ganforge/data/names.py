"""Sorts the names of files, and lists them in messages."""

import re
import unicodedata
from collections.abc import Iterable, Sequence


def in_order(names: Iterable[str]) -> list[str]:
    # macOS stores accents apart from their letters, which would change the order.
    return sorted(names, key=lambda name: (unicodedata.normalize("NFC", name), name))


def in_natural_order(names: Iterable[str]) -> list[str]:
    """Sort shards as they were written, with 2 before 10, which is the order of their labels."""
    return sorted(in_order(names), key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(20), name))


def sample_key(name: str) -> str:
    """Return a file's WebDataset key, which ends at the first dot of its own name."""
    folder, slash, file = name.rpartition("/")
    return folder + slash + file.partition(".")[0]


def left_out(names: Sequence[str], reason: str = "not images") -> tuple[str, ...]:
    return (f"left out, as {reason}: {some_of(names)}",) if names else ()


def some_of(names: Sequence[str], most: int = 3) -> str:
    shown = ", ".join(map(printable, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def printable(name: str) -> str:
    """Escape the control characters and undecodable bytes in a file's name."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in name)
