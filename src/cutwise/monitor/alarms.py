"""Alarms. One stands until it is acknowledged, and can be raised again once its cause has been gone for three cuts."""

from collections.abc import Callable
from typing import Any, NamedTuple

from cutwise.monitor.assessor import TWO_SENDERS
from cutwise.monitor.journal import Journal, now
from cutwise.monitor.limits import FALL, LEARNING, RISE
from cutwise.monitor.operations import LIGHT_CUT, MISSING_TOOL, OVERLOAD
from cutwise.monitor.tools import Tool
from cutwise.monitor.wording import in_sentences
from cutwise.report.warnings import explain_warning, warning_codes
from cutwise.signals import breakage
from cutwise.wear.cut import Row
from cutwise.wear.decision import BREAKAGE, CHANGE, DEAD_CHANNEL, INSPECT, UNKNOWN

HELD_ACTIONS = {CHANGE: CHANGE, MISSING_TOOL: CHANGE} | dict.fromkeys(
    (INSPECT, RISE, FALL, BREAKAGE, OVERLOAD), INSPECT
)
SUDDEN = MISSING_TOOL, BREAKAGE, OVERLOAD
_WORST_FIRST = *SUDDEN, CHANGE, RISE, FALL, INSPECT, TWO_SENDERS, DEAD_CHANNEL
_CUTS_TO_CLEAR, _SHOWN = 3, 20
_OPEN = (
    "SELECT alarms.id, kind, message, raised, name AS tool, tools.id AS tool_id, is_latest AS is_latest_edge "
    "FROM alarms JOIN tools ON tools.id = tool "
)
_BREAKAGE_MESSAGES = {
    breakage.JUMP: "The load jumped to {:.1f} times its highest so far in this cut. The tool may be broken.",
    breakage.TOOTH: "The load keeps dropping out, and peaks at {:.1f} times its earlier high. A tooth may be broken.",
    breakage.FALL: "The load suddenly fell to {:.0%} of its level, and stayed there. The tool may be broken.",
    breakage.SNAP: "The load vanished far faster than it rose at the entry. The tool may have snapped.",
    breakage.OVERLOAD: "The load is {:.1f} times the highest in this tool's earlier cuts.",
}
_FAULT_MESSAGES = {
    MISSING_TOOL: explain_warning(MISSING_TOOL),
    BREAKAGE: "The load jumped, or ended early, in the middle of the cut. The tool may be broken.",
    OVERLOAD: "The load's peak is far above that of the first parts.",
}

Alarm = dict[str, Any]


def kind_of(event: breakage.BreakageEvent) -> str:
    return OVERLOAD if event.kind == breakage.OVERLOAD else BREAKAGE


def kinds_in(row: Row) -> set[str]:
    """The kinds of alarm that this result gives cause for."""
    return {row["action"], *warning_codes(row["warning"])}


class OpenAlarms(NamedTuple):
    latest: list[Alarm]  # the newest first
    total: int
    worst: Alarm | None
    kinds: set[str]


class Alarms:
    def __init__(self, machine: str, journal: Journal, tell: Callable[[Alarm], None]) -> None:
        self._machine, self._journal, self._tell = machine, journal, tell
        self._cached: tuple[int, set[str]] | None = None  # a tool's id, and what is `held` for it
        self._open: OpenAlarms | None = None
        self._quiet: set[int] = set()  # the ids of tools that have no alarm to count down
        self.changes = 0  # rises when the magazine may look different

    def refresh(self) -> None:
        """The journal's alarms, or the edges that they belong to, have changed."""
        self._cached, self._open, self.changes = None, None, self.changes + 1
        self._quiet.clear()

    def sound(self, tool: Tool, kind: str, message: str, *, repeats: bool = False, is_in_cut: bool = False) -> None:
        """Raise an alarm, unless one of its kind still holds. Once a breakage is acknowledged, the next is raised.

        If it `repeats`, an open alarm whose cause has been gone for three cuts does not hold it back.
        """
        may_stand = self._cached is None or self._cached[0] != tool.id or kind in self._cached[1]
        self._cached = None
        self._quiet.discard(tool.id)
        if may_stand and (
            standing := self._journal.first(
                "SELECT id FROM alarms WHERE tool = ? AND kind = ? AND (acknowledged IS NULL OR cuts_to_clear > ?) "
                "AND cuts_to_clear >= ?",
                tool.id, kind, _CUTS_TO_CLEAR if kind in _FAULT_MESSAGES else 0, repeats,
            )
        ):  # fmt: skip
            self._journal.rows("UPDATE alarms SET cuts_to_clear = ? WHERE id = ?", _CUTS_TO_CLEAR, standing["id"])
            return
        number, self._open, self.changes = self._journal.new_alarm_id(), None, self.changes + 1
        cells = {"machine": self._machine, "kind": kind, "message": in_sentences(message), "raised": now()}
        self._tell({"id": number, "tool": tool.name, **cells})  # before the wait for the disk
        self._journal.add(
            "alarms", id=number, tool=tool.id, cut=tool.cuts + is_in_cut, cuts_to_clear=_CUTS_TO_CLEAR, **cells
        )

    def after_breakage(self, tool: Tool, event: breakage.BreakageEvent) -> None:
        self.sound(tool, kind_of(event), _BREAKAGE_MESSAGES[event.kind].format(event.ratio), is_in_cut=True)

    def after_cut(self, tool: Tool, row: Row, is_announced: bool) -> None:
        """`is_announced`: the operator already knows of this cut, by a breakage alarm or by changing the tool."""
        self._cached, codes, action = None, warning_codes(row["warning"]), row["action"]
        self._count_down(tool)
        self._after_action(tool, row, codes, is_announced=is_announced)
        if dead := [code.partition(":")[2] for code in codes if code.startswith(f"{DEAD_CHANNEL}:")]:
            self.sound(tool, DEAD_CHANNEL, f"Channel {', '.join(dead)} is dead.")
        elif action == UNKNOWN and not is_announced:
            self.sound(tool, UNKNOWN, f"The tool cannot be judged. {describe_result(row)}")

    def after_use(self, tool: Tool, row: Row) -> None:
        """For a cut from a control's log. A light cut or an unknown age is usual there, and raises no alarm."""
        self._cached, codes, action = None, warning_codes(row["warning"]), row["action"]
        if tool.id not in self._quiet:
            self._count_down(tool)
        if fault := next((code for code in codes if code in _FAULT_MESSAGES), None):
            self.sound(tool, fault, f"{_FAULT_MESSAGES[fault]} {describe_result(row)}", repeats=True)
        elif action in (CHANGE, INSPECT) and (tool.assessor.model or row["level"] is not None):
            self._after_action(tool, row, codes, is_announced=False)

    def during_use(self, tool: Tool, place: str) -> None:
        """For an overload in a log's use that has not ended yet."""
        self.sound(tool, OVERLOAD, f"{_FAULT_MESSAGES[OVERLOAD]} {place}", repeats=True, is_in_cut=True)

    def _count_down(self, tool: Tool) -> None:
        query = "UPDATE alarms SET cuts_to_clear = cuts_to_clear - 1 WHERE tool = ? AND cuts_to_clear RETURNING id"
        if not self._journal.rows(query, tool.id):
            self._quiet.add(tool.id)

    def _after_action(self, tool: Tool, row: Row, codes: list[str], *, is_announced: bool) -> None:
        if row["action"] == CHANGE:
            self.sound(tool, CHANGE, f"Change the tool. {describe_result(row)}")
        elif kind := next((code for code in (RISE, FALL) if code in codes), None):
            self.sound(tool, kind, f"The load has {'risen' if kind == RISE else 'fallen'}. {describe_result(row)}")
        elif row["action"] == INSPECT and not is_announced:
            self.sound(tool, INSPECT, f"Inspect the tool. {describe_result(row)}")

    def after_measurement(self, tool: Tool, earlier_action: str | None) -> None:
        """For a reading after the tool's latest cut."""
        self._journal.rows("UPDATE alarms SET cuts_to_clear = 0 WHERE tool = ?", tool.id)
        self.after_correction(tool, earlier_action)

    def after_correction(self, tool: Tool, earlier_action: str | None) -> None:
        """Raise the alarm that the tool now calls for, if it did not before."""
        self.refresh()
        limit, row = tool.assessor.judge.limit, tool.standing
        if limit is not None and tool.measured is not None and tool.measured >= limit:
            self.sound(tool, CHANGE, f"Change the tool. Its measured wear is {tool.measured:g} mm.")
        elif row and row["action"] in (CHANGE, INSPECT) and earlier_action not in (CHANGE, row["action"]):
            self._after_action(tool, row, warning_codes(row["warning"]), is_announced=False)

    def withdraw_unfounded(self, tool: Tool, first_cut: int, causes: dict[str, int]) -> None:
        """Close the alarms from this cut on that rested on a wrong entry. `causes` has each kind's last cut."""
        query = "SELECT id, kind, cut FROM alarms WHERE tool = ? AND withdrawn IS NULL AND coalesce(cut, ?) >= ?"
        for alarm in self._journal.rows(query, tool.id, first_cut, first_cut):
            is_founded = causes.get(alarm["kind"], -1) >= (alarm["cut"] or 0)
            if alarm["kind"] in (CHANGE, INSPECT, RISE, FALL, UNKNOWN) and not is_founded:
                self._journal.rows(
                    "UPDATE alarms SET withdrawn = ?1, acknowledged = coalesce(acknowledged, ?1), cuts_to_clear = 0 "
                    "WHERE id = ?2",
                    now(), alarm["id"],
                )  # fmt: skip
        self.refresh()

    def acknowledge(self, up_to: int) -> None:
        self.refresh()
        self._journal.rows(
            "UPDATE alarms SET acknowledged = ? WHERE machine = ? AND acknowledged IS NULL AND id <= ?",
            now(), self._machine, up_to,
        )  # fmt: skip

    def held(self, tool: Tool) -> set[str]:
        """The kinds of alarm that still apply to this tool."""
        if self._cached is None or self._cached[0] != tool.id:
            query = "SELECT kind FROM alarms WHERE tool = ? AND (acknowledged IS NULL OR cuts_to_clear)"
            kinds = {row["kind"] for row in self._journal.rows(query, tool.id)}
            self._cached = tool.id, kinds | (self.open().kinds & {TWO_SENDERS})  # a new tool does not fix that
        return self._cached[1]

    def open(self) -> OpenAlarms:
        """The machine's alarms that nobody has acknowledged."""
        if self._open is None:
            own = "alarms.machine = ? AND acknowledged IS NULL"
            query = f"SELECT kind, max(id) AS id, count(*) AS total FROM alarms WHERE {own} GROUP BY kind"
            kinds = self._journal.rows(query, self._machine)
            ids = f"SELECT id FROM alarms INDEXED BY open_alarms WHERE {own} ORDER BY id DESC LIMIT {_SHOWN}"
            latest = self._shown(f"WHERE alarms.id IN ({ids}) ORDER BY alarms.id DESC", self._machine)
            worst = self._shown("WHERE alarms.id = ?", min(kinds, key=_severity)["id"])[0] if kinds else None
            self._open = OpenAlarms(latest, sum(row["total"] for row in kinds), worst, {row["kind"] for row in kinds})
        return self._open

    def _shown(self, clause: str, value: object) -> list[Alarm]:
        return [row | {"message": in_sentences(row["message"])} for row in self._journal.rows(_OPEN + clause, value)]


def _severity(alarm: Alarm) -> tuple[int, int]:
    return (*_WORST_FIRST, alarm["kind"]).index(alarm["kind"]), -alarm["id"]


def describe_result(row: Row) -> str:
    """A cut's result in a sentence."""
    if row.get("wear_predicted [mm]") is not None:
        result = f"flank wear is {row['wear_predicted [mm]']:.3f} mm (upper bound {row['wear_high [mm]']:.3f} mm)"
    elif row.get("life_left") is not None:
        result = f"the remaining life is {row['life_left']:.3g} {row['life_unit'] or ''}".strip()
        result += f", and the risk is {row['risk']:.0%}"
    elif row.get("level") is not None:
        result = f"the load is {row['level']:.0%} of its baseline"
    elif LIGHT_CUT in warning_codes(row["warning"]):
        result = "the load tells nothing, because the cut is too light or too brief"
    elif LEARNING in warning_codes(row["warning"]):
        result = "the load of this operation is being learned"
    else:
        result = f"the state is {row['state']}" if row["state"] else "the tool's condition is unknown"
    place = ", ".join(f"{name} {row[name]}" for name in ("operation", "part") if row.get(name) is not None)
    return f"After cut {row['cut']}{f' ({place})' * bool(place)}, {result}" + (
        f". Warnings: {row['warning']}." if row["warning"] else "."
    )
