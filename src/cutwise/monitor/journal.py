"""The journal's file: its tables, its lock and its transactions. docs/live.md describes the format."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from cutwise.errors import CutwiseError
from cutwise.io.database import check_format, connect, is_busy

FORMAT_VERSION = 1
_APPLICATION = int.from_bytes(b"CUTW")
_WAIT = 5.0  # s, for another program that has the file open
_TABLES = f"""
BEGIN IMMEDIATE;
CREATE TABLE journal (identity TEXT NOT NULL);
INSERT INTO journal VALUES (hex(randomblob(8)));
CREATE TABLE machines (name TEXT PRIMARY KEY, state TEXT NOT NULL);
CREATE TABLE tools (
    id INTEGER PRIMARY KEY, machine TEXT NOT NULL, name TEXT NOT NULL, key TEXT NOT NULL, started TEXT NOT NULL,
    already_cut_min REAL, cuts INTEGER NOT NULL DEFAULT 0, age_s REAL
);
CREATE INDEX tools_by_name ON tools (machine, key);
CREATE TABLE cuts (
    id INTEGER PRIMARY KEY, tool INTEGER NOT NULL REFERENCES tools, finished TEXT NOT NULL, age_s REAL,
    study_row INTEGER, measured_mm REAL, result TEXT NOT NULL, settings TEXT NOT NULL, features TEXT NOT NULL
);
CREATE INDEX cuts_by_tool ON cuts (tool);
CREATE TABLE alarms (
    id INTEGER PRIMARY KEY, machine TEXT NOT NULL, tool INTEGER NOT NULL REFERENCES tools, kind TEXT NOT NULL,
    message TEXT NOT NULL, raised TEXT NOT NULL, acknowledged TEXT, cuts_to_clear INTEGER NOT NULL
);
CREATE INDEX alarms_by_tool ON alarms (tool);
CREATE INDEX open_alarms ON alarms (machine) WHERE acknowledged IS NULL;
CREATE TABLE events (
    id INTEGER PRIMARY KEY, machine TEXT NOT NULL, time TEXT NOT NULL, kind TEXT NOT NULL, details TEXT NOT NULL
);
CREATE TABLE inputs (name TEXT PRIMARY KEY, digest TEXT NOT NULL, size INTEGER, modified INTEGER, cut INTEGER);
CREATE INDEX inputs_by_digest ON inputs (digest);
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class JournalError(CutwiseError):
    """The record cannot be kept, so the monitor stops."""


def now() -> str:
    return datetime.now().astimezone().isoformat(timespec="seconds")


class Journal:
    """One connection, for one thread at a time."""

    def __init__(self, path: Path, database: sqlite3.Connection) -> None:
        self.path, self._database = path, database

    @property
    def identity(self) -> str:
        return self.first("SELECT identity FROM journal")[0]

    def rows(self, statement: str, *values: object) -> list[sqlite3.Row]:
        with _explained(self.path):
            return self._database.execute(statement, values).fetchall()

    def first(self, statement: str, *values: object) -> Any:
        """A row, or None."""
        return next(iter(self.rows(statement, *values)), None)

    def add(self, table: str, **cells: object) -> int:
        """Insert a row, in place of any with its key. Dictionaries are kept as JSON."""
        values = [json.dumps(cell) if isinstance(cell, dict) else cell for cell in cells.values()]
        statement = f"REPLACE INTO {table} ({', '.join(cells)}) VALUES ({', '.join('?' * len(cells))})"
        with _explained(self.path):
            return self._database.execute(statement, values).lastrowid or 0

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All that is written inside it is kept, or none. It may be nested."""
        if self._database.in_transaction:
            yield
            return
        with _explained(self.path), self._database:
            self._database.execute("BEGIN IMMEDIATE")
            yield


@contextmanager
def writing(path: Path, *, survives_power_cuts: bool = True) -> Iterator[Journal]:
    """Open or begin a journal. Others may read it meanwhile."""

    def lock(database: sqlite3.Connection) -> None:
        try:
            database.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        except sqlite3.Error as failure:
            if is_busy(failure):
                raise JournalError(
                    f"{path}: another monitor is using it. Stop that one, or give another --journal."
                ) from None
            raise

    with ExitStack() as stack:
        with _explained(path):
            database = stack.enter_context(closing(connect(path, lambda new: _recognise(new, path), wait=_WAIT)))
            # The system frees this lock when the process ends, however it ends.
            stack.enter_context(closing(connect(f"{path.resolve()}-lock", lock)))
            database.execute("PRAGMA journal_mode = WAL")
            database.execute(f"PRAGMA synchronous = {'FULL' if survives_power_cuts else 'NORMAL'}")
            if not check_format(database, FORMAT_VERSION, path):
                database.executescript(_TABLES)
        yield Journal(path, database)


@contextmanager
def reading(path: Path) -> Iterator[Journal]:
    if not path.is_file() or not path.stat().st_size:
        raise JournalError(f"{path}: there is no journal here. Give the file that `wear monitor` wrote.")
    with _explained(path):
        database = connect(path, lambda new: _recognise(new, path), wait=_WAIT)
    with closing(database):
        yield Journal(path, database)


def _recognise(database: sqlite3.Connection, path: Path) -> None:
    database.row_factory = sqlite3.Row
    is_empty = not database.execute("SELECT 1 FROM sqlite_master").fetchone()
    if not is_empty and database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION:
        raise _not_a_journal(path)
    check_format(database, FORMAT_VERSION, path)


def _not_a_journal(path: Path) -> JournalError:
    return JournalError(f"{path}: this is not a cutwise journal, or it is damaged. It is left as it is: name another.")


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as failure:
        code = getattr(failure, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
            raise _not_a_journal(path) from None
        if is_busy(failure):
            raise JournalError(f"{path}: another program is writing to it. Close that, and start again.") from None
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            raise JournalError(
                f"{path}: the disk is full, or failing ({failure}). What was recorded is kept: free some space, "
                "and start again."
            ) from None
        raise JournalError(f"{path}: cannot be used as a journal ({failure}). Check its folder and rights.") from None
