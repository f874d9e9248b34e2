"""The report page of a response model."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from cutwise.errors import listing
from cutwise.report.blocks import Figure, Section, Summary
from cutwise.report.page import render_page
from cutwise.report.plots import GREY, INK, axis, bar_plot, contour_plot, labelled, overlaid, series_plot, with_ranges
from cutwise.report.response_summary import setting_words
from cutwise.response.effects import levels_of, main_effect, surface_over, typical_setting, variance_shares
from cutwise.response.fitted import FittedResponse

_SHOWN_OUTPUTS, _SHOWN_EFFECTS, _SHOWN_SHARES, _SHOWN_SURFACES, _SHOWN_ROWS = 12, 6, 15, 2, 2000


def response_page(fitted: FittedResponse, summary: Summary) -> bytes:
    errors, *rest = summary.sections
    plots = [
        section for output in range(len(fitted.surfaces))[:_SHOWN_OUTPUTS] for section in _sections(fitted, output)
    ]
    if unshown := fitted.trials.output_names[_SHOWN_OUTPUTS:]:
        plots.append(Section("Other outputs", f"For plots of {listing(unshown)}, fit them in another model."))
    return render_page(replace(summary, sections=[errors, *plots, *rest]))


def _sections(fitted: FittedResponse, output: int) -> list[Section]:
    trials, figures, name = fitted.trials, fitted.validation[output].figures, fitted.trials.output_names[output]
    if figures.r2 is None:
        return []
    alone, together = variance_shares(fitted.surfaces[output], trials)
    ranked = [factor for factor in np.argsort(-together).tolist() if np.ptp(trials.settings[:, factor])]
    shown = ranked[:_SHOWN_SHARES]
    bars = {"alone": 100 * alone[shown], "with its interactions": 100 * together[shown]}
    shares = bar_plot([trials.factors[k].name for k in shown], bars, axis("share of the variance [%]"))
    effects = [_effect_plot(fitted, output, factor) for factor in ranked[:_SHOWN_EFFECTS]]
    text = "The shares are over the inputs' ranges. Each line is the mean prediction over the other inputs' settings."
    text += "" if figures.has_skill else f" The model was not shown to predict {name}, so these may be noise."
    sections = [
        Section(
            f"{name}: predicted against measured",
            "Each trial as predicted by a model that did not see its setting. Point at one for its row.",
            figures=_held_out_plots(fitted, output),
        ),
        Section(f"{name}: what matters", text, figures=[shares, *effects]),
    ]
    if pairs := list(combinations([k for k in ranked if not trials.factors[k].categories][:3], 2))[:_SHOWN_SURFACES]:
        typical = ", ".join(setting_words(trials.factors, typical_setting(trials)))
        text = f"Dots are trials, whatever their other inputs. An input that is not on an axis is held at: {typical}."
        sections.append(Section(f"{name}: surfaces", text, figures=[_surface_plot(fitted, output, *p) for p in pairs]))
    return sections


def _thinned(count: int) -> slice:
    return slice(None, None, 1 + count // _SHOWN_ROWS)


def _held_out_plots(fitted: FittedResponse, output: int) -> list[Figure]:
    trials, header = fitted.trials, fitted.trials.outputs[output]
    rows = trials.measured(output)
    (predicted, low, high), rows = fitted.validation[output].held_out[:, _thinned(len(rows))], rows[_thinned(len(rows))]
    measured, labels = trials.values[rows, output], [f"data row {row}" for row in trials.rows[rows]]

    def plot(x: np.ndarray, y: np.ndarray, x_title: str, y_title: str, slope: int) -> Figure:
        points = series_plot({"held out": (x, y)}, axis(f"{x_title} {header}"), axis(y_title), mode="markers")
        ends = np.array([x.min(), x.max()])
        guide = series_plot({"no error": (ends, slope * ends)}, {}, {}, mode="lines", colours=[GREY])
        return labelled(overlaid(points, guide), labels)

    return [
        with_ranges(plot(measured, predicted, "measured", "predicted, with its 90% interval", 1), low, high),
        plot(predicted, measured - predicted, "predicted", "residual: measured less predicted", 0),
    ]


def _effect_plot(fitted: FittedResponse, output: int, factor: int) -> Figure:
    trials, own, rows = fitted.trials, fitted.trials.factors[factor], _thinned(len(fitted.trials.rows))
    effect = {"main effect": (levels_of(trials, factor), main_effect(fitted.surfaces[output], trials, factor))}
    axes = axis(own.header, names=own.categories), axis(trials.outputs[output])
    tried = {"trials": (trials.settings[rows, factor], trials.values[rows, output])}
    line = series_plot(effect, *axes, mode="markers" if own.categories else "lines", size=14)
    return overlaid(line | {"data": []}, series_plot(tried, {}, {}, mode="markers", colours=[GREY], size=5), line)


def _surface_plot(fitted: FittedResponse, output: int, across: int, up: int) -> Figure:
    trials = fitted.trials
    heights = surface_over(fitted.surfaces[output], trials, across, up)
    x_axis, y_axis = (axis(trials.factors[factor].header, showgrid=False) for factor in (across, up))
    levels = levels_of(trials, across), levels_of(trials, up)
    figure = contour_plot(*levels, heights, x_axis, y_axis, trials.outputs[output])
    x, y = np.unique(trials.settings[trials.measured(output)][:, [across, up]], axis=0).T
    return overlaid(figure, series_plot({"trials": (x, y)}, {}, {}, mode="markers", colours=[INK]))
