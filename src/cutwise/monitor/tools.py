"""A machine's tools. The journal has their cuts, so a tool that is not in memory is rebuilt from it."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from math import isnan
from typing import Any

from cutwise.monitor.assessor import Assessor, live_cut
from cutwise.monitor.baseline import operation_of
from cutwise.monitor.journal import Journal, now
from cutwise.monitor.limits import LEARNING
from cutwise.monitor.operations import LIGHT_CUT, Operations, is_use, key_of
from cutwise.report.warnings import warning_codes
from cutwise.wear.cut import Cut, Row
from cutwise.wear.decision import CHANGE, CONTINUE, INSPECT, UNKNOWN
from cutwise.wear.judge import TrackedTool
from cutwise.wear.sensors import CUTTING
from cutwise.wear.study import tool_key

RECENT_CUTS, URGENCY = 20, (UNKNOWN, CONTINUE, INSPECT, CHANGE)
_IN_MEMORY = 256  # tools of one machine
_INHERITED_EDGES, _INHERITED_CUTS = 2, 200  # from which a restart learns the baselines that a new edge starts with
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
    edge: int = 1  # it is this edge of its name
    replaces: int | None = None  # the id of the edge that came out for it
    ended: str | None = None  # why it came out
    conditions: Row | None = None  # as they were given, when it was last in use
    latest: Row | None = None  # the latest cut's row
    standing: Row | None = None  # how it stands now: a row that heeds its other operations, and any reading since
    model_age: tuple[float | None, str | None] = (None, None)  # and its unit, on the clock that gives the life left
    measured: float | None = None  # mm, since the latest cut
    unjudged: float = 0.0  # s of cutting that gave no row, and that will be added to the next cut
    fingerprints: dict[int | None, tuple[int, int]] = field(default_factory=dict)  # of each cut: its id, and its number
    _recent: deque[Row] = field(default_factory=lambda: deque(maxlen=RECENT_CUTS))
    _learned: Counter[str] = field(default_factory=Counter)  # cuts, by operation

    @property
    def cuts(self) -> int:
        return self.tracked.age.cuts

    @property
    def seconds(self) -> float | None:
        """Its cutting time. None if a cut had neither a time nor a recording."""
        return None if isnan(self.tracked.age.seconds) else self.tracked.age.seconds + self.unjudged

    def remember(self, cut: Cut, row: Row) -> None:
        """Keep the result of its next cut."""
        self.latest, self.measured = row, None if isnan(cut.wear) else cut.wear
        if LEARNING in warning_codes(row["warning"]):
            features = cut.named_features
            self._learned[key := key_of(features) if is_use(features) else operation_of(cut.named_conditions)] += 1
            row = row | {"learning_cut": self._learned[key]}
        self._recent.append(row)

    def take_stock(self, cut: Cut) -> None:
        """Work out how it stands after its latest cut."""
        row, judge, tracker = self._recent[-1], self.assessor.judge, self.tracked.tracker
        if not self.assessor.model and "operation" in row:  # each operation has a level of its own
            worst = most_urgent(self._recent)
            row = worst if worst["action"] in (INSPECT, CHANGE) or LIGHT_CUT in warning_codes(row["warning"]) else row
        if self.measured is not None and tracker and (found := self.assessor.after_reading(tracker, row)):
            row = row | found.row(judge.columns)
        if self.assessor.model and judge.clock and tracker:
            (age,), unit = judge.clock.shown([self.tracked.age.value], cut.time_header)
            self.model_age = age, unit
        self.standing = row


def most_urgent(rows: Iterable[Row]) -> Row:
    """Of the latest cuts of each operation, the one that calls for most attention."""
    latest = {row.get("operation"): row for row in rows}
    return max(latest.values(), key=lambda row: (URGENCY.index(row["action"]), row.get("level") or 0), default={})


def stored_cut(row: Row) -> Cut:
    """The cut that a row of the journal holds."""
    return live_cut(row["settings"], row["features"], row["measured_mm"])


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
        self._unsaved: dict[int, tuple[Tool, Cut]] = {}  # each with its latest cut
        self.changes = 0  # rises when the magazine may look different

    def find(self, name: str) -> Tool | None:
        """The latest edge of this name."""
        if (key := tool_key(name)) not in self._latest:
            query = "SELECT id FROM tools WHERE machine = ? AND key = ? AND is_latest ORDER BY id DESC LIMIT 1"
            if not (row := self._journal.first(query, self._machine, key)):
                return None
            self._latest[key] = row["id"]
        return self.get(self._latest[key])

    def get(self, number: int) -> Tool:
        self._tools[number] = self._tools.pop(number) if number in self._tools else self.restored(number)
        if len(self._tools) > _IN_MEMORY:
            del self._tools[next(iter(self._tools))]
        return self._tools[number]

    def forget(self, *numbers: int) -> None:
        """These edges have been corrected in the journal, and must be rebuilt from it."""
        for number in numbers:
            self._tools.pop(number, None)
        self._latest, self.changes = {}, self.changes + 1

    def forget_all(self) -> None:
        self.forget(*self._tools)

    def start(self, name: str, already_cut: float | None) -> Tool:
        assessor = self._assessor_of(name)
        tracked = TrackedTool(assessor.judge, name, already_cut)  # it may refuse the age
        old, own = self.find(name), {}
        if old:
            del self._tools[old.id]
            self._journal.update("tools", old.id, is_latest=False)
            own = {"edge": old.edge + (old.cuts > 0), "replaces": old.id, "conditions": old.conditions}
        cells = {"machine": self._machine, "name": name, "key": tool_key(name), "already_cut_min": already_cut}
        number = self._latest[tool_key(name)] = self._journal.add("tools", started=now(), **cells, **own)
        operations = Operations(assessor.limits, _is_fresh(already_cut), old.operations if old else None)
        self._tools[number] = Tool(number, name, already_cut, assessor, tracked, operations, **own)  # type: ignore[arg-type]
        self.changes += 1
        return self.get(number)

    def change(self, tool: Tool, **cells: Any) -> None:
        """Record an edge's `ended`, `replaces` or `conditions`."""
        if not cells.items() <= vars(tool).items():
            self._journal.update("tools", tool.id, **cells)
            vars(tool).update(cells)
            self.changes += 1

    def record(self, tool: Tool, cut: Cut, row: Row, study_row: int | None) -> int:
        """Write an assessed cut to the journal, and return its id. `save_recorded` must follow in the transaction."""
        tool.unjudged, self._unsaved[tool.id] = 0.0, (tool, cut)
        tool.remember(cut, row)
        number = self._journal.add(
            "cuts", tool=tool.id, finished=now(), age_s=tool.seconds, study_row=study_row, result=row,
            settings=cut.named_conditions, features=cut.named_features, measured_mm=tool.measured,
        )  # fmt: skip
        if not is_use(cut.named_features):
            tool.fingerprints.setdefault(fingerprint(cut.named_features), (number, tool.cuts))
        return number

    def save_recorded(self) -> None:
        """Save each tool that has cut, once for all its cuts since the last call."""
        unsaved, self._unsaved = self._unsaved, {}
        for tool, cut in unsaved.values():
            tool.take_stock(cut)
            self.save(tool)

    def save(self, tool: Tool) -> None:
        """Write the tool's age and how it stands, so that the magazine need not rebuild it."""
        (age, unit), standing = tool.model_age, None if tool.standing is tool.latest else tool.standing
        self._journal.update(
            "tools", tool.id, cuts=tool.cuts, age_s=tool.seconds, unjudged_s=tool.unjudged,
            standing=standing, model_age=age, model_age_unit=unit,
        )  # fmt: skip
        self.changes += 1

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

    def withdraw(self, cut: int) -> tuple[Tool, float | None]:
        """Delete the cut with this id. Returns its tool, and the wear in mm that was measured after it."""
        row = self._journal.one("SELECT id, tool, measured_mm FROM cuts WHERE id = ?", cut, what=f"cut {cut}")
        self._journal.rows("DELETE FROM cuts WHERE id = ?", cut)
        self._journal.rows("UPDATE tools SET cuts = cuts - 1 WHERE id = ?", row["tool"])
        self._tools.pop(row["tool"], None)
        return self.get(row["tool"]), row["measured_mm"]

    def restored(self, number: int, count: int | None = None) -> Tool:
        """Rebuild an edge from the journal. With `count`, it is the edge as it was after so many cuts."""
        self.save_recorded()
        stored = self._journal.one("SELECT * FROM tools WHERE id = ?", number, what=f"the tool with id {number}")
        name, minutes = stored["name"], stored["already_cut_min"]
        rows = cuts_of(self._journal, stored)[:count]
        try:
            cuts, assessor = list(map(stored_cut, rows)), self._assessor_of(name)
            tracked, operations = assessor.restore(name, minutes, cuts), self._operations(stored, rows, assessor)
            own = {key: stored[key] for key in ("edge", "replaces", "ended", "conditions")}
            tool = Tool(number, name, minutes, assessor, tracked, operations, unjudged=stored["unjudged_s"], **own)
            for place, (row, cut) in enumerate(zip(rows, cuts, strict=True), start=1):
                tool.fingerprints.setdefault(fingerprint(row["features"]), (row["id"], place))
                tool.remember(cut, row["result"])
            if cuts:
                tool.take_stock(cuts[-1])
        except (TypeError, ValueError) as failure:
            raise self._journal.edited_error(
                f"the cuts of the tool with id {number} cannot be used ({failure})"
            ) from None
        return tool

    def _operations(self, stored: Row, rows: list[Row], assessor: Assessor) -> Operations:
        """Learn an edge's operations again, after the first cuts of the edges before it."""
        query = "SELECT * FROM tools WHERE machine = ? AND key = ? AND edge < ? AND cuts ORDER BY edge DESC LIMIT ?"
        earlier = self._journal.rows(query, self._machine, stored["key"], stored["edge"], _INHERITED_EDGES)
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
