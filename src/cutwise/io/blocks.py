"""A table whose header comes again: on each page, or over each tool's block of rows."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from cutwise.errors import CutwiseError
from cutwise.io.columns import EMPTY_WORDS
from cutwise.io.header import Header
from cutwise.io.notes import Row
from cutwise.io.typed_numbers import has_number_first
from cutwise.units import split_header

_BLOCK = "block"


def joined_blocks(cells: pl.DataFrame, header: Header, source: object) -> tuple[pl.DataFrame, list[str]]:
    """The text cells without the later headers, and the columns' labels.

    A title over each block, or a name beside each header, becomes the column `block`.
    """
    labels, (repeats, others) = list(header.labels), _later_headers(cells, header)
    if not (repeats or others):
        return cells, labels
    is_data = cells.select(pl.any_horizontal(pl.all().is_not_null())).to_series().to_numpy(writable=True)
    filled, heads = np.flatnonzero(is_data), {*repeats, *others}
    is_data[list(heads)] = False
    names: dict[int, str] = {}  # of the blocks, by the row where each starts
    first = ""
    beside = [k for k, column in enumerate(cells) if not column.filter(is_data).count()]
    for k, row in others.items():
        changed = [c for c, cell in enumerate(row) if cell not in (own[c] for own in header.above if c < len(own))]
        if len(changed) != 1 or changed[0] not in beside:
            raise CutwiseError(
                f"{source}, data row {k + 1}: a second header starts there, with other names than the first. "
                "Give each table a file or a sheet of its own."
            )
        first, names[k], place = header.labels[changed[0]], row[changed[0]], changed[0]
    if others:
        cells, labels = cells.drop(cells.columns[place]), labels[:place] + labels[place + 1 :]
    elif first := next(filter(None, map(_title, reversed(header.above))), ""):
        before = filled[np.flatnonzero(np.isin(filled[1:], repeats))].tolist()
        names = {k: title for k in before if k not in heads and (title := _title(cells.row(k)))}
    if names:
        blocks = np.searchsorted(list(names), np.arange(cells.height), side="right")
        column = pl.Series(_BLOCK, [first, *names.values()])[blocks].scatter(np.flatnonzero(~is_data), None)
        cells, labels = cells.with_columns(column), [*labels, _BLOCK]
    return cells.filter(~np.isin(np.arange(cells.height), [*heads, *names])), labels


def is_repeat(cells: pl.DataFrame, header: Header) -> np.ndarray:
    """Which rows say the same as one above the data."""
    above = [row for row in header.above if any(row)]
    texts, starts = {_words(row) for row in above}, [row[0] for row in above if row[0]]
    first, found = cells.to_series(), np.zeros(cells.height, bool)
    doubtful = first.is_in(starts).fill_null(len(starts) < len(above)).arg_true()
    if len(doubtful):
        found[doubtful] = [_words(row) in texts for row in cells[doubtful].iter_rows()]
    return found


def _words(row: Sequence[str | None]) -> tuple[str, ...]:
    return tuple(" ".join(filter(None, row)).split())


def _later_headers(cells: pl.DataFrame, header: Header) -> tuple[list[int], dict[int, Row]]:
    """The rows that repeat one from above the data, and those that are another header."""
    repeats = is_repeat(cells, header)
    numeric = [k for k, is_numeric in enumerate(header.is_numeric) if is_numeric]
    others: dict[int, Row] = {}
    if len(numeric) > 1:
        has_word = cells.to_series(numeric[0]).str.contains(r"^[^\d+.,*-]").fill_null(False).to_numpy()
        for k in np.flatnonzero(has_word & ~repeats).tolist():
            row = [cell or "" for cell in cells.row(k)]
            words = {row[c] for c in numeric if row[c].lower() not in EMPTY_WORDS and not has_number_first(row[c])}
            # Two words may be remarks in place of two results.
            is_sure = len(words) > 2 or any(split_header(word)[1] or word in header.labels for word in words)
            if len(words) == len(numeric) and is_sure and k + 1 < cells.height:
                others[k] = row
    return np.flatnonzero(repeats).tolist(), others


def _title(row: Sequence[str | None]) -> str:
    """The text of a row that holds nothing else."""
    filled = list(filter(None, row))
    return filled[0] if len(filled) == 1 and not has_number_first(filled[0]) else ""
