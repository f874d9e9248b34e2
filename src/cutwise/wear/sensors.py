"""A model's inputs from recordings: the channels that it needs, and the features of each cut's steady cutting.

The features of a cut can also be written as named cells, which the monitor's journal keeps and `wear export` gives
back as a study. A wear model can be fitted on those after the samples are gone.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, Literal, NamedTuple

import numpy as np

from cutwise.errors import CutwiseError, collecting_warnings, listing, warn
from cutwise.io.cache import CacheEntry, cache_folder, load_or_compute
from cutwise.io.columns import as_text
from cutwise.io.formats import Dialect
from cutwise.io.paths import AnchoredPath
from cutwise.io.recordings import (
    NONE,
    Reading,
    Recording,
    RecordingStream,
    Signals,
    anchored,
    as_samples,
)
from cutwise.io.timebase import same_rate
from cutwise.runtime import progress
from cutwise.runtime.parallel import parallel_map
from cutwise.signals.air import force_weights
from cutwise.signals.features import FEATURES, Windowing, column_medians, feature_named, zero_if_missing
from cutwise.signals.passes import DamagedRecording, Pass, RecordingMeter, joined
from cutwise.units import join_header, split_header, unit_factor
from cutwise.wear.cut import Cut, Row
from cutwise.wear.decision import BAD_RECORDING, BREAKAGE, GAP, NO_CUTTING, NOT_ZEROED
from cutwise.wear.health import Load, SensorChecks, dead_deviations, highest_levels, lone_light_cuts, pinned_levels
from cutwise.wear.study import Study

# What a newly fitted wear model takes from each channel. A stored model lists its own.
WEAR_FEATURES = ("mean", "rms", "variance", "peak_to_peak", "skewness", "kurtosis", "mean_frequency")

# The cells that say how a cut was measured.
CUTTING, ZEROED = "cutting [s]", "zeroed"
WINDOWING = ("sampling [Hz]", "window [s]", "hop [s]", "whole")
SPINDLE = "orders of [rpm]"
_METHOD = (*WINDOWING, ZEROED, CUTTING)
_FROM_TRAINING = "as in training"
_FEWEST_SAMPLES = 4  # with fewer, a file that gives no rate is damaged too


@dataclass(frozen=True)
class Channel:
    name: str
    unit: str | None  # of the features
    file_unit: str | None  # in the training recordings
    gain: float  # from `file_unit` to `unit`
    keeps_level: bool = False  # it is not zeroed with the others, because its level in air is the machine idling

    def is_among(self, names: Iterable[str]) -> bool:
        """Whether an option names this channel, with or without a unit."""
        return any(split_header(name)[0].casefold() == self.name.casefold() for name in names)

    def gain_from(self, unit: str | None, is_rescaled: bool, source: str) -> float:
        """A file in the training files' unit gets their scale. One that is already in newtons does not get it twice."""
        to_file_unit = None if is_rescaled else unit_factor(unit, self.file_unit)
        gain = unit_factor(unit, self.unit) if to_file_unit is None else to_file_unit * self.gain
        if gain is None:
            theirs, ours = (f"is in {own}" if own else "has no unit" for own in (unit, self.unit))
            raise CutwiseError(
                f"{source}: channel '{self.name}' {theirs}, but the model's {ours}. "
                f"Correct the unit in the header, or turn volts into newtons with --scale {self.name}=FACTOR."
            )
        return gain


@dataclass(frozen=True)
class CutFile:
    """One row's recording, to be read from end to end."""

    path: AnchoredPath | Recording
    reading: Reading

    def open(self) -> AbstractContextManager[RecordingStream]:
        return self.reading.open(self.path)

    def is_recording(self, windowing: Windowing, usual_rate: float | None) -> bool:
        """Whether it holds a window of samples, whatever their channels, units and rate. If not, it is damaged."""
        plain, count = Reading(names=self.reading.names, dialect=self.reading.dialect), 0
        with suppress(CutwiseError), collecting_warnings(), plain.open(self.path) as stream:
            window = windowing.window * (stream.rate or self.reading.rate or usual_rate or 0)
            for block in stream.blocks:
                if (count := count + int(np.isfinite(block).any(axis=0).sum())) >= max(round(window), _FEWEST_SAMPLES):
                    return True
        return False


class MeasuredRecording(NamedTuple):
    """What one recording gave."""

    raw: Cut
    zeroed: Cut  # in every channel
    events: Collection[int] = ()  # the kinds of sudden change in its load

    @classmethod
    def of(cls, cut: Cut) -> "MeasuredRecording":
        return cls(cut, cut)


@dataclass(frozen=True)
class Sensors:
    channels: tuple[Channel, ...]
    rate: float  # Hz
    is_rate_given: bool  # by the user, because the training recordings did not say
    is_zeroed: bool  # by the air around the training cuts
    windowing: Windowing
    reading: Reading  # only names, start, stop and dialect: the fields above hold the rest
    keeps_windows: bool  # for the classifier's vote; else a cut is the median of its windows
    features: tuple[str, ...]  # of each channel
    usual_events: tuple[int, ...] = ()  # the kinds of sudden change that training cuts have, and that are no breakage
    idle_level: tuple[float, ...] = ()  # for each feature; a recording under it, with no entry or exit, is only air
    kind: Literal["recordings"] = "recordings"

    def __post_init__(self) -> None:
        if unknown := set(self.features) - {*FEATURES, *self.windowing.further.names}:
            raise ValueError(f"this cutwise does not compute the features {listing(sorted(unknown))}")

    @property
    def feature_names(self) -> list[str]:
        return [f"{channel.name}.{feature}" for channel in self.channels for feature in self.features]

    def learn_checks(self, cuts: Sequence[Cut], tools: np.ndarray) -> SensorChecks:
        """What healthy signals are like, from the training cuts and the tool of each."""
        features, pinned = np.array([cut.features for cut in cuts]), np.array([cut.pinned for cut in cuts])
        kinds = np.tile(self.features, len(self.channels))
        forces = force_weights([channel.name for channel in self.channels], [channel.unit for channel in self.channels])
        checks = SensorChecks(
            channels=tuple(channel.name for channel in self.channels for _ in self.features),
            dead_level=dead_deviations(np.sqrt(np.where(kinds == "variance", features, 0))) ** 2,
            pinned_level=pinned_levels(pinned),
            never_repeats=np.zeros(len(kinds), bool),
            is_force=np.repeat(forces > 0, len(self.features)),
        )

        def loads_from(lowest: np.ndarray) -> Iterator[Load]:
            for kind, power in (("rms", 2), ("variance", 1)):
                alike = 1 / np.where(lowest > 0, lowest**power, np.inf)
                weights = np.repeat(forces, len(self.features)) if forces.any() else alike
                yield Load(weights * (kinds == kind), power, lowest)

        # A failed channel, or a recording of air, must not set the range of healthy signals.
        healthy = np.where(checks.dead(features) | checks.clipped(features, pinned), np.nan, features)
        for load in loads_from(np.nan_to_num(column_medians(healthy))):
            healthy[lone_light_cuts(load(healthy), tools)] = np.nan
        loads = tuple(loads_from(np.nan_to_num(np.fmin.reduce(healthy, axis=0))))
        return replace(checks, loads=loads, highest=highest_levels(healthy) * (kinds == "rms"))

    def cuts_of(self, study: Study, reading: Reading, *, jobs: int | None) -> list[Cut]:
        """The features of each of a study's cuts. Options in `reading` replace the stored ones."""
        if is_exported(study) and not self.keeps_windows:
            return self._cuts_of_export(study)
        return list(map(self.cut_of_measured, self.measure(study, reading, jobs=jobs)))

    def measure(self, study: Study, given: Reading, *, jobs: int | None) -> list[MeasuredRecording]:
        """Each recording is read once, on any core or worker, and comes from the cache while it stays the same."""
        reading = self.reading_for(given)
        files = [cut_file(study, cut, reading) for cut in range(len(study))]
        folder = cache_folder() if len(files) > 1 else None  # a single cut is usually live, and is read only once
        channels = [(channel.name, channel.unit, channel.file_unit, channel.gain) for channel in self.channels]
        method = (
            channels,
            self.rate,
            self.is_rate_given,
            self.windowing,
            self.reading,
            self.keeps_windows,
            self.features,
        )

        def measured(file: CutFile) -> CacheEntry:
            with self._opened(file, given) as stream:
                meter = RecordingMeter(stream, self.windowing)
                passes = meter.read(stream.blocks)
            cuts = [self._cut_of_passes(passes, zero=zero) for zero in (False, True)]
            facts = [[cut.warnings, cut.is_trusted, cut.middle, cut.seconds] for cut in cuts]
            arrays = [array for cut in cuts for array in (cut.pinned, cut.windows)]
            return [stream.rate_origin, facts, meter.events], arrays

        def cached(file: CutFile) -> CacheEntry | str:
            """For a damaged recording, what is wrong with it."""
            try:
                if not folder or isinstance(file.path, Recording) or self.windowing.further.functions:
                    return measured(file)  # the cache could not tell that samples in memory or a function had changed
                return load_or_compute(folder, file.path, (method, given, file.reading), lambda: measured(file))
            except CutwiseError as failure:
                if not self.is_damage(failure, file):
                    raise
                return str(failure)

        entries = parallel_map("Reading recordings", cached, files, jobs=jobs)
        faults = [entry for entry in entries if isinstance(entry, str)]
        if 2 * len(faults) > len(files):
            others = f" In all, {len(faults)} of the {len(files)} recordings cannot be used." * (len(files) > 1)
            raise CutwiseError(faults[0] + others)
        if any(not isinstance(entry, str) and entry[0][0] == _FROM_TRAINING for entry in entries):
            progress.note(f"Recordings that state no rate were read at {self.rate:g} Hz, the rate given for training.")
        return [MeasuredRecording.of(self.damaged(own)) if isinstance(own, str) else _of_entry(own) for own in entries]

    def is_damage(self, failure: CutwiseError, file: CutFile) -> bool:
        """Whether a file failed because it is damaged. One with other channels, units or rate is a mistake instead."""
        return isinstance(failure, DamagedRecording) or not file.is_recording(self.windowing, self.rate)

    def damaged(self, fault: str) -> Cut:
        """Say why a recording cannot be used, and give a cut with no features in its place."""
        warn(f"{fault} Until then, its cut adds to the tool's age, and has the warning '{BAD_RECORDING}'.")
        return self._without_features(BAD_RECORDING)

    def _without_features(self, warning: str) -> Cut:
        missing = np.full(len(self.channels) * len(self.features), np.nan)
        return Cut(missing, np.zeros_like(missing), missing[None], (warning,), is_trusted=False)

    def open(self, study: Study, cut: int, given: Reading) -> AbstractContextManager[RecordingStream]:
        """One cut's recording, in the model's channels and units."""
        return self._opened(cut_file(study, cut, self.reading_for(given)), given)

    def recording_of(self, signals: Signals, given: Reading) -> Recording:
        """Samples in memory. A plain array has the channels, the units and the rate of the training recordings."""
        if isinstance(signals, Recording):
            return signals
        if not isinstance(signals, np.ndarray):
            return Reading(rate=given.rate).read(signals)
        names, units = [own.name for own in self.channels], [own.file_unit for own in self.channels]
        return Recording(samples=as_samples(signals), channels=names, units=units, rate=given.rate or self.rate)

    def conformed(self, stream: RecordingStream, given: Reading) -> RecordingStream:
        """A stream of the model's channels, under its names and in its units."""
        if stream.rate is None and self.is_rate_given and not stream.fault:
            stream = replace(stream, rate=self.rate, rate_origin=_FROM_TRAINING)
        if not same_rate(stream.known_rate(), self.rate):
            raise CutwiseError(
                f"{stream.source}: its rate is {stream.rate:g} Hz, but the model's is {self.rate:g} Hz. "
                "Features depend on the rate, so record every cut at the same rate."
            )
        if len(stream.channels) < len(self.channels):
            raise CutwiseError(
                f"{stream.source}: one column stands for two of the model's channels. Check their letter case."
            )
        gains = [
            channel.gain_from(unit, channel.is_among(given.scale), stream.source)
            for channel, unit in zip(self.channels, stream.units, strict=True)
        ]
        # A window must hold as many samples as in training, even where the rate differs in its last digit.
        stream = replace(stream, rate=self.rate, channels=[channel.name for channel in self.channels])
        return stream.scaled(gains, [channel.unit for channel in self.channels])

    def reading_for(self, given: Reading) -> Reading:
        """The options given, over those stored. They may not undo what the model needs."""
        if self.is_zeroed and given.zero == NONE:
            raise CutwiseError("The model's training cuts were zeroed, so these must be too. Leave --zero out.")
        lacking = [channel.name for channel in self.channels if not channel.is_among(given.channels)]
        if given.channels and lacking:
            raise CutwiseError(f"The model needs {listing(lacking)}, which --channels leaves out. Drop the option.")
        return replace(
            given,
            channels=tuple(channel.name for channel in self.channels),
            names=given.names or self.reading.names,
            dialect=self.reading.dialect if given.dialect == Dialect() else given.dialect,
        )

    def cut_of(self, passes: Sequence[Pass], events: Collection[int] = ()) -> Cut:
        """All the passes of a recording are one cut. `events` are the kinds of sudden change that it had."""
        own = self._cut_of_passes(passes, zero=self.is_zeroed)
        needs_both = self.idle_level or (self.is_zeroed and not self._is_zeroed.all())
        other = self._cut_of_passes(passes, zero=not self.is_zeroed) if needs_both else own
        return self.cut_of_measured(
            MeasuredRecording(other, own, events) if self.is_zeroed else MeasuredRecording(own, other, events)
        )

    @property
    def zeroed_channels(self) -> list[str]:
        return [channel.name for channel in compress(self.channels, self._is_zeroed)]

    @cached_property
    def _is_zeroed(self) -> np.ndarray:
        """For each channel."""
        return np.array([self.is_zeroed and not channel.keeps_level for channel in self.channels])

    def cut_of_measured(self, measured: MeasuredRecording) -> Cut:
        """The cut with each channel raw or zeroed, as in training."""
        if self.is_air(measured):
            return self._without_features(NO_CUTTING)._replace(seconds=measured.raw.seconds)
        cut, is_zeroed = measured.raw, np.repeat(self._is_zeroed, len(self.features))
        if self.is_zeroed:
            windows = np.where(is_zeroed, measured.zeroed.windows, cut.windows)
            cut = measured.zeroed._replace(features=column_medians(windows), windows=windows)
        has_broken = any(kind not in self.usual_events for kind in measured.events)
        return cut._replace(warnings=(*cut.warnings, BREAKAGE)) if has_broken else cut

    def is_air(self, measured: MeasuredRecording) -> bool:
        """An idling machine is not far under a light cut, so this also asks whether an entry or an exit was seen."""
        if not self.idle_level or NOT_ZEROED not in measured.zeroed.warnings:
            return False
        is_weak = (measured.raw.features < self.idle_level) & (np.array(self.idle_level) > 0)
        return bool(is_weak.reshape(len(self.channels), -1).any(axis=1).mean() >= 0.5)

    def _cut_of_passes(self, passes: Sequence[Pass], *, zero: bool) -> Cut:
        windows, lacks_zero = joined([found.windows(zero=zero) for found in passes]), zero and not passes[0].zeroed
        is_whole = ~windows.has_gap.any(axis=1)
        features = self._comparable(windows.select(self.features), lacks_zero)
        if self.keeps_windows:
            votes = ~np.concatenate([found.raw.has_gap for found in passes]).any(axis=1)  # the same, raw or zeroed
            rows = (features[votes] if votes.any() else features).reshape(-1, features[0].size)
        else:
            features[windows.has_gap | (windows.has_gap.mean(axis=0) > 0.5)] = np.nan
            rows = column_medians(features.reshape(len(features), -1))[None]
        return Cut(
            features=column_medians(rows),
            pinned=np.repeat(zero_if_missing(windows["pinned"]).mean(axis=0), len(self.features)),
            windows=rows,
            warnings=(NOT_ZEROED,) * lacks_zero + (GAP,) * (not is_whole.all()),
            is_trusted=bool(is_whole.mean() >= 0.5) and not lacks_zero,
            middle=float(windows.starts[len(windows.starts) // 2]),
            seconds=sum(found.end - found.start for found in passes),
        )

    def cells_of(self, cut: Cut) -> Row:
        """A cut's features by name, with how they were measured. None where a feature is missing."""
        values = np.column_stack([cut.features.reshape(len(self.channels), -1), cut.pinned[:: len(self.features)]])
        cells = zip(self.cell_headers, values.ravel().tolist(), strict=True)
        known = {header: value if abs(value) < np.inf else None for header, value in [(CUTTING, cut.seconds), *cells]}
        kept = {f"{channel.name}.{ZEROED}": 0 for channel in self.channels if channel.keeps_level and self.is_zeroed}
        return self._windowing_cells | {ZEROED: int(self.is_zeroed)} | known | kept

    def cut_of_cells(self, cells: Mapping[str, Any]) -> Cut:
        """From `cells_of`. A cut that was measured in another way has no features, but it still has its time."""
        is_alike = all(same_rate(cells.get(key, -1), value) for key, value in self._windowing_cells.items())
        values = np.array([cells.get(header) if is_alike else None for header in self.cell_headers], np.float64)
        zeroed = [cells.get(f"{channel.name}.{ZEROED}", cells.get(ZEROED)) for channel in self.channels]
        return self._cut_of_values(values, np.array(zeroed, np.float64), cells.get(CUTTING), False)

    @cached_property
    def cell_headers(self) -> list[str]:
        return [
            join_header(f"{channel.name}.{name}", channel.unit if feature_named(name).unit_power == 1 else None)
            for channel in self.channels
            for name in (*self.features, "pinned")
        ]

    @property
    def _windowing_cells(self) -> Row:
        window, hop, whole = self.windowing.window, self.windowing.hop, self.windowing.whole
        cells = dict(zip(WINDOWING, (self.rate, window, hop or window, int(whole)), strict=True))
        return cells | ({SPINDLE: spindle} if (spindle := self.windowing.further.spindle) else {})

    def _cuts_of_export(self, study: Study) -> list[Cut]:
        if lacking := [
            header for header in (*self.cell_headers, *self._windowing_cells) if header not in study.headers
        ]:
            raise CutwiseError(f"{study.source}: there is no column '{lacking[0]}', which the model needs. Add it.")
        for header, wanted in self._windowing_cells.items():
            for cut, value in enumerate(study.numbers(header).tolist()):
                if not same_rate(value, wanted):
                    raise CutwiseError(
                        f"{study.place(cut, header)}: it is {value:g}, but a model takes only one value, here "
                        f"{wanted:g}. Keep the cuts that match, with --where."
                    )
        notes = as_text(study.column("warning")).to_list() if "warning" in study.others else [None] * len(study)
        has_gap = [GAP in (note or "").split() for note in notes]
        zeroed = zeroed_in_export(study, [channel.name for channel in self.channels])
        columns = study.matrix(self.cell_headers), zeroed, study.numbers(CUTTING), has_gap
        return list(map(self._cut_of_values, *columns))

    def _cut_of_values(self, values: np.ndarray, zeroed: np.ndarray, seconds: float | None, has_gap: bool) -> Cut:
        by_channel, lacks_zero = values.reshape(len(self.channels), -1), zeroed != self._is_zeroed
        features = self._comparable(by_channel[:, :-1], lacks_zero[:, None]).ravel()
        pinned = np.repeat(np.nan_to_num(by_channel[:, -1]), len(self.features))
        warnings = (NOT_ZEROED,) * bool(lacks_zero.any()) + (GAP,) * has_gap
        return Cut(features, pinned, features[None], warnings, seconds=np.nan if seconds is None else float(seconds))

    def _comparable(self, features: np.ndarray, lacks_zero: np.ndarray | bool) -> np.ndarray:
        """A level that is not zeroed as the model's were cannot be compared with them, so it counts as missing."""
        return np.where(self._is_level & lacks_zero, np.nan, features)

    @cached_property
    def _is_level(self) -> np.ndarray:
        """For each of a channel's features."""
        return np.array([feature_named(name).depends_on_zero for name in self.features])

    @contextmanager
    def _opened(self, file: CutFile, given: Reading) -> Iterator[RecordingStream]:
        part = self.reading if given.start is None and given.stop is None else given
        with file.open() as stream:
            yield self.conformed(stream, given).trimmed(part.start, part.stop)


def _of_entry(entry: CacheEntry) -> MeasuredRecording:
    (_, facts, events), arrays = entry
    raw, zeroed = (
        Cut(column_medians(windows), pinned, windows, tuple(warnings), *rest)
        for pinned, windows, (warnings, *rest) in zip(arrays[::2], arrays[1::2], facts, strict=True)
    )
    return MeasuredRecording(raw, zeroed, events)


def unscaled_sensors(
    units: Mapping[str, str | None], rate: float, windowing: Windowing, *, zeroed: Collection[str]
) -> Sensors:
    """For channels that are taken as they come. `units` has the unit of each, by its name."""
    channels = tuple(
        Channel(name, unit, unit, 1.0, bool(zeroed) and name not in zeroed) for name, unit in units.items()
    )
    features = WEAR_FEATURES + windowing.further.names
    return Sensors(channels, rate, False, bool(zeroed), windowing, Reading(), False, features)


def cut_file(study: Study, cut: int, reading: Reading) -> CutFile:
    if study.files is None:
        raise CutwiseError(f"{study.source}: the model was fitted on recordings. Add a 'file' column that names them.")
    rate = reading.rate if study.rates is None or np.isnan(study.rates[cut]) else float(study.rates[cut])
    if rate and reading.rate and not same_rate(rate, reading.rate):
        raise CutwiseError(f"{study.place(cut, 'rate')}: {rate:g} Hz is not the --rate given. Leave --rate out.")
    dialect = replace(reading.dialect, sheet=None) if study.headers else reading.dialect  # the sheet was the study's
    return CutFile(anchored(study.files[cut]), replace(reading, rate=rate, start=None, stop=None, dialect=dialect))


def is_exported(study: Study) -> bool:
    """Whether the study has the cells of `Sensors.cells_of` in place of recordings."""
    return study.files is None and set(_METHOD) <= set(study.headers)


def exported_headers(headers: Collection[str]) -> list[str]:
    """Those of an exported study's headers that `Sensors.cells_of` writes."""
    names = [split_header(header)[0] for header in headers]
    channels = tuple(name.removesuffix("rms") for name in names if name.endswith(".rms"))
    return [*_METHOD, SPINDLE, *(header for header in headers if header.startswith(channels))]


def zeroed_in_export(study: Study, channels: Sequence[str]) -> np.ndarray:
    """1 or 0, of shape (cuts, channels). A channel has its own cell only where it differs from the others."""
    headers = [own if (own := f"{name}.{ZEROED}") in study.headers else ZEROED for name in channels]
    zeroed = study.matrix(headers)
    return np.where(np.isnan(zeroed), study.matrix([ZEROED]), zeroed)
