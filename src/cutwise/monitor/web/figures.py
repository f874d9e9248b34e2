"""The plots of one machine."""

import base64

import numpy as np

from cutwise.monitor.assessor import Assessor
from cutwise.monitor.journal import Journal
from cutwise.monitor.scope import Oscilloscope
from cutwise.report.blocks import Figure
from cutwise.report.life import life_axis
from cutwise.report.plots import INK, Axis, axis, band_plot, overlaid, series_plot, with_limits
from cutwise.units import join_header
from cutwise.wear.decision import LIFE_COLUMNS
from cutwise.wear.flank import WEAR_COLUMNS

_SHOWN_CHANNELS, _SHOWN_CUTS = 8, 500


def signal_figures(scope: Oscilloscope | None) -> list[Figure]:
    """A figure for each unit, with each frame's lowest and highest sample."""
    if scope is None:
        return []
    (times, ranges), signals, figures = scope.outline(), scope.signals, []
    units = signals.units[:_SHOWN_CHANNELS]
    for unit in dict.fromkeys(units):
        chosen = [k for k, own in enumerate(units) if own == unit]
        title = join_header(signals.channels[chosen[0]] if len(chosen) == 1 else "signal", unit)
        empty = {signals.channels[k]: (times[:0], times[:0]) for k in chosen}
        figure = series_plot(empty, axis("time [s]", range=[times[0], 0]), axis(title), mode="lines", width=0.8)
        for trace, k in zip(figure["data"], chosen, strict=True):
            trace |= {"x": _packed(np.repeat(times, 2)), "y": _packed(ranges[:, k].T)}
        widths = np.nansum((ranges[1, chosen] - ranges[0, chosen]).clip(0), axis=1)
        for layer, k in enumerate(np.argsort(-widths).tolist()):  # so that a large signal hides no small one
            figure["data"][k]["zorder"] = layer
        figures.append(figure)
    return figures


def tool_figures(journal: Journal, tool: int, assessor: Assessor) -> list[Figure]:
    """An edge's cuts, as the model or the baseline judged them. Of a long life, only some cuts are drawn."""
    cuts = journal.rows(
        "SELECT id, place, result, measured_mm FROM (SELECT id, row_number() OVER (ORDER BY id) AS place, "
        "count(*) OVER () AS total FROM cuts WHERE tool = ?) JOIN cuts USING (id) "
        "WHERE (total - place) % (total / ? + 1) = 0 OR measured_mm IS NOT NULL ORDER BY id",
        tool, _SHOWN_CUTS,
    )  # fmt: skip
    if not cuts:
        return []
    rows, x = [cut["result"] for cut in cuts], np.array([cut["place"] for cut in cuts], np.float64)
    x_axis = axis("cut", tickformat="d", dtick=1 if len(cuts) < 8 else None)

    def columns(*names: str) -> np.ndarray:
        return np.array([[row.get(name) for name in names] for row in rows], np.float64).reshape(-1, len(names))

    if assessor.model is None:
        return [_level_figure(x, columns("level")[:, 0], [row.get("operation") for row in rows], x_axis, assessor)]
    if not assessor.judge.clock:
        states = assessor.model.fitted_.states if assessor.model else ()
        y = np.array([states.index(row["state"]) if row["state"] in states else np.nan for row in rows])
        return [series_plot({"state": (x, y)}, x_axis, axis("", names=states), mode="markers")]
    wear, life = columns(*WEAR_COLUMNS), columns(*LIFE_COLUMNS)
    is_known = ~np.isnan(life[:, 0])
    life_plot = band_plot(x[is_known], life[is_known], x_axis, life_axis(rows[-1].get("life_unit") if rows else None))
    if (limit := assessor.judge.limit) is None:
        return [life_plot]
    measured = {"measured": (x, np.array([cut["measured_mm"] for cut in cuts], np.float64))}
    top = 1.1 * max(limit, np.nanmax(np.r_[wear.ravel(), measured["measured"][1], 0]))
    band = band_plot(x[is_known], wear[is_known], x_axis, axis("flank wear [mm]", range=[0, top]))
    band = _with_named_limits(band, {f"limit, {limit:g} mm": limit})
    return [overlaid(band, series_plot(measured, {}, {}, mode="markers", colours=[INK])), life_plot]


def _level_figure(
    x: np.ndarray, levels: np.ndarray, operations: list[str | None], x_axis: Axis, assessor: Assessor
) -> Figure:
    """A line for each operation."""
    rise, names = 100 * assessor.limits.share, np.array([f"operation {own}" if own else "load" for own in operations])
    chosen = {name: (names == name) & ~np.isnan(levels) for name in dict.fromkeys(names.tolist())}
    series = {name: (x[own], 100 * levels[own]) for name, own in chosen.items() if own.any()}
    limits = {
        "change": 100 + 2 * rise,
        "inspect: load has risen": 100 + rise,
        "inspect: load has fallen": 1e4 / (100 + rise),
    }
    values = np.r_[100 * levels, list(limits.values())]
    y_axis = axis("load [% of baseline]", range=[np.nanmin(values) - 5, np.nanmax(values) + 10])
    return _with_named_limits(series_plot(series, x_axis, y_axis, mode="lines+markers"), limits)


def _with_named_limits(figure: Figure, limits: dict[str, float]) -> Figure:
    figure = with_limits(figure, *limits.values())
    for line, name in zip(figure["layout"]["shapes"], limits, strict=True):
        line["label"] = {"text": name, "textposition": "start", "xanchor": "left", "yanchor": "bottom"}
    return figure


def _packed(values: np.ndarray) -> dict[str, str]:
    """As plotly's typed array: writing thousands of numbers as text would hold up an alarm."""
    return {
        "dtype": "f4",
        "bdata": base64.b64encode(np.where(np.isinf(values), np.nan, values).astype("<f4").tobytes()).decode(),
    }
