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

_Parsed = TypeVar("_Parsed")


def _printable(text: str) -> str:
    if not text.isprintable():
        raise ValueError("it contains characters that cannot be printed")
    return text


Name = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=_MAX_NAME_LENGTH), AfterValidator(_printable)
]
Number = Annotated[float, Field(strict=True)]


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
    already_cut_min: Annotated[Number, Field(ge=0, le=_MAX_MINUTES)] = 0.0
    end: Literal["worn", "broken", "early"] | None = None  # why the old edge came out


class ConditionsEvent(Message):
    event: Literal["conditions"] = "conditions"
    conditions: Annotated[dict[Name, Number | Name], Field(max_length=_MAX_CONDITIONS)]


class EndOfCut(Message):
    event: Literal["end_of_cut"] = "end_of_cut"


class MeasuredWear(Message):
    event: Literal["measured_wear"] = "measured_wear"
    wear_mm: Annotated[Number, Field(ge=0, le=MOST_WEAR)]
    tool: Name | None = None


class Acknowledge(Message):
    event: Literal["acknowledge"] = "acknowledge"
    up_to: Count = 2**63 - 1  # id of the last alarm that the operator has seen


Event = ToolInUse | NewTool | ConditionsEvent | EndOfCut | MeasuredWear | Acknowledge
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
        raise CutwiseError(f"This {what} is not valid: {place}{': ' * bool(place)}{first['msg'][:200]}.") from None
