"""What two rounds of three suggested trials gain, on simulated tool lives, beside Optuna's Gaussian process.

Tool life follows the extended Taylor equation with 20% scatter. A test is stopped at the time that a third of the
first twelve trials outlive. The score is the true cost of a part at the chosen setting, over the true least cost.
"""

import warnings
from functools import partial
from itertools import product

import numpy as np
import optuna
import polars as pl
from measuring import print_header, print_row, timed

import cutwise
from cutwise.response.problem import parse_factor_values

SEEDS = range(300, 340)
FIRST_RUNS, ROUNDS, RUNS_IN_A_ROUND, SCATTER = 12, 2, 3, 0.2
EDGE_COSTS = {"cheap": (3, 10), "dear": (15, 40)}  # in minutes of machine time; a dear edge should outlive the tests
FACTORS = ["vc=120:320:5", "f=0.1:0.35:0.01", "ap=1:3:0.1"]
RANGES = {choice.header: choice for choice in map(parse_factor_values, FACTORS)}
COLUMNS = {"inputs": list(RANGES), "outputs": "life"}


class Shop:
    """One simulated pair of tool and workpiece. The k-th trial has the same scatter under every search."""

    def __init__(self, seed, edge_costs):
        random = np.random.default_rng(seed)
        self.exponents = random.uniform([3, 1, 0.4], [5, 2, 1])
        self.middle_life, self.edge_cost = random.uniform(15, 40), random.uniform(*edge_costs)  # both in minutes
        self.scatter = np.exp(SCATTER * random.normal(size=FIRST_RUNS + ROUNDS * RUNS_IN_A_ROUND))
        self.first = cutwise.plan_runs(FACTORS, design="lhs", runs=FIRST_RUNS, seed=seed).table.drop("run").to_numpy()
        self.stop = float(np.quantile(self.life(self.first) * self.scatter[:FIRST_RUNS], 2 / 3))
        self.goal = {"define": f"cost=100/(vc*f*ap)*(1+{self.edge_cost}/life)", "minimize": "cost", "factors": FACTORS}
        grid = np.array(list(product(*(choice.numbers for choice in RANGES.values()))))
        self.least = self.cost(grid, self.life(grid)).min()

    def life(self, settings):
        return self.middle_life * ((settings / [200, 0.2, 2]) ** -self.exponents).prod(axis=1)

    def cost(self, settings, life):
        return 100 / settings.prod(axis=1) * (1 + self.edge_cost / life)

    def measured(self, settings):
        return np.minimum(self.life(settings) * self.scatter[: len(settings)], self.stop)

    def table(self, settings):
        cells = [f"{'>' * (life == self.stop)}{life:.4g}" for life in self.measured(settings).tolist()]
        return pl.DataFrame(settings, list(RANGES), orient="row").with_columns(life=pl.Series(cells))

    def excess(self, setting):
        return self.cost(setting[None], self.life(setting[None]))[0] / self.least - 1

    def by_model(self, settings):
        table = self.table(settings)
        model = cutwise.ResponseModel().fit(table.drop("life"), table["life"])
        return self.excess(model.optimize(**self.goal).best.select(list(RANGES)).to_numpy()[0])

    def by_best_trial(self, settings):
        return self.excess(settings[self.cost(settings, self.measured(settings)).argmin()])


def no_trials(shop, _seed):
    return shop.first


def random_trials(shop, seed):
    plan = cutwise.plan_runs(FACTORS, design="lhs", runs=ROUNDS * RUNS_IN_A_ROUND, seed=seed)
    return np.vstack([shop.first, plan.table.drop("run").to_numpy()])


def suggested_trials(shop, seed):
    settings = shop.first
    for _ in range(ROUNDS):
        suggestion = cutwise.suggest_runs(shop.table(settings), runs=RUNS_IN_A_ROUND, seed=seed, **COLUMNS, **shop.goal)
        settings = np.vstack([settings, suggestion.table.to_numpy()])
    return settings


def optuna_trials(shop, seed):
    """Optuna gets the log of the cost, which suits it better, and the time of a stopped test as its life."""
    space = {name: optuna.distributions.FloatDistribution(*own.span, step=own.step) for name, own in RANGES.items()}
    study, settings = optuna.create_study(sampler=optuna.samplers.GPSampler(seed=seed)), shop.first
    for setting, loss in zip(settings.tolist(), np.log(shop.cost(settings, shop.measured(settings))), strict=True):
        params = dict(zip(space, setting, strict=True))
        study.add_trial(optuna.trial.create_trial(params=params, distributions=space, value=loss))
    for _ in range(ROUNDS):
        trials = [study.ask(space) for _ in range(RUNS_IN_A_ROUND)]
        settings = np.vstack([settings, [[round(trial.params[name], 9) for name in space] for trial in trials]])
        for trial, cost in zip(trials, shop.cost(settings, shop.measured(settings))[-len(trials) :], strict=True):
            study.tell(trial, np.log(cost))
    return settings


SEARCHES = {
    "none": no_trials,
    "a Latin hypercube": random_trials,
    "doe suggest": suggested_trials,
    "Optuna's Gaussian process": optuna_trials,
}


def main():
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
    print_header("edge", "six further trials", "model's optimum: mean", "worst", "best trial: mean", "s a round")
    for (edge, costs), (name, search) in product(EDGE_COSTS.items(), SEARCHES.items()):
        shops = [Shop(seed, costs) for seed in SEEDS]
        seconds, tried = zip(*(timed(partial(search, *own)) for own in zip(shops, SEEDS, strict=True)), strict=True)
        by_model, by_trial = (list(map(score, shops, tried)) for score in (Shop.by_model, Shop.by_best_trial))
        excesses = (f"{excess:.2%}" for excess in (np.mean(by_model), max(by_model), np.mean(by_trial)))
        print_row(f"{edge} (simulated)", name, *excesses, f"{np.median(seconds) / ROUNDS:.2f}")
