"""What each event does to a machine."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from cutwise.errors import CutwiseError
from cutwise.monitor import events
from cutwise.monitor.baseline import operation_of
from cutwise.monitor.corrections import Corrections
from cutwise.monitor.journal import Journal
from cutwise.monitor.schema import HistoryPosition
from cutwise.monitor.tools import Tool
from cutwise.monitor.wording import tool_in_words
from cutwise.wear.study import tool_key

if TYPE_CHECKING:
    from cutwise.monitor.machine import Machine


class EventHandler:
    def __init__(self, machine: "Machine", journal: Journal) -> None:
        self._machine, self._journal = machine, journal

    def end_cut_before(self, event: events.Event, *, is_request: bool = False) -> bool:
        """Record the cut before an event, even if the event is then refused. False if the event changes nothing."""
        machine = self._machine
        match event:
            case events.ToolInUse() if self._is_in_use(event.tool):
                return False
            case events.ConditionsEvent() if not self._is_in_use(event.tool):
                pass
            case events.ConditionsEvent() if operation_of(machine.checked(event.conditions)) == operation_of(
                machine.conditions
            ):
                self._note_conditions(event)
                return machine.checked(event.conditions) != machine.conditions
            case events.NewTool() if not (event.in_use or self._is_in_use(event.tool)):
                pass
            case events.MeasuredWear():
                machine.feed.settle()
            case events.EndOfCut():
                before = machine.counts["cuts"], machine.tool.unjudged
                if machine.log:
                    machine.log.close(is_cut=True)
                machine.feed.close(is_cut=True, may_be_idle=is_request)
                machine.feed.doubtful_seconds, has_cut = 0.0, before != (machine.counts["cuts"], machine.tool.unjudged)
                if is_request and not has_cut:
                    machine.is_paused |= not machine.is_silent
                    return False
            case events.NewTool() | events.ToolInUse() | events.ConditionsEvent():
                if machine.log:
                    machine.log.close()
                machine.feed.close()
                short, machine.feed.cut_short, machine.feed.doubtful_seconds = machine.feed.cut_short, None, 0.0
                if short and isinstance(event, events.NewTool) and (event.end or self._is_in_use(event.tool)):
                    machine.record_cut_short(short)
        return True

    def apply(
        self, event: events.Event, mark_taken: Callable[[], object] = lambda: None, *, is_request: bool = False
    ) -> str:
        """Apply an event, and return a sentence that says what was done.

        `mark_taken` lets the source record that it has taken the event. Both are committed in one transaction.
        A request comes from the page or a program, and not with the samples.
        """
        self._machine.state.is_hidden &= is_request
        if not self.end_cut_before(event, is_request=is_request):
            mark_taken()
            return "No cut was under way. " * isinstance(event, events.EndOfCut) + "Nothing has changed."
        try:
            with self._recording(event, mark_taken):
                return self._applied(event)
        except CutwiseError:
            if isinstance(event, events.MeasuredWear | events.Correction):  # its rows were rolled back
                self._machine.store.forget_all()
                self._machine.alarms.refresh()
            raise

    def apply_late(self, event: events.Event, place: HistoryPosition, mark_taken: Callable[[], object]) -> None:
        """Apply an event that was sent at `place`, but arrived after later messages."""
        machine = self._machine
        query = "SELECT DISTINCT kind FROM events WHERE id > ? AND machine = ?"
        since = {row["kind"] for row in self._journal.rows(query, place.event, machine.name)}
        then, has_tool_event = machine.store.get(place.tool), bool(since & {"tool", "new_tool"})
        match event:
            case events.MeasuredWear(edge=None, cut=None) if tool_key(event.tool or then.name) == tool_key(then.name):
                machine.feed.settle()
                with self._recording(event, mark_taken):
                    tool = self._measured_tool(then, place.cuts)
                    self._corrections().measure(tool, min(place.cuts, tool.cuts) or tool.cuts, event.wear_mm)
            case events.NewTool(in_use=True) | events.ToolInUse() if not has_tool_event and self.end_cut_before(event):
                with self._recording(event, mark_taken):
                    self._applied(event)
                    machine.store.add_time(
                        machine.tool, machine.store.seconds_after(then, place.cuts)
                    )  # it has cut since
            case events.NewTool(in_use=True):  # another tool has been put in since
                with self._recording(event, mark_taken):
                    if tool_key(name := event.tool or then.name) != tool_key(machine.tool.name):
                        self._replace(name, event, then)
            case events.ToolInUse():
                mark_taken()
            case events.ConditionsEvent() if event.event in since:
                mark_taken()
            case events.EndOfCut() if machine.tool.cuts > place.cuts or not machine.feed.has_seen_no_air:
                mark_taken()  # the air has ended that cut
            case _:
                self.apply(event, mark_taken)

    @contextmanager
    def _recording(self, event: events.Event, mark_taken: Callable[[], object]) -> Iterator[None]:
        with self._journal.transaction():
            mark_taken()
            yield
            self._machine.log_event(
                event.event, event.model_dump(exclude={"event", "seq", "run"}, exclude_defaults=True)
            )
            self._machine.save()

    def _applied(self, event: events.Event) -> str:
        machine = self._machine
        match event:
            case events.ToolInUse():
                machine.use(machine.store.find(event.tool) or machine.store.start(event.tool, None))
                return f"{tool_in_words(machine.tool.name, is_first=True)} is in use."
            case events.NewTool():
                is_put_in = event.in_use or self._is_in_use(event.tool)
                tool = self._replace(event.tool or machine.tool.name, event, machine.tool if is_put_in else None)
                if is_put_in:
                    machine.use(tool)
                name = tool_in_words(tool.name, is_first=True)
                return f"{name} starts at {event.already_cut_min:g} minutes of cutting time."
            case events.ConditionsEvent():
                return self._set_conditions(event)
            case events.MeasuredWear():
                return self._measure(event)
            case events.Acknowledge():
                machine.alarms.acknowledge(event.up_to)
                return "Acknowledged."
            case events.Retire():
                machine.alarms.acknowledge(events.Acknowledge().up_to)
                machine.state.has_tile, machine.state.is_hidden = False, True
                return f"Machine {machine.name} is retired. It keeps its history, and comes back if it sends signals."
            case events.EndOfCut():
                machine.state.is_open, machine.is_paused = False, True
                return "The cut has ended."
        corrections = self._corrections()
        done = corrections.apply(event)
        machine.state.tool = corrections.in_use
        return done

    def _corrections(self) -> Corrections:
        machine = self._machine
        return Corrections(machine.name, self._journal, machine.store, machine.alarms, machine.tool.id)

    def _is_in_use(self, name: str | None) -> bool:
        return name is None or tool_key(name) == tool_key(self._machine.tool.name)

    def _note_conditions(self, event: events.ConditionsEvent) -> None:
        """Conditions that follow a cut may be meant for the next tool, so this one keeps those that it cut with."""
        machine = self._machine
        if event.tool:
            machine.state.last_step = "tool"
        elif machine.state.last_step == "cut":
            machine.store.change(machine.tool, conditions=machine.state.conditions)
            machine.state.last_step = "conditions"

    def _set_conditions(self, event: events.ConditionsEvent) -> str:
        machine = self._machine
        checked = machine.checked(event.conditions)
        if self._is_in_use(event.tool):
            self._note_conditions(event)
            machine.conditions, machine.state.conditions = checked, dict(event.conditions)
        elif tool := machine.store.find(event.tool or ""):
            machine.store.change(tool, conditions=dict(event.conditions))
        else:
            raise CutwiseError(f"{machine.name} has no tool '{event.tool}'. Enter it as a new tool first.")
        return "The conditions are set."

    def _replace(self, name: str, event: events.NewTool, in_use: Tool | None) -> Tool:
        """The old edge is the latest of this name. If the name is new, it is the tool that was in use."""
        machine = self._machine
        old = machine.store.find(name) or in_use
        tool = machine.store.start(name, event.already_cut_min)
        machine.alarms.refresh()
        if old and (
            end := event.end or (machine.log and old.cuts and old.name == name and old.operations.apparent_end())
        ):
            machine.store.change(old, ended=end)
            machine.store.change(tool, replaces=old.id)
        return tool

    def _measure(self, event: events.MeasuredWear) -> str:
        machine = self._machine
        corrections = self._corrections()
        if event.edge is not None:
            tool = corrections.edge(event.edge)
        elif named := machine.store.find(event.tool or machine.tool.name):
            tool = self._measured_tool(named, named.cuts)
        else:
            raise self._no_cut(event.tool or "")
        latest = machine.repeated.cuts if machine.repeated and machine.repeated.tool == tool.id else tool.cuts
        return corrections.measure(tool, latest if event.cut is None else event.cut, event.wear_mm, event.instead_of)

    def _measured_tool(self, tool: Tool, cuts: int) -> Tool:
        """The tool that was measured. Until a new tool has cut, that is the tool which it replaced."""
        is_new = not cuts and tool.already_cut == 0
        measured = (self._machine.store.get(tool.replaces) if tool.replaces else None) if is_new else tool
        if not measured or not measured.cuts:
            raise self._no_cut(tool.name)
        return measured

    def _no_cut(self, tool: str) -> CutwiseError:
        return CutwiseError(
            f"{self._machine.name}: no cut of tool '{tool}' is recorded yet. Give its wear after a cut."
        )
