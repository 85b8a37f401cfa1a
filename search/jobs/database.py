"""Where a study lives, and the locks by which its workers share it.

A lock is the operating system's or the database server's, so it vanishes with its holder. That is
how a trial or a final that was orphaned by `kill -9` is told, at once, from one that is running.
"""

import contextlib
import json
import os
import re
import sqlite3
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import optuna
import sqlalchemy

from ganforge.errors import UserError, import_extra
from ganforge.files import digest, expanded
from ganforge.host import lacks_locks

from .ledger import Ledger
from .quick_storage import QuickStorage
from .shared_files import DatabaseFiles

DATABASE_ERRORS = (sqlalchemy.exc.SQLAlchemyError, optuna.exceptions.StorageInternalError)
_SECONDS_BETWEEN_TRIES = 0.05
_TABLES_OF_JSON = {"study_user_attributes", "trial_user_attributes", "trial_system_attributes"}


def _limit_silence(connection: Any, _record: Any) -> None:
    """Have the server end the session, its locks and its transaction after a minute without an answer.

    A host that loses power closes no socket.
    """
    for setting in (
        "keepalives_idle = 30",
        "keepalives_interval = 10",
        "keepalives_count = 3",
        "user_timeout = '60s'",
    ):
        connection.execute(f"SET tcp_{setting}")
    connection.commit()


_SERVER_OPTIONS: dict[str, Any] = {"pool_pre_ping": True, "pool_events": [(_limit_silence, "connect")]}


class Locks:
    """Named locks. This base class is for a study in one process's memory."""

    def __init__(self) -> None:
        self._held: set[str] = set()

    def _take(self, name: str) -> bool:
        return True

    def _give_back(self, name: str) -> None: ...

    def acquire(self, name: str) -> bool:
        """Take the lock if nobody holds it, this process included."""
        if name in self._held or not self._take(name):
            return False
        self._held.add(name)
        return True

    def release(self, name: str) -> None:
        self._held.remove(name)
        self._give_back(name)

    def is_held(self, name: str) -> bool:
        """Say whether anyone holds the lock. Asking takes it for a moment, which another who asks may see."""
        if is_free := self.acquire(name):
            self.release(name)
        return not is_free

    def release_all(self) -> None:
        for name in list(self._held):
            self.release(name)

    @contextlib.contextmanager
    def holding(self, name: str) -> Iterator[None]:
        while not self.acquire(name):
            time.sleep(_SECONDS_BETWEEN_TRIES)
        try:
            yield
        finally:
            self.release(name)


class FileLocks(Locks):
    """Locks in files. Those of different `owners` in one folder do not meet."""

    def __init__(self, folder: Path, *owners: str) -> None:
        super().__init__()
        self._folder, self._owners = folder, owners
        self._files: dict[str, filelock.BaseFileLock] = {}

    def _take(self, name: str) -> bool:
        lock = filelock.FileLock(self._folder / digest([*self._owners, name]))
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            return False
        self._files[name] = lock
        return True

    def _give_back(self, name: str) -> None:
        self._files.pop(name).release()


class AdvisoryLocks(Locks):
    """PostgreSQL's session locks, on a connection of their own."""

    def __init__(self, url: sqlalchemy.URL, study: str) -> None:
        super().__init__()
        self._study = study
        options = {"isolation_level": "AUTOCOMMIT", "poolclass": sqlalchemy.NullPool, **_SERVER_OPTIONS}
        self._connection = sqlalchemy.create_engine(url, **options).connect()

    def _call(self, function: str, name: str) -> bool:
        query = sqlalchemy.text(f"SELECT {function}(hashtext(:study), hashtext(:name))")
        return bool(self._connection.execute(query, {"study": self._study, "name": name}).scalar())

    def _take(self, name: str) -> bool:
        return self._call("pg_try_advisory_lock", name)

    def _give_back(self, name: str) -> None:
        self._call("pg_advisory_unlock", name)


def _parse(url: str) -> sqlalchemy.URL:
    # Only a Windows drive puts a colon in a path.
    if ":" not in re.sub(r"^[A-Za-z]:[\\/]", "", url):
        return sqlalchemy.URL.create("sqlite", database=os.fspath(expanded(url)))
    # No message repeats the URL, since one that does not parse cannot have its password hidden.
    try:
        parsed = sqlalchemy.make_url(url.replace("postgres://", "postgresql://", 1))
    except (sqlalchemy.exc.ArgumentError, ValueError):
        raise UserError(
            "--storage is not a URL like postgresql://USER@HOST/DATABASE, or a file's path."
        ) from None
    if "@" in (parsed.host or "") + (parsed.database or "") and parsed.get_backend_name() != "sqlite":
        raise UserError("--storage has a second @. In a password, write @ as %40 and / as %2F.")
    if parsed.get_backend_name() == "postgresql":
        import_extra("psycopg", "postgres", "--storage postgresql://")
        return parsed.set(drivername="postgresql+psycopg")
    if parsed.drivername != "sqlite" or not parsed.database:
        raise UserError(f"--storage supports postgresql:// and sqlite:///FILE, not {parsed.drivername}://.")
    return parsed


@contextlib.contextmanager
def database_errors(url: str | None) -> Iterator[None]:
    """Report a database's failure in one message that never holds the password."""
    try:
        yield
    except DATABASE_ERRORS as error:
        message = " ".join(str(getattr(error.__cause__ or error, "orig", error.__cause__ or error)).split())
        parsed = _parse(url) if url else None
        secrets = [parsed.password, parsed.query.get("password")] if parsed else []
        for secret in filter(None, secrets):
            message = message.replace(str(secret), "***")
        where = "The --storage database" if url else "study.db"
        raise UserError(f"{where} failed: {message}. Once it is back, the same command continues.") from None


def _check_intact(path: Path) -> None:
    """Refuse a damaged SQLite file, which no waiting will mend."""
    if not path.is_file():
        return
    try:
        with contextlib.closing(sqlite3.connect(path, timeout=300)) as database:
            verdict = database.execute("PRAGMA integrity_check(1)").fetchone()[0]
            tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
            # SQLite has no checksums, so damage inside a value shows only when that is parsed.
            for table in tables & _TABLES_OF_JSON:
                for (value,) in database.execute(f"SELECT CAST(value_json AS BLOB) FROM {table}"):
                    json.loads(value.decode())
    except sqlite3.OperationalError:  # Locked or unreadable, which opening the study will report.
        return
    except (sqlite3.DatabaseError, ValueError) as error:
        verdict = str(error)
    if verdict != "ok":
        raise UserError(
            f"{path} is damaged, or is not an SQLite file ({' '.join(verdict.split())}). Restore it from a "
            "copy, or move it away and the same command runs the trials again. Finished finals are kept: "
            "`ganforge leaderboard` on the search's folder ranks them."
        )


def _located(url: str | None, folder: Path) -> sqlalchemy.URL:
    return _parse(url) if url else sqlalchemy.URL.create("sqlite", database=os.fspath(folder / "study.db"))


def serves_hosts(url: str | None) -> bool:
    """Say whether other hosts may share the study, and so may hold some of its runs."""
    return bool(url and _parse(url).drivername != "sqlite")


def open_storage(url: str | None, folder: Path, study: str) -> tuple[QuickStorage, Locks]:
    parsed = _located(url, folder)
    locks: Locks
    options: dict[str, Any]
    if parsed.drivername == "sqlite":
        home = Path(str(parsed.database)).parent / ".locks"
        try:
            home.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(f"Cannot make {home.parent}: {error.strerror}. Check --log_dir.") from error
        if lacks_locks(home):
            raise UserError(
                f"{home.parent} is on a disk that cannot lock files, which SQLite needs to stay whole. "
                "Give --storage a file on a local disk, or a postgresql:// URL."
            )
        _check_intact(Path(str(parsed.database)))
        file = Path(str(parsed.database)).name
        locks, options = FileLocks(home, file, study), {"connect_args": {"timeout": 300}}
        whole_database: Locks = FileLocks(home, file)
    else:
        locks, options = AdvisoryLocks(parsed, study), dict(_SERVER_OPTIONS)
        whole_database = locks
    # Two workers that both find the tables missing would both create them.
    with whole_database.holding("schema"):
        return QuickStorage(parsed.render_as_string(hide_password=False), options), locks


def silence_optuna() -> None:
    """Keep Optuna quiet. A search reports its own trials, and throw-away studies would drown that."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)


def open_study(url: str | None, folder: Path, name: str, **options: Any) -> tuple[Ledger, Locks]:
    """Open or create a study, at `url` or else in the folder's `study.db`. `options` are Optuna's."""
    silence_optuna()
    storage, locks = open_storage(url, folder, name)
    with locks.holding("trials"):
        ledger = Ledger(storage, _stored_name(storage, url, name) or name, **options)
        if serves_hosts(url):
            ledger.files = DatabaseFiles(storage.engine, storage.get_study_id_from_name(name), folder)
    return ledger, locks


@contextlib.contextmanager
def existing_study(url: str | None, folder: Path, name: str) -> Iterator[Ledger | None]:
    """Open a study to read it, if there is one. A server is always there to look in."""
    parsed = _located(url, folder)
    if parsed.drivername == "sqlite" and not Path(str(parsed.database)).is_file():
        yield None
        return
    silence_optuna()
    storage, _ = open_storage(url, folder, name)
    try:
        yield Ledger(storage, found) if (found := _stored_name(storage, url, name)) else None
    finally:
        storage.engine.dispose()


def _stored_name(storage: optuna.storages.RDBStorage, url: str | None, name: str) -> str | None:
    # A study.db holds one study, which keeps its name when its folder is renamed.
    return next((each for each in optuna.get_all_study_names(storage) if each == name or not url), None)
