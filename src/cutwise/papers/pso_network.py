"""`cutwise paper forces`: one neural network for cutting forces, trained in three ways and tested on a fixed split.

References
----------
Cica and Kramar's study of cutting forces in turning Inconel 718 with high-pressure coolant.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from cutwise.errors import CutwiseError
from cutwise.io.columns import category_keys, require_column
from cutwise.learn.network import train_network
from cutwise.report.blocks import Figure, Section, Summary, Table, counted
from cutwise.report.plots import axis, series_plot, with_error_bars
from cutwise.response.methods import FEWEST_SETTINGS, FitOptions, fit_surface
from cutwise.response.trials import Cells, Trials, fit_encoding, parse_trials
from cutwise.runtime.parallel import parallel_map
from cutwise.units import base_name

_TRAINERS = {"backprop": "back-propagation", "ga": "genetic algorithm", "pso": "particle swarm"}
_NAMES = _TRAINERS | {"auto": "cutwise's default", "linear": "straight line", "mean": "training mean"}
_INTRODUCTION = (
    "This page repeats Cica and Kramar's study of cutting forces in turning Inconel 718 with high-pressure coolant. "
    "One small neural network is trained in three ways, and then predicts trials that it has not seen."
)
_PARAMETERS = (
    "The paper gives one logistic hidden layer, data scaled to [-1, 1], and a swarm with 250 particles, 350 "
    "generations and acceleration coefficients of 0.8 and 1.6. It does not give the number of hidden units (6 here), "
    "the limits on weights and velocities, or the parameters of the other two trainers. We chose these without looking "
    "at the test rows. The priors of cutwise's default were chosen on several tables, including all the Inconel rows."
)


@dataclass(frozen=True)
class TrainTestSplit:
    """Trials, divided into training rows and test rows."""

    trials: Trials
    is_test: np.ndarray

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        return self.trials.settings, self.trials.values, self.is_test


@dataclass(frozen=True)
class PublishedErrors:
    """The test errors that the paper reports, in %."""

    credit: str
    errors: Mapping[str, Sequence[float]]  # by trainer, for each output


@dataclass(frozen=True)
class TrainerErrors:
    """Mean absolute percentage errors on the test rows, in %. The statistics are taken over the seeds."""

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
    errors: list[TrainerErrors]


def split_trials(cells: Cells, *, inputs: Sequence[str], outputs: Sequence[str]) -> TrainTestSplit:
    """Divide the trials by the table's column `set`."""
    fix = "Add a column 'set' that says 'train' or 'test' in each row."
    header = require_column(cells.table.columns, "set", source=cells.source, fix=fix)
    trials = parse_trials(cells, inputs=inputs, outputs=outputs)
    kept = cells.keep(np.isin(cells.rows, trials.rows))
    parts = category_keys(kept.table[header]).fill_null("").to_numpy()
    for row in np.flatnonzero(~np.isin(parts, ["train", "test"]))[:1]:
        raise CutwiseError(f"{kept.place(row, header)}: '{parts[row][:40]}' is not 'train' or 'test'. Correct it.")
    for row, output in np.argwhere(~(np.abs(trials.values) > 0))[:1]:
        place = kept.place(row, trials.outputs[output])
        raise CutwiseError(f"{place}: the value is 0 or missing, so it has no percentage error. Remove the row.")
    if len(np.unique(trials.settings[parts == "train"], axis=0)) < FEWEST_SETTINGS or "test" not in parts:
        raise CutwiseError(f"{cells.source}: mark at least {FEWEST_SETTINGS} settings as 'train' and one as 'test'.")
    return TrainTestSplit(trials, parts == "test")


def compare_trainers(
    split: TrainTestSplit, published: PublishedErrors | None, *, seeds: Sequence[int], jobs: int | None
) -> TrainerComparison:
    """Train with each trainer and each seed, and compare the test errors with those of simpler models."""
    trials, is_test = split.trials, split.is_test
    training, testing = trials.settings[~is_test], trials.settings[is_test]
    encoding = fit_encoding(trials.factors, training)

    def test_error(run: tuple[str, int, int]) -> float:
        method, output, seed = run
        known, measured = trials.values[~is_test, output], trials.values[is_test, output]
        if method in _TRAINERS:
            predicted = train_network(encoding(training), known, method, seed=seed)[0](encoding(testing))
        elif method == "mean":
            predicted = known.mean()
        else:
            predicted = fit_surface(FitOptions(method, seed=seed), trials.factors, training, known)(testing)[0]
        return float(100 * np.mean(np.abs(predicted / measured - 1)))

    pairs = list(product(_NAMES, range(len(trials.outputs))))
    runs = [(method, output, seed) for method, output in pairs for seed in seeds]
    results, errors = np.reshape(parallel_map("Training", test_error, runs, jobs=jobs), (len(pairs), -1)), []
    for (method, output), by_seed in zip(pairs, results, strict=True):
        least, low, median, high, most = np.percentile(by_seed, [0, 25, 50, 75, 100]).tolist()
        reported = published.errors[method][output] if published and method in _TRAINERS else None
        errors.append(TrainerErrors(method, trials.output_names[output], median, (low, high), (least, most), reported))
    credit = published.credit if published else None
    return TrainerComparison(trials.source, credit, len(training), len(testing), len(seeds), errors)


def trainer_summary(comparison: TrainerComparison) -> Summary:
    rows: list[dict[str, object]] = []
    for method, name in _NAMES.items():
        errors = _of_method(comparison, method)
        rows.append({"method": name} | {_header(each): _with_range(each) for each in errors})
        if errors[0].published:
            rows.append({"method": "  published"} | {_header(each): each.published for each in errors})
    swarm, line, mean = (np.mean([e.median for e in _of_method(comparison, key)]) for key in ("pso", "linear", "mean"))
    published = [each.published for each in _of_method(comparison, "pso") if each.published]
    conclusion = (
        f"On the {comparison.test_rows} test rows, the network trained by particle swarm has a mean absolute error of "
        f"{swarm:.1f}% (the median of {counted(comparison.seeds, 'seed')}"
        f"{f'; the paper reports {np.mean(published):.1f}%' if published else ''}). "
        f"The error is {line:.1f}% for a straight line, and {mean:.1f}% for always predicting the training mean."
    )
    text = (
        f"Mean absolute percentage error after training on {comparison.training_rows} rows: the median over the seeds, "
        "with the best and worst seed in brackets. With few test rows, the error depends strongly on the seed."
    )
    parameters = Section("Parameters", f"{_PARAMETERS} {comparison.credit or ''}".strip())
    sections = [Section("Each trainer", text, [Table.from_records(rows)]), parameters]
    return Summary(f"Networks for {comparison.table}", conclusion, bool(swarm < line), False, sections, _INTRODUCTION)


def trainer_page(comparison: TrainerComparison) -> Summary:
    by_output = zip(*(_of_method(comparison, method) for method in _NAMES), strict=True)
    return trainer_summary(comparison).after(Section("Errors over the seeds", figures=[*map(_plot, by_output)]))


def _of_method(comparison: TrainerComparison, method: str) -> list[TrainerErrors]:
    return [errors for errors in comparison.errors if errors.method == method]


def _header(errors: TrainerErrors) -> str:
    return f"error in {base_name(errors.output)} [%]"


def _with_range(errors: TrainerErrors) -> str:
    least, most = errors.range
    return f"{errors.median:.1f}" + (f" ({least:.1f} to {most:.1f})" if least < most else "")


def _plot(errors: Sequence[TrainerErrors]) -> Figure:
    """The errors of every method for one output."""
    places = np.arange(len(errors), dtype=np.float64)
    series = {"median, best and worst seed": (places, np.array([each.median for each in errors]))}
    if errors[0].published:
        series["published"] = places + 0.15, np.array([each.published for each in errors], np.float64)
    axes = axis("", names=list(_NAMES.values())), axis(_header(errors[0]), rangemode="tozero")
    figure = series_plot(series, *axes, mode="markers", size=9)
    return with_error_bars(figure, *np.array([each.range for each in errors]).T)
