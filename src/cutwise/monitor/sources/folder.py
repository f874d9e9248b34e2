"""A watched folder. Each finished recording in it is one cut, and each .json file is an event.

The journal's table `inputs` lists the files that have been read, so that each counts once, also after a restart.
"""

import codecs
import math
import os
import signal
import sys
import time
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from stat import S_ISREG
from typing import Any, NamedTuple

from cutwise.errors import CutwiseError
from cutwise.io import formats
from cutwise.io.paths import file_digest, is_recording_name, natural_order, open_input
from cutwise.monitor.events import MAX_EVENT_BYTES, read_event
from cutwise.monitor.export import is_results_table
from cutwise.monitor.journal import reading
from cutwise.monitor.machine import Machine
from cutwise.monitor.setup import InputRecord
from cutwise.monitor.sources import CATCH_UP_TIMEOUT, MachineWork, Sink, SourceOptions, ThreadedSource, chunks
from cutwise.wear.study import study_of_recordings

_DEFAULT_SETTLE = 2.0  # s for which any file must stay unchanged
_UNFINISHED_SETTLE = 30.0  # s for which a file that looks unfinished must stay unchanged
_MIN_PAUSE, _PAUSE_PER_SCAN = 0.2, 20  # between two scans: in s, and as a multiple of a scan's duration
_SAME_BATCH = 10**9  # ns; files written within this time of each other were copied, so their names give the order
_SHARING_VIOLATION = 32  # Windows' error code for a file that is in use


class _Stamp(NamedTuple):
    size: int
    modified: int  # ns

    @classmethod
    def of(cls, file: "Path | os.DirEntry[str]") -> "_Stamp | None":
        """None if it is not a regular file, or no longer exists."""
        try:
            status = file.stat()
        except OSError:
            return None
        return cls(status.st_size, status.st_mtime_ns) if S_ISREG(status.st_mode) else None


class Folder(ThreadedSource):
    description, options, silence = "a watched folder", ("--settle", "--already-cut", "--from", "--to"), math.inf

    def __init__(self, options: SourceOptions) -> None:
        self._path = Path(options.source)
        self._settle = _DEFAULT_SETTLE if options.settle is None else options.settle
        if not 0 <= self._settle < math.inf:
            raise CutwiseError("--settle must be a number of seconds, 0 or more.")
        outputs = [Path(file) for file in (options.out, options.journal) if file]
        self._outputs = {file.name for file in outputs if file.resolve().parent == self._path.resolve()}
        if options.out and (out := self._path / Path(options.out).name).name in self._outputs:
            # The table of results may replace an earlier one, but no other file of the folder.
            self.files = [out] if out.is_file() and not is_results_table(out) else []
        self._done: dict[str, _Stamp] = {}
        self._waiting: dict[str, tuple[_Stamp, float]] = {}  # each with the time since which it is unchanged
        self._event_inodes: dict[str, int] | None = None  # of the event files that were read; set at the first scan
        self._scanned = 0.0  # when the last complete scan began

    def catch_up(self) -> None:
        start, names = time.monotonic(), None
        while names is None or names & set(self._waiting):
            if names is None and self._scanned > start:
                names = set(self._waiting)
            elif time.monotonic() - start > CATCH_UP_TIMEOUT + self._settle:
                raise CutwiseError("A recording is still being written or read. Try again when it has been judged.")
            else:
                time.sleep(0.02)

    def read(self, sink: Sink) -> None:
        self._sink = sink
        with reading(sink.journal.path) as self._reader:
            pause, earlier_fault = 0.0, None
            while not sink.closed.wait(pause):
                start = time.monotonic()
                if (fault := self._scan()) != earlier_fault:
                    sink.set_link(earlier_fault := fault)
                self._scanned, pause = start, max(_MIN_PAUSE, _PAUSE_PER_SCAN * (time.monotonic() - start))
                self._take_finished()

    def _scan(self) -> str | None:
        """Update the files that are done and those that wait. Returns the fault, if the folder cannot be read."""
        stamps, fault = {}, None
        try:
            with os.scandir(self._path) as entries:
                for entry in entries:
                    is_wanted = entry.name in self._done or self._is_wanted(entry.name)
                    if is_wanted and (stamp := _Stamp.of(entry)):
                        stamps[entry.name] = stamp
        except OSError as failure:
            fault = f"The folder {self._path} cannot be read ({failure.strerror})."
        else:
            self._retire_events(stamps)
        self._done = {name: stamp for name, stamp in self._done.items() if fault or stamps.get(name) == stamp}
        waiting = {}
        for name in stamps.keys() - self._done.keys():
            stamp, earlier = stamps[name], self._waiting.get(name)
            if earlier and earlier[0] == stamp:
                waiting[name] = earlier
            elif self._find("name = ? AND size = ? AND modified = ?", _key(name), *stamp):
                self._done[name] = stamp
            else:
                waiting[name] = stamp, time.monotonic()
        self._waiting = waiting
        return fault

    def _retire_events(self, stamps: dict[str, _Stamp]) -> None:
        """When an event file is deleted or replaced, free its name for the next event, which may have the same text."""
        if self._event_inodes is None:
            rows = self._reader.rows("SELECT name FROM inputs WHERE name LIKE '%.json'")
            self._event_inodes = {row["name"]: _inode(self._path / row["name"]) for row in rows}
        for name, inode in list(self._event_inodes.items()):
            if name not in stamps or (stamps[name] != self._done.get(name) and _inode(self._path / name) != inode):
                del self._event_inodes[name]
                self._retire(_key(name))

    def _is_wanted(self, name: str) -> bool:
        is_event = _is_event(name) and not name.startswith(".")
        return (is_event or is_recording_name(Path(name))) and name not in self._outputs

    def _take_finished(self) -> None:
        """Read the waiting files in order. Stop at the first unfinished one, since no later cut may overtake it."""
        names = self._in_order()
        for place, name in enumerate(names):
            (stamp, since), path = self._waiting[name], self._path / name
            still = time.monotonic() - since
            if still < self._settle or _Stamp.of(path) != stamp:
                return
            # Once the writing program has started another file, this one will not be completed.
            is_recent, is_last = still < _UNFINISHED_SETTLE, place == len(names) - 1
            if ((is_recent or is_last) and _is_being_written(path)) or (is_recent and is_last and _is_incomplete(path)):
                return
            self._take(path, stamp)
            self._done[name] = stamp
            self._waiting = {other: value for other, value in self._waiting.items() if other != name}

    def _in_order(self) -> list[str]:
        """The waiting files by time of writing, and by name within a batch that was copied together."""
        names, batch, keys = sorted(self._waiting, key=lambda name: self._waiting[name][0].modified), 0, {}
        for earlier, name in zip([*names[:1], *names], names, strict=False):
            pause = self._waiting[name][0].modified - self._waiting[earlier][0].modified
            batch += pause > _SAME_BATCH or (pause > 0 and (_is_event(name) or _is_event(earlier)))
            keys[name] = batch, natural_order(Path(name))
        return sorted(names, key=keys.__getitem__)

    def _take(self, path: Path, stamp: _Stamp) -> None:
        """Wait until the file is recorded, since the next file may be a copy of it. A bad file raises one alarm."""
        origin = InputRecord(_key(path.name), "", *stamp)
        try:
            origin = replace(origin, digest=file_digest(path, stamp.size))
            work = self._read_event(path, origin) if _is_event(path.name) else self._read_recording(path, origin)
        except (CutwiseError, OSError) as failure:
            self._sink.drop(str(failure))
        else:
            if self._sink.submit_and_wait(work):
                return
        self._sink.submit_and_wait(partial(self._mark_unreadable, origin))

    def _read_recording(self, path: Path, origin: InputRecord) -> MachineWork:
        """Hand over the samples, unless they were read before. Returns the work that records the file."""
        earlier, size = self._find("name = ?", origin.name), origin.size or 0
        earlier_size = earlier and (earlier["size"] or 0)
        is_same = earlier and earlier_size <= size and earlier["digest"] == file_digest(path, earlier_size)
        if earlier and not is_same:  # keep its row, since a copy of the old content may still appear
            self._retire(origin.name)
        known = earlier if is_same else self._find("digest = ? AND cut", origin.digest) or self._renamed(origin)
        has_grown = bool(known and (known["size"] or 0) < size)
        if known and not (has_grown and known["cut"] in (None, self._reader.last_id("cuts"))):
            if has_grown:
                self._sink.note(f"{path} has grown since it was judged. It is not read again.")
            elif not is_same:
                self._sink.note(f"{path} contains a recording that was read before. It counts once.")
            return lambda _: self._mark_read(origin, known["cut"])
        self._sink.submit(lambda machine: machine.feed.begin_file())
        with self._sink.intake.open(study_of_recordings([path]), 0) as stream:
            signals = stream.signals
            for block in chunks(stream, 10.0):
                self._sink.add_samples(signals, block, is_live=False)
        return lambda machine: machine.end_file(origin, replaced=known["cut"] if known else None)

    def _read_event(self, path: Path, origin: InputRecord) -> MachineWork:
        """Returns the work that applies the event. Two events may have the same text, so only the file tells."""
        assert self._event_inodes is not None
        self._event_inodes[path.name] = _inode(path)
        if self._find("name = ? AND digest = ?", origin.name, origin.digest) or self._renamed(origin):
            self._sink.note(f"{path} was read before, and counts once. Give each new event a new file name.")
            return lambda _: self._mark_read(origin)
        with open_input(path) as file:
            event = read_event(file.read(MAX_EVENT_BYTES).removeprefix(codecs.BOM_UTF8))
        return lambda machine: machine.events.apply(event, partial(self._mark_read, origin))

    def _mark_read(self, origin: InputRecord, cut: int | None = None) -> None:
        self._sink.journal.add("inputs", cut=cut, **asdict(origin))

    def _mark_unreadable(self, origin: InputRecord, machine: Machine) -> None:
        with self._sink.journal.transaction():
            self._mark_read(origin)
            machine.alarms.sound(machine.tool, "unreadable", machine.refusal[1] if machine.refusal else "")

    def _retire(self, name: str) -> None:
        """Free a name in the journal, by moving its row to a name that no file can have."""
        statement = "UPDATE OR REPLACE inputs SET name = name || '/' || digest || modified WHERE name = ?"
        self._sink.submit_and_wait(lambda _: self._sink.journal.rows(statement, name))

    def _find(self, condition: str, *values: object) -> Any:
        return self._reader.first(f"SELECT * FROM inputs WHERE {condition}", *values)

    def _renamed(self, origin: InputRecord) -> Any:
        """The journal's row for this file under an earlier name, or None."""
        query = "SELECT * FROM inputs WHERE digest = ? AND modified = ?"
        rows = self._reader.rows(query, origin.digest, origin.modified)
        return next((row for row in rows if not (self._path / row["name"]).exists()), None)


def _is_being_written(path: Path) -> bool:
    """Whether a program has the file open for writing. False if the system does not say, as for another user's."""
    try:
        if sys.platform == "win32":
            path.rename(path)
        elif sys.platform == "linux":
            import fcntl

            with path.open("rb") as file:
                fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # the default signal, SIGIO, would end this process
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as failure:
        return isinstance(failure, BlockingIOError) or getattr(failure, "winerror", None) == _SHARING_VIOLATION
    return False


def _is_incomplete(path: Path) -> bool:
    """Whether the file is empty, or is text that ends in the middle of a line."""
    try:
        with path.open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - 2))
            is_text = path.suffix.lower() != ".json" and formats.detect_format(path) == formats.TEXT
            return size == 0 or (is_text and not set(file.read()) & set(b"\r\n"))
    except (OSError, ValueError):
        return False


def _inode(path: Path) -> int:
    try:
        return path.stat().st_ino
    except OSError:
        return 0


def _is_event(name: str) -> bool:
    return name.lower().endswith(".json")


def _key(name: str) -> str:
    """A file name as valid UTF-8, which SQLite needs."""
    return name.encode(errors="backslashreplace").decode()
