"""The best settings according to a model, as a summary, a JSON document and a report page."""

from dataclasses import replace
from itertools import combinations, product
from typing import Any

import numpy as np

from cutwise.errors import listing
from cutwise.report.blocks import Figure, Section, Summary, counted, records
from cutwise.report.plots import GREY, INK, axis, overlaid, series_plot, with_hover_text
from cutwise.report.render import render_page
from cutwise.report.response import extrapolation_warning, prediction_table, rounded, setting_words, skill_warning
from cutwise.response.optimize import Optimum
from cutwise.response.problem import Goal
from cutwise.units import split_header

_STEPS, _SHOWN_PLOTS = 81, 12


def optimum_summary(optimum: Optimum) -> Summary:
    fitted, problem = optimum.predicted.fitted, optimum.predicted.problem
    rows = optimum.best if optimum.is_feasible else optimum.nearest_miss
    goals = " and ".join(f"the {'lowest' if goal.sign > 0 else 'highest'} {goal.text}" for goal in problem.goals)
    is_cautious, level = bool(optimum.predicted.cautious_outputs), f"{100 * optimum.predicted.level:g}%"
    where = f" at the worse end of the {level} interval" if is_cautious else ""
    if not optimum.is_feasible:
        words = [f"No setting meets every limit{where}.", violation_sentence(optimum.missed)]
        words += ["Relax a limit, add trials to narrow the interval, or use --no-cautious."] if is_cautious else []
    elif len(problem.goals) == 1:
        words = [f"For {goals}, set {listing(setting_words(problem.factors, optimum.settings[0]), 12)}."]
    else:
        words = [f"For {goals}, the Pareto set has {counted(rows.height, 'setting')}."]
        words.append("At such a setting, no goal can improve unless another gets worse.")
    if optimum.is_feasible and problem.limits:
        words.append(f"The result meets {listing(dict.fromkeys(limit.text for limit in problem.limits))}{where}.")
    warnings = list(filter(None, [extrapolation_warning(rows), skill_warning(fitted, problem.needed_outputs)]))
    words += warnings
    if optimum.is_feasible:
        words.append("These are predictions, so confirm a setting with a trial before you rely on it.")

    table, title = (
        prediction_table(fitted, rows, problem.defined),
        "Best settings" if optimum.is_feasible else "Nearest miss",
    )
    section = Section(
        title,
        f"In brackets: the {level} interval of one new measurement.",
        tables=[table.transposed() if rows.height == 1 else table],
    )
    is_good = optimum.is_feasible and not warnings
    return Summary(f"{title} for {goals}", " ".join(words), is_good, sections=[section])


def violation_sentence(missed: dict[str, float]) -> str:
    """A sentence about the limits that the nearest miss violates. It is empty if there are none."""
    amounts = listing(f"{text} by {rounded(amount)}" for text, amount in missed.items())
    return f"The closest setting violates {amounts}." if missed else ""


def optimum_document(optimum: Optimum, summary: Summary) -> dict[str, Any]:
    return {
        "feasible": optimum.is_feasible,
        "conclusion": summary.conclusion,
        "best": records(optimum.best),
        "nearest_miss": next(iter(records(optimum.nearest_miss)), None),
        "missed": optimum.missed,
        "level": optimum.predicted.level,
    }


def optimum_page(optimum: Optimum, summary: Summary) -> bytes:
    goals = len(optimum.predicted.problem.goals)
    if goals > 1 and optimum.is_feasible:
        fronts = [_front_plot(optimum, *pair) for pair in list(combinations(range(goals), 2))[:_SHOWN_PLOTS]]
        text = "The predicted goals of each setting in the Pareto set. Point at a dot to see its setting."
        return render_page(summary, Section("The trade-off", text, figures=fronts))
    varied = list(product(range(goals), np.flatnonzero(optimum.space.counts > 1).tolist()))[:_SHOWN_PLOTS]
    text = "Each plot shows the predicted goal when one input changes, and the others keep the values in the table."
    slices = Section("Around this setting", text, figures=[_slice_plot(optimum, *pair) for pair in varied])
    return render_page(replace(summary, sections=[*summary.sections, slices]))


def _title(optimum: Optimum, goal: Goal) -> str:
    """The text of a goal, with its unit if it is a single column."""
    problem = optimum.predicted.problem
    headers = (*problem.outputs, *problem.defined, *(factor.header for factor in problem.factors))
    return next((header for header in headers if split_header(header)[0] == goal.text), goal.text)


def _front_plot(optimum: Optimum, across: int, up: int) -> Figure:
    problem, scores = optimum.predicted.problem, optimum.predicted.scores(optimum.settings)
    x, y = (problem.goals[k].sign * scores[:, k] for k in (across, up))
    axes = [axis(_title(optimum, problem.goals[k])) for k in (across, up)]
    labels = [", ".join(setting_words(problem.factors, setting)) for setting in optimum.settings]
    return with_hover_text(series_plot({"Pareto set": (x, y)}, *axes, mode="markers"), labels)


def _slice_plot(optimum: Optimum, goal: int, k: int) -> Figure:
    problem, chosen = optimum.predicted.problem, optimum.settings[0]
    factor, levels, is_range = problem.factors[k], optimum.space.levels[k], optimum.space.is_range[k]
    x = np.union1d(np.linspace(levels[0], levels[-1], _STEPS) if is_range else levels, chosen[k])
    settings = np.tile(chosen, (len(x), 1))
    settings[:, k] = x
    scores = optimum.predicted.scores(settings)
    y, holds = problem.goals[goal].sign * scores[:, goal], (scores[:, len(problem.goals) :] <= 0).all(axis=1)

    axes = axis(factor.header, names=factor.categories), axis(_title(optimum, problem.goals[goal]))
    mode, here = "lines" if is_range else "markers", x == chosen[k]
    allowed = series_plot({"meets the limits": (x, np.where(holds, y, np.nan))}, *axes, mode=mode, size=11, width=4)
    missed = series_plot({"violates a limit": (x, y)} if not holds.all() else {}, *axes, mode=mode, colours=[GREY])
    marker = series_plot({"this setting": (x[here], y[here])}, {}, {}, mode="markers", colours=[INK], size=9)
    figure = overlaid(missed, allowed, marker)
    return figure | {"layout": figure["layout"] | {"showlegend": True}}
