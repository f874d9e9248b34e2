"""Bringing any source's samples into the form that is judged: a model's channels and units, or as they come."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from cutwise.io.recordings import AUTO, Reading, Signals, Stream
from cutwise.io.source import Block, Source, Track
from cutwise.runtime.compiled import compiled
from cutwise.signals.passes import Pass
from cutwise.signals.windows import Windowing
from cutwise.units import split_header
from cutwise.wear.cut_columns import Measuring, cells_of
from cutwise.wear.cut_files import cut_file
from cutwise.wear.evidence import Evidence
from cutwise.wear.sensors import Sensors, plain_sensors
from cutwise.wear.study import Study

_WILDEST = 1e30  # beyond it, an instrument is saying that it is over its range


@dataclass(frozen=True)
class Wiring:
    """How a live source's channels become those that are judged."""

    signals: Signals
    tracks: list[int]
    gains: np.ndarray

    def __call__(self, block: np.ndarray) -> np.ndarray:
        """From (its channels, samples), of floats of either width."""
        return _picked(block, self.tracks, self.gains)


@dataclass(frozen=True)
class Intake:
    sensors: Sensors | None  # a model's
    given: Reading
    windowing: Windowing

    @property
    def reading(self) -> Reading:
        return self.sensors.reading_for(self.given) if self.sensors else self.given

    @contextmanager
    def open(self, study: Study, cut: int) -> Iterator[Stream]:
        if self.sensors:
            with self.sensors.open(study, cut, self.given) as stream:
                yield stream
        else:
            with cut_file(study, cut, self.given).open() as stream:
                self.windowing.in_samples(stream.known_rate(), stream.source)
                yield stream.trimmed(self.given.start, self.given.stop)

    def stream(self, file: Source, source: str) -> Stream:
        stream = self.reading.stream(file, source)
        stream = self.sensors.conformed(stream, self.given) if self.sensors else stream
        self.windowing.in_samples(stream.known_rate(), source)
        return stream

    def wiring(self, headers: Sequence[str], rate: float | None, source: str) -> Wiring:
        """Found by reading one sample of ones, so that names, rates and units follow the rules for files."""
        tracks = [Track(*split_header(header), rate) for header in headers]
        stream = self.stream(Source(tracks, lambda chosen: iter([[np.ones(1)] * len(chosen)])), source)
        return Wiring(stream.signals, stream.tracks, np.ravel(next(stream.blocks)))

    def measured(self, signals: Signals, passes: Sequence[Pass]) -> tuple[Evidence, dict[str, Any]]:
        """A cut's evidence, and the cells that the journal keeps of it."""
        units, rate = dict(zip(signals.channels, signals.units, strict=True)), signals.known_rate()
        is_zeroed = bool(passes[0].zeroed) and (self.sensors.is_zeroed if self.sensors else self.given.zero == AUTO)
        how = Measuring(rate, self.windowing, is_zeroed)
        kept = plain_sensors(units, how).evidence(passes)
        sensors = self.sensors
        is_same = sensors is None or (sensors.is_zeroed == is_zeroed and not sensors.keeps_windows)
        return sensors.evidence(passes) if sensors and not is_same else kept, cells_of(kept, units, how)


def as_array(block: Block) -> np.ndarray:
    """(channels, samples) of our own."""
    return _picked(np.array(block), list(range(len(block))), np.ones(len(block)))


def _picked(block: np.ndarray, tracks: list[int], gains: np.ndarray) -> np.ndarray:
    samples = block.astype(np.float64, order="C")
    samples = samples if tracks == list(range(len(block))) else samples[tracks]
    _scale(samples, gains)
    return samples


@compiled
def _scale(samples: np.ndarray, gains: np.ndarray) -> None:
    for k in range(len(gains)):
        values, gain = samples[k], gains[k]
        for sample in range(len(values)):
            values[sample] = values[sample] * gain if abs(values[sample]) <= _WILDEST else np.nan
