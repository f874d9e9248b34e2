"""One machine: its tool and conditions, and what becomes of each of its cuts and events."""

import json
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from cutwise.errors import CutwiseError
from cutwise.io.recordings import Signals
from cutwise.monitor import events
from cutwise.monitor.alarms import Alarms, kind_of
from cutwise.monitor.feed import Feed, Stretch
from cutwise.monitor.intake import Intake
from cutwise.monitor.journal import Journal, now
from cutwise.monitor.judges.judge import FinishedCut, Judge, Row, conditions_in, with_warnings
from cutwise.monitor.tools import Rack, Tool
from cutwise.units import split_header
from cutwise.wear.cut_columns import CUTTING, cut_columns
from cutwise.wear.states import CONTINUE, GAP, INSPECT
from cutwise.wear.study import ONE_TOOL, is_about_wear, tool_key

ONE_MACHINE = "machine"  # the name of the only one
CUT, ALARM, STATE, NOTE = "cut", "alarm", "state", "note"
_NOT_CONDITIONS = ("tool", "cut", "time", "file", "rate", "warning", "start")

Tell = Callable[[str, dict[str, Any]], None]  # one of the kinds above, and its content


@dataclass(frozen=True)
class Setup:
    """What all the machines share."""

    journal: Journal
    judge: Judge
    intake: Intake
    tell: Tell
    factor: float
    at: Mapping[str, float | str]
    already_cut: float | None  # min, of the first tool of a machine that the journal does not know
    keeps_model_rows: bool  # a file's row is then exactly that of `wear predict`


@dataclass(frozen=True)
class Origin:
    """The input that a cut came from. It is recorded with the cut, so that no restart reads it again."""

    name: str
    digest: str
    size: int | None = None
    modified: int | None = None


@dataclass(frozen=True)
class StudyRow:
    number: int
    cut: int | str
    settings: Row
    measured: float | None


@dataclass
class State:
    """What a restart carries on from."""

    tool: int | None = None
    at: dict[str, float | str] = field(default_factory=dict)  # the option, under which the conditions were told
    conditions: dict[str, float | str] = field(default_factory=dict)
    was_told_age: bool = False  # by an option
    is_open: bool = False  # samples have come since a cut was last said to end
    run: str | None = None  # the sender's
    seq: int | None = None  # the last that was taken


class Machine:
    def __init__(self, name: str, setup: Setup) -> None:
        self.name, self._setup, self._journal = name, setup, setup.journal
        self._rack = Rack(name, setup.journal, setup.judge)
        self.alarms = Alarms(name, setup.journal, lambda alarm: setup.tell(ALARM, alarm))
        self.feed = Feed(
            setup.intake.windowing,
            setup.factor,
            self._finish,
            lambda change: self.alarms.after_change(self.tool, change),
        )
        self.counts = Counter[str]()
        self.heard: float | None = None  # when samples or a cut last came
        self.judged: float | None = None
        self.refusal: tuple[float, str] | None = None  # when something was last dropped, and why
        self.recording: str | None = None  # the digest of one that is replayed as a stream

        stored = self._journal.first("SELECT state FROM machines WHERE name = ?", name)
        self.state = State(**json.loads(stored["state"])) if stored else State()
        # The same command line starts it again next week, when the tool is anything but new.
        self.is_resumed = bool(stored) and (self.state.was_told_age or self.tool.already_cut is not None)
        self.state.was_told_age |= setup.already_cut is not None
        if self.state.at != setup.at:
            self.state.at, self.state.conditions = dict(setup.at), {}
        try:
            self.settings = self._settings(self.state.conditions)
        except CutwiseError:  # they were told to another model
            self.settings = self._settings({})
        with self._journal.transaction():
            if not stored or (not self.is_resumed and setup.already_cut is not None):
                self.state.tool = self._rack.start(self.tool.name if stored else ONE_TOOL, setup.already_cut).id
            if self.state.is_open:
                self.lose(None, "the monitor was stopped")
            self._save()

    @property
    def tool(self) -> Tool:
        assert self.state.tool is not None
        return self._rack.get(self.state.tool)

    def take(self, signals: Signals, block: np.ndarray, *, is_live: bool = True) -> None:
        """Samples that are not live can be read again, so a stop loses none of them."""
        self.heard, self.counts["samples"] = time.monotonic(), self.counts["samples"] + block.shape[1]
        self.feed.push(signals, block)
        if is_live and not self.state.is_open:
            self.state.is_open = True
            self._save()

    def lose(self, count: int | None, cause: str) -> None:
        self.counts["gaps"] += 1
        if self.feed.gap_end is None:
            self._note(GAP, {"cause": cause, "samples": count})
            self._setup.tell(NOTE, {"machine": self.name, "text": f"Samples were lost: {cause}."})
        self.feed.lose(count)

    def end_stream(self) -> None:
        self.feed.close(is_end=True)
        self.state.is_open = False
        self._save()

    def begin_row(self, tool: str, already_cut: float | None, settings: Row) -> None:
        """A study's next cut. `already_cut` is its tool's age, if that has not cut yet."""
        known = self._rack.find(tool)
        is_known = known is not None and (known.hands.cuts > 0 or known.already_cut == already_cut)
        self.state.tool = (known if known and is_known else self._rack.start(tool, already_cut)).id
        self.settings = conditions_in(settings)
        self.feed.operation = json.dumps([self.state.tool, self.settings])

    def end_file(self, origin: Origin, row: StudyRow | None = None, *, replaced: int | None = None) -> None:
        """The samples since the feed's `begin_file` are one cut. `replaced` is what was made of only a part of them."""
        stretch = self.feed.end_file()
        evidence, features = self._setup.intake.measured(stretch.signals, stretch.passes)
        cut = FinishedCut(row.settings if row else self.settings, features, evidence, row.measured if row else None)
        with self._journal.transaction():
            tool = self.tool
            if replaced:
                earlier = self._rack.withdraw(replaced)
                tool, cut = self._rack.get(earlier["tool"]), replace(cut, measured=earlier["measured_mm"])
            marks = [] if self._setup.keeps_model_rows else list(map(kind_of, stretch.suddens))
            result = self._record(tool, cut, marks, origin, row)
        self._setup.tell(CUT, result)

    def add_row(self, cut: FinishedCut, origin: Origin, row: StudyRow) -> None:
        """A cut whose features were computed elsewhere."""
        self._setup.tell(CUT, self._record(self.tool, cut, [], origin, row))

    def apply(self, event: events.Event, origin: Origin | None = None) -> str:
        """Gives what was done, in words."""
        match event:  # what was cut before the event is recorded first, and stays so if the event is refused
            case events.NewTool() | events.EndOfCut():
                self.feed.close(is_cut=isinstance(event, events.EndOfCut))
            case events.ToolInUse() if tool_key(event.tool) != tool_key(self.tool.name):
                self.feed.close()
            case events.Conditions() if self._settings(event.conditions) != self.settings:
                self.feed.close()
            case events.MeasuredWear():
                self.feed.settle()
            case events.ToolInUse() | events.Conditions() if origin is None:
                return "Nothing has changed."
        with self._journal.transaction():
            done = self._applied(event)
            self._note(event.event, event.model_dump(exclude={"event", "seq", "run"}, exclude_defaults=True))
            if origin:
                self._journal.add("inputs", **asdict(origin))
            self._save()
        return done

    def recover(self) -> None:
        """After a fault, hold nothing that the journal does not."""
        stored = State(**json.loads(self._journal.first("SELECT state FROM machines WHERE name = ?", self.name)[0]))
        self._rack = Rack(self.name, self._journal, self._setup.judge)
        self.state = replace(stored, run=self.state.run, seq=self.state.seq)

    def _applied(self, event: events.Event) -> str:
        match event:
            case events.ToolInUse():
                self.state.tool = (self._rack.find(event.tool) or self._rack.start(event.tool, None)).id
                return f"Tool {self.tool.name} is in use."
            case events.NewTool():
                self.state.tool = self._rack.start(event.tool or self.tool.name, event.already_cut_min).id
                return f"Tool {self.tool.name} starts at {event.already_cut_min:g} minutes."
            case events.Conditions():
                self.settings, self.state.conditions = self._settings(event.conditions), dict(event.conditions)
                return "The conditions are set."
            case events.MeasuredWear():
                tool = self._measured_tool(event.tool or self.tool.name)
                self._rack.measure(tool, event.wear_mm)
                self.alarms.after_measurement(tool, event.wear_mm, self._setup.judge.limit)
                which = "tool" if tool.id == self.state.tool else "the earlier tool"
                return f"{event.wear_mm:g} mm is recorded for {which} {tool.name}, after its cut {tool.hands.cuts}."
            case events.Acknowledge():
                self.alarms.acknowledge(event.up_to)
                return "Acknowledged."
        self.state.is_open = False
        return "The cut has ended."

    def _measured_tool(self, name: str) -> Tool:
        """Until a new tool has cut, a reading is of the one that it replaced."""
        tool = self._rack.find(name)
        if tool and not tool.hands.cuts and tool.already_cut == 0:
            tool = self._rack.find(name, earlier=1)
        if not tool or not tool.hands.cuts:
            raise CutwiseError(f"{self.name}: no cut of tool '{name}' is recorded yet. Give its wear after a cut.")
        return tool

    def _settings(self, conditions: Mapping[str, float | str]) -> Row:
        names = [split_header(name)[0].casefold() for name in conditions]
        for given, name in zip(conditions, names, strict=True):
            if name in _NOT_CONDITIONS or is_about_wear(given) or given in cut_columns([]):
                raise CutwiseError(f"'{given}' has its own meaning in a study, and cannot be a condition. Rename it.")
        at = {name: value for name, value in self._setup.at.items() if split_header(name)[0].casefold() not in names}
        return self._setup.judge.settings({**at, **conditions})

    def _finish(self, stretch: Stretch) -> None:
        evidence, features = self._setup.intake.measured(stretch.signals, stretch.passes)
        if stretch.may_be_air and self._setup.judge.is_air(evidence):
            return
        features[CUTTING] += stretch.short_seconds
        cut = FinishedCut(self.settings, features, replace(evidence, seconds=features[CUTTING]))
        origin = Origin(self.recording, self.recording, stretch.end) if self.recording else None
        marks = [*[GAP] * stretch.has_gap, *map(kind_of, stretch.suddens)]
        self._setup.tell(CUT, self._record(self.tool, cut, marks, origin))

    def _record(
        self, tool: Tool, cut: FinishedCut, marks: list[str], origin: Origin | None, place: StudyRow | None = None
    ) -> Row:
        row = {"tool": tool.name, "cut": place.cut if place else tool.hands.cuts + 1, **tool.follower.judge(cut)}
        is_forced = row["action"] == CONTINUE and bool(set(marks) - {GAP})
        row = with_warnings(row, *marks) | ({"action": INSPECT} if is_forced else {})
        with self._journal.transaction():
            number = self._rack.record(tool, cut, row, place.number if place else None)
            if origin:
                self._journal.add("inputs", cut=number, **asdict(origin))
            self.alarms.after_cut(tool, row, is_forced)
            self._save()
        self.heard = self.judged = time.monotonic()
        self.counts["cuts"] += 1
        return {"machine": self.name, **row}

    def _note(self, kind: str, details: dict[str, Any]) -> None:
        self._journal.add("events", machine=self.name, time=now(), kind=kind, details=details)

    def _save(self) -> None:
        self.feed.operation = json.dumps([self.state.tool, self.settings])
        self._journal.add("machines", name=self.name, state=asdict(self.state))
