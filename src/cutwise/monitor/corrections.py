"""Readings of wear, and corrections of readings and tool changes.

Each changes the journal's rows, judges the edge's later cuts again, and closes the alarms that rested on the mistake.
A sentence that says what was done stays in the table `events`.
"""

from cutwise.errors import CutwiseError
from cutwise.monitor import events
from cutwise.monitor.alarms import Alarms, kinds_in
from cutwise.monitor.assessor import live_cut, with_live_warnings
from cutwise.monitor.journal import Journal, now
from cutwise.monitor.operations import is_use, key_of
from cutwise.monitor.tools import Tool, ToolStore, stored_cut
from cutwise.monitor.wording import END_WORDS, tool_in_words
from cutwise.report.warnings import warning_codes
from cutwise.wear.age import ToolAge
from cutwise.wear.cut import Row
from cutwise.wear.decision import CHANGE
from cutwise.wear.sensors import CUTTING
from cutwise.wear.study import tool_key

CORRECTION = "correction"
_PLACE = "operation", "part", "start", CUTTING  # the cells of a log's row that say where the cut was made


class Corrections:
    """For one event, inside its transaction. `in_use` is the id of the edge in the spindle, which may change."""

    def __init__(self, machine: str, journal: Journal, tools: ToolStore, alarms: Alarms, in_use: int) -> None:
        self._machine, self._journal, self._tools, self._alarms, self.in_use = machine, journal, tools, alarms, in_use

    def edge(self, number: int) -> Tool:
        query = "SELECT id FROM tools WHERE id = ? AND machine = ? AND withdrawn IS NULL"
        if not self._journal.first(query, number, self._machine):
            raise CutwiseError(f"{self._machine} has no such edge. It may have been withdrawn, so look at the history.")
        return self._tools.get(number)

    def measure(self, tool: Tool, cut: int, wear: float, instead_of: events.ReadingPlace | None = None) -> str:
        """Record the wear in mm after the edge's cut of this number. It replaces an earlier reading there."""
        row = self._cut(tool, cut)
        if instead_of and (instead_of.edge, instead_of.cut) != (tool.id, cut):
            self._withdraw_wear(instead_of)
        before = _action(self._tools.get(tool.id))
        self._journal.update("cuts", row["id"], measured_mm=wear, measured_at=now())
        tool = self._judged_again(tool.id, cut, is_reading=True)
        if self._is_current(tool):
            (self._alarms.after_measurement if cut == tool.cuts else self._alarms.after_correction)(tool, before)
        done = f"{wear:g} mm is recorded for {_named(tool)}, after its cut {cut}."
        if row["measured_mm"] in (None, wear):
            return done
        return self._logged(tool, f"{done} It replaces {row['measured_mm']:g} mm.")

    def apply(self, event: events.Correction) -> str:
        match event:
            case events.WithdrawWear():
                return self._withdraw_wear(event)
            case events.EndOfEdge():
                return self._end(self.edge(event.edge), event.end)
            case events.AddChange():
                return self._add_change(self.edge(event.edge), event)
            case events.CorrectChange():
                return self._correct_change(self.edge(event.edge), event)
            case events.WithdrawChange():
                return self._withdraw_change(self.edge(event.edge), event.tool)

    def _withdraw_wear(self, place: events.ReadingPlace) -> str:
        row = self._cut(tool := self.edge(place.edge), place.cut)
        if row["measured_mm"] is None:
            raise CutwiseError(f"There is no reading after cut {place.cut} of {_named(tool)}. Look at the history.")
        self._journal.update("cuts", row["id"], measured_mm=None, measured_at=None)
        self._announce(self._judged_again(tool.id, place.cut, is_reading=True), _action(tool))
        text = f"The reading of {row['measured_mm']:g} mm after cut {place.cut} of {_named(tool)} is withdrawn."
        return self._logged(tool, text)

    def _end(self, tool: Tool, end: str | None) -> str:
        if tool.id == self.in_use and end:
            raise CutwiseError("This edge is in the spindle. Enter the tool that is in use now, and then take it out.")
        earlier = f" It was entered as: {END_WORDS[tool.ended]}." if tool.ended else ""
        self._tools.change(tool, ended=end)
        text = f"came out because it {END_WORDS[end]}" if end else "now has no reason for coming out"
        return self._logged(tool, f"{_named(tool, is_first=True)} {text}.{earlier}")

    def _add_change(self, old: Tool, event: events.AddChange) -> str:
        finished, stored = self._cut(old, event.after_cut)["finished"], self._stored(old)
        query = "UPDATE tools SET edge = edge + 1 WHERE machine = ? AND key = ? AND (edge, id) > (?, ?)"
        self._journal.rows(query, self._machine, stored["key"], old.edge, old.id)
        kept = {
            key: stored[key] for key in ("machine", "name", "key", "is_latest", "ended", "conditions", "unjudged_s")
        }
        new = self._journal.add("tools", started=finished, already_cut_min=0.0, edge=old.edge + 1, **kept)
        self._journal.rows(
            "UPDATE tools SET replaces = ? WHERE replaces = ? AND machine = ?", new, old.id, self._machine
        )
        self._journal.update("tools", new, replaces=old.id)
        self._journal.update("tools", old.id, is_latest=False, ended=event.end, unjudged_s=0.0)
        self.in_use = new if self.in_use == old.id else self.in_use
        self._move_cuts(old.id, new, event.after_cut)
        self._tools.forget_all()  # the numbers and the links of other edges have changed too
        self._judged_again(old.id, event.after_cut)
        self._announce(self._judged_again(new, 0), _action(old))
        return self._logged(old, f"A tool change is added after cut {event.after_cut} of {_named(old)}.")

    def _correct_change(self, new: Tool, event: events.CorrectChange) -> str:
        old, done = self._tools.get(new.replaces) if new.replaces else None, []
        after = event.after_cut
        if old is None and (after is not None or event.end):
            raise CutwiseError(f"{_named(new, is_first=True)} replaced no edge, so only its age can be corrected.")
        is_moved = old is not None and after not in (None, old.cuts)
        if old and after is not None and not bool(old.cuts) <= after <= old.cuts + new.cuts:
            raise CutwiseError(f"The change can be put after cuts 1 to {old.cuts + new.cuts}, and not after {after}.")
        is_aged = event.already_cut_min not in (None, new.already_cut)
        if is_aged:
            ToolAge(new.assessor.judge.clock, event.already_cut_min or 0.0)  # it may refuse the age
            self._journal.update("tools", new.id, already_cut_min=event.already_cut_min)
            done.append(
                f"{_named(new, is_first=True)} now starts at {event.already_cut_min:g} minutes of cutting time."
            )
        if old and "end" in event.model_fields_set and event.end != old.ended:
            self._tools.change(old, ended=event.end)
            done.append(f"The old edge {END_WORDS[event.end]}." if event.end else "The old edge now has no reason.")
        if old and after is not None and is_moved:
            self._move_cuts(new.id, old.id, 0)
            self._move_cuts(old.id, new.id, after)
            self._journal.update("tools", new.id, started=self._cut(old, after, is_checked=False)["finished"])
            self._judged_again(old.id, min(after, old.cuts))
            done.append(f"The change is now after cut {after} of {_named(old)}, and not after its cut {old.cuts}.")
        if is_moved or is_aged:
            self._announce(self._judged_again(new.id, 0), _action(new))
        return self._logged(new, " ".join(done)) if done else "Nothing has changed."

    def _withdraw_change(self, new: Tool, into: str | None) -> str:
        stored, old = self._stored(new), self._heir(new, into)
        self._journal.update("tools", new.id, withdrawn=now(), is_latest=False)
        if new.replaces:  # that edge never came out
            is_same_tool = tool_key(self._tools.get(new.replaces).name) == stored["key"]
            own = {"is_latest": stored["is_latest"], "ended": new.ended} if is_same_tool else {"ended": None}
            self._journal.update("tools", new.replaces, **own)
        query = "UPDATE tools SET replaces = ? WHERE replaces = ? AND machine = ?"
        self._journal.rows(query, new.replaces, new.id, self._machine)
        query = "UPDATE tools SET edge = edge - 1 WHERE machine = ? AND key = ? AND edge > ?"
        if new.cuts and (old.cuts or old.id != new.replaces):
            self._journal.rows(query, self._machine, stored["key"], new.edge)
        self._journal.update("tools", old.id, unjudged_s=old.unjudged + new.unjudged)
        self.in_use = old.id if self.in_use == new.id else self.in_use
        self._move_cuts(new.id, old.id, 0)
        self._tools.forget_all()
        self._announce(self._judged_again(old.id, old.cuts if old.id == new.replaces else 0), _action(old))
        cuts = f" Its {new.cuts} {'cut goes' if new.cuts == 1 else 'cuts go'} to {_named(old)}." * bool(new.cuts)
        return self._logged(old, f"The new edge of {tool_in_words(new.name)} is withdrawn.{cuts}")

    def _heir(self, new: Tool, name: str | None) -> Tool:
        """The edge that takes the place of one that never was."""
        if name is not None and (heir := self._tools.find(name)) and heir.id != new.id:
            return heir
        if name is None and new.replaces:
            return self._tools.get(new.replaces)
        query = (
            "SELECT id FROM tools WHERE machine = ? AND is_latest AND ended IS NULL AND id != ? "
            "ORDER BY (SELECT max(id) FROM cuts WHERE tool = tools.id) DESC, id DESC LIMIT 1"
        )
        if name is None and not new.cuts and (last_used := self._journal.first(query, self._machine, new.id)):
            return self._tools.get(last_used["id"])
        raise CutwiseError(f"Choose another of this machine's tools to take the place of {_named(new)}.")

    def _move_cuts(self, source: int, target: int, kept: int) -> None:
        """Give the target all but the first `kept` cuts of the source, with their alarms."""
        earlier = self._journal.first("SELECT cuts FROM tools WHERE id = ?", target)["cuts"]
        self._journal.rows(
            "UPDATE alarms SET tool = ?1, cut = cut - ?2 + ?3 WHERE tool = ?4 AND (cut > ?2 OR ?2 = 0)",
            target, kept, earlier, source,
        )  # fmt: skip
        self._journal.rows(
            "UPDATE cuts SET tool = ? WHERE id IN (SELECT id FROM cuts WHERE tool = ? ORDER BY id LIMIT -1 OFFSET ?)",
            target, source, kept,
        )  # fmt: skip
        self._journal.rows(
            "UPDATE tools SET cuts = (SELECT count(*) FROM cuts WHERE tool = tools.id), age_s = NULL, standing = NULL "
            "WHERE id IN (?, ?)",
            source, target,
        )  # fmt: skip

    def _judged_again(self, number: int, kept: int, *, is_reading: bool = False) -> Tool:
        """Rebuild an edge, with new results for all but its first `kept` cuts."""
        tool = self._tools.restored(number, kept)
        rows = self._journal.rows("SELECT * FROM cuts WHERE tool = ? ORDER BY id", number)
        limit, unjudged, tool.unjudged = tool.assessor.judge.limit, tool.unjudged, 0.0
        if not is_reading or (limit is not None and tool.tracked.tracker):  # only a model of wear heeds a reading
            for row in rows[kept:]:
                row["result"], row["settings"] = _judged(tool, row)
                self._journal.update(
                    "cuts", row["id"], result=row["result"], settings=row["settings"], age_s=tool.seconds
                )
        self._tools.forget(number)
        tool = self._tools.get(number)
        tool.unjudged = unjudged
        self._tools.save(tool)

        causes: dict[str, int] = {}
        for place, row in enumerate(rows, start=1):
            is_at_limit = limit is not None and (row["measured_mm"] or 0) >= limit
            causes |= dict.fromkeys([*kinds_in(row["result"]), *[CHANGE] * is_at_limit], place)
        causes |= dict.fromkeys(kinds_in(tool.standing) if tool.standing else (), tool.cuts)
        self._alarms.withdraw_unfounded(tool, kept, causes)
        return tool

    def _announce(self, tool: Tool, earlier_action: str | None) -> None:
        if self._is_current(tool):
            self._alarms.after_correction(tool, earlier_action)

    def _is_current(self, tool: Tool) -> bool:
        """An edge that has come out raises no alarm."""
        return tool.id == self.in_use or bool(self._stored(tool)["is_latest"] and not tool.ended)

    def _stored(self, tool: Tool) -> Row:
        return self._journal.one("SELECT * FROM tools WHERE id = ?", tool.id, what=f"the tool with id {tool.id}")

    def _cut(self, tool: Tool, cut: int, *, is_checked: bool = True) -> Row:
        if is_checked and not 1 <= cut <= tool.cuts:
            made = f"has cuts 1 to {tool.cuts}, and no cut {cut}" if tool.cuts else "has not cut yet"
            raise CutwiseError(f"{_named(tool, is_first=True)} {made}. Choose another cut or edge.")
        query = "SELECT id, finished, measured_mm FROM cuts WHERE tool = ? ORDER BY id LIMIT ?, 1"
        return self._journal.one(query, tool.id, cut - 1, what=f"cut {cut} of the tool with id {tool.id}")

    def _logged(self, tool: Tool, text: str) -> str:
        self._journal.add(
            "events", machine=self._machine, time=now(), kind=CORRECTION, details={"edge": tool.id, "text": text}
        )
        return text


def _judged(tool: Tool, row: Row) -> tuple[Row, Row]:
    """Show the edge its next cut from the journal. Returns the cut's new result and its conditions."""
    assessor, earlier, settings, features = tool.assessor, row["result"], row["settings"], row["features"]
    if is_use(features):
        count = tool.operations.counts[key_of(features)] + 1
        age = assessor.clock_cells(tool.tracked, features[CUTTING], count)
        settings = {name: age.get(name, cell) for name, cell in settings.items()}
        cut = live_cut(settings, features, row["measured_mm"])
        found = assessor.assess_use(tool.tracked, cut, tool.operations.assess(settings, features))
    else:
        found = assessor.assess(tool.tracked, stored_cut(row), is_by_name=True)
        found = with_live_warnings(found, warning_codes(earlier["warning"]))
    place = {"tool": tool.name, "cut": tool.cuts if row["study_row"] is None else earlier["cut"]}
    return place | {key: earlier[key] for key in _PLACE if key in earlier} | found.row(assessor.judge.columns), settings


def _named(tool: Tool, *, is_first: bool = False) -> str:
    return tool_in_words(tool.name, tool.edge, is_first=is_first)


def _action(tool: Tool) -> str | None:
    return tool.standing["action"] if tool.standing else None
