"""The features of windows of a signal, and the table that names them.

A family of features is one function and one entry in `FAMILIES`. All other code finds a feature by its name.
docs/methods.md has the formulas. `PAPER_FEATURES` are those of "Tool condition monitoring system based on support
vector machine and differential evolution optimization", doi:10.1177/0954405415619871.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from cutwise.errors import CutwiseError
from cutwise.io.recordings import Recording
from cutwise.io.timebase import check_rate, same_rate
from cutwise.runtime.compiled import compiled, larger, read_only
from cutwise.signals.further_features import Bands, FeatureFunction, FurtherFeatures, Orders

DEFAULT_WINDOW = 0.5  # s
PAPER_FEATURES = (
    "skewness", "kurtosis", "rms", "variance", "peak_to_peak",
    "mean_frequency", "spectral_skewness", "spectral_kurtosis", "rms_ratio",
)  # fmt: skip

_MIN_SAMPLES = 4  # a shorter window has only one line in its spectrum
_BATCH_SAMPLES = 2**17  # so many stay in the processor's cache, and are enough to repay the planning of their FFT
_ONE_LINE = 1e-10  # a spectrum narrower than this share of the band is one line, and its width is rounding error


def window_features(
    samples: Recording | ArrayLike,
    rate: float | None = None,
    window: float = DEFAULT_WINDOW,
    hop: float | None = None,
    *,
    bands: Bands = (),
    orders: Orders = (),
    spindle: float | None = None,
    functions: Mapping[str, FeatureFunction] | None = None,
) -> pl.DataFrame:
    """Compute time-domain and spectral features for each full window of a signal.

    Every window is used as it is: air is not left out, and no zero level is subtracted. `cut_features` does both.

    Parameters
    ----------
    samples : Recording or array_like of shape (samples,)
        A recording, or the values of one channel. NaN marks a missing sample.
    rate : float, optional
        The sampling rate in Hz. It is needed for an array, and for a recording that does not state its rate.
    window : float, default 0.5
        The length of a window in seconds. It must hold at least 4 samples.
    hop : float, optional
        The time in seconds from the start of one window to the start of the next. By default it equals `window`.
    bands : str or sequence of pairs, optional
        Ranges in Hz, such as "0-200,200-1000" or ``[(0, 200)]``. Each adds the RMS in that band, as ``band_0_200``.
    orders : str or sequence of float, optional
        Multiples of the spindle's frequency. Each adds the RMS at that frequency, as ``order_2``.
    spindle : float, optional
        The spindle's speed in rpm, for `orders`.
    functions : dict of str to callable, optional
        Features of your own, by name. Each gets one channel's window, as recorded, and its rate, and returns a number.

    Returns
    -------
    polars.DataFrame
        One row for each window. The first column is ``start [s]``. The features follow, with names such as ``Fx.rms``
        for a recording and ``rms`` for an array. They are the nine features of [1]_ and ``mean``; docs/methods.md has
        the formulas. The last column, ``warning``, holds these codes:

        - ``flat``: the window is constant. Ratios that are undefined are given as 0.
        - ``one_frequency``: the spectrum is a single line. The features of its shape are given as 0.
        - ``gap``: samples are missing. The features are those of the samples present, or null if there are under 4.

    References
    ----------
    .. [1] "Tool condition monitoring system based on support vector machine and differential evolution optimization".
       Proceedings of the Institution of Mechanical Engineers, Part B. doi:10.1177/0954405415619871

    Examples
    --------
    >>> import numpy as np
    >>> import cutwise
    >>> force = 100 + 30 * np.sin(2 * np.pi * 40 * np.arange(2000) / 2000)
    >>> table = cutwise.window_features(force, rate=2000)
    >>> table.select("start [s]", "mean", "variance", "mean_frequency").to_numpy().round(1).tolist()
    [[0.0, 100.0, 450.5, 40.0], [0.5, 100.0, 450.5, 40.0]]
    """
    check_rate(rate)
    if isinstance(samples, Recording):
        if rate and samples.rate and not same_rate(rate, samples.rate):
            raise CutwiseError(
                f"{samples.source}: its sampling rate is {samples.rate:g} Hz, not {rate:g} Hz. Leave `rate` out."
            )
        recording = replace(samples, rate=samples.rate or rate)
    else:
        values = np.asarray(samples, dtype=np.float64)
        if values.ndim != 1 or rate is None:
            raise CutwiseError("Give a Recording, or one channel's samples as a 1-D array with their `rate` in Hz.")
        recording = Recording(samples=values[:, None], channels=[""], units=[None], rate=rate, source="the samples")
    rate = recording.known_rate()
    further = FurtherFeatures.parse(bands, orders, spindle, functions)
    length, step = Windowing(window, hop, further=further).in_samples(rate, recording.source)
    starts = np.arange(0, len(recording.samples) - length + 1, step, dtype=np.int64)
    features, has_gap = measure_windows(recording.samples.T, starts, length, rate, further)
    return Windows(recording.start + starts / rate, features, has_gap, recording.channels, further.names).table()


@dataclass(frozen=True)
class Feature:
    """One entry of the table of features.

    Windows are measured before the air after the cut has shown the zero level. So a feature that depends on that level
    has a function `zeroed(windows, zero, length)`, which corrects it from the features as they were measured.
    """

    name: str
    unit_power: float  # multiplying the signal by g multiplies the feature by g ** unit_power
    zeroed: Callable[["Windows", np.ndarray, int], np.ndarray] | None = None

    @property
    def depends_on_zero(self) -> bool:
        return self.zeroed is not None


def moment_features(samples: np.ndarray, starts: np.ndarray, length: int, rate: float) -> np.ndarray:
    """The moments of each window and of its power spectrum, in one compiled pass.

    Every family has these parameters, and returns one value for each window under each feature's name: as a dict of
    arrays or, as here, a structured array. Its results for a window with a missing sample are not used.

    Parameters
    ----------
    samples : ndarray of shape (samples,)
        The signal.
    starts : ndarray of shape (windows,)
        The index of each window's first sample.
    length : int
        The number of samples in a window, at least 4.
    rate : float
        The sampling rate in Hz.
    """
    out = np.zeros(len(starts), _MOMENTS)
    batch = max(1, min(len(starts), max(4, _BATCH_SAMPLES // length)))
    centred, spectra = np.empty((batch, length)), np.empty((batch, length // 2 + 1), np.complex128)
    for first in range(0, len(starts), batch):
        rows = out[first : first + batch]
        _time_features(samples, starts[first : first + batch], centred, rows)
        np.fft.rfft(centred[: len(rows)], out=spectra[: len(rows)])
        _spectral_features(spectra.view(np.float64), length, float(rate), rows)
    return out


FAMILIES: dict[Callable[[np.ndarray, np.ndarray, int, float], Any], list[Feature]] = {
    moment_features: [
        Feature("skewness", 0),
        Feature("kurtosis", 0),
        Feature("rms", 1, lambda raw, zero, n: np.sqrt((raw["mean"] - zero) ** 2 + raw["variance"] * (1 - 1 / n))),
        Feature("variance", 2),
        Feature("peak_to_peak", 1),
        Feature("mean_frequency", 0),
        Feature("spectral_skewness", -1),
        Feature("spectral_kurtosis", -2),
        Feature("rms_ratio", 1.5),
        Feature("mean", 1, lambda raw, zero, _: raw["mean"] - zero),
        Feature("pinned", 0),  # the share of samples that repeat the highest or lowest value, which shows clipping
    ],
}
FEATURE_TABLE = {feature.name: feature for family in FAMILIES.values() for feature in family}
FEATURES = tuple(name for name in FEATURE_TABLE if name != "pinned")  # those that a user's table shows
_COLUMNS = {name: column for column, name in enumerate([*FEATURES, "pinned"])}
NO_FURTHER = FurtherFeatures()
_MOMENTS = np.dtype([(feature.name, float) for feature in FAMILIES[moment_features]])


def feature_named(name: str) -> Feature:
    """Its entry in the table. A further feature has none, and is neither zeroed nor given a unit."""
    return FEATURE_TABLE.get(name) or Feature(name, 0)


@dataclass(frozen=True)
class Windowing:
    """How a recording is split into windows, and what is measured in each beyond the usual features."""

    window: float = DEFAULT_WINDOW  # s
    hop: float | None = None  # s from one start to the next; by default, the window
    whole: bool = False  # keep every window as it was recorded, air included
    further: FurtherFeatures = NO_FURTHER

    def __post_init__(self) -> None:
        if not (0 < self.window < 1e9 and (self.hop is None or 0 < self.hop < 1e9)):
            raise CutwiseError("--window and --hop must be positive numbers of seconds.")
        if taken := [name for name in self.further.names if name in (*FEATURE_TABLE, "zeroed", "warning")]:
            raise CutwiseError(f"cutwise has a column named '{taken[0]}' already. Give your feature another name.")

    def in_samples(self, rate: float, source: str) -> tuple[int, int]:
        """The window and the hop as numbers of samples. `source` names the recording in an error."""
        length, hop = round(self.window * rate), round((self.hop or self.window) * rate)
        if length < _MIN_SAMPLES or hop < 1:
            raise CutwiseError(
                f"{source}: at {rate:g} Hz, the window is {length} samples and the hop is {hop} samples. "
                f"Lengthen --window to at least {_MIN_SAMPLES} samples, and --hop to at least 1 sample."
            )
        self.further.check(length, rate, source)
        return length, hop


@dataclass(frozen=True)
class Windows:
    """The features of some windows of a recording. `windows["rms"]` is a view of shape (windows, channels)."""

    starts: np.ndarray  # s
    features: np.ndarray  # (windows, channels, features)
    has_gap: np.ndarray  # (windows, channels); where it is True, the features are those of the samples present
    channels: list[str]
    further: tuple[str, ...] = ()  # the names of the features after the usual ones

    def __getitem__(self, name: str) -> np.ndarray:
        return self.features[:, :, _COLUMNS[name]]

    def select(self, names: Sequence[str]) -> np.ndarray:
        """A copy of these features, of shape (windows, channels, names)."""
        return self.features[
            :, :, [_COLUMNS[name] if name in _COLUMNS else len(_COLUMNS) + self.further.index(name) for name in names]
        ]

    def minus(self, zero: np.ndarray, length: int) -> "Windows":
        """The features after subtracting `zero`, of shape (windows, channels), from windows of `length` samples."""
        result = replace(self, features=self.features.copy(), has_gap=self.has_gap | np.isnan(zero))
        for name, feature in FEATURE_TABLE.items():
            if feature.zeroed:
                result[name][:] = feature.zeroed(self, zero, length)
        return result

    def summary(self) -> "Windows":
        """One row for all windows: the overall mean and RMS, and the median of each other feature."""
        medians = column_medians(self.features.reshape(len(self.starts), -1)).reshape(1, *self.features.shape[1:])
        result = replace(
            self, starts=self.starts[:1], features=medians, has_gap=np.atleast_2d(self.has_gap.any(axis=0))
        )
        present = (~np.isnan(self["mean"])).sum(axis=0)
        counts = np.where(present, present, np.nan)
        result["mean"][0] = np.nansum(self["mean"], axis=0) / counts
        result["rms"][0] = np.sqrt(np.nansum(self["rms"] ** 2, axis=0) / counts)
        return result

    def table(self) -> pl.DataFrame:
        """The columns `start [s]`, `CHANNEL.FEATURE` (only `FEATURE` for a channel with no name) and `warning`."""
        shown = *FEATURES, *self.further
        names = [f"{channel}.{name}" if channel else name for channel in self.channels for name in shown]
        values = self.select(shown).reshape(len(self.starts), len(names))
        table = pl.from_numpy(np.column_stack([self.starts, values]), ["start [s]", *names], orient="row")
        return (table.fill_nan(None) if self.has_gap.any() or self.further else table).hstack([self._warnings()])

    def _warnings(self) -> pl.Series:
        is_flat = self["kurtosis"] == 0
        flags = {
            "gap": self.has_gap,
            "flat": is_flat,
            "one_frequency": (self["spectral_kurtosis"] == 0) & ~is_flat,
        }
        words = [""] * len(self.starts)
        for code, flagged in flags.items():
            for window, channel in zip(*flagged.nonzero(), strict=True):
                words[window] = f"{words[window]} {code}:{self.channels[channel]}".strip(" :")
        return pl.Series("warning", words, pl.String)


def measure_windows(
    block: np.ndarray, starts: np.ndarray, length: int, rate: float, further: FurtherFeatures = NO_FURTHER
) -> tuple[np.ndarray, np.ndarray]:
    """The `features` and `has_gap` of the windows at `starts`, in a block of shape (channels, samples)."""
    # With the channels laid end to end, each family is called once for all of them.
    samples, starts = read_only(block).ravel(), starts[:, None] + block.shape[1] * np.arange(len(block))
    features = _features_of_windows(samples, starts.ravel(), length, rate).reshape(*starts.shape, len(_COLUMNS))
    has_gap = np.isnan(features[:, :, _COLUMNS["skewness"]])
    for index in zip(*has_gap.nonzero(), strict=True):
        window = samples[starts[index] :][:length]
        present = window[np.isfinite(window)]
        if len(present) >= _MIN_SAMPLES:
            features[index] = _features_of_windows(present, np.zeros(1, np.int64), len(present), rate)[0]
    if further.names:  # a window with a gap has none of these
        more = further.measure(samples, starts.ravel(), length, rate) if starts.size else np.empty(0)
        features = np.dstack([features, more.reshape(*starts.shape, len(further.names))])
    return features, has_gap


def _features_of_windows(samples: np.ndarray, starts: np.ndarray, length: int, rate: float) -> np.ndarray:
    """All families' features, of shape (windows, features). A window with a missing sample is all NaN."""
    out = np.empty((len(starts), len(_COLUMNS)))
    for family, features in FAMILIES.items() if len(starts) else ():
        with np.errstate(invalid="ignore"):  # a family need not care about missing samples
            values = family(read_only(samples), starts, length, rate)
        for feature in features:
            out[:, _COLUMNS[feature.name]] = values[feature.name]
    out[np.isnan(out[:, _COLUMNS["mean"]])] = np.nan
    return out


def column_medians(rows: np.ndarray) -> np.ndarray:
    """Each column's median, ignoring NaN. It equals `np.nanmedian(rows, axis=0)`, but is faster and does not warn."""
    ordered = np.sort(rows, axis=0)  # NaN goes last
    if len(rows) and not np.count_nonzero(np.isnan(ordered[-1])):
        return (ordered[(len(rows) - 1) // 2] + ordered[len(rows) // 2]) / 2
    columns, present = np.arange(rows.shape[1]), (~np.isnan(rows)).sum(axis=0)
    return (ordered[(present - 1) // 2, columns] + ordered[present // 2, columns]) / 2


def zero_if_missing(values: np.ndarray) -> np.ndarray:
    """With 0 for NaN. On a few values, `np.nan_to_num` takes ten times as long."""
    return np.where(np.isnan(values), 0.0, values)


@compiled
def _time_features(samples: np.ndarray, starts: np.ndarray, centred: np.ndarray, out: np.ndarray) -> None:
    """Write the time-domain features into `out`, and each window minus its mean into `centred`."""
    size = centred.shape[1]
    for window in range(len(out)):
        values, deviations, row = samples[starts[window] :], centred[window], out[window]
        # Summing from the first sample loses nothing to an offset, and makes a flat window exactly flat.
        origin, total = values[0], 0.0
        for k in range(size):
            deviations[k] = values[k] - origin
            total += deviations[k]
        if not abs(total) < np.inf:  # some versions of numba optimise `isfinite` away here
            row.mean = np.nan
            deviations.fill(0.0)
            continue

        shift = total / size
        second = third = fourth = highest = deepest = 0.0
        for k in range(size):
            highest, deepest = larger(highest, deviations[k]), larger(deepest, -deviations[k])
        pinned = 0
        for k in range(size):
            pinned += (deviations[k] == highest) | (deviations[k] == -deepest)
            deviation = deviations[k] - shift
            deviations[k] = deviation
            square = deviation * deviation
            second += square
            third += square * deviation
            fourth += square * square
        mean, variance = origin + shift, second / (size - 1)
        row.mean, row.variance, row.peak_to_peak = mean, variance, highest + deepest
        row.pinned = (pinned - 2) / size
        row.rms = math.sqrt(mean * mean + second / size)
        if fourth > 0:
            row.skewness = size * third / ((size - 1.0) * (size - 2.0) * variance * math.sqrt(variance))
            row.kurtosis = size * fourth / (second * second)


@compiled
def _spectral_features(spectra: np.ndarray, size: int, rate: float, out: np.ndarray) -> None:
    """`spectra` holds real and imaginary parts in turn. Sums are in bins, and are scaled to Hz at the end."""
    bins = size // 2
    power, position = np.empty(bins), np.empty(bins)
    for k in range(bins):
        position[k] = k + 1
    for window in range(len(out)):
        parts, row = spectra[window, 2:], out[window]
        if not row.kurtosis > 0:
            continue
        total = first = 0.0
        for k in range(bins):
            power[k] = parts[2 * k] * parts[2 * k] + parts[2 * k + 1] * parts[2 * k + 1]
            total += power[k]
            first += position[k] * power[k]
        centroid = first / total
        second = third = fourth = root = 0.0
        for k in range(bins):
            distance = position[k] - centroid
            weighted = distance * distance * power[k]
            second += weighted
            third += weighted * distance
            fourth += weighted * distance * distance
            root += math.sqrt(abs(distance)) * power[k]
        row.mean_frequency = rate / size * math.sqrt(centroid * centroid + second / total)
        if second / total > (_ONE_LINE * bins) ** 2:
            weight = 2.0 / size / size / bins
            bandwidth = math.sqrt(second * weight)
            row.spectral_skewness = third * weight / (bandwidth * bandwidth * bandwidth)
            row.spectral_kurtosis = fourth / second / (second * weight)
            row.rms_ratio = root * weight / math.sqrt(bandwidth)
