"""Delimited text such as CSV: decoding a file, detecting its layout, and splitting its lines into cells.

This includes the design-point tables of ANSYS Workbench, which keep their names and units in comments.
"""

import csv
import io
import re
from bisect import bisect_left
from codecs import BOM_UTF8
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, dropwhile, islice, pairwise
from typing import IO, AnyStr

import numpy as np
import polars as pl

from cutwise.errors import CutwiseError, warn
from cutwise.io import limits
from cutwise.io.columns import DITTO_FAULT, FORMULA_START, are_numbers
from cutwise.io.header import COMMENT, RULE, SAMPLE_ROWS, Header, Row, find_header
from cutwise.io.paths import PathLike, open_input
from cutwise.io.timebase import TIME_OF_DAY

CHUNK_BYTES = 2**23
_SHORT_BYTES, _HEAD_LINES = 2**20, 2500
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # the strictest is first, because nearly any bytes are valid in the last
_NOT_ASCII = bytes(range(128, 256))

SPACES = " "
_SEPARATORS = ("\t", ";", "|", ",", SPACES)  # the first wins a tie, since it is the least likely inside a cell
_SAMPLE_CHARACTERS, _FEWEST_DATA_LINES = 2**15, 24
_ALL_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
# A serial monitor starts each line with a time stamp, as in `08:00:00.020 -> 2.4,0.8`. A UTC offset is not a sample.
_STAMP = re.compile(
    rf"^\[?(?P<stamp>(?:[\d./-]{{6,10}}[ T])?{TIME_OF_DAY})"
    r"(?:\] +| *-?> *|: +|(?P<bare> +)(?![+-][01]\d:?[03]0\b)(?=[+-]?\d))",
    re.MULTILINE,
)
_NOT_DATA_START = r"^[-#%=_*~`]\D|^([#%]|EOF)$"
_TOTALS = re.compile(r"(?i)(grand )?(totals?|sum|summe|gesamt|mean|average|avg|mittelwert|std\.? ?dev\.?)\s*:?")
_MOST_TOTALS = 1000  # rows, with the empty ones among them
_PARAMETER = re.compile(r"(P\d+) - (.+)")
_PARAMETER_LIST = re.compile(r'# ?([,;\t])"?P\d+ - ')


class TextFile:
    """A text file: its first lines in `head`, and all its lines in chunks of bounded size."""

    _content: bytes | None = None  # of a short file, which is read only once

    def __init__(self, path: PathLike, encoding: str | None, *, head_bytes: int = 2**18) -> None:
        self.path = path
        with open_input(path) as file:
            start = file.read(max(head_bytes, _SHORT_BYTES) + 1)
        self._content = start if len(start) <= _SHORT_BYTES else None
        head, is_whole = start[:head_bytes], len(start) <= head_bytes
        head = head if is_whole else head.rstrip(_NOT_ASCII)  # the head may end inside a character
        self._encoding = encoding or detect_encoding(head, path)
        text = head.decode(self._encoding, "replace").removeprefix("\ufeff")
        if text[:1000].count("\0") > 50:
            raise _not_text(path)
        # polars parses UTF-8 with LF or CRLF as it is. Decoding it first would make reading a fifth slower.
        self._is_plain = self._encoding == "utf_8" and ("\r" not in text or text.count("\r") <= text.count("\r\n") + 1)
        self.head = _without_crlf(text[: 2**22]).replace("\r", "\n").split("\n", _HEAD_LINES)[:_HEAD_LINES]
        if len(text) > limits.LINE_BYTES:
            limits.check_limit(max(map(len, self.head)), limits.LINE_BYTES, "characters in a line", path)
        if not is_whole and len(self.head) > 1:
            self.head.pop()

    @property
    def is_short(self) -> bool:
        return self._content is not None

    def text(self, skip: int = 0) -> str:
        """The whole text after the first `skip` lines."""
        return self.decode(b"".join(self.chunks(skip)))

    def chunks(self, skip: int) -> Iterator[bytes]:
        """The text after the first `skip` lines, as UTF-8. Every chunk but the last ends at the end of a line."""
        with open_input(self.path) if self._content is None else io.BytesIO(self._content) as file:
            if self._is_plain:
                file.seek(len(BOM_UTF8) if file.read(len(BOM_UTF8)) == BOM_UTF8 else 0)
                yield from self._chunks(file, skip)
                return
            try:
                with io.TextIOWrapper(file, self._encoding) as text:
                    yield from (chunk.removeprefix("\ufeff").encode() for chunk in self._chunks(text, skip))
            except UnicodeError:
                raise _not_text(self.path) from None

    def decode(self, chunk: bytes) -> str:
        try:
            return _without_crlf(chunk.decode()).replace("\0", "")
        except UnicodeError:
            raise _not_text(self.path) from None

    def _chunks(self, file: IO[AnyStr], skip: int) -> Iterator[AnyStr]:
        list(islice(file, skip))
        while chunk := file.read(CHUNK_BYTES):
            rest = file.readline(limits.LINE_BYTES + 1)
            limits.check_limit(len(rest), limits.LINE_BYTES, "characters in a line", self.path)
            yield chunk + rest


def _without_crlf(text: str) -> str:
    return text.replace("\r\n", "\n") if "\r" in text else text  # one character is found far faster than two


def detect_encoding(head: bytes, source: object) -> str:
    """Detect which of the supported encodings the bytes are in."""
    if head.isascii():
        return _ENCODINGS[0]
    from charset_normalizer import from_bytes

    fitting = [match.encoding for match in from_bytes(head, cp_isolation=_ENCODINGS, threshold=1.0)]
    if not fitting:
        raise _not_text(source)
    return min(fitting, key=_ENCODINGS.index)


def _not_text(source: object) -> CutwiseError:
    return CutwiseError(
        f"{source}: it is neither a known format nor text in one encoding (UTF-8, UTF-16 or Windows-1252). "
        "Export it as CSV, or name its encoding with --encoding."
    )


@dataclass(frozen=True)
class TextLayout:
    """How a text file is laid out: its separator, its header and where its data starts."""

    separator: str
    header: Header
    first_line: int  # the index of the first line of data
    block_labels: frozenset[str] = frozenset()  # first cells of the lines that start a new block
    has_quotes: bool = True
    has_stamps: bool = False  # each line starts with a time stamp that has no separator after it

    def separate_stamps(self, text: str) -> str:
        """Put a separator after the time stamp at the start of each line, if the file has such stamps."""
        return _separate_stamps(text, self.separator) if self.has_stamps else text


def _separate_stamps(text: str, separator: str) -> str:
    return _STAMP.sub(lambda match: match["stamp"].replace(",", ".").replace(" ", "_") + separator, text)


def _split_lines(lines: Iterable[str], separator: str, *, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    """Each row's stripped cells, with the number of the line on which the row ends."""
    if separator == SPACES:
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader((line + "\n" for line in lines), delimiter=separator, skipinitialspace=True, strict=strict)
    return ((reader.line_num, list(map(str.strip, cells))) for cells in reader)


def find_layout(file: TextFile) -> TextLayout:
    """Detect the separator and the header from a file's first lines."""
    sizes = list(accumulate(map(len, file.head[:SAMPLE_ROWS])))
    count = max(SAMPLE_ROWS // 4, bisect_left(sizes, _SAMPLE_CHARACTERS))
    lines = _shorten_sample("\n".join(file.head[:count]).replace("\0", ""))
    stamps = list(filter(None, map(_STAMP.match, lines)))
    has_stamps = 2 * len(stamps) > len(lines)
    try:
        if stated := re.fullmatch(r'"?sep=(.)"?[,;\t]*', lines[0], re.IGNORECASE):
            separator, lines[0] = stated[1], ""
        else:
            separator = _find_separator([_STAMP.sub("", line) for line in lines] if has_stamps else lines)
        if has_stamps := has_stamps and not (separator == SPACES and any(match["bare"] for match in stamps)):
            lines = [_separate_stamps(line, separator) for line in lines]
        numbered = list(_split_lines(_quote_underlined(lines) if separator == SPACES else lines, separator))
    except csv.Error as failure:
        raise CutwiseError(f"{file.path}: cannot be read as a table ({failure}). Check its quotes.") from None
    header = find_header([row for _, row in numbered], file.path, is_spaced=separator == SPACES)
    labels = frozenset(row[0] for row in header.above if row and row[0].endswith(":"))
    first_line = numbered[header.first_row - 1][0] if header.first_row else 0
    return TextLayout(separator, header, first_line, labels, has_stamps=has_stamps)


def _quote_underlined(lines: list[str]) -> list[str]:
    """Put each name in quotes if it has an underline of its own, since it may then contain spaces."""
    for k, (above, line) in enumerate(pairwise(lines)):
        if re.fullmatch(r" *[-=]{2,}( +[-=]+)+ *", line) and '"' not in above:
            starts = [match.start() for match in re.finditer(r"\S+", line)]
            names = [above[start:end].strip() for start, end in pairwise([0, *starts[1:], None])]
            if all(names) and " ".join(names).split() == above.split():
                return [*lines[:k], " ".join(f'"{name}"' for name in names), *lines[k + 1 :]]
    return lines


def _shorten_sample(text: str) -> list[str]:
    """To save time, keep only as many final lines of the same shape as clearly outnumber the lines above them."""
    codes = np.frombuffer(text.rstrip("\n").encode(errors="replace").translate(_ALL_ZEROS, b"+-."), np.uint8)
    is_repeat = np.zeros(len(codes), bool)
    is_repeat[1:] = (codes[1:] == ord("0")) & (codes[:-1] == ord("0"))
    shapes = codes[~is_repeat].tobytes().split(b"\n")  # in which each number is one 0
    start = len(list(dropwhile(shapes[-1].__eq__, reversed(shapes))))
    count = 4 * start + _FEWEST_DATA_LINES
    return text.split("\n", count)[:count]


def _find_separator(lines: list[str]) -> str:
    """The separator that gives the most numbers in rows of equal length."""
    filled = [line.strip() for line in lines if line.strip()]
    is_decimal = (re.fullmatch(r"[+-]?\d+(,\d+)?([eE][+-]?\d+)?", line) for line in filled)
    if filled and "," not in filled[0] and not next(is_decimal) and all(is_decimal):
        return ";"  # one column, perhaps with decimal commas
    text = "\n".join(filled)
    scores = {own: _score(row for _, row in _split_lines(lines, own)) for own in _SEPARATORS if own in text}
    rivals = [scores[other] for other in "\t;" if other in scores and SPACES in scores]
    if any(count >= spaced > 0 for rival in rivals for count, spaced in zip(rival, scores[SPACES], strict=True)):
        del scores[SPACES]
    best = max(scores, key=scores.__getitem__, default=",")
    # A character that occurs only in a title is not the separator.
    return best if scores and scores[best][1] > (len(filled) > 2) and (best != SPACES or scores[best][0]) else ","


def _score(rows: Iterable[Row]) -> tuple[int, int]:
    """The count of numbers and the count of rows, for the row length that has the most numbers."""
    numbers: dict[int, int] = defaultdict(int)
    heights: dict[int, int] = defaultdict(int)
    for row in rows:
        if len(row) > 1:
            numbers[len(row)] += sum(are_numbers(row))
            heights[len(row)] += 1
    return max(((numbers[width], heights[width]) for width in heights), default=(0, 0))


def split_cells(
    text: str, layout: TextLayout, first_line: int, source: object, *, keeps_repeats: bool = False
) -> tuple[pl.DataFrame, np.ndarray]:
    """Split text into stripped cells, null where empty, in columns named "0", "1", ... Also returns each row's line.

    Comments and underlines are left out. So are repeated headers, unless `keeps_repeats` is set and they fit the width.
    """
    texts, width, separator = text.removesuffix("\n").split("\n"), layout.header.width, layout.separator
    if layout.has_quotes and '"' in text:
        split, lines = _split_quoted(texts, separator, first_line, source)
    else:
        whole = pl.Series("row", texts).str
        split = whole.extract_all(r"[^ \t]+") if separator == SPACES else whole.split(separator)
        lines = first_line + 1 + np.arange(len(texts))

    # All cells are handled as one column, because a call to polars takes as long as a thousand cells.
    counts = split.list.len().to_numpy().astype(np.int64)
    cells = split.explode(empty_as_null=False).str.strip_chars().append(pl.Series([""])).rechunk()
    starts, absent, is_empty = np.cumsum(counts) - counts, len(cells) - 1, (cells == "").to_numpy()
    firsts = np.where(counts, starts, absent)
    # In a table of one column, a blank line is an empty cell.
    keep = ~((counts <= 1) & is_empty[firsts] & (width > 1))
    keep[_other_than_data(split, _taken(cells, firsts), layout, keeps_repeats=keeps_repeats)] = False
    if len(long := np.flatnonzero(keep & (counts > width))):
        filled = np.cumsum(~is_empty)
        has_extra = filled[starts[long] + counts[long] - 1] > filled[starts[long] + width - 1]
        _refuse_extra_cells(lines[long[has_extra]], layout, source)
    if "'" in text:
        cells = cells.str.replace(f"^'({FORMULA_START})", "$1")
    columns, height = np.arange(width)[:, None], int(keep.sum())
    places = np.where(columns < counts[keep], starts[keep] + columns, absent).ravel()
    cells = _taken(cells, places).scatter(np.flatnonzero(is_empty[places]), None)
    return pl.DataFrame([cells.slice(k * height, height).alias(str(k)) for k in range(width)]), lines[keep]


def _taken(cells: pl.Series, places: np.ndarray) -> pl.Series:
    return cells[pl.Series(places.astype(np.uint32))]  # polars converts any other kind of index, slowly


def _other_than_data(rows: pl.Series, first: pl.Series, layout: TextLayout, *, keeps_repeats: bool) -> np.ndarray:
    """The indices of the comments, underlines and repeated headers among `rows`, whose first cells are `first`."""
    above, labels = [cells for cells in layout.header.above if any(cells)], list(layout.block_labels)
    # A cheap test of the first cell selects the few rows that need the full test below.
    is_candidate = first.is_in([*labels, *(cells[0] for cells in above)]) | first.str.contains(_NOT_DATA_START)
    candidates = np.flatnonzero(is_candidate.to_numpy())
    if not len(candidates):
        return candidates
    row, start, repeats = pl.col("row"), pl.col("first"), [" ".join(filter(None, cells)) for cells in above]
    joined = row.list.eval(pl.element().str.strip_chars().replace("", None)).list.join(" ")
    is_dropped = pl.DataFrame({"row": rows[candidates], "first": first[candidates]}).select(
        start.is_in(labels)
        | joined.is_in(repeats) & (row.list.len() > layout.header.width * keeps_repeats)
        | joined.str.contains(RULE) & ~joined.str.contains(r"^([-*] )+[-*]$")
        | start.str.contains(COMMENT)
        | (row.list.len() == 1) & start.str.contains("^#[^N]|^EOF$")
    )
    return candidates[is_dropped.to_series().to_numpy()]


def _refuse_extra_cells(lines: np.ndarray, layout: TextLayout, source: object) -> None:
    """`lines` are those that have something beyond the header's last column."""
    if len(lines):
        fix = (
            "If the comma is both separator and decimal mark, export the file with semicolons or with points."
            if layout.separator == ","
            else "Give every column a name."
        )
        width = layout.header.width
        raise CutwiseError(f"{source}, line {lines[0]}: it has more cells than the header's {width}. {fix}")


def _split_quoted(lines: list[str], separator: str, first_line: int, source: object) -> tuple[pl.Series, np.ndarray]:
    """A list of cells for each row, and the row's line number from 1. A quoted cell may span several lines."""

    def has_ditto(k: int) -> bool:
        return '"' in map(str.strip, lines[k].split(separator))

    ends, rows = [0], []
    try:
        for end, cells in _split_lines(lines, separator, strict=True):
            if end > ends[-1] + 1 and has_ditto(ends[-1]) and has_ditto(end - 1):
                raise csv.Error  # the reader has joined all lines between two ditto marks into one cell
            ends.append(end)
            rows.append(cells)
    except csv.Error:
        unclosed = "a quoted cell has no closing quote. Correct the cell."
        cause = DITTO_FAULT.format('"') if has_ditto(ends[-1]) else unclosed
        raise CutwiseError(f"{source}, line {first_line + ends[-1] + 1}: {cause}") from None
    return pl.Series("row", rows, pl.List(pl.String)), first_line + 1 + np.array(ends[:-1])


def without_totals(cells: pl.DataFrame, source: object) -> pl.DataFrame:
    """Drop the rows of totals and means at the end of a table, with a warning."""
    first_total = None
    for k in reversed(range(cells.height)[-_MOST_TOTALS:]):
        label = next((cell for cell in cells.row(k) if cell is not None), None)
        if label is None:
            continue
        if _TOTALS.fullmatch(label):
            first_total = label
        elif first_total:
            warn(f"{source}: the last rows, starting at '{first_total}', are totals or means and are left out.")
            return cells[: k + 1]
        else:
            break
    return cells


def ansys_separator(head: list[str]) -> str | None:
    """The separator of an ANSYS Workbench table, or None if the file is not one."""
    return next((match[1] for line in head[:40] if (match := _PARAMETER_LIST.match(line))), None)


def read_design_points(text: str, separator: str, source: object) -> tuple[pl.DataFrame, list[str]]:
    """The text cells and headers of the design points that ANSYS has not invalidated."""
    names: dict[str, str] = {}
    columns: list[str] = []
    rows: list[dict[str, str | None]] = []
    invalidated = 0
    for line, cells in _split_lines(text.split("\n"), separator):
        if not any(cells):
            continue
        if cells[0].startswith("#"):
            names |= {match[1]: match[2] for cell in cells if (match := _PARAMETER.fullmatch(cell))}
            if "invalidated" in cells[0]:
                invalidated, rows = invalidated + len(rows), []
        elif any(cell in names for cell in cells):
            columns = [names.get(cell, cell) for cell in cells if cell]
            # Two parameters may have the same name. Their numbers then keep them apart.
            columns = [f"{cells[k]} - {name}" if columns.count(name) > 1 else name for k, name in enumerate(columns)]
        elif any(cells[len(columns) :]):
            raise CutwiseError(f"{source}, line {line}: it has more cells than its header. Export the table again.")
        else:
            rows.append({column: cell or None for column, cell in zip(columns, cells, strict=False)})
    if invalidated:
        warn(f"{source}: {invalidated} rows are left out, because ANSYS says that a later change invalidated them.")
    headers = list(dict.fromkeys([*columns, *(column for row in rows for column in row)]))
    return pl.DataFrame(rows, schema=dict.fromkeys(headers, pl.String)), headers
