"""The report page of the best settings."""

from dataclasses import replace
from itertools import combinations, product

import numpy as np

from cutwise.report.blocks import Figure, Section, Summary
from cutwise.report.page import render_page
from cutwise.report.plots import GREY, INK, axis, labelled, overlaid, series_plot
from cutwise.report.response_summary import setting_words
from cutwise.response.optimum.optimize import Optimum
from cutwise.response.optimum.problem import Goal
from cutwise.units import split_header

_STEPS, _SHOWN_PLOTS = 81, 12


def optimum_page(optimum: Optimum, summary: Summary) -> bytes:
    goals = len(optimum.landscape.problem.goals)
    if goals > 1 and optimum.is_feasible:
        pairs = list(combinations(range(goals), 2))[:_SHOWN_PLOTS]
        text = "Predicted values. Point at one for its setting."
        return render_page(
            summary, Section("The trade-off", text, figures=[_front_plot(optimum, *own) for own in pairs])
        )
    varied = list(product(range(goals), np.flatnonzero(optimum.space.counts > 1).tolist()))[:_SHOWN_PLOTS]
    text = "The predicted goal as one input moves, and the others stay as in the table."
    slices = Section("Around this setting", text, figures=[_slice_plot(optimum, *own) for own in varied])
    return render_page(replace(summary, sections=[*summary.sections, slices]))


def _title(optimum: Optimum, goal: Goal) -> str:
    problem = optimum.landscape.problem
    headers = (*problem.outputs, *problem.defined, *(factor.header for factor in problem.factors))
    return next((header for header in headers if split_header(header)[0] == goal.text), goal.text)


def _front_plot(optimum: Optimum, across: int, up: int) -> Figure:
    problem, scores = optimum.landscape.problem, optimum.landscape.scores(optimum.settings)
    x, y = (problem.goals[k].sign * scores[:, k] for k in (across, up))
    axes = [axis(_title(optimum, problem.goals[k])) for k in (across, up)]
    labels = [", ".join(setting_words(problem.factors, setting)) for setting in optimum.settings]
    return labelled(series_plot({"Pareto set": (x, y)}, *axes, mode="markers"), labels)


def _slice_plot(optimum: Optimum, goal: int, factor: int) -> Figure:
    problem, space, chosen = optimum.landscape.problem, optimum.space, optimum.settings[0]
    is_range, own = space.is_range[factor], problem.factors[factor]
    levels = space.levels[factor]
    x = np.union1d(np.linspace(levels[0], levels[-1], _STEPS) if is_range else levels, chosen[factor])
    settings = np.tile(chosen, (len(x), 1))
    settings[:, factor] = x
    scores = optimum.landscape.scores(settings)
    y, holds = problem.goals[goal].sign * scores[:, goal], (scores[:, len(problem.goals) :] <= 0).all(axis=1)

    axes = axis(own.header, names=own.categories), axis(_title(optimum, problem.goals[goal]))
    mode, here = "lines" if is_range else "markers", x == chosen[factor]
    allowed = series_plot({"meets the limits": (x, np.where(holds, y, np.nan))}, *axes, mode=mode, size=11, width=4)
    missed = series_plot({"misses a limit": (x, y)} if not holds.all() else {}, *axes, mode=mode, colours=[GREY])
    marker = series_plot({"this setting": (x[here], y[here])}, {}, {}, mode="markers", colours=[INK], size=9)
    figure = overlaid(missed, allowed, marker)
    return figure | {"layout": figure["layout"] | {"showlegend": True}}
