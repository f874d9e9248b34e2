"""Finding the cuts in a stream of samples: where each starts and ends, its steady part, and its zero level.

The air detector decides what is air. A cut is returned about two seconds after it ends, and no result depends on how
the stream is split into blocks.
"""

from copy import copy
from dataclasses import dataclass, field

import numpy as np

from cutwise.io.recording_file import Block
from cutwise.io.recordings import RecordingInfo
from cutwise.runtime.compiled import compiled, read_only
from cutwise.signals import air
from cutwise.signals.air import SPAN, AirDetector, QuietPart, Zero
from cutwise.signals.features import column_medians, zero_if_missing


@dataclass(frozen=True)
class Segment:
    """Where one cut lies in a stream, in samples from the start of the stream."""

    start: int
    end: int
    steady_start: int
    steady_end: int
    first_window: int  # its windows are counted from here
    zero: Zero | None  # None if there was no air, or if the air may have been lighter cutting
    strength: float = 0.0  # its RMS about the quiet parts beside it; 0 if there are none

    @property
    def is_in_doubt(self) -> bool:
        """Whether it has quiet parts beside it that may be lighter cutting, so that they gave no zero level."""
        return self.zero is None and self.strength > 0

    @property
    def has_edges(self) -> bool:
        """Whether it has an entry or an exit, and is not simply all of the stream."""
        return self.zero is not None or self.is_in_doubt


@dataclass
class _OpenSegment:
    """A segment that is still being found. Positions are in frames."""

    start: int
    before: QuietPart | None  # None if the stream began in this cut
    cursor: int  # no earlier frame is steady
    steady_start: int | None = None
    steady_end: int = 0
    end: int = 0
    exit_seen: int = 0
    strength: float = 0.0
    average: np.ndarray = field(default_factory=lambda: np.empty(0))  # the cut's average span


@dataclass(eq=False)
class Segmenter:
    """Splits a stream into segments. Push blocks of any size, and call `finish` at the end."""

    signals: RecordingInfo
    whole: bool = False  # take the whole stream as one segment
    steady_share: float = 0.97  # of the level ahead; the steady part starts here
    contact_share: float = 0.1  # of the level ahead; the cut starts here
    tail_share: float = 0.7  # of the cut's strength; a current or a vibration that ends lower is dying away
    look_ahead: int = 8 * SPAN  # frames that give the level ahead
    longest_ramp: int = 80 * SPAN  # frames
    shortest_light_cut: int = 6 * SPAN  # frames, for a lighter cut that looks like air
    longest_light_cut: int = 480 * SPAN

    def __post_init__(self) -> None:
        self.detector = AirDetector(self.signals.known_rate(), self.signals.channels, self.signals.units)
        # The first frames are kept in `_opening`, because they can be judged only after air has given the zero level.
        self._frames = self._opening = _Frames(self.signals)
        self._history = self.longest_ramp + 2 * self.look_ahead
        self._position = self._quiet_since = 0
        self._cutting: _OpenSegment | None = _OpenSegment(0, None, 0)
        self._ended: _OpenSegment | None = None  # it waits for the air after it to settle
        self._light: _OpenSegment | None = None  # the part since the last exit, while it may be a lighter cut
        self._last_air: QuietPart | None = None  # the latest that gave a zero
        self._drift = np.zeros(len(self.signals.channels))

    @property
    def has_cut_waiting(self) -> bool:
        """Whether the tool has left the work, and the air after that cut has yet to settle."""
        return self._ended is not None

    @property
    def first_windows(self) -> list[int]:
        """The `first_window` of each segment that is not yet returned, where it is known."""
        starts = [self._first_window(cut) for cut in (self._ended, self._light, self._cutting) if cut]
        return [start for start in starts if start is not None]

    @property
    def horizon(self) -> int:
        """The earliest sample at which the windows can start, for any segment that is not in `first_windows`."""
        earliest = self._position - air.CONFIRMATION
        if self._cutting and self._first_window(self._cutting) is None:
            earliest = min(earliest, self._cutting.cursor)
        return max(0, earliest) * self._frames.size

    def push(self, block: Block) -> list[Segment]:
        """Take the next samples, and return the segments that they complete."""
        frames, segments = self._frames, []
        if self.whole:
            frames.samples += len(block[0])
            self._position = frames.samples // frames.size
            return []
        frames.add(block)
        if frames.first == 0:
            self._opening = copy(frames)
        while self._position <= frames.end - SPAN:
            due = self._ended.exit_seen + air.SETTLING if self._ended else frames.end
            event, self._position = self.detector.update(
                frames.means, frames.variances, frames.first, self._position, min(due, frames.end - SPAN + 1)
            )
            if self._ended and (event == air.ENTERED or self._position >= due):
                segments.append(self._close(self._ended, self._latest_air()))
            if event in (air.ENTERED, air.DEEPENED):
                segments += self._enter(is_deeper=event == air.DEEPENED)
            elif event != air.NOTHING:
                self._leave(is_cut=event == air.LEFT)
        if self._light and self._position > self._light.start + self.longest_light_cut + air.CONFIRMATION:
            self._light = None
        if self._cutting and self._cutting.before:
            self._find_steady_start(self._cutting, frames, self._cutting.before, self._position, is_over=False)
        frames.forget_before(self._position - self._history)
        return segments

    def finish(self) -> list[Segment]:
        """The remaining segments, at the end of the stream. A stream with no air is one segment."""
        if self._cutting and self._cutting.before:
            return [self._close(self._trimmed(self._cutting, self._frames.end, self._latest_air()), None)]
        if self._cutting:
            return [Segment(0, self._frames.samples, 0, self._frames.samples, 0, None)]
        segments = [self._close(self._ended, self._latest_air())] if self._ended else []
        return segments + self._light_cut(self._frames.end, None)

    def _enter(self, *, is_deeper: bool) -> list[Segment]:
        start, before = max(0, self._position - air.CONFIRMATION), self._latest_air()
        if is_deeper and self._cutting and self._cutting.before:
            before = self._cutting.before
            segments = [self._close(self._trimmed(self._cutting, start, before), None)]
        elif segments := self._light_cut(start, self.detector.spans[air.NOW, air.MEAN]):
            before = self._last_air or before
        self._cutting = _OpenSegment(start, before, start)
        return segments

    def _leave(self, *, is_cut: bool) -> None:
        self._quiet_since = frame = self._position - 1
        if is_cut and self._cutting:
            quiet, before = self._latest_air(), self._cutting.before
            self._ended = self._trimmed(self._cutting, frame, quiet)
            if before and self.detector.has_moved(before, quiet, self._ended.average):
                self._light = _OpenSegment(frame, before, frame, frame + SPAN, average=self._ended.average)
        self._cutting = None

    def _light_cut(self, end: int, following: np.ndarray | None) -> list[Segment]:
        """The part since the last exit, if it was a lighter cut. `following` is the level that comes after it."""
        cut, self._light, zero = self._light, None, self._last_air
        if not (cut and zero and self.shortest_light_cut <= end - cut.start <= self.longest_light_cut):
            return []
        first = max(cut.start + SPAN, end - self.look_ahead - SPAN)
        powers = self._frames.powers(first, end - SPAN, zero.level, self.detector.weights)
        early, late = (half.mean() for half in np.array_split(powers, 2))
        is_slow_exit = late < self.steady_share**2 * early
        if is_slow_exit or not self.detector.is_lighter_cut(self._latest_air(), zero, cut.average, following):
            return []
        cut.before = zero
        return [self._close(self._trimmed(cut, end, zero), None)]

    def _first_window(self, cut: _OpenSegment) -> int | None:
        if cut.before is None:
            return 0
        return None if cut.steady_start is None else cut.steady_start * self._frames.size

    def _latest_air(self) -> QuietPart:
        """The detector's latest air, with the slope and the noise of the two seconds that lead up to it."""
        frames, span, at = self._frames, self.detector.spans[air.AIR].copy(), self.detector.air_at
        first = max(self._quiet_since, at - self.look_ahead, self._position - self._history)
        count = max(0, at + SPAN - first) // SPAN
        drift, noise = np.zeros_like(self._drift), span[air.NOISE]
        if count > 1:
            part = slice(at + SPAN - count * SPAN - frames.first, at + SPAN - frames.first)
            means = frames.means[part].reshape(count, SPAN, -1).mean(axis=1)
            lag = count // 2  # medians, because a knock or the end of a ramp may lie among the spans
            drift = zero_if_missing(column_medians(means[lag:] - means[:-lag])) / (lag * SPAN * frames.size)
            noise = column_medians(frames.variances[part].reshape(count, SPAN, -1).mean(axis=1))
        middle = (at + SPAN / 2) * frames.size
        return QuietPart(middle, span[air.MEAN], drift, noise, max(1, count) * SPAN * frames.size)

    def _trimmed(self, cut: _OpenSegment, end: int, zero: Zero) -> _OpenSegment:
        """Find both ends of a cut whose exit was seen at frame `end`."""
        cut.average = self.detector.spans[air.CUT].copy()
        self._find_steady_start(cut, self._frames if cut.before else self._opening, cut.before or zero, end)
        first = max(cut.start, end - self.longest_ramp - self.look_ahead)
        powers = self._frames.powers(first, end, zero.level, self.detector.weights)[::-1]
        cut.strength = float(np.sqrt(powers.mean())) if len(powers) else 0.0
        tail = (self.tail_share * cut.strength) ** 2 if self.detector.is_idling else 0.0
        steady, contact = self._ramp(powers, 0, is_over=True, least=tail)
        cut.steady_end, cut.end, cut.exit_seen = end - steady - SPAN // 2, end - (contact or 0), end
        return cut

    def _find_steady_start(
        self, cut: _OpenSegment, frames: "_Frames", zero: Zero, end: int, *, is_over: bool = True
    ) -> None:
        if cut.steady_start is None:
            end = min(end, cut.start + self.longest_ramp + self.look_ahead + SPAN)
            powers = frames.powers(cut.start, end, zero.level, self.detector.weights)
            steady, contact = self._ramp(powers, cut.cursor - cut.start, is_over=is_over)
            cut.cursor = cut.start + steady
            if contact is not None:
                # A span that is level on average may still begin on the ramp.
                cut.steady_start = cut.cursor + SPAN // 2 * (cut.cursor > 0)
                cut.start += contact

    def _ramp(self, powers: np.ndarray, first: int, *, is_over: bool, least: float = 0.0) -> tuple[int, int | None]:
        """The first frame from `first` on that is as strong as those ahead, and the first in contact with the work.

        No power under `least` is steady. If more frames are needed to tell, returns the frame to go on from, and None.
        """
        if len(powers) < SPAN:
            return 0, 0 if is_over else None
        levels = np.convolve(powers, np.ones(SPAN), "valid") / SPAN
        last = len(levels) if is_over else len(levels) - self.look_ahead + 1
        frame = _first_steady(levels, first, last, self.look_ahead, self.steady_share**2, least, self.longest_ramp)
        if frame >= last:
            return frame, None
        ahead = np.sort(levels[frame : frame + self.look_ahead])
        return frame, int(np.argmax(powers >= self.contact_share**2 * ahead[3 * len(ahead) // 4]))

    def _close(self, cut: _OpenSegment, after: QuietPart | None) -> Segment:
        size, self._ended = self._frames.size, None
        steady = (cut.steady_start or 0) * size, max(cut.steady_start or 0, cut.steady_end) * size
        zero = self._zero(self.detector.trusted_air(cut.before, after, cut.average, self._last_air))
        return Segment(cut.start * size, cut.end * size, *steady, self._first_window(cut) or 0, zero, cut.strength)

    def _zero(self, sides: list[QuietPart]) -> Zero | None:
        """The line through the air on both sides of a cut. With air on one side, it has the previous line's slope."""
        if not sides:
            return None
        first, last = sides[0], sides[-1]
        if len(sides) == 2:
            self._drift = zero_if_missing((last.level - first.level) / (last.sample - first.sample))
        self._last_air, from_last = last, last.level + (first.sample - last.sample) * self._drift
        return Zero(first.sample, np.where(np.isnan(first.level), from_last, first.level), self._drift)


class _Frames:
    """The latest frames of a stream. `means` and `variances` have the shape (frames, channels), from frame `first`."""

    def __init__(self, signals: RecordingInfo) -> None:
        self.size, self._held = air.frame_size(signals.known_rate()), list(map(signals.channels.index, signals.held))
        self.first = self.samples = 0
        self.means = self.variances = np.empty((0, len(signals.channels)))
        self._rest = [np.empty(0)] * len(signals.channels)  # the samples of an incomplete frame

    @property
    def end(self) -> int:
        return self.first + len(self.means)

    def add(self, block: Block) -> None:
        self.samples += len(block[0])
        lacking = -len(self._rest[0]) % self.size
        new = np.empty((2, len(block), self.samples // self.size - self.end))
        for k, values in enumerate(block):  # in two parts, because copying a long block is slow
            head, tail = np.concatenate([self._rest[k], values[:lacking]]), values[lacking:]
            done = len(head) // self.size
            _measure_frames(read_only(head), self.size, new[0, k, :done], new[1, k, :done])
            _measure_frames(read_only(tail), self.size, new[0, k, done:], new[1, k, done:])
            self._rest[k] = (tail[len(tail) // self.size * self.size :] if len(values) >= lacking else head).copy()
        new[1, self._held] *= 0  # how often a held value changes says nothing about cutting
        self.means = np.ascontiguousarray(np.concatenate([self.means, new[0].T]))
        self.variances = np.ascontiguousarray(np.concatenate([self.variances, new[1].T]))

    def forget_before(self, frame: int) -> None:
        if (count := frame - self.first) > 0:
            self.first, self.means, self.variances = frame, self.means[count:], self.variances[count:]

    def powers(self, first: int, end: int, level: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Each frame's weighted mean square about `level`."""
        part = slice(first - self.first, end - self.first)
        return zero_if_missing(((self.means[part] - level) ** 2 + self.variances[part]) * weights).sum(axis=1)


@compiled
def _first_steady(
    levels: np.ndarray, first: int, last: int, look_ahead: int, share: float, least: float, latest: int
) -> int:
    """The first frame that has `share` of the upper quartile of the levels ahead."""
    for frame in range(first, last):
        ahead, weaker = levels[frame : frame + look_ahead], 0
        for level in ahead:  # counting is far quicker than sorting
            weaker += share * level <= levels[frame]
        if (weaker > 3 * len(ahead) // 4 and levels[frame] >= least) or frame >= latest:
            return frame
    return max(first, last)


@compiled
def _measure_frames(samples: np.ndarray, size: int, means: np.ndarray, variances: np.ndarray) -> None:
    """Write each frame's mean and variance. A frame with a missing sample gets NaN."""
    for frame in range(len(means)):
        values = samples[frame * size :]
        origin, total, squares = values[0], 0.0, 0.0
        for k in range(size):
            deviation = values[k] - origin
            total += deviation
            squares += deviation * deviation
        means[frame] = origin + total / size
        variances[frame] = abs(squares - total * total / size) / size
