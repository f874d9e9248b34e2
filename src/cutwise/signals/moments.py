"""The features of equal windows of one channel. docs/methods.md has the formulas."""

import math

import numpy as np

from cutwise.runtime.compiled import compiled, read_only
from cutwise.runtime.instructions import larger

PAPER_FEATURES = (
    "skewness", "kurtosis", "rms", "variance", "peak_to_peak",
    "mean_frequency", "spectral_skewness", "spectral_kurtosis", "rms_ratio",
)  # fmt: skip
FEATURES = (*PAPER_FEATURES, "mean")
(
    SKEWNESS, KURTOSIS, RMS, VARIANCE, PEAK_TO_PEAK,
    MEAN_FREQUENCY, SPECTRAL_SKEWNESS, SPECTRAL_KURTOSIS, RMS_RATIO, MEAN,
) = range(len(FEATURES))  # fmt: skip
PINNED = len(FEATURES)  # a further column: the share of samples that repeat the window's highest or lowest value
MEASURES = PINNED + 1

_BLOCK_SAMPLES = 2**15  # a block stays in cache through moments, FFT and spectral sums
_ONE_LINE = 1e-10  # a spectrum narrower than this share of the band has only rounding for width


def features_of_windows(samples: np.ndarray, starts: np.ndarray, length: int, rate: float) -> np.ndarray:
    """(windows, MEASURES) for the windows of `length` at `starts`. One with a missing sample is all NaN."""
    samples = read_only(samples)
    out = np.empty((len(starts), MEASURES))
    block = min(len(starts), max(4, _BLOCK_SAMPLES // length))
    centred, spectra = np.empty((block, length)), np.empty((block, length // 2 + 1), np.complex128)
    for first in range(0, len(starts), max(block, 1)):
        rows = out[first : first + block]
        _time_features(samples, starts[first : first + block], centred, rows)
        np.fft.rfft(centred[: len(rows)], out=spectra[: len(rows)])
        _spectral_features(spectra.view(np.float64), length, float(rate), rows)
    return out


@compiled
def _time_features(samples: np.ndarray, starts: np.ndarray, centred: np.ndarray, out: np.ndarray) -> None:
    size = centred.shape[1]
    for window in range(len(out)):
        values, deviations, row = samples[starts[window] :], centred[window], out[window]
        # Summing from the first sample loses nothing to an offset, and makes a flat window exactly flat.
        origin, total = values[0], 0.0
        for k in range(size):
            deviations[k] = values[k] - origin
            total += deviations[k]
        if not abs(total) < np.inf:  # some versions of numba optimise `isfinite` away here
            row.fill(np.nan)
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
        row.fill(0.0)
        row[MEAN], row[VARIANCE], row[PEAK_TO_PEAK] = mean, variance, highest + deepest
        row[PINNED] = (pinned - 2) / size
        row[RMS] = math.sqrt(mean * mean + second / size)
        if fourth > 0:
            row[SKEWNESS] = size * third / ((size - 1.0) * (size - 2.0) * variance * math.sqrt(variance))
            row[KURTOSIS] = size * fourth / (second * second)


@compiled
def _spectral_features(spectra: np.ndarray, size: int, rate: float, out: np.ndarray) -> None:
    """`spectra` holds real and imaginary parts in turn. Sums run in bins, and are scaled to Hz at the end."""
    bins = size // 2
    power, place = np.empty(bins), np.empty(bins)
    for k in range(bins):
        place[k] = k + 1
    for window in range(len(out)):
        parts, row = spectra[window, 2:], out[window]
        if not row[KURTOSIS] > 0:
            continue
        total = first = 0.0
        for k in range(bins):
            power[k] = parts[2 * k] * parts[2 * k] + parts[2 * k + 1] * parts[2 * k + 1]
            total += power[k]
            first += place[k] * power[k]
        centre = first / total
        second = third = fourth = root = 0.0
        for k in range(bins):
            distance = place[k] - centre
            weighted = distance * distance * power[k]
            second += weighted
            third += weighted * distance
            fourth += weighted * distance * distance
            root += math.sqrt(abs(distance)) * power[k]
        row[MEAN_FREQUENCY] = rate / size * math.sqrt(centre * centre + second / total)
        if second / total > (_ONE_LINE * bins) ** 2:
            weight = 2.0 / size / size / bins
            spread = math.sqrt(second * weight)
            row[SPECTRAL_SKEWNESS] = third * weight / (spread * spread * spread)
            row[SPECTRAL_KURTOSIS] = fourth / second / (second * weight)
            row[RMS_RATIO] = root * weight / math.sqrt(spread)
