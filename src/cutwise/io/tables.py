"""Reading tables from text, workbooks, Parquet and data frames, and joining cutting conditions to features."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import polars as pl

from cutwise.errors import CutwiseError, listing, warn
from cutwise.io import formats, limits
from cutwise.io.columns import (
    EMPTY_WORDS,
    NumberStyle,
    as_text,
    columns_with_words,
    find_column,
    has_number_first,
    parse_numbers,
    require_column,
    select_rows,
    unnamed,
    with_units_in_headers,
)
from cutwise.io.delimited import TextFile, ansys_separator, find_layout, read_design_points, split_cells, without_totals
from cutwise.io.formats import Dialect
from cutwise.io.header import Header, Row
from cutwise.io.paths import PathLike
from cutwise.units import split_header

_HEAD_BYTES = 2**24  # used to detect the encoding; the first character outside ASCII may come late
_BLOCK_COLUMN = "block"


def read_table(
    path: PathLike,
    *,
    where: Sequence[str] | str = (),
    sheet: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
) -> pl.DataFrame:
    """Read a table from delimited text, a workbook (xlsx, xls, ods) or Parquet.

    The separator, encoding, header and decimal mark are detected. Empty rows, comments and totals are left out.

    Parameters
    ----------
    path : str or path-like
        The file. Its format is detected from its content.
    where : str or sequence of str, optional
        Conditions that each row must meet, such as "Status==ok" or "cut<=20".
    sheet, encoding, decimal : str, optional
        See `Dialect`.

    Returns
    -------
    polars.DataFrame
        Columns of numbers are integers or floats, with null for an empty cell. Units stay in the column names.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import cutwise
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "trials.csv")
    ...     _ = path.write_text("run;f [mm]\\n1;0,1\\n2;0,25\\n")
    ...     table = cutwise.read_table(path, where="f>0.2")
    >>> table.to_dicts()
    [{'run': 2, 'f [mm]': 0.25}]
    """
    table, _ = select_rows(read_cells(path, Dialect(sheet, encoding, decimal)), where, source=str(path))
    return pl.DataFrame([infer_type(column) for column in table])


def as_polars(frame: Any) -> pl.DataFrame:
    """A pandas or polars data frame as a polars one, with null for each missing pandas value.

    Column names become text. Numbers and categories keep their type, and all other columns become text.
    """
    if isinstance(frame, pl.DataFrame):
        return frame
    import narwhals as nw

    if repeated := [name for name, count in Counter(map(str, frame.columns)).items() if count > 1]:
        raise CutwiseError(f"Two columns have one name, '{repeated[0]}'. Give each column its own name.")
    columns = []
    # Column by column, because converting a whole pandas frame needs pyarrow.
    for column in nw.from_native(frame, eager_only=True).iter_columns():
        values = column.to_numpy()
        if values.dtype.kind in "fiub":
            series = pl.Series(values, nan_to_null=True)
        else:
            cells = zip(column.to_list(), column.is_null().to_list(), strict=True)
            series = pl.Series([None if is_null else str(cell) for cell, is_null in cells], dtype=pl.String)
        if column.dtype in (nw.Categorical, nw.Enum):
            series = as_text(series).cast(pl.Categorical)
        columns.append(series.alias(str(column.name)))
    return pl.DataFrame(columns)


def read_cells(path: PathLike, dialect: Dialect) -> pl.DataFrame:
    """Read a table's cells. Parquet keeps its types. Other formats give text, with numbers written as `1234.5`."""
    kind = formats.detect_format(path)
    if kind not in formats.TABLE_FORMATS:
        raise CutwiseError(f"{path}: this is a {kind} recording, but a table is needed. Give CSV, xlsx or Parquet.")
    limits.check_limit(Path(path).stat().st_size, limits.UNPACKED_BYTES, "bytes", path, "Split the table.")
    if kind == formats.PARQUET:
        return _read_parquet(path)
    if kind == formats.WORKBOOK:
        from cutwise.io.workbook import read_sheet

        header, cells = read_sheet(path, dialect)
        return _clean(*_join_blocks(cells, header, path), NumberStyle("", ".", "."), path)
    file = TextFile(path, dialect.encoding, head_bytes=_HEAD_BYTES)
    if separator := ansys_separator(file.head):
        cells, headers = read_design_points(file.text(), separator, path)
    else:
        layout = find_layout(file)
        separator, text = layout.separator, layout.separate_stamps(file.text(layout.first_line))
        cells, _ = split_cells(text, layout, layout.first_line, path, keeps_repeats=True)
        cells, headers = _join_blocks(cells, layout.header, path)
    return _clean(cells, headers, NumberStyle(separator, dialect.decimal_mark), path)


def _clean(cells: pl.DataFrame, headers: list[str], style: NumberStyle, path: PathLike) -> pl.DataFrame:
    """Name the columns, drop totals, and rewrite the numbers without units or thousands marks."""
    cells = _with_names(cells, headers, path)
    if cells.is_empty():
        return cells
    # Work with positions as names, because polars would read a name such as `^a$` or `*` as a pattern.
    headers, cells.columns = cells.columns, list(map(str, range(cells.width)))
    cells = without_totals(cells, path)
    worded = columns_with_words(cells)
    cells, headers, factors = with_units_in_headers(cells, headers, worded)
    cells = style.normalize(cells, lambda row: f"{path}, data row {row + 1}", worded)
    for name, sizes in factors.items():
        cells = cells.with_columns((parse_numbers(cells[name])[0] * sizes).round_sig_figs(15).cast(pl.String))
    return _with_names(cells, headers, path)


def _with_names(cells: pl.DataFrame, headers: list[str], path: PathLike) -> pl.DataFrame:
    """Name the columns, and drop those that have neither a name nor a value."""
    name, count = Counter(headers).most_common(1)[0] if headers else ("", 0)
    if count > 1:
        raise CutwiseError(f"{path}: {count} columns are named '{name}'. Give each column its own name.")
    named = cells.clone()
    named.columns = headers
    kept = [k for k, header in enumerate(headers) if header != unnamed(k) or cells.to_series(k).count()]
    return named if len(kept) == len(headers) else pl.DataFrame([named.to_series(k) for k in kept])


def _read_parquet(path: PathLike) -> pl.DataFrame:
    with formats.parsing(path, formats.PARQUET):
        table = pl.read_parquet(Path(path), glob=False)
    limits.check_limit(table.width, limits.COLUMNS, "columns", path)
    for name, dtype in table.schema.items():
        if dtype.is_nested() or dtype in (pl.Binary, pl.Duration):
            raise CutwiseError(f"{path}, column '{name}': the type {dtype} cannot be read. Save it as numbers or text.")
    return table


def infer_type(column: pl.Series) -> pl.Series:
    """Convert a column of text to integers or floats, if all its cells are numbers."""
    if column.dtype != pl.String:
        return column
    values, is_text = parse_numbers(column)
    if is_text.any():
        return as_text(column)
    if ((numbers := values.to_numpy()) > np.floor(numbers)).any():
        return values
    whole = column.str.strip_chars().cast(pl.Int64, strict=False)
    return whole if whole.null_count() == values.null_count() < len(values) else values


def _join_blocks(cells: pl.DataFrame, header: Header, source: object) -> tuple[pl.DataFrame, list[str]]:
    """Join blocks of rows that each repeat the header, as on each page or for each tool. Returns cells and headers.

    A title above each block, or a name next to each header, becomes the column `block`.
    """
    if not header.is_named:
        raise CutwiseError(f"{source}: no row above the numbers names its {header.width} columns. Add a header.")
    labels, (repeats, others) = [label.text for label in header.labels], _later_headers(cells, header)
    if not (repeats or others):
        return cells, labels
    is_data = cells.select(pl.any_horizontal(pl.all().is_not_null())).to_series().to_numpy(writable=True)
    filled, header_rows = np.flatnonzero(is_data), {*repeats, *others}
    is_data[list(header_rows)] = False
    names: dict[int, str] = {}  # each later block's name, by its first row
    first = ""
    empty_columns = [k for k, column in enumerate(cells) if not column.filter(is_data).count()]
    for k, row in others.items():
        changed = [c for c, cell in enumerate(row) if cell not in (top[c] for top in header.above if c < len(top))]
        if len(changed) != 1 or changed[0] not in empty_columns:
            raise CutwiseError(
                f"{source}, data row {k + 1}: a second header starts there, and its names differ from the first. "
                "Give each table a file or a sheet of its own."
            )
        first, names[k], place = labels[changed[0]], row[changed[0]], changed[0]
    if others:
        cells, labels = cells.drop(cells.columns[place]), labels[:place] + labels[place + 1 :]
    elif first := next(filter(None, map(_title, reversed(header.above))), ""):
        before = filled[np.flatnonzero(np.isin(filled[1:], repeats))].tolist()
        names = {k: title for k in before if k not in header_rows and (title := _title(cells.row(k)))}
    if names:
        blocks = np.searchsorted(list(names), np.arange(cells.height), side="right")
        column = pl.Series(_BLOCK_COLUMN, [first, *names.values()])[blocks].scatter(np.flatnonzero(~is_data), None)
        cells, labels = cells.with_columns(column), [*labels, _BLOCK_COLUMN]
    return cells.filter(~np.isin(np.arange(cells.height), [*header_rows, *names])), labels


def is_repeated_header(cells: pl.DataFrame, header: Header) -> np.ndarray:
    """A mask of the rows that repeat one of the rows above the data."""
    above = [row for row in header.above if any(row)]
    texts, starts = {_row_words(row) for row in above}, {row[0] or None for row in above}
    found = np.zeros(cells.height, bool)
    if candidates := [k for k, first in enumerate(cells.to_series().to_list()) if first in starts]:
        found[candidates] = [_row_words(row) in texts for row in cells[candidates].iter_rows()]
    return found


def _row_words(row: Sequence[str | None]) -> tuple[str, ...]:
    return tuple(" ".join(filter(None, row)).split())


def _later_headers(cells: pl.DataFrame, header: Header) -> tuple[list[int], dict[int, Row]]:
    """The indices of rows that repeat the header, and the rows that are a different header, by index."""
    repeats = is_repeated_header(cells, header)
    labels = {label.text for label in header.labels}
    numeric = [k for k, is_numeric in enumerate(header.is_numeric) if is_numeric]
    others: dict[int, Row] = {}
    if len(numeric) > 1:
        has_word = cells.to_series(numeric[0]).str.contains(r"^[^\d+.,*-]").fill_null(False).to_numpy()
        for k in np.flatnonzero(has_word & ~repeats).tolist():
            row = [cell or "" for cell in cells.row(k)]
            words = {row[c] for c in numeric if row[c].lower() not in EMPTY_WORDS and not has_number_first(row[c])}
            # Two words alone are no proof: they may be remarks in place of two results.
            is_header = len(words) > 2 or any(split_header(word)[1] or word in labels for word in words)
            if len(words) == len(numeric) and is_header and k + 1 < cells.height:
                others[k] = row
    return np.flatnonzero(repeats).tolist(), others


def _title(row: Sequence[str | None]) -> str:
    """The text of a row that has exactly one cell with text, or else ""."""
    filled = list(filter(None, row))
    return filled[0] if len(filled) == 1 and not has_number_first(filled[0]) else ""


class ConditionsTable:
    """A table of cutting conditions with a `file` column, and a `cut` column if they differ between a file's cuts.

    The constructor matches the rows to the recordings, so that an error is found before features are computed.
    """

    def __init__(self, path: Path, files: Sequence[Path], dialect: Dialect, where: Sequence[str]) -> None:
        self._source, cells = str(path), read_cells(path, dialect)
        files = [file for file in files if file.resolve() != path.resolve()]  # the table may be among them
        table, _ = select_rows(cells, where, source=self._source)
        header = require_column(table.columns, "file", source=self._source, fix="Add one that names each recording.")
        names = [name.replace("\\", "/") for name in as_text(cells[header]).drop_nulls()]
        kept = [(name or "").replace("\\", "/") for name in as_text(table[header])]
        self.named_files = [path.parent / name for name in names]
        by_file_name = defaultdict(list)
        for name in names:
            by_file_name[PurePosixPath(name).name.casefold()].append(name)
        matches = {file: _matching_names(file, by_file_name, path.parent) for file in files}
        if missing := [file for file in files if not matches[file]]:
            raise CutwiseError(f"{path}: no row names {listing(missing, 3)}. Add a row for each recording.")
        self._rows = {str(file): [row for row, name in enumerate(kept) if name in matches[file]] for file in files}
        self.files = [file for file in files if self._rows[str(file)]]
        taken = [row for file in dict.fromkeys(self.files) for row in self._rows[str(file)]]
        if len(set(taken)) < len(taken):
            raise CutwiseError(f"{path}: one row matches recordings in several folders. Add the folder in '{header}'.")
        if unused := [kept[row] or "(empty)" for row in sorted(set(range(len(kept))) - set(taken))]:
            warn(f"{path}: no recording was given for {listing(unused, 3)}.")
        if not self.files:
            raise CutwiseError(f"{path}: --where keeps none of the recordings given. Check the condition.")
        self._table = pl.DataFrame([infer_type(column) for column in table if column.name != header])
        self._cut = find_column(self._table.columns, "cut", source=self._source)

    def join(self, features: pl.DataFrame) -> pl.DataFrame:
        """Insert each row's conditions into a table of features, after its `file` column."""
        cuts = features["cut"] if "cut" in features else [None] * features.height
        rows = [self._row(file, cut) for file, cut in zip(features["file"], cuts, strict=True)]
        is_by_cut = any(len(file_rows) > 1 for file_rows in self._rows.values())
        columns = [column[rows] for column in self._table if not (is_by_cut and column.name == self._cut)]
        columns = [column.alias(f"given {column.name}") if column.name in features else column for column in columns]
        return pl.DataFrame([features["file"], *columns, *features.drop("file")])

    def _row(self, file: str, cut: int | None) -> int:
        rows = self._rows[file]
        if len(rows) > 1 and self._cut and cut:
            rows = [row for row in rows if self._table[self._cut][row] == cut]
        if len(rows) != 1:
            raise CutwiseError(
                f"{self._source}: {len(rows)} rows fit {file}{f', cut {cut}' if cut else ''}. Give each file one row. "
                "With --per-cut, you can instead give each cut a row, numbered from 1 in a 'cut' column."
            )
        return rows[0]


def _matching_names(file: Path, by_file_name: dict[str, list[str]], folder: Path) -> set[str]:
    """The names that refer to this file: by path, else by file name in any case, else without the extension."""
    near = by_file_name[file.name.casefold()] or by_file_name[file.stem.casefold()]
    by_path = {name for name in near if file.resolve() in ((folder / name).resolve(), Path(name).resolve())}
    return by_path or {name for name in near if "/" not in name or not (folder / name).exists()}
