"""Small made-up inputs."""

import json
import re
from functools import partial

import numpy as np
import polars as pl

import cutwise

RATE = 200
WEARS = (0.02, 0.05, 0.1, 0.13, 0.2, 0.25, 0.33, 0.4)
STATES = ["new", "new", "small", "small", "middle", "middle", "severe", "severe"]
QUICK = cutwise.DifferentialEvolution(population=6, generations=2)
paper = partial(cutwise.WearModel, method="paper")


def clusters(rows=120, classes=3, features=4, *, apart=1.0, seed=0):
    random = np.random.default_rng(seed)
    labels = random.permutation(rows) % classes
    return random.normal(size=(rows, features)) + apart * random.normal(size=(classes, features))[labels], labels


def cut_signal(wear, seed=0, seconds=2):
    """Two channels whose level steps up clearly with the wear state."""
    random, times = np.random.default_rng(seed), np.arange(seconds * RATE) / RATE
    level = 100 * (1 + np.searchsorted([0.075, 0.165, 0.3], wear))
    force = level * (1 + 0.5 * np.sin(2 * np.pi * 20 * times)) + random.normal(0, 0.1 * level, (2, len(times)))
    return pl.DataFrame({"time [s]": times, "Fx [N]": force[0], "Fy [N]": force[1]})


def write_study(folder, tools=("A", "B", "C"), change=lambda signal: signal):
    rows = []
    for tool in tools:
        for cut, wear in enumerate(WEARS, start=1):
            name = f"cut{len(rows)}.csv"
            change(cut_signal(wear, seed=len(rows))).write_csv(folder / name)
            rows.append({"tool": tool, "cut": cut, "file": name, "wear [mm]": wear})
    pl.DataFrame(rows).write_csv(folder / "study.csv")
    return folder / "study.csv"


def feature_study(tools=("A", "B", "C")):
    wear = np.tile(WEARS, len(tools))
    level = 100 * (1 + np.searchsorted([0.075, 0.165, 0.3], wear))
    noise = np.random.default_rng(0).normal(0, 2, (2, len(wear)))
    columns = {"tool": np.repeat(tools, len(WEARS)), "wear [mm]": wear}
    return pl.DataFrame(columns | {"force [N]": level + noise[0], "power": level / 2 + noise[1]})


def worn_tool(name, seed, *, cuts=None, most=0.4, offset=0.03, gain=1.0):
    """A row for each cut of a tool whose three forces rise with wear, beside a vibration that does not."""
    random = np.random.default_rng(seed)
    cuts = cuts or int(random.integers(20, 45))
    age = np.arange(1, cuts + 1) / cuts
    wear = most * (0.06 + 0.6 * age + 0.34 * age**4)
    columns = {"tool": [name] * cuts, "cut": np.arange(1, cuts + 1), "wear [mm]": wear.round(4)}
    for channel, rise in {"Fx": 2.0, "Fy": 3.0, "Fz": 2.5, "vib": 0.0}.items():
        level = 100 * gain * random.lognormal(0, offset) * (1 + rise * wear)
        for statistic, size in {"rms": 1.0, "max": 1.6}.items():
            columns[f"{channel}_{statistic}"] = size * level * random.lognormal(0, 0.015, cuts)
    return pl.DataFrame(columns)


def wear_study(tools=6, **options):
    return pl.concat([worn_tool(f"T{tool}", tool, **options) for tool in range(tools)])


def figures_of(page):
    return [json.loads(text) for text in re.findall(r'<script type="application/json">(.*?)</script>', page)]
