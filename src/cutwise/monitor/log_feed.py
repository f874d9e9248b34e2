"""The path of one machine's control log, from its blocks to the journal. It is to a log what `Feed` is to a sensor."""

from collections.abc import Callable
from math import isnan
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from cutwise.io.log_columns import LOAD, TIME, LogColumns
from cutwise.io.recordings import RecordingInfo
from cutwise.monitor.assessor import live_cut
from cutwise.monitor.baseline import operation_of
from cutwise.monitor.operations import PRIVATE, features_of
from cutwise.monitor.scope import Oscilloscope
from cutwise.monitor.setup import Setup
from cutwise.signals.uses import Context, Finding, NewEdge, Use, UseMeter
from cutwise.units import join_header
from cutwise.wear.cut import Row
from cutwise.wear.ends import ENDS
from cutwise.wear.sensors import CUTTING

if TYPE_CHECKING:
    from cutwise.monitor.machine import Machine

_OVERRIDE, _SPEED = "feed_override [%]", "spindle_speed [rpm]"
_SHOWN_RATE, _SHOWN_SECONDS = 40.0, 10.0  # of the load on the page

OnTaken = Callable[[float], object]


class LogFeed:
    """Splits a log into uses, and records each for its tool."""

    def __init__(
        self, machine: "Machine", setup: Setup, columns: LogColumns, on_taken: OnTaken | None, *, is_resumed: bool
    ) -> None:
        """`on_taken` gets the position to resume from, in the transaction that has the cuts before it."""
        self.on_taken = on_taken  # None for a stream, which cannot be read again
        self.sensor_features: Callable[[float, float], Row] | None = (
            None  # for a model: of the samples between two times
        )
        self.meter, self._machine = UseMeter(columns, is_resumed=is_resumed), machine
        self._setup = setup
        self._after: str | None = None  # the tool of the latest use
        shown = RecordingInfo(channels=["load"], units=[columns.unit], rate=_SHOWN_RATE, held=("load",))
        machine.feed.scope, self._shown_until = Oscilloscope(shown), -np.inf

    def push(self, block: np.ndarray) -> None:
        position = self.meter.position
        found = self.meter.push(block)
        if found or (self.on_taken and self.meter.position != position):
            self._record(found)
        if (name := self.meter.context.tool) is not None and self.meter.is_running and name != "0":
            self._put_in(name)
        self._watch_for_overload()
        if block.shape[1]:
            self._show(block)

    def push_samples(self, signals: RecordingInfo, samples: np.ndarray, first: int) -> None:
        """Take a stream's evenly spaced samples, of which the first has this number."""
        positions = first + np.arange(samples.shape[1])
        cells = dict(zip(map(join_header, signals.channels, signals.units), map(pl.Series, samples), strict=True))
        self.push(self.meter.columns.block(positions / signals.known_rate(), positions, cells))

    def close(self, *, is_cut: bool = False) -> None:
        self._record(self.meter.close(is_cut=is_cut))

    def _record(self, found: list[Finding]) -> None:
        """One transaction takes them all. The cuts are announced when it has committed."""
        machine, rows = self._machine, []
        with self._setup.journal.transaction():
            for finding in found:
                if isinstance(finding, Use):
                    rows += self._use(finding)
                elif isinstance(finding, NewEdge):
                    word = (finding.word or "").casefold()
                    self._renew(finding.tool or machine.tool.name, word if word in ENDS else None)
                else:
                    machine.note_gap(None, finding.cause)
            if self.on_taken:
                self.on_taken(self.meter.position)
            machine.store.save_recorded()
            machine.save()
        for row in rows:
            machine.announce_cut(row)

    def _put_in(self, name: str) -> None:
        """Make this tool the one in use. --new-tool and --already-cut give the age of each that is not yet known."""
        machine = self._machine
        if name != machine.tool.name:
            machine.use(machine.store.find(name) or machine.store.start(name, self._setup.already_cut))

    def _renew(self, name: str, end: str | None) -> None:
        """Start the fresh edge that the log announces. If it gives no reason, the old edge's last cuts do."""
        machine, old = self._machine, self._machine.store.find(name)
        if old and not old.cuts and old.already_cut == 0:
            machine.use(old)
            return
        if old and old.cuts:
            machine.store.change(old, ended=end or old.operations.apparent_end())
        machine.use(machine.store.start(name, 0.0))
        machine.alarms.refresh()
        machine.log_event("new_tool", {"tool": name})

    def _watch_for_overload(self) -> None:
        """Raise an overload in the use under way. Only a named operation is known before its end."""
        context, tool = self.meter.context, self._machine.tool
        if context.operation is None or context.tool not in (None, tool.name):
            return
        views = [features_of(use, None, self._key(context), None) for use in self.meter.views_under_way()]
        if views and all(map(tool.operations.is_overloaded, views)):
            with self._setup.journal.transaction():
                self._machine.alarms.during_use(
                    tool, f"It is in operation {context.operation}, which is still under way."
                )

    def _key(self, context: Context) -> str:
        """Uses with the same key are one operation."""
        conditions = self._machine.conditions
        return f"{context.program or ''}/{context.operation or ''}/{operation_of(conditions) if conditions else ''}"

    def _use(self, use: Use) -> list[Row]:
        machine, context, figures, columns = self._machine, use.context, use.figures, self.meter.columns
        if context.tool is not None:
            self._put_in(context.tool)
        tool, conditions, key = machine.tool, dict(machine.conditions), self._key(context)
        features = features_of(use, columns.unit, key, self._after)
        if tool.operations.is_fragment(features):
            return []
        self._after = context.tool
        if self.sensor_features:
            private = {name: value for name, value in features.items() if name.startswith(PRIVATE) or name == CUTTING}
            features = self.sensor_features(*use.span) | private
        features[CUTTING] = round(features[CUTTING] + tool.unjudged, 2)
        for name, label in (("program", context.program), ("operation", context.operation)):
            if label is not None:
                conditions[name] = label
        for name, number in ((_OVERRIDE, figures.override), (_SPEED, figures.speed)):
            if not isnan(number):
                conditions[name] = round(number)
        if not self.sensor_features:
            conditions |= tool.assessor.clock_cells(tool.tracked, features[CUTTING], tool.operations.counts[key] + 1)
        operation = conditions.get("operation")
        cut = live_cut(conditions, features, None)
        found = tool.assessor.assess_use(tool.tracked, cut, tool.operations.assess(conditions, features))
        row = {
            "tool": tool.name, "cut": tool.cuts, "operation": operation and str(operation), "part": context.part,
            "start": columns.moment(figures.start), CUTTING: features[CUTTING],
            **found.row(tool.assessor.judge.columns),
        }  # fmt: skip
        machine.store.record(tool, cut, row, None)
        machine.alarms.after_use(tool, row)
        machine.state.last_step, machine.judged = "cut", machine.heard
        machine.counts["cuts"] += 1
        return [{"machine": machine.name, **row}]

    def _show(self, block: np.ndarray) -> None:
        end, scope = block[TIME, -1], self._machine.feed.scope
        start = self._shown_until if 0 <= end - self._shown_until < _SHOWN_SECONDS else end - _SHOWN_SECONDS
        if scope and len(times := np.arange(start, end - 1 / _SHOWN_RATE, 1 / _SHOWN_RATE)):
            scope.push(block[LOAD, (np.searchsorted(block[TIME], times, "right") - 1).clip(0)][None].copy())
            self._shown_until = times[-1] + 1 / _SHOWN_RATE
