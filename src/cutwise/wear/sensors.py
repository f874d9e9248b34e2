"""Inputs from recordings: the channels that a model needs, and each cut's features from them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from cutwise.errors import CutwiseError, listing
from cutwise.io.columns import require_column
from cutwise.io.recordings import GIVEN, Reading, Recording, same_rate, unit_after_scaling
from cutwise.runtime import progress
from cutwise.runtime.parallel import map_with_progress
from cutwise.signals.moments import PAPER_FEATURES, VARIANCE
from cutwise.signals.windows import Windowing, require_windows
from cutwise.units import factor, join_header, split_header
from cutwise.wear.evidence import Evidence, column_medians
from cutwise.wear.study import Study

_FROM_TRAINING = "as in training"
_DEAD_SHARE = 1 / 50  # of a channel's usual deviation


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
    windowing: Windowing
    reading: Reading  # only names, start and stop: the fields above hold the rest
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

    def gather(self, study: Study, reading: Reading, *, jobs: int | None) -> list[Evidence]:
        """The nine features of every window of every cut. Options in `reading` replace the stored ones."""
        if study.files is None:
            raise CutwiseError(
                f"{study.source}: the model was fitted on recordings. Add a 'file' column that names them."
            )
        lacking = [channel.name for channel in self.channels if not channel.is_among(reading.channels)]
        if reading.channels and lacking:
            raise CutwiseError(f"The model needs {listing(lacking)}, which --channels leaves out. Drop the option.")
        assumed = []

        def of_cut(cut: int) -> Evidence:
            recording = self.read(study, cut, reading)
            if recording.rate_origin == _FROM_TRAINING:
                assumed.append(cut)
            return self._evidence(recording)

        evidence = map_with_progress("Reading recordings", of_cut, range(len(study.files)), jobs=jobs)
        if assumed:
            progress.note(f"Recordings that state no rate were read at {self.rate:g} Hz, the rate given for training.")
        return evidence

    def read(self, study: Study, cut: int, given: Reading) -> Recording:
        """One cut's recording, in the model's channels and units."""
        stored, is_trimmed = self.reading, given.start is not None or given.stop is not None
        reading = replace(
            given,
            channels=tuple(channel.name for channel in self.channels),
            names=given.names or stored.names,
            start=given.start if is_trimmed else stored.start,
            stop=given.stop if is_trimmed else stored.stop,
        )
        recording = _read_whole(study, cut, reading)
        if recording.rate is None and self.is_rate_given:
            recording = replace(recording, rate=self.rate, rate_origin=_FROM_TRAINING)
        if not same_rate(recording.known_rate(), self.rate):
            raise CutwiseError(
                f"{recording.source}: its rate is {recording.rate:g} Hz, but the model's is {self.rate:g} Hz. "
                "Features depend on the rate: record every cut at one rate."
            )
        if len(recording.channels) < len(self.channels):
            raise CutwiseError(
                f"{recording.source}: one column stands for two of the model's channels. Check their letter case."
            )
        for k, (channel, unit) in enumerate(zip(self.channels, recording.units, strict=True)):
            recording.samples[:, k] *= _gain(channel, unit, channel.is_among(given.scale), recording.source)
        # A window must hold as many samples as in training, even where the rate differs in its last digit.
        return reading.trim(replace(recording, rate=self.rate, units=[channel.unit for channel in self.channels]))

    def _evidence(self, recording: Recording) -> Evidence:
        windows = require_windows(recording, self.windowing)
        rows = windows.features[:, :, : len(PAPER_FEATURES)].reshape(len(windows.starts), -1)
        is_whole = ~windows.has_gap.any(axis=1)
        if is_whole.all():
            return Evidence(rows)
        return Evidence(rows[is_whole] if is_whole.any() else rows, ("gap",), is_trusted=bool(is_whole.mean() >= 0.5))


def sensors_of(study: Study, reading: Reading, windowing: Windowing) -> Sensors:
    """The channels, units and rate of the study's first recording, which all others must have."""
    first = _read_whole(study, 0, replace(reading, scale={}))
    headers = [join_header(name, unit) for name, unit in zip(first.channels, first.units, strict=True)]
    gains = {
        require_column(headers, name, source=first.source, fix="Correct --scale."): gain
        for name, gain in reading.scale.items()
    }
    channels = tuple(
        Channel(name, unit_after_scaling(unit) if header in gains else unit, unit, gains.get(header, 1.0))
        for header, name, unit in zip(headers, first.channels, first.units, strict=True)
    )
    kept = Reading(names=reading.names, start=reading.start, stop=reading.stop)
    return Sensors(channels, first.known_rate(), first.rate_origin == GIVEN, windowing, kept)


def _read_whole(study: Study, cut: int, reading: Reading) -> Recording:
    files: list[Path] = study.files or []
    rate = reading.rate if np.isnan(study.rates[cut]) else float(study.rates[cut])
    if rate and reading.rate and not same_rate(rate, reading.rate):
        raise CutwiseError(f"{study.place(cut, 'rate')}: {rate:g} Hz is not the --rate given. Leave --rate out.")
    return replace(reading, rate=rate, start=None, stop=None).read(files[cut])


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
