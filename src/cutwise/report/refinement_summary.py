"""What further runs found, in words, a table and a plot."""

from dataclasses import asdict
from typing import Any

import numpy as np

from cutwise.doe.refine import Refinement
from cutwise.report.blocks import Figure, Section, Summary, Table, counted, records
from cutwise.report.optimum_summary import missed_words
from cutwise.report.page import render_page
from cutwise.report.plots import GREY, axis, overlaid, series_plot, shaded
from cutwise.report.runs_summary import failure_words


def refinement_summary(refined: Refinement) -> Summary:
    goal, made = refined.goal, len(refined.outcomes)
    failed = sum(bool(outcome.failure) for outcome in refined.outcomes)
    runs = counted(made, "further run") + (f", of which {failed} failed" if failed else "")
    rows = refined.best if refined.is_feasible else refined.nearest_miss
    if refined.is_feasible:
        losses = np.where(refined.is_feasible_run, goal.sign * refined.goal_values, np.inf)
        before, after = goal.sign * losses[:-made].min(), goal.sign * losses[-made:].min()
        words = f"After {runs}, the solver confirmed a design with {goal.text} = {after:.6g} that meets every limit. "
        words += f"Before, the best was {before:.6g}." if np.isfinite(before) else ""
    else:
        words = f"After {runs}, no feasible design is confirmed. {missed_words(refined.missed)}"
    words = f"{words.strip()} {failure_words(refined.outcomes)}" if failed else words
    title = "The confirmed design" if refined.is_feasible else "Nearest miss"
    sections = [Section(title, tables=[Table(rows.columns, rows.rows()).turned()])] * rows.height
    return Summary(f"Refining {goal.text}", words.strip(), refined.is_feasible, sections=sections)


def refinement_document(refined: Refinement) -> dict[str, Any]:
    return {
        "feasible": refined.is_feasible,
        "conclusion": refinement_summary(refined).conclusion,
        "best": records(refined.best),
        "nearest_miss": next(iter(records(refined.nearest_miss)), None),
        "runs": len(refined.outcomes),
        "outcomes": [asdict(outcome) for outcome in refined.outcomes],
    }


def runs_plot(refined: Refinement, title: str) -> Figure:
    rows, values, holds = np.arange(refined.table.height) + 1.0, refined.goal_values, refined.is_feasible_run
    axes = axis("run (the further ones are tinted)"), axis(title)
    feasible = series_plot({"meets the limits": (rows[holds], values[holds])}, *axes, mode="markers", size=9)
    others = series_plot({"does not": (rows[~holds], values[~holds])}, {}, {}, mode="markers", colours=[GREY], size=5)
    figure = overlaid(feasible, others)
    figure["layout"]["showlegend"] = True
    return shaded(figure, [(len(rows) - len(refined.outcomes) + 0.5, len(rows) + 0.5)], 0.08)


def refinement_page(refined: Refinement) -> bytes:
    return render_page(
        refinement_summary(refined), Section("Each run", figures=[runs_plot(refined, refined.goal.text)])
    )
