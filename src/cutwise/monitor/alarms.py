"""Alarms. One stands until it is acknowledged, and can be raised again once its cause has been gone for three cuts."""

from collections.abc import Callable
from typing import Any

from cutwise.monitor.journal import Journal, now
from cutwise.monitor.limits import FALL, LEARNING, RISE
from cutwise.monitor.operations import LIGHT_CUT, MISSING_TOOL, OVERLOAD
from cutwise.monitor.tools import Tool
from cutwise.signals import breakage
from cutwise.wear.cut import Row
from cutwise.wear.decision import BREAKAGE, CHANGE, DEAD_CHANNEL, INSPECT, UNKNOWN

TWO_SENDERS = "two_senders"
MIXED = "Two senders share this machine's topic, so its cuts are mixed. Give each its own topic, then acknowledge."
HELD_ACTIONS = {CHANGE: CHANGE, MISSING_TOOL: CHANGE} | dict.fromkeys(
    (INSPECT, RISE, FALL, BREAKAGE, OVERLOAD), INSPECT
)
_CUTS_TO_CLEAR, _SHOWN = 3, 20
_BREAKAGE_MESSAGES = {
    breakage.JUMP: "The load jumped to {:.1f} times its highest so far in this cut. The tool may be broken.",
    breakage.TOOTH: "The load keeps dropping out, and peaks at {:.1f} times its earlier high. A tooth may be broken.",
    breakage.FALL: "The load suddenly fell to {:.0%} of its level, and stayed there. The tool may be broken.",
    breakage.SNAP: "The load vanished far faster than it rose at the entry. The tool may have snapped.",
    breakage.OVERLOAD: "The load is {:.1f} times the highest in this tool's earlier cuts.",
}
_FAULT_MESSAGES = {
    MISSING_TOOL: "The tool cuts air where it used to cut. It may be broken or missing.",
    BREAKAGE: "The load jumped, or ended early, in the middle of the cut. The tool may be broken.",
    OVERLOAD: "The load's peak is far above that of the first parts.",
}

Alarm = dict[str, Any]


def kind_of(event: breakage.BreakageEvent) -> str:
    return OVERLOAD if event.kind == breakage.OVERLOAD else BREAKAGE


class Alarms:
    def __init__(self, machine: str, journal: Journal, tell: Callable[[Alarm], None]) -> None:
        self._machine, self._journal, self._tell = machine, journal, tell
        self._cached: tuple[int, list[Alarm], int, set[str]] | None = None  # a tool's id, and its `standing`
        self._quiet: set[int] = set()  # the ids of tools that have no alarm to count down

    def sound(self, tool: Tool, kind: str, message: str, *, repeats: bool = False) -> None:
        """Raise an alarm, unless one of its kind still holds. Once a breakage is acknowledged, the next is raised.

        If it `repeats`, an open alarm whose cause has been gone for three cuts does not hold it back.
        """
        may_stand = self._cached is None or self._cached[0] != tool.id or kind in self._cached[3]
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
        number = self._journal.new_alarm_id()
        cells = {"machine": self._machine, "kind": kind, "message": message, "raised": now()}
        self._tell({"id": number, "tool": tool.name, **cells})  # before the wait for the disk
        self._journal.add("alarms", id=number, tool=tool.id, cuts_to_clear=_CUTS_TO_CLEAR, **cells)

    def after_breakage(self, tool: Tool, event: breakage.BreakageEvent) -> None:
        self.sound(tool, kind_of(event), _BREAKAGE_MESSAGES[event.kind].format(event.ratio))

    def after_cut(self, tool: Tool, row: Row, is_announced: bool) -> None:
        """`is_announced`: a breakage or overload alarm already stands for this cut."""
        self._cached, codes, action = None, row["warning"].split(), row["action"]
        self._count_down(tool)
        self._after_action(tool, row, codes, is_announced=is_announced)
        if dead := [code.partition(":")[2] for code in codes if code.startswith(f"{DEAD_CHANNEL}:")]:
            self.sound(tool, DEAD_CHANNEL, f"Channel {', '.join(dead)} is dead.")
        elif action == UNKNOWN:
            self.sound(tool, UNKNOWN, f"The tool cannot be judged. {describe_result(row)}")

    def after_use(self, tool: Tool, row: Row) -> None:
        """For a cut from a control's log. A light cut or an unknown age is usual there, and raises no alarm."""
        self._cached, codes, action = None, row["warning"].split(), row["action"]
        if tool.id not in self._quiet:
            self._count_down(tool)
        if fault := next((code for code in codes if code in _FAULT_MESSAGES), None):
            self.sound(tool, fault, f"{_FAULT_MESSAGES[fault]} {describe_result(row)}", repeats=True)
        elif action in (CHANGE, INSPECT) and (tool.assessor.model or row["level"] is not None):
            self._after_action(tool, row, codes, is_announced=False)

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

    def after_measurement(self, tool: Tool, wear: float, limit: float | None) -> None:
        self._cached = None
        self._journal.rows("UPDATE alarms SET cuts_to_clear = 0 WHERE tool = ?", tool.id)
        if limit is not None and wear >= limit:
            self.sound(tool, CHANGE, f"Change the tool. Its measured wear is {wear:g} mm.")

    def acknowledge(self, up_to: int) -> None:
        self._cached = None
        self._journal.rows(
            "UPDATE alarms SET acknowledged = ? WHERE machine = ? AND acknowledged IS NULL AND id <= ?",
            now(), self._machine, up_to,
        )  # fmt: skip

    def standing(self, tool: Tool) -> tuple[list[Alarm], int, set[str]]:
        """The latest open alarms, the number of open alarms, and the kinds that still apply to this tool."""
        if self._cached is None or self._cached[0] != tool.id:
            shown = self._journal.rows(
                "SELECT alarms.id, kind, message, raised, name AS tool, count(*) OVER () AS open FROM alarms "
                "JOIN tools ON tools.id = tool WHERE alarms.machine = ? AND acknowledged IS NULL "
                "ORDER BY alarms.id DESC LIMIT ?",
                self._machine, _SHOWN,
            )  # fmt: skip
            held = self._journal.rows(
                "SELECT kind FROM alarms WHERE tool = ? AND (acknowledged IS NULL OR cuts_to_clear) "
                "UNION SELECT kind FROM alarms WHERE machine = ? AND acknowledged IS NULL AND kind = ?",
                tool.id, self._machine, TWO_SENDERS,  # a new tool does not fix that
            )  # fmt: skip
            alarms = [{key: cell for key, cell in row.items() if key != "open"} for row in shown]
            self._cached = tool.id, alarms, shown[0]["open"] if shown else 0, {row["kind"] for row in held}
        return self._cached[1:]


def describe_result(row: Row) -> str:
    """A cut's result in a sentence."""
    if row.get("wear_predicted [mm]") is not None:
        result = f"flank wear is {row['wear_predicted [mm]']:.3f} mm (upper bound {row['wear_high [mm]']:.3f} mm)"
    elif row.get("life_left") is not None:
        result = f"the remaining life is {row['life_left']:.3g} {row['life_unit'] or ''}".strip()
        result += f", and the risk is {row['risk']:.0%}"
    elif row.get("level") is not None:
        result = f"the load is {row['level']:.0%} of its baseline"
    elif LIGHT_CUT in row["warning"]:
        result = "the load tells nothing, because the cut is too light"
    elif LEARNING in row["warning"]:
        result = "the load of this operation is being learned"
    else:
        result = f"the state is {row['state']}" if row["state"] else "the tool's condition is unknown"
    place = ", ".join(f"{name} {row[name]}" for name in ("operation", "part") if row.get(name) is not None)
    return f"After cut {row['cut']}{f' ({place})' * bool(place)}, {result}" + (
        f". Warnings: {row['warning']}." if row["warning"] else "."
    )
