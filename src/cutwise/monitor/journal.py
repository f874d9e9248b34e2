"""The journal: the SQLite file in which the monitor records tools, cuts, alarms and events.

This module opens and locks the file, runs transactions, and checks each row that it reads against `schema`.
"""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import datetime
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from cutwise.errors import CutwiseError
from cutwise.io.paths import check_format, connect, is_busy
from cutwise.monitor.schema import APPLICATION_ID, FORMAT_VERSION, JSON_CELLS, MAY_BE_NULL, MIGRATIONS, PLAIN_CELLS

_BUSY_TIMEOUT = 5.0  # s to wait for another program that has locked the file
# A durable commit is moved from SQLite's write-ahead log into the file at once, so a copy of the file is complete.
_DURABLE = "PRAGMA synchronous = FULL; PRAGMA wal_autocheckpoint = 1"
_QUICK = "PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 1000"
_JSON = TypeAdapter(Any, config=ConfigDict(ser_json_inf_nan="constants")).serializer


class JournalError(CutwiseError):
    """The journal cannot be read or written. This error stops the monitor."""


def now() -> str:
    """The local time with its UTC offset, as the journal stores it."""
    return _local_time(int(time.time()))


@lru_cache(maxsize=1)
def _local_time(seconds: int) -> str:
    return datetime.fromtimestamp(seconds).astimezone().isoformat()


class Journal:
    """A connection to the journal, from `writing` or `reading`. Only one thread may use it at a time."""

    def __init__(self, path: Path, database: sqlite3.Connection, sync_mode: str = _DURABLE) -> None:
        self.path, self._database, self._sync_mode = path, database, sync_mode
        self._last_alarm: int | None = None

    @property
    def identity(self) -> str:
        """A random name for this journal, from which the MQTT client ids are made."""
        return self.one("SELECT identity FROM journal", what="the row of table 'journal'")["identity"]

    def rows(self, statement: str, *values: object) -> list[dict[str, Any]]:
        """Run a statement. JSON columns are parsed. Select `id` too, so that an error can name the faulty row."""
        try:
            rows = self._database.execute(statement, values).fetchall()
        except sqlite3.Error as failure:
            raise _explanation(self.path, failure) from None
        return [self._checked(dict(row)) for row in rows]

    def first(self, statement: str, *values: object) -> Any:
        """The first row of a query, or None."""
        return next(iter(self.rows(statement, *values)), None)

    def one(self, statement: str, *values: object, what: str) -> dict[str, Any]:
        """The first row of a query. If there is none, the error says that `what` is missing."""
        if (row := self.first(statement, *values)) is None:
            raise self.edited_error(f"{what} is missing")
        return row

    def last_id(self, table: str) -> int:
        return self.first(f"SELECT max(id) AS id FROM {table}")["id"] or 0

    def new_alarm_id(self) -> int:
        """The id for the next alarm. It is counted in memory, so that reporting an alarm waits for no query."""
        self._last_alarm = (self.last_id("alarms") if self._last_alarm is None else self._last_alarm) + 1
        return self._last_alarm

    def edited_error(self, fault: str) -> JournalError:
        """The error for a journal whose content is inconsistent."""
        return JournalError(
            f"{self.path} seems to have been edited, because {fault}. Undo that change, or give another --journal."
        )

    def checkpoint(self) -> None:
        """Move commits from the write-ahead log into the file: the quick ones, and those that a reader delayed."""
        self.rows("PRAGMA wal_checkpoint(PASSIVE)")

    def add(self, table: str, **cells: object) -> int:
        """Insert a row, or replace the one with the same key, and return its id. Dictionaries are stored as JSON."""
        try:
            return self._database.execute(_insertion(table, *cells), _stored(cells)).lastrowid or 0
        except sqlite3.Error as failure:
            raise _explanation(self.path, failure) from None

    def update(self, table: str, key: int, **cells: object) -> None:
        """Change these cells of the row whose id is `key`."""
        self.rows(f"UPDATE {table} SET {' = ?, '.join(cells)} = ? WHERE id = ?", *_stored(cells), key)

    @contextmanager
    def transaction(self, *, waits_for_disk: bool = True) -> Iterator[None]:
        """Commit all that is written inside the block, or nothing. If blocks are nested, the outermost one commits.

        A commit that does not wait for the disk survives a kill at once, and a power cut after the next `checkpoint`.
        """
        if self._database.in_transaction:
            yield
            return
        with _explained(self.path):
            if not waits_for_disk:
                self._database.executescript(_QUICK)
            try:
                with self._database:
                    self._database.execute("BEGIN IMMEDIATE")
                    yield
            finally:
                if not waits_for_disk:
                    self._database.executescript(self._sync_mode)

    def _checked(self, row: dict[str, Any]) -> dict[str, Any]:
        for column, cell in row.items():
            try:
                if column in JSON_CELLS and not (cell is None and column in MAY_BE_NULL):
                    row[column] = JSON_CELLS[column].validator.validate_json(cell)
                elif column in PLAIN_CELLS:
                    PLAIN_CELLS[column].validator.validate_python(cell, strict=True)
            except ValidationError as failure:
                first, place = failure.errors()[0], f" in the row with id {row['id']}" if "id" in row else ""
                found = f"holds {repr(first['input'])[:40]} ({first['msg'][:120]})"
                raise self.edited_error(f"column '{column}'{place} {found}") from None
        return row


@cache
def _insertion(table: str, *columns: str) -> str:
    return f"REPLACE INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"


def _stored(cells: dict[str, object]) -> list[object]:
    return [_JSON.to_json(cell).decode() if isinstance(cell, dict) else cell for cell in cells.values()]


@contextmanager
def writing(path: Path, *, is_kept: bool = True) -> Iterator[Journal]:
    """Open or create a journal, lock it and migrate it. If it is temporary (not `is_kept`), commits are quick."""

    def lock(database: sqlite3.Connection) -> None:
        try:
            database.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        except sqlite3.Error as failure:
            if is_busy(failure):
                raise JournalError(
                    f"{path}: another monitor is using it. Stop that monitor, or give another --journal."
                ) from None
            raise

    with ExitStack() as stack:
        database = stack.enter_context(closing(_connect(path)))
        with _explained(path):
            # The system frees this lock when the process ends, however it ends.
            stack.enter_context(closing(connect(f"{path.resolve()}-lock", lock)))
            database.executescript("PRAGMA page_size = 2048; PRAGMA journal_mode = WAL")  # a commit touches many pages
            database.executescript(sync_mode := _DURABLE if is_kept else _QUICK)
            if steps := "".join(MIGRATIONS[check_format(database, FORMAT_VERSION, path) :]):
                database.executescript(f"BEGIN IMMEDIATE; {steps} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;")
        yield Journal(path, database, sync_mode)


@contextmanager
def reading(path: Path) -> Iterator[Journal]:
    """Open a journal for reading. A monitor may write to it at the same time."""
    if not path.is_file() or not path.stat().st_size:
        raise JournalError(f"{path}: there is no journal here. Give the file that `wear monitor` wrote.")
    with closing(_connect(path)) as database:
        yield Journal(path, database)


def _connect(path: Path) -> sqlite3.Connection:
    """Open the file, unless it is another program's or has a newer format."""

    def recognise(database: sqlite3.Connection) -> None:
        database.row_factory = sqlite3.Row
        is_empty = not database.execute("SELECT 1 FROM sqlite_master").fetchone()
        if not is_empty and database.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
            raise _not_a_journal(path)
        check_format(database, FORMAT_VERSION, path)

    with _explained(path):
        return connect(path, recognise, wait=_BUSY_TIMEOUT)


def disk_failure(path: Path, cause: object) -> JournalError:
    return JournalError(
        f"{path}: the disk is full or faulty ({cause}). No recorded cut is lost. Free some space, and start again."
    )


def _not_a_journal(path: Path) -> JournalError:
    return JournalError(
        f"{path}: this is not a cutwise journal, or it is damaged. It was not changed. Give another file."
    )


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as failure:
        raise _explanation(path, failure) from None


def _explanation(path: Path, failure: sqlite3.Error) -> JournalError:
    """SQLite's error as a message that gives the cause and the fix."""
    code = getattr(failure, "sqlite_errorcode", 0) & 0xFF
    if code in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
        return _not_a_journal(path)
    if is_busy(failure):
        return JournalError(f"{path}: another program is writing to it. Close it, and start again.")
    if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
        return disk_failure(path, failure)
    return JournalError(f"{path} cannot be used as a journal ({failure}). Check its folder and permissions.")
