"""The wear paper's comparison of ways to choose an SVM's C and sigma, on any study, with its report.

The paper is "Tool condition monitoring system based on support vector machine and differential evolution
optimization". docs/methods.md says where cutwise differs from it.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cutwise.learn.estimators import classification_folds
from cutwise.learn.validation import Fold, held_out_predictions, leave_groups_out
from cutwise.report.blocks import Section, Summary, Table, percent
from cutwise.report.plots import bar_plot
from cutwise.report.wear_pages import ACCURACY_AXIS
from cutwise.search.grid import GridSearch
from cutwise.wear.classifier import EVOLUTION, gamma_of, paper_classifier, train
from cutwise.wear.cut import evenly
from cutwise.wear.measured import PAPER_ROWS, MeasuredCuts

EMPIRICAL, EVOLVED = "empirical rule", "differential evolution"
_INTRODUCTION = (
    'This page repeats the comparison in "Tool condition monitoring system based on support vector machine and '
    'differential evolution optimization" (doi:10.1177/0954405415619871). A support vector machine sorts cuts into '
    "states of wear, and each method chooses its two parameters in another way."
)
_SEARCHES = {
    EMPIRICAL: EVOLUTION,
    **{f"grid {side} x {side}": GridSearch(points=side) for side in (20, 25, 28, 30)},
    EVOLVED: EVOLUTION,
}
# The paper's text gives only the range over its four grids.
_PUBLISHED = {EMPIRICAL: ((0.485,), ()), EVOLVED: ((0.9992,), (87.0,))}
_PUBLISHED_GRIDS = ((0.9658, 0.9783), (446.0, 1128.0))


@dataclass(frozen=True)
class MethodResult:
    method: str
    random_accuracy: float
    held_out_accuracy: float | None  # None with one tool
    seconds: float  # for the four random folds
    published_accuracy: tuple[float, ...]  # a value, or a range
    published_seconds: tuple[float, ...]


@dataclass(frozen=True)
class Comparison:
    study_name: str
    is_simulated: bool
    tools: int
    rows: int
    baseline_accuracy: float
    methods: tuple[MethodResult, ...]

    def conclusion(self) -> str:
        evolved = self.methods[-1]
        random = (
            "With the paper's random split, the SVM tuned by differential evolution has an accuracy of "
            f"{evolved.random_accuracy:.0%}."
        )
        held_out = (
            "The study has one tool, so nothing shows how it does on another."
            if evolved.held_out_accuracy is None
            else f"On held-out tools, which is the case of your next tool, it has {evolved.held_out_accuracy:.0%}."
        )
        return f"{random} {held_out} Always predicting the most common state gives {self.baseline_accuracy:.0%}."


def compare_methods(measured: MeasuredCuts, *, seed: int, jobs: int | None) -> Comparison:
    """Each method tunes afresh in every fold, on 400 samples spread over the study, and is scored per sample."""
    rows, cuts = measured.training_rows(np.arange(len(measured.cuts)), None)
    chosen = np.random.default_rng(seed).permutation(evenly(PAPER_ROWS, len(rows)))
    rows, cuts = rows[chosen], cuts[chosen]
    states, tools = measured.labels.states[cuts], measured.tools[cuts]

    def accuracy(method: str, folds: Sequence[Fold], *, by_tool: bool) -> float:
        def fit_and_predict(training: np.ndarray, testing: np.ndarray) -> list[int]:
            classifier = paper_classifier(seed=seed, jobs=jobs).set_params(search=_SEARCHES[method])
            if method == EMPIRICAL:  # C = y_max * l with states numbered from 1, and sigma = 0.2 of the range
                classifier.set_params(C=float((states[training].max() + 1) * len(training)), gamma=gamma_of(0.2**2))
            trained = train(classifier, measured, rows[training], cuts[training], by_tool=by_tool)
            return trained.classify(rows[testing]).tolist()

        label = f"{method}, {'tools held out' if by_tool else 'random split'}"
        return float(np.mean(held_out_predictions(label, folds, fit_and_predict) == states))

    random_folds, results = classification_folds(4, rows, states, None), []
    # Load the compiled solver now, so that the first method is not charged for it.
    paper_classifier(seed=seed, jobs=1).set_params(C=1, gamma=1).fit(np.eye(2), [0, 1]).predict(np.eye(2))
    for method in _SEARCHES:
        start = time.perf_counter()
        random = accuracy(method, random_folds, by_tool=False)
        seconds = time.perf_counter() - start
        held_out = accuracy(method, leave_groups_out(tools), by_tool=True) if np.ptp(tools) else None
        results.append(MethodResult(method, random, held_out, seconds, *_PUBLISHED.get(method, _PUBLISHED_GRIDS)))
    baseline, study = float(np.bincount(states).max() / len(states)), measured.study
    name, tool_count = Path(study.source).name, len(np.unique(tools))
    return Comparison(name, study.is_simulated, tool_count, len(rows), baseline, tuple(results))


def comparison_summary(comparison: Comparison) -> Summary:
    rows = [
        {
            "method": result.method,
            "accuracy, random split": percent(result.random_accuracy, 1),
            "accuracy, held-out tools": percent(result.held_out_accuracy, 1),
            "time [s]": f"{result.seconds:.2f}",
            "published": " to ".join(f"{100 * share:g}" for share in result.published_accuracy) + "%",
            "published time [s]": " to ".join(f"{seconds:g}" for seconds in result.published_seconds) or "-",
        }
        for result in comparison.methods
    ]
    baseline = percent(comparison.baseline_accuracy, 1)
    last_row = "most common state", baseline, baseline if comparison.tools > 1 else "-", "-", "-", "-"
    rows.append(dict(zip(rows[0], last_row, strict=True)))
    text = (
        f"There are {comparison.rows} samples from {comparison.tools} tools. The times are for the four random folds. "
        "The published accuracy comes from a random split of the paper's own data, which is not public. "
        "For its four grids, the paper gives only a range."
    )
    title = f"The wear paper's methods on {comparison.study_name}"
    section = Section("Compared with the paper", text, [Table.from_records(rows)])
    return Summary(title, comparison.conclusion(), True, comparison.is_simulated, [section], _INTRODUCTION)


def comparison_page(comparison: Comparison) -> Summary:
    methods, baseline = comparison.methods, comparison.baseline_accuracy
    bars = {"random split": [result.random_accuracy for result in methods] + [baseline]}
    if comparison.tools > 1:
        bars["held-out tools"] = [result.held_out_accuracy or 0.0 for result in methods] + [baseline]
    figure = bar_plot([result.method for result in methods] + ["most common state"], bars, ACCURACY_AXIS)
    text = "A random split trains and tests on the same tools, so the model may learn the tools and not their wear."
    return comparison_summary(comparison).after(Section("Accuracy", text, figures=[figure]))
