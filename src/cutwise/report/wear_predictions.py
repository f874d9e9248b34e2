"""A wear model's predictions as a decision for each tool, with a row and a point for each cut."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from cutwise.errors import listing
from cutwise.report.blocks import Figure, Section, Summary, Table, counted, format_value, percent
from cutwise.report.life import life_axis
from cutwise.report.plots import Axis, axis, band_plot, overlaid, series_plot, with_hover_text
from cutwise.report.warnings import explain_warning, warning_codes
from cutwise.report.wear_pages import WEAR_AXIS
from cutwise.units import join_header
from cutwise.wear.decision import CHANGE, CONTINUE, INSPECT, LIFE_COLUMNS, UNKNOWN
from cutwise.wear.flank import WEAR_COLUMNS
from cutwise.wear.model import Fitted
from cutwise.wear.study import ONE_TOOL, Study

_ACTION_COLOURS = {CONTINUE: "#0072b2", INSPECT: "#e69f00", CHANGE: "#c0271a", UNKNOWN: "#555555"}
_URGENCY = (CHANGE, UNKNOWN, INSPECT, CONTINUE)
_NAMED_TOOLS, _SHOWN_TOOLS, _SHOWN_CUTS = 6, 40, 1000


def latest_cuts(study: Study, predictions: pl.DataFrame) -> pl.DataFrame:
    return predictions[[int(rows[-1]) for rows in study.tool_rows]]


def prediction_page(fitted: Fitted, model_file: Path, study: Study, predictions: pl.DataFrame) -> Summary:
    tools = sorted((predictions[rows] for rows in study.tool_rows), key=lambda cuts: _URGENCY.index(_advice(cuts)))
    conclusion = " ".join(map(_decision, tools[:_NAMED_TOOLS]))
    conclusion += f" The table has the other {counted(len(tools) - _NAMED_TOOLS, 'tool')}." * (
        len(tools) > _NAMED_TOOLS
    )
    codes = [warning_codes(cell) for cell in predictions["warning"]]
    if warned := sum(map(bool, codes)):
        conclusion += f" There are warnings on {warned} of {counted(len(codes), 'cut')}."
    conclusion += f" {fitted.validation.conclusion()}" * (not fitted.validation.is_sound)

    given = Path(study.source).name if study.headers else listing((Path(str(own)).name for own in study.files or ()), 3)
    introduction = (
        f"The model {model_file.name}, which learned from {fitted.origin.study}, judged {counted(len(study), 'cut')} "
        f"in {given}." + f" The wear limit is {fitted.limit or 0:g} mm." * bool(fitted.limit)
    )
    text = f"The {_SHOWN_TOOLS} most urgent tools are shown in detail below." * (len(tools) > _SHOWN_TOOLS)
    latest = [Section("Each tool's latest cut", text, [_marked_table(pl.concat(cuts.tail(1) for cuts in tools))])]
    sections = [
        *latest * (len(tools) > 1),
        *[_warnings_section(predictions, codes)] * bool(warned),
        *(_tool_section(fitted, cuts) for cuts in tools[:_SHOWN_TOOLS]),
        Section("How far to trust the model", fitted.validation.conclusion()),
    ]
    is_good = fitted.validation.is_sound and _advice(tools[0]) == CONTINUE
    is_simulated = fitted.origin.is_simulated or study.is_simulated
    return Summary("When to change the tool", conclusion, is_good, is_simulated, sections, introduction)


def wear_table(predictions: pl.DataFrame) -> Table:
    """Predictions for a person to read: each interval stands with its estimate."""
    rows = predictions.to_dicts()
    if "life_left" not in predictions.columns:
        return Table.from_records(rows)
    last = predictions.columns[predictions.columns.index("warning") :]
    longest = max(row["life_left_high"] for row in rows)
    digits = 0 if longest >= 100 else 3 if 0 < longest < 3 else 1
    for row in rows:
        if WEAR_COLUMNS[0] in row:
            row["wear [mm]"] = _with_interval(*map(row.pop, WEAR_COLUMNS), digits=3)
        unit = row.pop("life_unit")
        row[join_header("remaining life", unit)] = _with_interval(*map(row.pop, LIFE_COLUMNS), digits=digits)
        if "life_left_by_age" in row:
            del row["state"]
            row[join_header("by age alone", unit)] = f"{row.pop('life_left_by_age'):.{digits}f}"
        row["risk"] = percent(row.pop("risk"))
        row |= {name: row.pop(name) for name in last}
    return Table.from_records(rows)


def _with_interval(estimate: float, low: float, high: float, *, digits: int) -> str:
    return f"{estimate:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def _advice(cuts: pl.DataFrame) -> str:
    """The action after the latest cut, but an earlier `change` still stands: a tool does not get sharper."""
    return CHANGE if CHANGE in cuts["action"] else str(cuts["action"][-1])


def _decision(cuts: pl.DataFrame) -> str:
    last, advice = cuts.row(-1, named=True), _advice(cuts)
    name = "the tool" if last["tool"] == ONE_TOOL else f"tool {last['tool']}"
    if advice == CHANGE:
        first = int((cuts["action"] == CHANGE).arg_true()[0])
        since = f" It has made {counted(len(cuts) - first - 1, 'cut')} since." * (first < len(cuts) - 1)
        return f"Change {name} after cut {cuts['cut'][first]}.{since}"
    if advice == INSPECT:
        return f"Inspect {name} after cut {last['cut']}."
    if advice == UNKNOWN:
        return f"Check {name} and the sensors: its state after cut {last['cut']} is unknown."
    left = (
        f" It has about {last['life_left']:.3g} {last['life_unit'] or 'units of time'} left."
        if "life_left" in last
        else ""
    )
    return f"Continue with {name} after cut {last['cut']}.{left}"


def _marked_table(cuts: pl.DataFrame) -> Table:
    return replace(wear_table(cuts), marked=set((cuts["action"] != CONTINUE).arg_true()))


def _warnings_section(predictions: pl.DataFrame, codes: list[list[str]]) -> Section:
    cuts = defaultdict(list)
    for tool, cut, own in zip(predictions["tool"], predictions["cut"], codes, strict=True):
        for code in own:
            cuts[code, tool].append(cut)
    rows = [(tool, listing(own), code, explain_warning(code)) for (code, tool), own in cuts.items()]
    return Section("Warnings", tables=[Table(("tool", "cuts", "warning", "meaning"), rows[:_SHOWN_CUTS])])


def _tool_section(fitted: Fitted, cuts: pl.DataFrame) -> Section:
    x = cuts["cut"].to_numpy() if cuts["cut"].dtype.is_numeric() else np.arange(1, len(cuts) + 1)
    x_axis = axis("cut", dtick=1) if np.ptp(x) < 10 else axis("cut")
    if "life_left" in cuts.columns:
        life = cuts.select(LIFE_COLUMNS).to_numpy()
        bands = [(life, band_plot(x, life, x_axis, life_axis(cuts["life_unit"][0])))]
        if fitted.limit:
            wear = cuts.select(WEAR_COLUMNS).to_numpy()
            bands.insert(0, (wear, band_plot(x, wear, x_axis, WEAR_AXIS, limit=fitted.limit)))
        figures = [overlaid(band, _by_action(cuts, x, values[:, 0], {}, {})) for values, band in bands]
    else:
        y = np.array([0 if state is None else fitted.states.index(state) + 1 for state in cuts["state"]])
        figures = [_by_action(cuts, x, y, x_axis, axis("", names=("no state", *fitted.states)))]
    text = _decision(cuts) + f" The table has its last {_SHOWN_CUTS:,} cuts." * (len(cuts) > _SHOWN_CUTS)
    title = "Each cut" if cuts["tool"][0] == ONE_TOOL else f"Tool {cuts['tool'][0]}"
    return Section(title, text, [_marked_table(cuts.tail(_SHOWN_CUTS).drop("tool"))], figures)


def _by_action(cuts: pl.DataFrame, x: np.ndarray, y: np.ndarray, x_axis: Axis, y_axis: Axis) -> Figure:
    """A marker for each cut, whose tip is that cut's row."""
    table, figures = wear_table(cuts.drop("tool", "cut")), []
    tips = np.array([
        "\n".join(f"{name}: {format_value(cell)}" for name, cell in zip(table.headers, row, strict=True) if cell)
        for row in table.rows
    ])  # fmt: skip
    for action, colour in _ACTION_COLOURS.items():
        if (own := (cuts["action"] == action).to_numpy()).any():
            points = series_plot({action: (x[own], y[own])}, x_axis, y_axis, mode="markers", colours=[colour])
            figures.append(with_hover_text(points, tips[own].tolist()))
    figure = overlaid(*figures)
    return figure | {"layout": figure["layout"] | {"showlegend": True}}
