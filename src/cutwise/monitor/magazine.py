"""The magazine: the latest edge of each of a machine's tools, and which of them are due next across the shop."""

from collections.abc import Collection, Mapping
from math import inf
from pathlib import Path

from cutwise.io.paths import natural_order
from cutwise.monitor.alarms import HELD_ACTIONS
from cutwise.monitor.journal import Journal
from cutwise.monitor.tools import URGENCY
from cutwise.monitor.wording import explain
from cutwise.report.warnings import warning_codes
from cutwise.units import unit_factor
from cutwise.wear.cut import Row
from cutwise.wear.decision import CHANGE, INSPECT, UNKNOWN, decide
from cutwise.wear.study import ONE_TOOL

_MOST_TOOLS, _MOST_DUE = 500, 12
_RAISED_LEVEL = 1.1  # without a model, a tool is listed as due from this level on
_ON_EVERY_ROW = "simulated_model"  # the page says so once, at its top
_QUERY = f"""
SELECT tools.id, name, edge, cuts, already_cut_min, tools.age_s, model_age, model_age_unit, conditions,
    coalesce(standing, result) AS standing, finished, measured_mm,
    (SELECT group_concat(kind, ' ') FROM alarms WHERE tool = tools.id AND (acknowledged IS NULL OR cuts_to_clear))
    AS held
FROM tools LEFT JOIN cuts ON cuts.id = (SELECT max(id) FROM cuts WHERE tool = tools.id)
WHERE tools.id = ? OR tools.id IN (
    SELECT id FROM tools WHERE machine = ? AND is_latest AND ended IS NULL ORDER BY id DESC LIMIT {_MOST_TOOLS}
)
"""


def advice_for(standing: Row | None, held: Collection[str]) -> str:
    """The action for an edge, from how it stands and from the kinds of alarm that still hold for it."""
    actions = {*map(HELD_ACTIONS.get, held), standing["action"] if standing else UNKNOWN}
    return decide(is_worn_out=CHANGE in actions, is_untrusted=UNKNOWN in actions, needs_inspection=INSPECT in actions)


class Magazine:
    """It is read from the journal, and only when something has changed, so no tool has to be rebuilt for it."""

    def __init__(self, machine: str, journal: Journal) -> None:
        self._machine, self._journal = machine, journal
        self._version: object = None
        self._rows: list[Row] = []

    def rows(self, in_use: int, changes: object) -> list[Row]:
        """A row for each tool, by name. `changes` differs from last time if a tool or an alarm has changed."""
        if self._version != (in_use, changes):
            edges = self._journal.rows(_QUERY, in_use, self._machine)
            rows = [
                self._row(edge, in_use)
                for edge in edges
                if edge["cuts"] or edge["name"] != ONE_TOOL or edge["id"] == in_use
            ]
            self._rows = sorted(rows, key=lambda row: natural_order(Path(row["tool"])))
            self._version = in_use, changes
        return self._rows

    def _row(self, edge: Row, in_use: int) -> Row:
        standing = edge["standing"]
        codes = warning_codes(standing and standing["warning"])
        seconds = edge["age_s"] if edge["cuts"] else 60 * (edge["already_cut_min"] or 0)
        return {
            "machine": self._machine,
            "tool": edge["name"],
            "tool_id": edge["id"],
            "is_in_use": edge["id"] == in_use,
            "action": advice_for(standing, (edge["held"] or "").split()),
            "warnings": [explain(code) for code in codes if code != _ON_EVERY_ROW],
            "is_age_known": edge["already_cut_min"] is not None,
            "cutting_min": None if seconds is None else round(seconds / 60, 3),
            "last_cut": edge["finished"],
            **{key: edge[key] for key in ("edge", "cuts", "model_age", "model_age_unit", "measured_mm")},
            **{key: edge[key] for key in ("standing", "conditions")},
        }


def due_next(magazines: Mapping[str, list[Row]]) -> list[Row]:
    """The tools that need attention, and then those with the least cutting time left or the highest load."""
    due = [
        row
        for rows in magazines.values()
        for row in rows
        if row["action"] in (CHANGE, INSPECT)
        or (row["action"] != UNKNOWN and (_minutes_left(row) < inf or _level(row) >= _RAISED_LEVEL))
    ]
    due.sort(key=lambda row: (-URGENCY.index(row["action"]), _minutes_left(row), -_level(row)))
    return due[: max(_MOST_DUE, sum(row["action"] == CHANGE for row in due))]


def _level(row: Row) -> float:
    return (row["standing"] or {}).get("level") or 0.0


def _minutes_left(row: Row) -> float:
    """A life in cuts or holes is converted at the rate that this edge has cut them."""
    standing = row["standing"] or {}
    if standing.get("life_left") is None:
        return inf
    rate = row["cutting_min"] / row["model_age"] if row["cutting_min"] and row["model_age"] else 1.0
    return float(standing["life_left"] * (unit_factor(standing["life_unit"], "min") or rate))
