"""What any solver is to a plan, and a Python function as one."""

import inspect
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from cutwise.doe.runs.ledger import Ledger, key_of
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
            self._source = repr(function)

    def identity(self, row: Row) -> str:
        return key_of(self._source, self._outputs, {header: str(row[header]) for header in self.uses})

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
                outcome.values[header] = float(value)
            elif header in self._needed:
                return Outcome({}, f"it gave {value!r} for {header}")
        return outcome
