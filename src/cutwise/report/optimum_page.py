"""The report page of the best settings: the trade-off, or the goal and the limits around one setting."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from cutwise.report.blocks import Figure, Section, Summary
from cutwise.report.optimum import goal_header, is_unreliable, setting_phrase
from cutwise.report.plots import (
    GREY,
    INK,
    Axis,
    axis,
    overlaid,
    series_plot,
    with_error_bars,
    with_hover_text,
    with_limits,
)
from cutwise.response.optimize import Optimum
from cutwise.response.problem import Goal, Limit

_STEPS, _SHOWN_PLOTS, _SHOWN_LIMITS, _INPUTS_FOR_A_LIMIT = 41, 12, 4, 6
_DOUBTFUL = "#d55e00"


def optimum_page(optimum: Optimum, summary: Summary) -> Summary:
    problem = optimum.predicted.problem
    is_front = len(problem.goals) > 1 and optimum.is_feasible
    sections = [_front_section(optimum) if is_front else _goal_section(optimum)]
    limiting = [limit for limit in problem.limits if limit.text in (*optimum.active_limits, *optimum.missed)]
    for text in list(dict.fromkeys(limit.text for limit in limiting or problem.limits))[:_SHOWN_LIMITS]:
        sections.append(_limit_section(optimum, [limit for limit in problem.limits if limit.text == text], is_front))
    sections = [own for own in sections if own.figures]
    parts = [*sections, *summary.sections] if is_front else [*summary.sections, *sections]
    return replace(summary, sections=parts)


def _goal_axis(optimum: Optimum, goal: Goal) -> Axis:
    return axis(goal_header(optimum, goal) + " (unreliable)" * is_unreliable(optimum, *goal.formula.uses))


def _front_section(optimum: Optimum) -> Section:
    goals, values = optimum.predicted.problem.goals, optimum.goal_values
    figures = [
        _points_plot(optimum, values[:, x], values[None, :, y], *(_goal_axis(optimum, goals[k]) for k in (x, y)))
        for x, y in list(combinations(range(len(goals)), 2))[:_SHOWN_PLOTS]
    ]
    text = "The predicted goals of each setting in the Pareto set. Point at a dot to see its setting."
    return Section("The trade-off", text, figures=figures)


def _points_plot(optimum: Optimum, x: np.ndarray, y: np.ndarray, x_axis: Axis, y_axis: Axis) -> Figure:
    """A point for each setting, in another style if it has a warning. `y` may have rows for the interval's ends."""
    warnings, plots = optimum.best["warning"].to_numpy(), []
    labels = np.array([
        f"{setting_phrase(optimum, setting)} {f'({warning})' * bool(warning)}".strip()
        for setting, warning in zip(optimum.settings, warnings, strict=True)
    ])  # fmt: skip
    for name, chosen in (("among the trials", warnings == ""), ("doubtful: has a warning", warnings != "")):
        if not chosen.any():
            continue
        plot = series_plot({name: (x[chosen], y[0, chosen])}, x_axis, y_axis, mode="markers")
        if warnings[chosen][0]:
            plot["data"][0]["marker"] |= {"symbol": "diamond-open", "color": _DOUBTFUL, "size": 8}
        plot = with_error_bars(plot, *y[1:, chosen]) if len(y) > 1 else plot
        plots.append(with_hover_text(plot, labels[chosen].tolist()))
    return _with_legend(overlaid(*plots))


def _goal_section(optimum: Optimum) -> Section:
    goals, figures = optimum.predicted.problem.goals, []
    barred = "violates a limit" + ", or may fail" * optimum.predicted.avoids_failures
    for k, settings in _slices(optimum).items():
        scores = optimum.predicted.search_scores(optimum.margins, settings, margin=0)
        holds = (scores[:, len(goals) :] <= 0).all(axis=1)
        for goal, losses in zip(goals, scores.T, strict=False):
            if _variation(losses):
                axes, x, y = (_input_axis(optimum, k), _goal_axis(optimum, goal)), settings[:, k], goal.sign * losses
                mode = "lines" if optimum.space.is_range[k] else "markers"
                allowed = series_plot(
                    {"meets the limits": (x, np.where(holds, y, np.nan))}, *axes, mode=mode, size=11, width=4
                )
                others = series_plot({} if holds.all() else {barred: (x, y)}, *axes, mode=mode, colours=[GREY])
                figures.append(_with_chosen(overlaid(others, allowed), optimum, k, x, y))
    text = (
        "Each plot shows the predicted goal when one input changes, and the others keep the values in the table. "
        "An input that does not change the goal has no plot."
    )
    return Section("Around this setting", text, figures=figures[:_SHOWN_PLOTS])


def _limit_section(optimum: Optimum, limits: list[Limit], is_front: bool) -> Section:
    """`limits` has the sides of one limit. If it bounds a single output, that is plotted, and otherwise its margin."""
    predicted, problem = optimum.predicted, optimum.predicted.problem
    uses, bounds = limits[0].violation.uses, [_bound(limit) for limit in limits]
    outputs = problem.outputs_in(*(limit.violation for limit in limits))
    is_plain = len(outputs) == 1 and uses == {*outputs} and None not in bounds

    def values(settings: np.ndarray) -> np.ndarray:
        if is_plain:
            surface = predicted.fitted.surfaces[problem.outputs.index(outputs[0])]
            return surface(settings, with_interval=True, level=predicted.level)
        return -predicted.violations(settings)[:, [problem.limits.index(own) for own in limits]].max(axis=1)[None]

    y_axis = axis(
        (outputs[0] if is_plain else "margin to the limit") + " (unreliable)" * is_unreliable(optimum, *outputs)
    )
    if is_front:
        x_axis = _goal_axis(optimum, problem.goals[0])
        figures = [_points_plot(optimum, optimum.goal_values[:, 0], values(optimum.settings), x_axis, y_axis)]
    else:
        slices, figures = _slices(optimum), []
        curves = {k: values(settings) for k, settings in slices.items()}
        ranked = sorted((k for k in curves if _variation(curves[k][0])), key=lambda k: -_variation(curves[k][0]))
        for k in ranked[:_INPUTS_FOR_A_LIMIT]:
            x, y, mode = slices[k][:, k], curves[k], "lines" if optimum.space.is_range[k] else "markers"
            plot = series_plot({"predicted": (x, y[0])}, _input_axis(optimum, k), y_axis, mode=mode, width=2)
            figures.append(_with_chosen(with_error_bars(plot, *y[1:]) if is_plain else plot, optimum, k, x, y[0]))
    lines = [bound for bound in bounds if bound is not None] if is_plain else [0.0]
    text = "Each setting of the Pareto set." if is_front else "One input changes in each plot, the strongest first."
    text += " The dashed line is the limit" + (
        f", and the bars are {100 * predicted.level:g}% intervals." if is_plain else "."
    )
    return Section(f"The limit {limits[0].text}", text, figures=[with_limits(figure, *lines) for figure in figures])


def _bound(limit: Limit) -> float | None:
    """The value at which a limit is reached, if it compares one column with a number."""
    if len(limit.violation.uses) != 1:
        return None
    (header,) = limit.violation.uses
    at_zero, at_one = limit.violation({header: np.array([0.0, 1.0])}).tolist()
    bound = at_zero / (at_zero - at_one) if at_zero != at_one else np.nan
    return bound if abs(limit.violation({header: np.array(bound)})) <= 1e-6 * abs(at_zero) + 1e-100 else None


def _slices(optimum: Optimum) -> dict[int, np.ndarray]:
    """For each input that may vary, the settings in which it alone differs from the chosen one."""
    space, chosen, slices = optimum.space, optimum.settings[0], {}
    for k in np.flatnonzero(space.counts > 1).tolist():
        levels = space.levels[k]
        x = np.linspace(levels[0], levels[-1], _STEPS) if space.is_range[k] else levels[:: 1 + len(levels) // 100]
        slices[k] = np.array([np.where(np.arange(len(chosen)) == k, own, chosen) for own in np.union1d(x, chosen[k])])
    return slices


def _variation(values: np.ndarray) -> float:
    """The range of the values, or 0 if it is only rounding."""
    span = np.fmax.reduce(values) - np.fmin.reduce(values)
    return float(span) if span > 1e-6 * np.fmax.reduce(np.abs(values)) else 0.0


def _input_axis(optimum: Optimum, k: int) -> Axis:
    factor = optimum.predicted.problem.factors[k]
    return axis(factor.header, names=factor.categories)


def _with_chosen(figure: Figure, optimum: Optimum, k: int, x: np.ndarray, y: np.ndarray) -> Figure:
    here = x == optimum.settings[0, k]
    marker = series_plot({"this setting": (x[here], y[here])}, {}, {}, mode="markers", colours=[INK], size=9)
    return _with_legend(overlaid(figure, marker))


def _with_legend(figure: Figure) -> Figure:
    return figure | {"layout": figure["layout"] | {"showlegend": True}}
