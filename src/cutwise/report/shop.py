"""The monitor's record as a report: each tool's uses, cutting time and state, its load or wear, and the alarms."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from cutwise.errors import listing
from cutwise.report.blocks import Figure, Section, Summary, Table, counted
from cutwise.report.plots import INK, axis, bar_plot, overlaid, series_plot
from cutwise.report.warnings import explain_warning, warning_codes
from cutwise.wear.decision import AGE_UNKNOWN, CHANGE, INSPECT, UNKNOWN

_PLOTTED_TOOLS, _PLOTTED_OPERATIONS, _PLOTTED_CUTS, _LISTED_ALARMS = 40, 7, 5000, 200
_FIGURES = {"wear_predicted [mm]": "flank wear [mm]", "level": "load [% of the first parts]", "life_left": "life left"}

Alarms = Sequence[Mapping[str, Any]]


def shop_summary(title: str, tools: pl.DataFrame, alarms: Alarms, *, is_simulated: bool) -> Summary:
    """`tools` is the table of `MonitorResult.tools`."""
    if tools.is_empty():
        return Summary(
            title, "No cut was found. Check the roles of the columns with `cutwise inspect`.", False, is_simulated
        )
    minutes = tools["cutting [s]"].sum() / 60
    conclusion = f"{counted(tools.height, 'tool')} made {counted(int(tools['uses'].sum()), 'cut')}"
    conclusion += (
        f" in {minutes:,.1f} minutes of cutting time" * bool(minutes) + f", with {counted(len(alarms), 'alarm')}."
    )
    due = {action: [_name(row) for row in tools.to_dicts() if row["action"] == action] for action in (CHANGE, INSPECT)}
    conclusion += "".join(f" {action.capitalize()} {listing(names)}." for action, names in due.items() if names)
    codes = dict.fromkeys(code.partition(":")[0] for cell in tools["warning"] for code in warning_codes(cell))
    if unknown := int((tools["action"] == UNKNOWN).sum()):
        conclusion += f" The state of {counted(unknown, 'tool')} is unknown, for the reasons in the table."
        if AGE_UNKNOWN in codes:
            conclusion += " If the edges were fresh at the start, give --new-tool."
    rows = [
        ({"machine": row["machine"]} if "machine" in row else {})
        | {name: row[name] for name in ("tool", "uses")}
        | {
            "cutting [min]": _minutes(row["cutting [s]"]),
            "edges": row["edges"],
            "this edge [min]": _minutes(row["age [s]"]),
        }
        | {"load [%]": None if row["level"] is None else round(100 * row["level"]), "action": row["action"]}
        | {"remarks": ", ".join(_remark(code) for code in warning_codes(row["warning"]))}
        for row in tools.to_dicts()
    ]
    text = "The load is that of the tool's latest cuts over idle, in percent of its first parts."
    text += "".join(f" {_remark(code).capitalize()}: {explain_warning(code)}" for code in codes)
    return Summary(
        title, conclusion, not any(due.values()), is_simulated, [Section("Tools", text, [Table.from_records(rows)])]
    )


def shop_page(summary: Summary, cuts: pl.DataFrame, tools: pl.DataFrame, alarms: Alarms) -> Summary:
    """The summary's table first, then a plot for each tool. The alarms come last, since they may fill pages."""
    sections = list(summary.sections)
    if tools["cutting [s]"].sum():
        minutes = {"cutting time": (tools["cutting [s]"].fill_null(0) / 60).to_list()}
        names = [_name(row) for row in tools.to_dicts()]
        sections.append(Section("Cutting time", figures=[bar_plot(names, minutes, axis("cutting time [min]"))]))
    keys = [name for name in ("machine", "tool") if name in cuts.columns]
    for key, own in list(cuts.partition_by(keys, as_dict=True).items())[:_PLOTTED_TOOLS]:
        if figure := _tool_plot(own.with_row_index("use", 1).tail(_PLOTTED_CUTS)):
            sections.append(Section(_name(dict(zip(keys, key, strict=True))).capitalize(), figures=[figure]))
    if alarms:
        rows = [(_name(alarm), alarm["kind"], alarm["message"]) for alarm in alarms[-_LISTED_ALARMS:]]
        text = f"Only the last {_LISTED_ALARMS} are listed." * (len(alarms) > _LISTED_ALARMS)
        sections.append(Section("Alarms", text, [Table(("tool", "alarm", "message"), rows)]))
    return replace(summary, sections=sections)


def _tool_plot(cuts: pl.DataFrame) -> Figure | None:
    """A series for each operation, with the cuts that called for attention marked."""
    column = next((name for name in _FIGURES if name in cuts.columns and cuts[name].count() > 1), None)
    if column is None:
        return None
    names = pl.format("operation {}", "operation").fill_null("cuts") if "operation" in cuts.columns else pl.lit("cuts")
    cuts = cuts.select("use", "action", name=names, y=pl.col(column) * (100 if column == "level" else 1)).drop_nulls(
        "y"
    )

    def points(part: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        return part["use"].to_numpy().astype(float), part["y"].to_numpy()

    operations = sorted(cuts.partition_by("name"), key=len, reverse=True)[:_PLOTTED_OPERATIONS]
    series = {part["name"][0]: points(part) for part in operations}
    figure = series_plot(
        series,
        axis("use of the tool", dtick=1) if cuts["use"][-1] < 12 else axis("use of the tool"),
        axis(_FIGURES[column], rangemode="tozero"),
        mode="markers",
        size=5,
    )
    flagged = cuts.filter(pl.col("action").is_in([INSPECT, CHANGE]))
    if flagged.height:
        figure = overlaid(
            figure, series_plot({"inspect or change": points(flagged)}, {}, {}, mode="markers", colours=[INK], size=6)
        )
    return figure | {"layout": figure["layout"] | {"showlegend": True}}


def _remark(code: str) -> str:
    kind, _, channel = code.partition(":")
    return kind.replace("_", " ") + f" ({channel})" * bool(channel)


def _name(row: Mapping[str, Any]) -> str:
    name = str(row["tool"])
    return (
        "tool " * name.isdigit()
        + name
        + (f" on {row['machine']}" if row.get("machine", "machine") != "machine" else "")
    )


def _minutes(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds / 60, 1)
