"""The result of `cutwise doe refine`, as a summary, a JSON document and a report page."""

from dataclasses import asdict
from itertools import combinations
from typing import Any

import numpy as np

from cutwise.doe.refine import Refinement
from cutwise.doe.runs.solver import RUN
from cutwise.io.columns import require_column
from cutwise.report.blocks import Figure, Section, Summary, Table, counted, records
from cutwise.report.doe import describe_failures
from cutwise.report.optimum import violation_sentence
from cutwise.report.plots import GREY, axis, overlaid, series_plot, shaded, with_hover_text
from cutwise.report.tolerances import active_sentence, production_document, production_section, production_sentences
from cutwise.units import split_header


def refinement_summary(refined: Refinement) -> Summary:
    goals, failed = " and ".join(goal.text for goal in refined.goals), sum(bool(o.failure) for o in refined.outcomes)
    runs = counted(len(refined.outcomes), "further run") + (f", of which {failed} failed" if failed else "")
    if not refined.is_feasible:
        title, rows = "The run that comes closest to being feasible", refined.nearest_miss
        words = [f"After {runs}, no design is confirmed to meet the constraints.", violation_sentence(refined.missed)]
    elif len(refined.goals) > 1:
        title, rows = "The Pareto set, confirmed by the solver", refined.best
        words = [f"After {runs}, the Pareto set has {counted(rows.height, 'design')}, each confirmed by the solver."]
        words.append("No other further run is at least as good in every goal.")
    else:
        title, rows = "The best design, confirmed by the solver", refined.best
        best = refined.goal_values[refined.best_rows[0]]
        words = [f"After {runs}, the solver confirmed a feasible design with {goals} = {best:.6g}.", _before(refined)]
    if refined.active_limits:
        has_tolerances, is_set = refined.required_yield is not None, len(refined.goals) > 1
        words.append(active_sentence(refined.active_limits, has_tolerances=has_tolerances, is_set=is_set))
    if refined.production:
        words += production_sentences(refined.production)
    if failed:
        words.append(describe_failures(refined.outcomes))
    table = Table(rows.columns, rows.rows())
    sections = [Section(title, tables=[table.transposed() if rows.height == 1 else table])] if rows.height else []
    sections += [production_section(refined.production)] if refined.production else []
    return Summary(f"Refining {goals}", " ".join(filter(None, words)), refined.is_feasible, sections=sections)


def _before(refined: Refinement) -> str:
    goal, given = refined.goal, slice(refined.table.height - len(refined.outcomes))
    if not len(losses := goal.sign * refined.goal_values[given][refined.is_feasible_run[given]]):
        return ""
    return f"The best feasible run in your table has {goal.text} = {goal.sign * losses.min():.6g}."


def refinement_document(refined: Refinement) -> dict[str, Any]:
    return {
        "feasible": refined.is_feasible,
        "conclusion": refinement_summary(refined).conclusion,
        "best": records(refined.best),
        "nearest_miss": next(iter(records(refined.nearest_miss)), None),
        "missed": refined.missed,
        "active_limits": refined.active_limits,
        "production": production_document(refined.production) if refined.production else None,
        "runs": len(refined.outcomes),
        "outcomes": [asdict(outcome) for outcome in refined.outcomes],
    }


def refinement_page(refined: Refinement) -> Summary:
    if len(refined.goals) == 1:
        plots = Section("The objective in each run", figures=[runs_plot(refined, _title(refined, 0))])
    else:
        figures = [_front_plot(refined, *pair) for pair in combinations(range(len(refined.goals)), 2)]
        plots = Section("The trade-off", "Point at a design to see the number of its run.", figures=figures)
    return refinement_summary(refined).after(plots)


def runs_plot(refined: Refinement, title: str) -> Figure:
    """The objective's value in each run, with the further runs shaded."""
    rows, values, meets = np.arange(refined.table.height) + 1.0, refined.goal_values, refined.is_feasible_run
    axes = axis("run (the further runs are shaded)"), axis(title)
    feasible = series_plot({"feasible": (rows[meets], values[meets])}, *axes, mode="markers", size=9)
    figure = _over_grey(feasible, "infeasible", rows[~meets], values[~meets])
    return shaded(figure, [(len(rows) - len(refined.outcomes) + 0.5, len(rows) + 0.5)], 0.08)


def _front_plot(refined: Refinement, across: int, up: int) -> Figure:
    (x, y), best = refined.goal_table.T[[across, up]], refined.best_rows
    axes = [axis(_title(refined, goal)) for goal in (across, up)]
    front = series_plot({"Pareto set": (x[best], y[best])}, *axes, mode="markers", size=9)
    others = np.setdiff1d(np.flatnonzero(refined.is_feasible_run), best)
    labels = [f"run {number}" for number in refined.best[require_column(refined.best.columns, RUN, source="the runs")]]
    return _over_grey(with_hover_text(front, labels), "other feasible runs", x[others], y[others])


def _over_grey(figure: Figure, name: str, x: np.ndarray, y: np.ndarray) -> Figure:
    both = overlaid(figure, series_plot({name: (x, y)}, {}, {}, mode="markers", colours=[GREY], size=5))
    both["layout"]["showlegend"] = True
    return both


def _title(refined: Refinement, goal: int) -> str:
    """The text of a goal, with its unit if it is a single column."""
    text = refined.goals[goal].text
    return next((header for header in refined.best.columns if split_header(header)[0] == text), text)
