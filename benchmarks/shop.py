"""The monitor on controls' logs: a real day, simulated production, real wear in a coarse load, and a month."""

import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
from common import DATA
from measuring import print_header, print_row, run_python
from scipy.signal import lfilter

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


def varied_shop(random, gain):
    """30 parts of a random program, with the habits of a random machine. Also gives the start and gain of each use."""
    uniform, step, pieces, uses, speed, context = random.uniform, 0.02, [], [], 0, None
    program = []
    for tool in range(1, random.integers(3, 6)):
        passes = (  # seconds in the cut, seconds in air after it, and the share of the load
            [(uniform(4, 30), 0, 1)],
            [(uniform(4, 12), uniform(1, 4), 1)] * random.integers(2, 5),
            [(uniform(1.2, 4), uniform(0.8, 3), 1)] * random.integers(3, 9),
            [(uniform(5, 10), uniform(0, 2), 1), (uniform(3, 8), 0, uniform(0.4, 0.8))],
        )[random.integers(4)]
        program.append((tool, uniform(600, 7000), uniform(8, 45), passes))
    if len(program) > 2 and random.random() < 0.4:  # the first tool comes back to finish
        program.insert(2, (1, uniform(600, 7000), uniform(8, 30), [(uniform(5, 15), 0, 1)]))
    air, warm_up, run_up, braking = uniform(1, 3.5), uniform(0, 0.3), uniform(0.6, 1.8), random.integers(2)
    has_holds, has_overrides, is_changes_only, never_stops = random.random(4) < 0.25

    def add(seconds, cut=0.0, *, to=None, peak=0.0, state=1):
        nonlocal speed
        speeds = np.linspace(speed, speed := speed if to is None else to, max(1, round(seconds / step)))
        share = np.linspace(0, 1, len(speeds))
        cut = cut * np.minimum(1, seconds / 0.25 * np.minimum(share, 1 - share)) * (1 + 0.08 * np.sin(seconds * share))
        pieces.append(np.c_[cut, peak * (1 - 0.3 * share), speeds, np.tile([state, *context], (len(speeds), 1))])

    def stop():
        if speed and not never_stops:
            add(0.7 * run_up, to=0, peak=braking * uniform(25, 50))

    for part in range(1, 31):
        feed = (100, 100, 100, 80, 120, 100)[part // 2 % 6] if has_overrides else 100
        for number, (tool, rpm, load, passes) in enumerate(program):
            stop()
            context = tool, 10 * (number + 1), part, feed
            uses.append((step * sum(map(len, pieces)), gain(part, number)))
            add(2.5)
            add(run_up * (0.4 + abs(rpm - speed) / 4000), to=rpm, peak=uniform(50, 120))
            add(air * uniform(0.85, 1.15))
            load = load * uses[-1][1] * (feed / 100) ** 0.75 * random.normal(1, 0.03)
            for seconds, pause, share in passes:
                add(seconds * 100 / feed, load * share)
                if has_holds and random.random() < 0.04:
                    add(uniform(4, 40), state=2)
                add(pause)
            add(air * uniform(0.6, 1))
        stop()
        add(uniform(8, 30), state=0)
    cut, peak, speeds, state, *labels = np.vstack(pieces).T
    idle = (2.5 + speeds / 900) * (speeds > 0) * (1 + warm_up * np.exp(-step * np.arange(len(cut)) / 600))
    lag, rate = step / (step + random.choice([0, 0.1, 0.25])), random.choice([2, 2, 5, 10, 10, 20, 100, 500])
    times = np.arange(int(len(cut) * step * rate)) / rate
    rows = (times / step + 1e-6).astype(int)
    load = lfilter([lag], [1, lag - 1], idle + peak + cut)[rows]
    load += (load > 0.3) * (uniform(0.2, 0.7) + uniform(0, 0.05) * cut[rows]) * random.standard_normal(len(rows))
    names = "tool", "operation", "part", STATE[2], STATE[1]
    log = pl.DataFrame({name: own[rows].astype(int) for name, own in zip(names, [*labels, speeds], strict=True)})
    states = pl.Series("execution", ["READY", "ACTIVE", "FEED_HOLD"]).gather(state[rows].astype(int))
    log = log.with_columns(states, pl.Series("time [s]", times), pl.Series("load [%]", load.clip(0).round()))
    return log, np.array(uses).T, is_changes_only


def varied_shops(folder, seeds=range(1000, 1100)):
    """In each shop, a tool is lost in part 2 and in part 9, and one cut of part 17 has half as much load again."""
    columns = {"all": [], "tool, operation, part": STATE[:2], "tool": [*STATE[:2], "operation", "part"]}
    figures = {name: Counter() for name in columns}
    for seed in seeds:
        faults = {(2, 1): 0.0, (9, 0): 0.0, (17, 1): 1.5}
        log, (starts, gains), is_changes_only = varied_shop(
            np.random.default_rng(seed), lambda *place, faults=faults: faults.get(place, 1.0)
        )
        for name, dropped in columns.items():
            own, values = log.drop(dropped), pl.exclude("time [s]")
            own = own.filter(pl.any_horizontal(values.ne_missing(values.shift(1)))) if is_changes_only else own
            own.write_parquet(folder / "log.parquet")
            cuts = watched(folder / "log.parquet", new_tool=True).cuts
            places = np.searchsorted(starts, cuts["start"].to_numpy() + 0.3, "right") - 1
            is_flagged = (cuts["action"].is_in(["inspect", "change"]) & cuts["level"].is_not_null()).to_numpy()
            figures[name].update(
                cuts=len(starts), miscounted=np.sum(np.bincount(places, minlength=len(starts)) != 1),
                false=np.sum(is_flagged & (gains[places] == 1)),
                lost=cuts.filter(gains[places] == 0)["warning"].str.contains("missing_tool").sum(),
                passed=(cuts.filter(gains[places] == 1.5)["action"] == "continue").any(),
            )  # fmt: skip
    print_header("columns", "cuts", "miscounted", "false alarms", "lost tools found", "`continue` at +50 %")
    for name, own in figures.items():
        found = f"{own['lost']} of {2 * len(seeds)}", f"{own['passed']} of {len(seeds)}"
        print_row(name, own["cuts"], own["miscounted"], own["false"], *found)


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
        for part in (real_logs, production, varied_shops, coarse_wear, month):
            if not only or only in part.__name__:
                part(Path(folder))
