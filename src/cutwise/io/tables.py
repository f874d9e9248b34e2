"""Reading tables. Recordings go through the same readers."""

import csv
import io
import operator
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import polars as pl

from cutwise.errors import CutwiseError
from cutwise.io.columns import as_text, parse_numbers, require_column

PathLike = str | os.PathLike[str]

FORMULA_START = r"[=+\-@\t\r]"  # what makes a spreadsheet run a CSV cell
_HEAD_BYTES = 2**20
_PARQUET_MARK = b"PAR1"
_FORMATS = "cutwise reads Parquet, and CSV in UTF-8 with commas between cells and points in numbers."
_CONDITION = re.compile(r"(.+?)(==|!=|<=|>=|<|>|=)(.*)")
_COMPARISONS = {
    "==": operator.eq, "=": operator.eq, "!=": operator.ne,
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
}  # fmt: skip


def read_table(path: PathLike, *, where: Sequence[str] | str = ()) -> pl.DataFrame:
    """A CSV or Parquet table, without its empty rows. `where` keeps rows, as in `"Status==ok"`."""
    table, _ = select_rows(read_cells(path), where, source=str(path))
    return pl.DataFrame([_typed(column) for column in table])


def read_cells(path: PathLike, *, names: Sequence[str] = (), as_numbers: bool = False) -> pl.DataFrame:
    """A file's cells as stored: text for CSV, or floats if `as_numbers` and every cell is one.

    With `names`, a CSV file needs no header.
    """
    with _reading(path) as head:
        if head.startswith(_PARQUET_MARK):
            return _read_parquet(Path(path), names)
        return _read_csv(Path(path), head, names, as_numbers)


def read_headers(path: PathLike) -> list[str]:
    """The column names, without reading the rest. A file with no header gives its first row."""
    with _reading(path) as head:
        if head.startswith(_PARQUET_MARK):
            return pl.scan_parquet(Path(path), glob=False).collect_schema().names()
        return _first_row(Path(path), head)[1]


def ends_inside_a_line(path: PathLike) -> bool:
    with open_input(path) as file:
        is_text = file.read(len(_PARQUET_MARK)) != _PARQUET_MARK
        file.seek(-1, os.SEEK_END)
        return is_text and file.read() not in b"\r\n"


def open_input(path: PathLike) -> io.BufferedReader:
    try:
        return Path(path).open("rb")
    except OSError as failure:
        raise CutwiseError(f"{path}: cannot be opened ({failure.strerror}). Check the path.") from None


@contextmanager
def _reading(path: PathLike) -> Iterator[bytes]:
    """Gives the file's head, and turns every failure to read into one message."""
    try:
        with open_input(path) as file:
            head = file.read(_HEAD_BYTES)
        yield head
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, csv.Error, OSError) as failure:
        cause = str(failure).partition("\n")[0][:160]
        raise CutwiseError(f"{path}: cannot be read ({cause}). {_FORMATS}") from None


def _read_parquet(path: Path, names: Sequence[str]) -> pl.DataFrame:
    table = pl.read_parquet(path, glob=False)
    for name, dtype in table.schema.items():
        if dtype.is_nested() or dtype in (pl.Binary, pl.Duration):
            raise CutwiseError(f"{path}, column '{name}': its cells hold {dtype}. Save it as numbers or text.")
    if names:
        table.columns = _checked_headers(path, names, table.width)
    return table


def _first_row(path: Path, head: bytes) -> tuple[int, list[str]]:
    """The number of empty rows at the top, and the cells of the next."""
    if b"\0" in head:
        raise CutwiseError(f"{path}: this is not a format that can be read. {_FORMATS}")
    lines = csv.reader(io.StringIO(head.decode("utf-8-sig", errors="replace"), newline=None))
    filled = ((index, cells) for index, cells in enumerate(lines) if "".join(cells).strip())
    skipped, first = next(filled, (0, []))
    if not first:
        raise CutwiseError(f"{path}: the file is empty. Check that it was saved.")
    if ";" in first[0] or "\t" in first[0].strip() or "\ufffd" in "".join(first):
        raise CutwiseError(f"{path}, line {skipped + 1}: it has another separator or encoding. {_FORMATS}")
    # Only the first column may go without a name: that is how pandas saves its index.
    below = next(filled, (0, []))[1]
    is_nameless = any(cell.strip() and not name.strip() for name, cell in zip(first[1:], below[1:], strict=False))
    if len(below) > len(first) or (is_nameless and parse_numbers(pl.Series(first))[1].any()):
        raise CutwiseError(
            f"{path}, line {skipped + 1}: the next row has more cells than this one. "
            f"Put the header first, with a name for every column. {_FORMATS}"
        )
    return skipped, first


def _read_csv(path: Path, head: bytes, names: Sequence[str], as_numbers: bool) -> pl.DataFrame:
    skipped, first = _first_row(path, head)
    has_header = parse_numbers(pl.Series(first))[1].any()
    if not has_header and not names:
        raise CutwiseError(
            f"{path}: the first row holds numbers, not names. Add a header, or give a recording's --names."
        )
    headers = _checked_headers(path, names or first, len(first))

    def read(dtype: pl.DataType) -> pl.DataFrame:
        schema, skip = dict.fromkeys(headers, dtype), skipped + has_header
        return pl.read_csv(path, has_header=False, schema=schema, skip_rows=skip, glob=False, raise_if_empty=False)

    if as_numbers:
        with suppress(pl.exceptions.ComputeError):  # as text, the caller can name the cell
            return read(pl.Float64())
    return read(pl.String()).with_columns(pl.all().str.replace(f"^'({FORMULA_START})", "$1"))


def _checked_headers(path: Path, names: Sequence[str], width: int) -> list[str]:
    if len(names) != width:
        raise CutwiseError(f"{path}: it has {width} columns, but --names gives {len(names)}. Name each one.")
    headers = [re.sub(f"^'(?={FORMULA_START})", "", name.strip()) or unnamed(k) for k, name in enumerate(names)]
    name, count = Counter(headers).most_common(1)[0]
    if count > 1:
        raise CutwiseError(f"{path}: {count} columns are named '{name}'. Give each its own name.")
    return headers


def unnamed(position: int) -> str:
    """The name given to a column whose header is empty."""
    return f"unnamed {position + 1}"


def _typed(column: pl.Series) -> pl.Series:
    if column.dtype != pl.String:
        return column
    values, is_text = parse_numbers(column)
    if is_text.any():
        return as_text(column)
    whole = as_text(column).cast(pl.Int64, strict=False)
    return whole if whole.null_count() == values.null_count() < len(values) else values


def select_rows(table: pl.DataFrame, where: Sequence[str] | str, *, source: str) -> tuple[pl.DataFrame, np.ndarray]:
    """The rows that are not empty and meet every condition, and their numbers from 1."""
    keep = np.zeros(table.height, bool)
    for column in table:
        keep |= as_text(column).is_not_null().to_numpy()
    if not keep.any():
        raise CutwiseError(f"{source}: there are no rows under the header. Check that the file was saved whole.")
    for condition in [where] if isinstance(where, str) else where:
        keep &= _meets(table, condition, source).fill_null(False).to_numpy()
        if not keep.any():
            raise CutwiseError(f"{source}: no row meets '{condition}'. Check the value's spelling.")
    return table.filter(keep), np.flatnonzero(keep) + 1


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
    return compare(as_text(column).fill_null("").str.to_lowercase(), value.lower())
