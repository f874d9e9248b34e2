"""The columns of a control's log: the role of each, and their cells as numbers.

Every source of a log hands its columns to a `LogColumns`, so that a role means the same in a file and on a network.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property

import numpy as np
import polars as pl

from cutwise.errors import CutwiseError, listing
from cutwise.io import limits
from cutwise.io.columns import EMPTY_WORDS, parse_number, require_column
from cutwise.units import split_header, unit_factor

# The rows of a block of a log, which has a column for each moment. A value holds until the next moment.
TIME, POSITION, LOAD, TOOL, OPERATION, PART, PROGRAM, NEW_TOOL, STATE, SPEED, FEED, OVERRIDE = range(12)
# The values of STATE. In IN_AIR the spindle may turn, but the control says that the tool is not cutting.
RUNNING, IN_AIR, HELD, STOPPED, ENDED = range(5)
UNAVAILABLE = "unavailable"

_ID = r"(_?(no|nr|num|number|id|name))?"
_SPINDLE = r"(spindle|spindel|spdl|sp|s)_?\d?_?(motor_)?"
_ACTUAL = r"(act(ual)?_?)?"
# Each role, and the names by which a column gets it without --role.
ROLES = {
    "tool": rf"((act|active|current)_?)?(tool|werkzeug){_ID}|tool_in_spindle|t_?(no|nr|num|number|code)",
    "operation": rf"(operation|op|(machining_)?process|section|line|block|n_?block){_ID}",
    "part": rf"(part|workpiece|piece)s?({_ID}|_?count(er)?(_act)?)",
    "program": rf"(program|prog){_ID}",
    "new_tool": r"new_?(tool|edge)",
    "execution": r"(execution|exec|(machine|run|program)_?(state|status)|running)(_state|_status)?",
    "cutting": r"cut_signal|(is_|in_)cut(ting)?|cutting",
    "rapid": r"(is_)?rapid(_move|_traverse)?|motion(_mode)?",
    "feed_hold": r"feed_?hold|optional_?stop",
    "spindle_speed": rf"{_SPINDLE}{_ACTUAL}(speed|rpm|velocity)(_rpm)?|rpm|(speed|n|s|spindle)_rpm|drehzahl",
    "feed": rf"{_ACTUAL}(path_)?feed(_?rate)?(_act(ual)?)?|fact",
    "feed_override": r"((feed(_?rate)?|f)_?)?(override|ovr)(_pct|_percent)?",
}
_LABELS = {"tool": TOOL, "operation": OPERATION, "part": PART, "program": PROGRAM}
_NUMBERS = {"feed": FEED, "feed_override": OVERRIDE}
_STATES = ("execution", "cutting", "rapid", "feed_hold")
_SYNONYMS = {"speed": "spindle_speed", "spindle": "spindle_speed", "rpm": "spindle_speed", "state": "execution"}
_SYNONYMS |= {"override": "feed_override"}
_QUANTITIES = "load|last|auslastung", "power|leistung", "torque|moment", "current|strom"  # the best measure first
_NOT_SPINDLE = re.compile(r"^[xyzabc]\d?(_|load)|_[xyzabc]\d?$|axis|servo|cell|program|feedrate|tool")
_STATE_WORDS = {
    ENDED: r"ready|complete|finish|end|idle|reset|m30",
    HELD: r"hold|interrupt|optional|program_?stop|paus|wait|m0?[01]$",
    STOPPED: r"stop|alarm|off|manual|setup|false|^0$",
    IN_AIR: r"rapid|change|^g0?0$",
}
_FLAG_WORDS = {
    "false": 0.0,
    "no": 0.0,
    "off": 0.0,
    "feed": 0.0,
    "cut": 0.0,
    "g1": 0.0,
    "g01": 0.0,
    "g2": 0.0,
    "g3": 0.0,
}
_FIRST_CODE = -(2.0**52)  # texts are numbered upwards from here, where no number in a log lies
_MOST_LABELS = 1_000_000


def plain_name(header: str) -> str:
    """A column's name in lower case, with `_` between its words and without its unit."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", split_header(header)[0])
    return re.sub(r"[\W_]+", "_", name).strip("_").casefold()


@dataclass(frozen=True)
class LogRoles:
    """Which column has which role. If there are as many `speeds` as `loads`, each pair is one spindle's."""

    context: Mapping[str, str] = field(default_factory=dict)  # by role
    loads: Sequence[str] = ()
    speeds: Sequence[str] = ()

    @cached_property
    def headers(self) -> list[str]:
        return list(dict.fromkeys([*self.context.values(), *self.loads, *self.speeds]))

    @property
    def says_what_is_cut(self) -> bool:
        """Forces show their own cuts, so for them a machine's state alone does not make a log."""
        has_forces = any(unit_factor(split_header(header)[1], "N") for header in self.loads)
        roles = {"tool", "operation", "part", "new_tool", *(() if has_forces else ("execution", "cutting"))}
        return not roles.isdisjoint(self.context)

    def overruled(
        self, headers: Sequence[str], given: Mapping[str, str], channels: Sequence[str], source: str
    ) -> "LogRoles":
        """With the choices of --role and --channels. A role with the name `none` is not used."""
        context, loads, speeds = dict(self.context), list(self.loads), list(self.speeds)

        def column(name: str, option: str) -> str:
            return require_column(headers, name, source=source, fix=f"Correct {option}.")

        chosen = {
            _role(role): None if name.casefold() == "none" else column(name, "--role") for role, name in given.items()
        }
        # A column that only marks the cuts names no tool, operation or part, whichever role it is given.
        chosen = {
            role: name for role, name in chosen.items() if role == "cutting" or name != context.get("cutting", "")
        }
        context = {role: name for role, name in context.items() if role not in chosen and name not in chosen.values()}
        context |= {role: name for role, name in chosen.items() if name and role in ROLES and role != "spindle_speed"}
        if "spindle_speed" in chosen:
            speeds = list(filter(None, [chosen["spindle_speed"]]))
        named = [column(name, "--channels") for name in channels] + list(filter(None, [chosen.get("load")]))
        if named := [name for name in named if name not in (*context.values(), *speeds)]:
            own = dict(zip(loads, speeds, strict=True)) if len(speeds) == len(loads) > 1 else {}
            loads = _alike(named)
            if own.keys() == set(loads):
                speeds = [own[name] for name in loads]
        return LogRoles(context, [name for name in loads if name not in context.values()], speeds)


def _role(text: str) -> str:
    role = _SYNONYMS.get(plain_name(text), plain_name(text))
    if role not in (*ROLES, "load", "time"):
        raise CutwiseError(f"--role: '{text}' is not a role. The roles are: {listing([*ROLES, 'load', 'time'], 20)}.")
    return role


def roles_by_name(headers: Sequence[str], numeric: Sequence[str]) -> LogRoles:
    """The roles that the columns' names show. `numeric` are the headers of those that hold numbers."""
    context: dict[str, str] = {}
    for role, pattern in ROLES.items():
        found = [header for header in headers if re.fullmatch(pattern, plain_name(header))]
        if role == "spindle_speed":
            found += [
                header
                for header in numeric
                if unit_factor(split_header(header)[1], "rpm") and "hz" not in header.casefold()
            ]
        elif role == "execution":
            found += [
                header for header in headers if plain_name(header) in ("state", "status") and header not in numeric
            ]
        elif role not in _NUMBERS:  # `cutting [N]` is a force, and `line [V]` a voltage
            found = [header for header in found if split_header(header)[1] in (None, "-", "#")]
        if found:
            context[role] = min(found, key=lambda header: not plain_name(header).startswith(role))
    speeds = [context.pop("spindle_speed")] if "spindle_speed" in context else []
    others = [header for header in numeric if header not in (*context.values(), *speeds)]
    forces = [header for header in others if unit_factor(split_header(header)[1], "N")]
    drives = [header for header in others if is_drive_signal(header)]
    best = sorted(drives, key=lambda header: (not re.match(_SPINDLE, plain_name(header)), _quantity(header)))
    alike = best, [name for name in numeric if re.fullmatch(ROLES["spindle_speed"], plain_name(name))]
    spindles = [
        {re.sub(r"\D", "", plain_name(name)): name for name in reversed(own) if re.match(_SPINDLE, plain_name(name))}
        for own in alike
    ]
    if len(numbers := sorted(spindles[0].keys() & spindles[1].keys())) > 1:  # such as Sload and Srpm, S2load and S2rpm
        return LogRoles(context, *([own[number] for number in numbers] for own in spindles))
    return LogRoles(context, best[:1] or _alike(forces) or others * (len(others) == 1), speeds)


def is_drive_signal(header: str) -> bool:
    """Whether a column is a spindle's load, power, torque or current, by its name or its unit."""
    name, unit = plain_name(header), split_header(header)[1]
    is_named = _quantity(header) < len(_QUANTITIES) or (unit == "%" and re.fullmatch(rf"{_SPINDLE}", name) is not None)
    return is_named and not _NOT_SPINDLE.search(name) and not unit_factor(unit, "N")


def _quantity(header: str) -> int:
    return next((k for k, words in enumerate(_QUANTITIES) if re.search(words, plain_name(header))), len(_QUANTITIES))


def _alike(headers: Sequence[str]) -> list[str]:
    """Those in the unit of the first, since only they add up to one load."""
    return [header for header in headers if split_header(header)[1] == split_header(headers[0])[1]]


class LogColumns:
    """Turns a log's columns into blocks. An empty cell keeps the value before it, and UNAVAILABLE becomes NaN."""

    def __init__(self, roles: LogRoles, source: str, *, has_dates: bool = False, is_held: bool = False) -> None:
        self.roles, self.source = roles, source
        self.unit = split_header(roles.loads[0])[1] if roles.loads else None
        self.has_dates = has_dates  # its times are seconds since 1970
        self.is_held = is_held  # it has a row only where something changes, so a long step is no gap
        rows = {**_LABELS, **_NUMBERS, "new_tool": NEW_TOOL, **dict.fromkeys(_STATES, STATE)}
        used = sorted({TIME, POSITION, LOAD, *map(rows.__getitem__, roles.context), *[SPEED] * bool(roles.speeds)})
        self.places = np.array([used.index(row) if row in used else -1 for row in range(OVERRIDE + 1)])  # in a block
        self._texts: list[str] = []
        self._codes: dict[str, float] = {}
        self._latest: dict[tuple[str, str], float] = {}

    def has(self, row: int) -> bool:
        return bool(self.places[row] >= 0)

    def label(self, code: float) -> str | None:
        """The name of a tool, an operation, a part or a program."""
        if code != code:
            return None
        return self._texts[int(code - _FIRST_CODE)] if code < _FIRST_CODE / 2 else f"{code:.15g}"

    def is_simulated(self, block: np.ndarray) -> bool:
        """Whether the tools' names say so, as those of the demo do."""
        names = map(self.label, np.unique(block[self.places[TOOL]]).tolist()) if self.has(TOOL) else ()
        return any(name and name.casefold().startswith("simulated") for name in names)

    def moment(self, seconds: float) -> float | str:
        """A time as the log writes it: a date, or seconds."""
        if not self.has_dates:
            return round(seconds, 3)
        return datetime.fromtimestamp(seconds, UTC).replace(tzinfo=None).isoformat(timespec="milliseconds")

    def block(self, times: np.ndarray, positions: np.ndarray, cells: Mapping[str, pl.Series]) -> np.ndarray:
        """`positions` number the moments, so that a restart can go on from one of them."""
        block, context, places = np.empty((self.places.max() + 1, len(times))), self.roles.context, self.places
        block[TIME], block[POSITION] = times, positions
        values = {role: self._values(cells[header], header, role) for role, header in context.items()}
        for role, row in {**_LABELS, **_NUMBERS, "new_tool": NEW_TOOL}.items():
            if role in values:
                block[places[row]] = values[role]
        if self.has(STATE):
            state = block[places[STATE]]
            state[:] = values.get("execution", RUNNING)
            if "feed_override" in values:
                state[(values["feed_override"] == 0) & ~(state > RUNNING)] = HELD
            for role, is_on, code in (("feed_hold", True, HELD), ("rapid", True, IN_AIR), ("cutting", False, IN_AIR)):
                if role in values:
                    state[(values[role] > 0 if is_on else values[role] == 0) & ~(state > RUNNING)] = code
        loads = [np.abs(self._values(cells[header], header, "load")) for header in self.roles.loads]
        speeds = [np.abs(self._values(cells[header], header, "load")) for header in self.roles.speeds]
        if len(speeds) == len(loads) > 1:  # the spindle that turns is the one that cuts
            chosen = np.argmax(np.nan_to_num(speeds, nan=-1), axis=0)[None]
            loads, speeds = (list(np.take_along_axis(np.array(own), chosen, axis=0)) for own in (loads, speeds))
        if speeds:
            block[places[SPEED]] = speeds[0] if len(speeds) == 1 else np.fmax.reduce(speeds)
        if loads:
            block[LOAD] = loads[0] if len(loads) == 1 else np.sqrt(sum(load * load for load in loads))
        else:
            block[LOAD] = 0 * block[places[STATE]]  # the state's gaps are the log's gaps
        block[LOAD, np.isinf(block[LOAD])] = np.nan  # over the range
        return block

    def _values(self, cells: pl.Series, header: str, role: str) -> np.ndarray:
        if not len(cells):
            return np.empty(0)
        if cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null):
            values = cells.cast(pl.Float64)
            if role == "execution":
                values = (values == 0).cast(pl.Float64) * STOPPED + 0 * values
        elif (
            role in ("load", *_NUMBERS)
            and (numbers := cells.cast(pl.Float64, strict=False)).null_count() == cells.null_count()
        ):
            values = numbers
        else:
            runs = cells.cast(pl.String).rle().struct.unnest()
            codes = {
                text: self._code(text.strip(), header, role)
                for text in runs["value"].drop_nulls().unique(maintain_order=True)
            }
            known = pl.Series([codes.get(text) for text in runs["value"].to_list()], dtype=pl.Float64)
            values = known.gather(np.repeat(np.arange(len(known)), runs["len"].to_numpy()))
        if values.has_nulls():
            if role == "new_tool" and not self.is_held:
                return values.fill_null(0).to_numpy()
            values = values.fill_null(strategy="forward").fill_null(self._latest.get((header, role), np.nan))
        self._latest[header, role] = values[-1]
        return values.to_numpy()

    def _code(self, text: str, header: str, role: str) -> float | None:
        word = text.casefold()
        if word == UNAVAILABLE or (word in EMPTY_WORDS and role not in _LABELS):
            return np.nan if text else None
        if role == "execution":
            return next((state for state, words in _STATE_WORDS.items() if re.search(words, word)), RUNNING)
        if (number := parse_number(text)) is not None:
            return number
        if role in _STATES or (role == "new_tool" and word in _FLAG_WORDS):
            return _FLAG_WORDS.get(word, 1.0)
        if role not in (*_LABELS, "new_tool"):
            raise CutwiseError(f"{self.source}, column '{header}': '{text[:40]}' is not a number. Correct the cell.")
        if word not in self._codes:
            limits.check_limit(len(self._texts), _MOST_LABELS, "names of tools, operations and parts", self.source)
            self._codes[word] = _FIRST_CODE + len(self._texts)
            self._texts.append("".join(filter(str.isprintable, text[:120])))
        return self._codes[word]
