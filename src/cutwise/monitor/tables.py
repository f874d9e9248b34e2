"""A journal as tables: the rows of `wear predict`, its alarms, and a study to train on."""

import json
from collections import Counter
from pathlib import Path

import polars as pl

from cutwise.errors import CutwiseError, listing
from cutwise.io.columns import find_column
from cutwise.io.paths import PathLike
from cutwise.monitor.journal import Journal, reading
from cutwise.monitor.judges.judge import Row
from cutwise.monitor.machine import ONE_MACHINE
from cutwise.runtime import progress
from cutwise.wear.states import GAP
from cutwise.wear.study import tool_key, whole_if_possible

_TEXTS = ("machine", "tool", "cut", "state", "action", "life_unit", "warning")
_BATCH = 5000  # cuts, so that only the table itself grows with the journal


def results_table(journal: Journal, blank: Row) -> pl.DataFrame:
    """A replayed study's rows are in its own order. `blank` gives the columns of a journal with no cuts."""
    parts, last = [_results([{"machine": ONE_MACHINE, "tool": "", "cut": "", **blank}]).clear()], 0
    query = (
        "SELECT cuts.id, machine, study_row, result FROM cuts JOIN tools ON tools.id = tool "
        "WHERE cuts.id > ? ORDER BY cuts.id LIMIT ?"
    )
    while rows := journal.rows(query, last, _BATCH):
        cells = [{"machine": row["machine"], **json.loads(row["result"]), "row": row["study_row"]} for row in rows]
        parts, last = [*parts, _results(cells)], rows[-1]["id"]
    table = pl.concat(parts, how="diagonal")
    if last:
        is_one_study = not table["row"].has_nulls() and table["row"].is_unique().all()
        table = (table.sort("row") if is_one_study else table).drop("row")
    table = table.with_columns(whole_if_possible(table["tool"]), whole_if_possible(table["cut"]))
    return table.drop("machine") if (table["machine"] == ONE_MACHINE).all() else table


def _results(rows: list[Row]) -> pl.DataFrame:
    names = dict.fromkeys(name for row in rows for name in row)
    return pl.DataFrame(rows, {name: pl.String if name in _TEXTS else pl.Float64 for name in names}, strict=False)


def alarm_rows(journal: Journal) -> list[Row]:
    query = (
        "SELECT alarms.id, alarms.machine, name AS tool, kind, message, raised, acknowledged "
        "FROM alarms JOIN tools ON tools.id = tool ORDER BY alarms.id"
    )
    return list(map(dict, journal.rows(query)))


def export_study(journal: PathLike, *, machine: str | None = None) -> pl.DataFrame:
    """A monitor's journal as a study: a row for each cut, with its features and the wear measured after it.

    It may be read while the monitor runs. Tools whose age was never told are left out.
    """
    with reading(Path(journal)) as record:
        record.rows("BEGIN")  # one view of a journal that is growing
        tools = record.rows("SELECT * FROM tools WHERE cuts > 0 ORDER BY id")
        if not (
            chosen := [tool for tool in tools if machine is None or tool_key(tool["machine"]) == tool_key(machine)]
        ):
            names = listing(sorted({tool["machine"] for tool in tools}))
            raise CutwiseError(
                f"{journal}: it has no cuts" + (f" of '{machine}', only of: {names}." if tools else " yet.")
            )
        lives, parts = Counter[tuple[str, str]](), []
        for tool in (tool for tool in chosen if tool["already_cut_min"] is not None):
            lives[tool["machine"], tool["key"]] += 1
            place = "" if tool["machine"] == ONE_MACHINE else f" on {tool['machine']}"
            name = f"{tool['name']} #{lives[tool['machine'], tool['key']]}{place}"
            cuts = record.rows("SELECT * FROM cuts WHERE tool = ? ORDER BY id", tool["id"])
            rows = [_study_row(name, number, dict(cut)) for number, cut in enumerate(cuts, start=1)]
            parts.append(pl.DataFrame(rows, infer_schema_length=None, strict=False))
    if not parts:
        raise CutwiseError(
            f"{journal}: no tool's age was ever told, so none can be learned from. Send new_tool events."
        )
    if len(parts) < len(chosen):
        progress.note(f"Left out, because their age was never told: {len(chosen) - len(parts)} of {len(chosen)} tools.")
    table = pl.concat(parts, how="diagonal_relaxed")
    return table.drop("time [min]") if table["time [min]"].count() == 0 else table


def _study_row(tool: str, number: int, cut: Row) -> Row:
    settings, features = json.loads(cut["settings"]), json.loads(cut["features"])
    time = find_column(settings, "time", source="the journal")
    if time and cut["age_s"] is not None:
        del settings[time]
    return {
        "tool": tool,
        "cut": int(settings.pop("cut", number)),
        "time [min]": None if cut["age_s"] is None else cut["age_s"] / 60,
        "wear [mm]": cut["measured_mm"],
        **settings,
        "warning": GAP if GAP in json.loads(cut["result"])["warning"].split() else None,
        **features,
    }
