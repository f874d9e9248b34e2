"""A corrected journal must equal one in which nothing went wrong, and the stream's faults that lose or invent a cut."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from live import RATE, broken, passes, query
from polars.testing import assert_frame_equal
from production import log_of, replayed

import cutwise
from cutwise.io.recordings import Reading, RecordingInfo
from cutwise.monitor.assessor import Assessor
from cutwise.monitor.events import read_event
from cutwise.monitor.export import results_table
from cutwise.monitor.feed import Intake, as_array
from cutwise.monitor.history import Selection, history
from cutwise.monitor.journal import writing
from cutwise.monitor.limits import Limits
from cutwise.monitor.machine import Machine
from cutwise.monitor.setup import Setup
from cutwise.monitor.status import status_of
from cutwise.signals.features import Windowing

FORMAT_1 = Path(__file__).parents[1] / "store" / "format_1" / "journal.sqlite"
SIGNALS = RecordingInfo(channels=["Fx", "Fy", "Fz"], units=["N"] * 3, rate=RATE)
CUTS = passes([0.04, 0.1, 0.16, 0.04, 0.08])
NEW = {"event": "new_tool", "tool": "T1"}


@contextmanager
def opened(path, model, window=0.5):
    sensors = model and model.fitted_.inputs
    with writing(Path(path), is_kept=False) as journal:
        intake = Intake(sensors, Reading(), sensors.windowing if sensors else Windowing(window))
        setup = Setup(journal, Assessor(model, Limits()), intake, lambda *_: None, {}, None)
        yield Machine("machine", setup, lambda: None), journal


def do(machine, *steps):
    """A step is the number of a cut, or an event. The placeholder is edge 1, so the first new tool is edge 2."""
    for step in steps:
        if isinstance(step, int):
            machine.take(SIGNALS, as_array(list(CUTS[step].T)))
        machine.events.apply(read_event({"event": "end_of_cut"} if isinstance(step, int) else step))
    return status_of(machine, {}, 0, 5)


def wear(mm, **place):
    return {"event": "measured_wear", "wear_mm": mm, **place}


def change(kind, edge, **fields):
    return {"event": f"{kind}_change", "edge": edge, **fields}


RIGHT = [NEW, 0, 1, wear(0.11), 2, NEW | {"end": "worn"}, 3, 4]
START, MISSED = RIGHT[:5], change("add", 2, after_cut=3, end="worn")
MOVED = wear(0.11, edge=2, cut=2, instead_of={"edge": 3, "cut": 1})
MISTAKES = {
    "a slip": [NEW, 0, 1, wear(0.9), 2, wear(0.11, cut=2), *RIGHT[5:]],
    "a late reading": [NEW, 0, 1, *RIGHT[4:], wear(0.11, edge=2, cut=2)],
    "the wrong edge": [NEW, 0, 1, *RIGHT[4:7], wear(0.31), 4, MOVED],
    "one too many": [*RIGHT[:7], wear(0.5), 4, {"event": "withdraw_wear", "edge": 3, "cut": 1}],
    "a false change": [NEW, 0, NEW | {"end": "broken"}, *RIGHT[2:], change("withdraw", 3)],
    "a missed change": [*START, 3, 4, MISSED],
    "a late change": [*START, 3, NEW, 4, change("correct", 3, after_cut=3, end="worn")],
    "an early change": [*RIGHT[:4], RIGHT[5], 2, 3, 4, change("correct", 3, after_cut=3)],
    "a wrong age": [*START, RIGHT[5] | {"already_cut_min": 20}, 3, 4, change("correct", 3, already_cut_min=0)],
    "a wrong name": [*RIGHT[:7], {"event": "tool", "tool": "T01"}, 4, change("withdraw", 4, tool="T1")],
    "a missed change before a false one": [*START, 3, NEW, 4, MISSED, change("withdraw", 3)],
}


@pytest.fixture(scope="module", params=["model", "no model"])
def right(request, model, tmp_path_factory):
    """The model, and what comes of making no mistake."""
    path, model = tmp_path_factory.mktemp("right") / "j", model if request.param == "model" else None
    return model, outcome(path, model, RIGHT), cutwise.export_study(path)


def outcome(path, model, steps):
    keys = "action", "tool", "edge", "cuts", "standing", "model_age", "open_alarms"
    with opened(path, model) as (machine, journal):
        status = do(machine, *steps)
        rows = results_table(journal, ()).rows(), [[tool[key] for key in keys[:-1]] for tool in machine.tools()]
    with opened(path, model) as (machine, _):
        assert [do(machine)[key] for key in keys] == [status[key] for key in keys]
    return [status[key] for key in keys], rows


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_corrected_mistake_leaves_no_trace_but_in_the_history(right, mistake):
    model, expected, study = right
    assert outcome("wrong", model, MISTAKES[mistake]) == expected
    assert_frame_equal(cutwise.export_study("wrong"), study)
    assert bool(query("wrong", "SELECT 1 FROM events WHERE kind = 'correction'")) == (mistake != "a late reading")


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        (wear(180), "Flank wear is entered in mm, and cannot be 180 mm. If you measured 180 \u00b5m, enter 0.18."),
        (wear(0.1, cut=4), "Edge 2 of tool T1 has cuts 1 to 2, and no cut 4"),
        (wear(0.1, edge=99), "has no such edge"),
        (wear(0.1, cut=9, instead_of={"edge": 2, "cut": 2}), "no cut 9"),
        ({"event": "withdraw_wear", "edge": 2, "cut": 1}, "There is no reading after cut 1"),
        ({"event": "correct_change", "edge": 3, "after_cut": 6, "end": "early"}, "after cuts 1 to 5"),
        ({"event": "withdraw_change", "edge": 2}, "Choose another"),
        ({"event": "end_of_edge", "edge": 3, "end": "worn"}, "in the spindle"),
    ],
)
def test_a_refused_correction_changes_nothing(event, cause):
    with opened("j", None) as (machine, _):
        do(machine, *RIGHT)
        before = [query("j", f"SELECT * FROM {table}") for table in ("tools", "cuts", "events")]
        with pytest.raises(cutwise.CutwiseError, match=cause):
            do(machine, event)
        assert [query("j", f"SELECT * FROM {table}") for table in ("tools", "cuts", "events")] == before


def test_a_missed_change_in_a_log_is_as_if_the_log_had_it():
    log = log_of(10, gains={(part, "1"): 1.6 for part in (5, 6)})
    starts = (pl.col("part") == 7) & (pl.col("tool") == "1")
    right = replayed(log.with_columns(new_tool=starts.cast(int)), new_tool=True).cuts
    replayed(log, new_tool=True, journal="j")
    ((edge,),) = query("j", "SELECT id FROM tools WHERE name = '1'")
    with opened("j", None) as (machine, journal):
        do(machine, {"event": "add_change", "edge": edge, "after_cut": 6})
        assert_frame_equal(results_table(journal, ("level",)), right)
        assert [(tool["tool"], tool["edge"]) for tool in machine.tools()] == [("1", 2), ("2", 1), ("3", 1)]


def test_a_journal_of_format_1_has_a_history_and_can_be_corrected():
    with opened(shutil.copy(FORMAT_1, "j"), None) as (machine, journal):
        edge, cuts = query("j", "SELECT id, cuts FROM tools WHERE cuts")[0]
        assert edge in [tool["tool_id"] for tool in machine.tools()]
        do(machine, wear(0.123, edge=edge, cut=1), {"event": "add_change", "edge": edge, "after_cut": cuts})
        assert {"tool change", "reading", "correction"} <= {entry["kind"] for entry in history(journal, Selection())}
        assert history(journal, Selection(until="2000-01-01")) == history(journal, Selection("other")) == []
    before, after = cutwise.export_study(shutil.copy(FORMAT_1, "k")), cutwise.export_study("j")
    assert_frame_equal(after.drop("wear [mm]"), before.drop("wear [mm]"))
    assert after["wear [mm]"][0] == 0.123


def test_conditions_that_are_sent_ahead_of_a_tool_go_with_it():
    def at(ap):
        return {"event": "conditions", "conditions": {"ap": ap}}

    first, second = ({"event": "tool", "tool": name} for name in ("T1", "T2"))
    with opened("j", None) as (machine, _):
        assert do(machine, at(1), first, 0, at(2), second, 0, first)["conditions"] == {"ap": 1}
        assert do(machine, 0, at(1), second)["conditions"] == {"ap": 1}
        assert do(machine, at(5), 0, first)["conditions"] == {"ap": 1}
    with opened("j", None) as (machine, _):
        assert do(machine, second)["conditions"] == {"ap": 5}


@pytest.mark.parametrize("has_model", [True, False])
def test_the_button_ends_no_cut_in_air_but_ends_a_light_one(model, has_model):
    air, end = CUTS[0][:2400], read_event({"event": "end_of_cut"})
    light = air.mean(axis=0) + 0.4 * (CUTS[0][3500:7500] - air.mean(axis=0))
    with opened("j", model if has_model else None) as (machine, _):
        do(machine, NEW, 0)
        for samples, cuts in ((air, 1), (0 * air, 1), (light, 2)):
            machine.take(SIGNALS, as_array(list(samples.T)))
            machine.events.apply(end, is_request=True)
            assert machine.tool.cuts == cuts
        assert "dead_channel" not in machine.alarms.open().kinds


@pytest.mark.parametrize("has_air", [True, False])
def test_a_cut_that_breaks_is_recorded_however_short(has_air):
    cuts = passes([0.04] * 2, seconds=6, change=lambda number, forces: broken(forces) if number else forces)
    with opened("j", None, window=2) as (machine, journal):
        do(machine, NEW)
        for samples in (cuts[0], cuts[1] if has_air else cuts[1][3200:]):
            machine.take(SIGNALS, as_array(list(samples.T)))
            do(machine, {"event": "conditions", "conditions": {"ap": machine.tool.cuts}})
        do(machine, NEW)
        assert results_table(journal, ()).select("action", "warning").row(-1) == ("inspect", "short_cut breakage")
    ages = [age or 0 for (age,) in query("j", "SELECT age_s FROM tools WHERE name = 'T1'")]
    assert np.allclose(ages, [7.6, 0], atol=0.3)


def test_a_break_that_is_too_early_for_an_alarm_stays_with_its_edge(model):
    cuts = passes([0.04] * 3, change=lambda number, forces: broken(forces, 0.7) if number == 1 else forces)
    with opened("j", model) as (machine, _):
        do(machine, NEW)
        machine.take(SIGNALS, as_array(list(np.concatenate(cuts[:2]).T)))
        assert do(machine, NEW | {"end": "broken"}, 0, wear(0.1, edge=2, cut=1))["open_alarms"] == 0
    study = cutwise.export_study("j")
    assert study.select("tool", "end").rows() == [("T1 #1", None), ("T1 #1", "broken"), ("T1 #2", "early")]
    assert np.allclose(study["time [min]"] * 60, [3, 3.7, 3], atol=0.2)


def test_the_age_and_the_life_left_are_on_one_clock(model):
    with opened("j", model) as (machine, _):
        status = do(machine, NEW, 0, 1, 2)
    assert status["model_age_unit"] == status["standing"]["life_unit"]
    assert status["model_age"] == pytest.approx(3 * model.fitted_.clock.per_cut, rel=1e-3)
