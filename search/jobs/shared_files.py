"""Passes checkpoints from host to host through the study's database, so that no disk need be common."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

import sqlalchemy
from sqlalchemy import text

from ganforge.errors import UserError
from ganforge.files import atomic_write
from ganforge.storage.saves import LATEST

from .runs import run_in, save_at

# A value in PostgreSQL holds 1 GB at most, and is read whole.
_PART_BYTES = 2**24
# `place` is a checkpoint or a job's folder, and `name` one of its files, both from the study's folder.
# `step` is that of the place's newest save, and `stamp` tells whether the file has changed on its host.
_CREATE = """
    CREATE TABLE ganforge_files (
        study_id integer REFERENCES studies ON DELETE CASCADE, place text, name text, part integer,
        step bigint, stamp text, content bytea, PRIMARY KEY (study_id, place, name, part)
    );
    ALTER TABLE ganforge_files ALTER content SET STORAGE EXTERNAL  -- Weights do not compress.
"""
_AT_PLACE = "study_id = :study AND place = :place"


class SharedFiles:
    """Shares what jobs leave at a *place*: a checkpoint's path, or a job's folder.

    This base class is for a study on one host, where there is nothing to do.
    """

    def publish(self, place: Path) -> None:
        """Let other hosts have the files, if a whole checkpoint is among them."""

    def fetch(self, place: Path, exactly: bool = False) -> None:
        """Get the published files if they are further on than this host's, or `exactly` at another step."""

    def keep_only(self, places: Iterable[Path]) -> None:
        """Withdraw all that was published at other places. The hosts' own files stay."""


class DatabaseFiles(SharedFiles):
    """Keeps the files in a table beside Optuna's, until the study is deleted. `folder` is the study's."""

    def __init__(self, engine: sqlalchemy.Engine, study_id: int, folder: Path) -> None:
        self._engine, self._study, self._folder = engine, study_id, folder
        with self._alone_with("the table") as connection:
            if not sqlalchemy.inspect(connection).has_table("ganforge_files"):
                connection.exec_driver_sql(_CREATE)

    @contextlib.contextmanager
    def _alone_with(self, name: object) -> Iterator[sqlalchemy.Connection]:
        """Open a transaction, once no other has this name."""
        with self._engine.begin() as connection:
            connection.execute(text("SELECT pg_advisory_xact_lock(hashtext(:name))"), {"name": name})
            yield connection

    def _name(self, path: Path) -> str:
        return path.relative_to(self._folder).as_posix()

    def publish(self, place: Path) -> None:
        if self._folder not in place.parents or not (save := save_at(place)):
            return
        files = {self._name(path): path for path in {save.path, *_files_of_run(place)}}
        at = {"study": self._study, "place": self._name(place), "step": save.step}
        with self._alone_with(at["place"]) as connection:
            query = f"UPDATE ganforge_files SET step = :step WHERE {_AT_PLACE} RETURNING name, stamp"
            stamps = {row.name: row.stamp for row in connection.execute(text(query), at)}
            for name in stamps.keys() | files.keys():
                stamp = _stamp(files[name]) if name in files else None
                if stamp == stamps.get(name):
                    continue
                row = at | {"name": name, "stamp": stamp}
                connection.execute(
                    text(f"DELETE FROM ganforge_files WHERE {_AT_PLACE} AND name = :name"), row
                )
                if stamp:
                    _insert(connection, row, files[name])

    def fetch(self, place: Path, exactly: bool = False) -> None:
        if self._folder not in place.parents:
            return
        at = {"study": self._study, "place": self._name(place)}
        with self._alone_with(at["place"]) as connection:
            query = f"SELECT name, count(*), max(step) FROM ganforge_files WHERE {_AT_PLACE} GROUP BY name"
            rows, own = connection.execute(text(query), at).all(), save_at(place)
            if not rows or (own and (own.step == rows[0][2] if exactly else own.step >= rows[0][2])):
                return
            query = f"SELECT content FROM ganforge_files WHERE {_AT_PLACE} AND name = :name AND part = :part"
            # The checkpoints go last, so that after a kill the rest is there or is fetched again.
            for name, parts, _ in sorted(rows, key=lambda row: (row[0].endswith(".pth"), LATEST in row[0])):
                path = self._folder / PurePosixPath(name)
                if not Path(os.path.normpath(path.absolute())).is_relative_to(
                    os.path.normpath(place.absolute())
                ):
                    raise UserError(
                        f"The study has a file outside {place}: {name!r}. Choose another --exp_name."
                    )
                with atomic_write(path) as file:
                    for part in range(parts):
                        file.write(
                            connection.execute(text(query), at | {"name": name, "part": part}).scalar_one()
                        )

    def keep_only(self, places: Iterable[Path]) -> None:
        query = "DELETE FROM ganforge_files WHERE study_id = :study AND place <> ALL(:kept)"
        kept = [self._name(place) for place in places if self._folder in place.parents]
        with self._engine.begin() as connection:
            connection.execute(text(query), {"study": self._study, "kept": kept})


def _files_of_run(folder: Path) -> list[Path]:
    """List a run's logs, pictures and result, and its latest and best checkpoints."""
    if not (run := run_in(folder)):
        return []
    files = (path for path in run.path.rglob("[!.]*") if path.is_file())
    return [path for path in files if path.parent != run.models or path in (run.latest, run.best)]


def _stamp(path: Path) -> str | None:
    try:
        found = path.stat()
    except FileNotFoundError:  # The run's ranks are still at work.
        return None
    return f"{found.st_size} {found.st_mtime_ns}"


def _insert(connection: sqlalchemy.Connection, row: dict[str, object], path: Path) -> None:
    query = "INSERT INTO ganforge_files VALUES (:study, :place, :name, :part, :step, :stamp, :content)"
    with path.open("rb") as file:
        for part, content in enumerate(iter(lambda: file.read(_PART_BYTES), b"")):
            connection.execute(text(query), row | {"part": part, "content": content})
