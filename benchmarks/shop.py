"""The monitor on controls' logs: a real day, simulated production, real wear in a coarse load, and a month."""

import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
from common import DATA
from measuring import print_header, print_row, run_python

import cutwise
from cutwise.examples.shop import PROGRAMS, Operation, simulate_log

CONTROL, SUDDEN = DATA / "control", "missing_tool|breakage|overload"
PROGRAM = [Operation("1", 10, 9, 30, 2400), Operation("2", 20, 4, 18, 1500), Operation("3", 30, 6, 10, 4000)]
STATE = ["execution", "spindle_speed [rpm]", "feed_override [%]"]
PANDAS = """
import sys, pandas as pd
log = pd.read_csv(sys.argv[1])
uses = log[log["load [%]"] > 0].groupby(["tool", "operation", "part"])
uses["load [%]"].agg(["mean", "max", "size"]).to_csv(sys.argv[2])
"""


def watched(source, **options):
    return cutwise.Monitor(source=source, speed=0, **options).run()


def real_logs(_folder):
    day = CONTROL / "mazak01_day.txt"
    result, counted, tool, counter = (
        watched(day, devices=CONTROL / "Devices.xml", device="Mazak01"),
        Counter(),
        "",
        None,
    )
    for _, key, value, *_ in (line.split("|") for line in day.read_text().splitlines()):
        if value == "UNAVAILABLE":  # what the counter gains while the adapter is away is in no log
            counter = None
        if key == "Tool_number":
            tool = value
        elif key == "cut_time" and value.isdigit():
            counted[tool], counter = counted[tool] + int(value) - (counter or int(value)), int(value)
    print_header("Mazak tool", "uses", "cutting time [s]", "the control's counter [s]", "difference")
    for tool, uses, seconds in result.tools.sort("cutting [s]", descending=True)["tool", "uses", "cutting [s]"].rows():
        print_row(tool, uses, round(seconds), counted[str(tool)], f"{seconds / counted[str(tool)] - 1:+.0%}")
    cuts, warnings = result.cuts, result.cuts["warning"].str
    print(
        f"\n{warnings.contains(SUDDEN).sum()} of {cuts.height} uses alarmed, {warnings.contains('light').sum()} light"
    )
    lathe = watched(CONTROL / "lathe_current.csv", reading=cutwise.Reading(rate=1000))
    print(f"lathe: {lathe.cuts.height} cuts, {len(lathe.alarms)} alarms")
    cutters = watched(DATA / "wear/phm2010.csv").cuts.filter(pl.col("action") == "change")
    print("PHM, the first change:", cutters.group_by("tool").agg(pl.col("cut").min()).sort("tool").rows())


def production(folder):
    """Healthy logs, and logs in which every tenth part loses a tool or has half as much load again."""
    print_header("rate [Hz]", "columns", "cuts counted", "false alarms", "lost tools found", "`continue` at +50 %")
    for rate, parts in ((2, 1500), (10, 1000), (100, 400), (500, 120)):
        for name, dropped in (("all", []), ("tool, operation, part", STATE), ("tool", [*STATE, "operation", "part"])):
            random, path = np.random.default_rng([rate, len(dropped)]), folder / "log.parquet"

            def run(count, rate=rate, dropped=dropped, random=random, path=path, **options):
                simulate_log(PROGRAM, count, rate, random, **options).drop(*dropped, "new_tool").write_parquet(path)
                return watched(path, new_tool=True).cuts

            healthy = run(parts)
            gains = np.ones((100, 3))
            gains[np.arange(1, 100, 10), np.arange(10) % 3], gains[np.arange(6, 100, 10), np.arange(10) % 3] = 0, 1.5
            faulty = run(100, gain=lambda part, own, gains=gains: gains[part - 1, PROGRAM.index(own)])
            lost, heavy = (faulty.filter(gains.ravel() == gain) for gain in (0, 1.5))
            print_row(
                rate, name, f"{healthy.height} of {3 * parts}", healthy["action"].is_in(["inspect", "change"]).sum(),
                f"{lost['warning'].str.contains('missing_tool').sum()} of 10",
                f"{(heavy['action'] == 'continue').sum()} of 10",
            )  # fmt: skip


def coarse_wear(folder):
    """A worn cut is passed if it gets `continue`. Life is thrown away from the first `change` to the wear limit."""
    print_header("study", "rule", "worn cuts passed", "life thrown away", "good cuts with `inspect`")
    for study, channel, full, limit in (("nasa", "spindle_current_dc", 10, 0.45), ("nuaa", "spindle_power", 4, 0.3)):
        table, figures = pl.read_csv(DATA / "wear" / study / "study.csv"), {"cutwise": Counter(), "25 %": Counter()}
        for own in table.partition_by("tool"):
            loads = [
                pl.read_parquet(DATA / "wear" / study / file)[channel].drop_nulls().to_numpy() for file in own["file"]
            ]
            loads = [np.round(100 / full * load[:: own["rate [Hz]"][0] // 10]) for load in loads]
            is_sound = np.array([0 < np.ptp(load) < 200 and np.median(load) > 1 for load in loads])
            loads, wear = [load for load, sound in zip(loads, is_sound, strict=True) if sound], own["wear [mm]"]
            is_worn = np.maximum.accumulate(wear.interpolate().fill_null(0).to_numpy()[is_sound] >= limit)
            parts = np.repeat(np.arange(len(loads)), [len(load) for load in loads])
            log = {"time [s]": np.arange(len(parts)) / 10, "tool": 1, "operation": 1, "part": parts}
            pl.DataFrame(log | {"load [%]": np.concatenate(loads)}).write_parquet(folder / "wear.parquet")
            cuts = watched(folder / "wear.parquet", new_tool=True).cuts
            actions = dict(cuts["part", "action"].rows())
            levels = np.array([np.median(load) for load in loads])
            rules = {
                "cutwise": np.array([actions.get(part, "continue") for part in range(len(loads))]),
                "25 %": np.where(levels > 1.25 * np.median(levels[:3]), "change", "continue"),
            }
            for rule, advice in rules.items():
                figures[rule].update(
                    worn=is_worn.sum(), passed=np.sum(is_worn & (advice == "continue")), good=np.sum(~is_worn),
                    thrown=np.sum(np.maximum.accumulate(advice == "change") & ~is_worn),
                    inspected=np.sum((advice == "inspect") & ~is_worn),
                )  # fmt: skip
        for rule, own in figures.items():
            shares = (f"{own[name]} of {own['good']} cuts" for name in ("thrown", "inspected"))
            print_row(study.upper(), rule, f"{own['passed']} of {own['worn']}", *shares)


def month(folder):
    """The demo's mill works day and night. Each day is the same, with later times and part numbers."""
    day = simulate_log(PROGRAMS["mill"], 620, 10, np.random.default_rng(0)).head(864_000)
    day = day.with_columns(pl.col("tool").rank("dense")).drop(STATE)
    print_header("days at 10 Hz", "cuts", "cutwise [s]", "MB", "pandas [s]", "MB", "speed-up")
    for days in (3, 30):
        with (log := folder / "month.csv").open("wb") as file:
            for k in range(days):
                later = day.with_columns((pl.col("time [s]") + 86_400 * k).round(1), pl.col("part") + 1000 * k)
                later.write_csv(file, include_header=k == 0)
        words = "wear", "monitor", "--source", log, "--speed", 0, "-o", folder / "cuts.csv"
        ours = run_python("-m", "cutwise", *words, every_core=True)
        peer = run_python("-c", PANDAS, log, folder / "groups.csv", every_core=True)
        print_row(
            days, pl.read_csv(folder / "cuts.csv").height, f"{ours.seconds:.1f}", round(ours.megabytes),
            f"{peer.seconds:.1f}", round(peer.megabytes), f"{peer.seconds / ours.seconds:.1f}x",
        )  # fmt: skip


def main(only=None):
    with tempfile.TemporaryDirectory() as folder:
        for part in (real_logs, production, coarse_wear, month):
            if not only or only in part.__name__:
                part(Path(folder))
