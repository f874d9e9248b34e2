"""The `-o` table, kept up to date from the journal without holding up the machines."""

import threading
import time
from pathlib import Path

import polars as pl

from cutwise.errors import CutwiseError, collecting_warnings, warn
from cutwise.io.formats import Dialect
from cutwise.io.output import write_files
from cutwise.io.table_formats import table_bytes
from cutwise.io.tables import read_cells
from cutwise.monitor.journal import reading
from cutwise.monitor.judges.judge import Row
from cutwise.monitor.tables import results_table

_SHORTEST_REST, _REST_PER_WORK = 0.5, 100  # s, and a share: a long journal is written less often


def is_results_table(path: Path) -> bool:
    try:
        with collecting_warnings():
            return {"tool", "cut", "state", "action", "warning"} <= set(read_cells(path, Dialect()).columns)
    except CutwiseError:
        return False


class ResultsFile:
    def __init__(self, path: Path, journal: Path, blank: Row) -> None:
        self._path, self._journal, self._blank = path, journal, blank
        self._is_behind, self._is_closed = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._keep_up, daemon=True)

    def follow(self) -> None:
        self._thread.start()

    def note_cut(self) -> None:
        self._is_behind.set()

    def write(self, table: pl.DataFrame) -> None:
        write_files({self._path: table_bytes(table, self._path)})

    def close(self) -> None:
        self._is_closed.set()
        self._is_behind.set()
        if self._thread.is_alive():
            self._thread.join()

    def _keep_up(self) -> None:
        has_failed = False
        while self._is_behind.wait() and not self._is_closed.is_set():
            self._is_behind.clear()
            start = time.thread_time()
            try:
                with reading(self._journal) as journal:
                    self.write(results_table(journal, self._blank))
                has_failed = False
            except CutwiseError as failure:  # a spreadsheet may have it open
                if not has_failed:
                    warn(f"{failure} The cuts are in the journal, and it will be tried again.")
                has_failed = True
                self._is_behind.set()
            self._is_closed.wait(max(_SHORTEST_REST, _REST_PER_WORK * (time.thread_time() - start)))
