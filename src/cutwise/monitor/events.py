"""Events from a machine or its operator, such as a tool change. All sources and the page use the same JSON form."""

from typing import Annotated, Any, Literal, TypeVar

import pydantic
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints, TypeAdapter

from cutwise.errors import CutwiseError
from cutwise.monitor.schema import Count
from cutwise.wear.decision import MOST_WEAR

MAX_EVENT_BYTES = 2**16
_MAX_NAME_LENGTH, _MAX_CONDITIONS = 120, 100
_MAX_MINUTES = 1e6

_FAULTS = {  # by pydantic's type of error
    "missing": "it is missing",
    "extra_forbidden": "there is no such field",
    "float_type": "it must be a number",
    "greater_than_equal": "it must be at least {ge}",
    "less_than_equal": "it must be at most {le}",
    "string_too_short": "it is empty",
    "string_too_long": "it may have at most {max_length} characters",
    "value_error": "{error}",
}

_Parsed = TypeVar("_Parsed")


def _printable(text: str) -> str:
    if not text.isprintable():
        raise ValueError("it contains characters that cannot be printed")
    return text


def _flank_wear(value: float) -> float:
    if not 0 <= value <= MOST_WEAR:
        hint = f" If you measured {value:g} \u00b5m, enter {value / 1000:g}." if 0 < value <= 1000 * MOST_WEAR else ""
        raise CutwiseError(f"Flank wear is entered in mm, and cannot be {value:g} mm.{hint}")
    return value


Name = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=_MAX_NAME_LENGTH), AfterValidator(_printable)
]
Number = Annotated[float, Field(strict=True)]
_Minutes = Annotated[Number, Field(ge=0, le=_MAX_MINUTES)]
_End = Literal["worn", "broken", "early"]


class Message(BaseModel):
    """The base of events and sample blocks. Unknown fields are refused, so that a misspelt one is never ignored."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    seq: Count | None = None  # the sender's sequence number
    run: Name | None = None  # changes when the sender restarts


class ToolInUse(Message):
    event: Literal["tool"] = "tool"
    tool: Name


class NewTool(Message):
    event: Literal["new_tool"] = "new_tool"
    tool: Name | None = None  # by default, the name of the tool in use
    already_cut_min: _Minutes = 0.0
    end: _End | None = None  # why the old edge came out
    in_use: bool = True  # False for a tool in the magazine: the one in the spindle stays


class ConditionsEvent(Message):
    event: Literal["conditions"] = "conditions"
    conditions: Annotated[dict[Name, Number | Name], Field(max_length=_MAX_CONDITIONS)]
    tool: Name | None = None  # they are this tool's alone


class EndOfCut(Message):
    event: Literal["end_of_cut"] = "end_of_cut"


class ReadingPlace(Message):
    edge: Count  # its id in the journal
    cut: Count  # counted from the edge's first


class MeasuredWear(Message):
    event: Literal["measured_wear"] = "measured_wear"
    wear_mm: Annotated[Number, AfterValidator(_flank_wear)]
    tool: Name | None = None
    edge: Count | None = None
    cut: Count | None = None  # by default the latest
    instead_of: ReadingPlace | None = None  # a reading that this one corrects


class WithdrawWear(ReadingPlace):
    event: Literal["withdraw_wear"] = "withdraw_wear"


class EndOfEdge(Message):
    """Says later why an edge came out. A tool's latest edge leaves the magazine."""

    event: Literal["end_of_edge"] = "end_of_edge"
    edge: Count
    end: _End | None


class AddChange(Message):
    """A tool change that nobody entered at the time."""

    event: Literal["add_change"] = "add_change"
    edge: Count  # on which the new edge's cuts were booked
    after_cut: Count
    end: _End | None = None


class CorrectChange(Message):
    """Only the fields that are given change."""

    event: Literal["correct_change"] = "correct_change"
    edge: Count  # the new one
    after_cut: Count | None = None  # of the old edge, counting on into the new one
    already_cut_min: _Minutes | None = None
    end: _End | None = None


class WithdrawChange(Message):
    event: Literal["withdraw_change"] = "withdraw_change"
    edge: Count  # the new one
    tool: Name | None = None  # that gets its cuts; by default the edge that it replaced


class Retire(Message):
    event: Literal["retire"] = "retire"


class Acknowledge(Message):
    event: Literal["acknowledge"] = "acknowledge"
    up_to: Count = 2**63 - 1  # id of the last alarm that the operator has seen


Correction = WithdrawWear | EndOfEdge | AddChange | CorrectChange | WithdrawChange
Event = ToolInUse | NewTool | ConditionsEvent | EndOfCut | MeasuredWear | Acknowledge | Retire | Correction
_EVENTS: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="event")])
_NAMES: TypeAdapter[str] = TypeAdapter(Name)


def read_event(given: Any) -> Event:
    """Parse an event from JSON bytes or from a dictionary."""
    return validated(_EVENTS, given, "event")


def machine_name(given: object) -> str:
    """Check a machine's name, which must be usable as one level of an MQTT topic."""
    name = validated(_NAMES, given, "machine name")
    if set(name) & set("/+#"):
        raise CutwiseError(f"The machine name '{name}' contains /, + or #, which are not allowed. Rename the machine.")
    return name


def validated(kind: TypeAdapter[_Parsed], given: Any, what: str) -> _Parsed:
    """Parse JSON bytes or Python values. The error calls the input `what`, and names its first wrong field."""
    try:
        return kind.validate_json(given) if isinstance(given, bytes) else kind.validate_python(given)
    except pydantic.ValidationError as failure:
        first = failure.errors(include_input=False)[0]
        place = ".".join(map(str, first["loc"]))[:80]
        context = first.get("ctx", {})
        if isinstance(context.get("error"), CutwiseError):
            raise context["error"] from None
        fault = _FAULTS[first["type"]].format(**context) if first["type"] in _FAULTS else first["msg"]
        raise CutwiseError(f"This {what} is not valid: {place}{': ' * bool(place)}{fault[:200]}.") from None
