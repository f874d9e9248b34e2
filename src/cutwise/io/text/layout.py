"""How a text file is laid out: its separator, its header, and where its data begins."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate

from cutwise.errors import CutwiseError
from cutwise.io.clocks import TIME_OF_DAY
from cutwise.io.header import SAMPLE_ROWS, Header, find_header
from cutwise.io.notes import Row
from cutwise.io.text.file import TextFile
from cutwise.io.typed_numbers import is_number

SPACES = " "
_SEPARATORS = ("\t", ";", "|", ",", SPACES)  # on a tie, the one least likely to stand inside a cell
_SAMPLE_CHARACTERS, _FEWEST_ALIKE = 2**15, 24
_WITHOUT_NUMBERS = str.maketrans("123456789", "0" * 9, "+-.")
# A serial monitor starts each line with its own time, as in `08:00:00.020 -> 2.4,0.8`. An offset from UTC is no number.
_STAMP = re.compile(
    rf"^\[?(?P<stamp>(?:[\d./-]{{6,10}}[ T])?{TIME_OF_DAY})"
    r"(?:\] +| *-?> *|: +|(?P<bare> +)(?![+-][01]\d:?[03]0\b)(?=[+-]?\d))",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Layout:
    separator: str
    header: Header
    first_line: int  # of the data, from 0
    labels: frozenset[str] = field(default_factory=frozenset)  # first cells of the lines that start a new block
    has_quotes: bool = True
    has_stamps: bool = False  # at the start of each line, with no separator after them

    def separated(self, text: str) -> str:
        return _separated(text, self.separator) if self.has_stamps else text


def _separated(text: str, separator: str) -> str:
    return _STAMP.sub(lambda match: match["stamp"].replace(",", ".").replace(" ", "_") + separator, text)


def split_lines(lines: Iterable[str], separator: str, *, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    """Each row's stripped cells, with the number of lines read to its end."""
    if separator == SPACES:
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader((line + "\n" for line in lines), delimiter=separator, skipinitialspace=True, strict=strict)
    return ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)


def find_layout(file: TextFile) -> Layout:
    sizes = accumulate(map(len, file.head[:SAMPLE_ROWS]))
    count = max(SAMPLE_ROWS // 4, sum(size < _SAMPLE_CHARACTERS for size in sizes))
    lines = _telling([line.replace("\0", "") for line in file.head[:count]])
    stamps = list(filter(None, map(_STAMP.match, lines)))
    has_stamps = 2 * len(stamps) > len(lines)
    try:
        if stated := re.fullmatch(r'"?sep=(.)"?[,;\t]*', lines[0], re.IGNORECASE):
            separator, lines[0] = stated[1], ""
        else:
            separator = _separator([_STAMP.sub("", line) for line in lines] if has_stamps else lines)
        if has_stamps := has_stamps and not (separator == SPACES and any(match["bare"] for match in stamps)):
            lines = [_separated(line, separator) for line in lines]
        numbered = list(split_lines(lines, separator))
    except csv.Error as failure:
        raise CutwiseError(f"{file.path}: cannot be read as a table ({failure}). Check its quotes.") from None
    header = find_header([row for _, row in numbered], file.path, is_spaced=separator == SPACES)
    labels = frozenset(row[0] for row in header.above if row and row[0].endswith(":"))
    first_line = numbered[header.first_row - 1][0] if header.first_row else 0
    return Layout(separator, header, first_line, labels, has_stamps=has_stamps)


def _telling(lines: list[str]) -> list[str]:
    """Where the lines end in a long run that differs only in its numbers, enough of it to outvote all before."""
    shapes = re.sub("00+", "0", "\n".join(lines).rstrip("\n").translate(_WITHOUT_NUMBERS)).split("\n")
    start = max((k + 1 for k, shape in enumerate(shapes) if shape != shapes[-1]), default=0)
    return lines[: 4 * start + _FEWEST_ALIKE]


def _separator(lines: list[str]) -> str:
    """The one that sets free the most numbers, in rows of equal length."""
    filled = [line.strip() for line in lines if line.strip()]
    is_decimal = [re.fullmatch(r"[+-]?\d+(,\d+)?([eE][+-]?\d+)?", line) is not None for line in filled]
    if filled and "," not in filled[0] and not is_decimal[0] and all(is_decimal[1:]):
        return ";"  # one column, perhaps with decimal commas
    scores = {}
    for separator in _SEPARATORS:
        if any(separator in line for line in filled):
            scores[separator] = _score([row for _, row in split_lines(lines, separator)])
    rivals = [scores[other] for other in "\t;" if other in scores and SPACES in scores]
    if any(own >= spaced > 0 for rival in rivals for own, spaced in zip(rival, scores[SPACES], strict=True)):
        del scores[SPACES]
    best = max(scores, key=scores.__getitem__, default=",")
    # Spaces or commas in a title alone separate nothing.
    return best if scores and scores[best][1] > (len(filled) > 2) and (best != SPACES or scores[best][0]) else ","


def _score(rows: list[Row] | list[list[str]]) -> tuple[int, int]:
    """Numbers, then rows, of the commonest length."""
    numbers, heights = Counter[int](), Counter[int]()
    for row in rows:
        if len(row) > 1:
            numbers[len(row)] += sum(map(is_number, row))
            heights[len(row)] += 1
    return max(((numbers[width], heights[width]) for width in heights), default=(0, 0))
