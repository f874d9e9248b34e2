"""A machine's tools. The journal has their cuts, so a tool's memory is built again from it whenever it is needed."""

import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cutwise.io.columns import find_column
from cutwise.monitor.journal import Journal, now
from cutwise.monitor.judges.judge import FinishedCut, Follower, Judge, Row
from cutwise.units import factor, split_header
from cutwise.wear.clock import Clock, Hands, Moment
from cutwise.wear.cut_columns import CUTTING
from cutwise.wear.study import tool_key

_IN_MEMORY = 256  # tools of one machine
_SECONDS = Clock("recordings", "s", np.nan, 1.0)


@dataclass
class Tool:
    """One edge, from the time that it was put in new. A name can have many, one after another."""

    id: int
    name: str
    already_cut: float | None  # min; None if nobody has said
    follower: Follower
    hands: Hands = field(default_factory=Hands)  # in seconds
    latest: Row | None = None
    measured: float | None = None  # mm, since the latest cut

    @property
    def age(self) -> float | None:
        """Seconds of cutting."""
        return None if np.isnan(self.hands.age) else self.hands.age

    def note(self, cut: FinishedCut) -> None:
        time = find_column(cut.settings, "time", source="the cut")
        to_seconds = factor(split_header(time)[1], "s") if time else None
        moment = np.array([cut.settings.get(time or ""), cut.settings.get("cut"), cut.features.get(CUTTING)], float)
        _SECONDS.advance(self.hands, Moment(moment[0] * (to_seconds or np.nan), moment[1], moment[2]))
        self.measured = cut.measured


class Rack:
    def __init__(self, machine: str, journal: Journal, judge: Judge) -> None:
        self._machine, self._journal, self._judge = machine, journal, judge
        self._tools: dict[int, Tool] = {}  # the most recently used last

    def find(self, name: str, *, earlier: int = 0) -> Tool | None:
        """The latest tool of this name, or one so many before it."""
        row = self._journal.first(
            "SELECT id FROM tools WHERE machine = ? AND key = ? ORDER BY id DESC LIMIT 1 OFFSET ?",
            self._machine, tool_key(name), earlier,
        )  # fmt: skip
        return row and self.get(row["id"])

    def get(self, number: int) -> Tool:
        self._tools[number] = self._tools.pop(number) if number in self._tools else self._restored(number)
        if len(self._tools) > _IN_MEMORY:
            del self._tools[next(iter(self._tools))]
        return self._tools[number]

    def start(self, name: str, already_cut: float | None) -> Tool:
        self._judge.follow(name, already_cut)  # it may refuse the age
        if replaced := self.find(name):
            del self._tools[replaced.id]
        cells = {"machine": self._machine, "name": name, "key": tool_key(name), "already_cut_min": already_cut}
        return self.get(self._journal.add("tools", started=now(), **cells))

    def record(self, tool: Tool, cut: FinishedCut, row: Row, study_row: int | None) -> int:
        tool.note(cut)
        tool.latest = row
        self._journal.rows("UPDATE tools SET cuts = ?, age_s = ? WHERE id = ?", tool.hands.cuts, tool.age, tool.id)
        cells = {"settings": cut.settings, "features": cut.features, "measured_mm": cut.measured, "result": row}
        return self._journal.add("cuts", tool=tool.id, finished=now(), age_s=tool.age, study_row=study_row, **cells)

    def measure(self, tool: Tool, wear: float) -> None:
        """A reading after the tool's latest cut, in place of any other made then."""
        self._journal.rows(
            "UPDATE cuts SET measured_mm = ? WHERE id = (SELECT max(id) FROM cuts WHERE tool = ?)", wear, tool.id
        )
        self.forget(tool.id)

    def withdraw(self, cut: int) -> Any:
        """Take a cut out of the record, and give its row there."""
        row = self._journal.first("SELECT tool, measured_mm FROM cuts WHERE id = ?", cut)
        self._journal.rows("DELETE FROM cuts WHERE id = ?", cut)
        self.forget(row["tool"])
        return row

    def forget(self, number: int) -> None:
        self._tools.pop(number, None)

    def _restored(self, number: int) -> Tool:
        name, minutes = self._journal.first("SELECT name, already_cut_min FROM tools WHERE id = ?", number)
        try:
            follower = self._judge.follow(name, minutes)
        except ValueError:  # minutes mean nothing to this model
            follower = self._judge.follow(name, None)
        tool = Tool(number, name, minutes, follower, Hands(60 * (minutes or 0.0)))
        rows = self._journal.rows("SELECT * FROM cuts WHERE tool = ? ORDER BY id", number)
        cuts = [
            FinishedCut(json.loads(row["settings"]), json.loads(row["features"]), None, row["measured_mm"])
            for row in rows
        ]
        follower.recall(cuts)
        for cut in cuts:
            tool.note(cut)
        tool.latest = json.loads(rows[-1]["result"]) if rows else None
        return tool
