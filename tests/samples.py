"""Small made-up inputs."""

import numpy as np
import polars as pl

import cutwise

RATE = 200
WEARS = (0.02, 0.05, 0.1, 0.13, 0.2, 0.25, 0.33, 0.4)
STATES = ["new", "new", "small", "small", "middle", "middle", "severe", "severe"]
QUICK = cutwise.DifferentialEvolution(population=6, generations=2)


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
