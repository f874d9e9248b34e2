"""A simulated shop: the logs that three controls write in a week of making parts, with wear and two lost tools."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from cutwise.examples.demos import DemoResult, check_results, write_inputs
from cutwise.io.output import table_bytes
from cutwise.monitor.export import export_study
from cutwise.monitor.monitor import Monitor
from cutwise.report.blocks import records
from cutwise.report.render import render_page
from cutwise.report.shop import shop_page

_DAYS, _SHIFT, _DAY = 5, 7.5 * 3600, 86_400.0  # s
_LOADING, _TOOL_CHANGE, _RUN_UP, _AIR, _BRAKING = 20.0, 3.0, 1.2, 2.0, 0.8  # s


@dataclass(frozen=True)
class Operation:
    tool: str
    name: int
    seconds: float  # in the cut
    load: float  # percent over idle, with a fresh edge
    speed: float  # rpm
    life: float = np.inf  # parts


PROGRAMS = {
    "mill": [
        Operation("simulated-face", 10, 40, 34, 2400, 70), Operation("simulated-drill", 20, 12, 21, 1800, 110),
        Operation("simulated-face", 30, 25, 13, 3600, 70), Operation("simulated-chamfer", 40, 8, 1, 6000),
    ],
    "lathe": [Operation("simulated-rough", 10, 70, 42, 900, 45), Operation("simulated-finish", 20, 45, 12, 1600, 90)],
    "drill": [Operation("simulated-drill", 10, 55, 27, 1200, 60), Operation("simulated-reamer", 20, 30, 9, 400, 150)],
}  # fmt: skip


def simulate_log(
    program: Sequence[Operation],
    parts: int,
    rate: float,
    random: np.random.Generator,
    *,
    scatter: float = 0.03,
    gain: Callable[[int, Operation], float] = lambda part, operation: 1.0,
    override: Callable[[int], float] = lambda part: 100.0,
) -> pl.DataFrame:
    """A control's log. `gain` multiplies the load of one cut, and 0 is a lost tool, which is replaced after that part.

    An edge's load rises by 60 % over its life, slowly at first. A third of the edges are changed early.
    """
    pieces: list[tuple[float, ...]] = []  # seconds, the load at the start and at the end, the same of the speed, ...
    tools = list(dict.fromkeys(own.tool for own in program))
    ages, lives, ends = (dict.fromkeys(tools, 0.0) for _ in range(3))
    for part in range(1, parts + 1):
        feed, lost = override(part), set()
        for own in program:
            if is_new := ages[own.tool] == 0 and own is next(each for each in program if each.tool == own.tool):
                lives[own.tool] = own.life * random.lognormal(0, 0.15)
                ends[own.tool] = random.uniform(0.5, 0.7) if random.random() < 1 / 3 else 1.0
            wear = 1 + 0.6 * (ages[own.tool] / lives[own.tool]) ** 3
            load = own.load * wear * (feed / 100) ** 0.8 * gain(part, own) * random.normal(1, scatter)
            lost |= {own.tool} if load == 0 else set()
            idle, peak, speed, seconds = (
                3 + own.speed / 1500,
                random.uniform(60, 110),
                own.speed,
                own.seconds * 100 / feed,
            )
            context = tools.index(own.tool), own.name, part, feed
            pieces += [
                (_TOOL_CHANGE, 0, 0, 0, 0, 1, is_new, *context),
                (_RUN_UP, peak, 0.6 * peak, 0, speed, 1, 0, *context),
                (_AIR, idle, idle, speed, speed, 1, 0, *context),
                (0.6, idle, idle + load, speed, speed, 1, 0, *context),
                (seconds / 2 - 0.6, idle + load, idle + load, speed, speed, 1, 0, *context),
                (seconds / 2, idle + 0.8 * load, idle + 0.9 * load, speed, speed, 1, 0, *context),
                (_AIR, idle, idle, speed, speed, 1, 0, *context),
                (_BRAKING, 0.7 * peak, 0.4 * peak, speed, 0, 1, 0, *context),
            ]
        pieces.append((_LOADING * random.uniform(0.7, 1.6), 0, 0, 0, 0, 0, 0, *pieces[-1][-4:]))
        for tool in tools:
            ages[tool] = 0.0 if tool in lost or ages[tool] + 1 >= ends[tool] * lives[tool] else ages[tool] + 1
    table = np.array(pieces).T
    edges = np.r_[0, np.cumsum(table[0])]
    times = np.arange(int(edges[-1] * rate)) / rate
    piece = np.searchsorted(edges, times, "right") - 1
    share = (times - edges[piece]) / table[0, piece]
    level, speeds = (table[k, piece] + share * (table[k + 1] - table[k])[piece] for k in (1, 3))
    noisy = level + (level > 0) * (0.3 + 0.02 * level) * random.standard_normal(len(times))
    running, new, tool_of, name, number, feeds = (row.astype(np.int32)[piece] for row in table[5:])
    return pl.DataFrame({
        "time [s]": times.round(4), "tool": pl.Series(tools).gather(tool_of), "operation": name, "part": number,
        "new_tool": new, "execution": pl.Series(["READY", "ACTIVE"]).gather(running), "feed_override [%]": feeds,
        "spindle_speed [rpm]": speeds.round().astype(np.int32), "load [%]": noisy.clip(0).round().astype(np.int32),
    })  # fmt: skip


def _week(name: str, random: np.random.Generator) -> pl.DataFrame:
    """One shift on each working day, at 2 Hz, with a row only where a value changes."""
    program = PROGRAMS[name]
    cycle = 1.15 * _LOADING + sum(own.seconds + _TOOL_CHANGE + _RUN_UP + 2 * _AIR + _BRAKING for own in program)
    parts = int(_SHIFT / cycle)
    lost = (int(random.integers(parts, 4 * parts)), program[1]) if name != "lathe" else None
    log = simulate_log(
        program, _DAYS * parts, 2, random,
        gain=lambda part, own: float((part, own) != lost), override=lambda part: 80 if part // 20 == 13 else 100,
    )  # fmt: skip
    day, time = (pl.col("part") - 1) // parts, pl.col("time [s]")
    log = log.with_columns(time - time.min().over(day) + day * _DAY)
    return log.filter(pl.any_horizontal(pl.exclude("time [s]").ne_missing(pl.exclude("time [s]").shift(1))))


def _config() -> str:
    machines = (f'[machines.{name}]\nsource = "{name}_log.csv"\n' for name in PROGRAMS)
    limits = "# A tool can have limits, or a model, of its own.\n[machines.lathe.tools.simulated-finish]\nrise = 20\n"
    return "\n".join(
        ["# SIMULATED DATA. Replay it with: cutwise wear monitor --config shop.toml --speed 0\n", *machines, limits]
    )


def run_demo(folder: Path, *, seed: int, jobs: int | None) -> DemoResult:
    """`cutwise demo shop`: watch the week's logs with no model, and export what was recorded as a study."""
    config, random = folder / "shop.toml", np.random.default_rng(seed)
    report, study = folder / "shop.html", folder / "shop_study.csv"
    check_results([report, study], beside=config)
    logs = {(path := folder / f"{name}_log.csv"): table_bytes(_week(name, random), path) for name in PROGRAMS}
    write_inputs({config: _config().encode(), **logs})
    with TemporaryDirectory() as temporary:
        journal = Path(temporary, "shop.sqlite")
        result = Monitor(config=config, speed=0, journal=journal).run()
        exported = export_study(journal)
    summary = replace(result.summary, title="A simulated week in a shop")
    files = {
        report: render_page(shop_page(summary, result.cuts, result.tools, result.alarms)),
        study: table_bytes(exported, study),
    }
    return DemoResult(summary, {"tools": records(result.tools), "alarms": result.alarms}, config, report, files)
