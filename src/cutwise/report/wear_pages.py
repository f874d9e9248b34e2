"""The report pages of the wear commands."""

import warnings

import numpy as np
import polars as pl

from cutwise.io.recordings import Reading
from cutwise.report.blocks import Section, Summary
from cutwise.report.page import render_page
from cutwise.report.plots import axis, bar_plot, confusion_plot, search_plot, series_plot
from cutwise.report.wear_summary import comparison_summary, model_summary
from cutwise.units import join_header
from cutwise.wear.comparison_figures import Comparison
from cutwise.wear.figures import Validation
from cutwise.wear.measured import MeasuredCuts
from cutwise.wear.model import WearModel
from cutwise.wear.sensors import Sensors
from cutwise.wear.states import CHANGE, CONTINUE, INSPECT, UNKNOWN

_ACTION_COLOURS = {CONTINUE: "#0072b2", INSPECT: "#e69f00", CHANGE: "#c0271a", UNKNOWN: "#555555"}
_SHOWN_SAMPLES = 500
_SHOWN_CHANNELS = 8
_SHOWN_FEATURES = 4
_SHOWN_TOOLS = 40


def fit_page(model: WearModel, measured: MeasuredCuts, *more: Section) -> bytes:
    fitted = model.fitted_
    sections = [_held_out(fitted.validation, fitted.states)] if fitted.validation.tools else []
    if isinstance(measured.inputs, Sensors):
        sections.append(_signals(measured, measured.inputs))
    return render_page(model_summary(fitted), *sections, _features(measured), _search(model.history_), *more)


def prediction_page(summary: Summary, predictions: pl.DataFrame, states: tuple[str, ...]) -> bytes:
    figures = []
    for (tool,), cuts in list(predictions.group_by("tool", maintain_order=True))[:_SHOWN_TOOLS]:
        x = cuts["cut"].to_numpy() if cuts["cut"].dtype.is_numeric() else np.arange(1, len(cuts) + 1)
        y = np.array([0 if state is None else states.index(state) + 1 for state in cuts["state"]])
        series = {
            action: (x[cuts["action"].to_numpy() == action], y[cuts["action"].to_numpy() == action])
            for action in _ACTION_COLOURS
        }
        figures.append(
            series_plot(
                series,
                axis(f"cut of {tool}"),
                axis("", names=("no state", *states)),
                mode="markers",
                colours=list(_ACTION_COLOURS.values()),
            )
        )
    text = f"The first {_SHOWN_TOOLS} tools." if predictions["tool"].n_unique() > _SHOWN_TOOLS else ""
    return render_page(summary, Section("State and action after each cut", text, figures=figures))


def comparison_page(comparison: Comparison) -> bytes:
    methods, baseline = comparison.methods, comparison.baseline_accuracy
    bars = {"random split": [result.random_accuracy for result in methods] + [baseline]}
    if comparison.tools > 1:
        bars["tools held out"] = [result.held_out_accuracy or 0.0 for result in methods] + [baseline]
    figure = bar_plot([result.method for result in methods] + ["commonest state"], bars, _accuracy_axis())
    text = "A random split puts samples of one tool on both sides, so the model may learn the tool, not the wear."
    return render_page(comparison_summary(comparison), Section("Accuracy", text, figures=[figure]))


def _accuracy_axis() -> dict[str, object]:
    return axis("right state", range=[0, 1], tickformat=".0%")


def _held_out(validation: Validation, states: tuple[str, ...]) -> Section:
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


def _signals(measured: MeasuredCuts, sensors: Sensors) -> Section:
    wear, study = measured.wear_or_state, measured.study
    cuts = max(
        (np.flatnonzero(measured.tools == tool) for tool in np.unique(measured.tools)),
        key=lambda cuts: np.ptp(wear[cuts]),
    )
    excerpts = {}
    for cut in (int(cuts[wear[cuts].argmin()]), int(cuts[wear[cuts].argmax()])):
        start = measured.evidence[cut].middle
        part = Reading(rate=sensors.rate, start=start, stop=start + _SHOWN_SAMPLES / sensors.rate)
        name = f"cut {study.cuts[cut]}, {measured.labels.names[measured.labels.states[cut]]}"
        with warnings.catch_warnings(action="ignore"), sensors.open(study, cut, part) as stream:
            excerpts[name] = stream.collect().samples
    figures = [
        series_plot(
            {name: (np.arange(len(samples)) / sensors.rate, samples[:, k]) for name, samples in excerpts.items()},
            axis("time [s]"),
            axis(join_header(channel.name, channel.unit)),
            mode="lines",
        )
        for k, channel in enumerate(sensors.channels[:_SHOWN_CHANNELS])
    ]
    return Section(
        "Signals",
        f"As recorded, from the middle of the least and the most worn cut of {study.tools[int(cuts[0])]}.",
        figures=figures,
    )


def _features(measured: MeasuredCuts) -> Section:
    labels, tools = measured.labels, measured.study.tools.unique(maintain_order=True)
    wear_axis = axis("measured flank wear [mm]") if labels.edges else axis("state", names=labels.names)
    figures = [
        series_plot(
            {
                tool: (
                    measured.wear_or_state[measured.tools == k],
                    measured.typical[measured.tools == k, feature],
                )
                for k, tool in enumerate(tools)
            },
            wear_axis,
            axis(measured.inputs.feature_names[feature]),
            mode="markers",
        )
        for feature in np.argsort(-np.abs(measured.wear_correlations()), kind="stable")[:_SHOWN_FEATURES]
    ]
    text = (
        "The features that follow wear most closely within a tool, a point for each cut. Where tools lie on "
        "separate curves, the feature's level does not carry over to a new tool."
    )
    return Section("Features against wear", text, figures=figures)


def _search(history: pl.DataFrame) -> Section:
    scores = np.where(history["dropped"], np.nan, 1 - history["loss"].to_numpy())
    path = np.flatnonzero(np.diff(np.fmax.accumulate(scores), prepend=-1) > 0)
    figure = search_plot(history["C"].to_numpy(), (2 * history["gamma"].to_numpy()) ** -0.5, scores, path, "C", "sigma")
    text = (
        f"The {len(history)} candidates that differential evolution tried for the final model. The score is "
        "the accuracy in the search's own folds: it chose the model, so it is not a validation figure."
    )
    return Section("The search for C and sigma", text, figures=[figure])
