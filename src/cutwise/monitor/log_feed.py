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
from cutwise.signals.uses import Finding, NewEdge, Use, UseMeter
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
        self, machine: "Machine", columns: LogColumns, on_taken: OnTaken | None = None, *, is_resumed: bool = False
    ) -> None:
        """`on_taken` gets the position to resume from, in the transaction that has the cuts before it."""
        self.on_taken = on_taken  # None for a stream, which cannot be read again
        self.sensor_features: Callable[[float, float], Row] | None = (
            None  # for a model: of the samples between two times
        )
        self.meter, self._machine = UseMeter(columns, is_resumed=is_resumed), machine
        self._after: str | None = None  # the tool of the latest use
        shown = RecordingInfo(channels=["load"], units=[columns.unit], rate=_SHOWN_RATE, held=("load",))
        machine.feed.scope, self._shown_until = Oscilloscope(shown), -np.inf

    def push(self, block: np.ndarray) -> None:
        position = self.meter.position
        found = self.meter.push(block)
        if found or (self.on_taken and self.meter.position != position):
            self._record(found)
        if (name := self.meter.context.tool) is not None and self.meter.is_running and name != "0":
            self._machine.put_in(name)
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
        machine = self._machine
        with machine.recording_cuts() as rows:
            for finding in found:
                if isinstance(finding, Use):
                    rows += self._use(finding)
                elif isinstance(finding, NewEdge):
                    word = (finding.word or "").casefold()
                    machine.renew(finding.tool or machine.tool.name, word if word in ENDS else None)
                else:
                    machine.note_gap(None, finding.cause)
            if self.on_taken:
                self.on_taken(self.meter.position)

    def _use(self, use: Use) -> list[Row]:
        machine, context, figures, columns = self._machine, use.context, use.figures, self.meter.columns
        if context.tool is not None:
            machine.put_in(context.tool)
        tool, conditions = machine.tool, dict(machine.conditions)
        key = f"{context.program or ''}/{context.operation or ''}/{operation_of(conditions) if conditions else ''}"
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
        place = {
            "operation": operation and str(operation),
            "part": context.part,
            "start": columns.moment(figures.start),
        }
        return [machine.record_use(live_cut(conditions, features, None), place | {CUTTING: features[CUTTING]})]

    def _show(self, block: np.ndarray) -> None:
        end, scope = block[TIME, -1], self._machine.feed.scope
        start = self._shown_until if 0 <= end - self._shown_until < _SHOWN_SECONDS else end - _SHOWN_SECONDS
        if scope and len(times := np.arange(start, end - 1 / _SHOWN_RATE, 1 / _SHOWN_RATE)):
            scope.push(block[LOAD, (np.searchsorted(block[TIME], times, "right") - 1).clip(0)][None].copy())
            self._shown_until = times[-1] + 1 / _SHOWN_RATE
