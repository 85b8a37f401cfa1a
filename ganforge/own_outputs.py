"""Recognises what ganforge wrote, so that its own sample grids are never taken for data."""

import functools
import os
from collections.abc import Callable
from pathlib import Path

# Gives the first bytes of a file by its relative name, and None if there is no such file.
Peek = Callable[[str], bytes | None]

PEEK_BYTES = 4096
_MARKS = ("Model/checkpoint.pth", "metrics.jsonl", "study.db", "best_arch.json")
_MADE_BY_RUNS = ("Model", "Log", "Samples", "finals")


def own_outputs(source: Path | Peek) -> Callable[[str], str | None]:
    """Return a function that gives the run, search or evaluation output that a relative name is part of.

    Where the source itself is such a folder, only what ganforge puts there counts.
    """
    peek = functools.partial(_peek, source) if isinstance(source, Path) else source

    @functools.cache
    def is_run(prefix: str) -> bool:
        return any(peek(prefix + mark) is not None for mark in _MARKS)

    @functools.cache
    def run_around(folder: str) -> str | None:
        above, _, name = folder.rpartition("/")
        if above and (run := run_around(above)):
            return run
        is_own = is_run(f"{folder}/") or (not above and name in _MADE_BY_RUNS and is_run(""))
        return folder if is_own else None

    def output_of(name: str) -> str | None:
        folder, slash, file = name.rpartition("/")
        if folder and (run := run_around(folder)):
            return run
        if file in ("samples.png", "result.json"):
            return name if b'"protocol"' in (peek(f"{folder}{slash}result.json") or b"") else None
        # A check for copies that computes no score leaves no result beside its picture.
        return name if file == "memorization.png" else None

    return output_of


def _peek(folder: Path, name: str) -> bytes | None:
    # A string, because every folder of a large set is asked about and a Path costs more than the answer.
    if not os.path.isfile(f"{folder}/{name}"):  # noqa: PTH113
        return None
    try:
        with (folder / name).open("rb") as file:
            return file.read(PEEK_BYTES)
    except OSError:
        return b""
