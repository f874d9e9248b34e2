"""The messages of a machine's cut under way, kept on disk so that they can be acknowledged before the cut ends.

Two files take turns, and each is written over from its start. A record that is torn, or left from an earlier turn,
fails its checksum or its number, and ends the file.
"""

import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from cutwise.monitor.journal import disk_failure

_HEAD, _CHECK = struct.Struct("<3QI"), struct.Struct("<Q")
_AIR_SECONDS = 4.0  # that are kept from before a cut, to find its entry and its zero again
_MOST_BYTES = 2**27  # of one file


class Record(NamedTuple):
    number: int
    position: int  # of its first sample in the stream
    receipt: int
    payload: bytes


class Spool:
    def __init__(self, stem: Path) -> None:
        self._paths = [stem.with_name(f"{stem.name}.{side}") for side in "ab"]  # the one being written comes last
        self._file: FileIO | None = None
        self._size, self._seconds = 0, 0.0

    def append(self, record: Record, seconds: float, *, is_at_rest: bool) -> None:
        """`seconds` is the record's length. `is_at_rest` says that no earlier record belongs to a cut under way."""
        head = _HEAD.pack(*record[:3], len(record.payload))
        data = memoryview(head + _checksum(head, record.payload) + record.payload)
        with self._explained():
            if (is_at_rest and self._seconds >= _AIR_SECONDS) or self._size >= _MOST_BYTES:
                self.close()
                self._paths, self._size, self._seconds = self._paths[::-1], 0, 0.0
            if self._file is None:
                self._paths[1].parent.mkdir(exist_ok=True)
                self._file = FileIO(self._paths[1], "r+" if self._paths[1].exists() else "w")
                self._file.seek(self._size)
            self._size, self._seconds = self._size + len(data), self._seconds + seconds
            while data:
                data = data[self._file.write(data) :]

    def recover(self) -> list[Record]:
        """The latest unbroken run of records. The next one is appended after them."""
        with self._explained():
            found = {path: list(_records(path)) for path in self._paths}
        self._paths.sort(key=lambda path: found[path][0].number if found[path] else -1)
        older, newer = (found[path] for path in self._paths)
        self._size = sum(_HEAD.size + _CHECK.size + len(record.payload) for record in newer)
        return older + newer if older and older[-1].number + 1 == newer[0].number else newer

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None

    def delete(self) -> None:
        self.close()
        self._size, self._seconds = 0, 0.0
        with self._explained():
            for path in self._paths:
                path.unlink(missing_ok=True)
        with suppress(OSError):  # another machine's files may be there
            self._paths[0].parent.rmdir()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as failure:
            raise disk_failure(self._paths[0].parent, failure.strerror) from None


def _checksum(head: bytes, payload: bytes) -> bytes:
    return _CHECK.pack(xxh3_64_intdigest(payload, xxh3_64_intdigest(head)))


def _records(path: Path) -> Iterator[Record]:
    if not path.exists():
        return
    with path.open("rb") as file:
        expected = None
        while len(head := file.read(_HEAD.size)) == _HEAD.size:
            number, position, receipt, length = _HEAD.unpack(head)
            check, payload = file.read(_CHECK.size), file.read(min(length, _MOST_BYTES))
            if expected not in (None, number) or check != _checksum(head, payload):
                return
            yield Record(number, position, receipt, payload)
            expected = number + 1
