"""Choosing a table's rows."""

import operator
import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from cutwise.errors import CutwiseError
from cutwise.io.columns import as_text, as_tuple, parse_numbers, require_column
from cutwise.io.variables import check_spelling

_CONDITION = re.compile(r"(.+?)(==|!=|<=|>=|<|>|=)(.*)")
_COMPARISONS = {
    "==": operator.eq, "=": operator.eq, "!=": operator.ne,
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
}  # fmt: skip


def select_rows(table: pl.DataFrame, where: Sequence[str] | str, *, source: str) -> tuple[pl.DataFrame, np.ndarray]:
    """The rows that are not empty and meet every condition, and their numbers from 1."""
    keep = np.zeros(table.height, bool)
    for column in table:
        keep |= ((text := as_text(column)).is_not_null() & (text != "-")).to_numpy()  # a row of dashes says "no units"
        if keep.all():
            break
    if not keep.any():
        raise CutwiseError(f"{source}: there are no rows under the header. Check that the file was saved whole.")
    for condition in as_tuple(where):
        keep &= _meets(table, condition, source).fill_null(False).to_numpy()
        if not keep.any():
            raise CutwiseError(f"{source}: no row meets '{condition}'. Check the value's spelling.")
    return table if keep.all() else table.filter(keep), np.flatnonzero(keep) + 1


def _meets(table: pl.DataFrame, condition: str, source: str) -> pl.Series:
    match = _CONDITION.fullmatch(condition)
    if match is None:
        raise CutwiseError(f'--where \'{condition}\' has no comparison. Write it like "Status==ok" or "cut<=20".')
    column = table[require_column(table.columns, match[1].strip(), source=source)]
    compare, value = _COMPARISONS[match[2]], match[3].strip().strip("'\"")
    (values, is_text), wanted = parse_numbers(column), parse_numbers(pl.Series([value]))[0][0]
    if wanted is not None and not is_text.any():
        return pl.Series([compare is operator.ne] * len(values)).zip_with(values.is_null(), compare(values, wanted))
    if compare not in (operator.eq, operator.ne):
        raise CutwiseError(f"{source}: '{condition}' compares text by size. Use == or !=, or a column of numbers.")
    check_spelling(column, source)
    return compare(as_text(column).fill_null("").str.to_lowercase(), value.lower())
