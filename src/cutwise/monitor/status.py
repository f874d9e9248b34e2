"""A machine's status, as the page shows it now. A cut's action is shown only while nothing casts doubt on it."""

from typing import Any

from cutwise.monitor.alarms import HELD_ACTIONS, MIXED, TWO_SENDERS
from cutwise.monitor.assessor import NO_CONDITION, NO_ESTIMATE
from cutwise.monitor.machine import Machine
from cutwise.monitor.operations import LIGHT_CUT
from cutwise.wear.decision import (
    AGE_UNKNOWN,
    BAD_RECORDING,
    CHANGE,
    DEAD_CHANNEL,
    GAP,
    INSPECT,
    NO_CUTTING,
    NO_FRESH_LEVEL,
    NOT_ZEROED,
    UNKNOWN,
    decide,
)

SILENT, BACKLOG = "silent", "backlog"
BEHIND = "The monitor has fallen behind the incoming signals."
_OLDEST_VERDICT = 900.0  # s
_REFUSAL_SHOWN, _TOO_MANY_SHORT = 10.0, 3
_WARNINGS = {
    AGE_UNKNOWN: "The tool's age is not known. Press New tool, and enter how long it has cut.",
    NO_FRESH_LEVEL: "There is no baseline for this operation from when the tool was fresh.",
    NO_CONDITION: "The model needs this condition: {}.",
    NO_ESTIMATE: "The model gave no number for the last cut. Fit it again.",
    DEAD_CHANNEL: "Channel {} is dead.",
    "clipped": "Channel {} is clipped.",
    "missing": "Channel {} is missing.",
    NO_CUTTING: "The last cut looks like air cutting.",
    BAD_RECORDING: "The last recording was damaged.",
    NOT_ZEROED: "The last cut had no air before or after it to take a zero level from.",
    GAP: "Samples were lost.",
    LIGHT_CUT: "The cut is too light to show in the load, so the load tells nothing about the tool.",
}

Status = dict[str, Any]


def causes_of(machine: Machine, now: float, silence: float, link: str | None, *, is_behind: bool) -> dict[str, str]:
    """The reasons why the tool's condition is unknown, by their codes.

    `silence` is the seconds without signals that count as a fault, and `link` says why the source cannot be reached.
    """
    tool, feed, causes = machine.tool, machine.feed, {}
    quiet = None if machine.heard is None else now - machine.heard
    if link or quiet is None or quiet > silence:
        causes[SILENT] = link or ("No signal has come yet." if quiet is None else "The source is silent.")
    elif not machine.log and feed.scope and (dead := feed.scope.dead()):
        causes[DEAD_CHANNEL] = _WARNINGS[DEAD_CHANNEL].format(", ".join(dead))
    if machine.refusal:
        when, why = machine.refusal
        is_latest = machine.heard is None or when > machine.heard
        if is_latest and (SILENT in causes or now - when < _REFUSAL_SHOWN or silence > _REFUSAL_SHOWN):
            causes["refused"] = why
    if is_behind:
        causes[BACKLOG] = BEHIND
    if machine.has_two_senders:
        causes[TWO_SENDERS] = MIXED
    if feed.gap_end is not None or (machine.log and machine.log.meter.is_in_gap):
        causes[GAP] = "Samples were lost since the last cut."
    if feed.short_passes >= _TOO_MANY_SHORT:
        causes["short_cuts"] = "The cuts are shorter than one window, and cannot be judged."
    if tool.already_cut is None and tool.tracked.tracker is None:  # a classifier needs no age
        causes[AGE_UNKNOWN] = _WARNINGS[AGE_UNKNOWN]

    for code, _, subject in (word.partition(":") for word in (tool.latest or {}).get("warning", "").split()):
        if code == DEAD_CHANNEL or (code in _WARNINGS and tool.latest and tool.latest["action"] == UNKNOWN):
            causes.setdefault(code, _WARNINGS[code].format(subject))
    if causes:
        return causes
    if tool.latest is None or machine.judged is None:
        return {"no_cut": "No cut has been judged yet."}
    if now - machine.judged > max(_OLDEST_VERDICT, silence):
        return {"no_cut": "No cut has been judged for a long time."}
    return {}


def status_of(machine: Machine, causes: dict[str, str]) -> Status:
    tool = machine.tool
    alarms, count, held = machine.alarms.standing(tool)
    actions = {*map(HELD_ACTIONS.get, held), tool.latest["action"] if tool.latest else UNKNOWN}
    is_untrusted = bool(causes) or UNKNOWN in actions
    minutes = None if tool.seconds is None else round((tool.seconds + machine.state.progress.cutting_s) / 60, 3)
    return {
        "machine": machine.name,
        "action": decide(is_worn_out=CHANGE in actions, is_untrusted=is_untrusted, needs_inspection=INSPECT in actions),
        "causes": causes,
        "tool": tool.name,
        "tool_id": tool.id,
        "cuts": tool.cuts,
        "cutting_min": minutes,
        "measured_mm": tool.measured,
        "conditions": machine.conditions,
        "is_cutting": (machine.log.meter.is_running if machine.log else machine.feed.is_cutting)
        and SILENT not in causes,
        "latest": tool.latest,
        "alarms": alarms,
        "open_alarms": count,
        "counts": dict(machine.counts),
    }


def outdated(status: Status) -> Status:
    """A status that was not renewed in time."""
    action = decide(is_worn_out=status["action"] == CHANGE, is_untrusted=True, needs_inspection=False)
    return status | {"action": action, "causes": status["causes"] | {BACKLOG: BEHIND}}
