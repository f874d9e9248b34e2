"""`ResponseModel.optimize` on one plan of solver runs: failed runs, tolerances, and speed against SMT with SciPy."""

import time
import warnings

import numpy as np
from design_problems import PLANNED, STANDARD
from design_structures import HELD_OUT
from measuring import print_header, print_row
from refine import least_cost_at_yield, true_yield
from scipy.optimize import NonlinearConstraint, differential_evolution

import cutwise

SEEDS = range(10)
RUNS_PER_INPUT, SCATTER = 15, 0.02
# Where the solver fails, in the unit box. Each region holds a part of the Pareto set of `_trade_off`.
REGIONS = {
    "a corner": lambda x: (x[:, 0] < 0.35) & (x[:, 1] > 0.6),
    "beyond a plane": lambda x: x[:, 1] - x[:, 0] > 0.45,
    "beyond a ratio": lambda x: (1 + 3 * x[:, 1]) / (1 + 2 * x[:, 0]) > 2,
    "1 run in 10, by accident": lambda x: np.sin(1e4 * x.sum(axis=1)) > 0.95,
}


def solved(design, seed):
    plan = cutwise.plan_runs(design.factors, design="lhs", runs=RUNS_PER_INPUT * len(design.bounds), seed=seed)
    inputs = plan.table.drop("run")
    return inputs, cutwise.run_plan(inputs, design.solve, outputs=design.outputs).table.select(design.outputs)


def _trade_off(x):
    return np.column_stack([1 + 2 * x[:, 0] + 0.3 * x[:, 1] + x[:, 2], 3 - 2 * x[:, 1] - 0.3 * x[:, 0] - x[:, 3]])


def failures():
    print_header("the solver fails", "Pareto points there, of 60", "without avoiding", "goals lost [% of their range]")
    for name, fails in REGIONS.items():
        rows = []
        for seed in SEEDS:
            X = cutwise.plan_runs([f"{name}=0:1" for name in "abcd"], design="lhs", runs=40, seed=seed).table[:, 1:]
            X = X.to_numpy()
            model = cutwise.ResponseModel("linear").fit(X, _trade_off(X), failed=fails(X))
            kept, free = (model.optimize(minimize=["y0", "y1"], avoid_failures=own).settings for own in (True, False))
            lost = (_trade_off(kept).sum(axis=1).min() - _trade_off(free).sum(axis=1).min()) / 6.6
            rows.append([fails(kept).sum(), fails(free).sum(), 100 * lost])
        print_row(name, *(f"{np.median(own):.2g} (at most {own.max():.2g})" for own in np.transpose(rows)))


def tolerances():
    print_header("yield 0.99", "runs", "true yield", "lowest", "above the least cost", "seeds with a result")
    for design in [*HELD_OUT[:2], *STANDARD]:
        rows, options = [], {"subject_to": design.limits, "factors": design.factors}
        for seed in SEEDS:
            model = cutwise.ResponseModel(n_jobs=1).fit(*solved(design, seed))
            texts = [f"{name}={100 * SCATTER}%" for name in design.bounds]
            if (found := model.optimize(minimize="cost", tolerances=texts, **options)).is_feasible:
                setting = found.settings[0]
                rows.append([true_yield(design, setting, SCATTER), design.formulas(*setting)["cost"], setting])
        yields, costs, settings = zip(*rows, strict=True)
        gap = np.median(costs) / least_cost_at_yield(design, settings[:3], SCATTER) - 1
        runs = RUNS_PER_INPUT * len(design.bounds)
        print_row(design.name, runs, f"{np.median(yields):.3f}", f"{min(yields):.3f}", f"{gap:+.1%}", len(rows))


def _peer(design, X, results):
    """Differential evolution on SMT's kriging, with each limit at the worse end of the 90 % interval."""
    from smt.surrogate_models import KRG

    models = {name: KRG(eval_noise=True, print_global=False, n_start=2) for name in design.outputs}
    for name, model in models.items():
        model.set_training_values(X, results[name].to_numpy())
        with warnings.catch_warnings(action="ignore"):
            model.train()

    def excesses(points):
        rows, sides = np.atleast_2d(points.T), [(1, design.upper_limits), (-1, design.lower_limits)]
        bounds = [(sign, models[name], limit) for sign, limits in sides for name, limit in limits.items()]
        return np.hstack([
            (sign * (model.predict_values(rows) - limit) + 1.64 * np.sqrt(model.predict_variances(rows))) / limit
            for sign, model, limit in bounds
        ]).T  # fmt: skip

    def cost(points):
        return models["cost"].predict_values(np.atleast_2d(points.T)).ravel() if points.size else []

    options = {"vectorized": True, "updating": "deferred", "polish": False, "tol": 1e-4, "rng": 0}
    box, limits = np.transpose([X.min(axis=0), X.max(axis=0)]), NonlinearConstraint(excesses, -np.inf, 0)
    return lambda: differential_evolution(cost, box, constraints=limits, **options)


def _cpu_seconds(work, *arguments, **options):
    times = []
    for _ in range(3):
        start = time.process_time()
        work(*arguments, **options)
        times.append(time.process_time() - start)
    return min(times)


def speed():
    print_header("optimize", "cutwise [s]", "SMT and SciPy [s]", "times as fast")
    for design in [*PLANNED, *HELD_OUT[:2], *STANDARD]:
        inputs, results = solved(design, 0)
        model = cutwise.ResponseModel(n_jobs=1).fit(inputs, results)
        own = _cpu_seconds(model.optimize, minimize="cost", subject_to=design.limits)
        peer = _cpu_seconds(_peer(design, inputs.to_numpy(), results))
        print_row(design.name, f"{own:.3f}", f"{peer:.3f}", f"{peer / own:.1f}")


def main(only=""):
    for part in (failures, tolerances, speed):
        if only in part.__name__:
            part()
