"""From a stream of samples to the features of each pass of the tool.

A pass is a segment together with the features of its steady windows. Only a few seconds of samples are held in memory.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from cutwise.errors import CutwiseError, warn
from cutwise.io.recording_file import Block
from cutwise.io.recordings import RecordingInfo
from cutwise.signals.air import IN_AIR
from cutwise.signals.breakage import BreakageDetector
from cutwise.signals.features import Windowing, Windows, measure_windows
from cutwise.signals.segmentation import Segment, Segmenter

_BATCH_SECONDS = 0.25  # small blocks are collected for this long, and then processed together
OVER_RANGE = 1e30  # an instrument sends a larger value to say that it is over its range
_CORRUPT = 1e20  # no measurement is this large, in any unit


class DamagedRecording(CutwiseError):
    """A recording was read to its end, but its samples give no cut that can be measured."""


@dataclass(frozen=True)
class Pass:
    """One pass of the tool through the work. Times are in seconds from the start of the file."""

    start: float
    end: float
    raw: Windows  # of the steady part, as recorded
    zeroed: Windows | None  # with the air's offset and drift subtracted; None if there was no air
    segment: Segment

    def windows(self, *, zero: bool) -> Windows:
        return self.zeroed if zero and self.zeroed else self.raw


class PassMeter:
    """Measures the passes in a stream. Push blocks of any size, and get each pass soon after it ends."""

    def __init__(self, signals: RecordingInfo, windowing: Windowing) -> None:
        self.signals, self.rate, self._window = signals, signals.known_rate(), windowing.window
        self._length, self._hop = windowing.in_samples(self.rate, signals.source)
        self.segmenter, self._further = Segmenter(signals, windowing.whole), windowing.further
        self._buffer = np.empty((len(signals.channels), 0))
        # Positions in the stream: the start of the buffer, the first sample still needed, and the first not processed.
        self._first = self._needed = self._processed = self.samples = 0
        self._measured: dict[int, list[Windows]] = {}  # by the first window of each open segment; starts are in samples

    @property
    def is_in_air(self) -> bool:
        """Whether the tool is in air, and no earlier sample can still turn out to belong to a cut."""
        return self.segmenter.detector.phase == IN_AIR and not self._measured and not self.segmenter.has_cut_waiting

    def push(self, block: Block | np.ndarray) -> list[Pass]:
        """Take the next samples, of shape (channels, samples), and return the passes that they complete."""
        count, used = len(block[0]), self.samples - self._first
        if used + count > self._buffer.shape[1]:
            kept = self._buffer[:, self._needed - self._first : used]
            used, self._first = kept.shape[1], self._needed
            if (size := 2 * used + count) > self._buffer.shape[1]:  # with room to spare, samples are seldom moved
                self._buffer = np.empty((len(kept), size))
            for row, values in zip(self._buffer, kept, strict=True):  # all at once, NumPy would copy them twice
                row[:used] = values
        if isinstance(block, np.ndarray):
            self._buffer[:, used : used + count] = block
        else:
            np.stack(block, out=self._buffer[:, used : used + count])
        self.samples += count
        return self.flush() if self.samples - self._processed >= _BATCH_SECONDS * self.rate else []

    def flush(self) -> list[Pass]:
        """Process every sample so far, without waiting for more."""
        new, self._processed = self._buffer[:, self._processed - self._first : self.samples - self._first], self.samples
        passes = [self._pass(segment) for segment in self.segmenter.push(list(new))]
        self._measured = {first: self._measure(first, self.samples) for first in self.segmenter.first_windows}
        self._needed = max(self._needed, min([self.segmenter.horizon, *map(self._next_start, self._measured)]))
        return passes

    def finish(self) -> list[Pass]:
        """The remaining passes, at the end of the stream."""
        return self.flush() + [self._pass(segment) for segment in self.segmenter.finish()]

    def usable(self, passes: list[Pass]) -> list[Pass]:
        """Of all the passes of one recording, those that are real cuts and have at least one window."""
        passes = list(compress(passes, self.segmenter.detector.are_cuts([found.segment.strength for found in passes])))
        kept, source = [found for found in passes if len(found.raw.starts)], self.signals.source
        if not kept:
            steady = max((found.segment.steady_end - found.segment.steady_start for found in passes), default=0)
            what, fix = ("it", "a longer recording") if steady == self.samples else ("its steady cutting", "--whole")
            raise DamagedRecording(
                f"{source}: {what} lasts {steady / self.rate:g} s, less than one window of {self._window:g} s. "
                f"Use a shorter --window, or {fix}."
            )
        if short := len(passes) - len(kept):
            warn(f"{source}: {short} of its {len(passes)} cuts are left out, because they are shorter than --window.")
        if any(found.segment.is_in_doubt for found in kept):
            warn(
                f"{source}: its quiet parts could be either lighter cutting or air with a large offset. They are left "
                "out, and no zero level is subtracted. To keep them, give --whole."
            )
        return kept

    def read(self, blocks: Iterable[Block]) -> list[Pass]:
        """The usable passes of a whole recording."""
        return self.usable([found for block in blocks for found in self.push(block)] + self.finish())

    def _next_start(self, first: int) -> int:
        """Where the next window starts, for the segment whose first window starts at `first`."""
        parts = self._measured.get(first)
        return int(parts[-1].starts[-1]) + self._hop if parts else first

    def _measure(self, first: int, end: int) -> list[Windows]:
        """The windows from `first` on, with those that end by `end` added."""
        parts = self._measured.setdefault(first, [])
        starts = np.arange(self._next_start(first), end - self._length + 1, self._hop, dtype=np.int64)
        if len(starts):
            parts.append(self._windows(starts))
        return parts

    def _windows(self, starts: np.ndarray) -> Windows:
        features, has_gap = measure_windows(self._buffer, starts - self._first, self._length, self.rate, self._further)
        return Windows(starts, features, has_gap, self.signals.channels, self._further.names)

    def _pass(self, segment: Segment) -> Pass:
        every = joined(self._measure(segment.first_window, segment.steady_end) or [self._windows(np.arange(0))])
        is_steady = (every.starts >= segment.steady_start) & (every.starts + self._length <= segment.steady_end)
        starts, origin = every.starts[is_steady], self.signals.start
        features, has_gap = every.features[is_steady], every.has_gap[is_steady]
        raw = replace(every, starts=origin + starts / self.rate, features=features, has_gap=has_gap)
        zeroed = raw.minus(segment.zero.at(starts + self._length / 2), self._length) if segment.zero else None
        return Pass(origin + segment.start / self.rate, origin + segment.end / self.rate, raw, zeroed, segment)


class RecordingMeter(PassMeter):
    """Measures a recording that is one cut of a tool, and watches it for breakage and for corrupt samples.

    It knows nothing of the tool's earlier cuts, so that the result depends on this recording alone.
    """

    def __init__(self, signals: RecordingInfo, windowing: Windowing) -> None:
        super().__init__(signals, windowing)
        self._breakage, self._largest = BreakageDetector(self.rate, signals.channels, signals.units), 0.0
        self._kinds: set[int] = set()

    @property
    def events(self) -> list[int]:
        """The kinds of breakage that were found, and that the rest of the recording has not disproved."""
        return sorted(kind for kind in self._kinds if not self._breakage.is_disproved(kind))

    def push(self, block: Block | np.ndarray) -> list[Pass]:
        samples = np.ascontiguousarray(block, np.float64)
        if not max(samples.max(initial=0), -samples.min(initial=0)) < _CORRUPT:
            samples = np.where(np.abs(samples) <= OVER_RANGE, samples, np.nan)
            self._largest = np.fmax.reduce(np.abs(samples), axis=None, initial=self._largest)
        self._kinds.update(event.kind for event in self._breakage.update(samples))
        return super().push(samples)

    def usable(self, passes: list[Pass]) -> list[Pass]:
        if self._largest >= _CORRUPT:
            raise DamagedRecording(
                f"{self.signals.source}: it is corrupt, with values as large as {self._largest:.0e}. "
                "Replace it with a good copy."
            )
        passes = super().usable(passes)
        if all(np.isnan(found.raw.features).all() for found in passes):
            raise DamagedRecording(f"{self.signals.source}: its samples are missing or over range. Check the sensors.")
        return passes


def joined(parts: Sequence[Windows]) -> Windows:
    """The windows of all parts, one after another."""
    arrays = zip(*((part.starts, part.features, part.has_gap) for part in parts), strict=True)
    starts, features, has_gap = map(np.concatenate, arrays)
    return Windows(starts, features, has_gap, parts[0].channels, parts[0].further)
