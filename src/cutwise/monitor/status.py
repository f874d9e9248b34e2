"""A machine's status, as the page shows it now. A cut's action is shown only while nothing casts doubt on it."""

from math import inf
from typing import Any

from cutwise.monitor.assessor import NO_CONDITION, NO_ESTIMATE, TWO_SENDERS
from cutwise.monitor.machine import Machine
from cutwise.monitor.magazine import advice_for
from cutwise.monitor.operations import LIGHT_CUT
from cutwise.monitor.wording import explain, sentences
from cutwise.report.warnings import warning_codes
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
)

SILENT, BACKLOG = "silent", "backlog"
BEHIND = "The monitor has fallen behind the incoming signals."
_STOPPED = "The signals have stopped. Check the sender and its cable."
_OLDEST_VERDICT, _IDLE_AFTER = 900.0, 2.0  # s
_REFUSAL_SHOWN, _TOO_MANY_SHORT = 10.0, 3
_CAUSES = (  # the warnings that can make a cut's action unknown
    AGE_UNKNOWN, NO_FRESH_LEVEL, NO_CONDITION, NO_ESTIMATE, DEAD_CHANNEL, "clipped", "missing", NO_CUTTING,
    BAD_RECORDING, NOT_ZEROED, GAP, LIGHT_CUT,
)  # fmt: skip

Status = dict[str, Any]


def causes_of(machine: Machine, now: float, silence: float, link: str | None, *, is_behind: bool) -> dict[str, str]:
    """The reasons why the tool's condition is unknown, by their codes.

    `silence` is the seconds without signals that count as a fault, and `link` says why the source cannot be reached.
    """
    tool, feed, causes = machine.tool, machine.feed, {}
    quiet = None if machine.heard is None else now - machine.heard
    if link or quiet is None or (quiet > silence and not machine.is_paused):
        causes[SILENT] = link or ("No signal has come yet." if quiet is None else _STOPPED)
    elif not (machine.log or machine.is_paused) and feed.scope and (dead := feed.scope.dead()):
        causes[DEAD_CHANNEL] = explain(f"{DEAD_CHANNEL}:{', '.join(dead)}")
    if machine.refusal:
        when, why = machine.refusal
        is_latest = machine.heard is None or when > machine.heard
        if is_latest and (SILENT in causes or now - when < _REFUSAL_SHOWN or silence > _REFUSAL_SHOWN):
            causes["refused"] = why
    if is_behind:
        causes[BACKLOG] = BEHIND
    if machine.has_two_senders:
        causes[TWO_SENDERS] = explain(TWO_SENDERS)
    if feed.gap_end is not None or (machine.log and machine.log.meter.is_in_gap):
        causes[GAP] = "Samples were lost since the last cut."
    if feed.short_passes >= _TOO_MANY_SHORT:
        causes["short_cuts"] = "The cuts are shorter than one window, and cannot be judged."
    if tool.already_cut is None and tool.tracked.tracker is None:  # a classifier needs no age
        causes[AGE_UNKNOWN] = explain(AGE_UNKNOWN)

    row = tool.standing or {"warning": "", "action": UNKNOWN}
    for code, word in ((word.partition(":")[0], word) for word in warning_codes(row["warning"])):
        if code == DEAD_CHANNEL or (code in _CAUSES and row["action"] == UNKNOWN):
            causes.setdefault(code, explain(word))
    if causes:
        return causes
    if tool.latest is None or machine.judged is None:
        return {"no_cut": "No cut has been judged yet."}
    if now - machine.judged > max(_OLDEST_VERDICT, silence) and not machine.is_paused:
        return {"no_cut": "No cut has been judged for a long time."}
    return {}


def status_of(machine: Machine, causes: dict[str, str], now: float, silence: float) -> Status:
    tool, alarms, others = machine.tool, machine.alarms.open(), machine.tools()
    advice = advice_for(tool.standing, machine.alarms.held(tool))
    minutes = None if tool.seconds is None else round((tool.seconds + machine.state.progress.cutting_s) / 60, 3)
    is_quiet = machine.heard is not None and now - machine.heard > _IDLE_AFTER
    return {
        "machine": machine.name,
        "action": UNKNOWN if causes and advice != CHANGE else advice,
        "advice": advice,
        "has_tile": machine.state.has_tile,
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
        "standing": tool.standing,
        "warnings": sentences(tool.standing["warning"]) if tool.standing else [],
        "edge": tool.edge,
        "is_age_known": tool.already_cut is not None,
        "model_age": tool.model_age[0],
        "model_age_unit": tool.model_age[1],
        "is_idle": is_quiet and SILENT not in causes and (machine.is_paused or silence == inf),
        "advice_age_s": None if machine.judged is None else round(now - machine.judged),
        "attention": [
            {"tool": other["tool"], "action": other["action"]}
            for other in others
            if other["action"] in (CHANGE, INSPECT) and not other["is_in_use"]
        ],
        "alarms": alarms.latest,
        "open_alarms": alarms.total,
        "worst_alarm": alarms.worst,
        "counts": dict(machine.counts),
    }


def outdated(status: Status) -> Status:
    """A status that was not renewed in time."""
    action = CHANGE if status["action"] == CHANGE else UNKNOWN
    return status | {"action": action, "causes": status["causes"] | {BACKLOG: BEHIND}}
