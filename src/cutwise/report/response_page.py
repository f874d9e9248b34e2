"""The report page of a response model: its errors, the profiler, and the effect of each input."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from cutwise.errors import listing
from cutwise.report.blocks import Figure, Section, Summary, Table, percent
from cutwise.report.plots import (
    GREY,
    INK,
    axis,
    bar_plot,
    contour_plot,
    overlaid,
    series_plot,
    with_error_bars,
    with_hover_text,
)
from cutwise.report.profiler import profiler_section
from cutwise.report.response import setting_words
from cutwise.response.fitted import FittedResponse

_SHOWN_OUTPUTS, _SHOWN_EFFECTS, _SHOWN_SHARES, _SHOWN_SURFACES, _SHOWN_ROWS = 12, 6, 15, 2, 2000
_MATTERS = 0.02  # the share of the variance below which an input hardly matters


def response_page(fitted: FittedResponse, summary: Summary) -> Summary:
    (errors, *rest), names = summary.sections, fitted.trials.output_names
    outputs = [k for k, result in enumerate(fitted.validation[:_SHOWN_OUTPUTS]) if result.scores.r2 is not None]
    indices = {output: fitted.sobol_indices(output) for output in outputs}
    plots = [section for output in outputs for section in _plot_sections(fitted, output, *indices[output])]
    if totals := {output: total for output, (_, total) in indices.items()}:
        profiler = profiler_section(fitted, outputs, np.max(list(totals.values()), axis=0))
        plots = [_importance_section(fitted, totals), profiler, *plots]
    if unshown := names[_SHOWN_OUTPUTS:]:
        plots.append(Section("Other outputs", f"For plots of {listing(unshown)}, fit them in another model."))
    return replace(summary, sections=[errors, *plots, *rest])


def _importance_section(fitted: FittedResponse, totals: dict[int, np.ndarray]) -> Section:
    trials, rows = fitted.trials, []
    varied = np.flatnonzero(np.ptp(trials.settings, axis=0)).tolist()
    for output, shares in totals.items():
        ranked = sorted(varied, key=lambda k: -shares[k])
        most = listing(f"{trials.factors[k].name} ({percent(shares[k])})" for k in ranked if shares[k] >= _MATTERS)
        least = listing(trials.factors[k].name for k in ranked if shares[k] < _MATTERS)
        has_skill = fitted.validation[output].scores.has_skill
        unknown = "unknown, since the model does not predict this output reliably"
        rows.append(
            [trials.outputs[output], (most or None) if has_skill else unknown, (least or None) if has_skill else None]
        )
    text = (
        "In brackets: the share of the predicted variance that an input causes over the tried ranges, alone or "
        f"together with others. An input hardly matters if its share is below {percent(_MATTERS)}."
    )
    return Section("Which input matters", text, [Table(["output", "depends most on", "hardly depends on"], rows)])


def _plot_sections(fitted: FittedResponse, output: int, first_order: np.ndarray, total: np.ndarray) -> list[Section]:
    trials, scores, name = fitted.trials, fitted.validation[output].scores, fitted.trials.output_names[output]
    text = "Each trial is predicted by a model that was fitted without it. Point at a trial to see its row."
    if scores.censored:
        text += " A triangle is a bound, and points to the side where the true value lies."
    sections = [Section(f"{name}: predicted against measured", text, figures=_held_out_plots(fitted, output))]

    ranked = [factor for factor in np.argsort(-total).tolist() if np.ptp(trials.settings[:, factor])]
    shown = ranked[:_SHOWN_SHARES]
    bars = {"alone": 100 * first_order[shown], "with its interactions": 100 * total[shown]}
    shares = bar_plot([trials.factors[k].name for k in shown], bars, axis("share of the variance [%]"))
    effects = [_effect_plot(fitted, output, factor) for factor in ranked[:_SHOWN_EFFECTS]]
    text = (
        "The bars show how much of the variance each input causes over the tried ranges (Sobol indices). Each line is "
        "a main effect: the prediction, averaged over the settings of the other inputs."
    )
    text += "" if scores.has_skill else f" The model does not predict {name} reliably, so these effects may be noise."
    sections.append(Section(f"{name}: the effect of each input", text, figures=[shares, *effects]))

    if pairs := list(combinations([k for k in ranked if not trials.factors[k].categories][:3], 2))[:_SHOWN_SURFACES]:
        typical = ", ".join(setting_words(trials.factors, trials.typical_setting()))
        text = f"The dots mark all trials. In the contours, the inputs that are not on an axis are held at: {typical}."
        contours = [_contour_plot(fitted, output, *pair) for pair in pairs]
        sections.append(Section(f"{name}: response surfaces", text, figures=contours))
    return sections


def _thinned(count: int) -> slice:
    """Evenly spaced rows, so that a plot of a large table stays small."""
    return slice(None, None, 1 + count // _SHOWN_ROWS)


def _held_out_plots(fitted: FittedResponse, output: int) -> list[Figure]:
    trials, header = fitted.trials, fitted.trials.outputs[output]
    held_out = fitted.validation[output].held_out
    places = np.flatnonzero(~np.isnan(held_out[0]))
    places = places[_thinned(len(places))]
    (predicted, low, high), rows = held_out[:, places], trials.measured(output)[places]
    measured, sides = trials.values[rows, output], trials.censoring[rows, output]
    labels = [f"data row {row}" for row in trials.rows[rows]]

    def plot(x: np.ndarray, y: np.ndarray, x_title: str, y_title: str, slope: int) -> Figure:
        points = series_plot({"held out": (x, y)}, axis(f"{x_title} {header}"), axis(y_title), mode="markers")
        ends = np.array([x.min(), x.max()])
        guide = series_plot({"no error": (ends, slope * ends)}, {}, {}, mode="lines", colours=[GREY])
        return with_hover_text(overlaid(_with_bounds(points, sides, is_across=bool(slope)), guide), labels)

    return [
        with_error_bars(plot(measured, predicted, "measured", "predicted, with its 90% interval", 1), low, high),
        plot(predicted, measured - predicted, "predicted", "residual: measured minus predicted", 0),
    ]


def _with_bounds(figure: Figure, sides: np.ndarray, *, is_across: bool = False) -> Figure:
    """The figure with each censored point of its one trace as a triangle that points towards the true value."""
    if not sides.any():
        return figure
    (trace,), (above, below) = figure["data"], ("right", "left") if is_across else ("up", "down")
    symbols = [("circle", f"triangle-{above}-open", f"triangle-{below}-open")[side] for side in sides.tolist()]
    sizes = [trace["marker"]["size"] + 6 * abs(side) for side in sides.tolist()]
    return figure | {"data": [trace | {"marker": trace["marker"] | {"symbol": symbols, "size": sizes, "opacity": 1}}]}


def _effect_plot(fitted: FittedResponse, output: int, k: int) -> Figure:
    trials, factor, rows = fitted.trials, fitted.trials.factors[k], _thinned(len(fitted.trials.rows))
    effect = {"main effect": (trials.levels(k), fitted.main_effect(output, k))}
    axes = axis(factor.header, names=factor.categories), axis(trials.outputs[output])
    tried = {"trials": (trials.settings[rows, k], trials.values[rows, output])}
    line = series_plot(effect, *axes, mode="markers" if factor.categories else "lines", size=14)
    dots = series_plot(tried, {}, {}, mode="markers", colours=[GREY], size=5)
    return overlaid(line | {"data": []}, _with_bounds(dots, trials.censoring[rows, output]), line)


def _contour_plot(fitted: FittedResponse, output: int, across: int, up: int) -> Figure:
    trials, heights = fitted.trials, fitted.grid(output, across, up)
    x_axis, y_axis = (axis(trials.factors[factor].header, showgrid=False) for factor in (across, up))
    figure = contour_plot(trials.levels(across), trials.levels(up), heights, x_axis, y_axis, trials.outputs[output])
    x, y = np.unique(trials.distinct_settings(output)[:, [across, up]], axis=0).T
    return overlaid(figure, series_plot({"trials": (x, y)}, {}, {}, mode="markers", colours=[INK]))
