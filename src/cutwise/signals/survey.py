"""One pass through a recording of any length, for `inspect`: its statistics, cuts, envelope and spectra."""

from dataclasses import dataclass
from itertools import compress

import numpy as np

from cutwise.io.recording_file import is_absent
from cutwise.io.recordings import RecordingStream
from cutwise.signals.features import Windowing
from cutwise.signals.passes import Pass, PassMeter
from cutwise.signals.segmentation import Segment

_PLOTTED_CHANNELS = 16
_BINS = 1000  # an outline has between this many bins and twice as many
_FFT_SIZE = 4096
_WINDOW, _WINDOW_SAMPLES = 0.1, 50  # the shortest window for a cut's level, in seconds and in samples


class Survey:
    """Reads a stream to its end. The outline and the spectra have no channels unless `with_plots` is set."""

    def __init__(self, stream: RecordingStream, *, with_plots: bool) -> None:
        self.stream, self.length = stream, 0
        self.statistics = [ChannelStatistics() for _ in stream.channels]
        plotted = min(len(stream.channels), _PLOTTED_CHANNELS) if with_plots else 0
        self.outline, self.spectra = Outline(plotted), Spectra(plotted)
        self.cuts: list[Segment] = []
        self.levels: list[np.ndarray] = []  # of each cut: each channel's mean in the steady part, less its zero level
        meter = PassMeter(stream, Windowing(max(_WINDOW, _WINDOW_SAMPLES / stream.rate))) if stream.rate else None
        for block in stream.blocks:
            self.length += len(block[0])
            for statistics, values in zip(self.statistics, block, strict=True):
                statistics.add(values)
            if plotted:
                samples = np.array(block[:plotted])
                self.outline.add(samples)
                self.spectra.add(samples)
            self._add(meter.push(block) if meter else [])
        if meter:
            self._add(meter.finish())
            are_cuts = meter.segmenter.detector.are_cuts([cut.strength for cut in self.cuts])
            self.cuts, self.levels = list(compress(self.cuts, are_cuts)), list(compress(self.levels, are_cuts))

    def _add(self, passes: list[Pass]) -> None:
        for found in passes:
            windows, unknown = found.windows(zero=True), np.full(len(self.stream.channels), np.nan)
            self.cuts.append(found.segment)
            self.levels.append(windows.summary()["mean"][0] if len(windows.starts) else unknown)


@dataclass
class ChannelStatistics:
    """Running statistics of one channel."""

    samples: int = 0  # an empty cell does not count, but a recorded NaN does
    present: int = 0
    first: float | None = None
    total: float = 0.0
    lowest: float = np.inf
    highest: float = -np.inf

    def add(self, values: np.ndarray) -> None:
        self.samples += len(values)
        if np.isnan(values.sum()):
            self.samples -= int(is_absent(values).sum())
            values = values[~np.isnan(values)]
        if len(values):
            self.first = float(values[0]) if self.first is None else self.first
            self.present, self.total = self.present + len(values), self.total + float(values.sum())
            self.lowest, self.highest = min(self.lowest, float(values.min())), max(self.highest, float(values.max()))


class Outline:
    """The lowest and highest sample of each bin, so that no peak is lost. Bins widen as the signal grows."""

    def __init__(self, channels: int) -> None:
        self.width, self._seen = 1, 0
        self.lows, self.highs = np.empty((channels, 0)), np.empty((channels, 0))

    def add(self, samples: np.ndarray) -> None:
        while (self._seen + samples.shape[1]) // self.width > 2 * _BINS:
            self._reduce(self.lows, self.highs, np.arange(0, self.lows.shape[1], 2))
            self.width *= 2
        held = self.lows.shape[1]
        edges = np.concatenate(
            [np.arange(held), np.arange(held - self._seen % -self.width, held + samples.shape[1], self.width)]
        )
        self._reduce(np.hstack([self.lows, samples]), np.hstack([self.highs, samples]), edges)
        self._seen += samples.shape[1]

    def _reduce(self, lows: np.ndarray, highs: np.ndarray, edges: np.ndarray) -> None:
        self.lows, self.highs = np.fmin.reduceat(lows, edges, axis=1), np.fmax.reduceat(highs, edges, axis=1)


class Spectra:
    """Amplitude spectra by Welch's method: the mean power of Hann-windowed segments, here with no overlap."""

    def __init__(self, channels: int) -> None:
        self._rest = np.empty((channels, 0))
        self._power, self._counts = np.zeros((channels, _FFT_SIZE // 2 + 1)), np.zeros((channels, 1))

    def add(self, samples: np.ndarray) -> None:
        samples = np.hstack([self._rest, samples])
        used = samples.shape[1] // _FFT_SIZE * _FFT_SIZE
        power = _power(samples[:, :used].reshape(len(samples), -1, _FFT_SIZE))
        self._power += np.nansum(power, axis=1)
        self._counts += (power[:, :, :1] >= 0).sum(axis=1)
        self._rest = samples[:, used:]

    def amplitudes(self) -> tuple[np.ndarray, np.ndarray]:
        """The frequencies in cycles per sample, and the amplitudes, of shape (channels, frequencies)."""
        if self._counts.any() or self._rest.shape[1] < 8:
            return np.fft.rfftfreq(_FFT_SIZE), np.sqrt(self._power / np.maximum(self._counts, 1))
        return np.fft.rfftfreq(self._rest.shape[1]), np.sqrt(_power(self._rest))


def _power(segments: np.ndarray) -> np.ndarray:
    taper = np.hanning(segments.shape[-1])
    return np.abs(np.fft.rfft((segments - segments.mean(axis=-1, keepdims=True)) * (2 * taper / taper.sum()))) ** 2
