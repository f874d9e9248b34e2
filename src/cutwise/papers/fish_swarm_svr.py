"""`cutwise paper bed`: an SVR tuned by a fish swarm as a surrogate for solver runs, tested on a few random designs.

References
----------
Meng, Su, Lu, Zhang, Chen and Chen, Application of AF-SVM based on the structure of the machine.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from cutwise.io.columns import find_column, require_column
from cutwise.learn.svm.tuning import TuningOptions, fit_svr
from cutwise.papers.pso_network import TrainTestSplit
from cutwise.report.blocks import Figure, Section, Summary, Table
from cutwise.report.plots import axis, bar_plot
from cutwise.report.response import rounded
from cutwise.response.methods import FitOptions, check_needs, fit_surface
from cutwise.response.problem import settings_table
from cutwise.response.trials import Cells, fit_encoding
from cutwise.search.protocol import Batch, Proposals
from cutwise.search.swarms import FishSwarm
from cutwise.units import base_name

TEST_DESIGNS = 5
SURROGATES = {"paper": "fish-swarm SVR", "auto": "cutwise's default", "constant": "training mean"}
_PAPER_RANGE = (1e-4, 10.0)  # of C and gamma, for which the paper gives (0, 10]
PAPER = 'Meng and others, "Application of AF-SVM based on the structure of the machine"'
_INTRODUCTION = (
    f"This page repeats the test of {PAPER}. A support vector regression (SVR), tuned by a fish swarm, learns from "
    "a few solver runs, and then predicts designs that it has not seen. It stands beside cutwise's default model."
)
_PARAMETERS = (
    "The paper gives 5 fish, 50 generations, and C and gamma up to 10. It does not give the scaling or epsilon, so the "
    "data is scaled to [0, 1], and epsilon is tuned with C and gamma by cross-validation. The paper's bed and its "
    "solver runs are not available, so its error is shown for comparison and cannot be reproduced."
)


@dataclass(frozen=True)
class SurrogateErrors:
    """One surrogate's predictions of one output at the test designs, and its largest error in %."""

    method: str
    output: str
    predicted: list[float]
    worst_percent: float
    fit_seconds: float
    predict_seconds: float  # for one design


@dataclass(frozen=True)
class SurrogateComparison:
    table: str
    training_rows: int
    designs: list[dict[str, float | str]]  # the inputs of the test designs
    solved: dict[str, list[float]]  # the solver's results for them, by output
    errors: list[SurrogateErrors]
    published_worst_percent: float = 3.605
    solver_seconds: float | None = None  # for one design, if cutwise ran the solver


class _LinearScaleSwarm:
    """A fish swarm that searches C and gamma on a linear scale, as the paper does. SVR tuning uses a log scale."""

    def propose(self, lower: np.ndarray, upper: np.ndarray, random: "np.random.Generator") -> Proposals:
        low, high = (np.append(10.0 ** ends[:2], ends[2]) for ends in (lower, upper))
        swarm = FishSwarm().propose(low, high, random)
        batch = next(swarm)
        while True:
            losses = yield Batch(np.column_stack([np.log10(batch.points[:, :2]), batch.points[:, 2]]), batch.cutoffs)
            try:
                batch = swarm.send(losses)
            except StopIteration:
                return


def with_test_designs(cells: Cells, inputs: Sequence[str], seed: int) -> Cells:
    """The table with a column `set`. If it has none, the new one marks `TEST_DESIGNS` random settings as tests."""
    if find_column(cells.table.columns, "set", source=cells.source):
        return cells
    columns = [cells.table[require_column(cells.table.columns, name, source=cells.source)] for name in inputs]
    settings = list(zip(*columns, strict=True))
    distinct = list(dict.fromkeys(settings))
    tests = {distinct[k] for k in np.random.default_rng(seed).permutation(len(distinct))[:TEST_DESIGNS]}
    marks = pl.Series("set", ["test" if setting in tests else "train" for setting in settings])
    return Cells(cells.table.hstack([marks]), cells.source, cells.rows)


def compare_surrogates(split: TrainTestSplit, *, seed: int) -> SurrogateComparison:
    """Fit each surrogate to the training rows, and measure its errors on the test rows and its speed."""
    trials, is_test = split.trials, split.is_test
    check_needs("auto", trials)
    training, testing = trials.settings[~is_test], trials.settings[is_test]
    encoding = fit_encoding(trials.factors, training)

    def fit(method: str, known: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        if method == "paper":
            options = TuningOptions(_LinearScaleSwarm(), seed, C=_PAPER_RANGE, gamma=_PAPER_RANGE, scaling="minmax")
            svr = fit_svr(encoding(training), known, options)
            return lambda settings: svr(encoding(settings))
        if method == "auto":
            surface = fit_surface(FitOptions(seed=seed), trials.factors, training, known)
            return lambda settings: surface(settings)[0]
        return lambda settings: np.full(len(settings), known.mean())

    errors = []
    for method in SURROGATES:
        fit(method, trials.values[~is_test, 0])(testing)  # so that loading compiled code is not timed
        for header, values in zip(trials.outputs, trials.values.T, strict=True):
            start = time.perf_counter()
            predictor = fit(method, values[~is_test])
            predicted, fitted = predictor(testing), time.perf_counter()
            predictor(testing[:1])
            seconds = fitted - start, time.perf_counter() - fitted
            worst = 100 * float(np.abs(predicted / values[is_test] - 1).max())
            errors.append(SurrogateErrors(method, header, predicted.tolist(), worst, *seconds))
    solved = dict(zip(trials.outputs, trials.values[is_test].T.tolist(), strict=True))
    designs = settings_table(trials.factors, testing).to_dicts()
    return SurrogateComparison(trials.source, len(training), designs, solved, errors)


def surrogate_summary(comparison: SurrogateComparison) -> Summary:
    first, is_bed = next(iter(comparison.solved)), comparison.solver_seconds is not None
    paper, default, constant = _of_output(comparison, first)
    conclusion = (
        f"On {len(comparison.designs)} test designs, the largest error in {base_name(first)} is "
        f"{rounded(paper.worst_percent)}% for the fish-swarm SVR, {rounded(default.worst_percent)}% for the default "
        f"model, and {rounded(constant.worst_percent)}% for always predicting the training mean. "
        f"The paper reports {comparison.published_worst_percent}% for its own grinder bed."
    )
    if is_bed:
        conclusion += (
            f" A finite-element run takes {rounded(comparison.solver_seconds, 2)} s, "
            f"and a prediction by the SVR takes {rounded(1e3 * paper.predict_seconds, 2)} ms."
        )
    rows = [
        {"model": SURROGATES[result.method]}
        | {
            f"{base_name(each.output)} [%]": rounded(each.worst_percent)
            for each in comparison.errors
            if each.method == result.method
        }
        | {"fit [ms]": rounded(1e3 * result.fit_seconds, 2), "predict [ms]": rounded(1e3 * result.predict_seconds, 2)}
        for result in (paper, default, constant)
    ]
    tests = [
        design | {first: solved} | {SURROGATES[each.method]: each.predicted[k] for each in (paper, default)}
        for k, (design, solved) in enumerate(zip(comparison.designs, comparison.solved[first], strict=True))
    ]
    sections = [
        Section(
            "Each surrogate",
            f"The largest error, as a percentage of each output, after training on {comparison.training_rows} runs.",
            [Table.from_records(rows)],
        ),
        Section(
            "Test designs",
            "The solver's result for each design, and its predictions:",
            [Table.from_records(tests[:50])],
        ),
        Section("Parameters", _PARAMETERS),
    ]
    is_good = paper.worst_percent < constant.worst_percent
    return Summary(f"Surrogates of {comparison.table}", conclusion, is_good, is_bed, sections, _INTRODUCTION)


def surrogate_page(comparison: SurrogateComparison) -> Summary:
    figures = [error_plot(comparison, output) for output in comparison.solved]
    return surrogate_summary(comparison).after(Section("The error at each test design", figures=figures))


def error_plot(comparison: SurrogateComparison, output: str) -> Figure:
    solved, results = np.array(comparison.solved[output]), _of_output(comparison, output)
    bars = {SURROGATES[each.method]: (100 * np.abs(each.predicted / solved - 1)).tolist() for each in results}
    y_axis = axis(f"error in {base_name(output)} [%]", type="log", dtick=1, exponentformat="none")
    return bar_plot([f"design {k + 1}" for k in range(len(solved))], bars, y_axis)


def _of_output(comparison: SurrogateComparison, output: str) -> list[SurrogateErrors]:
    return [each for each in comparison.errors if each.output == output]
