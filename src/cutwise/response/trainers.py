"""The cutting-force paper's comparison: one network, three trainers, and a fixed split."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from cutwise.errors import CutwiseError
from cutwise.io.columns import require_column
from cutwise.io.variables import category_keys
from cutwise.learn.network.training import train_network
from cutwise.response.coding import fit_coding
from cutwise.response.factors import Cells
from cutwise.response.needs import FEWEST_SETTINGS
from cutwise.response.surfaces import Recipe, fit_surface
from cutwise.response.trials import Trials, trials_of
from cutwise.runtime.spreading import spread

TRAINERS = ("backprop", "ga", "pso")


@dataclass(frozen=True)
class Split:
    trials: Trials
    is_test: np.ndarray

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        return self.trials.settings, self.trials.values, self.is_test


@dataclass(frozen=True)
class Published:
    credit: str
    errors: Mapping[str, Sequence[float]]  # by trainer, for each output


@dataclass(frozen=True)
class Errors:
    """Mean absolute percentage errors on the test rows, in %. The quartiles and ends are over the seeds."""

    method: str
    output: str
    median: float
    quartiles: tuple[float, float]
    range: tuple[float, float]
    published: float | None


@dataclass(frozen=True)
class TrainerComparison:
    table: str
    credit: str | None
    training_rows: int
    test_rows: int
    seeds: int
    errors: list[Errors]


def split_trials(cells: Cells, *, inputs: Sequence[str], outputs: Sequence[str]) -> Split:
    fix = "Add one that says 'train' or 'test'."
    header = require_column(cells.table.columns, "set", source=cells.source, fix=fix)
    trials = trials_of(cells, inputs=inputs, outputs=outputs)
    kept = cells.keep(np.isin(cells.rows, trials.rows))
    parts = category_keys(kept.table[header]).fill_null("").to_numpy()
    for row in np.flatnonzero(~np.isin(parts, ["train", "test"]))[:1]:
        raise CutwiseError(f"{kept.place(row, header)}: '{parts[row][:40]}' is not 'train' or 'test'. Correct it.")
    for row, output in np.argwhere(~(np.abs(trials.values) > 0))[:1]:
        raise CutwiseError(
            f"{kept.place(row, trials.outputs[output])}: a percentage error needs a value, not 0 or none."
        )
    if len(np.unique(trials.settings[parts == "train"], axis=0)) < FEWEST_SETTINGS or "test" not in parts:
        raise CutwiseError(f"{cells.source}: mark at least {FEWEST_SETTINGS} settings 'train' and one 'test'.")
    return Split(trials, parts == "test")


def compare_trainers(
    split: Split, published: Published | None, *, seeds: Sequence[int], jobs: int | None
) -> TrainerComparison:
    trials, is_test = split.trials, split.is_test
    seen, new = trials.settings[~is_test], trials.settings[is_test]
    coding = fit_coding(trials.factors, seen)

    def test_error(run: tuple[str, int, int]) -> float:
        method, output, seed = run
        known, measured = trials.values[~is_test, output], trials.values[is_test, output]
        if method in TRAINERS:
            predicted = train_network(coding(seen), known, method, seed=seed)[0](coding(new))
        elif method == "mean":
            predicted = known.mean()
        else:
            predicted = fit_surface(Recipe(method, seed=seed), trials.factors, seen, known)(new)[0]
        return float(100 * np.mean(np.abs(predicted / measured - 1)))

    pairs = list(product((*TRAINERS, "auto", "linear", "mean"), range(len(trials.outputs))))
    runs = [(method, output, seed) for method, output in pairs for seed in seeds]
    results, errors = np.reshape(spread("Training", test_error, runs, jobs=jobs), (len(pairs), -1)), []
    for (method, output), own in zip(pairs, results, strict=True):
        least, low, median, high, most = np.percentile(own, [0, 25, 50, 75, 100]).tolist()
        theirs = published.errors[method][output] if published and method in TRAINERS else None
        errors.append(Errors(method, trials.output_names[output], median, (low, high), (least, most), theirs))
    credit = published.credit if published else None
    return TrainerComparison(trials.source, credit, len(seen), len(new), len(seeds), errors)
