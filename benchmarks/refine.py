"""How many solver runs `refine_design` and Optuna's Gaussian process need for an optimum, or for a Pareto set."""

import time
import warnings

import numpy as np
from pymoo.indicators.hv import HV

import cutwise

SEEDS = range(10, 20)
FIRST_RUNS = 10  # as many as Optuna draws at random
_fronts = {}


class ReachedError(BaseException):
    """Ends a search from inside its solver. An ordinary exception would only fail that run."""


class Watched:
    """A solver that counts its runs, and ends the search once they reach the target."""

    def __init__(self, design, seconds=0):
        self.design, self.seconds, self.runs, self.found = design, seconds, 0, []
        self.is_reached = target_of(design)

    def __call__(self, setting):
        time.sleep(self.seconds)
        results = self.design.solve(setting)
        self.runs += 1
        if results and self.design.is_feasible(results):
            self.found.append([results[goal] for goal in self.design.goals])
            if self.is_reached(np.array(self.found)):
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


def with_cutwise(design, solver, seed, most, jobs=1, **options):
    plan = cutwise.plan_runs(design.factors, design="lhs", runs=FIRST_RUNS, seed=seed).table
    results = cutwise.run_plan(plan, solver, outputs=design.outputs, jobs=jobs).table
    aim = {"minimize": design.goals, "subject_to": design.limits, "factors": design.factors, "outputs": design.outputs}
    return cutwise.refine_design(results, solver, budget=most - FIRST_RUNS, seed=seed, jobs=jobs, **aim, **options)


def with_optuna(design, solver, seed, most):
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
    sampler = optuna.samplers.GPSampler(seed=seed, deterministic_objective=True)
    study = optuna.create_study(sampler=sampler, directions=["minimize"] * len(design.goals))
    for _ in range(most):
        trial = study.ask()
        if results := solver({key: trial.suggest_float(key, *ends) for key, ends in design.bounds.items()}):
            for k, excess in enumerate(design.excesses(results)):
                trial.set_constraint(str(k), excess)
            study.tell(trial, [results[goal] for goal in design.goals])
        else:
            study.tell(trial, state=optuna.trial.TrialState.FAIL)


def runs_needed(search, design, seed, most, **options):
    """The runs up to the target, which are infinite if it was not reached, and the CPU seconds for each chosen run."""
    solver, start, needed = Watched(design), time.process_time(), np.inf
    try:
        search(design, solver, seed, most, **options)
    except ReachedError:
        needed = solver.runs
    return needed, (time.process_time() - start) / max(solver.runs - FIRST_RUNS, 1)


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
    return min(np.exp(own.fun) for own in found if room(own.x) > -1e-3)
