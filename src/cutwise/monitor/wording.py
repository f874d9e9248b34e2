"""The monitor's codes and names, in the words that an operator reads."""

import re

from cutwise.report.warnings import explain_warning, warning_codes
from cutwise.wear.study import ONE_TOOL

_WARNINGS = {  # those that an operator mends in another way than an engineer
    "age_unknown": "The tool's age is not known. Press New tool, and enter how long it has cut.",
    "no_fresh_level": "This operation was not recorded while the tool was fresh. The next new edge will mend that.",
    "no_condition": "The model needs the condition {}. Press Conditions, and enter it.",
    "dead_channel": "Channel {} is dead.",
}
ALARM_TITLES = {
    "breakage": "breakage",
    "overload": "overload",
    "change": "change the tool",
    "inspect": "inspect the tool",
    "unknown": "cannot be judged",
    "rise": "load has risen",
    "fall": "load has fallen",
    "missing_tool": "tool missing",
    "silent": "no signals",
    "dead_channel": "dead channel",
    "backlog": "monitor is behind",
    "unreadable": "unreadable file",
    "two_senders": "two senders",
}
END_WORDS = {"worn": "was worn", "broken": "was broken", "early": "had life left"}
_CODES = re.compile(r"Warnings: (.*)\.$")


def explain(code: str) -> str:
    """The sentence for a warning such as `gap` or `dead_channel:Fx`."""
    kind, _, subject = code.partition(":")
    return _WARNINGS[kind].format(subject) if kind in _WARNINGS else explain_warning(code)


def sentences(warning: str) -> list[str]:
    """The sentences for the codes in a cut's `warning`."""
    return list(map(explain, warning_codes(warning)))


def in_sentences(message: str) -> str:
    """An alarm's message, with a sentence in place of each code at its end. None of them is said twice."""
    return _CODES.sub(lambda found: " ".join(own for own in sentences(found[1]) if own not in message), message).strip()


def tool_in_words(name: str, edge: int | None = None, *, is_first: bool = False) -> str:
    """As in "edge 2 of tool T1". `is_first` says that it starts a sentence."""
    words = "the tool" if name == ONE_TOOL else name if name.casefold().startswith("tool") else f"tool {name}"
    words = words if edge is None else f"edge {edge} of {words}"
    return words[0].upper() + words[1:] if is_first else words
