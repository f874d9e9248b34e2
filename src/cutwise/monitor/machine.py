"""One machine: its tool and conditions, and what becomes of each of its cuts."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from cutwise.errors import CutwiseError
from cutwise.io.log_columns import LogColumns
from cutwise.io.recordings import RecordingInfo
from cutwise.monitor.alarms import Alarms, kind_of
from cutwise.monitor.assessor import SHORT_CUT, TWO_SENDERS, live_cut, with_live_warnings
from cutwise.monitor.baseline import HELD, conditions_in, operation_of
from cutwise.monitor.event_handler import EventHandler
from cutwise.monitor.feed import CutPasses, Feed
from cutwise.monitor.journal import now
from cutwise.monitor.log_feed import LogFeed, OnTaken
from cutwise.monitor.magazine import Magazine
from cutwise.monitor.schema import STATE_CELL, HistoryPosition, MachineState
from cutwise.monitor.setup import InputRecord, Setup, StudyRow
from cutwise.monitor.tools import Tool, ToolStore, fingerprint
from cutwise.signals.breakage import BreakageEvent
from cutwise.units import join_header, split_header
from cutwise.wear.cut import Cut, Row
from cutwise.wear.decision import CONTINUE, GAP, NO_CUTTING
from cutwise.wear.ready_features import Conditions
from cutwise.wear.sensors import CUTTING, exported_headers
from cutwise.wear.study import ONE_TOOL, is_about_wear

ONE_MACHINE = "machine"  # the name of the machine if the source has only one
CUT, ALARM, STATE, NOTE = "cut", "alarm", "state", "note"
_MAX_UNSAVED = 2.0  # s of a cut under way that the journal may lack
_NOT_CONDITIONS = ("tool", "cut", "time", "file", "rate", "warning", "start")


class Machine:
    """`save_all` saves every machine's progress in one commit. A machine that is not expected shows once it sends."""

    def __init__(self, name: str, setup: Setup, save_all: Callable[[], None], *, is_expected: bool = True) -> None:
        self.name, self._setup, self._journal, self._save_all = name, setup, setup.journal, save_all
        self.store = ToolStore(name, setup.journal, setup.assessor_of)
        self.alarms = Alarms(name, setup.journal, lambda alarm: setup.tell(ALARM, alarm))
        self.magazine, self.events = Magazine(name, setup.journal), EventHandler(self, setup.journal)
        self.feed = Feed(
            setup.intake.windowing, setup.assessor.limits.overload, self._finish, self._add_time, self._on_breakage
        )
        self.log: LogFeed | None = None  # takes the feed's place if the source is a control's log
        self._signals: RecordingInfo | None = None  # of the stream
        self.counts = Counter[str]()
        self.heard: float | None = None  # `time.monotonic()` of the latest samples or cut
        self.judged: float | None = None  # the same, of the latest cut
        self.is_paused = False  # its sender has ended a cut, and has sent nothing since
        self.is_silent = False  # its signals have stopped with no such word
        self.has_live_conditions = False  # the source reports them as they are, whichever tool is in use
        self.refusal: tuple[float, str] | None = None  # when something was last dropped, and why
        self.recording: str | None = None  # the digest of the recording that is replayed as a stream
        self._is_streaming = False  # the feed's progress is newer than the journal's, so it must be saved
        self.repeated: HistoryPosition | None = None  # the recorded cut that the latest one was a copy of

        stored = self._stored_state()
        self.state = stored or MachineState(has_tile=is_expected, is_hidden=not is_expected)
        if stored and stored.tool is None:
            raise self._journal.edited_error(f"machine '{name}' has no tool in use")
        # A service restarts with the same command, so --new-tool and --already-cut apply only once.
        self.is_resumed = bool(stored) and (self.state.was_told_age or self.tool.already_cut is not None)
        self.state.was_told_age |= setup.already_cut is not None
        if self.state.at != setup.at:
            self.state.at, self.state.conditions = dict(setup.at), {}
            self._journal.rows("UPDATE tools SET conditions = NULL WHERE machine = ? AND is_latest", name)
            self.store.forget(*filter(None, [self.state.tool]))
        self.conditions = self.usable(self.state.conditions)
        with self._journal.transaction():
            if not stored or (not self.is_resumed and setup.already_cut is not None):
                self.state.tool = self.store.start(self.tool.name if stored else ONE_TOOL, setup.already_cut).id
            self.save()

    @property
    def tool(self) -> Tool:
        assert self.state.tool is not None
        return self.store.get(self.state.tool)

    @property
    def has_two_senders(self) -> bool:
        return TWO_SENDERS in self.alarms.held(self.tool)

    def tools(self) -> list[Row]:
        """The magazine: a row for the latest edge of each tool."""
        return self.magazine.rows(self.tool.id, (self.store.changes, self.alarms.changes))

    def usable(self, conditions: Conditions) -> Row:
        """Stored conditions with those of --at, or only the latter if they were given for another model."""
        try:
            return self.checked(conditions)
        except CutwiseError:
            return self.checked({})

    def resume_at(self, position: int) -> None:
        """After a stop, the source will give the stream again from this sample on."""
        self.feed.rewind(self.state.progress, position)
        self._is_streaming = True

    def resume_after_gap(self) -> None:
        """After a stop, the samples of the cut that was under way are gone. Its tool keeps the time."""
        progress, self._is_streaming = self.state.progress, True
        self.feed.doubtful_seconds, self.feed.is_settled = progress.doubtful_s, progress.is_settled
        self.state.spooled += 2**32  # so that no record in an old spool looks like the next one
        with self._journal.transaction(waits_for_disk=False):
            self.store.add_time(self.tool, progress.cutting_s)
            if self.state.is_open or progress.gap_end is not None:
                self.lose(None, "the monitor was stopped")
            self.save()

    def begin_run(self) -> None:
        """The sender has started again, so it may send cuts that it has sent before."""
        self.state.earlier_cuts = self._journal.last_id("cuts")

    def place(self) -> HistoryPosition:
        return HistoryPosition(
            self.tool.id, self.tool.cuts + self.feed.has_cut_waiting, self._journal.last_id("events")
        )

    def take(self, signals: RecordingInfo, block: np.ndarray, *, is_live: bool = True) -> None:
        """Judge a (channels, samples) block. If it is not live, it can be read again, so no progress is saved."""
        self.heard, self.counts["samples"] = time.monotonic(), self.counts["samples"] + block.shape[1]
        self.is_paused, self.state.has_tile, self.state.is_hidden = False, True, False
        if log := self._stream_log(signals):
            self.feed.samples += block.shape[1]
            log.push_samples(signals, block, self.feed.samples - block.shape[1])
        else:
            self.feed.push(signals, block)
        if is_live:
            is_first, self.state.is_open, self._is_streaming = not self.state.is_open, True, True
            if is_first:
                self.save()
            elif self.unsaved_seconds() >= _MAX_UNSAVED:
                self._save_all()

    def begin_log(self, columns: LogColumns, on_taken: OnTaken | None = None, *, is_resumed: bool = False) -> None:
        if self.log:
            self.log.close()
        self.log, self.state.is_log = LogFeed(self, self._setup, columns, on_taken, is_resumed=is_resumed), True
        self.log.meter.has_gap, self.feed.gap_end = self.feed.gap_end is not None, None

    def take_log(self, block: np.ndarray) -> None:
        """Judge the next moments of the log that `begin_log` began."""
        assert self.log is not None
        self.heard, self.counts["samples"] = time.monotonic(), self.counts["samples"] + block.shape[1]
        self.log.push(block)

    def _stream_log(self, signals: RecordingInfo) -> LogFeed | None:
        """The log that a stream of these signals is, if they are not a sensor's."""
        if self._signals is not signals and self._signals != signals and not self.feed.is_in_file:
            headers, self._signals = list(map(join_header, signals.channels, signals.units)), signals
            if roles := self._setup.intake.log_roles(headers, signals.rate, signals.source):
                self.begin_log(LogColumns(roles, signals.source))
            elif self.log:
                self.log.close()
                self.log, self.state.is_log = None, False
        return self.log

    def _seconds_under_way(self) -> tuple[float, float]:
        return (
            (self.log.meter.seconds_under_way(), 0.0) if self.log and self._signals else self.feed.seconds_under_way()
        )

    def unsaved_seconds(self) -> float:
        """How far the journal's time for the cut under way lags behind."""
        saved, (cutting, doubtful) = self.state.progress, self._seconds_under_way()
        if saved.cutting_s + saved.doubtful_s > 0 == cutting + doubtful:  # it turned out to be air
            return np.inf
        return abs(cutting - saved.cutting_s) + abs(doubtful - saved.doubtful_s)

    def lose(self, count: int | None, cause: str) -> None:
        """Record a gap of `count` samples, or of unknown length if that is None."""
        if self.feed.gap_end is None:
            self.note_gap(count, cause)
        else:
            self.counts["gaps"] += 1
        if self.log:
            self.log.meter.lose()
        else:
            self.feed.lose(count)
        self.save()

    def note_gap(self, count: int | None, cause: str) -> None:
        self.counts["gaps"] += 1
        with self._journal.transaction(waits_for_disk=False):
            self.log_event(GAP, {"cause": cause, "samples": count})
        self._setup.tell(NOTE, {"machine": self.name, "text": f"Samples were lost: {cause}."})

    def settle(self) -> None:
        """Judge a cut that has left the work, without waiting for more."""
        if not self.log:
            self.feed.settle()
        elif self._is_streaming and self._signals and self.log.meter.has_cut_waiting:
            self.log.close()

    def end_stream(self) -> None:
        if self.log:
            self.log.close()
        self.feed.close(is_end=True)
        self.state.is_open = False
        self.save()

    def begin_row(self, row: StudyRow) -> None:
        """Change to the tool and the conditions of a study's next cut."""
        tool = self.store.find(row.tool)
        if not (tool and (tool.cuts or tool.already_cut == row.already_cut)):
            tool = self.store.start(row.tool, row.already_cut)
        self.state.tool, self.conditions = tool.id, conditions_in(row.cut.named_conditions)
        self._set_operation()

    def end_file(self, origin: InputRecord, row: StudyRow | None = None, *, replaced: int | None = None) -> None:
        """Record the samples since `feed.begin_file` as one cut. `replaced` is the id of a cut made from a part."""
        found = self.feed.end_file()
        signals, features = self._setup.intake.measured(found)
        conditions, wear = (row.cut.named_conditions, row.cut.wear) if row else (self.conditions, None)
        # With a model, a file's row stays exactly as `wear predict` gives it.
        warnings = [] if self._setup.assessor.model else list(map(kind_of, found.breakage_events))
        with self._journal.transaction():
            tool, wear = self.store.withdraw(replaced) if replaced else (self.tool, wear)
            result = self._record(tool, live_cut(conditions, features, wear, signals), warnings, origin, row)
        self._setup.tell(CUT, result)

    def add_damaged(self, origin: InputRecord, row: StudyRow, fault: str) -> None:
        """Record a study's cut without the signals of its recording, as `wear predict` does."""
        sensors = self._setup.intake.sensors
        assert sensors is not None
        self.feed.abandon_file()
        signals = sensors.damaged(fault)
        cut = live_cut(row.cut.named_conditions, sensors.cells_of(signals), row.cut.wear, signals)
        self.add_row(origin, replace(row, cut=cut))

    def add_row(self, origin: InputRecord, row: StudyRow) -> None:
        """Record a cut whose features are in the study."""
        self._setup.tell(CUT, self._record(self.tool, row.cut, [], origin, row))

    def recover(self) -> None:
        """After an internal error, return to the tool and the conditions that the journal has."""
        stored = self._stored_state() or self.state
        self.store = ToolStore(self.name, self._journal, self._setup.assessor_of)
        self.state.tool, self.state.conditions = stored.tool, stored.conditions
        self.magazine = Magazine(self.name, self._journal)
        self.alarms.refresh()

    def save(self) -> None:
        self._set_operation()
        with self._journal.transaction(waits_for_disk=False):
            if self._is_streaming:
                self.state.progress = self.feed.progress()
                if self.log and self._signals:  # other logs are read again after a restart
                    self.state.progress = replace(self.state.progress, cutting_s=self._seconds_under_way()[0])
                if self.tool.cuts or self.tool.unjudged or self.state.progress.cutting_s:
                    self.store.save_age(self.tool, self.state.progress.cutting_s)
            self._journal.add("machines", name=self.name, state=STATE_CELL.dump_json(self.state).decode())
            for write in self._setup.on_save:
                write()

    def _set_operation(self) -> None:
        self.feed.overload_factor = self.tool.assessor.limits.overload if self.state.tool else self.feed.overload_factor
        self.feed.operation = f"{self.state.tool} {operation_of(self.conditions)}"

    def _stored_state(self) -> MachineState | None:
        row = self._journal.first("SELECT state FROM machines WHERE name = ?", self.name)
        return row and row["state"]

    def use(self, tool: Tool) -> None:
        """Put a tool into the spindle. It has its own conditions again, unless new ones were given ahead of it."""
        state = self.state
        if (
            state.last_step != "conditions"
            and not self.has_live_conditions
            and state.tool not in (tool.id, tool.replaces)
        ):
            self.store.change(self.tool, conditions=state.conditions)
            if tool.conditions not in (None, state.conditions):
                state.conditions = dict(tool.conditions or {})
                self.conditions = self.usable(state.conditions)
        self.store.change(tool, ended=None)
        state.tool, state.last_step = tool.id, "tool"

    def checked(self, conditions: Conditions) -> Row:
        """Check these conditions, and add those of --at that they do not override."""
        names = [split_header(name)[0].casefold() for name in conditions]
        for given, name in zip(conditions, names, strict=True):
            if name in _NOT_CONDITIONS or is_about_wear(given) or given in exported_headers([]):
                raise CutwiseError(
                    f"'{given}' has its own meaning in a study, so it cannot be the name of a condition. Rename it."
                )
        at = {name: value for name, value in self._setup.at.items() if split_header(name)[0].casefold() not in names}
        return self._setup.assessor.checked({**at, **conditions})

    def record_cut_short(self, found: CutPasses) -> None:
        """A short pass was the edge's last, so no later cut can take its time. It may be the one that broke it."""
        self.tool.unjudged = max(0.0, self.tool.unjudged - (found.passes[0].end - found.passes[0].start))
        self._finish(found)

    def _finish(self, found: CutPasses) -> None:
        """Record a cut that the feed has found, unless it is air or was recorded before the sender restarted."""
        signals, features = self._setup.intake.measured(found)
        if found.may_be_air and (NO_CUTTING in signals.warnings or self._setup.assessor.judge.is_air(signals)):
            return
        tool, key = self.tool, fingerprint(features)
        if key is not None and (earlier := tool.fingerprints.get(key)) and earlier[0] <= self.state.earlier_cuts:
            self.repeated = HistoryPosition(tool.id, earlier[1], 0)
            self.counts["duplicates"] += 1
            text = f"Cut {earlier[1]} of tool {tool.name} was sent a second time. It is counted once."
            self._setup.tell(NOTE, {"machine": self.name, "text": text})
            self.save()
            return
        features[CUTTING] += tool.unjudged
        features |= {channel + HELD: True for channel in found.signals.held}
        cut = live_cut(self.conditions, features, None, signals)
        warnings = [*[SHORT_CUT] * found.is_short, *[GAP] * found.has_gap, *map(kind_of, found.breakage_events)]
        self._setup.tell(CUT, self._record(tool, cut, warnings, self._replayed_part()))

    def _on_breakage(self, event: BreakageEvent) -> None:
        self.alarms.after_breakage(self.tool, event)

    def _add_time(self, seconds: float) -> None:
        with self._journal.transaction(waits_for_disk=False):
            self.store.add_time(self.tool, seconds)
            if origin := self._replayed_part():
                self._journal.add("inputs", **asdict(origin))
            self.save()

    def _replayed_part(self) -> InputRecord | None:
        return InputRecord(self.recording, self.recording, self.feed.judged) if self.recording else None

    def _record(
        self, tool: Tool, cut: Cut, warnings: list[str], origin: InputRecord | None, study_row: StudyRow | None = None
    ) -> Row:
        """Judge a cut, write it to the journal and raise its alarms. `warnings` are those of the feed."""
        found = tool.assessor.assess(
            tool.tracked, cut, is_by_name=tool.assessor.model is not self._setup.assessor.model
        )
        has_event = bool(set(warnings) - {GAP, SHORT_CUT})  # a breakage or an overload, which has raised its own alarm
        is_announced = (has_event and found.action == CONTINUE) or SHORT_CUT in warnings
        found = with_live_warnings(found, [*warnings, *[TWO_SENDERS] * self.has_two_senders])
        name = study_row.name if study_row else tool.cuts
        row = {"tool": tool.name, "cut": name, **found.row(tool.assessor.judge.columns)}
        with self._journal.transaction():
            number = self.store.record(tool, cut, row, study_row.number if study_row else None)
            self.store.save_recorded()
            if study_row and study_row.end:
                self.store.change(tool, ended=study_row.end)
            if origin:
                self._journal.add("inputs", cut=number, **asdict(origin))
            self.alarms.after_cut(tool, row, is_announced)
            self.state.last_step = "cut"
            self.save()
        self.heard = self.judged = time.monotonic()
        self.repeated = None
        self.counts["cuts"] += 1
        return {"machine": self.name, **row}

    def announce_cut(self, row: Row) -> None:
        self._setup.tell(CUT, row)

    def log_event(self, kind: str, details: dict[str, Any]) -> None:
        self._journal.add("events", machine=self.name, time=now(), kind=kind, details=details)
