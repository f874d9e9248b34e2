from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from live import RATE, broken, passes

import cutwise
from cutwise.examples import milling
from cutwise.signals import breakage
from cutwise.signals.breakage import BreakageDetector, BreakageThresholds

BREAK = int((1.25 + 1.8) * RATE)


def watch(rate=RATE, channels=("Fx", "Fy", "Fz"), units=("N",) * 3, baseline=None):
    return BreakageDetector(rate, channels, units, baseline=baseline)


def found_in(samples, *about):
    return watch(*about).update(np.ascontiguousarray(samples.T))


def scaled_from(factor, first=int(1.8 * RATE)):
    return lambda _, forces: np.concatenate([forces[:first], factor * forces[first:]])


@given(st.integers(0, 99), st.sampled_from([40.0, 300.0, 2000.0, 12_800.0]), st.lists(st.integers(0, 200), max_size=5))
def test_loads_are_each_ticks_root_mean_square(seed, rate, edges):
    samples = np.random.default_rng(seed).normal(5, 1, (3, 200))
    detector, loads = watch(rate, ["Fx", "Fy", "Mz"], ["N", "kN", "Nm"]), {}
    size, ends = detector.tick_size, sorted([*edges, 50, 100, 150, 200])  # only the latest 64 ticks are kept
    for first, end in pairwise([0, *ends]):
        detector.update(samples[:, first:end].copy())
        loads |= {tick: detector.loads["ticks"][:, tick % 64].copy() for tick in range(first // size, end // size)}
    squares = (samples[:, : 200 // size * size] ** 2).reshape(3, -1, size).mean(axis=2)
    assert pytest.approx(np.sqrt([squares[0] + 1e6 * squares[1], squares[2]])) == np.array([*loads.values()]).T


@pytest.mark.parametrize(
    ("change", "kind", "seconds"),
    [
        (lambda _, forces: broken(forces), breakage.JUMP, 0.035),
        (scaled_from(2.2), breakage.JUMP, 0.06),
        (scaled_from(0.0), breakage.SNAP, 0.35),
        (scaled_from(0.25), breakage.FALL, 0.6),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_a_break_is_found_within_the_cut(change, kind, seconds, seed):
    (found,) = found_in(passes([0.1], seed=seed, seconds=4, change=change)[0])
    assert found.kind == kind
    assert 0 < found.sample - BREAK <= seconds * RATE


def test_the_thresholds_are_parameters_of_the_detector():
    samples = np.ascontiguousarray(passes([0.1], seconds=4, change=scaled_from(2.2))[0].T)
    assert watch().update(samples)
    assert not BreakageDetector(RATE, ["Fx", "Fy", "Fz"], ["N"] * 3, BreakageThresholds(factor=3.0)).update(samples)


def test_a_broken_tooth():
    tool = milling.make_tool(np.random.default_rng(1))
    chipped = replace(tool, run_out=tool.run_out - [milling.FEED_PER_TOOTH, 0, 0, 0])
    whole, after = (milling.record_cut(each, 0.1, 5, np.random.default_rng(2)) for each in (tool, chipped))
    (found,) = found_in(milling.with_air(np.concatenate([whole[:5000], after[5000:]]), np.random.default_rng(3)))
    assert found.kind == breakage.TOOTH
    assert 0 < found.sample - 6500 < 0.5 * RATE


def test_a_jump_in_a_stream_that_has_no_air():
    forces = milling.record_cut(milling.make_tool(np.random.default_rng(1)), 0.1, 6, np.random.default_rng(2))
    (found,) = found_in(scaled_from(2.5)(0, forces))
    assert 0 < found.sample / RATE - 1.8 < 1.6


def test_a_slow_overload_is_seen_beside_earlier_cuts():
    cuts = passes([0.1] * 5, seconds=6, change=lambda k, f: f * np.linspace(1, 2.2 if k == 4 else 1, len(f))[:, None])
    assert not found_in(cuts[4])
    (found,) = found_in(np.concatenate(cuts))
    assert found.kind == breakage.OVERLOAD
    assert found.sample > 4 * len(cuts[0])


@pytest.mark.parametrize("seconds", [0.4, 0.6, 0.8])
@pytest.mark.parametrize(("spike", "is_entry_hard", "kinds"), [(2.5, False, 1), (1, False, 0), (2.5, True, 0)])
def test_a_break_in_the_entry_is_seen_beside_earlier_cuts(seconds, spike, is_entry_hard, kinds):
    """A short cut is no alarm by itself, nor is a spike that every entry has."""
    end = int(seconds * RATE)

    def change(cut, forces):
        forces = forces.copy()
        forces[end - int(0.03 * RATE) : end] *= spike if cut == 4 or is_entry_hard else 1
        forces[end:] *= cut < 4
        return forces

    found = found_in(np.concatenate(passes([0.1] * 5, seconds=4, change=change)))
    assert [event.kind for event in found] == [breakage.OVERLOAD] * kinds


@given(st.lists(st.integers(0, 11_000), max_size=8))
def test_blocks_do_not_matter(edges):
    samples, own = passes([0.1], change=lambda _, forces: broken(forces))[0], watch()
    parts = [found for part in np.split(samples, sorted(edges)) for found in own.update(np.ascontiguousarray(part.T))]
    assert [(found.kind, found.sample) for found in parts] == [
        (found.kind, found.sample) for found in found_in(samples)
    ]


@given(st.integers(0, 999), st.floats(0.001, 4), st.floats(0.001, 4), st.sampled_from([0, 40, 2000]), st.booleans())
def test_entry_and_exit_are_no_alarm(seed, entry, leaving, offset, has_spindle):
    random, times = np.random.default_rng(seed), np.arange(int(12 * RATE)) / RATE
    forces = np.tile(milling.record_cut(milling.make_tool(random), 0.1, 1, random), (12, 1))
    leaving = max(leaving, entry / 3)  # an exit far quicker than the entry is what a snap looks like
    share = np.clip(np.minimum((times - 4) / entry, (11 - times) / leaving), 0, 1)[:, None]
    hum = np.where(has_spindle & (times > 1.5), 6, 1.2)[:, None]
    assert not found_in(share * forces + hum * random.normal(size=forces.shape) + random.normal(0, offset, 3))


def test_knocks_spikes_and_gaps_are_no_alarm():
    samples = np.concatenate([np.random.default_rng(0).normal(0, 6, (8000, 3)), *passes([0.1, 0.1], seconds=4)])
    samples[:8000] += samples[8000:9000].mean(axis=0)
    samples[3000:3060] += np.random.default_rng(1).normal(0, 300, (60, 3))
    samples[14_003, 0] = 50_000
    samples[27_000:30_000] = np.nan
    assert not found_in(samples)


def test_real_cuts_are_no_alarm(data):
    turning = cutwise.read_recording(data / "recordings/lvm/f416_a100.lvm")
    assert not found_in(turning.samples, turning.rate, turning.channels, turning.units)
    baselines = {}
    for tool, file in cutwise.read_table(data / "wear/nuaa/study.csv").select("tool", "file").iter_rows():
        cut = cutwise.read_recording(data / "wear/nuaa" / file, rate=300)
        own = watch(300, cut.channels, cut.units, baselines.get(tool))
        assert not own.update(np.ascontiguousarray(cut.samples.T)), file
        own.end_cut()
        baselines[tool] = own.baseline
    assert all(baseline["cuts"].min() >= 5 for baseline in baselines.values())  # it was watching
