"""Opening the SQLite files that cutwise keeps."""

import sqlite3
from collections.abc import Callable

from cutwise.errors import CutwiseError
from cutwise.io.paths import PathLike


def connect(path: PathLike, prepare: Callable[[sqlite3.Connection], object], *, wait: float = 0) -> sqlite3.Connection:
    """A connection that begins no transaction by itself. It is closed again if `prepare` fails."""
    database = sqlite3.connect(path, timeout=wait, isolation_level=None, check_same_thread=False)
    try:
        prepare(database)
    except BaseException:
        database.close()
        raise
    return database


def check_format(database: sqlite3.Connection, known: int, path: PathLike) -> int:
    """The file's format version: 0 for a new file."""
    version = database.execute("PRAGMA user_version").fetchone()[0]
    if version > known:
        raise CutwiseError(f"{path}: a later cutwise wrote it, in format version {version}. Upgrade cutwise.")
    return version


def is_busy(failure: sqlite3.Error) -> bool:
    return getattr(failure, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY
