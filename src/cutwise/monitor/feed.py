"""The path of one machine's live samples, from its source to finished cuts.

`Intake` converts a source's samples to the channels and units of the model. `Feed` then splits them into cuts: at the
air, at events, and at interruptions of the stream. A stretch is a run of samples with no interruption in it.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np

from cutwise.io.log_columns import LogRoles, roles_by_name
from cutwise.io.logs import LogReading, is_spindle_log
from cutwise.io.recording_file import Block, RecordingFile, Track
from cutwise.io.recordings import AUTO, Reading, RecordingInfo, RecordingStream
from cutwise.monitor.schema import StreamProgress
from cutwise.monitor.scope import Oscilloscope
from cutwise.runtime.compiled import compiled
from cutwise.signals.air import CUTTING, IN_AIR, OPENING
from cutwise.signals.breakage import BreakageDetector, BreakageEvent, BreakageThresholds, new_baseline
from cutwise.signals.features import Windowing, column_medians
from cutwise.signals.passes import OVER_RANGE, Pass, PassMeter, RecordingMeter
from cutwise.units import join_header, split_header
from cutwise.wear.cut import Cut
from cutwise.wear.sensors import CUTTING as CUTTING_SECONDS
from cutwise.wear.sensors import Sensors, cut_file, unscaled_sensors
from cutwise.wear.study import Study

_KEPT_BASELINES = 256
_IDLE_SHARE = 0.15  # of the last cut's RMS about its zero level


@dataclass(frozen=True)
class ChannelMap:
    """Which of a live source's channels are used, and the gains that convert their units."""

    signals: RecordingInfo
    tracks: list[int]
    gains: np.ndarray

    def __call__(self, block: np.ndarray) -> np.ndarray:
        """Convert a block of shape (source's channels, samples), in single or double precision."""
        samples = block.take(self.tracks, axis=0).astype(np.float64, copy=False)
        _scale(samples, self.gains)
        return samples


@dataclass(frozen=True)
class Intake:
    """Reads any source in the channels and units of the model. With no model, channels are taken as they come."""

    sensors: Sensors | None  # the model's
    given: Reading  # the user's options
    windowing: Windowing
    roles: Mapping[str, str] = field(default_factory=dict)  # of the channels of a control's log
    is_log: bool = False  # whatever the channels' names, since the model can read nothing else

    def log_roles(self, headers: Sequence[str], rate: float | None, source: str) -> LogRoles | None:
        """The roles of a live source's channels, if they are a control's log and not a sensor's signals."""
        roles = roles_by_name(headers, headers)
        if self.sensors or not (
            self.is_log or self.roles or roles.says_what_is_cut or is_spindle_log(headers, roles, rate or np.inf)
        ):
            return None
        return LogReading(self.given, self.roles).checked(roles, headers, source)

    @property
    def reading(self) -> Reading:
        return self.sensors.reading_for(self.given) if self.sensors else self.given

    @contextmanager
    def open(self, study: Study, cut: int) -> Iterator[RecordingStream]:
        """The recording of one row of a study."""
        if self.sensors:
            with self.sensors.open(study, cut, self.given) as stream:
                yield stream
        else:
            with cut_file(study, cut, self.given).open() as stream:
                self.windowing.in_samples(stream.known_rate(), stream.source)
                yield stream.trimmed(self.given.start, self.given.stop)

    def stream(self, file: RecordingFile, source: str) -> RecordingStream:
        headers = [join_header(file.tracks[k].name, file.tracks[k].unit) for k in file.channel_names]
        rate = self.given.rate or next((track.rate for track in file.tracks if track.rate), None)
        if roles := self.log_roles(headers, rate, source):  # its context is kept, and it needs no windows
            return replace(self.given, channels=tuple(roles.headers)).stream(file, source)
        stream = self.reading.stream(file, source)
        stream = self.sensors.conformed(stream, self.given) if self.sensors else stream
        self.windowing.in_samples(stream.known_rate(), source)
        return stream

    def channel_map(self, headers: Sequence[str], rate: float | None, source: str) -> ChannelMap:
        """Map these channels by reading a sample of ones as if from a file, so that both follow the same rules."""
        tracks = [Track(*split_header(header), rate) for header in headers]
        stream = self.stream(RecordingFile(tracks, lambda chosen: iter([[np.ones(1)] * len(chosen)])), source)
        return ChannelMap(stream.signals, stream.tracks, np.ravel(next(stream.blocks)))

    def measured(self, found: "CutPasses") -> tuple[Cut, dict[str, Any]]:
        """A cut's features as the model needs them, and as the journal stores them."""
        signals, passes = found.signals, found.passes
        units, rate = dict(zip(signals.channels, signals.units, strict=True)), signals.known_rate()
        zeroed = self.sensors.zeroed_channels if self.sensors else signals.channels * (self.given.zero == AUTO)
        stored = unscaled_sensors(units, rate, self.windowing, zeroed=zeroed if passes[0].zeroed else ())
        if found.is_short:
            cells = stored.cells_of(stored.cut_of_cells({CUTTING_SECONDS: passes[0].end - passes[0].start}))
            return self.sensors.cut_of_cells(cells) if self.sensors else Cut(), cells
        cut = stored.cut_of(passes)
        return self.sensors.cut_of(passes, found.file_events) if self.sensors else cut, stored.cells_of(cut)


def as_array(block: Block) -> np.ndarray:
    """A copy of shape (channels, samples), with NaN for each value that is over range."""
    samples = np.array(block, np.float64, order="C")
    _scale(samples, np.ones(len(block)))
    return samples


@compiled
def _scale(samples: np.ndarray, gains: np.ndarray) -> None:
    for k in range(len(gains)):
        values, gain = samples[k], gains[k]
        for sample in range(len(values)):
            values[sample] = values[sample] * gain if abs(values[sample]) <= OVER_RANGE else np.nan


@dataclass(frozen=True)
class CutPasses:
    """The passes that make up one finished cut, and what happened during them."""

    signals: RecordingInfo
    passes: list[Pass]
    has_gap: bool = False
    breakage_events: tuple[BreakageEvent, ...] = ()
    may_be_air: bool = False  # it has no entry and no exit, and nobody said that it was a cut
    file_events: Collection[int] = ()  # the kinds of breakage that a file shows by itself, as `wear predict` reads it

    @property
    def is_short(self) -> bool:
        """Whether it ended before its first window did, so that it has no features."""
        return not any(len(found.raw.starts) for found in self.passes)


@dataclass(eq=False)
class Feed:
    """Splits one machine's samples into cuts, and watches them for breakage. Positions count one channel's samples."""

    windowing: Windowing
    overload_factor: float
    on_cut: Callable[[CutPasses], None]
    on_time: Callable[[float], None]  # gets the seconds of cutting that make no cut, as in a pass shorter than a window
    on_breakage: Callable[[BreakageEvent], None]
    longest_cut: float = 600.0  # s; a longer cut is judged in parts
    longest_gap: float = 30.0  # s; a shorter gap is filled with NaN, and a longer one ends the cut
    largest_gap: int = 2**24  # the same, as a number of values in all channels
    event_delay: float = 2.0  # s after the end of a cut, in which a breakage event still belongs to it

    def __post_init__(self) -> None:
        self._baseline = lru_cache(_KEPT_BASELINES)(lambda _operation, channels, units: new_baseline(channels, units))
        self._meter: PassMeter | None = None  # None between two stretches
        self._breakage: BreakageDetector
        self._file: list[Pass] | None = None  # its passes so far, while a file is being read as one cut
        self._events: list[BreakageEvent] = []
        self._last_pass: Pass | None = None
        self._first = self._last_in_air = 0  # the meter's first sample, and the latest sample in air
        self._start = self._needed = self.samples = self.judged = 0  # as in StreamProgress
        self._cutting = 0  # samples in the cut under way
        self.scope: Oscilloscope | None = None
        self.operation = ""  # the tool and its conditions; each operation has its own baseline
        self.gap_end: int | None = None  # cuts are marked as having a gap until one ends after this sample
        self.done = 0  # an earlier run has recorded the cuts up to this sample
        self.doubtful_seconds = 0.0  # from before a restart; they were cutting if the stream goes on in a cut
        self.is_settled = False
        self.short_passes = 0  # since the last cut
        self.cut_short: CutPasses | None = None  # the latest pass, if it alone was too short after longer ones

    @property
    def is_cutting(self) -> bool:
        return self._meter is not None and self._breakage.is_cutting

    @property
    def has_cut_waiting(self) -> bool:
        return self._meter is not None and self._meter.segmenter.has_cut_waiting

    @property
    def has_seen_no_air(self) -> bool:
        return self._meter is not None and self._meter.segmenter.detector.phase == OPENING

    @property
    def is_between_stretches(self) -> bool:
        return self._meter is None

    @property
    def is_in_file(self) -> bool:
        return self._file is not None

    @property
    def is_at_rest(self) -> bool:
        """Whether no sample so far belongs to a cut that is still to be judged."""
        return self._meter is None or self._meter.is_in_air

    def seconds_under_way(self) -> tuple[float, float]:
        """The seconds of the cut under way, and the seconds that may be either cutting or air."""
        if self._meter is None or self._file is not None:
            return 0.0, self.doubtful_seconds
        if not self.has_seen_no_air:
            return self._cutting / self._meter.rate, 0.0
        seconds = max(0, self.samples - max(self._first, self.done)) / self._meter.rate + self.doubtful_seconds
        return (seconds, 0.0) if self.is_cutting else (0.0, seconds)

    def progress(self) -> StreamProgress:
        positions = self.samples, self._start, self.judged, self._needed, self.gap_end
        return StreamProgress(*positions, *self.seconds_under_way(), self.is_settled)

    def rewind(self, progress: StreamProgress, position: int) -> None:
        """Expect the samples from `position` on again. Cuts that were already judged are not reported twice."""
        self.samples, self._start, self._needed = position, progress.start, progress.needed
        self.done = self.judged = progress.judged
        self.gap_end, self.is_settled = progress.gap_end, progress.is_settled

    def push(self, signals: RecordingInfo, block: np.ndarray) -> None:
        """Take the next samples, of shape (channels, samples)."""
        if self._meter and self._meter.signals is not signals and self._meter.signals != signals:
            self.lose(None)
        meter = self._meter or self._begin(signals)
        for event in self._breakage.update(block):  # this comes first, because an alarm cannot wait
            reported_until = self.done + (self.done > self._first) * self.event_delay * meter.rate
            if self._first + event.sample > reported_until:
                self._events.append(event)
                self.on_breakage(event)
        if self.scope:
            self.scope.push(block)
        self.samples, was_opening = self.samples + block.shape[1], self.has_seen_no_air
        passes, phase = meter.push(block), meter.segmenter.detector.phase
        if self._file is not None:
            self._file += passes
            return
        if was_opening and phase == IN_AIR:  # the stretch began in a cut
            self._cutting = self.samples - self._first
        self._report(meter, passes)
        self._cutting += block.shape[1] * (phase == CUTTING)
        if self.is_at_rest:
            self._needed, self._cutting = self.samples, 0
        if passes or phase == IN_AIR:
            self._last_in_air = self.samples
        elif self.samples - self._last_in_air > self.longest_cut * meter.rate:
            self.close()

    def lose(self, count: int | None) -> None:
        """Note that `count` samples of each channel are missing here, or an unknown number if it is None."""
        self.gap_end, meter = self.samples, self._meter
        if meter is None:
            return
        if count is None or count > min(self.longest_gap * meter.rate, self.largest_gap / len(meter.signals.channels)):
            self.close()
        else:
            self.gap_end += count
            self.skip_to(self.gap_end)

    def skip_to(self, position: int) -> None:
        """Take the samples up to `position` as missing."""
        while (meter := self._meter) and self.samples < position:
            count = min(position - self.samples, int(meter.rate) + 1)
            self.push(meter.signals, np.full((len(meter.signals.channels), count), np.nan))
        self.samples = max(self.samples, position)

    def settle(self) -> None:
        """Report a cut that has left the work, without waiting for the air after it."""
        if (meter := self._meter) and self._file is None:
            self._report(meter, meter.flush())
            if meter.segmenter.has_cut_waiting:
                self.close()
                self.is_settled = True

    def close(self, *, is_cut: bool = False, is_end: bool = False, may_be_idle: bool = False) -> None:
        """End the stretch here. With no air in it, it is a cut if `is_cut` is set, or if it is like the last cut.

        `may_be_idle` says that `is_cut` is the word of someone who cannot see the signals.
        """
        is_cut, self.is_settled = is_cut and not self.is_settled, self.is_settled and not is_cut and not self._meter
        if self._meter is None or self._file is not None:
            return
        meter, self._meter = self._meter, None
        passes = meter.finish()
        is_unsure = bool(passes) and not (passes[-1].segment.has_edges or self._breakage.is_cutting or self._events)
        if is_unsure and may_be_idle and self._is_idle(passes[-1]):
            passes = []
        is_doubtful = bool(passes) and is_unsure and not is_cut
        if is_doubtful and (not len(passes[-1].raw.starts) or self._is_air(meter, passes[-1])):
            passes = []
        if passes:
            self._breakage.end_cut()
        self._report(meter, passes, may_be_air=is_doubtful and self._last_pass is None and not is_end)
        self._events.clear()
        self._start, self.doubtful_seconds = self.samples, 0.0

    def begin_file(self) -> None:
        """Collect the passes from here on, until `end_file`."""
        self._meter, self._file, self._events, self.gap_end = None, [], [], None

    def abandon_file(self) -> None:
        self._meter = self._file = None

    def end_file(self) -> CutPasses:
        """All the passes since `begin_file`, as one cut."""
        meter, passes, self._meter, self._file = self._meter, self._file, None, None
        assert isinstance(meter, RecordingMeter) and passes is not None
        self._breakage.end_cut()
        usable = meter.usable(passes + meter.finish())
        return CutPasses(meter.signals, usable, breakage_events=tuple(self._events), file_events=meter.events)

    def _begin(self, signals: RecordingInfo) -> PassMeter:
        meter = (PassMeter if self._file is None else RecordingMeter)(signals, self.windowing)
        channels, units = tuple(signals.channels), tuple(signals.units)
        baseline = self._baseline(self.operation, channels, units)
        thresholds = BreakageThresholds(factor=float(self.overload_factor))
        self._breakage = BreakageDetector(meter.rate, channels, units, thresholds, baseline)
        self._first = self._last_in_air = self.samples
        self._needed, self._cutting = max(self._needed, self.samples), 0
        shown = self.scope and self.scope.signals
        if not shown or (shown.channels, shown.units, shown.rate) != (signals.channels, signals.units, signals.rate):
            self.scope, self._last_pass = Oscilloscope(signals), None
        self._meter = meter
        return meter

    def _report(self, meter: PassMeter, passes: list[Pass], *, may_be_air: bool = False) -> None:
        """Give each pass to `on_cut`, or only its duration to `on_time` if it is short and had no breakage."""
        for found in passes:
            segment, latest = found.segment, found.segment.end + self.event_delay * meter.rate
            end, is_new = self._first + segment.end, self._first + (segment.start + segment.end) / 2 > self.done
            earlier, self.doubtful_seconds = self.doubtful_seconds * (segment.start == 0 and not may_be_air), 0.0
            self._cutting, self._needed = 0, max(self._needed, end)
            self.judged = end if is_new else self.judged
            events, is_short = (
                tuple(event for event in self._events if event.sample <= latest),
                not len(found.raw.starts),
            )
            if is_short and not events:
                if segment.has_edges and is_new:
                    self.short_passes += 1
                    is_lone = self.short_passes == 1 and self._last_pass is not None
                    self.cut_short = CutPasses(meter.signals, [found]) if is_lone else None
                    self.on_time(earlier + found.end - found.start)
                continue
            self._events, has_gap = self._events[len(events) :], self.gap_end is not None
            if not may_be_air:
                self.cut_short = None
                self._last_pass, self.short_passes = self._last_pass if is_short else found, 0
                self.gap_end = None if self.gap_end is None or (is_new and end > self.gap_end) else self.gap_end
            if is_new:
                if earlier:
                    self.on_time(earlier)
                self.on_cut(CutPasses(meter.signals, [found], has_gap, events, may_be_air))

    def _is_idle(self, found: Pass) -> bool:
        """Whether a pass with no entry or exit is flat, or far weaker than even a light cut beside the last one."""
        if not len(found.raw.starts) or not (column_medians(found.raw["variance"]) > 0).any():
            return True
        if (last := self._last_pass) is None:
            return False
        zero = last.segment.zero
        signal, cut = (
            column_medians(each.raw["variance"]) + ((column_medians(each.raw["mean"]) - zero.level) ** 2 if zero else 0)
            for each in (found, last)
        )
        return bool(np.nansum(signal) < _IDLE_SHARE**2 * np.nansum(cut))

    def _is_air(self, meter: PassMeter, found: Pass) -> bool:
        """Ask the air detector about a pass with no entry or exit, beside the last cut."""
        if (last := self._last_pass) is None:
            return False
        names = "mean", "variance"
        signal, cut = (np.array([column_medians(each.raw[name]) for name in names]) for each in (found, last))
        is_held = len(meter.signals.held) == len(meter.signals.channels)
        return meter.segmenter.detector.is_air_after(signal, cut, last.segment.zero, is_held=is_held)
