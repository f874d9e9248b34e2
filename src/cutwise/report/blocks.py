"""The parts that a result is made of. The terminal and the report pages show the same ones."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import polars as pl

SIMULATED_LABEL = "SIMULATED DATA: these figures say nothing about a real machine."

Figure = dict[str, Any]  # plotly's own description: data and layout


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]  # empty for a list of facts
    rows: Sequence[Sequence[object]]

    @classmethod
    def of(cls, records: Sequence[Mapping[str, object]]) -> "Table":
        return cls(list(records[0]), [list(record.values()) for record in records])

    def turned(self) -> "Table":
        """One long row, as a list of facts."""
        return Table((), list(zip(self.headers, *self.rows, strict=True)))

    def cells(self) -> list[list[str]]:
        return [[show(value) for value in row] for row in self.rows]


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    tables: Sequence[Table] = ()
    figures: Sequence[Figure] = ()


@dataclass(frozen=True)
class Summary:
    title: str
    conclusion: str = ""
    is_good: bool = True
    is_simulated: bool = False
    sections: list[Section] = field(default_factory=list)


def show(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def records(table: "pl.DataFrame") -> list[dict[str, Any]]:
    """Rows as JSON can hold them: dates as text, and no NaN."""
    return json.loads(table.write_json())


def percent(share: float | None, digits: int = 0) -> str:
    return "-" if share is None else f"{share:.{digits}%}"
