"""OPC UA nodes as events: a tool's number, counters that a control raises, a measured wear, and conditions."""

from typing import Any

from cutwise.monitor.events import read_event
from cutwise.monitor.machine import Machine

_TOOL, _WEAR = "tool", "wear_mm"
_COUNTERS = ("new_tool", "end_of_cut")
_ORDER = {"end_of_cut": 0, _WEAR: 1, _TOOL: 2, "new_tool": 4}


class NodeEvents:
    def __init__(self, names: list[str]) -> None:
        # Of changes at one moment, a cut ends before its tool goes, and a tool comes before it is called new.
        self.names = sorted(names, key=lambda name: _ORDER.get(name, 3))
        self._conditions: dict[str, Any] = {}

    def event(self, node: int, value: Any, *, is_first: bool) -> dict[str, Any] | None:
        """`value` is None if its status is not good. The first is what the node held before we subscribed."""
        name = self.names[node]
        if name in (*_COUNTERS, _WEAR):
            if is_first or not value:  # a pulse's fall, or a counter that starts again
                return None
            return {"event": "measured_wear", _WEAR: value} if name == _WEAR else {"event": name}
        if name == _TOOL:
            return None if value is None else {"event": _TOOL, _TOOL: str(value).removesuffix(".0")}
        self._conditions[name] = int(value) if isinstance(value, bool) else value
        given = {name: value for name, value in self._conditions.items() if value not in (None, "")}
        return {"event": "conditions", "conditions": given}

    @staticmethod
    def apply(machine: Machine, event: dict[str, Any]) -> None:
        machine.apply(read_event(event))
