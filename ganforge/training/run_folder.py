"""Where a run keeps its files."""

import contextlib
import dataclasses
import datetime
import re
from collections.abc import Iterator
from pathlib import Path

import filelock

from ganforge.errors import UserError
from ganforge.host import locks_outlive_holders

_TIMESTAMP = "%Y_%m_%d_%H_%M_%S"
# Long enough for the ranks of a killed job to notice and go.
_SECONDS_TO_WAIT_FOR_LOCK = 5


@dataclasses.dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def create(cls, log_dir: Path, name: str) -> "RunFolder":
        """A new `<log_dir>/<name>_<timestamp>`. Runs that start in one second take the seconds after."""
        moment = datetime.datetime.now()
        try:
            log_dir.mkdir(parents=True, exist_ok=True)
            while True:
                with contextlib.suppress(FileExistsError):
                    (path := log_dir / f"{name}_{moment:{_TIMESTAMP}}").mkdir()
                    return cls(path)
                moment += datetime.timedelta(seconds=1)
        except OSError as error:
            raise UserError(
                f"Cannot make a folder in {log_dir}: {error.strerror}. Check --log_dir."
            ) from error

    @classmethod
    def newest(cls, log_dir: Path, name: str) -> "RunFolder | None":
        """The latest run of exactly this name that has a checkpoint."""
        pattern = re.compile(re.escape(name) + r"_\d{4}(_\d\d){5}")
        runs = [cls(path) for path in sorted(log_dir.glob("*")) if pattern.fullmatch(path.name)]
        return next((run for run in reversed(runs) if run.latest.is_file()), None)

    @classmethod
    def of_latest(cls, checkpoint: Path) -> "RunFolder | None":
        """The run whose latest checkpoint this is, if it is one."""
        runs = (cls(path.parent.parent) for path in (checkpoint, checkpoint.resolve()))
        return next((run for run in runs if run.latest.is_file() and run.latest.samefile(checkpoint)), None)

    @property
    def latest(self) -> Path:
        return self.path / "Model" / "checkpoint.pth"

    @property
    def best(self) -> Path:
        return self.path / "Model" / "checkpoint_best.pth"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def result(self) -> Path:
        return self.path / "result.json"

    def snapshot(self, step: int) -> Path:
        return self.path / "Model" / f"checkpoint_{step:08d}.pth"

    def picture(self, name: str, tag: str) -> Path:
        return self.path / "Samples" / f"{name}_{tag}.png"

    def keep_snapshots(self, count: int, step: int) -> None:
        """Those of later steps than `step` were left by a run that was rolled back, and go first."""
        found = self.latest.parent.glob("checkpoint_" + "[0-9]" * 8 + ".pth")
        for old in sorted(found, key=lambda path: (path <= self.snapshot(step), path))[:-count]:
            old.unlink()

    @contextlib.contextmanager
    def claim(self) -> Iterator[None]:
        """Keep other processes out, and clear away what a killed one left half written."""
        lock = filelock.FileLock(self.path / ".lock")
        try:
            lock.acquire(timeout=_SECONDS_TO_WAIT_FOR_LOCK)
        except filelock.Timeout:
            stale = f" If none is, a killed one left its lock: delete {lock.lock_file}."
            raise UserError(
                f"Another process is training in {self.path}. Stop it first."
                + stale * locks_outlive_holders(self.path)
            ) from None
        except OSError as error:
            raise UserError(f"Cannot write in {self.path}: {error.strerror}.") from error
        try:
            for partial in self.path.rglob(".*.partial"):
                partial.unlink()
            yield
        finally:
            lock.release()
