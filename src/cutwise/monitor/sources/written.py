"""Telling whether another program has finished writing a file."""

import os
import signal
import sys
from pathlib import Path
from stat import S_ISREG
from typing import NamedTuple

from cutwise.io import formats

_SHARING_VIOLATION = 32  # Windows' error


class Stamp(NamedTuple):
    size: int
    modified: int  # ns

    @classmethod
    def of(cls, file: "Path | os.DirEntry[str]") -> "Stamp | None":
        """None for what is not a file, or is gone."""
        try:
            status = file.stat()
        except OSError:
            return None
        return cls(status.st_size, status.st_mtime_ns) if S_ISREG(status.st_mode) else None


def is_being_written(path: Path) -> bool:
    """Whether a program has it open to write. False where the system does not say, as for another user's file."""
    try:
        if sys.platform == "win32":
            path.rename(path)
        elif sys.platform == "linux":
            import fcntl

            with path.open("rb") as file:
                fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # the usual signal for a broken lease would end us
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as failure:
        return isinstance(failure, BlockingIOError) or getattr(failure, "winerror", None) == _SHARING_VIOLATION
    return False


def is_torn(path: Path) -> bool:
    """Whether it is empty, or text that ends in the middle of a line."""
    try:
        with path.open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - 2))
            is_text = path.suffix.lower() != ".json" and formats.format_of(path) == formats.TEXT
            return size == 0 or (is_text and not set(file.read()) & set(b"\r\n"))
    except (OSError, ValueError):
        return False
