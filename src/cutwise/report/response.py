"""A response model and its predictions, as a summary, a JSON document and a report page."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl

from cutwise.errors import listing
from cutwise.report.blocks import Figure, Section, Summary, Table, counted, percent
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
from cutwise.report.render import render_page
from cutwise.response.defined import interval_headers
from cutwise.response.fitted import FittedResponse
from cutwise.response.methods import METHODS
from cutwise.response.trials import Factor, Trials
from cutwise.response.validation import ValidationScores
from cutwise.units import split_header

_LOW_COVERAGE = 0.75
_MOST_VERDICTS, _MOST_FAR_OFF = 6, 3
_SHOWN_OUTPUTS, _SHOWN_EFFECTS, _SHOWN_SHARES, _SHOWN_SURFACES, _SHOWN_ROWS = 12, 6, 15, 2, 2000


def response_document(fitted: FittedResponse) -> dict[str, Any]:
    """The model as `--json` prints it."""
    trials = fitted.trials
    return {
        "kind": "model",
        "model": "response model",
        "method": fitted.method,
        "search": fitted.search,
        "conclusion": _conclusion(fitted),
        "table": trials.source,
        "rows": len(trials.rows),
        "failed_rows": trials.failed_rows,
        "unmeasured_rows": trials.unmeasured_rows,
        "inputs": [factor.header for factor in trials.factors],
        "outputs": trials.outputs,
        "training_ranges": {
            factor.header: factor.categories or (tried.min(), tried.max())
            for factor, tried in zip(trials.factors, trials.settings.T, strict=True)
        },
        "validation": {name: asdict(scores) for name, scores in fitted.scores.items()},
        "equations": fitted.equations,
        "coded_equations": fitted.coded_equations,
        "far_off_results": fitted.far_off_results,
        "block": trials.block,
    }


def response_summary(fitted: FittedResponse) -> Summary:
    trials, scores = fitted.trials, fitted.scores.values()
    text = (
        "RMSE (root mean square error) of trials that were held out of the fit. The next three columns are the RMSE "
        "of simpler models. Coverage is the share of rows inside the 90% interval, and width is its mean width. "
    ) + " ".join(_validation_sentences(fitted))
    sections = [Section("Cross-validation", text, [Table.from_records(list(map(_score_row, trials.outputs, scores)))])]
    if equations := [[equation] for equation in fitted.equations.values() if equation]:
        lead = "The model" if METHODS[fitted.method].is_equation else "For comparison, the best-fitting power law"
        sections.append(Section("Equations", f"{lead}, in the units of the table:", [Table((), equations)]))
        if METHODS[fitted.method].is_equation and fitted.coded_equations != fitted.equations:
            coded = [[equation] for equation in fitted.coded_equations.values()]
            sections.append(Section("Coded equations", "The same, from the centre of the trials:", [Table((), coded)]))
    sections.append(Section("The model", tables=[Table((), _facts(fitted))]))
    title = f"{listing(trials.output_names, 4)} from {trials.source}"
    is_good = all(score.has_skill for score in scores) and not any(fitted.far_off_results.values())
    return Summary(title, _conclusion(fitted), is_good, sections=sections)


def response_page(fitted: FittedResponse, summary: Summary) -> bytes:
    (errors, *rest), outputs = summary.sections, range(len(fitted.surfaces))[:_SHOWN_OUTPUTS]
    plots = [section for output in outputs for section in _plot_sections(fitted, output)]
    if unshown := fitted.trials.output_names[_SHOWN_OUTPUTS:]:
        plots.append(Section("Other outputs", f"For plots of {listing(unshown)}, fit them in another model."))
    return render_page(replace(summary, sections=[errors, *plots, *rest]))


def skill_warning(fitted: FittedResponse, outputs: Sequence[str] | None = None) -> str:
    """A sentence that names those `outputs` (by default, all) that the model predicts poorly. It may be empty."""
    names = [
        name
        for header, (name, scores) in zip(fitted.trials.outputs, fitted.scores.items(), strict=True)
        if not scores.has_skill and scores.r2 is not None and (outputs is None or header in outputs)
    ]
    return f"The model does not predict {listing(names)} significantly better than the mean does." if names else ""


def extrapolation_warning(predictions: pl.DataFrame) -> str:
    """A sentence that counts the predictions that have a warning. It is empty if there are none."""
    if not (outside := (predictions["warning"] != "").sum()):
        return ""
    return f"Settings outside the region of the trials: {outside} of {predictions.height}. See the 'warning' column."


def prediction_table(fitted: FittedResponse, predictions: pl.DataFrame, defined: Iterable[str] = ()) -> Table:
    """The predictions for display, with each interval in the same cell as its prediction."""
    headers = predictions.columns
    starts = {*range(len(headers) - 3 * len(fitted.surfaces) - 1, len(headers) - 1, 3)}
    starts |= {k for name in defined if headers[(k := headers.index(name)) + 1 :][:2] == interval_headers(name)}
    shown = [k for k in range(len(headers)) if not {k - 1, k - 2} & starts]
    rows = [
        [_with_interval(*row[k : k + 3]) if k in starts and None not in row[k : k + 3] else row[k] for k in shown]
        for row in predictions.iter_rows()
    ]
    return Table([headers[k] for k in shown], rows)


def setting_words(factors: Sequence[Factor], setting: np.ndarray) -> list[str]:
    return [
        f"{factor.name} = {factor.categories[int(value)] if factor.categories else f'{value:g}'}"
        for factor, value in zip(factors, setting, strict=True)
    ]


def left_out_sentences(trials: Trials) -> list[str]:
    """Sentences about the rows of the table that were not used."""
    reasons = {"that failed": trials.failed_rows, "with no result": trials.unmeasured_rows}
    return [
        f"Left out: {counted(len(rows), 'run')} {reason} (data row {listing(rows)})."
        for reason, rows in reasons.items()
        if rows
    ]


def rounded(value: float | None, digits: int = 3) -> str:
    """The value with this many significant digits."""
    return "-" if value is None else f"{float(f'{value:.{digits}g}'):.9g}"


def _with_interval(predicted: float, low: float, high: float) -> str:
    """The three numbers, with more digits if the interval is narrow."""
    digits = 6 if high == low else min(math.log10(max(abs(predicted) / (high - low), 1)) + 3.5, 9)
    return "{} ({} to {})".format(*(rounded(value, int(digits)) for value in (predicted, low, high)))


def _conclusion(fitted: FittedResponse) -> str:
    scores = fitted.scores.values()
    if len(scores) > _MOST_VERDICTS:
        good = sum(score.has_skill for score in scores)
        verdicts = [f"Outputs predicted significantly better than by their mean: {good} of {len(scores)}."]
        verdicts += filter(None, [skill_warning(fitted)])
    else:
        verdicts = list(map(_verdict, fitted.trials.outputs, scores))
    return " ".join([*_far_off_sentences(fitted), *verdicts, *left_out_sentences(fitted.trials)])


def _far_off_sentences(fitted: FittedResponse) -> list[str]:
    found = [(name, result) for name, results in fitted.far_off_results.items() for result in results]
    sentences = [
        f"Check data row {result['row']}: {name} is {result['value']:g}, but the other trials predict "
        f"{rounded(result['predicted'])}."
        for name, result in found[:_MOST_FAR_OFF]
    ]
    if others := [result["row"] for _, result in found[_MOST_FAR_OFF:]]:
        sentences.append(f"Other results are far off in data row {listing(dict.fromkeys(others))}.")
    return [*sentences, "The model uses every result as it stands, so correct any typing error."] if found else []


def _validation_sentences(fitted: FittedResponse) -> list[str]:
    """How the trials were held out, and how bounds were scored."""
    trials, sentences = fitted.trials, ["Each setting was held out together with its repeats."]
    if by_run := [name for name, scores in fitted.scores.items() if scores.held_out_by == "run"]:
        which = "" if len(by_run) == len(trials.outputs) else f" for {listing(by_run)}"
        sentences = [f"The plan cannot spare every setting{which}, so repeats were held out one run at a time (PRESS)."]
    kept = {
        row
        for output, result in enumerate(fitted.validation)
        for row in trials.rows[trials.measured(output)][np.isnan(result.held_out[0])].tolist()
    }
    if kept:
        sentences.append(
            f"The plan cannot spare its only centre run (data row {listing(kept)}), so it was not held out."
        )
    if trials.censoring.any():
        sentences.append("A result with > or < counts only where the prediction contradicts it.")
    if trials.block:
        sentences.append("The mean is that of each block.")
    return sentences


def _verdict(header: str, scores: ValidationScores) -> str:
    name, unit = split_header(header)
    if scores.r2 is None:
        return f"{name} is the same in every trial."
    rmse, baseline = (f"{rounded(value)} {unit or ''}".strip() for value in (scores.rmse, scores.baseline_rmse))
    if scores.has_skill:
        words = f"The model predicts {name} significantly better than the mean does."
    elif scores.rmse < scores.baseline_rmse:
        words = f"The model predicts {name} better than the mean does, but the difference could be chance."
    else:
        words = f"The model predicts {name} no better than the mean does."
    words += f" Cross-validated RMSE: {rmse} (always predicting the mean: {baseline})."
    if scores.coverage < _LOW_COVERAGE:
        words += f" The 90% interval contained only {percent(scores.coverage)} of the held-out values."
    return words


def _score_row(header: str, scores: ValidationScores) -> dict[str, object]:
    return {
        "output": header,
        "rows": scores.rows,
        "RMSE": rounded(scores.rmse),
        "the mean": rounded(scores.baseline_rmse),
        "straight line": rounded(scores.linear_rmse),
        "power law": rounded(scores.power_rmse),
        "R2": "-" if scores.r2 is None else f"{scores.r2:.{3 if scores.r2 > 0.99 else 2}f}",
        "coverage": percent(scores.coverage),
        "width": rounded(scores.width),
    }


def _facts(fitted: FittedResponse) -> list[tuple[str, str]]:
    trials, search = fitted.trials, f", with the search '{fitted.search}'" if fitted.search else ""
    facts = [
        ("method", f"{fitted.method}: {METHODS[fitted.method].description}{search}"),
        ("table", f"{trials.source}: {len(trials.rows)} rows at {len(np.unique(trials.settings, axis=0))} settings"),
    ]
    if trials.blocks is not None:
        blocks = counted(len(np.unique(trials.blocks)), "block")
        facts.append(("blocks", f"{trials.block}: {blocks}. Predictions are for the average block."))
    for name, sides in zip(trials.output_names, trials.censoring.T, strict=True):
        if rows := list(dict.fromkeys(trials.rows[sides != 0].tolist())):
            facts.append((f"bounds of {name}", f"data row {listing(rows)}: taken as censored, not as measured values"))
    for factor, low, high in zip(trials.factors, trials.settings.min(0), trials.settings.max(0), strict=True):
        numbers = f"{low:g} to {high:g}" if low < high else f"always {low:g}, so its effect is unknown"
        facts.append((factor.header, listing(factor.categories, 12) or numbers))
    return facts


def _plot_sections(fitted: FittedResponse, output: int) -> list[Section]:
    trials, scores, name = fitted.trials, fitted.validation[output].scores, fitted.trials.output_names[output]
    if scores.r2 is None:
        return []
    text = "Each trial is predicted by a model that was fitted without it. Point at a trial to see its row."
    if scores.censored:
        text += " A triangle is a bound, and points to the side where the true value lies."
    sections = [Section(f"{name}: predicted against measured", text, figures=_held_out_plots(fitted, output))]

    first_order, total = fitted.sobol_indices(output)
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
