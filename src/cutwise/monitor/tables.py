"""A journal as tables: the rows of `wear predict`, and its alarms."""

import polars as pl

from cutwise.monitor.journal import Journal
from cutwise.monitor.judges.judge import Row
from cutwise.monitor.machine import ONE_MACHINE
from cutwise.monitor.schema import RESULT_TEXTS
from cutwise.wear.study import whole_if_possible

_BATCH = 5000  # cuts, so that only the table itself grows with the journal


def results_table(journal: Journal, blank: Row) -> pl.DataFrame:
    """A replayed study's rows are in its own order. `blank` gives the columns of a journal with no cuts."""
    parts, last = [_results([{"machine": ONE_MACHINE, "tool": "", "cut": "", **blank}]).clear()], 0
    query = (
        "SELECT cuts.id, machine, study_row, result FROM cuts JOIN tools ON tools.id = tool "
        "WHERE cuts.id > ? ORDER BY cuts.id LIMIT ?"
    )
    while rows := journal.rows(query, last, _BATCH):
        cells = [{"machine": row["machine"], **row["result"], "row": row["study_row"]} for row in rows]
        parts, last = [*parts, _results(cells)], rows[-1]["id"]
    table = pl.concat(parts, how="diagonal")
    if last:
        is_one_study = not table["row"].has_nulls() and table["row"].is_unique().all()
        table = (table.sort("row") if is_one_study else table).drop("row")
    table = table.with_columns(whole_if_possible(table["tool"]), whole_if_possible(table["cut"]))
    return table.drop("machine") if (table["machine"] == ONE_MACHINE).all() else table


def _results(rows: list[Row]) -> pl.DataFrame:
    names = dict.fromkeys(name for row in rows for name in row)
    return pl.DataFrame(rows, {name: pl.String if name in RESULT_TEXTS else pl.Float64 for name in names}, strict=False)


def alarm_rows(journal: Journal) -> list[Row]:
    query = (
        "SELECT alarms.id, alarms.machine, name AS tool, kind, message, raised, acknowledged "
        "FROM alarms JOIN tools ON tools.id = tool ORDER BY alarms.id"
    )
    return journal.rows(query)
