"""Where a run keeps its files, and the rules by which none of its work is lost."""

import contextlib
import dataclasses
import datetime
import itertools
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

import filelock

from ganforge.console import log
from ganforge.errors import UserError
from ganforge.files import atomic_write, new_folder
from ganforge.host import lacks_locks
from ganforge.storage.results import Result
from ganforge.storage.saves import BEST, LATEST, Save, best_save, intact_save, newest_save, save_files

_TIMESTAMP = "%Y_%m_%d_%H_%M_%S"
# Long enough for the ranks of a killed job to notice and go.
_SECONDS_TO_WAIT_FOR_LOCK = 5


@dataclasses.dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def create(cls, log_dir: Path, name: str) -> "RunFolder":
        """A new `<log_dir>/<name>_<timestamp>`. Runs that start in one second take the seconds after."""
        now = datetime.datetime.now()
        moments = (now + datetime.timedelta(seconds=later) for later in itertools.count())
        return cls(new_folder(log_dir, (f"{name}_{moment:{_TIMESTAMP}}" for moment in moments)))

    @classmethod
    def named(cls, log_dir: Path, name: str) -> "list[RunFolder]":
        """List the runs of exactly this name, oldest first."""
        pattern = re.compile(re.escape(name) + r"_\d{4}(_\d\d){5}")
        return [cls(path) for path in sorted(log_dir.glob("*")) if pattern.fullmatch(path.name)]

    @classmethod
    def newest(cls, log_dir: Path, name: str) -> "RunFolder | None":
        """Return the latest run of exactly this name that has begun."""
        return next((run for run in reversed(cls.named(log_dir, name)) if run.has_begun), None)

    @classmethod
    def first(cls, log_dir: Path, name: str) -> "RunFolder":
        """Return the folder for a name's first run. Processes that ask at once get the same one."""
        made = cls.create(log_dir, name)
        if (oldest := cls.named(log_dir, name)[0]) != made:
            made.path.rmdir()
        return oldest

    @classmethod
    def resumed_by(cls, load_path: Path) -> "RunFolder | None":
        """Return the run that a path names by its folder, its `Model` folder or its newest checkpoint."""
        for path in (load_path, load_path.resolve()):
            for run in (cls(path), cls(path.parent), cls(path.parent.parent)):
                if not save_files(run.models):
                    continue
                if path in (run.path, run.models, run.latest):
                    return run
                if (newest := run.newest_save()) and path == newest.path:
                    return run
        return None

    @property
    def models(self) -> Path:
        return self.path / "Model"

    @property
    def latest(self) -> Path:
        return self.models / LATEST

    @property
    def previous(self) -> Path:
        return self.models / "checkpoint_previous.pth"

    @property
    def best(self) -> Path:
        return self.models / BEST

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def result(self) -> Path:
        return self.path / "result.json"

    def snapshot(self, step: int) -> Path:
        return self.models / f"checkpoint_{step:08d}.pth"

    def picture(self, name: str, tag: str) -> Path:
        return self.path / "Samples" / f"{name}_{tag}.png"

    @property
    def began(self) -> str:
        """Return the timestamp that ends the folder's name."""
        return self.path.name[-len("2000_01_01_00_00_00") :]

    @property
    def has_begun(self) -> bool:
        return bool(save_files(self.models) or (self.metrics.is_file() and self.metrics.stat().st_size))

    def newest_save(self) -> Save | None:
        return newest_save(self.models)

    def finished(self) -> Result | None:
        """Return the run's result, if that is of its newest step and the checkpoints behind it are whole."""
        latest, best = intact_save(self.latest), intact_save(self.best)
        with contextlib.suppress(UserError):
            result = Result.read(self.result)
            if latest and best and latest.step == (result.train_steps or latest.step):
                return result if best.step == (result.step or best.step) else None
        return None

    @contextlib.contextmanager
    def claim(self) -> Iterator[None]:
        """Keep other processes out, and mend what a kill or a damaged file has left."""
        lock = filelock.FileLock(self.path / ".lock")
        try:
            lock.acquire(timeout=_SECONDS_TO_WAIT_FOR_LOCK)
        except filelock.Timeout:
            stale = f" If none is, a killed one left its lock: delete {lock.lock_file}."
            raise UserError(
                f"Another process is training in {self.path}. Stop it first." + stale * lacks_locks(self.path)
            ) from None
        except OSError as error:
            problem = "Cannot lock files" if lacks_locks(self.path) else "Cannot write"
            raise UserError(f"{problem} in {self.path}: {error.strerror}. Use another disk.") from error
        try:
            for partial in self.path.rglob(".*.partial"):
                partial.unlink()
            self._restore(self.latest, self.newest_save())
            self._restore(self.best, best_save(self.models))
            yield
        finally:
            lock.release()

    def _restore(self, target: Path, save: Save | None) -> None:
        """Copy a whole save to `target`. A file that lies there is kept, in case only the reading failed."""
        if save is None or save.path == target:
            return
        log.warning(f"{target} is missing or damaged. {save.path.name}, of step {save.step:,}, replaces it.")
        with contextlib.suppress(FileNotFoundError):
            target.replace(target.with_suffix(".damaged"))
        with save.path.open("rb") as source, atomic_write(target) as file:
            shutil.copyfileobj(source, file)

    @contextlib.contextmanager
    def keeping_previous(self) -> Iterator[None]:
        """Keep the latest checkpoint as `previous` once it is replaced, in case the new one is damaged."""
        spare = self.models / ".previous.partial"
        with contextlib.suppress(OSError):  # There may be no latest yet, or no links on this disk.
            spare.hardlink_to(self.latest)
        try:
            yield
            with contextlib.suppress(FileNotFoundError):
                spare.replace(self.previous)
        finally:
            spare.unlink(missing_ok=True)

    def keep_snapshots(self, count: int, step: int) -> None:
        """Keep the newest snapshots up to `step`. Those past it, left by a roll-back, are not superseded."""
        found = sorted(self.models.glob("checkpoint_" + "[0-9]" * 8 + ".pth"))
        for old in [path for path in found if path <= self.snapshot(step)][:-count]:
            old.unlink()
