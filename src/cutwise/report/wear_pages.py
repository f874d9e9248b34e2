"""The report page of `wear fit`."""

from dataclasses import replace
from typing import cast

import numpy as np
import polars as pl

from cutwise.errors import collecting_warnings
from cutwise.io.recordings import Reading
from cutwise.report.blocks import Section, Summary
from cutwise.report.life import LifeReport, life_axis
from cutwise.report.plots import axis, band_plot, bar_plot, confusion_plot, overlaid, search_plot, series_plot
from cutwise.report.wear import model_summary
from cutwise.units import join_header
from cutwise.wear.classifier import ClassifierValidation
from cutwise.wear.flank import FittedWear
from cutwise.wear.life_validation import HeldOutLife
from cutwise.wear.measured import MeasuredCuts
from cutwise.wear.model import WearModel
from cutwise.wear.sensors import Sensors
from cutwise.wear.tool_life import FittedLife
from cutwise.wear.validation import HeldOutTool

_SHOWN_SAMPLES, _SHOWN_CHANNELS, _SHOWN_FEATURES = 500, 8, 4
_MEASURED, _WITHOUT_SENSORS = "#111111", "#009e73"
_SHOWN_TOOLS = 40
WEAR_AXIS = axis("flank wear [mm]", rangemode="tozero")
ACCURACY_AXIS = axis("accuracy", range=[0, 1], tickformat=".0%")


def _signals_section(measured: MeasuredCuts, sensors: Sensors) -> Section:
    wear, study = measured.wear_or_state, measured.study
    cuts = max(study.tool_rows, key=lambda rows: np.ptp(wear[rows]))
    excerpts = {}
    for cut in (int(cuts[wear[cuts].argmin()]), int(cuts[wear[cuts].argmax()])):
        start = measured.cuts[cut].middle
        part = Reading(rate=sensors.rate, start=start, stop=start + _SHOWN_SAMPLES / sensors.rate)
        name = f"cut {study.cut_names[cut]}, {measured.labels.names[measured.labels.states[cut]]}"
        with collecting_warnings(), sensors.open(study, cut, part) as stream:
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
    text = f"The raw signals in the middle of the least worn and the most worn cut of tool {study.tools[cuts[0]]}."
    return Section("Signals", text, figures=figures)


def _features_section(measured: MeasuredCuts, correlations: np.ndarray) -> Section:
    labels, tools = measured.labels, {name: measured.tools == k for k, name in enumerate(measured.study.tool_names)}
    wear_axis = axis("measured flank wear [mm]") if labels.edges else axis("state", names=labels.names)
    figures = [
        series_plot(
            {tool: (measured.wear_or_state[rows], measured.features[rows, feature]) for tool, rows in tools.items()},
            wear_axis,
            axis(measured.inputs.feature_names[feature]),
            mode="markers",
        )
        for feature in np.argsort(-np.abs(correlations), kind="stable")[:_SHOWN_FEATURES]
    ]
    text = (
        "These features follow wear most closely within a tool. Each point is a cut. Where tools lie on "
        "separate curves, the feature's level does not carry over to a new tool."
    )
    return Section("Features against wear", text, figures=figures)


def _held_out_section(validation: ClassifierValidation, states: tuple[str, ...]) -> Section:
    bars = {
        "model": [tool.accuracy for tool in validation.tools],
        f"always '{validation.commonest_state}'": [tool.baseline_accuracy for tool in validation.tools],
    }
    figures = [
        confusion_plot(validation.confusion, states),
        bar_plot([tool.tool for tool in validation.tools], bars, ACCURACY_AXIS),
    ]
    text = (
        "Each cut was judged by a model that was scaled, tuned and trained without its tool. In the confusion matrix, "
        "cuts above the diagonal were more worn than the model said."
    )
    return Section("Cross-validation on held-out tools", text, figures=figures)


def _search_section(history: pl.DataFrame) -> Section:
    scores = np.where(history["dropped"], np.nan, 1 - history["loss"].to_numpy())
    path = np.flatnonzero(np.diff(np.fmax.accumulate(scores), prepend=-1) > 0)
    figure = search_plot(history["C"].to_numpy(), (2 * history["gamma"].to_numpy()) ** -0.5, scores, path, "C", "sigma")
    text = (
        f"Differential evolution tried these {len(history)} candidates for the final model. The score is "
        "the accuracy in the search's own folds. It was used to choose the model, so it is not a validation figure."
    )
    return Section("The search for C and sigma", text, figures=[figure])


def fit_page(model: WearModel, *more: Section) -> Summary:
    fitted, measured, summary = model.fitted_, model.measured_, model_summary(model.fitted_)
    *results, facts = summary.sections
    if isinstance(fitted, FittedLife):
        report, lives = LifeReport(fitted), cast(list[HeldOutLife], model.held_out_)
        plots = [report.survival_section(), *report.held_out_sections(measured.study.tool_names, lives)]
        return replace(summary, sections=[*results[:1], plots[0], *results[1:], *plots[1:], facts])
    known = measured.only_measured()
    if isinstance(fitted, FittedWear):
        held_out = (
            _held_out_sections(fitted, cast(list[HeldOutTool], model.held_out_)) if fitted.validation.tools else []
        )
        correlations, closing = fitted.regressor.inputs.correlations, []
    else:
        held_out = [_held_out_section(fitted.validation, fitted.states)] if fitted.validation.tools else []
        correlations, closing = known.wear_correlations(), [_search_section(model.history_)]
    study = [_features_section(known, correlations)] if len(correlations) else []
    if isinstance(known.inputs, Sensors) and known.study.files:
        study.append(_signals_section(known, known.inputs))
    return replace(summary, sections=[*results, *more, *held_out, *study, *closing, facts])


def _held_out_sections(fitted: FittedWear, held_out: list[HeldOutTool]) -> list[Section]:
    wear, lives, unit = [], [], fitted.clock.unit
    for tool, trace in list(zip(fitted.validation.tools, held_out, strict=True))[:_SHOWN_TOOLS]:
        ages, x_axis = (
            trace.ages,
            axis(join_header(f"age of tool {tool.tool}", unit) + f" ({tool.fault})" * bool(tool.fault)),
        )
        band = band_plot(ages, trace.wear, x_axis, WEAR_AXIS, limit=fitted.limit)
        by_age = {"without sensors": (ages, trace.without_sensors)} if fitted.regressor.with_fresh.weight else {}
        measured = {"measured": (ages[trace.is_measured], trace.measured[trace.is_measured])}
        line = series_plot(by_age, {}, {}, mode="lines", colours=[_WITHOUT_SENSORS])
        wear.append(overlaid(band, line, series_plot(measured, {}, {}, mode="markers", colours=[_MEASURED], size=4)))
        if tool.life is not None:
            left = {"measured": (ages, (tool.life - ages).clip(0))}
            band = band_plot(ages, trace.life_left, x_axis, life_axis(unit))
            lives.append(overlaid(band, series_plot(left, {}, {}, mode="lines", colours=[_MEASURED])))
    text = (
        "Each tool was tracked, cut by cut, by a model that was weighted, trained and calibrated without it, and that "
        "read none of its measurements. The band is the 90% prediction interval, and the dashed line is the wear limit."
    )
    text += f" These are the first {_SHOWN_TOOLS} tools." if len(held_out) > _SHOWN_TOOLS else ""
    sections = [Section("Wear of each held-out tool", text, figures=wear)]
    if lives:
        sections.append(Section("Remaining useful life of the tools that reached the limit or ended", figures=lives))
    return sections
