"""A table of trials: its factors, the settings that were tried, the outputs that were measured, and their encoding.

A setting has one number for each factor: its value, or the index of its category.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from cutwise.errors import CutwiseError, listing
from cutwise.io.columns import (
    as_text,
    category_keys,
    check_spelling,
    factor_to_trained_unit,
    find_column,
    holds_numbers,
    parse_number,
    parse_numbers,
    require_column,
    require_numbers,
    select_rows,
)
from cutwise.io.formats import Dialect
from cutwise.io.limits import check_limit
from cutwise.io.paths import PathLike
from cutwise.io.tables import read_cells
from cutwise.units import join_header, split_header, unit_factor

LARGEST = 1e100  # of any number in a table
NUMERIC = -1  # in place of a category, for a column of numbers
PREDICTION_SUFFIXES = ("predicted", "low", "high")  # an output Y is predicted in Y_predicted, Y_low and Y_high
_MOST_INPUTS, _MOST_CATEGORIES, _MOST_OUTPUTS, _MOST_ROWS = 100, 50, 200, 100_000
_STEPS = 25  # of a numeric factor in a plot
_BITS = 36  # about 11 digits: this rounds away the error of a unit conversion, so that the same model results
_LARGEST_DIMENSIONLESS = 1e9
_SIDES = {">": 1, "\u2265": 1, "\u2a7e": 1, "\uff1e": 1, "<": -1, "\u2264": -1, "\u2a7d": -1, "\uff1c": -1}
_BOUND = rf"^([{''.join(_SIDES)}])=?\s*([+\u2212-]?[\d.,]+(?:[eE][+-]?\d+)?)\s*([^\d\s.,+-]\S*)?$"


@dataclass(frozen=True)
class Cells:
    """A table with its source and row numbers, so that an error can name a cell."""

    table: pl.DataFrame
    source: str
    rows: np.ndarray  # each row's number in the source, from 1

    def place(self, row: int, header: str) -> str:
        return f"{self.source}, data row {self.rows[row]}, column '{header}'"

    def keep(self, chosen: np.ndarray) -> "Cells":
        return Cells(self.table.filter(chosen), self.source, self.rows[chosen])

    def numbers(self, header: str) -> np.ndarray:
        """The column as floats, with NaN for an empty cell."""
        values = require_numbers(self.table[header], source=self.source, rows=self.rows)
        for row in np.flatnonzero(np.abs(values) > LARGEST)[:1]:
            raise CutwiseError(f"{self.place(row, header)}: {values[row]:g} is too large. Keep it below {LARGEST:g}.")
        return values

    def results(self, header: str) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of an output, and their censoring: 1 for a cell like `>30`, -1 for `<0.1`, and otherwise 0."""
        column, censoring = self.table[header], np.zeros(len(self.rows), np.int64)
        if column.dtype.is_numeric():
            return self.numbers(header), censoring
        texts = as_text(column)
        bounds = {row: re.findall(_BOUND, texts[row])[0] for row in texts.str.contains(_BOUND).arg_true()}
        values = Cells(texts.scatter(list(bounds), None).to_frame(), self.source, self.rows).numbers(header)
        typical = np.nanmedian(np.abs(values)) if not np.isnan(values).all() else 0.0
        for row, (sign, digits, unit) in bounds.items():
            number, scale = parse_number(digits), unit_factor(unit, split_header(header)[1]) if unit else 1.0
            # Beside results in the hundreds, the point of `>1.200` may be a thousands mark.
            if number is None or (re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", digits) and typical > 30 * number):
                raise CutwiseError(
                    f"{self.place(row, header)}: the number in '{sign}{digits[:40]}' is unclear. "
                    "Write it with no thousands mark, like >1200 or >1.2."
                )
            if scale is None or abs(number) > LARGEST:
                raise CutwiseError(
                    f"{self.place(row, header)}: '{sign}{digits[:40]} {unit[:20]}' is not a value of this column. "
                    "Write a number in the column's unit, like >30."
                )
            values[row], censoring[row] = number * scale, _SIDES[sign]
        return values, censoring


def whole_table(table: pl.DataFrame, source: str) -> Cells:
    return Cells(table, source, np.arange(table.height) + 1)


@dataclass(frozen=True)
class Factor:
    """One input of the trials, which holds either numbers or categories."""

    header: str
    categories: tuple[str, ...] = ()  # each as it is first spelled in the table; empty for numbers

    @property
    def name(self) -> str:
        return split_header(self.header)[0]

    def category_indices(self, column: pl.Series) -> np.ndarray:
        """The index of each cell's category, or NaN if it is not one of this factor's."""
        keys, known = category_keys(column), category_keys(pl.Series(self.categories))
        return keys.replace_strict(known, range(len(known)), default=None, return_dtype=pl.Float64).to_numpy()

    def read(self, cells: Cells, header: str) -> np.ndarray:
        """This factor's number for each row of the column `header`, converted to the factor's unit."""
        if self.categories:
            keys, values = category_keys(cells.table[header]), self.category_indices(cells.table[header])
            for row in np.flatnonzero(np.isnan(values) & keys.is_not_null().to_numpy())[:1]:
                raise CutwiseError(
                    f"{cells.place(row, header)}: the trials have no category "
                    f"'{str(cells.table[header][int(row)])[:40]}'. Use one of: {listing(self.categories, 12)}."
                )
        else:
            values = cells.numbers(header) * factor_to_trained_unit(header, self.header, source=cells.source)
        for row in np.flatnonzero(np.isnan(values))[:1]:
            raise CutwiseError(f"{cells.place(row, header)}: an input is empty or NaN. Fill it in, or remove the row.")
        return values


def describe_factor(cells: Cells, header: str, *, is_categorical: bool) -> Factor:
    """Decide whether a column holds numbers or categories, and list its categories."""
    column = cells.table[header]
    if not is_categorical and column.dtype not in (pl.Categorical, pl.Enum) and holds_numbers(column):
        return Factor(header)
    check_spelling(column, cells.source)
    keys = category_keys(column)
    firsts = (keys.is_first_distinct() & keys.is_not_null()).arg_true()
    if len(firsts) > _MOST_CATEGORIES or len(firsts) == len(column):
        raise CutwiseError(
            f"{cells.source}: column '{header}' has {len(firsts)} different texts in {len(column)} rows, "
            "which is too many to use as categories. Give numbers, or leave it out of the inputs."
        )
    return Factor(header, tuple(as_text(column)[firsts][keys[firsts].arg_sort()]))


def cells_at(factors: Sequence[Factor], values: Mapping[str, str]) -> Cells:
    """A table of one row, from the values of `--at`. A name without a unit is in the model's unit."""
    headers, row = [factor.header for factor in factors], {}
    for wanted, value in values.items():
        name, unit = split_header(wanted)
        header = require_column(headers, name, wanted, source="--at", fix="These are the model's inputs.")
        if header in row:
            raise CutwiseError(f"--at gives '{header}' twice. Give it once.")
        row[header] = pl.Series(join_header(split_header(header)[0], unit) if unit else header, [value])
    return whole_table(pl.DataFrame([row[header] for header in headers if header in row]), "--at")


@dataclass(frozen=True)
class Trials:
    """The rows of a table that have a result, as arrays."""

    source: str
    factors: tuple[Factor, ...]
    outputs: tuple[str, ...]  # headers
    rows: np.ndarray  # each trial's data row in the source, from 1
    settings: np.ndarray  # (trials, factors)
    values: np.ndarray  # (trials, outputs), NaN where not measured
    censoring: np.ndarray  # (trials, outputs): 1 if the true result is above the value, -1 if below, and otherwise 0
    failed_rows: tuple[int, ...]  # left out because their `status` is `failed`
    failed_settings: np.ndarray  # (runs, factors), of those failed runs whose inputs can be read
    unmeasured_rows: tuple[int, ...]  # left out because they have no output at all
    block: str | None = None  # the header of the column of blocks
    blocks: np.ndarray | None = None  # each trial's block, numbered from 0
    is_simulated: bool = False  # whether the table says so, by a column in which every cell starts with "simulated"

    def __post_init__(self) -> None:
        count = len(self.rows)
        if (self.settings.shape, self.values.shape) != ((count, len(self.factors)), (count, len(self.outputs))):
            raise ValueError("the trials do not match their columns")
        if self.censoring.shape != self.values.shape or (self.blocks is not None and self.blocks.shape != (count,)):
            raise ValueError("the trials do not match their censoring or their blocks")
        if self.failed_settings.shape[1:] != (len(self.factors),):
            raise ValueError("the failed runs do not match the inputs")

    @property
    def output_names(self) -> list[str]:
        return [split_header(header)[0] for header in self.outputs]

    def measured(self, output: int) -> np.ndarray:
        """The indices of the trials in which this output was measured."""
        return np.flatnonzero(~np.isnan(self.values[:, output]))

    def distinct_settings(self, output: int) -> np.ndarray:
        return np.unique(self.settings[self.measured(output)], axis=0)

    def describe(self, output: int) -> str:
        """The start of a message about the amount of data for this output."""
        rows, settings = len(self.measured(output)), len(self.distinct_settings(output))
        return f"{self.source}, column '{self.outputs[output]}': it has {rows} rows at {settings} distinct settings"

    def settings_of(self, cells: Cells) -> np.ndarray:
        """Find each factor's column in another table, and return its settings, of shape (rows, factors).

        A column with the exact name of an output or of another factor is never used: feed f is not force F.
        """
        reserved, columns = {*self.output_names, *(factor.name for factor in self.factors)}, []
        for factor in self.factors:
            others = reserved - {factor.name}
            free = [header for header in cells.table.columns if split_header(header)[0] not in others]
            if (header := find_column(free, factor.header, factor.name, source=cells.source)) is None:
                needs = listing((needed.header for needed in self.factors), 12)
                raise CutwiseError(f"{cells.source}: the input '{factor.header}' is missing. Give all of: {needs}.")
            columns.append(factor.read(cells, header))
        return np.column_stack(columns)

    def levels(self, factor: int) -> np.ndarray:
        """The values at which to plot a factor: each category, or even steps over its range."""
        tried = self.settings[:, factor]
        return np.unique(tried if self.factors[factor].categories else np.linspace(tried.min(), tried.max(), _STEPS))

    def typical_setting(self) -> np.ndarray:
        """The median of each factor's tried values, or its most frequent category."""
        typical = np.sort(self.settings, axis=0)[len(self.settings) // 2]
        for k in (k for k, factor in enumerate(self.factors) if factor.categories):
            typical[k] = np.bincount(self.settings[:, k].astype(int)).argmax()
        return typical


def read_rows(path: PathLike, *, where: Sequence[str] = (), dialect: Dialect | None = None) -> Cells:
    """Read a table from its file, and keep the rows that meet every condition in `where`."""
    table, rows = select_rows(read_cells(path, dialect or Dialect()), where, source=str(path))
    return Cells(table, str(path), rows)


def parse_trials(
    cells: Cells,
    *,
    inputs: Sequence[str],
    outputs: Sequence[str],
    categorical: Sequence[str] = (),
    block: str | None = None,
    allows_censored: bool = False,
    has_failed: np.ndarray | None = None,
) -> Trials:
    """Parse and check the named columns. `categorical` names the inputs whose numbers are only labels.

    Only a caller that reads `Trials.censoring` may set `allows_censored`. For any other, `>30` is not a number.
    `has_failed` marks the failed runs of a table that has no column `status`.
    """
    source, headers = cells.source, cells.table.columns
    if not (inputs and outputs):
        raise CutwiseError(f"{source}: name its columns with --inputs and --outputs. It has: {listing(headers, 12)}.")
    inputs, outputs = ([require_column(headers, name, source=source) for name in side] for side in (inputs, outputs))
    labels = [require_column(inputs, name, source=f"the inputs of {source}") for name in categorical]
    block = block and require_column(headers, block, source=source)
    if block in (*inputs, *outputs):
        raise CutwiseError(f"{source}: '{block}' is named as the block, and as an input or output. Name it once.")
    names = [split_header(header)[0] for header in (*inputs, *outputs)]
    if twice := sorted({name for name in names if names.count(name) > 1}):
        raise CutwiseError(f"{source}: {listing(twice)} is named twice as an input or output. Name it once.")
    check_limit(len(inputs), _MOST_INPUTS, "inputs", source, "Use fewer inputs.")
    check_limit(len(outputs), _MOST_OUTPUTS, "outputs", source, "Fit them in several models.")
    check_limit(len(cells.rows), _MOST_ROWS, "rows", source, "Average the repeats, or keep fewer rows.")

    status = find_column([name for name in headers if name not in (*inputs, *outputs)], "status", source=source)
    has_failed = np.zeros(len(cells.rows), bool) if has_failed is None else has_failed
    if status:
        has_failed = category_keys(cells.table[status]).eq_missing("failed").to_numpy()
    finished = cells.keep(~has_failed)
    if allows_censored:
        values, censoring = map(np.column_stack, zip(*map(finished.results, outputs), strict=True))
    else:
        values = np.column_stack([finished.numbers(header) for header in outputs])
        censoring = np.zeros(values.shape, np.int64)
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
        censoring=censoring[is_measured],
        failed_rows=tuple(cells.rows[has_failed].tolist()),
        failed_settings=_readable_settings(cells.keep(has_failed), factors),
        unmeasured_rows=tuple(finished.rows[~is_measured].tolist()),
        block=block or None,
        blocks=describe_factor(kept, block, is_categorical=True).read(kept, block).astype(np.int64) if block else None,
        is_simulated=any(_says_simulated(column) for column in cells.table if column.dtype == pl.String),
    )


def _says_simulated(column: pl.Series) -> bool:
    return bool(column.str.contains(r"(?i)^\s*simulated").fill_null(False).all())


def _readable_settings(cells: Cells, factors: Sequence[Factor]) -> np.ndarray:
    """The settings of the rows that have a number or a known category for every factor."""
    settings = np.column_stack([
        factor.category_indices(cells.table[factor.header])
        if factor.categories
        else parse_numbers(cells.table[factor.header])[0].to_numpy()
        for factor in factors
    ]).astype(np.float64)  # fmt: skip
    return settings[(np.abs(settings) <= LARGEST).all(axis=1)]


def stack_repeats(trials: Trials) -> Trials:
    """The output columns as rows of one output, in the first column's unit."""
    units = [split_header(header)[1] for header in trials.outputs]
    if None in (scales := [unit_factor(unit, units[0]) for unit in units]):
        raise CutwiseError(f"{trials.source}: {listing(trials.outputs)} have incompatible units. Omit --as-repeats.")
    trial, column = np.nonzero(~np.isnan(trials.values))
    return replace(
        trials,
        outputs=(join_header("/".join(trials.output_names), units[0]),),
        rows=trials.rows[trial],
        settings=trials.settings[trial],
        values=(trials.values * np.array(scales))[trial, column, None],
        censoring=trials.censoring[trial, column, None],
        blocks=None if trials.blocks is None else trials.blocks[trial],
    )


@dataclass(frozen=True)
class Encoding:
    """Turns settings into the columns that methods take: dimensionless numbers, and 0 or 1 for each category.

    Each array has an entry for each column. A factor that did not vary in training has no column.
    """

    factor_of: np.ndarray
    categories: np.ndarray  # the category that the column marks, or NUMERIC
    scales: np.ndarray  # the divisor of a numeric column

    def __post_init__(self) -> None:
        if not self.factor_of.shape == self.categories.shape == self.scales.shape or self.factor_of.dtype.kind != "i":
            raise ValueError("the arrays of an encoding do not match")

    def __call__(self, settings: np.ndarray) -> np.ndarray:
        values = settings[:, self.factor_of]
        return np.where(self.categories == NUMERIC, dimensionless(values, self.scales), values == self.categories)


def fit_encoding(factors: Sequence[Factor], settings: np.ndarray) -> Encoding:
    scales = scale_of(settings)
    varies = np.ptp(dimensionless(settings, scales), axis=0) > 1e-9
    columns = [
        (k, category)
        for k in np.flatnonzero(varies).tolist()
        for category in (np.unique(settings[:, k]) if factors[k].categories else [NUMERIC])
    ]
    factor_of, categories = np.array(columns, np.int64).reshape(-1, 2).T
    return Encoding(factor_of, categories, scales[factor_of])


def scale_of(values: np.ndarray) -> np.ndarray:
    """Each column's largest magnitude. If no value is positive, it is negative, so that scaling flips the sign."""
    magnitude = np.abs(values).max(axis=0)
    return np.where(magnitude > 0, magnitude * np.where(values.max(axis=0) > 0, 1, -1), 1.0)


def dimensionless(values: np.ndarray, scales: np.ndarray | float) -> np.ndarray:
    """`values / scales`, rounded so that the unit of the values has no effect on the result."""
    fractions, exponents = np.frexp(np.clip(values / scales, -_LARGEST_DIMENSIONLESS, _LARGEST_DIMENSIONLESS))
    return np.ldexp(np.rint(fractions * 2**_BITS), exponents - _BITS)
