"""Replays a control's log from a file."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from cutwise.io.log_columns import POSITION, TIME
from cutwise.io.paths import file_digest
from cutwise.io.recordings import RecordingStream
from cutwise.monitor.feed import CutPasses, Intake
from cutwise.monitor.journal import reading
from cutwise.monitor.machine import Machine
from cutwise.monitor.sources import Sink, SourceOptions, chunks
from cutwise.monitor.sources.replay import PACED_SECONDS, Replay
from cutwise.signals.passes import DamagedRecording, RecordingMeter
from cutwise.wear.cut import Row
from cutwise.wear.study import study_of_recordings

_IDENTIFYING_BYTES = 2**12  # a log that has grown is still the same log
_LONGEST_WAIT = 2.0  # s; a pause in the log, such as a night, is not replayed


class LogReplay(Replay):
    description, options = (
        "a control's log",
        ("--speed", "--already-cut", "--role", "--devices", "--device", "--from", "--to"),
    )
    queue_bytes = 2**24

    def __init__(self, options: SourceOptions) -> None:
        super().__init__(options)
        self._log = options.log_reading
        self.files = [self._path, *map(Path, filter(None, [options.devices]))]
        with self._log.open(self._path) as (columns, blocks):  # so that a fault is found before anything is written
            first = next(blocks, np.empty((columns.places.max() + 1, 0)))
            self.is_simulated, self._origin = columns.is_simulated(first), float(next(iter(first[TIME]), 0))

    def read(self, sink: Sink) -> None:
        name = f"log {file_digest(self._path, _IDENTIFYING_BYTES)} {sink.machine_name}"
        with reading(sink.journal.path) as journal:
            earlier = journal.first("SELECT size FROM inputs WHERE name = ?", name)

        def on_taken(position: float) -> None:
            sink.journal.add("inputs", name=name, digest=name, size=int(position))

        def begin(machine: Machine) -> None:
            machine.begin_log(columns, on_taken, is_resumed=bool(earlier))
            assert machine.log is not None
            machine.log.sensor_features = samples.features if samples else None

        with ExitStack() as stack:
            columns, blocks = stack.enter_context(self._log.open(self._path))
            samples = None
            if sink.intake.sensors:
                intake = replace(sink.intake, given=replace(sink.intake.given, start=None, stop=None))
                stream = stack.enter_context(intake.open(study_of_recordings([self._path]), 0))
                samples = _Samples(stream, intake, self._origin)
            sink.submit(begin)
            for block in self._trimmed(blocks):
                for part in self._paced(sink, block[:, block[POSITION] >= earlier["size"]] if earlier else block):
                    sink.submit(partial(Machine.take_log, block=part), part.nbytes)
            sink.submit(Machine.end_stream)
            sink.submit_and_wait(lambda _: None)  # the samples stay open until the last use is judged

    def _trimmed(self, blocks: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
        """The moments between --from and --to."""
        start, stop, origin = self._log.reading.start, self._log.reading.stop, self._origin
        for block in blocks:
            if (start or stop) and block.shape[1]:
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


class _Samples:
    """The log read a second time as a recording, for a model that needs the features of its sensors."""

    def __init__(self, stream: RecordingStream, intake: Intake, origin: float) -> None:
        self._stream, self._intake, self._origin = stream, intake, origin
        self._chunks, self._rest, self._position = chunks(stream, 10.0), np.empty((0, 0)), 0

    def features(self, start: float, end: float) -> Row:
        """The features between two of the log's times, as `wear predict` computes them for a file."""
        signals, sensors = self._stream.signals, self._intake.sensors
        first, stop = (round((moment - self._origin) * signals.known_rate()) for moment in (start, end))
        meter, passes = RecordingMeter(signals, self._intake.windowing), []
        while (
            self._position < stop and (block := self._rest if self._rest.size else next(self._chunks, None)) is not None
        ):
            taken, self._rest = block[:, : stop - self._position], block[:, stop - self._position :]
            passes += meter.push(taken[:, max(0, first - self._position) :])
            self._position += taken.shape[1]
        assert sensors is not None
        try:
            return self._intake.measured(CutPasses(signals, meter.usable(passes + meter.finish())))[1]
        except DamagedRecording as failure:
            return sensors.cells_of(sensors.damaged(str(failure)))
