"""A wear study: a table with a row for each cut, and the wear or the state that was measured after some of them."""

import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import chain, compress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from cutwise.errors import CutwiseError
from cutwise.io.columns import (
    Texts,
    as_text,
    as_tuple,
    category_keys,
    check_spelling,
    find_column,
    holds_numbers,
    parse_numbers,
    require_column,
    require_numbers,
    select_rows,
    unnamed,
)
from cutwise.io.formats import Dialect
from cutwise.io.paths import PathLike
from cutwise.io.readers import column_names
from cutwise.io.recordings import Recording
from cutwise.io.tables import as_polars, read_cells
from cutwise.units import base_name, join_header, split_header, unit_factor
from cutwise.wear.layouts import by_tool, row_with_one_tool_column, tool_columns, with_one_tool_column

SIMULATED = "simulated"  # a study in which every tool's name starts with this is labelled as simulated
ONE_TOOL = "tool"  # the name of the tool when none is given
_FIRST_ROW, _HERE = np.ones(1, int), Path()
_NUMBER_TYPES = {float, int, np.float64, type(None)}

Cells = pl.Series | list[Any]  # a column of a table, or cells that came one row at a time


@dataclass(frozen=True)
class Study:
    """The arrays and lists have an entry for each cut."""

    source: str
    headers: Sequence[str]  # empty for recordings that came with no table
    rows: np.ndarray  # the data row in the source, from 1
    tools: list[str]  # as each name was first spelled
    cuts: list[Any]  # the cells of the 'cut' column; empty if there is none
    cut_numbers: np.ndarray  # NaN where the study does not say how many cuts came before
    others: Mapping[str, Cells] = field(default_factory=dict)  # wear, state, conditions and features, not yet parsed
    time_header: str | None = None
    time: Cells | None = None
    files: Sequence[Path | Recording] | None = None
    rates: np.ndarray | None = None  # Hz; NaN where a cell is empty
    named_files: Sequence[Path] = ()  # with those of the rows left out, which no output may replace either
    counter: str | None = None  # the header of the column that `time` was taken from, if that is a counter

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def tool_names(self) -> list[str]:
        """In order of first appearance."""
        return list(dict.fromkeys(self.tools))

    @property
    def is_simulated(self) -> bool:
        return all(map(is_simulated, self.tool_names))

    @property
    def has_ages(self) -> bool:
        """Whether it has a column of times, or of cut numbers."""
        return self.time_header is not None or (bool(self.cuts) and not np.isnan(self.cut_numbers).all())

    @cached_property
    def tool_numbers(self) -> np.ndarray:
        """Each cut's tool, as an index into `tool_names`."""
        index = {name: k for k, name in enumerate(self.tool_names)}
        return np.array([index[tool] for tool in self.tools])

    @cached_property
    def tool_rows(self) -> list[np.ndarray]:
        """Each tool's cuts in cutting order, as `rows_by_tool` has them."""
        return list(map(np.array, self.rows_by_tool().values()))

    def rows_by_tool(self) -> dict[str, list[int]]:
        """Each tool's cuts in cutting order: by number, else by time. A row with neither follows the row above it."""
        moments = self.times() if np.count_nonzero(np.isnan(self.cut_numbers)) else self.cut_numbers
        by_tool: dict[str, list[tuple[float, int]]] = {}
        for row, (tool, moment) in enumerate(zip(self.tools, moments.tolist(), strict=True)):
            own = by_tool.setdefault(tool, [])
            own.append((moment if moment == moment else own[-1][0] if own else -np.inf, row))
        return {tool: [row for _, row in sorted(own)] for tool, own in by_tool.items()}

    @cached_property
    def cut_names(self) -> list[Any]:
        """The study's own, else a count for each tool."""
        counts = {row: count for rows in self.tool_rows for count, row in enumerate(rows.tolist(), start=1)}
        return self.cuts or [counts[row] for row in range(len(self))]

    def column(self, header: str) -> pl.Series:
        return pl.Series(header, self.others[header])

    def holds_numbers(self, header: str) -> bool:
        return holds_numbers(self.column(header))

    def numbers(self, header: str) -> np.ndarray:
        """One column, with NaN where a cell is empty."""
        return self.matrix([header])[:, 0]

    def matrix(self, headers: Sequence[str]) -> np.ndarray:
        """(cuts, headers), with NaN where a cell is empty."""
        return self._parsed(headers, [self.others[header] for header in headers])

    def categories(self, header: str) -> list[str]:
        """Each cell in the one spelling that stands for its category."""
        cells = self.others[header]
        return list(map(_category, cells)) if isinstance(cells, list) else _categories(cells)

    def times(self) -> np.ndarray:
        """In the unit of `time_header`; NaN where no time is given."""
        if self.time_header is None or self.time is None:
            return np.full(len(self), np.nan)
        return self._parsed([self.time_header], [self.time])[:, 0]

    def place(self, cut: int, header: str) -> str:
        return f"{self.source}, data row {self.rows[cut]}, column '{header}'"

    def keep(self, chosen: np.ndarray) -> "Study":
        """The cuts where `chosen` is true."""
        return replace(
            self,
            rows=self.rows[chosen],
            tools=list(compress(self.tools, chosen)),
            cuts=list(compress(self.cut_names, chosen)),
            cut_numbers=self.cut_numbers[chosen],
            others={header: self.column(header).filter(chosen) for header in self.others},
            time=None if self.time is None else pl.Series(self.time).filter(chosen),
            files=self.files and list(compress(self.files, chosen)),
            rates=None if self.rates is None else self.rates[chosen],
        )

    def with_constants(self, values: Mapping[str, Any]) -> "Study":
        """With a column for each of `values`, the same in every row."""
        added = {header: [value] * len(self) for header, value in values.items()}
        return replace(self, others={**self.others, **added}) if added else self

    def with_age_from(self, counter: str, scale: float = 1.0, unit: str | None = None) -> "Study":
        """With a counter of holes or parts as its time column, times `scale`. Its name is its unit if it has none."""
        header = join_header("time", unit or counter_unit(counter))
        times = (self.numbers(counter) * scale).tolist()
        return replace(self.without([counter]), time_header=header, time=times, counter=counter)

    def with_recordings(self, recordings: Sequence[PathLike | Recording]) -> "Study":
        """With one recording for each row, in place of any files."""
        if len(recordings) != len(self):
            raise CutwiseError(
                f"{self.source} has {len(self)} rows, so give as many recordings, not {len(recordings)}."
            )
        return replace(self, files=study_of_recordings(recordings).files, rates=None)

    def without_recordings(self) -> "Study":
        return replace(self, files=None, rates=None)

    def without(self, headers: Collection[str]) -> "Study":
        """The study as if it did not have these columns."""
        if not headers:
            return self
        return replace(
            self,
            cut_numbers=self.cut_numbers * (np.nan if find_column(headers, "cut", source=self.source) else 1),
            time_header=None if self.time_header in headers else self.time_header,
            others={header: cells for header, cells in self.others.items() if header not in headers},
        )

    def _parsed(self, headers: Sequence[str], columns: Sequence[Cells]) -> np.ndarray:
        """Cells that are finite numbers already need no parsing."""
        shape = len(columns), len(self)
        if set(map(type, columns)) == {list} and _NUMBER_TYPES.issuperset(map(type, given := list(chain(*columns)))):
            values = np.array(given, np.float64).reshape(shape)
            if not np.count_nonzero(np.isinf(values)):
                return values.T
        series = map(pl.Series, headers, columns)
        parsed = [require_numbers(cells, source=self.source, rows=self.rows) for cells in series]
        return np.array(parsed).reshape(shape).T


def read_study(
    study: PathLike | pl.DataFrame,
    *,
    tool: Texts | None = None,
    wear: Sequence[str] = (),
    wear_unit: str | None = None,
    where: Sequence[str] | str = (),
    dialect: Dialect | None = None,
) -> Study:
    """Read a study from a file, or from a table whose `file` paths start at the working folder.

    `wear` names the columns of wear. A table with no column of tools has a column of wear, or a block, for each tool.
    """
    if isinstance(study, str | os.PathLike):
        source, folder, cells = str(study), Path(study).parent, read_cells(study, dialect or Dialect())
    else:
        source, folder, cells = "the study", _HERE, as_polars(study)
    table, rows = select_rows(cells, where, source=source)
    columns = tool_columns(table.columns, tool, source)
    if not (tool or columns) and (found := by_tool(table, rows, wear, wear_unit, source)):
        (table, rows), columns = found, ["tool"]
        cells, where = cells if "block" in cells.columns else table, ()
    elif len(columns) > 1:
        table, cells, columns = *(with_one_tool_column(own, columns) for own in (table, cells)), ["tool"]
    fix = "Name the tools' column with --tool or, if each tool has a column of wear, name those with --wear."
    for name in [] if columns else ",".join(as_tuple(tool or "tool")).split(","):
        require_column(table.columns, name.strip(), source=source, fix=fix)
    tool = columns[0]
    read = _study(table.to_dict(), _tool_names(table[tool], source, rows), tool, source, rows, folder)

    _, cut, time, file, _ = _special_columns(tuple(table.columns), tool, source)
    if file:
        read = replace(read, named_files=_paths(as_text(cells[file]).drop_nulls(), folder))
    if where and not (cut or time):  # the rows that are left out still aged their tools
        keys = pl.DataFrame({"key": [tool_key(name or "") for name in as_text(cells[tool])]})
        counted = keys.select(pl.col("key").cum_count().over("key")).to_numpy()[rows - 1, 0]
        read = replace(read, cut_numbers=counted.astype(np.float64))
    return read


def study_of_row(row: Mapping[str, Any], tool: str = ONE_TOOL, tool_header: Texts | None = None) -> Study:
    """One cut, from its cells by header. `tool` is its tool if the row names none."""
    headers = _tool_columns(tuple(row), as_tuple(tool_header or "tool"), "the row")
    if len(headers) > 1:
        row, headers = row_with_one_tool_column(row, headers), ["tool"]
    header = next(iter(headers), None)
    name = _tool_name(header or "tool", row[header] if header else tool)
    columns = {own: [cell] for own, cell in row.items()}
    return _study(columns, [name], header or "tool", "the row", _FIRST_ROW, _HERE)


def study_of_recordings(files: Sequence[PathLike | Recording], tool: str = ONE_TOOL) -> Study:
    """Recordings that come with no table are one tool's cuts, in order."""
    counts, paths = np.arange(1, len(files) + 1), [own if isinstance(own, Recording) else Path(own) for own in files]
    tools, named = [tool] * len(paths), [own for own in paths if isinstance(own, Path)]
    return Study("the recordings", [], counts, tools, [], counts * np.nan, files=paths, named_files=named)


def is_study(path: PathLike, tool: Texts | None, dialect: Dialect) -> bool:
    headers = list(column_names(path, dialect))
    return bool(tool_columns(headers, tool, str(path)) or find_column(headers, "tool", "file", source=str(path)))


def is_simulated(tool: str) -> bool:
    return tool.lower().startswith(SIMULATED)


def is_about_wear(header: str) -> bool:
    """Whether a column is the answer in some form (`VB max`, `wear flute 2`), and so never an input."""
    name = base_name(header).lower()
    return re.search(r"wear(?![\W_]*resist)|^state$|^vb[\W_]*(max|mean|avg|[bcn]|\d+)?$", name) is not None


def counter_unit(header: str) -> str:
    name, unit = split_header(header)
    return unit or "_".join(re.findall(r"\w+", name))[:24] or "counts"


def tool_key(name: str) -> str:
    """The same for every spelling of one tool's name."""
    return unicodedata.normalize("NFC", name).strip().lower()


def whole_if_possible(text: pl.Series) -> pl.Series:
    """Integers, if that loses nothing of how they were written."""
    whole = text.cast(pl.Int64, strict=False)
    return whole if whole.cast(pl.String).equals(text) else text


def _study(
    columns: Mapping[str, Cells], tools: list[str], tool_header: str, source: str, rows: np.ndarray, folder: Path
) -> Study:
    headers = tuple(columns)
    _, cut, time, file, rate = _special_columns(headers, tool_header, source)
    cuts, cut_numbers = _cuts(cut, columns[cut], source, rows) if cut else ([], rows * np.nan)
    files = _paths(_filled(pl.Series(file, columns[file]), source, rows), folder) if file else None
    for path, row in zip(files or (), rows, strict=False):
        if not path.is_file():
            raise CutwiseError(
                f"{source}, data row {row}: there is no file {path}. Give its path from the table's folder, or in full."
            )
    rates = _rates(pl.Series(rate, columns[rate]), source, rows) if rate and file else None
    others = {header: columns[header] for header in _other_columns(headers, tool_header, source)}
    return Study(source, headers, rows, tools, cuts, cut_numbers, others, time, columns.get(time or ""), files, rates)


_tool_columns = lru_cache(maxsize=64)(tool_columns)


@lru_cache(maxsize=64)
def _special_columns(headers: tuple[str, ...], tool: str, source: str) -> tuple[str | None, ...]:
    """The headers of the tool, the cut, the time, the file and the rate."""
    found = (find_column(headers, name, source=source) for name in ("cut", "time", "file", "rate"))
    return find_column(headers, tool, "tool", source=source), *found


@lru_cache(maxsize=64)
def _other_columns(headers: tuple[str, ...], tool: str, source: str) -> list[str]:
    known = {*_special_columns(headers, tool, source), *map(unnamed, range(len(headers)))}
    return [header for header in headers if header not in known]


def _filled(column: pl.Series, source: str, rows: np.ndarray) -> pl.Series:
    text = as_text(column)
    if text.has_nulls():
        row = rows[text.is_null().arg_true()[0]]
        raise CutwiseError(f"{source}, data row {row}: the cell in column '{column.name}' is empty. Fill it in.")
    return text


def _tool_names(column: pl.Series, source: str, rows: np.ndarray) -> list[str]:
    """`t1` and `T1` are one tool. Taken as two, it would be both trained and tested on in cross-validation."""
    check_spelling(column, source)
    spellings: dict[str, str] = {}
    return [spellings.setdefault(tool_key(name), name) for name in _filled(column, source, rows)]


@lru_cache(maxsize=1024, typed=True)
def _tool_name(header: str, cell: Any) -> str:
    return _tool_names(pl.Series(header, [cell]), "the row", _FIRST_ROW)[0]


def _categories(column: pl.Series) -> list[str]:
    return category_keys(column).fill_null("(empty)").to_list()


@lru_cache(maxsize=1024, typed=True)
def _category(cell: Any) -> str:
    return _categories(pl.Series([cell]))[0]


def _cuts(header: str, cells: Cells, source: str, rows: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """The cuts as they are shown, and as numbers. The numbers are NaN unless every cut has one."""
    if isinstance(cells, list) and all(type(cell) in (int, float) and cell % 1 == 0 for cell in cells):
        return list(map(int, cells)), np.array(cells, np.float64)
    cuts = whole_if_possible(_filled(pl.Series(header, cells), source, rows).str.strip_suffix(".0"))
    values = parse_numbers(cuts)[0].to_numpy()
    return cuts.to_list(), values if np.isfinite(values).all() else rows * np.nan


def _paths(names: Iterable[str], folder: Path) -> list[Path]:
    return [folder / name.replace("\\", "/") for name in names]


def _rates(column: pl.Series, source: str, rows: np.ndarray) -> np.ndarray:
    to_hertz = unit_factor(split_header(column.name)[1], "Hz")
    if to_hertz is None:
        raise CutwiseError(f"{source}: column '{column.name}' needs a unit of rate. Name it 'rate [Hz]'.")
    rates = require_numbers(column, source=source, rows=rows) * to_hertz
    if (rates <= 0).any():
        raise CutwiseError(f"{source}, data row {rows[np.argmax(rates <= 0)]}: the rate is not positive. Correct it.")
    return rates
