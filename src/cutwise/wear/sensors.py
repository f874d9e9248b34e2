"""Inputs from recordings: the channels that a model needs, and each cut's features from them."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from cutwise.errors import CutwiseError, listing
from cutwise.io.channels import scales_of
from cutwise.io.formats import Dialect
from cutwise.io.rates import GIVEN, same_rate
from cutwise.io.recordings import AUTO, NONE, Reading, Stream, unit_after_scaling
from cutwise.runtime import progress
from cutwise.runtime.parallel import map_with_progress
from cutwise.signals.frames import force_weights
from cutwise.signals.moments import PAPER_FEATURES, RMS, VARIANCE
from cutwise.signals.passes import Pass, joined, measure_passes
from cutwise.signals.windows import Windowing, column_medians
from cutwise.units import factor, split_header
from cutwise.wear.evidence import Evidence
from cutwise.wear.study import Study

_FROM_TRAINING = "as in training"
_DEAD_SHARE = 1 / 50  # of a channel's usual deviation
_IDLE_SHARE = 1 / 3  # of the lightest training cut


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
    kind: Literal["recordings"] = "recordings"

    @property
    def feature_names(self) -> list[str]:
        return [f"{channel.name}.{feature}" for channel in self.channels for feature in PAPER_FEATURES]

    @property
    def signal_names(self) -> list[str]:
        """For each feature, what to blame when it fails."""
        return [channel.name for channel in self.channels for _ in PAPER_FEATURES]

    def dead_levels(self, typical: np.ndarray) -> np.ndarray:
        """For each feature, the value under which its sensor has failed. `typical` has a row per cut."""
        is_variance = np.arange(typical.shape[1]) % len(PAPER_FEATURES) == VARIANCE
        return np.where(is_variance, np.nan_to_num(column_medians(typical)) * _DEAD_SHARE**2, -np.inf)

    def is_idle(self, typical: np.ndarray, lowest: np.ndarray) -> bool:
        """Whether a cut is so far under the lightest in training that the tool cannot have been cutting."""
        forces = force_weights([channel.name for channel in self.channels], [channel.unit for channel in self.channels])
        now, least = (
            values.reshape(len(self.channels), -1)[:, [RMS, VARIANCE]] ** [2, 1] for values in (typical, lowest)
        )
        with np.errstate(all="ignore"):
            shares = np.array([forces @ now / (forces @ least)]) if forces.any() else now / least
        return bool((column_medians(shares) < _IDLE_SHARE**2).any())

    def gather(self, study: Study, reading: Reading, *, jobs: int | None) -> list[Evidence]:
        """The nine features of every steady window of every cut. Options in `reading` replace the stored ones."""
        if self.is_zeroed and reading.zero == NONE:
            raise CutwiseError("The model's training cuts were zeroed, so these must be too. Leave --zero out.")
        return [self.evidence(passes) for passes in self.passes(study, reading, jobs=jobs)]

    def passes(self, study: Study, reading: Reading, *, jobs: int | None) -> list[list[Pass]]:
        if study.files is None:
            raise CutwiseError(
                f"{study.source}: the model was fitted on recordings. Add a 'file' column that names them."
            )
        lacking = [channel.name for channel in self.channels if not channel.is_among(reading.channels)]
        if reading.channels and lacking:
            raise CutwiseError(f"The model needs {listing(lacking)}, which --channels leaves out. Drop the option.")
        assumed = []

        def of_cut(cut: int) -> list[Pass]:
            with self.open(study, cut, reading) as stream:
                if stream.rate_origin == _FROM_TRAINING:
                    assumed.append(cut)
                return measure_passes(stream, self.windowing)

        passes = map_with_progress("Reading recordings", of_cut, range(len(study.files)), jobs=jobs)
        if assumed:
            progress.note(f"Recordings that state no rate were read at {self.rate:g} Hz, the rate given for training.")
        return passes

    @contextmanager
    def open(self, study: Study, cut: int, given: Reading) -> Iterator[Stream]:
        """One cut's recording, in the model's channels and units."""
        stored, is_trimmed = self.reading, given.start is not None or given.stop is not None
        reading = replace(
            given,
            channels=tuple(channel.name for channel in self.channels),
            names=given.names or stored.names,
            dialect=stored.dialect if given.dialect == Dialect() else given.dialect,
        )
        with _open_whole(study, cut, reading) as stream:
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
            part = given if is_trimmed else stored
            # A window must hold as many samples as in training, even where the rate differs in its last digit.
            stream = replace(stream, rate=self.rate, channels=list(reading.channels))
            yield stream.scaled(gains, [channel.unit for channel in self.channels]).trimmed(part.start, part.stop)

    def evidence(self, passes: Sequence[Pass]) -> Evidence:
        """All the passes of a recording are one cut."""
        windows = joined([found.windows(zero=self.is_zeroed) for found in passes])
        features, is_whole = windows.features[:, :, : len(PAPER_FEATURES)], ~windows.has_gap.any(axis=1)
        lacks_zero = self.is_zeroed and not passes[0].zeroed
        if lacks_zero:
            features[:, :, RMS] = np.nan  # a raw level says nothing beside zeroed ones
        rows = features.reshape(len(windows.starts), -1)
        return Evidence(
            rows[is_whole] if is_whole.any() else rows,
            ("not_zeroed",) * lacks_zero + ("gap",) * (not is_whole.all()),
            is_trusted=bool(is_whole.mean() >= 0.5) and not lacks_zero,
            middle=float(windows.starts[len(windows.starts) // 2]),
        )


def learn_sensors(
    study: Study, reading: Reading, windowing: Windowing, *, jobs: int | None
) -> tuple[Sensors, list[Evidence]]:
    """The channels, units and rate of the study's first recording, which all others must have; and each cut."""
    # The sensors hold the scale, and apply it only to files in the first one's unit.
    unscaled = replace(reading, scale={})
    with warnings.catch_warnings(action="ignore"), _open_whole(study, 0, unscaled) as first:
        gains = scales_of(first.file, first.tracks, reading.scale, first.source)
    channels = tuple(
        Channel(name, unit_after_scaling(unit) if gain else unit, unit, gain or 1.0)
        for name, unit, gain in zip(first.channels, first.units, gains, strict=True)
    )
    kept = Reading(
        names=reading.names, start=reading.start, stop=reading.stop, dialect=replace(reading.dialect, sheet=None)
    )
    sensors = Sensors(channels, first.known_rate(), first.rate_origin == GIVEN, False, windowing, kept)
    cuts = sensors.passes(study, unscaled, jobs=jobs)
    with_air = sum(passes[0].zeroed is not None for passes in cuts) * (reading.zero == AUTO)
    sensors = replace(sensors, is_zeroed=2 * with_air > len(cuts))
    if 0 < with_air < len(cuts):
        outcome = "The others' levels are not used." if sensors.is_zeroed else "So none is zeroed."
        progress.note(f"{with_air} of the {len(cuts)} recordings have air to take a zero from. {outcome}")
    return sensors, [sensors.evidence(passes) for passes in cuts]


def _open_whole(study: Study, cut: int, reading: Reading) -> AbstractContextManager[Stream]:
    files: list[Path] = study.files or []
    rate = reading.rate if np.isnan(study.rates[cut]) else float(study.rates[cut])
    if rate and reading.rate and not same_rate(rate, reading.rate):
        raise CutwiseError(f"{study.place(cut, 'rate')}: {rate:g} Hz is not the --rate given. Leave --rate out.")
    dialect = replace(reading.dialect, sheet=None) if study.headers else reading.dialect  # the sheet was the study's
    return replace(reading, rate=rate, start=None, stop=None, dialect=dialect).open(files[cut])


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
