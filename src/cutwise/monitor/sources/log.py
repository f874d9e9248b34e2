"""Replays a control's log from a file."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from cutwise.io.log_columns import POSITION, TIME
from cutwise.io.paths import file_digest
from cutwise.monitor.journal import reading
from cutwise.monitor.machine import Machine
from cutwise.monitor.sources import Sink, SourceOptions
from cutwise.monitor.sources.replay import PACED_SECONDS, Replay

_IDENTIFYING_BYTES = 2**12  # a log that has grown is still the same log
_LONGEST_WAIT = 2.0  # s; a pause in the log, such as a night, is not replayed


class LogReplay(Replay):
    description, options = "a control's log", ("--speed", "--already-cut", "--role", "--devices", "--device", "--from", "--to")
    queue_bytes = 2**24

    def __init__(self, options: SourceOptions) -> None:
        super().__init__(options)
        self._log = options.log_reading
        self.files = [self._path, *map(Path, filter(None, [options.devices]))]
        with self._log.open(self._path) as (columns, blocks):  # so that a fault is found before anything is written
            first = next(blocks, np.empty((columns.places.max() + 1, 0)))
            self.is_simulated = columns.is_simulated(first)

    def read(self, sink: Sink) -> None:
        name = f"log {file_digest(self._path, _IDENTIFYING_BYTES)} {sink.machine_name}"
        with reading(sink.journal.path) as journal:
            earlier = journal.first("SELECT size FROM inputs WHERE name = ?", name)

        def on_taken(position: float) -> None:
            sink.journal.add("inputs", name=name, digest=name, size=int(position))

        with self._log.open(self._path) as (columns, blocks):
            sink.submit(partial(Machine.begin_log, columns=columns, is_resumed=bool(earlier)))
            for block in self._trimmed(blocks):
                for part in self._paced(sink, block[:, block[POSITION] >= earlier["size"]] if earlier else block):
                    sink.submit(partial(Machine.take_log, block=part, on_taken=on_taken), part.nbytes)
        sink.submit(lambda machine: machine.log and machine.log.close(on_taken))

    def _trimmed(self, blocks: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
        """The moments between --from and --to."""
        start, stop, origin = self._log.reading.start, self._log.reading.stop, None
        for block in blocks:
            if (start or stop) and block.shape[1]:
                origin = block[TIME, 0] if origin is None else origin
                block = block[:, (block[TIME] >= origin + (start or 0)) & (block[TIME] < origin + (stop or np.inf))]
            yield block

    def _paced(self, sink: Sink, block: np.ndarray) -> Iterator[np.ndarray]:
        if not self._speed or not block.shape[1]:
            yield np.ascontiguousarray(block)
            return
        steps = np.diff(block[TIME], prepend=block[TIME, 0]).clip(0, _LONGEST_WAIT * max(self._speed, 1))
        starts = np.flatnonzero(np.diff(np.cumsum(steps) // (PACED_SECONDS * max(self._speed, 1)), prepend=-1))
        for first, stop in zip(starts, [*starts[1:], len(steps)], strict=True):
            self._wait(sink, steps[first:stop].sum())
            yield block[:, first:stop].copy()
