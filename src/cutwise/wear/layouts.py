"""Wear curves as people keep them (a column or a block for each tool), brought to one row for each cut of a tool."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from cutwise.errors import CutwiseError
from cutwise.io.columns import Texts, as_text, as_tuple, find_column, holds_numbers, require_column, require_numbers
from cutwise.runtime import progress
from cutwise.units import join_header, split_header, unit_factor

_JOINT = " / "  # between the parts of a tool's name
_IDENTIFIER = re.compile(
    r"(tool|insert|cutter|drill|edge|corner|rep\w*|run|test|trial|exp\w*|case|sample|block|batch|lot|serial|machine)?"
    r"[\W_]*(id|no|nr|num|number|name)?\W*",
    re.IGNORECASE,
)
_OF_A_TOOL = re.compile(r"(?P<tool>.+?)[\s_]+(?P<kind>time|cut|wear|vb)", re.IGNORECASE)
_NUMBER = r"\d+(?:[.,]\d+)?"
_SETTING = re.compile(
    rf"(?:(?P<name>[^\W\d]\w{{0,30}})\s*=\s*|(?<![\w.,]))(?P<value>{_NUMBER})\s*"
    r"(?P<unit>(?:m/min|mm/min|mm/rev|mm/tooth|ft/min|rpm|sfm|mm)\b)?"
)
_NAMES_OF_UNITS = {"m/min": "speed", "ft/min": "speed", "sfm": "speed", "rpm": "speed", "mm/rev": "feed"}
_LONGEST_TITLE = 200

Table = tuple[pl.DataFrame, np.ndarray]  # the cells, and the data row in the source that each row came from


def tool_columns(headers: Sequence[str], tool: Texts | None, source: str) -> list[str]:
    """The columns that together name a tool, or none if one is missing. A text may list them with commas."""
    names = as_tuple(tool or "tool")
    if len(names) == 1 and (header := find_column(headers, names[0], source=source)):
        return [header]
    found = [find_column(headers, part.strip(), source=source) for name in names for part in name.split(",")]
    if all(found):
        return list(dict.fromkeys(filter(None, found)))
    return [header] if (header := find_column(headers, "tool", source=source)) and len(found) == 1 else []


def with_one_tool_column(table: pl.DataFrame, headers: Sequence[str]) -> pl.DataFrame:
    """Columns such as `insert` and `edge` are joined into `tool`. One such as `speed` stays as a condition too."""
    parts = pl.DataFrame([as_text(table[header]) for header in headers])
    names = parts.select(tool=pl.concat_str(pl.all(), separator=_JOINT))
    return pl.DataFrame(
        [*(own for own in table if not (own.name in (*headers, "tool") and _is_identifier(own.name))), *names]
    )


def row_with_one_tool_column(row: Mapping[str, Any], headers: Sequence[str]) -> dict[str, Any]:
    return with_one_tool_column(pl.DataFrame([dict(row)]), headers).row(0, named=True)


def by_tool(
    table: pl.DataFrame, rows: np.ndarray, wear: Sequence[str], wear_unit: str | None, source: str
) -> Table | None:
    """The table with a `tool` column, and with any conditions that the tools' titles give. None for other layouts."""
    if find_column(table.columns, "file", source=source) and "block" not in table.columns:
        return None
    if "block" in table.columns:
        found: Table | None = table.rename({"block": "tool"}), rows
    elif _is_list_of_tools(table, source):
        return table.with_columns(tool=pl.Series(rows)), rows
    else:
        parts = _side_by_side(table) or _columns_of_wear(table, wear, wear_unit, source)
        found = _stacked(parts, rows, source) if len(parts) > 1 else None
    return found and (_with_settings(found[0], source), found[1])


def _is_list_of_tools(table: pl.DataFrame, source: str) -> bool:
    """Whether most rows have an end or a life, and none has wear."""
    header = find_column(table.columns, "end", "life", "tool life", source=source)
    has_wear = find_column(table.columns, "wear", "VB", source=source)
    return bool(header and not has_wear and as_text(table[header]).count() > max(1, table.height / 2))


def _is_identifier(header: str) -> bool:
    return _IDENTIFIER.fullmatch(header) is not None


def _side_by_side(table: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """Each tool's age and wear, from headers such as `Tool 1 time [min]` and `Tool 1 VB [mm]`."""
    tools: dict[str, dict[bool, pl.Series]] = {}
    for column in table:
        name, unit = split_header(column.name)
        if match := _OF_A_TOOL.fullmatch(name[:_LONGEST_TITLE]):
            is_wear = match["kind"].lower() in ("wear", "vb")
            tools.setdefault(match["tool"], {})[is_wear] = column.alias(join_header(match["kind"].lower(), unit))
    is_paired = all(len(own) == 2 for own in tools.values())
    return {tool: pl.DataFrame([own[False], own[True]]) for tool, own in tools.items()} if is_paired else {}


def _columns_of_wear(
    table: pl.DataFrame, wear: Sequence[str], wear_unit: str | None, source: str
) -> dict[str, pl.DataFrame]:
    """Any other column may only give the age: in a table with signals, the columns of wear are one tool's flutes."""
    ages = [header for name in ("time", "cut") if (header := find_column(table.columns, name, source=source))]
    if wear:
        headers = [require_column(table.columns, name, source=source, fix="Correct --wear.") for name in wear]
        shared = [header for header in table.columns if header not in headers]
        is_alone = len(shared) <= max(1, len(ages))
        return {
            split_header(own)[0]: table.select(table[name] for name in (*shared, own)) for own in headers if is_alone
        }
    others = [column for column in table if column.name not in ages]
    units = [split_header(column.name)[1] for column in others]
    if not (ages and len(others) > 1 and all(map(holds_numbers, others))):
        return {}
    if not any(units) and not wear_unit:
        raise CutwiseError(
            f"{source}: there is no 'tool' column. If each column is the wear of one tool, give its unit with "
            "--wear-unit mm or um. Otherwise, name the tools' column with --tool."
        )
    if not all(unit_factor(unit or wear_unit, "mm") for unit in units):
        return {}
    return {
        split_header(own.name)[0]: pl.DataFrame([*(table[age] for age in ages), own.alias(join_header("wear", unit))])
        for own, unit in zip(others, units, strict=True)
    }


def _stacked(tools: Mapping[str, pl.DataFrame], rows: np.ndarray, source: str) -> Table:
    """A row for each cut of each tool, up to its last measurement, which is in the last column of its part."""
    parts = []
    for name, own in tools.items():
        measured = np.flatnonzero(~np.isnan(require_numbers(own[:, -1], source=source, rows=rows)))
        parts.append(own.head(measured.max(initial=0) + 1).with_columns(tool=pl.lit(name)))
    progress.note(f"{source} has no 'tool' column, so each of the {len(tools)} columns of wear is taken as one tool.")
    return pl.concat(parts, how="diagonal_relaxed"), np.concatenate([rows[: part.height] for part in parts])


def _with_settings(table: pl.DataFrame, source: str) -> pl.DataFrame:
    """With the conditions in titles such as `vc = 150 m/min, f = 0.2 mm/rev`, if every title has the same ones."""
    settings = {title: _settings(title or "") for title in table["tool"].unique(maintain_order=True)}
    if len({tuple(own) for own in settings.values()}) > 1:
        return table
    headers = [own for own in next(iter(settings.values())) if not find_column(table.columns, own, source=source)]
    return table.with_columns(pl.Series(own, [settings[title][own] for title in table["tool"]]) for own in headers)


def _settings(title: str) -> dict[str, float]:
    found = (
        (own["name"] or _NAMES_OF_UNITS.get(own["unit"]), own) for own in _SETTING.finditer(title[:_LONGEST_TITLE])
    )
    return {
        join_header(name, match["unit"]): float(match["value"].replace(",", "."))
        for name, match in found
        if name and not _is_identifier(name)
    }
