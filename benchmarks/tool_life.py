"""Tool life from how each tool ended: beside lifelines, on simulated lists, and on real studies with wear hidden."""

import warnings
from functools import partial

import lifelines
import numpy as np
import polars as pl
from common import DATA, LIMITS, STUDIES, feature_table, geometric_mean
from measuring import print_header, print_row, timed

import cutwise
from cutwise.learn.survival import Lives, Posterior, fit_distribution
from cutwise.wear.lifetime import fit_lifetime
from cutwise.wear.replacement import life_figures
from cutwise.wear.wear_rate import WearCurve

# Mm. No PHM cutter reaches 0.3 mm, and only three NUAA tools do, so these two are also tried with lower limits.
CASES = [("NUAA", 0.2), ("NUAA", 0.3), ("PHM 2010", 0.17), ("Vicomtech", LIMITS["Vicomtech"]), ("NASA", LIMITS["NASA"])]
SHAPES = {"Weibull": (2, 4, 8), "lognormal": (2, 5)}
LISTS, EDGES = 300, 40


def best_of(work, repeats=5):
    return min((timed(work) for _ in range(repeats)), key=lambda result: result[0])


def beside_lifelines():
    print_header(
        "list", "largest relative difference of the same model", "its speed", "that of the default", "of `fit`",
        "median life over lifelines'",
    )  # fmt: skip
    for name in ("pcb_drills", "end_mills"):
        table = pl.read_csv(DATA / "life" / f"{name}.csv")
        columns = table.drop("tool", "cut", "end").with_columns(pl.col(pl.Float64).log(), pl.col(pl.String) == "B")
        inputs = columns.cast(pl.Float64).to_numpy().reshape(len(table), columns.width)
        inputs = inputs - inputs.mean(axis=0)
        lives, count = (
            Lives(np.log(table["cut"].to_numpy()), (table["end"] != "early").to_numpy(), inputs),
            columns.width,
        )
        frame = {"life": table["cut"].to_numpy(), "ended": lives.is_failure} | {
            f"x{k}": x for k, x in enumerate(inputs.T)
        }
        peer_seconds, (peer, median) = best_of(partial(by_lifelines, frame))
        seconds, modes = best_of(Posterior(lives, np.array([True]), np.zeros((1, count + 2, count + 2))).modes)
        own = np.append(modes[0][0, :-1] / modes[0][0, -1], modes[0][0, -1])
        default_seconds = best_of(partial(fit_distribution, lives, np.zeros(count), np.ones(count)))[0]
        fit_seconds, model = best_of(partial(cutwise.WearModel().fit, table))
        ours = model.predict(table.with_columns(cut=0))["life_left"].to_numpy()
        speeds = (f"{peer_seconds / own_seconds:.1f}x" for own_seconds in (seconds, default_seconds, fit_seconds))
        print_row(name, f"{np.abs(own / peer - 1).max():.0e}", *speeds, f"{np.median(ours / median):.2f}")


def by_lifelines(columns):
    """The coefficients and the shape of a Weibull model, and each tool's median life."""
    import pandas as pd

    frame = pd.DataFrame(columns)
    with warnings.catch_warnings(action="ignore"):
        if len(columns) == 2:
            fit = lifelines.WeibullFitter().fit(frame["life"], frame["ended"])
            return np.array([np.log(fit.lambda_), fit.rho_]), fit.median_survival_time_
        fit = lifelines.WeibullAFTFitter().fit(frame, "life", "ended")
    *slopes, intercept, log_shape = fit.params_.to_numpy()
    return np.array([intercept, *slopes, np.exp(log_shape)]), fit.predict_median(frame).to_numpy()


def simulated_lists():
    print_header(
        "simulated lives", "changed early", "median life over the truth", "coverage", "ended before the interval",
        "median of the ended tools over the truth",
    )  # fmt: skip
    random, none = np.random.default_rng(1), np.empty(0)
    for family, shape in ((family, shape) for family, shapes in SHAPES.items() for shape in shapes):
        if family == "Weibull":
            lives = random.weibull(shape, (LISTS, EDGES)) / np.log(2) ** (1 / shape)
        else:
            lives = random.lognormal(0, 1 / shape, (LISTS, EDGES))
        for kind, spread in {"at one age": 0.0, "at random": 0.5}.items():
            changes = random.uniform(1 - spread, 1 + spread, lives.shape)
            changes, rows = changes * np.quantile(lives / changes, 1 / 3), []
            for own, change in zip(lives, changes, strict=True):
                curves = [WearCurve(age, age * np.nan, none[None]) for age in np.minimum(own, change)[:, None]]
                figures = life_figures(fit_lifetime(curves, own <= change, ()), none, 0.1, None)
                median, low, high = figures.median_life
                ended = np.mean(lives < figures.change_interval)
                rows.append((median, low <= 1 <= high, ended, np.median(own[own <= change])))
            print_row(f"{family}, shape {shape}", kind, *(f"{figure:.2f}" for figure in np.mean(rows, axis=0)))


def with_ends(table, limit):
    """Each tool's cuts up to the first that was measured at the limit, with its end and without its wear."""
    is_worn = (pl.col("wear [mm]") >= limit).fill_null(False)
    table = table.filter(is_worn.cum_sum().shift(fill_value=0).over("tool") == 0)
    is_last = pl.int_range(pl.len()).over("tool") == pl.len().over("tool") - 1
    return table.with_columns(end=pl.when(is_worn).then(pl.lit("worn")).when(is_last).then(pl.lit("early"))).drop(
        "wear [mm]"
    )


def hidden_wear():
    print_header(
        "error of life left, in lives", "limit [mm]", "ended", "cutwise", "its median, without signals",
        "its estimate, without signals", "median of the ended tools", "over that", "coverage",
        "ended before `change`", "life unused",
    )  # fmt: skip
    ratios = {}
    for name, limit in CASES:
        table = with_ends(feature_table(STUDIES[name]), limit)
        model = cutwise.WearModel().fit(table)
        own, ages = model.validation_, table.select(pl.col("^(tool|cut|end|material|(time|feed|speed|depth) .*)$"))
        by_median = cutwise.WearModel().fit(ages).validation_.mean_error
        ratios.setdefault(name, []).append(own.mean_error / own.baseline_mean_error)
        figures = own.mean_error, by_median, own.age_mean_error, own.baseline_mean_error, ratios[name][-1], own.coverage
        rule = own.policies[1]
        cells = (f"{figure:.2f}" for figure in figures)
        print_row(name, limit, own.ended_tools, *cells, rule.tools_ended_first, f"{rule.life_thrown_away:.0%}")
    print_row("geometric mean", *[""] * 6, f"{geometric_mean(map(geometric_mean, ratios.values())):.2f}", "", "", "")


def main():
    simulated_lists()
    if not DATA.is_dir():
        print("\nThe real studies were not found: set CUTWISE_DATA.")
        return
    beside_lifelines()
    hidden_wear()
