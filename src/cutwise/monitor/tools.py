"""A machine's tools. The journal has their cuts, so a tool that is not in memory is rebuilt from it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import isnan
from typing import Any

from cutwise.monitor.assessor import Assessor, live_cut
from cutwise.monitor.journal import Journal, now
from cutwise.monitor.operations import Operations, is_use
from cutwise.wear.cut import Cut, Row
from cutwise.wear.judge import TrackedTool
from cutwise.wear.sensors import CUTTING
from cutwise.wear.study import tool_key

_IN_MEMORY = 256  # tools of one machine
_INHERITED_EDGES, _INHERITED_CUTS = 2, 200  # from which a restart learns the baselines that a new edge starts with
_LAST_ID = 2**63 - 1
_COARSE = 0.1  # a signal is coarse if this share of a window's samples is at its extremes


@dataclass
class Tool:
    """One cutting edge, from the time that it was put in new. A name can stand for many, one after another."""

    id: int
    name: str
    already_cut: float | None  # min; None if nobody has said
    assessor: Assessor
    tracked: TrackedTool
    operations: Operations  # what a control's log has shown of it
    latest: Row | None = None
    measured: float | None = None  # mm, since the latest cut
    unjudged: float = 0.0  # s of cutting that gave no row, and that will be added to the next cut
    fingerprints: dict[int | None, tuple[int, int]] = field(default_factory=dict)  # of each cut: its id, and its number

    @property
    def cuts(self) -> int:
        return self.tracked.age.cuts

    @property
    def seconds(self) -> float | None:
        """Its cutting time. None if a cut had neither a time nor a recording."""
        return None if isnan(self.tracked.age.seconds) else self.tracked.age.seconds + self.unjudged


def fingerprint(features: Mapping[str, Any]) -> int | None:
    """A hash by which a repeated cut is recognised, since noise never repeats. None for flat or coarse signals."""
    channels = [name.removesuffix(".pinned") for name in features if name.endswith(".pinned")]
    if any(features.get(f"{name}.variance") and (features[f"{name}.pinned"] or 0) < _COARSE for name in channels):
        return hash(tuple(value for name, value in features.items() if name != CUTTING))
    return None


def cuts_of(journal: Journal, tool: Row) -> list[Row]:
    """The cuts of a row in the table of tools. If one had been deleted, the tool would seem younger than it is."""
    cuts = journal.rows("SELECT * FROM cuts WHERE tool = ? ORDER BY id", tool["id"])
    if len(cuts) != tool["cuts"]:
        raise journal.edited_error(
            f"the tool with id {tool['id']} has {len(cuts)} rows in 'cuts' and counts {tool['cuts']}"
        )
    return cuts


class ToolStore:
    """One machine's tools, of which the most recently used are kept in memory."""

    def __init__(self, machine: str, journal: Journal, assessor_of: Callable[[str], Assessor]) -> None:
        self._machine, self._journal, self._assessor_of = machine, journal, assessor_of
        self._latest: dict[str, int] = {}  # the id of the latest edge, by the key of its name
        self._tools: dict[int, Tool] = {}  # the most recently used last

    def find(self, name: str, *, before: int = _LAST_ID) -> Tool | None:
        """The latest tool of this name, of those with an id under `before`."""
        if (latest := self._latest.get(tool_key(name), before)) < before:
            return self.get(latest)
        row = self._journal.first(
            "SELECT id FROM tools WHERE machine = ? AND key = ? AND id < ? ORDER BY id DESC LIMIT 1",
            self._machine, tool_key(name), before,
        )  # fmt: skip
        if row and before == _LAST_ID:
            self._latest[tool_key(name)] = row["id"]
        return row and self.get(row["id"])

    def get(self, number: int) -> Tool:
        self._tools[number] = self._tools.pop(number) if number in self._tools else self._restored(number)
        if len(self._tools) > _IN_MEMORY:
            del self._tools[next(iter(self._tools))]
        return self._tools[number]

    def start(self, name: str, already_cut: float | None) -> Tool:
        assessor = self._assessor_of(name)
        tracked = TrackedTool(assessor.judge, name, already_cut)  # it may refuse the age
        if replaced := self.find(name):
            del self._tools[replaced.id]
        cells = {"machine": self._machine, "name": name, "key": tool_key(name), "already_cut_min": already_cut}
        number = self._latest[tool_key(name)] = self._journal.add("tools", started=now(), **cells)
        operations = Operations(assessor.limits, _is_fresh(already_cut), replaced.operations if replaced else None)
        self._tools[number] = Tool(number, name, already_cut, assessor, tracked, operations)
        return self.get(number)

    def end(self, tool: Tool, end: str) -> None:
        """Record why the edge came out."""
        self._journal.rows("UPDATE tools SET ended = ? WHERE id = ?", end, tool.id)

    def record(self, tool: Tool, cut: Cut, row: Row, study_row: int | None) -> int:
        """Write an assessed cut to the journal, and return its id."""
        tool.latest, tool.unjudged, tool.measured = row, 0.0, None if isnan(cut.wear) else cut.wear
        self.save_age(tool)
        cells = {"settings": cut.named_conditions, "features": cut.named_features, "measured_mm": tool.measured}
        number = self._journal.add(
            "cuts", tool=tool.id, finished=now(), age_s=tool.seconds, study_row=study_row, result=row, **cells
        )
        tool.fingerprints.setdefault(fingerprint(cut.named_features), (number, tool.cuts))
        return number

    def add_time(self, tool: Tool, seconds: float) -> None:
        tool.unjudged += seconds
        self.save_age(tool)

    def save_age(self, tool: Tool, under_way: float = 0.0) -> None:
        """Write the tool's age to the journal, with the seconds of a cut that is `under_way`."""
        self._journal.rows(
            "UPDATE tools SET cuts = ?, age_s = ? + ?, unjudged_s = ? WHERE id = ?",
            tool.cuts, tool.seconds, under_way, tool.unjudged, tool.id,
        )  # fmt: skip

    def seconds_after(self, tool: Tool, cut: int) -> float:
        """The cutting time since the tool's cut of this number."""
        query = "SELECT id, features FROM cuts WHERE tool = ? ORDER BY id LIMIT -1 OFFSET ?"
        return sum(row["features"].get(CUTTING, 0.0) for row in self._journal.rows(query, tool.id, cut))

    def measure(self, tool: Tool, wear: float, cut: int) -> None:
        """Record the wear in mm after the tool's cut of this number. It replaces an earlier measurement."""
        self._journal.rows(
            "UPDATE cuts SET measured_mm = ? WHERE id = (SELECT id FROM cuts WHERE tool = ? ORDER BY id LIMIT ?, 1)",
            wear, tool.id, cut - 1,
        )  # fmt: skip
        self._tools.pop(tool.id, None)

    def withdraw(self, cut: int) -> tuple[Tool, float | None]:
        """Delete the cut with this id. Returns its tool, and the wear in mm that was measured after it."""
        row = self._journal.one("SELECT id, tool, measured_mm FROM cuts WHERE id = ?", cut, what=f"cut {cut}")
        self._journal.rows("DELETE FROM cuts WHERE id = ?", cut)
        self._journal.rows("UPDATE tools SET cuts = cuts - 1 WHERE id = ?", row["tool"])
        self._tools.pop(row["tool"], None)
        return self.get(row["tool"]), row["measured_mm"]

    def _restored(self, number: int) -> Tool:
        stored = self._journal.one("SELECT * FROM tools WHERE id = ?", number, what=f"the tool with id {number}")
        name, minutes = stored["name"], stored["already_cut_min"]
        rows = cuts_of(self._journal, stored)
        try:
            cuts = [live_cut(row["settings"], row["features"], row["measured_mm"]) for row in rows]
            assessor = self._assessor_of(name)
            tracked, operations = assessor.restore(name, minutes, cuts), self._operations(stored, rows, assessor)
            tool = Tool(number, name, minutes, assessor, tracked, operations, unjudged=stored["unjudged_s"])
            for count, row in enumerate(rows, start=1):
                tool.fingerprints.setdefault(fingerprint(row["features"]), (row["id"], count))
                tool.latest, tool.measured = row["result"], row["measured_mm"]
        except (TypeError, ValueError) as failure:
            raise self._journal.edited_error(
                f"the cuts of the tool with id {number} cannot be used ({failure})"
            ) from None
        return tool

    def _operations(self, stored: Row, rows: list[Row], assessor: Assessor) -> Operations:
        """Learn an edge's operations again, after the first cuts of the edges before it."""
        query = "SELECT * FROM tools WHERE machine = ? AND key = ? AND id < ? AND cuts ORDER BY id DESC LIMIT ?"
        earlier = self._journal.rows(query, self._machine, stored["key"], stored["id"], _INHERITED_EDGES)
        query = "SELECT id, settings, features FROM cuts WHERE tool = ? ORDER BY id LIMIT ?"
        operations = None
        for edge in [*reversed(earlier), stored]:
            operations = Operations(assessor.limits, _is_fresh(edge["already_cut_min"]), operations)
            for row in rows if edge is stored else self._journal.rows(query, edge["id"], _INHERITED_CUTS):
                if is_use(row["features"]):
                    operations.assess(row["settings"], row["features"])
        assert operations is not None
        return operations


def _is_fresh(already_cut: float | None) -> bool | None:
    return None if already_cut is None else already_cut == 0
