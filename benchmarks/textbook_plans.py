"""The default response model on simulated textbook plans, against the classical equation that is true there."""

from itertools import combinations, combinations_with_replacement, product

import numpy as np
import polars as pl
from common import geometric_mean
from measuring import print_header, print_row

import cutwise

SEEDS = range(400, 416)
NOISES = (0.02, 0.05, 0.1, 0.2)  # over the standard deviation of the true values in the plan
LIFE_RANGES = {"vc": (150, 300), "f": (0.1, 0.35), "ap": (1, 3)}


def cube(factors):
    """The two-level factorial, or for five factors its half fraction."""
    corners = np.array(list(product([-1.0, 1.0], repeat=factors)))
    return corners[corners.prod(axis=1) > 0] if factors == 5 else corners


def composite(factors, alpha=None):
    axial = (alpha or len(cube(factors)) ** 0.25) * np.eye(factors)
    return np.vstack([cube(factors), axial, -axial, np.zeros((5, factors))])


def box_behnken(factors):
    axes = np.eye(factors)
    edges = [a * first + b * second for first, second in combinations(axes, 2) for a, b in cube(2)]
    return np.vstack([edges, np.zeros((3, factors))])


def factorial(factors):
    return np.vstack([cube(factors), np.zeros((4, factors))])


def terms(coded, equation):
    choose = {"quadratic": combinations_with_replacement, "interactions": combinations}.get(equation)
    products = [a * b for a, b in choose(coded.T, 2)] if choose else []
    return np.column_stack([np.ones(len(coded)), coded, *products])


def natural(coded):
    return (1 + coded * [0.25, 0.4, 0.3, 0.1, 0.35][: coded.shape[1]]) * [200, 0.2, 2, 50, 8][: coded.shape[1]]


CASES = [
    *((f"rotatable composite, {k}", composite(k), "quadratic") for k in (2, 3, 4, 5)),
    *((f"face-centred composite, {k}", composite(k, 1), "quadratic") for k in (2, 3, 4, 5)),
    *((f"Box-Behnken, {k}", box_behnken(k), "quadratic") for k in (3, 4, 5)),
    *((f"factorial with centre runs, {k}", factorial(k), truth) for k in (3, 4) for truth in ("line", "interactions")),
    ("rotatable composite, 3", composite(3), "line"),
    ("rotatable composite, 3", composite(3), "power law"),
    ("factorial with centre runs, 3", factorial(3), "power law"),
]


def simulate(plan, equation, seed):
    """The results of the plan, new settings with their true and measured values, and the equation's predictions."""
    random, factors, is_power = np.random.default_rng(seed), plan.shape[1], equation == "power law"
    new = random.uniform(-1, 1, (200, factors))
    rows, new_rows = (terms(np.log(natural(x)) if is_power else x, equation) for x in (plan, new))
    if equation == "quadratic" and seed % 2:  # a peak inside the plan
        peak, curvatures = random.uniform(-0.5, 0.5, factors), random.uniform(0.5, 2, factors)
        truth, new_truth = (-((x - peak) ** 2) @ curvatures for x in (plan, new))
    else:
        weights = random.normal(size=rows.shape[1])
        truth, new_truth = rows @ weights, new_rows @ weights
    noise, shift = NOISES[seed // 2 % len(NOISES)] * truth.std(), random.uniform(4, 20) * truth.std() - truth.mean()
    results, measured = (values + shift + random.normal(0, noise, len(values)) for values in (truth, new_truth))
    values = results, new_truth + shift, measured, new_rows @ np.linalg.lstsq(rows, results)[0]
    return natural(new), *(np.exp(own) if is_power else own for own in values)


def against_equation(plan, equation, seed, *, validates=True):
    """The default's RMSE over the equation's, its coverage, and whether its cross-validation sees skill."""
    new, results, truth, measured, classical = simulate(plan, equation, seed)
    model = cutwise.ResponseModel(n_jobs=1).fit(natural(plan), results)
    low, high = model.predict_interval(new)
    ratio = np.linalg.norm(model.predict(new) - truth) / np.linalg.norm(classical - truth)
    return ratio, np.mean((low <= measured) & (measured <= high)), validates and model.validation_["y"].has_skill


def equations(seeds=SEEDS, *, validates=True):
    print_header("simulated plan, factors", "truth", "RMSE over the equation's", "worst", "coverage", "skill seen")
    for name, plan, equation in CASES:
        ratios, coverages, skills = np.array(
            [against_equation(plan, equation, s, validates=validates) for s in seeds]
        ).T
        figures = geometric_mean(ratios), ratios.max(), coverages.mean(), skills.mean()
        print_row(name, equation, *(f"{value:.2f}" for value in figures))


def best_settings(seeds=SEEDS[1::2]):
    print_header("simulated peak", "spread of the best setting over five seeds, in % of the range: median", "worst")
    for name, plan, equation in CASES[:2] + CASES[8:10]:
        spreads, X = [], natural(plan)
        for seed in seeds:
            results = simulate(plan, equation, seed)[1]
            models = (cutwise.ResponseModel(n_jobs=1, random_state=k).fit(X, results) for k in range(5))
            found = np.vstack([model.optimize(maximize="y", seed=k).settings for k, model in enumerate(models)])
            spreads.append(100 * np.max(np.ptp(found, axis=0) / np.ptp(X, axis=0)))
        print_row(name, f"{np.median(spreads):.2f}", f"{max(spreads):.2f}")


def taylor_lives(count, random):
    """A Latin hypercube of settings, and their lives with 20% scatter."""
    shares = (np.array([random.permutation(count) for _ in LIFE_RANGES]).T + random.random((count, 3))) / count
    low, high = np.array(list(LIFE_RANGES.values())).T
    X = low + shares * (high - low)
    return X, 20 * np.prod((X / [220, 0.2, 2]) ** [-4, -1.5, -0.6], axis=1) * np.exp(random.normal(0, 0.2, count))


def stopped_tests(seeds=range(300, 400)):
    print_header("12 simulated lives, 4 stopped", "method", "coverage", "RMSE of log life", "exponent of vc (true: -4)")
    cells = {"as >30": ">{}".format, "left empty": lambda stop: None, "typed as 30": str}
    for (way, cell), method in product(cells.items(), ("auto", "power")):
        figures = []
        for seed in seeds:
            random = np.random.default_rng(seed)
            (X, lives), (new, measured) = taylor_lives(12, random), taylor_lives(200, random)
            stop = np.sort(lives)[7:9].mean()
            column = pl.Series("T", [cell(stop) if life > stop else str(life) for life in lives])
            model = cutwise.ResponseModel(method, n_jobs=1).fit(X, column)
            low, high = model.predict_interval(new)
            slow, fast = model.predict(np.array([[200, 0.2, 2], [240, 0.2, 2]]))
            error = np.sqrt(np.mean(np.log(model.predict(new) / measured) ** 2))
            figures.append([np.mean((low <= measured) & (measured <= high)), error, np.log(fast / slow) / np.log(1.2)])
        print_row(way, method, *(f"{value:.2f}" for value in np.mean(figures, axis=0)))


def noise(seeds=range(100, 140)):
    print_header("pure noise on a plan, factors", "skill seen")
    repeated = "factorial, run three times, 3", np.repeat(cube(3), 3, axis=0), None
    for name, plan, _ in (CASES[0], CASES[8], CASES[11], repeated):
        results = np.column_stack([np.random.default_rng(seed).normal(10, 1, len(plan)) for seed in seeds])
        scores = cutwise.ResponseModel(n_jobs=1).fit(natural(plan), results).validation_.values()
        print_row(name, f"{np.mean([own.has_skill for own in scores]):.2f}")


def main():
    equations()
    noise()
    best_settings()
    stopped_tests()
