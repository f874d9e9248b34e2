"""The tables of a designed experiment: taking one in, and protecting a user's edits before a file is replaced."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from cutwise.doe.runs.ledger import LEDGER_FILE, Ledger, key_of
from cutwise.doe.runs.solver import RUN, STATUS
from cutwise.errors import CutwiseError, collecting_warnings, listing
from cutwise.io import formats
from cutwise.io.columns import as_text, find_column, parse_numbers
from cutwise.io.output import table_bytes, write_files
from cutwise.io.paths import PathLike, file_digest
from cutwise.io.tables import as_polars, infer_type, read_cells
from cutwise.response.trials import Cells, read_rows, whole_table
from cutwise.units import split_header

TableLike = pl.DataFrame | PathLike | Cells  # or a pandas frame
_Columns = dict[str, list[str | None]]  # a table's cells as text that does not depend on which program saved it


def as_cells(table: Any) -> Cells:
    """A data frame or a file as `Cells`. The commands pass `Cells`, which they have read with their own options."""
    if isinstance(table, Cells):
        return table
    if not hasattr(table, "columns"):
        return read_rows(table)
    if (frame := as_polars(table)).is_empty():
        raise CutwiseError("The table has no rows.")
    return whole_table(frame, "the table")


def typed_column(column: pl.Series) -> pl.Series:
    """A column of numbers as numbers, but codes such as 007 as text."""
    if column.dtype == pl.String and column.str.contains(r"^0\d+$").any():
        return as_text(column)
    return column.fill_nan(None) if column.dtype.is_float() else infer_type(column)


def last_run_number(cells: Cells) -> int:
    header = find_column(cells.table.columns, RUN, source=cells.source)
    numbers = infer_type(cells.table[header]) if header else pl.Series([])
    return max([cells.table.height, *(numbers.drop_nulls() if numbers.dtype.is_integer() else [])])


def append_rows(cells: Cells, new: pl.DataFrame) -> pl.DataFrame:
    old = cells.table
    spellings = {name: find_column(old.columns, name, source=cells.source) or name for name in (RUN, STATUS)}
    texts = [pl.DataFrame([as_text(column) for column in table]) for table in (old, new.rename(spellings))]
    return pl.DataFrame([typed_column(column) for column in pl.concat(texts, how="diagonal")])


def check_plan_file(path: Path, plan: pl.DataFrame) -> None:
    """Refuse to replace a file unless it is an unchanged plan with these columns, or all of it is in the new plan."""
    if not path.exists() or path.read_bytes() == table_bytes(plan, path):
        return
    _check_columns(path, old := _existing_cells(path), plan.columns)
    record, new = _record_path(path), _comparable(plan)
    if not _rows(old) <= _rows({header: new.get(header, []) for header in old}) and not (
        record.is_file() and record.read_bytes() == _digest(old)
    ):
        raise _refusal(path, "it has been edited, or cutwise has no record of writing it")


def record_plan_file(path: Path) -> None:
    """Keep a digest of the plan's cells beside it, by which `check_plan_file` knows that nobody has edited it."""
    with suppress(CutwiseError):  # without a record, the plan is only protected more than it need be
        write_files({_record_path(path): _digest(_comparable(_read(path)))})


def _record_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.digest")


def _rows(columns: _Columns) -> Counter[tuple[str | None, ...]]:
    return Counter(zip(*columns.values(), strict=False))


def _digest(columns: _Columns) -> bytes:
    return key_of(columns).encode()


@dataclass(frozen=True)
class ResultsGuard:
    """Allows a results file to be replaced only if it holds nothing but what cutwise wrote, as the ledger records."""

    path: Path
    folder: Path  # of the runs and their ledger
    plan: pl.DataFrame  # the table that the runs add to
    outputs: Sequence[str]
    force: bool

    def check(self) -> None:
        if self.force or not self.path.exists():
            return
        with closing(Ledger(self.folder if (self.folder / LEDGER_FILE).exists() else None)) as ledger:
            written = ledger.get(key_of("table", self.path.name))
            records = [] if written else ledger.records()
        if not written:
            self._check_against_runs(_existing_cells(self.path), records)
            self._record()
        elif written["digest"] != file_digest(self.path):  # it may only have been sorted and saved in a spreadsheet
            _check_columns(self.path, old := _existing_cells(self.path), written["columns"])
            known = set(zip(*(written["columns"].get(header, ()) for header in old), strict=False))
            for row, cells in enumerate(zip(*old.values(), strict=True), 1):
                if cells not in known:
                    raise _refusal(self.path, f"data row {row} has been edited or added")

    @contextmanager
    def replacing(self) -> Iterator[None]:
        """Wraps the writing of the file. The check is repeated, because the runs may have taken days."""
        self.check()
        yield
        self._record()

    def _record(self) -> None:
        columns = {}
        with suppress(CutwiseError):  # an unreadable file is then recognised by its digest alone
            columns = _comparable(_read(self.path))
        with closing(Ledger(self.folder)) as ledger:
            ledger.put(key_of("table", self.path.name), {"digest": file_digest(self.path), "columns": columns})

    def _check_against_runs(self, old: _Columns, records: list[Any]) -> None:
        """For a file that the ledger does not know: each result in it must come from a run."""
        results = [record["values"] for record in records if isinstance(record, dict) and "values" in record]
        known = _comparable(pl.DataFrame(results, infer_schema_length=None))
        outputs = [split_header(header)[0] for header in (*self.outputs, *known)]
        _check_columns(self.path, old, [*self.plan.columns, *outputs, RUN, STATUS])
        filled = [column.name for column in self.plan if as_text(column).count()]
        for header in (header for header in old if header not in (*filled, RUN, STATUS)):
            values = set(known.get(header, ()) if results else old[header])  # the runs may have been deleted
            is_output = split_header(header)[0] in outputs and STATUS in old
            for row, cell in enumerate(old[header]):
                if cell and not (is_output and cell in values and old[STATUS][row] == "ok"):
                    raise _refusal(self.path, f"data row {row + 1} has a value for '{header}' that came from no run")


def _check_columns(path: Path, old: _Columns, expected: Iterable[str]) -> None:
    names = {split_header(header)[0] for header in expected}
    if others := [f"'{header}'" for header in old if split_header(header)[0] not in names]:
        raise _refusal(path, f"it has columns that the new table does not have ({listing(others)})")


def _existing_cells(path: Path) -> _Columns:
    if not path.stat().st_size:
        return {}
    try:
        table = _read(path)
    except CutwiseError:
        raise _refusal(path, "it is not a table that cutwise wrote") from None
    if formats.detect_format(path) != formats.PARQUET and _count_filled_rows(path) > table.height + 1:
        raise _refusal(path, "it has notes, totals or other sheets besides the table")
    return _comparable(table)


def _read(path: Path) -> pl.DataFrame:
    with collecting_warnings():
        return read_cells(path, formats.Dialect(decimal="point"))


def _count_filled_rows(path: Path) -> int:
    """The rows of a whole workbook or text file, including those that the table reader skips."""
    if formats.detect_format(path) == formats.WORKBOOK:
        from python_calamine import CalamineWorkbook

        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            sheets = [book.get_sheet_by_name(name, load_merged_cells=False).to_python() for name in book.sheet_names]
        return sum(any(cell != "" for cell in row) for rows in sheets for row in rows)
    outside_quotes = b"x".join(path.read_bytes().split(b'"')[::2])  # a quoted cell may have several lines
    return sum(bool(line.strip(b",;\t\0 ")) for line in outside_quotes.splitlines())


def _comparable(table: pl.DataFrame) -> _Columns:
    """The cells as text, with numbers rounded to the digits that a spreadsheet keeps."""
    return {
        column.name: [
            text if number is None else f"{number:.13g}"
            for text, number in zip(as_text(column), parse_numbers(column)[0], strict=True)
        ]
        for column in table
    }


def _refusal(path: Path, cause: str) -> CutwiseError:
    return CutwiseError(f"{path}: {cause}, and that would be lost. Choose another -o, or give --force to replace it.")
