"""The response model against a line, a quadratic, a grid-searched SVR and SMT's kriging."""

import json
import warnings
from collections import defaultdict

import numpy as np
from common import DATA, geometric_mean
from measuring import print_header, print_row, timed
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.svm import SVR

import cutwise

SEEDS = range(3)
_GRID = {"C": [1, 10, 100, 1000], "gamma": [0.01, 0.03, 0.1, 0.3, 1], "epsilon": [0.01, 0.1]}


def tasks():
    """Each output's name, numeric inputs and values."""
    for task in json.loads((DATA / "tables/tasks.json").read_text()):
        table = cutwise.read_table(DATA / "tables" / task["file"])
        inputs = table.select(task["inputs"])
        texts = [column.name for column in inputs if not column.dtype.is_numeric()]
        X = (inputs.to_dummies(texts, drop_first=True) if texts else inputs).to_numpy().astype(float)
        for output in task["outputs"]:
            yield f"{task['file'].removesuffix('.csv')}: {output}", X, table[output].to_numpy().astype(float)


def splits(X, seed):
    """Five folds grouped by setting. With more than 45 settings, four random splits that train on 25 of them."""
    groups, random = np.unique(X, axis=0, return_inverse=True)[1].ravel(), np.random.default_rng(seed)
    count = groups.max() + 1
    if count <= 45:
        return list(GroupKFold(5, shuffle=True, random_state=seed).split(X, groups=groups))
    masks = [np.isin(groups, random.permutation(count)[:25]) for _ in range(4)]
    return [(np.flatnonzero(mask), np.flatnonzero(~mask)) for mask in masks]


def polynomial(degree):
    return lambda X, y: (
        make_pipeline(StandardScaler(), PolynomialFeatures(degree), LinearRegression()).fit(X, y).predict
    )


def grid_svr(X, y):
    groups = np.unique(X, axis=0, return_inverse=True)[1].ravel()
    folds = list(GroupKFold(4).split(X, groups=groups))
    search = GridSearchCV(SVR(), _GRID, cv=folds, scoring="neg_mean_squared_error")
    model = TransformedTargetRegressor(make_pipeline(StandardScaler(), search), transformer=StandardScaler())
    return model.fit(X, y).predict


def smt_kriging(X, y, eval_noise=True):
    from smt.surrogate_models import KRG

    model = KRG(eval_noise=eval_noise, print_global=False)
    model.set_training_values(X, y)
    with warnings.catch_warnings(action="ignore"):  # about repeated settings
        model.train()
    return lambda rows: model.predict_values(rows).ravel()


PEERS = {"line": polynomial(1), "quadratic": polynomial(2), "grid SVR": grid_svr, "SMT": smt_kriging}


def held_out_error(fit, X, y, seed):
    errors = [fit(X[seen], y[seen])(X[new]) - y[new] for seen, new in splits(X, seed)]
    return np.sqrt(np.mean(np.concatenate(errors) ** 2)) / y.std()


def held_out(X, y, seed, method="auto"):
    """The errors of a response method on the test rows, and the coverage of its intervals."""
    errors, inside = [], []
    for seen, new in splits(X, seed):
        model = cutwise.ResponseModel(method, n_jobs=1).fit(X[seen], y[seen])
        low, high = model.predict_interval(X[new])
        errors += list(model.predict(X[new]) - y[new])
        inside += list((low <= y[new]) & (y[new] <= high))
    return np.array(errors), np.mean(inside)


def own_figures(X, y, seed):
    errors, coverage = held_out(X, y, seed)
    return np.sqrt(np.mean(errors**2)) / y.std(), coverage


def accuracy():
    print_header(
        "RMSE over the output's deviation", "cutwise", *PEERS, "the mean", "over SMT", "over the best", "coverage"
    )
    columns = defaultdict(list)
    for name, X, y in tasks():
        own = np.array([own_figures(X, y, seed) for seed in SEEDS])
        rivals = PEERS | {"mean": lambda X, y: lambda rows: y.mean()}
        errors = {peer: geometric_mean(held_out_error(fit, X, y, s) for s in SEEDS) for peer, fit in rivals.items()}
        ours, best = geometric_mean(own[:, 0]), min(errors[peer] for peer in PEERS)
        row = [ours, *errors.values(), ours / errors["SMT"], ours / best, own[:, 1].mean()]
        print_row(name, *(f"{value:.2f}" if value > 0.095 else f"{value:.2g}" for value in row))
        for column, value in enumerate(row):
            columns[column].append(value)
    print_row("geometric mean", *(f"{geometric_mean(values):.3f}" for values in columns.values()))


def best_settings():
    """Five fits, each with its own seed and order of the rows.

    A loss is how much worse one fit predicts another's best setting to be, over the range of the output.
    """
    print_header(
        "five seeds, in %",
        "predictions' deviation over the output's",
        "goal",
        "largest move in a range",
        "largest loss",
    )
    deviations, moves, losses = [], [], []
    for name, X, y in tasks():
        orders = [np.random.default_rng(seed).permutation(len(y)) for seed in range(5)]
        models = [cutwise.ResponseModel(n_jobs=1, random_state=k).fit(X[own], y[own]) for k, own in enumerate(orders)]
        new = np.random.default_rng(0).uniform(X.min(axis=0), X.max(axis=0), (300, X.shape[1]))
        deviations.append(
            100 * np.var([model.predict(new) for model in models], axis=0, ddof=1).mean() ** 0.5 / y.std()
        )
        for goal in ("minimize", "maximize"):
            found = np.vstack([model.optimize(**{goal: "y"}, seed=k).settings for k, model in enumerate(models)])
            moves.append(100 * np.max(np.ptp(found, axis=0) / np.ptp(X, axis=0)))
            losses.append(100 * max(np.ptp(model.predict(found)) for model in models) / np.ptp(y))
            print_row(name, f"{deviations[-1]:.1f}", goal, f"{moves[-1]:.1f}", f"{losses[-1]:.1f}")
    steady = f"{np.sum(np.array(moves) <= 2)} of {len(moves)} within 2"
    print_row("all", f"{geometric_mean(deviations):.1f}", "", steady, f"{max(losses):.1f}")


def speed():
    print_header("fit with intervals, 27 rows of 5 inputs", "cutwise [s]", "SMT [s]", "times as fast")
    name, X, y = next(tasks())
    fits = (
        lambda: cutwise.ResponseModel(n_jobs=1).fit(X, y).predict_interval(X),
        lambda: smt_kriging(X, y)(X),
    )
    own, peer = (np.median([timed(fit)[0] for _ in range(5)]) for fit in fits)
    print_row(name, f"{own:.3f}", f"{peer:.3f}", f"{peer / own:.0f}")


def main():
    accuracy()
    best_settings()
    speed()
