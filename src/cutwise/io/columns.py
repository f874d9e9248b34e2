"""Finding a table's columns by name, and reading numbers from them."""

import math
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import product

import numpy as np
import polars as pl

from cutwise.errors import CutwiseError, listing
from cutwise.units import split_header, stem

FORMULA_START = r"[=+\-@\t\r]"  # what makes a spreadsheet run a CSV cell
EMPTY_WORDS = (
    "",
    "-",
    "--",
    "---",
    "*",
    ".",
    "\u2013",
    "\u2014",
    "na",
    "n/a",
    "#n/a",
    "nan",
    "-nan",
    "null",
)  # what people type for "no number"; Minitab writes `*`, and JMP and SAS `.`

_FEW_CELLS = 200  # for so few, as in a live cut's row, starting polars' engine costs more than the work

Texts = Sequence[str] | str


def as_tuple(texts: Texts) -> tuple[str, ...]:
    return (texts,) if isinstance(texts, str) else tuple(texts)


def find_column(headers: Iterable[str], *names: str, source: str) -> str | None:
    """The header that the first matching name means, with or without its unit; the exact spelling wins."""
    whole = {header: split_header(header) for header in headers}
    stems: dict[str, tuple[str, str | None]] = {
        header: (stem(header), None) for header, (name, _) in whole.items() if name.endswith((")", "]"))
    }
    for wanted in names:
        # The brackets of `Excitation (Trigger)` may be part of its name, and may be left out if no other is so named.
        ways = product((whole, stems), (_exact, _folded), (split_header(wanted), (wanted.strip(), None)))
        for parts, spelling, (name, unit) in ways:
            found = [
                header
                for header, (own_name, own_unit) in parts.items()
                if spelling(own_name) == spelling(name) and (unit is None or spelling(unit) == spelling(own_unit or ""))
            ]
            if wanted in found:
                return wanted
            if len(found) > 1:
                raise CutwiseError(
                    f"{source}: '{wanted}' could be any of {listing(found)}. Rename or remove all but one."
                )
            if found:
                return found[0]
    return None


def _exact(text: str) -> str:
    return text


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


def unnamed(position: int) -> str:
    """The name given to a column whose header is empty."""
    return f"unnamed {position + 1}"


def require_column(headers: Sequence[str], *names: str, source: str, fix: str = "") -> str:
    header = find_column(headers, *names, source=source)
    if header is None:
        raise CutwiseError(f"{source}: there is no column '{names[0]}'. It has: {listing(headers, 12)}. {fix}".strip())
    return header


def as_text(column: pl.Series) -> pl.Series:
    """Stripped text, null where empty. Whole floats lose their `.0`, so that tool 1.0 is tool 1."""
    if column.dtype.is_integer():
        return column.cast(pl.String)
    if column.dtype == pl.String and len(column) <= _FEW_CELLS:
        return pl.Series(column.name, [(cell and cell.strip()) or None for cell in column.to_list()], pl.String)
    text = column.cast(pl.String).str.strip_chars()
    if column.dtype.is_float():
        text = text.str.strip_suffix(".0").replace("NaN", None)
    return text.replace("", None)


def parse_numbers(column: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The column as floats, null where empty; and where it holds something else."""
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null, pl.String):
        values = column.cast(pl.Float64, strict=False)
        if values.null_count() == column.null_count():
            return values.fill_nan(None) if math.isnan(values.sum()) else values, pl.Series(np.zeros(len(column), bool))
    text = column.cast(pl.String).str.strip_chars()
    values = text.cast(pl.Float64, strict=False).fill_nan(None)
    return values, values.is_null() & ~text.fill_null("").str.to_lowercase().is_in(EMPTY_WORDS)


def numbers(column: pl.Series, *, source: str, rows: np.ndarray | None = None) -> np.ndarray:
    """Finite floats, NaN where a cell is empty. `rows` numbers the cells for messages."""
    if column.dtype.is_numeric() and not np.isinf(floats := column.to_numpy().astype(np.float64)).any():
        return floats
    values, is_text = parse_numbers(column)
    if wrong := np.flatnonzero(is_text.to_numpy() | np.isinf(values.to_numpy()))[:1].tolist():
        row = wrong[0] + 1 if rows is None else rows[wrong[0]]
        raise CutwiseError(
            f"{source}, data row {row}, column '{column.name}': '{str(column[wrong[0]])[:40]}' is not a number. "
            "Correct the cell, or leave it empty."
        )
    return values.to_numpy()
