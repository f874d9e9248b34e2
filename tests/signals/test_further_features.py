"""Bands, orders and own functions: against closed forms and SciPy, and through a model, its file and the monitor."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from samples import write_study
from scipy.signal import periodogram

import cutwise
from cutwise import CutwiseError, WearModel, window_features

RATE = 2000
TIMES = np.arange(RATE) / RATE


def crest(window, rate):
    return np.abs(window - window.mean()).max() / window.std()


@given(st.floats(600, 6000), st.floats(-0.008, 0.008), st.floats(0, 6))
def test_an_order_is_the_rms_of_its_tone(spindle, slip, phase):
    turns = 2 * np.pi * spindle / 60 * (1 + slip) * TIMES + phase
    signal = 500 + 30 * np.sin(turns) + 80 * np.sin(3 * turns)
    row = window_features(signal, RATE, orders="1,2,3", spindle=spindle).select("^order.*$").row(0)
    assert row == pytest.approx([30 / 2**0.5, 0, 80 / 2**0.5], abs=1.2)


@given(st.integers(0, 99), st.integers(50, 301), st.integers(100, 900))
def test_bands_share_out_scipys_spectrum(seed, length, border):
    signal = np.random.default_rng(seed).normal(7, 3, length)
    taper = np.hanning(length + 1)[:-1]
    frequencies, density = periodogram(signal - np.average(signal, weights=taper), RATE, "hann", detrend=False)
    lower = np.arange(len(frequencies)) * RATE / length < border
    expected = [np.sqrt(density[own].sum() * RATE / length) for own in (lower, ~lower)]
    table = window_features(signal, RATE, length / RATE, bands=[(0, border), (border, 1000)])
    assert table.select("^band.*$").row(0) == pytest.approx(expected)


def test_a_window_with_a_gap_has_no_further_features():
    signal = np.where(np.arange(RATE) == 5, np.nan, np.sin(300 * TIMES))
    table = window_features(signal, RATE, bands="0 - 100 Hz", functions={"crest": crest})
    assert table.select("band_0_100", "crest").rows() == [(None, None), pytest.approx((0.5**0.5, 2**0.5), rel=0.02)]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"bands": "200"}, "a lower and a higher"),
        ({"bands": "low-high"}, "ranges in Hz"),
        ({"bands": "1000-2000"}, "half of the sampling rate"),
        ({"bands": "10.2-10.4"}, "narrower than 2 Hz"),
        ({"orders": "1"}, "go together"),
        ({"spindle": 600}, "go together"),
        ({"orders": "1", "spindle": 120}, "--window 2 or longer"),
        ({"functions": {"rms": crest}}, "another name"),
    ],
)
def test_what_cannot_be_measured_is_refused(options, cause):
    with pytest.raises(CutwiseError, match=cause):
        window_features(np.sin(TIMES), RATE, **options)


def test_a_model_remembers_them_and_runs_live(run, tmp_path):
    study, options = write_study(tmp_path), ("--bands", "0-50,50-200", "--orders", "2", "--spindle", "600")
    (row,) = run("features", "cut0.csv", *options, "--per-cut", "--json")
    assert row["Fx.order_2"] == pytest.approx(50 / 2**0.5, rel=0.05)
    run("wear", "fit", study, "-o", "m.cutwise", *options)
    model = cutwise.load("m.cutwise")
    names = model.fitted_.inputs.feature_names
    assert {"Fx.band_0_50", "Fy.order_2"} <= set(names)
    live = cutwise.Monitor(model, source=study, speed=0, journal="j", use_measured=True).run().cuts
    assert_frame_equal(
        live.select("action", "^wear_.*$"), model.predict(study, use_measured=True).select("action", "^wear_.*$")
    )
    assert WearModel().fit(cutwise.export_study("j")).fitted_.inputs.feature_names == names


def test_a_model_asks_for_a_users_function_again(tmp_path):
    study, file = write_study(tmp_path), tmp_path / "m.cutwise"
    cutwise.save(model := WearModel(functions={"crest": crest}).fit(study), file)
    with pytest.raises(CutwiseError, match="your own functions for the features crest"):
        cutwise.load(file)
    assert_frame_equal(cutwise.load(file, functions={"crest": crest}).predict(study), model.predict(study))


def test_orders_are_refused_if_the_speed_varies(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    speeds = pl.col("tool").replace_strict({"A": 600, "B": 600, "C": 900}).alias("speed [rpm]")
    with pytest.raises(CutwiseError, match="differs from --spindle"):
        WearModel(orders=[2], spindle=600).fit(pl.read_csv(write_study(tmp_path)).with_columns(speeds))


@pytest.mark.parametrize("feed", [300, 600, 1200])
def test_orders_of_real_milling_are_the_peaks_of_its_spectrum(data, feed):
    recording = cutwise.read_recording(data / f"recordings/dynoware/6-n6000f{feed}ap3ae25.csv")
    row = cutwise.cut_features(recording, window=1, orders=range(1, 9), spindle=6000).row(0, named=True)
    frequencies, density = periodogram(recording.samples[:10000, 0], recording.rate, "blackman")
    peaks = [np.sqrt(density[np.abs(frequencies - 100 * order) < 15].sum()) for order in range(1, 9)]
    assert [row[f"Fx.order_{order}"] for order in range(1, 9)] == pytest.approx(peaks, abs=0.03 * max(peaks))
