"""A table's columns as a model's variables: numbers in some unit, or categories."""

import re

import polars as pl

from cutwise.errors import CutwiseError
from cutwise.io.columns import as_text, parse_numbers
from cutwise.io.typed_numbers import is_number
from cutwise.units import factor, split_header

DITTO_FAULT = "{} is a ditto mark. Write out the value that it stands for."
_DITTO = re.compile(
    r"""[- ]*(["\u201c-\u201e\u3003]+|''|,,|\u2032\u2032|//|-do-|do\.|dto\.?|dit?to\.?|\u540c\u4e0a)[- ]*"""
)
# A stray mark at either end, or a gap that does not part two numbers.
_SLIP = re.compile(r"^[.,;:'`]+(?!\d)|[.,;:`]+$|(?<=[^\W\d])[\s_-]+(?=\w)|(?<=\d)[\s_-]+(?=[^\W\d])")


def holds_numbers(cells: pl.Series) -> bool:
    """A few words among numbers are slips, and so is `1,5`: reading the column will then name the cell."""
    values, is_text = parse_numbers(cells)
    return bool(is_text.sum() <= values.count() or as_text(cells).str.contains(r"^-?\d+,\d+$").any())


def category_keys(cells: pl.Series) -> pl.Series:
    """Equal for the spellings of one category, and null where empty."""
    return as_text(cells).str.normalize("NFKC").str.to_lowercase()


def spelling_fault(cells: pl.Series) -> str | None:
    """Why a column's texts cannot be taken as categories: a ditto mark, or `Alpha.` beside `Alpha`."""
    if cells.dtype != pl.String:
        return None
    texts = as_text(cells).drop_nulls().unique(maintain_order=True)
    firsts: dict[str, tuple[str, str]] = {}
    for text, key in zip(texts, category_keys(texts), strict=True):
        if _DITTO.fullmatch(key):
            return f"column '{cells.name}': {DITTO_FAULT.format(text)}"
        bare = key if is_number(key) else _SLIP.sub("", key)
        if (first := firsts.setdefault(bare, (text, key)))[1] != key:
            return (
                f"column '{cells.name}': '{text}' and '{first[0]}' differ only in punctuation or spaces. "
                "Spell them alike or, if they are two things, give them clearly different names."
            )
    return None


def check_spelling(cells: pl.Series, source: str) -> None:
    if fault := spelling_fault(cells):
        raise CutwiseError(f"{source}, {fault}")


def conversion(header: str, trained_header: str, *, source: str) -> float:
    """What turns a column's values into the unit that a model was trained in."""
    unit, trained_unit = split_header(header)[1], split_header(trained_header)[1]
    scale = factor(unit, trained_unit)
    if scale is None and (unit or "").casefold() != (trained_unit or "").casefold():
        fix = "Convert it." if unit and trained_unit else "Give it the same header."
        raise CutwiseError(f"{source}: column '{header}' is not in the unit of the model's '{trained_header}'. {fix}")
    return scale or 1.0
