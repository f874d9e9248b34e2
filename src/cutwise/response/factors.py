"""The inputs of a table of experiments. A setting is a number for each: its value, or its category's place."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from cutwise.errors import CutwiseError, listing
from cutwise.io.columns import as_text, find_column, numbers, require_column
from cutwise.io.variables import category_keys, check_spelling, conversion, holds_numbers
from cutwise.units import join_header, split_header

_MOST_CATEGORIES = 50
LARGEST = 1e100


@dataclass(frozen=True)
class Cells:
    """A table, and what a message needs to point into it."""

    table: pl.DataFrame
    source: str
    rows: np.ndarray  # each row's number in the source, from 1

    def place(self, row: int, header: str) -> str:
        return f"{self.source}, data row {self.rows[row]}, column '{header}'"

    def keep(self, chosen: np.ndarray) -> "Cells":
        return Cells(self.table.filter(chosen), self.source, self.rows[chosen])

    def numbers(self, header: str) -> np.ndarray:
        """NaN where a cell is empty."""
        values = numbers(self.table[header], source=self.source, rows=self.rows)
        for row in np.flatnonzero(np.abs(values) > LARGEST)[:1]:
            raise CutwiseError(f"{self.place(row, header)}: {values[row]:g} is past {LARGEST:g}. Correct the cell.")
        return values


def whole_table(table: pl.DataFrame, source: str) -> Cells:
    return Cells(table, source, np.arange(table.height) + 1)


@dataclass(frozen=True)
class Factor:
    header: str
    categories: tuple[str, ...] = ()  # as first spelled; empty for numbers

    @property
    def name(self) -> str:
        return split_header(self.header)[0]

    def read(self, cells: Cells, header: str) -> np.ndarray:
        if self.categories:
            keys = category_keys(cells.table[header])
            known = category_keys(pl.Series(self.categories))
            values = keys.replace_strict(known, range(len(known)), default=None, return_dtype=pl.Float64).to_numpy()
            for row in np.flatnonzero(np.isnan(values) & keys.is_not_null().to_numpy())[:1]:
                raise CutwiseError(
                    f"{cells.place(row, header)}: the model has not seen '{str(cells.table[header][int(row)])[:40]}'. "
                    f"Use one of: {listing(self.categories, 12)}."
                )
        else:
            values = cells.numbers(header) * conversion(header, self.header, source=cells.source)
        for row in np.flatnonzero(np.isnan(values))[:1]:
            raise CutwiseError(f"{cells.place(row, header)}: an input is empty or NaN. Fill it in, or remove the row.")
        return values


def describe_factor(cells: Cells, header: str, *, is_categorical: bool) -> Factor:
    column = cells.table[header]
    if not is_categorical and column.dtype not in (pl.Categorical, pl.Enum) and holds_numbers(column):
        return Factor(header)
    check_spelling(column, cells.source)
    keys = category_keys(column)
    firsts = (keys.is_first_distinct() & keys.is_not_null()).arg_true()
    if len(firsts) > _MOST_CATEGORIES or len(firsts) == len(column):
        raise CutwiseError(
            f"{cells.source}: column '{header}' has {len(firsts)} different texts in {len(column)} rows, "
            "too many for categories. Give numbers, or leave it out of the inputs."
        )
    return Factor(header, tuple(as_text(column)[firsts][keys[firsts].arg_sort()]))


def read_settings(factors: Sequence[Factor], cells: Cells, *, other_names: Collection[str] = ()) -> np.ndarray:
    """(rows, factors). A column named exactly as another factor, or as in `other_names`, is never taken: f is not F."""
    names, columns = {*other_names, *(factor.name for factor in factors)}, []
    for factor in factors:
        free = [header for header in cells.table.columns if split_header(header)[0] not in names - {factor.name}]
        header = (
            factor.header
            if factor.header in free
            else find_column(free, factor.header, factor.name, source=cells.source)
        )
        if header is None:
            needs = listing((own.header for own in factors), 12)
            raise CutwiseError(f"{cells.source}: there is no '{factor.header}'. Give each of the inputs: {needs}.")
        columns.append(factor.read(cells, header))
    return np.column_stack(columns)


def cells_at(factors: Sequence[Factor], values: Mapping[str, str]) -> Cells:
    """One row from values by name. A name with no unit is in the model's."""
    headers, row = [factor.header for factor in factors], {}
    for wanted, value in values.items():
        name, unit = split_header(wanted)
        header = require_column(headers, name, wanted, source="--at", fix="These are the model's inputs.")
        if header in row:
            raise CutwiseError(f"--at gives '{header}' twice. Give it once.")
        row[header] = pl.Series(join_header(split_header(header)[0], unit) if unit else header, [value])
    return Cells(pl.DataFrame([row[header] for header in headers if header in row]), "--at", np.ones(1, int))
