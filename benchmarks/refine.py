"""How many solver runs `refine_design` and Optuna's Gaussian process need for an optimum, or for a Pareto set."""

import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import numpy as np
import polars as pl
from design_structures import DEVELOPED_ON, FULLY_STRESSED, HELD_OUT, TEN_BAR, TWO_GOALS_HELD_OUT
from measuring import print_header, print_row
from pymoo.indicators.hv import HV

import cutwise

SEEDS = range(10, 20)
FIRST_RUNS = 10  # as many as Optuna draws at random
FEWEST_RUNS = 5
SOLVER_SECONDS, SCATTER = 4, 0.02
MOST_RUNS = {"three-bar truss": 50, "speed reducer": 50, "cantilever of 6 steps": 100}
MOST_RUNS |= dict.fromkeys(["25-bar tower", "cantilever of 5 steps", "ten-bar truss"], 90)
_fronts = {}


class ReachedError(BaseException):
    """Ends a search from inside its solver. An ordinary exception would only fail that run."""


class Watched:
    """A solver that counts its runs, and ends the search once they reach the target."""

    def __init__(self, design, seconds=0, seed=0):
        self.design, self.seconds, self.runs, self.found = design, seconds, 0, []
        self.is_reached, self.reached_at, self.random = target_of(design), np.inf, np.random.default_rng(seed)

    def __call__(self, setting):
        time.sleep(self.seconds * self.random.uniform(0.7, 1.3))
        results = self.design.solve(setting)
        self.runs += 1
        if results and self.design.is_feasible(results):
            self.found.append([results[goal] for goal in self.design.goals])
            if self.is_reached(np.array(self.found)):
                self.reached_at = min(self.reached_at, time.perf_counter())
                raise ReachedError
        return results


def target_of(design):
    """Within 1% of the least cost, or 98% of the true front's hypervolume up to 10% beyond its worst values."""
    if design.name not in _fronts:
        _fronts[design.name] = design.optimum() if len(design.goals) == 1 else true_front(design)
    best = _fronts[design.name]
    if len(design.goals) == 1:
        return lambda found: found.min() <= 1.01 * best
    volume = HV(ref_point=best.max(axis=0) + 0.1 * np.ptp(best, axis=0))
    return lambda found: volume(found) >= 0.98 * volume(best)


def true_front(design):
    """NSGA-II with 500 designs and 150 generations, on the formulas themselves."""
    from pymoo.algorithms.moo.nsga2 import NSGA2
    from pymoo.core.problem import ElementwiseProblem
    from pymoo.optimize import minimize

    class Problem(ElementwiseProblem):
        def _evaluate(self, x, out):
            results = design.formulas(*x)
            out["F"] = [results.get(goal, 1e9) for goal in design.goals]
            out["G"] = max(design.excesses(results), default=0) if results else 1e9

    low, high = np.array(list(design.bounds.values()), float).T
    problem = Problem(n_var=len(low), n_obj=len(design.goals), n_ieq_constr=1, xl=low, xu=high)
    return minimize(problem, NSGA2(500), ("n_gen", 150), seed=0).F


def with_cutwise(design, solver, seed, most, jobs=1, first=None, **options):
    first = first or (FEWEST_RUNS if len(design.bounds) < FEWEST_RUNS else FIRST_RUNS)  # as the manual advises
    plan = cutwise.plan_runs(design.factors, design="lhs", runs=first, seed=seed).table
    results = cutwise.run_plan(plan, solver, outputs=design.outputs, jobs=jobs).table
    if len(design.goals) > 1 and isinstance(solver, Watched):
        solver.found.clear()  # the Pareto set has only further runs
    aim = {"minimize": design.goals, "subject_to": design.limits, "factors": design.factors, "outputs": design.outputs}
    return cutwise.refine_design(results, solver, budget=most - first, seed=seed, jobs=jobs, **aim, **options)


def optuna_study(design, seed):
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
    sampler = optuna.samplers.GPSampler(seed=seed, deterministic_objective=True)
    return optuna.create_study(sampler=sampler, directions=["minimize"] * len(design.goals))


def optuna_run(design, study, solver):
    from optuna.trial import TrialState

    trial = study.ask()
    if results := solver({key: trial.suggest_float(key, *ends) for key, ends in design.bounds.items()}):
        for k, excess in enumerate(design.excesses(results)):
            trial.set_constraint(str(k), excess)
        study.tell(trial, [results[goal] for goal in design.goals])
    else:
        study.tell(trial, state=TrialState.FAIL)


def with_optuna(design, solver, seed, most):
    study = optuna_study(design, seed)
    for _ in range(most):
        optuna_run(design, study, solver)


def seconds_to_choose(design, seed, most):
    """The mean CPU time of cutwise and of Optuna to choose a run, both after the same runs of cutwise's search.

    Optuna is timed at every fifth length. It first chooses a run from one run less, so that its fit starts warm too.
    """
    settings, times = [], []

    def solver(setting):
        settings.append({key: setting[key] for key in design.bounds})
        times.append(time.process_time())
        return design.solve(setting)

    with_cutwise(design, solver, seed, most + 1, first=FIRST_RUNS)
    study, own, peer = optuna_study(design, seed), np.diff(times)[FIRST_RUNS:-1], []
    for count, setting in enumerate(settings[: FIRST_RUNS + len(own)], 1):
        study.enqueue_trial(setting)
        optuna_run(design, study, design.solve)
        if count > FIRST_RUNS and count % 5 in (2, 3):
            start = time.process_time()
            optuna_run(design, study, lambda _: None)  # a failed run is left out of its models
            peer += [time.process_time() - start] * (count % 5 == 3)
    return own[: 5 * len(peer)].mean(), np.mean(peer)


def runs_needed(search, design, seed, most, **options):
    """The runs up to the target, which are infinite if it was not reached."""
    solver = Watched(design)
    try:
        search(design, solver, seed, most, **options)
    except ReachedError:
        return solver.runs
    return np.inf


def true_yield(design, setting, share, count=20_000):
    """By Monte Carlo on the formulas. Each input has a standard deviation of `share` of its value."""
    parts = np.array(setting) * (1 + share * np.random.default_rng(1).normal(size=(count, len(setting))))
    return np.mean([design.is_feasible(design.formulas(*part)) for part in parts.tolist()])


def least_cost_at_yield(design, starts, share, wanted=0.99):
    """SLSQP on the quantile of the worst violation in 2,048 fixed parts, smoothed over its neighbours."""
    from scipy.optimize import minimize
    from scipy.stats import qmc

    factors = 1 + share * qmc.MultivariateNormalQMC(np.zeros(len(design.bounds)), rng=0).random(2048)
    rank, (low, high) = round(wanted * len(factors)), np.array(list(design.bounds.values()), float).T

    def room(logs):
        worst = [max(design.excesses(design.formulas(*part))) for part in (np.exp(logs) * factors).tolist()]
        return -np.sort(worst)[rank - 8 : rank + 7].mean()

    def cost(logs):
        return np.log(design.formulas(*np.exp(logs))["cost"])

    options = {"bounds": np.log([low, high]).T, "constraints": {"type": "ineq", "fun": room}, "method": "SLSQP"}
    found = [
        minimize(cost, np.log(start), options={"eps": 1e-3, "maxiter": 30, "ftol": 1e-5}, **options) for start in starts
    ]
    return min(np.exp(own.fun) for own in found if room(own.x) > -2e-3)


def runs(searches=(with_cutwise, with_optuna)):
    print_header("problem", "factors", "search", "median runs", "seeds that got there")
    for design in (*HELD_OUT, *TWO_GOALS_HELD_OUT, *DEVELOPED_ON):
        most = MOST_RUNS.get(design.name, 70 if len(design.goals) > 1 else 60)
        for search in searches:
            needed = [runs_needed(search, design, seed, most) for seed in SEEDS]
            median, name = (
                f"{np.median(needed):g}".replace("inf", f"over {most}"),
                search.__name__.removeprefix("with_"),
            )
            print_row(design.name, len(design.bounds), name, median, np.isfinite(needed).sum())


def choosing(seeds=SEEDS[:3]):
    print_header("problem", "runs", "cutwise [ms]", "Optuna [ms]", "times as fast")
    seconds_to_choose(HELD_OUT[1], 0, 30)  # loads the compiled code
    for design in (*HELD_OUT, *TWO_GOALS_HELD_OUT):
        most = FIRST_RUNS + 5 * max(len(design.bounds), 3)
        own, peer = 1e3 * np.mean([seconds_to_choose(design, seed, most) for seed in seeds], axis=0)
        print_row(design.name, most, f"{own:.0f}", f"{peer:.0f}", f"{peer / own:.1f}")


def fully_stressed():
    print_header("problem", "above the least weight after 100 runs: median", "highest")
    for design in FULLY_STRESSED:
        gaps = [with_cutwise(design, design.solve, seed, 100).best["cost"][0] / design.optimum() - 1 for seed in SEEDS]
        print_row(design.name, f"{np.median(gaps):.1%}", f"{max(gaps):.1%}")


def first_plans():
    print_header("runs in the first plan of the ten-bar truss", "median runs to 1%")
    for first in (10, 50):
        print_row(first, np.median([runs_needed(with_cutwise, TEN_BAR, seed, 130, first=first) for seed in SEEDS]))


def jobs():
    """The time from the start of the plan to a design within 1%. The seeds run side by side, as they mostly wait."""

    def seconds(design, count, seed):
        solver, start = Watched(design, SOLVER_SECONDS, seed), time.perf_counter()
        with suppress(ReachedError):
            with_cutwise(design, solver, seed, 100, count)
        return solver.reached_at - start, solver.runs

    print_header("problem", "one job [s]", "runs", "four jobs [s]", "runs", "ratio of the times")
    with ThreadPoolExecutor(len(SEEDS)) as pool:
        for design in HELD_OUT[1], HELD_OUT[3]:
            one, four = (np.median(list(pool.map(partial(seconds, design, count), SEEDS)), axis=0) for count in (1, 4))
            print_row(design.name, *(f"{value:.0f}" for value in (*one, *four)), f"{four[0] / one[0]:.2f}")


def yields():
    print_header("problem", "runs", "true yield: median", "lowest", "above the least cost: median", "highest")
    for design, most in (HELD_OUT[0], 25), (HELD_OUT[1], 35):
        tolerances = [f"{name}={SCATTER:%}" for name in design.bounds]
        best = pl.concat(with_cutwise(design, design.solve, seed, most, tolerances=tolerances).best for seed in SEEDS)
        settings = best.sort("cost").select(list(design.bounds)).rows()
        shares = [true_yield(design, setting, SCATTER) for setting in settings]
        gaps = best["cost"].to_numpy() / least_cost_at_yield(design, settings[:2], SCATTER) - 1
        assert len(settings) == len(SEEDS)
        cells = f"{np.median(shares):.3f}", f"{min(shares):.3f}", f"{np.median(gaps):+.2%}", f"{max(gaps):+.2%}"
        print_row(design.name, most, *cells)


def main(only=None):
    for part in (runs, choosing, fully_stressed, first_plans, jobs, yields):
        if only in (None, part.__name__):
            part()
