"""Keeps `launch.json`, which says how the work in a folder was started and how it ended.

A launch that is killed cannot say so. Only its lock, which goes with its process, shows that it is running.
"""

import contextlib
import dataclasses
import re
import shlex
import sys
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import filelock

from ganforge.config.record import as_command
from ganforge.errors import Diverged, Interrupted, UserError
from ganforge.files import check_format_version, read_json, validated, write_json

FILE_NAME = "launch.json"
FORMAT_VERSION = 1
LOCKS = ".locks/launch-*"
_PASSWORDS = re.compile(r"(://[^:/]*):.*(?=@)|(?<=[?&])\w*password=[^&]*&?", re.DOTALL)


@dataclasses.dataclass(frozen=True)
class LaunchRecord:
    """Describes the newest launch in a folder. Until it has ended, its `state` is what a kill would leave."""

    # The command, such as `search`, and its words, as they would be typed in `working_dir`.
    kind: str
    words: list[str]
    working_dir: str
    # Where the folder was, from `working_dir`, so that a project that moves can be found again.
    folder: str
    # The settings that end the work, such as `time_budget`. Raising them takes finished work further.
    length: dict[str, Any] = dataclasses.field(default_factory=dict)
    state: Literal["stopped", "finished", "diverged", "failed"] = "stopped"
    message: str = ""
    needs_password: bool = False
    # A run's best validation so far, in words. It has no `result.json` until it ends.
    best: str = ""
    format_version: int = FORMAT_VERSION


def _without_password(text: str) -> str:
    """Take the password out of a database's URL, and leave one that works with `PGPASSWORD`."""
    return _PASSWORDS.sub(lambda found: found[1] or "", text)


@contextlib.contextmanager
def recorded(
    folder: Path, command: Sequence[str], flags: Mapping[str, Any], **length: float | str | None
) -> Iterator[None]:
    """Record that `ganforge COMMAND... FLAGS` is running in `folder`, and then how it ended.

    Enter this once the folder has accepted the command, so that a refused one replaces no record.
    """
    safe = {**flags, "storage": _without_password(flags["storage"])} if flags.get("storage") else flags
    kind, *words = shlex.split(as_command(list(command), safe))
    length = {name: value for name, value in length.items() if value}
    record = LaunchRecord(kind, words, str(Path.cwd()), str(folder), length, needs_password=safe != flags)
    with contextlib.suppress(UserError):
        record = dataclasses.replace(record, best=read_launch(folder).best)
    folder = folder.absolute()
    write_json(folder / FILE_NAME, vars(record))
    # Several launches may share a search, so each has a lock of its own.
    lock = folder / LOCKS.replace("*", uuid.uuid4().hex[:8])
    try:
        with filelock.FileLock(lock):
            try:
                yield
            except Interrupted:
                raise
            except Exception as error:
                message = str(error) if isinstance(error, UserError | Diverged) else repr(error)
                state = "diverged" if isinstance(error, Diverged) else "failed"
                update_launch(folder, state=state, message=_without_password(message))
                raise
            update_launch(folder, state="finished", message="")
    finally:
        with contextlib.suppress(OSError):
            lock.unlink()


def update_launch(folder: Path, **changes: Any) -> None:
    """Change a folder's record, if it has one. Failing to must not end the work, or hide why that ended."""
    with contextlib.suppress(UserError):
        write_json(folder / FILE_NAME, vars(read_launch(folder)) | changes)


def read_launch(folder: Path) -> LaunchRecord:
    content = read_json(path := folder / FILE_NAME, own=True)
    if isinstance(content, dict):
        check_format_version(content.get("format_version"), FORMAT_VERSION, path)
    return validated(content, LaunchRecord, path)


def any_held(locks: Iterable[Path]) -> bool:
    """Say whether a process holds one of these locks. Asking `filelock` would write to the files."""
    for path in locks:
        with contextlib.suppress(OSError), path.open("rb") as file:
            try:
                _try_to_lock(file.fileno())
            except (BlockingIOError, PermissionError):
                return True
    return False


def _try_to_lock(descriptor: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
