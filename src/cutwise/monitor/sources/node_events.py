"""OPC UA nodes as events: a tool's number, counters that a control raises, a measured wear, and conditions."""

import math
from collections.abc import Mapping
from typing import Any

from cutwise.monitor.events import read_event
from cutwise.monitor.machine import Machine

_TOOL, _WEAR = "tool", "wear_mm"
_COUNTERS = ("new_tool", "end_of_cut")
_ORDER = {"end_of_cut": 0, _WEAR: 1, _TOOL: 2, "new_tool": 4}


class NodeEvents:
    """Each node's last good value is kept in the journal, so a change counts once, even one that nobody saw happen."""

    def __init__(self, nodes: Mapping[str, str]) -> None:
        # Of changes at one moment, a cut ends before its tool goes, and a tool comes before it is called new.
        self.names = sorted(nodes, key=lambda name: _ORDER.get(name, 3))
        self._keys = {name: f"{name}={node}" for name, node in nodes.items()}

    def apply(self, machine: Machine, node: int, given: Any, *, is_after_outage: bool) -> None:
        """`given` has a good status. An outage is any time in which the node's value was not known."""
        name, known = self.names[node], machine.state.nodes
        value = float(given) if isinstance(given, int | float) else str(given)
        if isinstance(value, float) and not math.isfinite(value):
            return
        key = self._keys[name]
        event = self._event(name, value, known, is_after_outage)
        is_changed = known.get(key) != value
        try:
            if event:
                machine.apply(read_event(event), lambda: known.update({key: value}))
        finally:
            if is_changed and (not event or known.get(key) != value):
                known[key] = value
                machine.save()

    def _event(
        self, name: str, value: float | str, known: Mapping[str, float | str], is_after_outage: bool
    ) -> dict[str, Any] | None:
        if name == _TOOL:
            return {"event": _TOOL, _TOOL: str(value).removesuffix(".0")}
        if name not in (*_COUNTERS, _WEAR):
            others = [other for other in self.names if other not in _ORDER]
            values = {other: known.get(self._keys[other], "") for other in others} | {name: value}
            return {"event": "conditions", "conditions": {other: cell for other, cell in values.items() if cell != ""}}
        earlier = known.get(self._keys[name])
        if earlier in (None, value) or not value:  # never seen before, unchanged, or a pulse's fall
            return None
        if name == _WEAR:
            return {"event": "measured_wear", _WEAR: value}
        is_reset = is_after_outage and isinstance(value, float) and isinstance(earlier, float) and value < earlier
        return None if is_reset else {"event": name}
