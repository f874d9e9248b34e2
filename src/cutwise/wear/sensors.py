"""Inputs from recordings: the channels that a model needs, and each cut's features from them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from cutwise.errors import CutwiseError, collecting_warnings, listing
from cutwise.io.channels import choose_channels, scales_of
from cutwise.io.formats import Dialect
from cutwise.io.rates import GIVEN, same_rate
from cutwise.io.recordings import AUTO, NONE, Reading, Stream, unit_after_scaling
from cutwise.runtime import progress
from cutwise.signals.frames import force_weights
from cutwise.signals.moments import FEATURES, MEAN, PAPER_FEATURES, PINNED, RMS
from cutwise.signals.passes import Pass, joined, measure_passes
from cutwise.signals.windows import Windowing, column_medians
from cutwise.units import factor, split_header
from cutwise.wear.cut_columns import (
    WEAR_FEATURES,
    Measuring,
    Units,
    columns_described,
    evidence_from_columns,
    has_cut_columns,
)
from cutwise.wear.cut_files import CutFile, Measured, cut_file, measure_files
from cutwise.wear.evidence import Evidence
from cutwise.wear.health import Health, Load, dead_deviations, pinned_levels
from cutwise.wear.states import GAP, NOT_ZEROED
from cutwise.wear.study import Study

_FROM_TRAINING = "as in training"


@dataclass(frozen=True)
class Channel:
    name: str
    unit: str | None  # of the features
    file_unit: str | None  # in the training recordings
    gain: float  # from `file_unit` to `unit`

    def is_among(self, names: Iterable[str]) -> bool:
        """Whether an option names this channel, with or without a unit."""
        return any(split_header(name)[0].casefold() == self.name.casefold() for name in names)


@dataclass(frozen=True)
class Sensors:
    channels: tuple[Channel, ...]
    rate: float
    is_rate_given: bool  # by the user, because the training recordings did not say
    is_zeroed: bool  # by the air around the training cuts
    windowing: Windowing
    reading: Reading  # only names, start, stop and dialect: the fields above hold the rest
    keeps_windows: bool  # for the classifier's vote; else a cut is the median of its windows
    kind: Literal["recordings"] = "recordings"

    @property
    def features(self) -> tuple[str, ...]:
        """Of each channel."""
        return PAPER_FEATURES if self.keeps_windows else WEAR_FEATURES

    @property
    def feature_names(self) -> list[str]:
        return [f"{channel.name}.{feature}" for channel in self.channels for feature in self.features]

    @property
    def units(self) -> dict[str, str | None]:
        return {channel.name: channel.unit for channel in self.channels}

    @property
    def measuring(self) -> Measuring:
        return Measuring(self.rate, self.windowing, self.is_zeroed)

    def health(self, typical: np.ndarray, pinned: np.ndarray, tools: np.ndarray) -> Health:
        """From the training cuts, a row for each."""
        kinds, lowest = np.tile(self.features, len(self.channels)), np.nan_to_num(np.fmin.reduce(typical, axis=0))
        forces = force_weights([channel.name for channel in self.channels], [channel.unit for channel in self.channels])
        loads = []
        for kind, power in (("rms", 2), ("variance", 1)):
            alike = 1 / np.where(lowest > 0, lowest**power, np.inf)
            weights = np.repeat(forces, len(self.features)) if forces.any() else alike
            loads.append(Load(weights * (kinds == kind), power, lowest))
        deviations = np.sqrt(np.where(kinds == "variance", typical, 0))
        return Health(
            channels=tuple(channel.name for channel in self.channels for _ in self.features),
            dead_level=dead_deviations(deviations) ** 2,
            pinned_level=pinned_levels(pinned),
            never_repeats=np.zeros(len(kinds), bool),
            is_force=np.repeat(forces > 0, len(self.features)),
            loads=tuple(loads),
        )

    def gather(self, study: Study, reading: Reading, *, jobs: int | None) -> list[Evidence]:
        """The features of every cut's steady cutting. Options in `reading` replace the stored ones."""
        if has_cut_columns(study) and not self.keeps_windows:
            return evidence_from_columns(study, self.units, self.measuring)
        return [ways[self.is_zeroed] for ways in self.read(study, reading, jobs=jobs)]

    def read(self, study: Study, given: Reading, *, jobs: int | None) -> list[list[Evidence]]:
        """Each cut as recorded, then zeroed."""
        reading, both = self.reading_for(given), [replace(self, is_zeroed=is_zeroed) for is_zeroed in (False, True)]

        def measure(file: CutFile) -> Measured:
            with self._opened(file, given) as stream:
                passes = measure_passes(stream, self.windowing)
            return stream.rate_origin, [way.evidence(passes) for way in both]

        files = [cut_file(study, cut, reading) for cut in range(len(study.rows))]
        origins, cuts = zip(*measure_files(files, measure, (both[0], given), jobs=jobs), strict=True)
        if _FROM_TRAINING in origins:
            progress.note(f"Recordings that state no rate were read at {self.rate:g} Hz, the rate given for training.")
        return list(cuts)

    def open(self, study: Study, cut: int, given: Reading) -> AbstractContextManager[Stream]:
        """One cut's recording, in the model's channels and units."""
        return self._opened(cut_file(study, cut, self.reading_for(given)), given)

    @contextmanager
    def _opened(self, file: CutFile, given: Reading) -> Iterator[Stream]:
        part = self.reading if given.start is None and given.stop is None else given
        with file.open() as stream:
            yield self.conformed(stream, given).trimmed(part.start, part.stop)

    def conformed(self, stream: Stream, given: Reading) -> Stream:
        """A stream of the model's channels, under its names and in its units."""
        if stream.rate is None and self.is_rate_given and not stream.fault:
            stream = replace(stream, rate=self.rate, rate_origin=_FROM_TRAINING)
        if not same_rate(stream.known_rate(), self.rate):
            raise CutwiseError(
                f"{stream.source}: its rate is {stream.rate:g} Hz, but the model's is {self.rate:g} Hz. "
                "Features depend on the rate: record every cut at one rate."
            )
        if len(stream.channels) < len(self.channels):
            raise CutwiseError(
                f"{stream.source}: one column stands for two of the model's channels. Check their letter case."
            )
        gains = [
            _gain(channel, unit, channel.is_among(given.scale), stream.source)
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

    def evidence(self, passes: Sequence[Pass]) -> Evidence:
        """All the passes of a recording are one cut."""
        windows = joined([found.windows(zero=self.is_zeroed) for found in passes])
        lacks_zero, is_whole = self.is_zeroed and not passes[0].zeroed, ~windows.has_gap.any(axis=1)
        if lacks_zero:
            windows.features[:, :, [RMS, MEAN]] = np.nan  # a raw level says nothing beside zeroed ones
        features = windows.features[:, :, [FEATURES.index(feature) for feature in self.features]]
        if self.keeps_windows:
            rows = (features[is_whole] if is_whole.any() else features).reshape(-1, features[0].size)
        else:
            features[windows.has_gap | (windows.has_gap.mean(axis=0) > 0.5)] = np.nan
            rows = column_medians(features.reshape(len(features), -1))[None]
        return Evidence(
            rows,
            np.repeat(np.nan_to_num(windows.features[:, :, PINNED]).mean(axis=0), len(self.features)),
            (NOT_ZEROED,) * lacks_zero + (GAP,) * (not is_whole.all()),
            is_trusted=bool(is_whole.mean() >= 0.5) and not lacks_zero,
            middle=float(windows.starts[len(windows.starts) // 2]),
            seconds=sum(found.end - found.start for found in passes),
        )


def plain_sensors(units: Units, how: Measuring) -> Sensors:
    """For a wear model's features of channels that come as they are."""
    channels = tuple(Channel(name, unit, unit, 1.0) for name, unit in units.items())
    return Sensors(channels, how.rate, False, how.is_zeroed, how.windowing, Reading(), keeps_windows=False)


def learn_sensors(
    study: Study, reading: Reading, windowing: Windowing, *, keeps_windows: bool, jobs: int | None
) -> tuple[Sensors, list[Evidence]]:
    """The channels, units and rate of the study's first recording, which all others must have; and each cut."""
    if has_cut_columns(study):
        sensors = plain_sensors(*columns_described(study))
        return sensors, sensors.gather(study, reading, jobs=jobs)
    # The sensors hold the scale, and apply it only to files in the first one's unit.
    unscaled = replace(reading, scale={})
    with collecting_warnings(), cut_file(study, 0, unscaled).open() as first:
        gains = scales_of(first.file, first.tracks, reading.scale, first.source)
    if not reading.channels:  # from now on they are asked for by name, so only this choice can say what it leaves out
        choose_channels(first.file, (), first.source, with_settings=False)
    channels = tuple(
        Channel(name, unit_after_scaling(unit) if gain else unit, unit, gain or 1.0)
        for name, unit, gain in zip(first.channels, first.units, gains, strict=True)
    )
    kept = Reading(
        names=reading.names, start=reading.start, stop=reading.stop, dialect=replace(reading.dialect, sheet=None)
    )
    sensors = Sensors(channels, first.known_rate(), first.rate_origin == GIVEN, False, windowing, kept, keeps_windows)
    cuts = sensors.read(study, unscaled, jobs=jobs)
    with_air = sum(NOT_ZEROED not in zeroed.warnings for _, zeroed in cuts) * (reading.zero == AUTO)
    sensors = replace(sensors, is_zeroed=2 * with_air > len(cuts))
    if 0 < with_air < len(cuts):
        outcome = "The others' levels are not used." if sensors.is_zeroed else "So none is zeroed."
        progress.note(f"{with_air} of the {len(cuts)} recordings have air to take a zero from. {outcome}")
    return sensors, [ways[sensors.is_zeroed] for ways in cuts]


def _gain(channel: Channel, unit: str | None, is_rescaled: bool, source: str) -> float:
    """A file in the training files' unit gets their scale; one already in newtons does not get it twice."""
    to_file_unit = None if is_rescaled else factor(unit, channel.file_unit)
    gain = factor(unit, channel.unit) if to_file_unit is None else to_file_unit * channel.gain
    if gain is None:
        theirs, ours = (f"is in {unit}" if unit else "has no unit" for unit in (unit, channel.unit))
        raise CutwiseError(
            f"{source}: channel '{channel.name}' {theirs}, but the model's {ours}. "
            f"Correct the unit in the header, or turn volts into newtons with --scale {channel.name}=FACTOR."
        )
    return gain
