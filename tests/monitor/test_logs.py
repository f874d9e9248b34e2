"""A control's log: how it is split, what is learned from it, and the ways by which it can arrive."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from agent import Agent
from live import block, passes, wait_for, watching
from polars.testing import assert_frame_equal
from production import PROGRAM, STATE, adapter_lines, flagged, log_of, pieces_log, replayed

import cutwise
from cutwise.examples.shop import Operation

TIME, LOAD = "time [s]", "load [%]"


@pytest.mark.parametrize("rate", [2, 10, 500])
@pytest.mark.parametrize("without", [[], STATE, [*STATE, "part"], [*STATE, "operation"], [*STATE, "operation", "part"]])
def test_every_cut_is_counted_and_a_lost_tool_is_found_at_once(rate, without):
    result = replayed(log_of(7, rate, gains={(2, "1"): 0, (6, "3"): 0}).drop(without))
    assert result.cuts["tool"].to_list() == [1, 2, 3] * 7
    assert result.cuts["warning"].str.contains("missing_tool").arg_true().to_list() == [3, 17]
    assert [(alarm["tool"], alarm["kind"]) for alarm in result.alarms] == [("1", "missing_tool"), ("3", "missing_tool")]
    assert result.cuts["cutting [s]"][6:15].to_list() == pytest.approx([9, 4, 6] * 3, abs=0.7)


PLAIN = [(2, 6), (8, 30), (2, 6)]
HABITS = {
    "pecks": lambda part: [(1, PLAIN), (2, [(2, 5), *[(1.2, 26), (0.8, 5)] * 8, (1, 5)])],
    "distant passes": lambda part: [(1, PLAIN), (2, [(2, 5), *[(5, 24), (7, 5)] * 3])],
    "a feed hold": lambda part: [(1, PLAIN), (2, [(2, 5), (2.5, 30), (20 * (part == 6), 5), (8, 24), (2, 5)])],
    "coasting": lambda part: [(1, PLAIN), (2, [(2, 11), (9, 25), (2, 11), (0.4, 8), (0.4, 5), (0.4, 3), (2, 0)])],
    "warming up": lambda part: [
        (1, PLAIN),
        (2, [(2.5, 12 - part / 2), (9, 22 - part / 2), (2.5, 12 - part / 2)]),
    ],
}


@pytest.mark.parametrize("rate", [2, 20])
@pytest.mark.parametrize("habit", HABITS)
def test_a_log_with_only_the_tool(habit, rate):
    result = replayed(pieces_log(HABITS[habit], 10, rate, lost=(8, 2)), new_tool=True)
    assert result.cuts["tool"].to_list() == [1, 2] * 10
    assert result.cuts["action"].to_list() == ["continue"] * 15 + ["change"] + ["continue"] * 4
    assert [alarm["kind"] for alarm in result.alarms] == ["missing_tool"]


def test_a_spindle_that_never_stops_starts_each_use_at_the_speed_of_the_last():
    def uses(part):
        holes = [(2.5, 11), (1.5, 95), (2, 4), *[(1.6, 22), (1.5, 4)] * 4, (12 * (part == 5), 4), (1.6, 22), (2, 4)]
        return [(1, [(2.5, 4), (1.5, 95), (2, 11), (8, 33), (2, 11)]), (2, holes)]

    result = replayed(pieces_log(uses, 8, 10, stops=False), new_tool=True)
    assert (result.cuts["cutting [s]"].to_list(), result.alarms) == (pytest.approx([8] * 16, abs=0.3), [])


def test_the_only_tool_makes_one_cut_of_three_passes_on_each_part():
    cuts = replayed(pieces_log(lambda part: [(1, [(2, 5), *[(7, 30), (2, 5)] * 3])], 25, 2, lost=(22, 1))).cuts
    assert (cuts.height, cuts["warning"].str.contains("missing_tool").arg_true().to_list()) == (25, [21])


def test_a_noisy_load_raises_no_alarm():
    result = replayed(pieces_log(HABITS["distant passes"], 40, 10, noise=2.5), new_tool=True)
    assert (result.cuts.height, result.alarms) == (80, [])


def test_a_lasting_rise_is_wear_and_one_odd_part_is_not():
    gains = {(5, "1"): 1.28, (7, "2"): 1.55, **{(part, "3"): 1.3 for part in (5, 6)}, (7, "3"): 1.56, (8, "3"): 1.56}
    cuts = replayed(log_of(8, gains=gains, scatter=0.005)).cuts
    expected = [
        (6, 3, "inspect", "rise"),
        (7, 2, "inspect", "rise"),
        (7, 3, "inspect", "rise"),
        (8, 3, "change", "rise"),
    ]
    assert flagged(cuts) == expected
    assert cuts.row(12, named=True)["warning"] == "odd_part"


@pytest.mark.parametrize(("change", "warning"), [("vanish", "breakage"), ("step", "breakage"), ("spike", "overload")])
def test_a_fault_within_a_cut_is_raised_in_that_part(change, warning):
    log = log_of(6)
    since = pl.col(TIME) - log.filter(part=5)[TIME][0] - 6.2  # s in tool 1's cut
    until, load = {"vanish": (9, 5), "step": (9, pl.col(LOAD) + 18), "spike": (4.3, 90)}[change]
    log = log.with_columns(pl.when(since.is_between(4, until)).then(load).otherwise(LOAD).alias(LOAD))
    assert flagged(replayed(log).cuts) == [(5, 1, "inspect", warning)]


def test_an_override_and_a_feed_hold_are_not_wear():
    log = log_of(9, gains={(9, "1"): 1.5}, override=lambda part: {5: 50, 6: 50, 7: 140, 9: 80}.get(part, 100))
    row = int((log["part"] == 8).arg_max()) + 100
    held = log[[row] * 600].with_columns(execution=pl.lit("FEED_HOLD"), **{LOAD: pl.lit(4, pl.Int32)})
    cuts = replayed(pl.concat([log[:row], held, log[row:]]).with_columns(pl.int_range(pl.len()).alias(TIME) / 10)).cuts
    assert (cuts.height, flagged(cuts)) == (27, [(9, 1, "inspect", "rise")])
    assert cuts["cutting [s]"][21] == pytest.approx(9, abs=0.4)


def test_a_light_cut_is_timed_by_the_control_and_not_judged():
    result = replayed(log_of(5, program=[PROGRAM[0], Operation("2", 20, 20, 0.5, 3000)]))
    light = result.cuts.filter(tool=2)
    assert light["action", "warning"].unique().rows() == [("unknown", "light_cut")]
    assert light["cutting [s]"].to_list() == pytest.approx([24] * 5, abs=0.7)
    assert result.alarms == []


def test_an_edge_of_unknown_age_says_so_and_is_still_watched():
    result = replayed(log_of(5, gains={(4, "2"): 0}).drop("new_tool"))
    assert result.cuts["warning"].str.contains("age_unknown").all()
    assert (flagged(result.cuts), len(result.alarms)) == ([(4, 2, "change", "missing_tool")], 1)
    assert "continue" not in result.cuts["action"]


def test_a_new_edge_that_is_missing_is_found_by_the_old_edges_baseline_also_after_a_restart():
    log = log_of(6, gains={(4, "2"): 0, (5, "2"): 0})
    replayed(log.filter(pl.col("part") < 5), journal="j")
    cuts = replayed(log, journal="j").cuts  # the log has grown
    assert_frame_equal(cuts, replayed(log).cuts, abs_tol=0.01)
    assert flagged(cuts) == [(part, 2, "change", "missing_tool") for part in (4, 5)]


def test_a_load_with_no_context_is_split_at_its_pauses():
    result = replayed(log_of(8, 100, program=PROGRAM[:1], gains={(6, "1"): 0}).select(TIME, LOAD), new_tool=True)
    assert result.cuts["action"].to_list() == ["continue"] * 5 + ["change"] + ["continue"] * 2


def changes_only(log):
    others = pl.exclude(TIME, "new_tool")
    blanked = log.with_columns(pl.when(others.ne_missing(others.shift(1))).then(others).name.keep())
    return blanked.filter(pl.any_horizontal(others.is_not_null()))


def with_dates(log, form):
    stamps = pl.from_epoch((pl.col(TIME) * 1000).round().cast(int) + 1_700_006_300_000, "ms")  # over midnight
    return log.select(stamps.dt.strftime(form).alias("Timestamp"), pl.exclude(TIME))


SAVED = {
    "changes": lambda log: changes_only(log).write_csv("saved.csv"),
    "german": lambda log: log.write_csv("saved.csv", separator=";", decimal_comma=True),
    "capitals": lambda log: log.rename(lambda name: name.replace("_", " ").title().replace("[S]", "(s)")).write_csv(
        "saved.csv"
    ),
    "ms": lambda log: log.select((pl.col(TIME) * 1000).alias("t [ms]"), pl.exclude(TIME)).write_csv("saved.csv"),
    "iso": lambda log: with_dates(log, "%Y-%m-%dT%H:%M:%S%.3f+01:00").write_csv("saved.csv"),
    "dotted": lambda log: with_dates(log, "%d.%m.%Y %H:%M:%S%.3f").write_csv("saved.csv", separator=";"),
    "clock": lambda log: with_dates(log, "%H:%M:%S%.3f").write_csv("saved.csv"),
    "parquet": lambda log: log.write_parquet("saved.csv"),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_log_as_people_save_it(way):
    SAVED[way](log := log_of(5, 5, gains={(4, "1"): 0}))
    cuts = cutwise.Monitor(source="saved.csv", speed=0).run().cuts
    assert_frame_equal(cuts.drop("start"), replayed(log).cuts.drop("start"), abs_tol=0.11)


def test_inspect_says_what_a_log_holds_and_what_it_lacks(run):
    log = log_of(parts=3).drop("execution")
    log = log.with_columns(pl.col("time [s]") + 100, pl.when(pl.int_range(pl.len()) != 50).then(pl.col("load [%]")))
    log.write_csv("log.csv")
    said = " ".join(run("inspect", "log.csv", "--rate", 10).out.split())
    assert "of a channel are missing" in said and "start at 100 s" in said and "It is a control's log" in said
    assert "It contains" not in said and "No air" not in said


def test_roles_by_option_and_their_faults():
    log = log_of(2).rename({"tool": "A", "operation": "B", LOAD: "C"}).with_columns(D=pl.col("C") * 2)
    cuts = replayed(log, roles={"Tool": "a", "operation": "B", "load": "C"}).cuts
    assert cuts["tool", "operation"].rows() == [(1, 10), (2, 20), (3, 30)] * 2
    for roles, words in (({"tool": "A"}, "--channels"), ({"tol": "A"}, "not a role"), ({"tool": "E"}, "no column 'E'")):
        with pytest.raises(cutwise.CutwiseError, match=words):
            replayed(log, roles=roles)
    with pytest.raises(cutwise.CutwiseError, match="--rate"):
        replayed(log_of(2).drop(TIME))


def numeric(log):
    return log.drop(TIME, "execution").cast(pl.Float64)


def test_the_same_roles_on_standard_input():
    log = log_of(5, gains={(4, "1"): 0}).drop("execution")
    command = [sys.executable, "-m", "cutwise", "wear", "monitor", "--source", "-", "--no-page", "--json"]
    seen = json.loads(subprocess.run(command, input=log.write_csv(), text=True, capture_output=True, check=True).stdout)
    assert_frame_equal(pl.DataFrame(seen["cuts"]), replayed(log).cuts, check_dtypes=False, abs_tol=0.11)


def test_several_machines_on_different_sources_with_limits_for_each_tool(broker):
    log = log_of(6, gains={(part, tool): 1.14 for part in (4, 5, 6) for tool in "12"}, scatter=0.005)
    log.write_csv("log.csv")
    with Agent() as agent, broker.client() as client:
        Path("shop.toml").write_text(f"""
            [machines.file]\nsource = "log.csv"\n[machines.file.tools.2]\nrise = 8
            [machines.agent]\nsource = "{agent.url}/mill"\nnew_tool = true
            [machines.sender]\nsource = "{broker.url}/signals"\nrise = 8\n""")
        with watching(None, config="shop.toml", speed=0, silence=60) as running:
            running.noted("is connected", 2)
            agent.feed(adapter_lines(log))
            for seq, part in enumerate(numeric(log).iter_slices(50)):
                client.publish("signals", block(part.to_numpy(), seq, rate=10, headers=part.columns), 1)
            running.cuts(53)
            assert running.send({"event": "end_of_cut"}, "sender") == "The cut has ended."
            wait_for(agent.is_read)
            with pytest.raises(cutwise.CutwiseError, match="no machine 'other'"):
                running.send({"event": "new_tool"}, "other")
    tools = running.record.tools
    assert tools["uses"].to_list() == [6] * 9
    assert tools.filter(action="inspect")["machine", "tool"].rows() == [("file", 2), ("sender", 1), ("sender", 2)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[machines.a]\nsorce = 'log.csv'", "machines.a.source"),
        ("[machines.a]\nsource = 'log.csv'\n[machines.a.tools.1]\nrise = 0", "machine a: --rise"),
        ("[machines.a]\nsource = 'gone.csv'", "machine a: --source"),
        ("[machines.a", "Correct the file"),
    ],
)
def test_a_faulty_configuration_is_refused_before_anything_is_written(text, words):
    log_of(1).write_csv("log.csv")
    Path("shop.toml").write_text(text)
    with pytest.raises(cutwise.CutwiseError, match=words):
        cutwise.Monitor(config="shop.toml", journal="j", speed=0).run()
    assert not Path("j").exists()


def test_a_log_trains_a_life_model_that_then_judges_its_own_tool():
    program = [Operation("1", 10, 9, 30, 2400, life=14), PROGRAM[1]]
    replayed(log_of(170, 2, program=program, gains={(3, "1"): 0}), journal="j")
    study = cutwise.export_study("j").filter(pl.col("tool").str.starts_with("1 "))
    assert study["end"].drop_nulls()[0] == "broken"
    assert set(study["end"].drop_nulls()) == {"broken", "worn", "early"}
    cutwise.save(cutwise.WearModel().fit(study), "life.cutwise")
    log_of(30, 2, program=program, seed=1, gains={(28, "1"): 0}).write_csv("log.csv")
    Path("shop.toml").write_text("[machines.a]\nsource = 'log.csv'\ntools.1.model = 'life.cutwise'")
    cuts = cutwise.Monitor(config="shop.toml", speed=0).run().cuts
    assert cuts.filter(tool=1)["life_left"].count() == cuts.filter(tool=2)["level"].len() == 30
    assert cuts["life_left"][0] > cuts["life_left"][10]
    assert "missing_tool" in cuts.filter(tool=1, part=28)["warning"][0]


@pytest.mark.parametrize("age", ["time [min]", "parts"])
def test_a_list_of_tool_changes_judges_each_of_its_tools_in_a_log(age):
    lives = np.random.default_rng(0).normal([20, 200], [1, 10], (15, 2)).round()
    ages = lives if age == "parts" else lives * np.array([9, 4]) / 60
    model = cutwise.WearModel().fit(pl.DataFrame({"tool": ["T01", "T02"] * 15, age: ages.ravel(), "end": "worn"}))
    replayed(log_of(10, 2), model, new_tool=True, journal="j")
    cuts = replayed(log_of(12, 2, seed=1).drop("new_tool"), model, journal="j").cuts
    first, second, unlisted = (cuts.filter(tool=tool) for tool in (1, 2, 3))
    assert (first["action"][0], first["action"][-1], set(second["action"])) == ("continue", "change", {"continue"})
    assert second["life_left"][-1] == pytest.approx((1 - 22 / 200) * np.median(ages[:, 1]), rel=0.1)
    assert (set(unlisted["action"]), unlisted["life_left"].count()) == ({"continue"}, 0)


def test_a_wear_model_reads_the_forces_in_a_log(model):
    cuts = passes([0.05, 0.2, 0.06, 0.22])
    forces = pl.DataFrame(np.concatenate(cuts), ["Fx [N]", "Fy [N]", "Fz [N]"])
    log = forces.with_columns(tool=np.repeat([1, 2, 1, 2], len(cuts[0])), **{TIME: np.arange(len(forces)) / 2000})
    found = replayed(log, model, new_tool=True).cuts
    for number, cut in enumerate(cuts):
        pl.DataFrame(cut, forces.columns).write_csv(f"{number}.csv")
    expected = model.predict(["1.csv", "3.csv"], new_tool=True, reading=cutwise.Reading(rate=2000))
    assert found["tool"].to_list() == [1, 2, 1, 2]
    wear = "wear_predicted [mm]"
    assert found.filter(tool=2)[wear].to_list() == pytest.approx(expected[wear].to_list(), abs=0.01)


def test_running_in_calls_for_no_change(data):
    cuts = cutwise.Monitor(source=data / "wear/phm2010.csv", speed=0).run().cuts
    assert cuts.filter(action="change")["cut"].min() > 60
    for channels in ((), ("S1_CurrentFeedback",)):
        reading = cutwise.Reading(rate=10, channels=channels)
        result = cutwise.Monitor(
            source=data / "control/michigan_unworn.csv", reading=reading, speed=0, new_tool=True
        ).run()
        assert (result.alarms, result.cuts["operation"].str.starts_with("Layer").sum()) == ([], 6)


def test_the_lathes_marked_cuts_and_a_sinumerik_capture(data):
    lathe = cutwise.Monitor(
        source=data / "control/lathe_current.csv", reading=cutwise.Reading(rate=1000), speed=0
    ).run()
    assert (lathe.cuts.height, lathe.alarms) == (9, [])
    capture = cutwise.Monitor(source=data / "control/sinumerik_edge.json", speed=0).run().cuts
    assert capture["tool", "operation"].rows() == [(6, "N6")]


@pytest.mark.parametrize("between", ["operation", "tool"])
def test_a_log_whose_operations_are_all_cutting(between):
    """In air, the tool or the operation is 0, so no use has its own idle level."""
    gains = {(5, 1): 0, (6, 2): 1.55}
    pieces = [
        piece
        for part in range(1, 8)
        for tool in (1, 2)
        for piece in (
            [(tool, 10, part, 10.0, 0)] * 40,
            [(tool, 10, part, 10 + 14 * gains.get((part, tool), 1), 1)] * 80,
        )
    ]
    log = pl.DataFrame(
        [row for piece in pieces for row in piece], ["tool", "operation", "part", LOAD, "on"], orient="row"
    )
    noise = np.random.default_rng(0).normal(0, 0.5, log.height)
    log = log.with_columns(pl.col(between) * pl.col("on"), (pl.col(LOAD) + noise).round()).drop("on")
    cuts = replayed(log, reading=cutwise.Reading(rate=10), new_tool=True).cuts
    assert (cuts.height, flagged(cuts)) == (14, [(5, 1, "change", "missing_tool"), (6, 2, "inspect", "rise")])


def test_a_study_with_short_cuts_and_a_recording_with_a_line_counter_are_not_logs():
    Path("study.csv").write_text("tool,time [s],Fx_rms [N]\nA,2,100\nA,4,104\nA,6,105\n")
    assert "start" not in cutwise.Monitor(source="study.csv", speed=0).run().cuts.columns
    forces = pl.DataFrame(passes([0.05])[0], ["Fx [N]", "Fy [N]", "Fz [N]"]).with_row_index("line")
    assert "start" not in replayed(forces, reading=cutwise.Reading(rate=2000)).cuts.columns


def test_inspect_and_features_show_a_logs_uses():
    Path("day.txt").write_text("\n".join(adapter_lines(log_of(2, 2))) + "\n")

    def printed(*words):
        command = [sys.executable, "-m", "cutwise", *words, "day.txt", "--role", "tool=asset", "--json"]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    assert [(own["tool"], own["uses"]) for own in printed("inspect")["log"]["tools"]] == [("1", 2), ("2", 2), ("3", 2)]
    assert [row["load"] for row in printed("features")] == pytest.approx([28, 17, 11] * 2, rel=0.15)


def test_a_log_by_mqtt_goes_on_after_a_stop(broker):
    parts = list(numeric(log_of(3)).iter_slices(100))
    options = {"source": f"{broker.url}/signals", "journal": "j", "silence": 60}
    with broker.client() as client:
        for numbers, count in ((range(7), 3), (range(7, len(parts)), 5)):  # the stop is in tool 1's second cut
            with watching(None, **options) as running:
                running.noted("is connected")
                for seq in numbers:
                    client.publish("signals", block(parts[seq].to_numpy(), seq, rate=10, headers=parts[0].columns), 1)
                running.cuts(count)
                running.status(
                    lambda status, numbers=numbers: status["counts"].get("samples", 0) > 100 * len(numbers) - 100
                )
    cuts = running.record.cuts
    assert cuts["tool"].to_list()[:8] == [1, 2, 3, 1, 2, 3, 1, 2]
    assert cuts["warning"].str.contains("gap").arg_true().to_list() == [3]
    assert cuts["cutting [s]"][3] == pytest.approx(9, abs=2)
