"""The nine features, against vectorised NumPy and SciPy."""

import tracemalloc
from functools import partial

import numpy as np
from common import print_header, print_row, timed
from scipy import fft, stats

from cutwise import window_features
from cutwise.signals.moments import PAPER_FEATURES

RATE = 2000


def with_scipy(samples, length):
    x = samples.reshape(-1, length)
    bins = length // 2
    power = 2 * np.abs(fft.rfft(x - x.mean(axis=1, keepdims=True))[:, 1:]) ** 2 / length**2
    frequency, total = np.arange(1, bins + 1) * RATE / length, power.sum(axis=1)
    distance = frequency - (power @ frequency / total)[:, None]
    second = distance * distance * power  # products, because NumPy's general power is slow
    spread = np.sqrt(second.sum(axis=1) / bins)
    return np.column_stack([
        stats.skew(x, axis=1, bias=False),
        stats.kurtosis(x, axis=1, fisher=False),
        np.sqrt(np.mean(x * x, axis=1)),
        x.var(axis=1, ddof=1),
        np.ptp(x, axis=1),
        np.sqrt(power @ frequency**2 / total),
        (second * distance).sum(axis=1) / (spread**3 * bins),
        (second * distance * distance).sum(axis=1) / (spread**4 * bins),
        (np.sqrt(np.abs(distance)) * power).sum(axis=1) / (np.sqrt(spread) * bins),
    ])  # fmt: skip


def peak_bytes(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def main():
    print_header(
        "windows", "samples each", "cutwise [M samples/s]", "ratio", "share of the memory", "largest difference"
    )
    for windows, length in [(20, 1000), (20_000, 150), (4000, 1000), (4000, 2048), (400, 25_000)]:
        samples = 100 + np.random.default_rng(0).gamma(2, 30, windows * length)
        ours = partial(window_features, samples, rate=RATE, window=length / RATE)
        theirs = partial(with_scipy, samples, length)
        (our_time, table), (their_time, expected) = timed(ours, repeats=7), timed(theirs, repeats=7)
        difference = np.abs(table.select(PAPER_FEATURES).to_numpy() / expected - 1).max()
        speed, memory = len(samples) / our_time / 1e6, peak_bytes(ours) / peak_bytes(theirs)
        print_row(
            windows, length, f"{speed:.0f}", f"{their_time / our_time:.1f}x", f"{memory:.3f}", f"{difference:.0e}"
        )
