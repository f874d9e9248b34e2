"""The history in a journal: alarms, tool changes, readings and corrections, by machine and time."""

import json
from collections.abc import Callable, Collection
from dataclasses import dataclass

import polars as pl

from cutwise.monitor.journal import Journal
from cutwise.monitor.wording import ALARM_TITLES, END_WORDS, in_sentences, tool_in_words
from cutwise.wear.cut import Row

KINDS = ALARM, TOOL_CHANGE, READING, CORRECTION = "alarm", "tool change", "reading", "correction"
_SHOWN_EDGES = 50
_COLUMNS = {
    "time": pl.String, "machine": pl.String, "tool": pl.String, "edge": pl.Int64, "kind": pl.String, "cut": pl.Int64,
    "wear [mm]": pl.Float64, "wear_predicted [mm]": pl.Float64, "level": pl.Float64, "end": pl.String,
    "alarm": pl.String, "acknowledged": pl.String, "text": pl.String,
}  # fmt: skip
_LAST_CUT = "(SELECT max(id) FROM cuts WHERE tool = {})"
_CUT_NUMBER = "(SELECT count(*) FROM cuts AS own WHERE own.tool = cuts.tool AND own.id <= cuts.id)"


@dataclass(frozen=True)
class Selection:
    """Times are the monitor's local ones in ISO form. They may be cut short, to a minute or a day, and both count."""

    machine: str | None = None
    since: str = ""
    until: str = ""
    kinds: Collection[str] = KINDS


def history(journal: Journal, selection: Selection, limit: int | None = None) -> list[Row]:
    """The latest entries, the newest first. Each has the id of its edge, by which an event can correct it."""
    entries: list[Row] = []
    for kind, (time, machine, query, completed) in _SOURCES.items():
        if kind in selection.kinds:
            own = f"AND {machine} = ?4" if selection.machine is not None else "AND ?4 IS NULL"
            rows = journal.rows(
                f"SELECT {time} AS time, {machine} AS machine, {query} AND {time} BETWEEN ?1 AND ?2 {own} "
                f"ORDER BY {time} DESC LIMIT ?3",
                selection.since, selection.until + "~", -1 if limit is None else limit, selection.machine,
            )  # fmt: skip
            entries += [completed(row) | {"kind": kind} for row in rows]
    entries.sort(key=lambda entry: (entry["time"], KINDS.index(entry["kind"]), entry["id"]), reverse=True)
    return entries[:limit]


def history_table(entries: list[Row]) -> pl.DataFrame:
    return pl.DataFrame({name: [entry.get(name) for entry in entries] for name in _COLUMNS}, _COLUMNS)


def edges_of(journal: Journal, machine: str, edge: int) -> list[Row]:
    """The latest edges of the tool that has this edge, and that edge. Each has its readings, as [cut, mm]."""
    own = "FROM tools WHERE machine = ?1 AND key = (SELECT key FROM tools WHERE id = ?2) AND withdrawn IS NULL"
    edges = journal.rows(
        "SELECT tools.id, name AS tool, edge, cuts, started, ended, replaces, is_latest, already_cut_min, "
        "coalesce(standing, result) AS standing, finished FROM tools "
        f"LEFT JOIN cuts ON cuts.id = {_LAST_CUT.format('tools.id')} "
        f"WHERE tools.id IN (SELECT id {own} ORDER BY id = ?2 DESC, edge DESC, id DESC LIMIT ?3) "
        "ORDER BY edge DESC, tools.id DESC",
        machine, edge, _SHOWN_EDGES,
    )  # fmt: skip
    query = (
        "SELECT * FROM (SELECT row_number() OVER (ORDER BY id) AS cut, measured_mm FROM cuts WHERE tool = ?) "
        "WHERE measured_mm IS NOT NULL"
    )
    return [row | {"readings": [list(cut.values()) for cut in journal.rows(query, row["id"])]} for row in edges]


def _alarm(row: Row) -> Row:
    state = " It was withdrawn after a correction." if row["withdrawn"] else ""
    title = ALARM_TITLES.get(row["alarm"], row["alarm"])
    return row | {"title": f"Alarm: {title}", "text": in_sentences(row.pop("message")) + state}


def _tool_change(row: Row) -> Row:
    """Its figures are those of the edge that came out."""
    last = row.pop("standing") or {}
    row |= {key: last.get(key) for key in ("wear_predicted [mm]", "level")}
    text = f"{tool_in_words(row['tool'], row['new_edge'], is_first=True)} was put in"
    text += f", with {row['already_cut_min']:g} minutes of cutting." if row["already_cut_min"] else "."
    if row["cut"]:
        reason = f"{END_WORDS[row['end']]} after" if row["end"] else "came out, with no reason given, after"
        text += f" The old edge {reason} {row['cut']} {'cut' if row['cut'] == 1 else 'cuts'}."
    if row["wear [mm]"] is not None:
        text += f" Its measured wear was {row['wear [mm]']:g} mm."
    elif row["wear_predicted [mm]"] is not None:
        text += f" Its estimated wear was {row['wear_predicted [mm]']:.2f} mm."
    if row["level"] is not None:
        text += f" Its load was {row['level']:.0%} of normal."
    return row | {"title": "Tool change", "text": text}


def _reading(row: Row) -> Row:
    return row | {"title": "Reading", "text": f"{row['wear [mm]']:g} mm was measured after cut {row['cut']}."}


def _correction(row: Row) -> Row:
    return row | {"title": "Correction", "text": json.loads(row.pop("details"))["text"]}


# For each kind: its time, its machine, the rest of its query, and what completes a row. An index serves each time.
_SOURCES: dict[str, tuple[str, str, str, Callable[[Row], Row]]] = {
    ALARM: (
        "raised",
        "alarms.machine",
        "alarms.id, name AS tool, tools.id AS tool_id, edge, cut, kind AS alarm, message, acknowledged, "
        "alarms.withdrawn FROM alarms CROSS JOIN tools ON tools.id = tool WHERE true",
        _alarm,
    ),
    TOOL_CHANGE: (
        "new.started",
        "new.machine",
        "new.id, new.name AS tool, coalesce(old.id, new.id) AS tool_id, coalesce(old.edge, new.edge) AS edge, "
        "new.edge AS new_edge, new.cuts AS new_cuts, new.already_cut_min, new.replaces, "
        'old.cuts AS cut, old.ended AS "end", '
        'measured_mm AS "wear [mm]", coalesce(old.standing, result) AS standing FROM tools AS new '
        f"LEFT JOIN tools AS old ON old.id = new.replaces LEFT JOIN cuts ON cuts.id = {_LAST_CUT.format('old.id')} "
        "WHERE new.withdrawn IS NULL AND (new.name != 'tool' OR old.cuts OR new.cuts AND new.already_cut_min >= 0)",
        _tool_change,
    ),
    READING: (
        "coalesce(measured_at, finished)",
        "tools.machine",
        f'cuts.id, name AS tool, tools.id AS tool_id, edge, {_CUT_NUMBER} AS cut, measured_mm AS "wear [mm]" '
        "FROM cuts INDEXED BY readings CROSS JOIN tools ON tools.id = tool WHERE measured_mm IS NOT NULL",
        _reading,
    ),
    CORRECTION: (
        "time",
        "events.machine",
        "events.id, name AS tool, tools.id AS tool_id, edge, details FROM events "
        "CROSS JOIN tools ON tools.id = json_extract(details, '$.edge') WHERE kind = 'correction'",
        _correction,
    ),
}
