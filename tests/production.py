"""Simulated logs of a control, for the tests of every source that can carry one."""

import numpy as np
import polars as pl

import cutwise
from cutwise.examples.shop import Operation, simulate_log

PROGRAM = [Operation("1", 10, 9, 30, 2400), Operation("2", 20, 4, 18, 1500), Operation("3", 30, 6, 12, 4000)]
STATE = ["execution", "spindle_speed [rpm]", "feed_override [%]"]
_KEYS = {"tool": "asset", "operation": "n", "part": "made", "execution": "doing"}
_KEYS |= {"spindle_speed [rpm]": "Srpm", "load [%]": "Sload"}


def log_of(parts=8, rate=10, *, gains=None, program=PROGRAM, seed=0, **options):
    """`gains` has the factors of the load by part and tool."""
    gains, random = gains or {}, np.random.default_rng(seed)
    return simulate_log(program, parts, rate, random, gain=lambda part, own: gains.get((part, own.tool), 1), **options)


def pieces_log(uses, parts, rate, *, lost=None, stops=True, noise=0.5):
    """`uses(part)` gives each tool's pieces of seconds and load. The cut, from 12 to 35 %, is air for `lost`."""
    random, rows = np.random.default_rng(0), []
    for part in range(1, parts + 1):
        for tool, pieces in uses(part):
            idle = pieces[0][1]
            for seconds, load in [*[(2, 0), (1.1, 90)] * stops, *pieces, *[(0.7, 35), (0.4, 0)] * stops]:
                is_air = (part, tool) == lost and 12 < load < 35
                rows += [(tool, idle if is_air else load)] * round(seconds * 100)
    tools, loads = np.array(rows)[:: 100 // rate].T
    loads = (loads + (loads > 0) * random.normal(0, noise, len(loads))).clip(0).round()
    return pl.DataFrame({"time [s]": np.arange(len(loads)) / rate, "tool": tools.astype(int), "load [%]": loads})


def replayed(log, model=None, **options):
    log.write_csv("log.csv")
    return cutwise.Monitor(model, source="log.csv", speed=0, **options).run()


def flagged(cuts):
    """The part, the tool, the action and the first warning of each cut that calls for attention."""
    rows = cuts.filter(pl.col("action").is_in(["inspect", "change"]))
    return [(row["part"], row["tool"], row["action"], row["warning"].split()[0]) for row in rows.to_dicts()]


def adapter_lines(log):
    """The changes of a log, as an MTConnect adapter sends them."""
    stamps = pl.from_epoch((log["time [s]"] * 1000).round().cast(int) + 1_700_000_000_000, "ms")
    lines, latest = [], {}
    for stamp, row in zip(stamps.dt.strftime("%Y-%m-%dT%H:%M:%S%.3fZ"), log.select(*_KEYS).to_dicts(), strict=True):
        lines += [f"{stamp}|{_KEYS[name]}|{value}" for name, value in row.items() if latest.get(name) != value]
        latest = row
    return lines
