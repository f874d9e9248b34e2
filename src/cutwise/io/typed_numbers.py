"""Numbers as people type them: either decimal mark, thousands marks, a unit in the cell."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from cutwise.errors import CutwiseError
from cutwise.io.columns import parse_numbers
from cutwise.units import factor, is_unit, join_header, split_header

_SPACES = "[ '\u2019\u00a0\u202f]"
_SIGN = "[+\u2212-]?"
_SPACED = rf"{_SIGN}\d{{1,3}}(?:{_SPACES}\d{{3}})+(?:[.,]\d+)?"
_DIGITS = rf"{_SIGN}(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][+-]?\d+)?|{_SIGN}\d{{1,3}}(?:[.,]\d{{3}})+(?:[.,]\d+)?|{_SPACED}"
_NUMBER = re.compile(rf"{_DIGITS}|{_SIGN}(?i:nan|inf|infinity|\u221e)")
_WITH_UNIT = rf"^({_DIGITS})\s*([^\d\s.,+-]\S*)$"
_CLEAR_MAJORITY = 10  # cells with one mark for each with the other, which is then a slip


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def _has_decimal(cell: pl.Expr, mark: str) -> pl.Expr:
    return cell.str.contains(rf"^[+-]?(\d*|\d{{1,3}}([{_other(mark)}]\d{{3}})+)[{mark}]\d+([eE][+-]?\d+)?$")


def _has_thousands(cell: pl.Expr, mark: str) -> pl.Expr:
    return cell.str.contains(rf"^[+-]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+$")


def _other(mark: str) -> str:
    return "," if mark == "." else "."


@dataclass
class NumberStyle:
    """One file's way of writing numbers, learned from its cells as they are read."""

    separator: str
    given: str | None  # the user's word, for a file that does not settle it
    mark: str | None = None

    def plain(self, cells: pl.DataFrame, place: Callable[[int], str]) -> pl.DataFrame:
        """The text cells, with each number rewritten with a point and no thousands marks."""
        unread = cells.select(pl.all().cast(pl.Float64, strict=False).null_count() > pl.all().null_count())
        odd = [name for name in cells.columns if unread[name][0] and cells[name].str.contains(rf"^({_DIGITS})$").any()]
        if not odd and self.separator != ";" and "," not in (self.mark, self.given):
            return cells
        cell = pl.first()
        tidy = pl.when(cell.str.contains(f"^{_SPACED}$")).then(cell.str.replace_all(_SPACES, "")).otherwise(cell)
        column = pl.concat(cells.get_columns()).to_frame().select(tidy.str.replace("^\u2212([0-9])", "-$1"))
        column = column.with_columns(
            **{
                f"{mark}{kind.__name__}": kind(cell, mark).fill_null(False)
                for mark in ".,"
                for kind in (_has_decimal, _has_thousands)
            }
        )
        # A cell fits a decimal mark if it has that one, or groups its thousands with the other.
        fits = {mark: column[f"{mark}_has_decimal"] | column[f"{_other(mark)}_has_thousands"] for mark in ".,"}
        texts, is_open = column.to_series(), fits["."] & fits[","]
        mark = self._settle(texts.filter(is_open), {mark: int((fits[mark] & ~is_open).sum()) for mark in ".,"})
        if mark is None:
            index = is_open.arg_true()[0]
            raise CutwiseError(
                f"{place(index % cells.height)}: '{texts[index]}' may have a decimal mark or a thousands mark, and the "
                "rest of the file does not settle it. Give --decimal comma or --decimal point."
            )
        has_comma = fits[","] & (~is_open | (mark == ","))
        texts = texts.str.replace_all(".", "", literal=True).str.replace(",", ".").zip_with(has_comma, texts)
        texts = texts.str.replace_all(",", "").zip_with(fits["."] & ~has_comma, texts)
        return pl.DataFrame({name: texts.slice(k * cells.height, cells.height) for k, name in enumerate(cells.columns)})

    def _settle(self, open_cells: pl.Series, votes: dict[str, int]) -> str | None:
        """The mark by which to read cells such as `1,234`."""
        with_point = int(open_cells.str.contains(".", literal=True).sum())
        is_usual = with_point == len(open_cells) and self.separator != ";" and not votes[","]
        if self.separator == "," and votes[","]:
            votes["."] += with_point
        for mark in ".,":
            if self.mark is None and votes[mark] > _CLEAR_MAJORITY * votes[_other(mark)]:
                self.mark = mark
        return self.mark or self.given or ("." if is_usual or open_cells.is_empty() else None)


def with_units_in_headers(
    cells: pl.DataFrame, headers: list[str]
) -> tuple[pl.DataFrame, list[str], dict[str, pl.Series]]:
    """Cells such as `2.5 min` lose their unit to the header. Also gives, where needed, each cell's factor into it."""
    headers, factors = list(headers), {}
    for k in np.flatnonzero(cells.select(pl.all().str.contains(_WITH_UNIT).any()).row(0)).tolist():
        column, (name, unit) = cells.to_series(k), split_header(headers[k])
        bare, units = column.str.replace(_WITH_UNIT, "$1"), column.str.extract(_WITH_UNIT, 2)
        spellings = units.drop_nulls().unique(maintain_order=True).to_list()
        is_wordy = (parse_numbers(bare)[1] & ~bare.str.contains(rf"^({_DIGITS})$")).any()
        # Without a unit in the header, `1A` and `2A` are names.
        is_measure = unit or (is_unit(spellings[0]) and column.str.contains(r"[\s.,%]").any())
        sizes = {spelling: factor(spelling, unit or spellings[0]) for spelling in spellings}
        if is_measure and not is_wordy and None not in sizes.values():
            cells, headers[k] = cells.with_columns(bare), headers[k] if unit else join_header(name, spellings[0])
            if set(sizes.values()) != {1.0}:
                factors[column.name] = units.replace_strict(sizes, default=1.0, return_dtype=pl.Float64)
    return cells, headers, factors


def has_number_first(cell: str) -> bool:
    """Whether a cell is a number, with or without a unit after it."""
    return is_number(cell) or ((match := re.fullmatch(_WITH_UNIT, cell[:60])) is not None and is_unit(match[2]))


def typed_number(text: str) -> float | None:
    """A number that stands alone, with either decimal mark. None for anything else, and for `1,234`."""
    plain = text.strip().replace("\u2212", "-")
    if not re.fullmatch(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?", plain, re.ASCII):
        return None
    return None if re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", plain) else float(plain.replace(",", "."))
