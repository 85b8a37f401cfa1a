"""`ganforge status`: what ran under a folder, its state, its best model, and the command that continues it.

It writes nothing, and opens no checkpoint and no database.
"""

import contextlib
import dataclasses
import datetime
import os
import shlex
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ganforge.config.durations import seconds_in
from ganforge.config.option import Values
from ganforge.config.record import as_command, program
from ganforge.config.yaml_text import parse_mapping
from ganforge.errors import UserError
from ganforge.files import expanded, read_text, validated
from ganforge.ranking.cells import describe_scores, visible
from ganforge.ranking.gathering import gather
from ganforge.storage.best_model import read_best_model
from ganforge.storage.launches import FILE_NAME, LOCKS, LaunchRecord, any_held, read_launch
from ganforge.storage.results import Result

# What shows the kind of a folder that has no record, as those of earlier releases have none.
_SIGNS = {
    "train": ("Model/checkpoint*.pth", "metrics.jsonl"),
    "compare": ("unranked.json", "runs/seed*_*/*/config.yaml"),
    "search": ("study.db", "best_model.json", "finals/*_seed*_*"),
}
# What each writes last.
_LAST_FILES = {"train": "result.json", "compare": "unranked.json", "search": "best_arch.json"}
_COMMAND_LABELS = {"finished": "go further", "diverged": "try lower rates", "failed": "try again"}


@dataclasses.dataclass
class FolderStatus:
    """Describes one run, search or comparison. `kind` is its command, and `note` says what went wrong."""

    run_dir: str
    kind: str
    state: str = "stopped"
    checkpoint: str | None = None
    score: str | None = None
    command: str | None = None
    note: str = ""
    # When its files last changed, in local time.
    updated: str = ""

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


def status(dirs: Sequence[str] = ()) -> list[FolderStatus]:
    """Describe everything that ran under `dirs` (default: logs), the most recent last."""
    seen: set[str] = set()
    found = []
    for place in map(expanded, dirs or ["logs"]):
        if dirs and not place.is_dir():
            raise UserError(f"{place} is no folder. Name one that holds runs, searches or comparisons.")
        found += [_entry(folder, kind) for folder, kind in _folders(place.absolute(), seen)]
    return sorted(found, key=lambda entry: (entry.updated, entry.run_dir))


def describe(entries: Sequence[FolderStatus]) -> str:
    parts = []
    for entry in entries:
        lines = {"note": entry.note, "best model": entry.checkpoint, "score": entry.score}
        if entry.state != "running":
            lines[_COMMAND_LABELS.get(entry.state, "continue")] = entry.command
        title = f"{entry.run_dir}: {entry.kind}, {entry.state} ({entry.updated})"
        shown = [title, *(f"  {label}: {text}" for label, text in lines.items() if text)]
        parts.append("\n".join(map(visible, shown)))
    return "\n\n".join(parts) or "Nothing has run here. If you gave --log_dir, name that folder."


def _folders(folder: Path, seen: set[str], in_study: bool = False) -> Iterator[tuple[Path, str]]:
    """Yield each folder of work with its likely kind. In a study, only what a user launched counts."""
    if (real := os.path.realpath(folder)) in seen:
        return
    seen.add(real)
    with contextlib.suppress(OSError):
        kinds = [kind for kind, signs in _SIGNS.items() if any(any(folder.glob(sign)) for sign in signs)]
        if (has_record := (folder / FILE_NAME).is_file()) or (kinds and not in_study):
            yield folder, next(iter(kinds), "train")
        if "train" not in kinds:
            for inner in sorted(folder.glob("[!.]*/")):
                yield from _folders(inner, seen, in_study or has_record or bool(kinds))


def _entry(folder: Path, kind: str) -> FolderStatus:
    """Find out what can be, so that a damaged file costs no more than what it held."""
    entry, record = FolderStatus(str(folder), kind), None
    with _noting(entry):
        changed = max(path.lstat().st_mtime for path in folder.glob("[!.]*"))
        entry.updated = f"{datetime.datetime.fromtimestamp(changed):%Y-%m-%d %H:%M}"
        entry.state = _state_by_files(folder, kind)
        if (folder / FILE_NAME).is_file():
            record = read_launch(folder)
            entry.kind, entry.state, entry.note = record.kind, record.state, record.message
    if any_held([folder / ".lock", *folder.glob(LOCKS if record else ".locks/*")]):
        entry.state = "running"
    if entry.kind == "train":
        with _noting(entry):
            _describe_model(entry, folder, record.best if record else "")
        with _noting(entry):
            entry.command = _run_command(folder, entry.state, record)
        return entry
    with _noting(entry):
        if best := _best_run(folder):
            _describe_model(entry, best)
    if record is None:
        _note(entry, "Its command was not stored. Giving that command again continues it.")
    elif entry.state != "diverged":  # Other rates make another study.
        with _noting(entry):
            further = _doubled(record.length) if entry.state == "finished" else {}
            entry.command = _in_shell(
                folder, record, {"log_dir": folder.parent, "exp_name": folder.name} | further
            )
        if record.needs_password:
            _note(entry, "The command leaves out the database's password. Set PGPASSWORD to it.")
    return entry


def _note(entry: FolderStatus, sentence: str) -> None:
    entry.note = f"{entry.note} {sentence}".strip()


@contextlib.contextmanager
def _noting(entry: FolderStatus) -> Iterator[None]:
    try:
        yield
    except (UserError, OSError, ValueError) as error:
        _note(entry, str(error))


def _state_by_files(folder: Path, kind: str) -> str:
    """Tell the state of a folder that has no record."""
    with contextlib.suppress(OSError), (folder / "Log" / "train.log").open("rb") as log:
        log.seek(max(log.seek(0, os.SEEK_END) - 4096, 0))
        if b"The last good checkpoint is" in log.read().rstrip().rpartition(b"\n")[2]:
            return "diverged"
    return "finished" if (folder / _LAST_FILES[kind]).is_file() else "stopped"


def _whole_saves(run: Path) -> list[Path]:
    """List a run's checkpoints that are not cut short: the best, the latest, then any others."""
    usual = [run / "Model" / name for name in ("checkpoint_best.pth", "checkpoint.pth")]
    others = sorted(run.glob("Model/checkpoint*.pth"), reverse=True)
    return [path for path in dict.fromkeys([*usual, *others]) if zipfile.is_zipfile(path)]


def _describe_model(entry: FolderStatus, run: Path, best_so_far: str = "") -> None:
    if not (saves := _whole_saves(run)):
        return
    entry.checkpoint = str(saves[0])
    if saves[0].name == "checkpoint_best.pth":
        entry.score = best_so_far or None
    # A run deletes its result when a better checkpoint replaces the one that was scored.
    if (path := run / "result.json").is_file():
        result = Result.read(path)
        if run / str(result.checkpoint) == saves[0]:
            entry.score = describe_scores(result) or None


def _best_run(study: Path) -> Path | None:
    """Return the run whose model a search handed over, or else the one that leads the leaderboard."""
    if checkpoint := read_best_model(study):
        return checkpoint.parent.parent
    found = (row.best.checkpoint for table in gather([study])[:1] for row in table.rows)
    return next((Path(checkpoint).parent.parent for checkpoint in found if checkpoint), None)


@dataclasses.dataclass(frozen=True)
class _StoredRun:
    """Holds what a run's next command depends on, from its `config.yaml`."""

    data_path: str
    g_lr: float
    d_lr: float
    max_epoch: int
    max_iter: int | None = None
    time_budget: str | None = None


def _run_command(run: Path, state: str, record: LaunchRecord | None) -> str:
    """Return the line that resumes a run: twice as long if it finished, at half the rates if it diverged."""
    if not _whole_saves(run):
        raise UserError("It has no whole checkpoint to go on from.")
    stored = validated(parse_mapping(read_text(path := run / "config.yaml")), _StoredRun, path)
    flags: Values = {"load_path": run}
    if state == "diverged":
        flags |= {"g_lr": stored.g_lr / 2, "d_lr": stored.d_lr / 2}
    elif state == "finished":
        length = {"time_budget": stored.time_budget, "max_iter": stored.max_iter}
        flags |= _doubled(length) or {"max_epoch": 2 * stored.max_epoch}
    if record is None:  # It was probably started where its data's path leads to something.
        home = next((each for each in run.parents if (each / stored.data_path).exists()), run.parent)
        record = LaunchRecord("train", [], str(home), str(run))
    return _in_shell(run, record, flags)


def _doubled(length: Values) -> Values:
    doubled: Values = {name: 2 * value for name, value in length.items() if isinstance(value, int | float)}
    if budget := length.get("time_budget"):
        seconds = 2 * seconds_in(str(budget), "--time_budget")
        doubled["time_budget"] = f"{seconds:.10g}s" if seconds % 60 else f"{seconds / 60:.0f}m"
    return doubled


def _in_shell(folder: Path, record: LaunchRecord, flags: Values) -> str:
    """Return the recorded command with `flags` in place of its own, as a line that works in any folder."""
    command = as_command([*program(), record.kind, *_without_flags(record.words, flags)], flags)
    home, inside = Path(record.working_dir), Path(record.folder).parts
    if not home.is_dir() and folder.parts[-len(inside) :] == inside:  # The whole project has moved.
        home = Path(*folder.parts[: -len(inside)]).absolute()
    return f"cd {shlex.quote(str(home))} && {command}" if home.is_dir() else command


def _without_flags(words: Sequence[str], flags: Values) -> list[str]:
    """Leave out each of `flags` with its one value."""
    names = {f"--{name}" for name in flags}
    return [word for before, word in zip(["", *words], words, strict=False) if not names & {before, word}]
