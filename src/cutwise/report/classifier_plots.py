"""The plots of the wear classifier and of the paper's comparison."""

import numpy as np
import polars as pl

from cutwise.report.blocks import Section
from cutwise.report.plots import axis, bar_plot, confusion_plot, search_plot
from cutwise.wear.classifier.comparison_figures import Comparison
from cutwise.wear.classifier.figures import Validation


def comparison_section(comparison: Comparison) -> Section:
    methods, baseline = comparison.methods, comparison.baseline_accuracy
    bars = {"random split": [result.random_accuracy for result in methods] + [baseline]}
    if comparison.tools > 1:
        bars["tools held out"] = [result.held_out_accuracy or 0.0 for result in methods] + [baseline]
    figure = bar_plot([result.method for result in methods] + ["commonest state"], bars, _accuracy_axis())
    text = "A random split puts samples of one tool on both sides, so the model may learn the tool, not the wear."
    return Section("Accuracy", text, figures=[figure])


def _accuracy_axis() -> dict[str, object]:
    return axis("right state", range=[0, 1], tickformat=".0%")


def held_out_section(validation: Validation, states: tuple[str, ...]) -> Section:
    bars = {
        "model": [tool.accuracy for tool in validation.tools],
        f"always '{validation.commonest_state}'": [tool.baseline_accuracy for tool in validation.tools],
    }
    figures = [
        confusion_plot(validation.confusion, states),
        bar_plot([tool.tool for tool in validation.tools], bars, _accuracy_axis()),
    ]
    text = (
        "Each cut was judged by a model that was scaled, tuned and trained without its tool. In the confusion matrix, "
        "cuts above the diagonal were more worn than the model said."
    )
    return Section("On tools held out", text, figures=figures)


def search_section(history: pl.DataFrame) -> Section:
    scores = np.where(history["dropped"], np.nan, 1 - history["loss"].to_numpy())
    path = np.flatnonzero(np.diff(np.fmax.accumulate(scores), prepend=-1) > 0)
    figure = search_plot(history["C"].to_numpy(), (2 * history["gamma"].to_numpy()) ** -0.5, scores, path, "C", "sigma")
    text = (
        f"The {len(history)} candidates that differential evolution tried for the final model. The score is "
        "the accuracy in the search's own folds: it chose the model, so it is not a validation figure."
    )
    return Section("The search for C and sigma", text, figures=[figure])
