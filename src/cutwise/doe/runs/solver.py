"""What any solver is to a plan, and a Python function as one."""

import inspect
import math
import numbers
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

from cutwise.doe.runs.function_state import state_digest
from cutwise.doe.runs.ledger import Ledger, key_of
from cutwise.doe.runs.quantities import converted
from cutwise.errors import CutwiseError, warn
from cutwise.io.columns import find_column
from cutwise.units import split_header

RUN, STATUS = "run", "status"

Row = Mapping[str, Any]  # by header
Function = Callable[[dict[str, Any]], Mapping[str, float] | float]


@dataclass(frozen=True)
class Outcome:
    values: dict[str, float]  # by header; empty if the run failed
    failure: str | None = None
    folder: str | None = None  # with the run's files and logs
    is_reused: bool = False
    units: dict[str, str] = field(default_factory=dict)  # as the solver gave them, for outputs that name none


class Solver(Protocol):
    uses: list[str]  # the columns that reach it

    def identity(self, row: Row) -> str:
        """Equal for rows that are the same run. It refuses a row that cannot be run."""
        ...

    def recall(self, row: Row, key: str, ledger: Ledger) -> Outcome | None:
        """The run's outcome, if it was finished before and still holds."""
        ...

    def solve(self, row: Row, label: str) -> tuple[Outcome, object]:
        """Make the run, perhaps on another machine. Also gives the record that `recall` needs in the ledger."""
        ...


class FunctionSolver:
    """Calls a function with a dict of the row's values, by name without the unit."""

    def __init__(
        self, function: Function, columns: Sequence[str], outputs: Sequence[str], needed: Sequence[str]
    ) -> None:
        self._function, self._outputs, self._needed = function, outputs, needed
        self.uses = [header for header in columns if header.strip().lower() != RUN]
        try:
            self._source = inspect.getsource(function)
        except (OSError, TypeError):
            self._source = ""
        self._state = ""

    @contextmanager
    def kept_in(self, ledger: Ledger) -> Iterator[None]:
        """While it makes runs that are kept for later, when it may be another solver under the same source."""
        if (digest := state_digest(self._function)) is None:
            warn("The solver holds an object that cannot be compared, so every run is made. Keep that in a global.")
            digest = secrets.token_hex()
        if (state := ledger.get(key_of("state", digest))) is None:
            # Runs that were recorded by the source alone stay with the first plain function that has that source.
            is_first = _is_plain(self._function) and not ledger.get(key_of("source", self._source))
            state = "" if is_first and self._source else digest
            ledger.put(key_of("source", self._source), True)
            ledger.put(key_of("state", digest), state)
        self._state = state
        try:
            yield
        finally:
            # What it changes in itself, such as a count of calls, does not make it another solver.
            if (after := state_digest(self._function)) and ledger.get(key_of("state", after)) is None:
                ledger.put(key_of("state", after), state)

    def identity(self, row: Row) -> str:
        return key_of(self._source + self._state, self._outputs, {header: str(row[header]) for header in self.uses})

    def recall(self, row: Row, key: str, ledger: Ledger) -> Outcome | None:
        return Outcome(values, is_reused=True) if (values := ledger.get(key)) else None

    def solve(self, row: Row, label: str) -> tuple[Outcome, object]:
        outcome = self._call({split_header(header)[0]: row[header] for header in self.uses})
        return outcome, outcome.values

    def _call(self, setting: dict[str, Any]) -> Outcome:
        try:
            result = self._function(setting)
        except Exception as failure:
            return Outcome({}, f"it raised {failure!r}")
        given = result if isinstance(result, Mapping) else dict(zip(self._outputs, [result], strict=False))
        outcome = Outcome({})
        for header in self._outputs:
            name = find_column(map(str, given), header, split_header(header)[0], source="The function's result")
            value = given.get(name or "")
            if isinstance(value, numbers.Real) and math.isfinite(value):
                try:
                    outcome.values[header] = converted(header, float(value), split_header(name or "")[1]).value
                except CutwiseError as failure:
                    return Outcome({}, str(failure))
            elif header in self._needed:
                return Outcome({}, f"it gave {value!r} for {header}")
        return outcome


def _is_plain(function: Function) -> bool:
    return inspect.isfunction(function) and not (
        function.__closure__ or function.__defaults__ or function.__kwdefaults__
    )
