"""A table's columns as a model's variables: numbers in some unit, or categories."""

import polars as pl

from cutwise.errors import CutwiseError
from cutwise.io.columns import as_text, parse_numbers
from cutwise.units import factor, split_header


def holds_numbers(cells: pl.Series) -> bool:
    """A few words among numbers are slips, and so is `1,5`: reading the column will then name the cell."""
    values, is_text = parse_numbers(cells)
    return bool(is_text.sum() <= values.count() or as_text(cells).str.contains(r"^-?\d+,\d+$").any())


def category_keys(cells: pl.Series) -> pl.Series:
    """Equal for the spellings of one category, and null where empty."""
    return as_text(cells).str.normalize("NFKC").str.to_lowercase()


def conversion(header: str, trained_header: str, *, source: str) -> float:
    """What turns a column's values into the unit that a model was trained in."""
    unit, trained_unit = split_header(header)[1], split_header(trained_header)[1]
    scale = factor(unit, trained_unit)
    if scale is None and (unit or "").casefold() != (trained_unit or "").casefold():
        fix = "Convert it." if unit and trained_unit else "Give it the same header."
        raise CutwiseError(f"{source}: column '{header}' is not in the unit of the model's '{trained_header}'. {fix}")
    return scale or 1.0
