"""Joining each recording's cutting conditions to its rows."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import polars as pl

from cutwise.errors import CutwiseError, listing, warn
from cutwise.io.columns import as_text, find_column, require_column
from cutwise.io.formats import Dialect
from cutwise.io.rows import select_rows
from cutwise.io.tables import read_cells, typed


class Conditions:
    """A table with a `file` column, and a `cut` column if a file's cuts differ. It is checked before the long work."""

    def __init__(self, path: Path, files: Sequence[Path], dialect: Dialect, where: Sequence[str]) -> None:
        self._source, cells = str(path), read_cells(path, dialect)
        files = [file for file in files if file.resolve() != path.resolve()]  # it may lie in their folder
        table, _ = select_rows(cells, where, source=self._source)
        header = require_column(table.columns, "file", source=self._source, fix="Add one that names each recording.")
        names = [name.replace("\\", "/") for name in as_text(cells[header]).drop_nulls()]
        kept = [(name or "").replace("\\", "/") for name in as_text(table[header])]
        self.named_files = [path.parent / name for name in names]
        by_last_part = defaultdict(list)
        for name in names:
            by_last_part[PurePosixPath(name).name.casefold()].append(name)
        own_names = {file: _own_names(file, by_last_part, path.parent) for file in files}
        if lacking := [file for file in files if not own_names[file]]:
            raise CutwiseError(f"{path}: no row names {listing(lacking, 3)}. Add a row for each recording.")
        self._rows = {str(file): [row for row, name in enumerate(kept) if name in own_names[file]] for file in files}
        self.files = [file for file in files if self._rows[str(file)]]
        taken = [row for file in dict.fromkeys(self.files) for row in self._rows[str(file)]]
        if len(set(taken)) < len(taken):
            raise CutwiseError(f"{path}: a row fits several recordings of one name. Give their folders in '{header}'.")
        if unused := [kept[row] or "(empty)" for row in sorted(set(range(len(kept))) - set(taken))]:
            warn(f"{path}: no recording was given for {listing(unused, 3)}.")
        if not self.files:
            raise CutwiseError(f"{path}: --where keeps none of the recordings given. Check the condition.")
        self._table = pl.DataFrame([typed(column) for column in table if column.name != header])
        self._cut = find_column(self._table.columns, "cut", source=self._source)

    def join(self, features: pl.DataFrame) -> pl.DataFrame:
        """The conditions go after `file`."""
        cuts = features["cut"] if "cut" in features else [None] * features.height
        rows = [self._row(file, cut) for file, cut in zip(features["file"], cuts, strict=True)]
        is_by_cut = any(len(own) > 1 for own in self._rows.values())
        columns = [column[rows] for column in self._table if not (is_by_cut and column.name == self._cut)]
        columns = [column.alias(f"given {column.name}") if column.name in features else column for column in columns]
        return pl.DataFrame([features["file"], *columns, *features.drop("file")])

    def _row(self, file: str, cut: int | None) -> int:
        rows = self._rows[file]
        if len(rows) > 1 and self._cut and cut:
            rows = [row for row in rows if self._table[self._cut][row] == cut]
        if len(rows) != 1:
            raise CutwiseError(
                f"{self._source}: {len(rows)} rows fit {file}{f', cut {cut}' if cut else ''}. Give a file one row; or, "
                "with --per-cut, a row for each of its cuts, numbered from 1 in a 'cut' column."
            )
        return rows[0]


def _own_names(file: Path, by_last_part: dict[str, list[str]], folder: Path) -> set[str]:
    """The names that mean this file: by its path, else by its name in any case, else without the extension."""
    near = by_last_part[file.name.casefold()] or by_last_part[file.stem.casefold()]
    by_path = {name for name in near if file.resolve() in ((folder / name).resolve(), Path(name).resolve())}
    return by_path or {name for name in near if "/" not in name or not (folder / name).exists()}
