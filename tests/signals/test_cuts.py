"""Finding cuts in simulated recordings, whose true forces are known."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cutwise.io.recordings import Signals
from cutwise.signals.moments import MEAN, RMS
from cutwise.signals.passes import PassMeter
from cutwise.signals.survey import Outline, Spectra
from cutwise.signals.windows import Windowing

RATE = 2000
FORCES = np.array([220.0, -130.0, 80.0])


def simulate(passes, seconds, *, kind="milling", ramp=0.2, noise=2.0, offset=40.0, drift=1.0, seed=0):
    """`passes` are (start, end, share of FORCES)."""
    random, times = np.random.default_rng(seed), np.arange(round(seconds * RATE)) / RATE
    share = sum(size * np.clip(np.minimum(times - start, end - times) / ramp, 0, 1) for start, end, size in passes)
    shape = {
        "milling": 1 + 0.7 * np.sin(2 * np.pi * 40 * times),
        "one tooth": 4.0 * (np.arange(len(times)) % 200 < 50),
        "turning": random.normal(1, 0.03, len(times)),
        "smooth": np.ones(len(times)),
    }[kind]
    zero = offset * random.uniform(-1, 1, 3) + np.outer(times, drift * random.uniform(-1, 1, 3))
    return np.outer(share * shape, FORCES) + zero + random.normal(0, noise, (len(times), 3))


def passes_of(samples, splits=(), unit="N", delays=None):
    channels = samples.shape[1]
    meter = PassMeter(Signals(channels=list("abc")[:channels], units=[unit] * channels, rate=RATE), Windowing())
    passes = []
    for block in np.split(samples, sorted(splits)):
        passes += (new := meter.push(list(block.T)))
        if delays is not None:
            delays += [meter.samples / RATE - found.end for found in new]
    return passes + meter.finish()


@pytest.mark.parametrize("unit", ["N", "V"])
@pytest.mark.parametrize("kind", ["milling", "one tooth", "turning", "smooth"])
@pytest.mark.parametrize(
    ("passes", "seconds", "options"),
    [
        ([(1, 4, 1), (5.5, 8.5, 1.5), (10, 13, 0.6)], 14, {}),
        ([(0.5, 2, 1), (2.6, 4, 1), (4.6, 6, 1)], 6.6, {"ramp": 0.05, "drift": 5}),
        ([(2, 12, 1), (15, 25, 1)], 28, {"ramp": 2}),
        ([(20, 60, 1), (80, 120, 1)], 125, {"drift": 0.5}),
        ([(1, 4, 1), (6, 9, 1)], 10, {"noise": 0, "ramp": 0.001}),
        ([(1, 4, 1), (6, 9, 1)], 10, {"noise": 10, "offset": 0}),
        ([(1, 4, 1), (6, 19, 1)], 10, {}),
        ([(-5, 4, 1), (6, 9, 1)], 10, {"drift": 0.2}),
    ],
)
def test_passes_give_back_their_forces(passes, seconds, options, kind, unit):
    for seed in range(3):
        found = passes_of(simulate(passes, seconds, kind=kind, seed=seed, **options), unit=unit)
        assert len(found) == len(passes)
        for own, (start, end, size) in zip(found, passes, strict=True):
            ends = (max(start, 0), min(end, seconds))
            assert (own.start, own.end) == pytest.approx(ends, abs=0.2 + options.get("ramp", 0.2) / 4)
            assert own.zeroed.summary().features[0, :, MEAN] == pytest.approx(size * FORCES, rel=0.02)


@pytest.mark.parametrize("kind", ["milling", "turning"])
def test_an_offset_may_exceed_the_force(kind):
    for seed in range(10):
        (found,) = passes_of(simulate([(1, 5, 1)], 6, kind=kind, offset=500, seed=seed))
        assert found.zeroed.summary().features[0, :, MEAN] == pytest.approx(FORCES, rel=0.02)


@pytest.mark.parametrize("kind", ["milling", "one tooth", "turning", "smooth"])
@pytest.mark.parametrize("sizes", [(1, 1), (1, 1.8), (1.8, 1), (0, 0), (1, 4), (4, 1)])
def test_without_air_a_recording_is_one_cut_and_not_zeroed(kind, sizes):
    if kind == "smooth" and 4 in sizes:
        sizes = (1, 1.3)  # with no change in noise, a fourfold step is what air looks like
    samples = simulate([(-9, 5.1, sizes[0]), (4.9, 99, sizes[1])], 10, kind=kind, offset=5, drift=2)
    (found,) = passes_of(samples)
    assert (found.zeroed, len(found.raw.starts)) == (None, 20)


def test_sound_alone_shows_the_cuts():
    random, loudness = np.random.default_rng(0), np.repeat([1, 10, 1, 8, 1], 2 * RATE)
    found = passes_of(2.5 + random.normal(0, 0.01 * loudness)[:, None], unit="V")
    assert [(own.start, own.end) for own in found] == [pytest.approx(ends, abs=0.3) for ends in [(2, 4), (6, 8)]]
    assert found[0].zeroed.features[:, 0, RMS] == pytest.approx(0.1, rel=0.1)


def test_a_knock_and_a_starting_spindle_are_no_cuts():
    samples = simulate([(6, 9, 1)], 11, noise=0.1, drift=0.1)
    samples[RATE : RATE + 100] += 300
    samples[3 * RATE :] += np.random.default_rng(1).normal(0, 3, (8 * RATE, 3))
    (found,) = passes_of(samples)
    assert found.start == pytest.approx(6, abs=0.2)
    assert found.zeroed.summary().features[0, :, MEAN] == pytest.approx(FORCES, rel=0.02)


LONG = simulate([(-1, 3, 1), (5, 45, 1), (45.7, 50, 2), (55, 70, 1)], 62, ramp=1)
LONG[20 * RATE : 20 * RATE + 30, 1] = np.nan


@settings(max_examples=15)
@given(st.lists(st.integers(0, len(LONG)), max_size=20), st.integers(50, 5000))
def test_blocks_change_nothing_and_delay_is_bounded(splits, size):
    delays = []
    found = passes_of(LONG, [*splits, *range(0, len(LONG), size)], delays=delays)
    for own, whole in zip(found, passes_of(LONG), strict=True):
        assert (own.start, own.end, own.raw.starts.tolist()) == (whole.start, whole.end, whole.raw.starts.tolist())
        assert np.allclose(own.zeroed.features, whole.zeroed.features, rtol=1e-9)
    assert len(delays) == 3 and max(delays) < 3 + size / RATE


@given(st.lists(st.integers(1, 5000), min_size=1, max_size=8))
def test_the_outline_keeps_every_peak(sizes):
    samples, outline = np.random.default_rng(0).normal(size=(1, sum(sizes))), Outline(1)
    for block in np.split(samples, np.cumsum(sizes)[:-1], axis=1):
        outline.add(block)
    bins = np.split(samples[0], range(outline.width, sum(sizes), outline.width))
    assert outline.highs[0].tolist() == [max(part) for part in bins]
    assert len(bins) <= 2001


def test_the_spectrum_shows_a_tones_amplitude():
    spectra = Spectra(1)
    spectra.add(7 + 3 * np.sin(2 * np.pi * np.arange(20000) / 16)[None])
    frequencies, amplitudes = spectra.amplitudes()
    assert (frequencies[amplitudes.argmax()], amplitudes.max()) == pytest.approx((1 / 16, 3), rel=1e-3)
