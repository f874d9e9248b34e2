"""The parts of a report (summary, sections and tables), which both the terminal and the HTML pages show."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import polars as pl

SIMULATED_LABEL = "SIMULATED DATA: these figures say nothing about a real machine."

Figure = dict[str, Any]  # a plotly figure, with the keys "data" and "layout"


@dataclass(frozen=True)
class Table:
    """Rows of values. A table with no headers is a list of names and their values."""

    headers: Sequence[str]
    rows: Sequence[Sequence[object]]
    marked: Collection[int] = ()  # the rows that the page highlights

    @classmethod
    def from_records(cls, records: Sequence[Mapping[str, object]]) -> "Table":
        """A row for each mapping. The keys of the first are the headers."""
        return cls(list(records[0]), [list(record.values()) for record in records])

    def transposed(self) -> "Table":
        """Each column as a row that starts with its header. This suits a table of one long row."""
        return Table((), list(zip(self.headers, *self.rows, strict=True)))

    def cells(self) -> list[list[str]]:
        """The rows as text."""
        return [[format_value(value) for value in row] for row in self.rows]


@dataclass(frozen=True)
class Section:
    """A titled part of a report. The terminal leaves out a section that has figures."""

    title: str
    text: str = ""
    tables: Sequence[Table] = ()
    figures: Sequence[Figure] = ()
    html: str = ""  # a part that the page takes as it stands, so it comes from a template that escapes users' text


@dataclass(frozen=True)
class Summary:
    """A command's result. `is_good` is false if the conclusion is a warning, which the page then highlights."""

    title: str
    conclusion: str = ""
    is_good: bool = True
    is_simulated: bool = False
    sections: list[Section] = field(default_factory=list)
    introduction: str = ""  # what the page is about, for a reader who did not run the command

    def after(self, *sections: Section) -> "Summary":
        """With these sections before its own."""
        return replace(self, sections=[*sections, *self.sections])


def format_value(value: object) -> str:
    """A cell's text: six significant digits for a float, and a dash for a missing value."""
    if value is None:
        return "-"
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def counted(count: int, noun: str) -> str:
    """A count with its noun, as in "1 cut" and "3 cuts"."""
    return f"{count} {noun}{'s' * (count != 1)}"


def records(table: "pl.DataFrame") -> list[dict[str, Any]]:
    """The rows as dicts that are valid JSON: dates become text, and NaN becomes None."""
    return json.loads(table.write_json())


def percent(share: float | None, digits: int = 0) -> str:
    """A fraction as a percentage, or a dash if it is missing."""
    return "-" if share is None else f"{share:.{digits}%}"
