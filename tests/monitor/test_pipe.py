import json
import subprocess

import numpy as np
import pytest
from live import COMMAND, RATE, as_csv, passes, query, wait_for

import cutwise
from cutwise.examples import milling

NEW = '{"event": "new_tool"}\n'


@pytest.fixture
def piped(demo):
    def piped(*parts, model=True, options=(), encoding="utf-8"):
        """Arrays become rows, with one header and one clock."""
        text, rows = "", 0
        for part in parts:
            text += part if isinstance(part, str) else as_csv(part, has_header=not rows, start=rows)
            rows += 0 if isinstance(part, str) else len(part)
        command = [*COMMAND, *[demo / "wear.cutwise"] * model, "--source", "-", "--no-page", "--json", *options]
        ended = subprocess.run(command, input=text.encode(encoding), capture_output=True)
        assert ended.returncode == 0, ended.stderr
        return json.loads(ended.stdout) | {"notes": ended.stderr.decode()}

    return piped


def event(name, **fields):
    return json.dumps({"event": name, **fields}) + "\n"


def column(result, name):
    return [row[name] for row in result["cuts"]]


def test_files_with_ends_of_cut_give_the_rows_of_predict(piped, model, recordings):
    texts = [file.read_text() + event("end_of_cut") for file in recordings[:5]]
    expected = model.predict(recordings[:5], new_tool=True).to_dicts()
    assert piped(NEW, *texts)["cuts"] == expected
    spelled = "Force test\r\n" + "".join(
        text.replace(",", ";").replace(".", ",").replace("\n", "\r\n") for text in texts
    )
    assert piped(spelled, options=["--new-tool"], encoding="utf-16")["cuts"] == expected

    # Each run goes on from the last one's journal, and its --new-tool counts once.
    for part in (texts[:2], texts[2:]):
        result = piped(*part, options=["--new-tool", "--journal", "j"])
    assert result["cuts"] == expected


def test_tools_change_and_return(piped):
    first, second = passes([0.04, 0.06, 0.08, 0.1]), passes([0.04, 0.06], seed=1)
    alone = piped(event("new_tool", tool="T1"), *first)["cuts"]
    result = piped(
        event("new_tool", tool="T1"), *first[:2], event("new_tool", tool=2), second[0],
        event("tool", tool="t1"), *first[2:], event("tool", tool="T9"), second[1],
    )  # fmt: skip
    assert list(zip(column(result, "tool"), column(result, "cut"), strict=True)) == [
        ("T1", 1), ("T1", 2), ("2", 1), ("T1", 3), ("T1", 4), ("T9", 1),
    ]  # fmt: skip
    assert result["cuts"][4]["wear_predicted [mm]"] == pytest.approx(alone[3]["wear_predicted [mm]"], abs=0.003)
    assert (result["cuts"][5]["action"], result["cuts"][5]["warning"]) == ("unknown", "age_unknown")


def test_measured_wear_corrects_later_cuts_and_trains(piped, run):
    cuts = passes([0.04, 0.06, 0.08])
    result = piped(
        NEW, *cuts[:2], event("measured_wear", wear_mm=2.0), event("measured_wear", wear_mm=0.2), cuts[2],
        NEW, event("measured_wear", wear_mm=0.22), options=["--journal", "j"],
    )  # fmt: skip
    assert column(result, "wear_predicted [mm]")[1] < 0.1 < 0.2 <= column(result, "wear_predicted [mm]")[2] < 0.3
    run("wear", "export", "j", "-o", "study.parquet")
    study = cutwise.read_table("study.parquet")
    assert study["wear [mm]"].to_list() == [None, 0.2, 0.22]  # the last was typed after the tool had been changed
    assert study["time [min]"].to_list() == pytest.approx([0.05, 0.1, 0.15], rel=0.05)


def test_bad_lines_are_dropped_and_flagged(piped):
    cuts = passes([0.04, 0.06, 0.08])
    result = piped(
        NEW, cuts[0], cuts[1][:5000], "1,2,x,4\n", "1,2,3,4,5,6\n", "{broken\n", event("new_tool", already_cut=9),
        cuts[1][5000:], cuts[2],
    )  # fmt: skip
    assert column(result, "cut") == [1, 2, 3]
    assert ["gap" in warning for warning in column(result, "warning")] == [False, True, False]
    assert "Dropped" in result["notes"]


def test_a_clock_that_leaps_does_not_end_the_stream(piped):
    first, second = passes([0.04, 0.06])
    result = piped(NEW, first, event("end_of_cut"), "1e9,1,2,3\n", event("end_of_cut"), second)
    assert column(result, "warning") == ["simulated_model", "simulated_model gap"]


def test_air_alone_is_no_cut(piped):
    (cut,) = passes([0.04])
    air = cut[:2000].mean(axis=0) + np.random.default_rng(0).normal(0, 6, (8000, 3))
    assert column(
        piped(air, NEW, cut, event("end_of_cut"), air, event("conditions", conditions={"a": 1}), air), "cut"
    ) == [1]


def test_with_no_model_each_operation_has_its_own_level(piped):
    scales = [1, 0.4] * 3 + [1.05, 0.41, 1.6, 0.4, 1.6, 0.22]
    cuts = passes([0.05] * len(scales), change=lambda number, forces: scales[number] * forces)
    operations = [event("conditions", conditions={"operation": name}) for name in ("rough", "Finish ")]
    parts = [part for number, cut in enumerate(cuts) for part in (operations[number % 2], cut)]
    late = [event("conditions", conditions={"operation": "slot"}), cuts[0]]
    result = piped(NEW, *parts, operations[0], cuts[8], *late, model=False, options=["--overload", "3"])
    assert column(result, "action") == ["continue"] * 8 + [
        "inspect",
        "continue",
        "change",
        "inspect",
        "change",
        "unknown",
    ]
    assert column(result, "level")[6:12] == pytest.approx([1.05, 1.02, 1.6, 1, 1.6, 0.55], rel=0.07)
    assert result["cuts"][-1]["warning"] == "no_fresh_level"  # a worn tool never sets its own
    assert [alarm["kind"] for alarm in result["alarms"]] == ["rise", "change", "fall", "unknown"]


@pytest.mark.parametrize(("at", "told"), [("coolant=0", {"coolant": 0}), ("AP [mm]=-0.0", {"ap": "0"})])
def test_a_condition_is_the_same_by_option_and_by_event(piped, at, told):
    cuts = passes([0.05] * 4, change=lambda number, forces: (1.6 if number == 3 else 1) * forces)
    options = ["--at", at, "--overload", "3"]
    result = piped(NEW, *cuts[:3], event("conditions", conditions=told), cuts[3], model=False, options=options)
    assert column(result, "action") == ["continue"] * 3 + ["inspect"]


def test_a_kill_keeps_the_time_of_the_cut_under_way(piped):
    (long,), (short,) = passes([0.05], seconds=30), passes([0.05], seed=1)
    command = [*COMMAND, "--source", "-", "--no-page", "--new-tool", "--journal", "j"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdin.write(as_csv(long[: int(21.25 * RATE)]).encode())  # 20 s of it are cutting
        process.stdin.flush()
        next(line for line in process.stderr if b"The journal is" in line)
        wait_for(lambda: query("j", "SELECT id FROM tools WHERE age_s > 17"))
        process.kill()
    result = piped(short, model=False, options=["--journal", "j"])
    assert column(result, "warning") == ["learning gap"]
    assert query("j", "SELECT age_s FROM tools") == [(pytest.approx(22, abs=1.5),)]


def test_a_short_pass_ages_its_own_tool(piped):
    (short,), (cut,) = passes([0.05], seconds=0.8), passes([0.05])
    piped(event("new_tool", tool="A"), short, event("new_tool", tool="B"), cut, model=False, options=["--journal", "j"])
    ages = dict(query("j", "SELECT name, age_s FROM tools WHERE age_s"))
    assert ages == pytest.approx({"A": 0.8, "B": 3.0}, abs=0.15)


def test_with_no_model_a_dead_channel_and_a_used_tool_are_unknown(piped):
    cuts = passes([0.05] * 3)
    cuts[1][:, 2] = 7.0
    result = piped(NEW, *cuts[:2], event("new_tool", already_cut_min=12), cuts[2], model=False)
    assert column(result, "warning") == ["learning", "dead_channel:Fz", "no_fresh_level"]
    assert column(result, "action") == ["continue", "unknown", "unknown"]


def test_a_channels_name_stays_whole_in_its_alarm(piped):
    cuts = passes([0.05] * 2)
    cuts[1][:, 2] = 7.0
    text = as_csv(np.concatenate(cuts)).replace("Fz", "force z axis")
    result = piped(NEW, text, model=False, options=["--journal", "j"])
    assert column(result, "warning") == ["learning", "dead_channel:force z axis"]
    assert query("j", "SELECT message FROM alarms") == [("Channel force z axis is dead.",)]


def test_cutting_with_no_air_ends_at_events(piped):
    random = np.random.default_rng(0)
    tool = milling.make_tool(random)
    cuts = [milling.record_cut(tool, wear, 2, random) for wear in (0.05, 0.05, 0.4)]
    result = piped(NEW, cuts[0], event("end_of_cut"), cuts[1], event("end_of_cut"), cuts[2], model=False)
    assert column(result, "action") == ["continue", "continue", "inspect"]


@pytest.mark.parametrize(("text", "cause"), [("", "no rows"), ("a,b\n1,2\n3,4\n", "no column 'Fx'")])
def test_a_stream_that_cannot_be_used_is_refused(demo, text, cause):
    command = [*COMMAND, demo / "wear.cutwise", "--source", "-", "--no-page"]
    ended = subprocess.run(command, input=text, capture_output=True, text=True)
    assert (ended.returncode, cause in ended.stderr, "Traceback" in ended.stderr) == (2, True, False)
