"""A table of experiments: the settings that were tried, and what was measured."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cutwise.errors import CutwiseError, listing
from cutwise.io.columns import find_column, require_column
from cutwise.io.formats import Dialect
from cutwise.io.limits import check_limit
from cutwise.io.paths import PathLike
from cutwise.io.rows import select_rows
from cutwise.io.tables import read_cells
from cutwise.io.variables import category_keys
from cutwise.response.factors import Cells, Factor, describe_factor
from cutwise.units import split_header

_MOST_INPUTS, _MOST_OUTPUTS, _MOST_ROWS = 100, 200, 100_000


@dataclass(frozen=True)
class Trials:
    source: str
    factors: tuple[Factor, ...]
    outputs: tuple[str, ...]  # headers
    rows: np.ndarray  # each trial's data row in the source, from 1
    settings: np.ndarray  # (trials, factors)
    values: np.ndarray  # (trials, outputs), NaN where not measured
    failed_rows: tuple[int, ...]  # left out: their `status` is `failed`
    unmeasured_rows: tuple[int, ...]  # left out: they have no output at all

    def __post_init__(self) -> None:
        count = len(self.rows)
        if (self.settings.shape, self.values.shape) != ((count, len(self.factors)), (count, len(self.outputs))):
            raise ValueError("the trials do not fit their columns")

    @property
    def output_names(self) -> list[str]:
        return [split_header(header)[0] for header in self.outputs]

    def measured(self, output: int) -> np.ndarray:
        """The trials that have this output."""
        return np.flatnonzero(~np.isnan(self.values[:, output]))


def read_rows(path: PathLike, *, where: Sequence[str] = (), dialect: Dialect | None = None) -> Cells:
    table, rows = select_rows(read_cells(path, dialect or Dialect()), where, source=str(path))
    return Cells(table, str(path), rows)


def trials_of(
    cells: Cells, *, inputs: Sequence[str], outputs: Sequence[str], categorical: Sequence[str] = ()
) -> Trials:
    """`categorical` names inputs whose numbers are only labels."""
    source, headers = cells.source, cells.table.columns
    if not (inputs and outputs):
        raise CutwiseError(f"{source}: name its columns with --inputs and --outputs. It has: {listing(headers, 12)}.")
    inputs, outputs = ([require_column(headers, name, source=source) for name in own] for own in (inputs, outputs))
    labels = [require_column(inputs, name, source=f"the inputs of {source}") for name in categorical]
    names = [split_header(header)[0] for header in (*inputs, *outputs)]
    if twice := sorted({name for name in names if names.count(name) > 1}):
        raise CutwiseError(f"{source}: {listing(twice)} is among the inputs and outputs twice. Name each once.")
    check_limit(len(inputs), _MOST_INPUTS, "inputs", source, "Keep fewer.")
    check_limit(len(outputs), _MOST_OUTPUTS, "outputs", source, "Fit them in several models.")
    check_limit(len(cells.rows), _MOST_ROWS, "rows", source, "Average the repeats, or keep fewer.")

    status = find_column([h for h in headers if h not in (*inputs, *outputs)], "status", source=source)
    has_failed = np.zeros(len(cells.rows), bool)
    if status:
        has_failed = category_keys(cells.table[status]).eq_missing("failed").to_numpy()
    finished = cells.keep(~has_failed)
    values = np.column_stack([finished.numbers(header) for header in outputs])
    is_measured = ~np.isnan(values).all(axis=1)
    if not is_measured.any():
        raise CutwiseError(f"{source}: every run failed, or has no {listing(outputs)} (empty or NaN). Add results.")
    kept = finished.keep(is_measured)
    factors = tuple(describe_factor(kept, header, is_categorical=header in labels) for header in inputs)
    return Trials(
        source=Path(source).name,
        factors=factors,
        outputs=tuple(outputs),
        rows=kept.rows,
        settings=np.column_stack([factor.read(kept, factor.header) for factor in factors]),
        values=values[is_measured],
        failed_rows=tuple(cells.rows[has_failed].tolist()),
        unmeasured_rows=tuple(finished.rows[~is_measured].tolist()),
    )
