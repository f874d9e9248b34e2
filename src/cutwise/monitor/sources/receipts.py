"""The latest MQTT messages that were taken. A broker sends again what it has seen no acknowledgement of."""

import numpy as np

from cutwise.monitor.journal import Journal

_KEPT = 50_000  # a broker may read acknowledgements that late, and uses a packet number again after 65,535
_NUMBER = 0xFFFF


def receipt_of(packet_number: int, digest: int) -> int:
    """A packet keeps its number when it comes again. An event may have nothing else that tells it from the next."""
    return digest & ~_NUMBER | packet_number


class Receipts:
    def __init__(self, journal: Journal) -> None:
        self._journal, self._unsaved = journal, list[int]()
        self._latest: dict[int, tuple[int, int]] = {}  # by packet number: the count at its arrival, and its receipt
        self._count = 0
        for row in journal.rows("SELECT * FROM receipts ORDER BY id"):
            receipts = np.frombuffer(row["packets"], "<u8", len(row["packets"]) // 8).tolist()
            self._count = row["id"] - len(receipts)
            for receipt in receipts:
                self.add(receipt)
        self._unsaved.clear()

    def __contains__(self, receipt: int) -> bool:
        count, latest = self._latest.get(receipt & _NUMBER, (0, None))
        return latest == receipt and self._count - count < _KEPT

    def add(self, receipt: int) -> None:
        self._count += 1
        self._latest[receipt & _NUMBER] = self._count, receipt
        self._unsaved.append(receipt)
        if len(self._unsaved) > 2 * _KEPT:
            del self._unsaved[:_KEPT]

    def save(self) -> None:
        if self._unsaved:
            self._journal.add("receipts", id=self._count, packets=np.array(self._unsaved, "<u8").tobytes())
            self._journal.rows("DELETE FROM receipts WHERE id <= ?", self._count - _KEPT)
            self._unsaved.clear()

    def clear(self) -> None:
        """A new session numbers its packets from the start again."""
        self._journal.rows("DELETE FROM receipts")
        self._latest, self._unsaved = {}, []
