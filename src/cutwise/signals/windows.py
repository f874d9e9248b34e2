"""Cutting a recording into windows, and their features as a table."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from cutwise.errors import CutwiseError
from cutwise.io.recordings import Recording, check_rate, same_rate
from cutwise.signals.moments import FEATURES, KURTOSIS, SPECTRAL_KURTOSIS, features_of_windows

DEFAULT_WINDOW = 0.5  # s
_FEWEST_SAMPLES = 4  # below this the spectrum has one line


@dataclass(frozen=True)
class Windowing:
    window: float = DEFAULT_WINDOW  # s
    hop: float | None = None  # s from one start to the next; the window by default

    def __post_init__(self) -> None:
        if not (0 < self.window < 1e9 and (self.hop is None or 0 < self.hop < 1e9)):
            raise CutwiseError("--window and --hop must be positive numbers of seconds.")

    def in_samples(self, rate: float, source: str) -> tuple[int, int]:
        length, hop = round(self.window * rate), round((self.hop or self.window) * rate)
        if length < _FEWEST_SAMPLES or hop < 1:
            raise CutwiseError(
                f"{source}: at {rate:g} Hz the window is {length} samples and the hop {hop}. "
                f"Lengthen --window to at least {_FEWEST_SAMPLES} samples, and --hop to at least 1."
            )
        return length, hop


@dataclass(frozen=True)
class Windows:
    """The features of every full window of a recording."""

    starts: np.ndarray  # s
    features: np.ndarray  # (windows, channels, FEATURES)
    has_gap: np.ndarray  # (windows, channels): the features are of the samples present
    channels: list[str]

    def table(self) -> pl.DataFrame:
        """`start [s]`, `CHANNEL.FEATURE` (just `FEATURE` for a nameless channel), and `warning`."""
        names = [f"{channel}.{name}" if channel else name for channel in self.channels for name in FEATURES]
        values = self.features.reshape(len(self.starts), len(names))
        table = pl.from_numpy(np.column_stack([self.starts, values]), ["start [s]", *names], orient="row")
        return (table.fill_nan(None) if self.has_gap.any() else table).hstack([self._warnings()])

    def _warnings(self) -> pl.Series:
        is_flat = self.features[:, :, KURTOSIS] == 0
        flags = {
            "gap": self.has_gap,
            "flat": is_flat,
            "one_frequency": (self.features[:, :, SPECTRAL_KURTOSIS] == 0) & ~is_flat,
        }
        words = [""] * len(self.starts)
        for code, flagged in flags.items():
            for window, channel in zip(*flagged.nonzero(), strict=True):
                words[window] = f"{words[window]} {code}:{self.channels[channel]}".strip(" :")
        return pl.Series("warning", words, pl.String)


def measure_windows(recording: Recording, windowing: Windowing) -> Windows:
    rate = recording.known_rate()
    length, hop = windowing.in_samples(rate, recording.source)
    starts = np.arange(0, len(recording.samples) - length + 1, hop, dtype=np.int64)
    features = np.empty((len(starts), len(recording.channels), len(FEATURES)))
    for channel, samples in enumerate(recording.samples.T if len(starts) else ()):
        features[:, channel] = features_of_windows(samples, starts, length, rate)

    has_gap = np.isnan(features[:, :, 0])
    for window, channel in zip(*has_gap.nonzero(), strict=True):
        samples = recording.samples[starts[window] : starts[window] + length, channel]
        present = samples[np.isfinite(samples)]
        if len(present) >= _FEWEST_SAMPLES:
            features[window, channel] = features_of_windows(present, starts[:1], len(present), rate)[0]
    return Windows(recording.start + starts / rate, features, has_gap, recording.channels)


def require_windows(recording: Recording, windowing: Windowing) -> Windows:
    windows = measure_windows(recording, windowing)
    if not len(windows.starts):
        raise CutwiseError(
            f"{recording.source}: it lasts {len(recording.samples) / recording.known_rate():g} s, less than one "
            f"window of {windowing.window:g} s. Use a longer recording, or a shorter --window."
        )
    return windows


def window_features(
    samples: Recording | ArrayLike,
    rate: float | None = None,
    window: float = DEFAULT_WINDOW,
    hop: float | None = None,
) -> pl.DataFrame:
    """The wear paper's nine features and the mean, a row for each full window.

    `samples` is a Recording, which gives columns such as `Fx.rms`, or one channel's values, which give
    `rms`. `rate` is in Hz; `window` and `hop` are in seconds. `start [s]` comes first and `warning` last:
    `flat` and `one_frequency` where undefined ratios are given as 0, and `gap` where the features are
    of the samples present (null if there are under four).
    """
    check_rate(rate)
    if isinstance(samples, Recording):
        if rate and samples.rate and not same_rate(rate, samples.rate):
            raise CutwiseError(f"{samples.source}: its rate is {samples.rate:g} Hz, not {rate:g}. Leave `rate` out.")
        recording = replace(samples, rate=samples.rate or rate)
    else:
        values = np.asarray(samples, dtype=np.float64)
        if values.ndim != 1 or rate is None:
            raise CutwiseError("Give a Recording, or one channel's samples as a 1-D array with their `rate` in Hz.")
        recording = Recording(values[:, None], [""], [None], rate, source="the samples")
    return measure_windows(recording, Windowing(window, hop)).table()
