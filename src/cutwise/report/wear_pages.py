"""The report pages of the wear commands."""

from dataclasses import replace

import numpy as np
import polars as pl

from cutwise.report.blocks import Figure, Section, Summary
from cutwise.report.classifier_plots import comparison_section, held_out_section, search_section
from cutwise.report.comparison_summary import comparison_summary
from cutwise.report.page import render_page
from cutwise.report.plots import axis, band_plot, overlaid, series_plot
from cutwise.report.study_plots import features_section, signals_section
from cutwise.report.wear_summary import model_summary
from cutwise.units import join_header
from cutwise.wear.classifier.comparison_figures import Comparison
from cutwise.wear.classifier.fitted import FittedClassifier
from cutwise.wear.flank.fitted import FittedWear
from cutwise.wear.flank.validate import Trace
from cutwise.wear.measured import MeasuredCuts
from cutwise.wear.model import WearModel
from cutwise.wear.sensors import Sensors
from cutwise.wear.states import CHANGE, CONTINUE, INSPECT, UNKNOWN
from cutwise.wear.study import Study

_ACTION_COLOURS = {CONTINUE: "#0072b2", INSPECT: "#e69f00", CHANGE: "#c0271a", UNKNOWN: "#555555"}
_MEASURED, _CLOCK = "#111111", "#009e73"
_SHOWN_TOOLS = 40
_WEAR_AXIS = axis("flank wear [mm]", rangemode="tozero")


def fit_page(model: WearModel, measured: MeasuredCuts, *more: Section) -> bytes:
    fitted, known = model.fitted_, measured.only_measured()
    if isinstance(fitted, FittedWear):
        held_out = _traces(fitted, model.held_out_) if fitted.validation.tools else []
        correlations, closing = fitted.gauge.inputs.correlations, []
    else:
        held_out = [held_out_section(fitted.validation, fitted.states)] if fitted.validation.tools else []
        correlations, closing = known.wear_correlations(), [search_section(model.history_)]
    study = [features_section(known, correlations)] if len(correlations) else []
    if isinstance(known.inputs, Sensors) and known.study.files:
        study.append(signals_section(known, known.inputs))
    summary = model_summary(fitted)
    *results, facts = summary.sections
    return render_page(replace(summary, sections=[*results, *more, *held_out, *study, *closing, facts]))


def prediction_page(
    summary: Summary, fitted: FittedWear | FittedClassifier, study: Study, predictions: pl.DataFrame
) -> bytes:
    figures = []
    for rows in study.tool_rows[:_SHOWN_TOOLS]:
        cuts = predictions[rows]
        x = cuts["cut"].to_numpy() if cuts["cut"].dtype.is_numeric() else np.arange(1, len(cuts) + 1)
        x_axis = axis(f"cut of {cuts['tool'][0]}")
        if isinstance(fitted, FittedWear):
            wear, life = (cuts.select(f"^{name}.*$").to_numpy() for name in ("wear_", "life_left"))
            band = band_plot(x, wear, x_axis, _WEAR_AXIS, limit=fitted.gauge.limit)
            life_axis = axis(join_header("life left", cuts["life_unit"][0]), rangemode="tozero")
            figures += [overlaid(band, _by_action(cuts, x, wear[:, 0], {}, {})), band_plot(x, life, x_axis, life_axis)]
        else:
            y = np.array([0 if state is None else fitted.states.index(state) + 1 for state in cuts["state"]])
            figures.append(_by_action(cuts, x, y, x_axis, axis("", names=("no state", *fitted.states))))
    text = f"The first {_SHOWN_TOOLS} tools." if len(study.tool_rows) > _SHOWN_TOOLS else ""
    return render_page(replace(summary, sections=[*summary.sections, Section("After each cut", text, figures=figures)]))


def comparison_page(comparison: Comparison) -> bytes:
    return render_page(comparison_summary(comparison), comparison_section(comparison))


def _by_action(cuts: pl.DataFrame, x: np.ndarray, y: np.ndarray, *axes: dict[str, object]) -> Figure:
    actions = cuts["action"].to_numpy()
    series = {action: (x[actions == action], y[actions == action]) for action in _ACTION_COLOURS}
    return series_plot(series, *axes, mode="markers", colours=list(_ACTION_COLOURS.values()))


def _traces(fitted: FittedWear, traces: list[Trace]) -> list[Section]:
    wear, lives, unit = [], [], fitted.clock.unit
    for tool, trace in list(zip(fitted.validation.tools, traces, strict=True))[:_SHOWN_TOOLS]:
        ages, x_axis = trace.ages, axis(join_header(f"age of tool {tool.tool}", unit))
        measured = {"measured": (ages[trace.is_measured], trace.measured[trace.is_measured])}
        wear.append(
            overlaid(
                band_plot(ages, trace.wear, x_axis, _WEAR_AXIS, limit=fitted.gauge.limit),
                series_plot({"no sensors": (ages, trace.by_clock)}, {}, {}, mode="lines", colours=[_CLOCK]),
                series_plot(measured, {}, {}, mode="markers", colours=[_MEASURED], size=4),
            )
        )
        if tool.life is not None:
            left = {"measured": (ages, (tool.life - ages).clip(0))}
            band = band_plot(ages, trace.life_left, x_axis, axis(join_header("life left", unit), rangemode="tozero"))
            lives.append(overlaid(band, series_plot(left, {}, {}, mode="lines", colours=[_MEASURED])))
    text = (
        "Each tool was followed, cut by cut, by a model that was weighted, trained and calibrated without it, and that "
        "read none of its measurements. The dashed line is the limit."
    )
    text += f" These are the first {_SHOWN_TOOLS} tools." if len(traces) > _SHOWN_TOOLS else ""
    sections = [Section("Wear of each held-out tool", text, figures=wear)]
    return sections + [Section("Life left of those measured at the limit", figures=lives)] * bool(lives)
