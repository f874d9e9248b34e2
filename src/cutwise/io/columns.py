"""A table's columns: finding them by name, reading their cells as numbers or categories, and selecting rows."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from operator import eq, ge, gt, le, lt, ne

import numpy as np
import polars as pl

from cutwise.errors import CutwiseError, listing
from cutwise.units import base_name, is_unit, join_header, split_header, unit_factor

Texts = Sequence[str] | str

FORMULA_START = r"[=+\-@\t\r]"  # a spreadsheet runs a CSV cell that starts with one of these
# What people type for a missing number. Minitab writes `*`, and JMP and SAS write `.`.
EMPTY_WORDS = ("", "-", "--", "---", "*", ".", "\u2013", "\u2014", "na", "n/a", "#n/a", "nan", "-nan", "null")
DITTO_FAULT = "{} is a ditto mark. Write out the value that it stands for."

_SPACES = "[ '\u2019\u00a0\u202f]"  # thousands marks that are never a decimal mark
_SIGN = "[+\u2212-]?"
_UNGROUPED = rf"{_SIGN}(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][+-]?\d+)?"
_SPACED = rf"{_SIGN}\d{{1,3}}(?:{_SPACES}\d{{3}})+(?:[.,]\d+)?"
_DIGITS = rf"{_UNGROUPED}|{_SIGN}\d{{1,3}}(?:[.,]\d{{3}})+(?:[.,]\d+)?|{_SPACED}"
_NUMBER = re.compile(rf"{_DIGITS}|{_SIGN}(?i:nan|inf|infinity|\u221e)")
_WITH_UNIT = rf"^({_DIGITS})\s*([^\d\s.,+-]\S*)$"
_NUMBER_WITH_UNIT = re.compile(_WITH_UNIT)
_OTHER_MARK = {".": ",", ",": "."}
# A number fits a decimal mark if it has that mark, or if it groups its thousands with the other mark.
_FITS_MARK = {
    mark: rf"^[+-]?((\d*|\d{{1,3}}([{other}]\d{{3}})+)[{mark}]\d+([eE][+-]?\d+)?|[1-9]\d{{0,2}}([{other}]\d{{3}})+)$"
    for mark, other in _OTHER_MARK.items()
}
_CLEAR_MAJORITY = 10  # a file's decimal mark must be this many times more frequent than the other mark

_DITTO = re.compile(
    r"""[- ]*(["\u201c-\u201e\u3003]+|''|,,|\u2032\u2032|//|-do-|do\.|dto\.?|dit?to\.?|\u540c\u4e0a)[- ]*"""
)
# Punctuation at either end of a name, or a space, dash or underscore that is not between two digits.
_PUNCTUATION = re.compile(r"^[.,;:'`]+(?!\d)|[.,;:`]+$|(?<=[^\W\d])[\s_-]+(?=\w)|(?<=\d)[\s_-]+(?=[^\W\d])")

_CONDITION = re.compile(r"(.+?)(==|!=|<=|>=|<|>|=)(.*)")
_COMPARISONS = {"==": eq, "=": eq, "!=": ne, "<": lt, "<=": le, ">": gt, ">=": ge}


def as_tuple(texts: Texts) -> tuple[str, ...]:
    return (texts,) if isinstance(texts, str) else tuple(texts)


def find_column(headers: Iterable[str], *names: str, source: str) -> str | None:
    """The header that matches the first of `names` that has a match, or None.

    A name matches with or without its unit. An exact spelling is preferred to one that differs in letter case.
    """
    headers = tuple(headers)
    for wanted in names:
        found = _matching_headers(headers, wanted)
        if wanted in found:
            return wanted
        if len(found) > 1:
            raise CutwiseError(f"{source}: '{wanted}' could be any of {listing(found)}. Rename these columns.")
        if found:
            return found[0]
    return None


@lru_cache(maxsize=256)  # the same is asked of each file of a study, and of each cut of a stream
def _matching_headers(headers: tuple[str, ...], wanted: str) -> tuple[str, ...]:
    """The headers that match a name in the strictest way in which any does."""
    whole = {header: split_header(header) for header in headers}
    stems: dict[str, tuple[str, str | None]] = {
        header: (base_name(header), None) for header, (name, _) in whole.items() if name.endswith((")", "]"))
    }
    # `Excitation` also finds `Excitation (Trigger)`, whose brackets are no unit, if nothing matches better.
    ways = product((whole, stems), (_exact, _folded), (split_header(wanted), (wanted.strip(), None)))
    for parts, spell, (name, unit) in ways:
        found = tuple(
            header
            for header, (its_name, its_unit) in parts.items()
            if spell(its_name) == spell(name) and (unit is None or spell(unit) == spell(its_unit or ""))
        )
        if found:
            return found
    return ()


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
    """The cells as stripped text, null where empty. Whole floats lose their `.0`, so that tool 1.0 is tool 1."""
    if column.dtype.is_integer():
        return column.cast(pl.String)
    text = column.cast(pl.String).str.strip_chars()
    if column.dtype.is_float():
        text = text.str.strip_suffix(".0").replace("NaN", None)
    return text.set(text == "", None)


def parse_numbers(column: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The cells as floats, null where there is no number; and a mask of the cells that hold other text."""
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null, pl.String):
        values = column.cast(pl.Float64, strict=False)
        if values.null_count() == column.null_count():
            return values.fill_nan(None) if math.isnan(values.sum()) else values, _all_false(len(column)).clone()
    text = column.cast(pl.String).str.strip_chars()
    values = text.cast(pl.Float64, strict=False).fill_nan(None)
    return values, values.is_null() & ~text.fill_null("").str.to_lowercase().is_in(EMPTY_WORDS)


@lru_cache(maxsize=4)
def _all_false(length: int) -> pl.Series:
    return pl.Series(np.zeros(length, bool))


def columns_with_words(cells: pl.DataFrame) -> list[int]:
    """The columns of text in which some cell is other than empty or a plain number such as `1234.5`."""
    return [k for k, own in enumerate(cells) if own.cast(pl.Float64, strict=False).null_count() > own.null_count()]


def require_numbers(column: pl.Series, *, source: str, rows: np.ndarray | None = None) -> np.ndarray:
    """The cells as finite floats, NaN where empty. Any other cell is an error, which `rows` gives a row number."""
    values, is_text = parse_numbers(column)
    numbers = values.to_numpy(writable=True)
    if wrong := (is_text.to_numpy() | np.isinf(numbers)).nonzero()[0][:1].tolist():
        row = wrong[0] + 1 if rows is None else rows[wrong[0]]
        raise CutwiseError(
            f"{source}, data row {row}, column '{column.name}': '{str(column[wrong[0]])[:40]}' is not a number. "
            "Correct the cell, or leave it empty."
        )
    return numbers


def is_number(cell: str) -> bool:
    """Whether a cell is a number, with any decimal and thousands marks."""
    return _NUMBER.fullmatch(cell) is not None


def are_numbers(cells: Iterable[str]) -> Iterator[bool]:
    """`is_number` for each cell."""
    return map(bool, map(_NUMBER.fullmatch, cells))


def has_number_first(cell: str) -> bool:
    """Whether a cell is a number, with or without a unit after it."""
    return is_number(cell) or ((match := _NUMBER_WITH_UNIT.fullmatch(cell[:60])) is not None and is_unit(match[2]))


def decimal_number(cell: str) -> float | None:
    """The value of a number that has either decimal mark and no thousands marks, or None for any other text."""
    return float(cell.replace("\u2212", "-").replace(",", ".")) if re.fullmatch(_UNGROUPED, cell, re.ASCII) else None


def parse_number(text: str) -> float | None:
    """The value of a single number, by the rules of `NumberStyle`. None for other text and for an ambiguous `1,234`."""
    cell = text.strip().replace("\u2212", "-")
    return None if "," in cell and re.match(_FITS_MARK["."], cell) else decimal_number(cell)


@dataclass
class NumberStyle:
    """A file's decimal mark, which is detected from its cells as they are read."""

    separator: str  # of the file's cells, or "" for a workbook
    given: str | None  # the mark from --decimal, for a file that does not show its own
    mark: str | None = None  # the detected mark

    def normalize(
        self, cells: pl.DataFrame, locate: Callable[[int], str], worded: list[int] | None = None
    ) -> pl.DataFrame:
        """Rewrite the numbers in text cells with a decimal point and no thousands marks.

        `locate` names a row. `worded` has the `columns_with_words`, if they are known already.
        """
        worded = columns_with_words(cells) if worded is None else worded
        has_marks = any(cells.to_series(k).str.contains(rf"^({_DIGITS})$").any() for k in worded)
        if not has_marks and self.separator != ";" and "," not in (self.mark, self.given):
            return cells
        cell = pl.first()
        unspaced = pl.when(cell.str.contains(f"^{_SPACED}$")).then(cell.str.replace_all(_SPACES, "")).otherwise(cell)
        stacked = pl.concat(cells.get_columns()).to_frame()
        texts = stacked.select(unspaced.str.replace("^\u2212([0-9])", "-$1")).to_series()
        fits = {mark: texts.str.contains(pattern).fill_null(False) for mark, pattern in _FITS_MARK.items()}
        is_ambiguous = fits["."] & fits[","]
        votes = {mark: int((fits[mark] & ~is_ambiguous).sum()) for mark in fits}
        if (mark := self._choose_mark(texts.filter(is_ambiguous), votes)) is None:
            index = is_ambiguous.arg_true()[0]
            raise CutwiseError(
                f"{locate(index % cells.height)}: '{texts[index]}' may have a decimal mark or a thousands mark, and "
                "the rest of the file does not show which. Give --decimal comma or --decimal point."
            )
        has_comma = fits[","] & (~is_ambiguous | (mark == ","))
        texts = texts.str.replace_all(".", "", literal=True).str.replace(",", ".").zip_with(has_comma, texts)
        texts = texts.str.replace_all(",", "").zip_with(fits["."] & ~has_comma, texts)
        return pl.DataFrame({name: texts.slice(k * cells.height, cells.height) for k, name in enumerate(cells.columns)})

    def _choose_mark(self, ambiguous: pl.Series, votes: dict[str, int]) -> str | None:
        """The decimal mark for ambiguous cells such as `1,234`. `votes` counts the cells that fit only one mark."""
        with_point = int(ambiguous.str.contains(".", literal=True).sum())
        is_point_likely = with_point == len(ambiguous) and self.separator != ";" and not votes[","]
        if self.separator == "," and votes[","]:
            votes["."] += with_point
        for mark, other in _OTHER_MARK.items():
            if self.mark is None and votes[mark] > _CLEAR_MAJORITY * votes[other]:
                self.mark = mark
        return self.mark or self.given or ("." if is_point_likely or ambiguous.is_empty() else None)


def with_units_in_headers(
    cells: pl.DataFrame, headers: list[str], worded: list[int]
) -> tuple[pl.DataFrame, list[str], dict[str, pl.Series]]:
    """Move the unit of cells such as `2.5 min` to their header. `worded` has the `columns_with_words`.

    Returns the cells, the headers and, by column where needed, the factors that convert its cells to the header's unit.
    """
    headers, factors = list(headers), {}
    for k in [k for k in worded if cells.to_series(k).str.contains(_WITH_UNIT).any()]:
        column, (name, unit) = cells.to_series(k), split_header(headers[k])
        bare, units = column.str.replace(_WITH_UNIT, "$1"), column.str.extract(_WITH_UNIT, 2)
        spellings = units.drop_nulls().unique(maintain_order=True).to_list()
        has_words = (parse_numbers(bare)[1] & ~bare.str.contains(rf"^({_DIGITS})$")).any()
        # Without a unit in the header, `1A` and `2A` are names.
        is_quantity = unit or (is_unit(spellings[0]) and column.str.contains(r"[\s.,%]").any())
        sizes = {spelling: unit_factor(spelling, unit or spellings[0]) for spelling in spellings}
        if is_quantity and not has_words and None not in sizes.values():
            cells, headers[k] = cells.with_columns(bare), headers[k] if unit else join_header(name, spellings[0])
            if set(sizes.values()) != {1.0}:
                factors[column.name] = units.replace_strict(sizes, default=1.0, return_dtype=pl.Float64)
    return cells, headers, factors


def holds_numbers(cells: pl.Series) -> bool:
    """Whether a column is meant to be numeric. A few words or a `1,5` in it are taken as typing errors."""
    values, is_text = parse_numbers(cells)
    return bool(is_text.sum() <= values.count() or as_text(cells).str.contains(r"^-?\d+,\d+$").any())


def category_keys(cells: pl.Series) -> pl.Series:
    """A key for each cell that is the same for all spellings of a category, and null where the cell is empty."""
    return as_text(cells).str.normalize("NFKC").str.to_lowercase()


def spelling_problem(cells: pl.Series) -> str | None:
    """Why a column cannot be used as categories (a ditto mark, or `Alpha.` next to `Alpha`), or None if it can."""
    if cells.dtype != pl.String:
        return None
    texts = as_text(cells).drop_nulls().unique(maintain_order=True)
    first_spellings: dict[str, tuple[str, str]] = {}
    for text, key in zip(texts, category_keys(texts), strict=True):
        if _DITTO.fullmatch(key):
            return f"column '{cells.name}': {DITTO_FAULT.format(text)}"
        bare = key if is_number(key) else _PUNCTUATION.sub("", key)
        if (first := first_spellings.setdefault(bare, (text, key)))[1] != key:
            return (
                f"column '{cells.name}': '{text}' and '{first[0]}' differ only in punctuation or spaces. "
                "If they mean the same, spell them the same. If not, give them clearly different names."
            )
    return None


def check_spelling(cells: pl.Series, source: str) -> None:
    if fault := spelling_problem(cells):
        raise CutwiseError(f"{source}, {fault}")


def factor_to_trained_unit(header: str, trained_header: str, *, source: str) -> float:
    """The factor that converts a column's values to the unit that a model was trained in."""
    unit, trained_unit = split_header(header)[1], split_header(trained_header)[1]
    scale = unit_factor(unit, trained_unit)
    if scale is None and (unit or "").casefold() != (trained_unit or "").casefold():
        fix = "Convert it." if unit and trained_unit else "Give it the same header."
        raise CutwiseError(f"{source}: column '{header}' is not in the unit of the model's '{trained_header}'. {fix}")
    return scale or 1.0


def select_rows(table: pl.DataFrame, where: Sequence[str] | str, *, source: str) -> tuple[pl.DataFrame, np.ndarray]:
    """The rows that are not empty and meet every condition in `where`, and their row numbers from 1."""
    keep = np.zeros(table.height, bool)
    for column in table:
        keep |= (as_text(column).fill_null("-") != "-").to_numpy()  # a row of dashes says "no units"
        if keep.all():
            break
    if not keep.any():
        raise CutwiseError(f"{source}: there are no rows under the header. Check that the file is complete.")
    for condition in as_tuple(where):
        keep &= _meets(table, condition, source).fill_null(False).to_numpy()
        if not keep.any():
            raise CutwiseError(f"{source}: no row meets '{condition}'. Check the value's spelling.")
    return table if keep.all() else table.filter(keep), np.flatnonzero(keep) + 1


def _meets(table: pl.DataFrame, condition: str, source: str) -> pl.Series:
    match = _CONDITION.fullmatch(condition)
    if match is None:
        raise CutwiseError(f'--where \'{condition}\' has no comparison. Write it like "Status==ok" or "cut<=20".')
    column = table[require_column(table.columns, match[1].strip(), source=source)]
    compare, value = _COMPARISONS[match[2]], match[3].strip().strip("'\"")
    (values, is_text), wanted = parse_numbers(column), parse_numbers(pl.Series([value]))[0][0]
    if wanted is not None and not is_text.any():
        return pl.Series([compare is ne] * len(values)).zip_with(values.is_null(), compare(values, wanted))
    if compare not in (eq, ne):
        raise CutwiseError(f"{source}: '{condition}' compares text, which has no order. Use == or != for text.")
    check_spelling(column, source)
    return compare(as_text(column).fill_null("").str.to_lowercase(), value.lower())
