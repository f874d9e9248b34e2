"""What the MQTT source keeps on disk so that each message counts exactly once, even if the monitor is killed.

The spool holds the messages of the current cut, so they can be acknowledged before the cut ends. The receipts identify
the messages that have been taken, because a broker sends a message again if its acknowledgement did not arrive.
"""

import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from cutwise.monitor.journal import Journal, disk_failure

_HEAD, _CHECK = struct.Struct("<3QI"), struct.Struct("<Q")
_AIR_SECONDS = 4.0  # kept from before a cut, to find the tool's entry and the zero level again
_MAX_FILE_BYTES = 2**27
_RECEIPTS_KEPT = 50_000  # a broker may read acknowledgements this late, and reuses a packet id after 65,535 packets
_PACKET_ID_MASK = 0xFFFF


class SpoolRecord(NamedTuple):
    number: int
    position: int  # of its first sample in the stream
    receipt: int
    payload: bytes


class Spool:
    """One machine's latest messages, in two files that are overwritten in turn.

    A file ends at the first record that is incomplete or left from an earlier turn: its checksum or number is wrong.
    """

    def __init__(self, stem: Path) -> None:
        self._paths = [stem.with_name(f"{stem.name}.{side}") for side in "ab"]  # the one being written comes last
        self._file: FileIO | None = None
        self._size, self._seconds = 0, 0.0

    def append(self, record: SpoolRecord, seconds: float, *, is_at_rest: bool) -> None:
        """`seconds` is the length of its signal. `is_at_rest` says that no earlier record is part of a current cut."""
        head = _HEAD.pack(*record[:3], len(record.payload))
        data = memoryview(head + _checksum(head, record.payload) + record.payload)
        with self._explained():
            if (is_at_rest and self._seconds >= _AIR_SECONDS) or self._size >= _MAX_FILE_BYTES:
                self.close()
                self._paths, self._size, self._seconds = self._paths[::-1], 0, 0.0
            if self._file is None:
                self._paths[1].parent.mkdir(exist_ok=True)
                self._file = FileIO(self._paths[1], "r+" if self._paths[1].exists() else "w")
                self._file.seek(self._size)
            self._size, self._seconds = self._size + len(data), self._seconds + seconds
            while data:
                data = data[self._file.write(data) :]

    def recover(self) -> list[SpoolRecord]:
        """Read the latest consecutive records. New records will be appended after them."""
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


class Receipts:
    """The receipts of the latest messages. `save` writes the new ones to the journal."""

    def __init__(self, journal: Journal, session: str) -> None:
        self._journal, self._session, self._unsaved = journal, session, list[int]()
        self._latest: dict[int, tuple[int, int]] = {}  # by packet id: the count at its arrival, and its receipt
        self._count = 0
        for row in journal.rows("SELECT * FROM receipts WHERE session = ? ORDER BY id", session):
            receipts = np.frombuffer(row["packets"], "<u8", len(row["packets"]) // 8).tolist()
            self._count = row["id"] - len(receipts)
            for receipt in receipts:
                self.add(receipt)
        self._unsaved.clear()

    def __contains__(self, receipt: int) -> bool:
        count, latest = self._latest.get(receipt & _PACKET_ID_MASK, (0, None))
        return latest == receipt and self._count - count < _RECEIPTS_KEPT

    def add(self, receipt: int) -> None:
        self._count += 1
        self._latest[receipt & _PACKET_ID_MASK] = self._count, receipt
        self._unsaved.append(receipt)
        if len(self._unsaved) > 2 * _RECEIPTS_KEPT:
            del self._unsaved[:_RECEIPTS_KEPT]

    def save(self) -> None:
        if self._unsaved:
            self._journal.add(
                "receipts", session=self._session, id=self._count, packets=np.array(self._unsaved, "<u8").tobytes()
            )
            self._journal.rows(
                "DELETE FROM receipts WHERE session = ? AND id <= ?", self._session, self._count - _RECEIPTS_KEPT
            )
            self._unsaved.clear()

    def clear(self) -> None:
        """Forget all receipts, because a new session starts its packet ids again."""
        self._journal.rows("DELETE FROM receipts WHERE session = ?", self._session)
        self._latest, self._unsaved = {}, []


def receipt_of(packet_id: int, digest: int) -> int:
    """Combine both. A resent packet keeps its id, which may be all that tells it from the next, equal event."""
    return digest & ~_PACKET_ID_MASK | packet_id


def _checksum(head: bytes, payload: bytes) -> bytes:
    return _CHECK.pack(xxh3_64_intdigest(payload, xxh3_64_intdigest(head)))


def _records(path: Path) -> Iterator[SpoolRecord]:
    if not path.exists():
        return
    with path.open("rb") as file:
        expected = None
        while len(head := file.read(_HEAD.size)) == _HEAD.size:
            number, position, receipt, length = _HEAD.unpack(head)
            check, payload = file.read(_CHECK.size), file.read(min(length, _MAX_FILE_BYTES))
            if expected not in (None, number) or check != _checksum(head, payload):
                return
            yield SpoolRecord(number, position, receipt, payload)
            expected = number + 1
