"""A table of tool lives, from a study's wear curves or ends. `response fit` turns it into Taylor's equation."""

import numpy as np
import polars as pl

from cutwise.errors import listing
from cutwise.io.columns import as_text
from cutwise.runtime import progress
from cutwise.units import join_header
from cutwise.wear.ends import EARLY
from cutwise.wear.life import ages_at
from cutwise.wear.measured import MeasuredCuts, cuts_by_tool
from cutwise.wear.ready_features import InputColumn
from cutwise.wear.study import Study, whole_if_possible
from cutwise.wear.wear_rate import WearCurve


def life_of(curve: WearCurve, end: str, limit: float) -> tuple[float, bool]:
    """The age at which a tool reached the limit or ended, and true; else the last age at which it was sound."""
    known = ~np.isnan(curve.wear)
    if known.any() and curve.wear[known].max() >= limit:
        return float(ages_at(np.array([limit]), curve.ages[known], curve.wear[known])[0]), True
    return float(curve.ages[-1] if end else curve.ages[known][-1]), end not in ("", EARLY)


def lives_table(measured: MeasuredCuts, limit: float) -> pl.DataFrame:
    """A row for each tool. The lives are text, such as `>30`, if any tool had life left."""
    study, (clock, tools) = measured.study, cuts_by_tool(measured)
    curves = list(map(WearCurve.of, tools))
    lives = [life_of(curve, end, limit) for curve, end in zip(curves, measured.ends, strict=True)]
    cells = pl.Series(join_header("life", clock.unit), [f"{'>' * (not is_over)}{age:.6g}" for age, is_over in lives])
    steps = [np.diff(np.minimum(curve.ages, age), prepend=0) for curve, (age, _) in zip(curves, lives, strict=True)]
    conditions = [_condition(study, column, steps) for column in measured.conditions.columns]
    names = whole_if_possible(pl.Series("tool", study.tool_names))
    table, is_unused = pl.DataFrame([names, *conditions, cells]), cells == ">0"
    if is_unused.any():
        progress.note(f"These tools are left out, because they never cut: {listing(names.filter(is_unused))}.")
    table = table.filter(~is_unused)
    return table if table[cells.name].str.starts_with(">").any() else table.cast({cells.name: pl.Float64})


def _condition(study: Study, column: InputColumn, steps: list[np.ndarray]) -> pl.Series:
    """Each tool's value. Where it changed: the mean over the tool's life, or the category that it used longest."""
    texts = as_text(study.column(column.header)).to_numpy()
    values = np.array(study.categories(column.header)) if column.categories else study.numbers(column.header)
    cells, changed = list[float | str | None](), []
    for name, rows, times in zip(study.tool_names, study.tool_rows, steps, strict=True):
        is_given = np.array([texts[row] is not None for row in rows])
        rows, times = rows[is_given], times[is_given] + 1e-12
        levels, firsts, places = np.unique(values[rows], return_index=True, return_inverse=True)
        changed += [name] * (len(levels) > 1)
        if not len(rows):
            cells.append(None)
        elif column.categories:
            cells.append(texts[rows[firsts[np.bincount(places, times).argmax()]]])
        else:
            cells.append(float(f"{np.average(values[rows], weights=times):.10g}"))
    if changed:
        kind = "the value that was used longest" if column.categories else "its mean over the tool's life"
        progress.note(f"'{column.header}' changed during the life of {listing(changed)}, so the table has {kind}.")
    return pl.Series(column.header, cells, pl.String if column.categories else pl.Float64)
