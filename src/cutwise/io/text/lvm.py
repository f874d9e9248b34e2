"""LabVIEW measurement files: a file header, then segments that may each have a header of their own."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from decimal import Decimal

import numpy as np

from cutwise.errors import CutwiseError, listing
from cutwise.io.header import Header
from cutwise.io.source import PLACEHOLDER_STEP, Block, Source, Track, is_absent
from cutwise.io.text.file import TextFile
from cutwise.io.text.layout import Layout
from cutwise.io.text.samples import Part, TextSamples
from cutwise.io.typed_numbers import NumberStyle, is_number
from cutwise.units import factor

_MARK = "LabVIEW Measurement"
_TIMES, _COMMENT = "X_Value", "Comment"
_MUST_REPEAT = (_TIMES, "Delta_X", "Y_Unit_Label")  # a later segment that differs in these is another recording
_CLOCK_JITTER = 0.1  # s, of a segment's time of day
_TAGS = {"Notes", "Channels", "Samples", "Date", "Time", "X0", "X_Dimension", "Y_Dimension", "***End_of_Header***"}


def is_lvm(file: TextFile) -> bool:
    return file.head[0].startswith(_MARK)


def lvm_source(file: TextFile) -> Source:
    separator = "," if any(line.startswith("Separator,") for line in file.head[:30]) else "\t"
    rows = [[cell.strip() for cell in line.split(separator)] for line in file.head[:2000]]
    first = _first_data_line(rows, file)
    tags = {row[0]: row for row in rows[:first] if row[0]}
    labels = tags.get(_TIMES) or [_TIMES, *(f"channel {k}" for k in range(1, len(rows[first])))]
    labels = [*filter(None, labels), *[_COMMENT] * (_COMMENT not in labels)]
    tracks, rounding = _tracks(labels, tags), _rounding(_cell(tags, "Delta_X", 1))
    # With no times in the file, those of its segments stand in the empty first column.
    has_segment_times = _cell(tags, "X_Columns", 1) == "No" and _cell(tags, "Multi_Headings", 1) != "No"
    if has_segment_times:
        tracks = [replace(tracks[0], unit="s"), *(replace(own, clock=0) if own.rate else own for own in tracks[1:])]

    header = Header(
        labels, labels, [None] * len(labels), [label != _COMMENT for label in labels], True, first, rows[:first]
    )
    layout = Layout(separator, header, first, frozenset({*_TAGS, *_MUST_REPEAT, *tags}), has_quotes=False)
    mark = _cell(tags, "Decimal_Separator", 1) or None
    # LabVIEW writes no thousands marks, so in an old file a comma in a number is the decimal mark.
    has_commas = any("," in cell and is_number(cell) for row in rows[first:] for cell in row)
    samples = TextSamples(file, layout, NumberStyle(separator, None, mark or ("," if has_commas else ".")))

    def read(chosen: Sequence[int]) -> Iterator[Block]:
        rate = tracks[chosen[-1]].rate if has_segment_times and chosen[0] == 0 else None
        segments = _Segments(tags, file, separator, rate, rounding)
        for part in samples.parts(tracks, chosen):
            # Blank lines part the segments, and a slower channel leaves the end of each empty.
            is_sample = ~np.all([is_absent(values) for values in part.block], axis=0)
            block = part.block if is_sample.all() else [values[is_sample] for values in part.block]
            times = segments.follow(part, is_sample)
            yield block if times is None else [times, *block[1:]]

    return Source(tracks, read, rounding)


class _Segments:
    """The headers of later segments. They must describe the same channels, and they say when each segment starts."""

    def __init__(
        self, tags: dict[str, list[str]], file: TextFile, separator: str, rate: float | None, rounding: float
    ) -> None:
        self._first, self._before, self._tags = tags, tags, dict(tags)
        self._file, self._separator, self._rate, self._rounding = file, separator, rate, rounding
        self._done = self._began = self._lost = 0  # samples: so far, before this segment, and in all jumps

    def follow(self, part: Part, is_sample: np.ndarray) -> np.ndarray | None:
        """The times of a part's samples in seconds, if there is a rate."""
        count = int(is_sample.sum())
        jumps = np.zeros(count + 1, np.int64)
        jumps[0] = self._lost
        if part.lines is not None:
            lines = part.lines[is_sample]
            for line, text in enumerate(self._file.decode(part.text).split("\n"), start=part.first_line + 1):
                if text[:1].isalpha() and self._take(text, line) == "Delta_X" and self._rate:  # the header's last tag
                    row = int(np.searchsorted(lines, line))
                    jumps[row] += self._jump(self._done + row, self._rate)
        first, self._done, self._lost = self._done, self._done + count, int(jumps.sum())
        return (np.arange(first, self._done) + np.cumsum(jumps[:-1])) / self._rate if self._rate else None

    def _take(self, text: str, line: int) -> str:
        tag, *_ = row = [cell.strip() for cell in text.split(self._separator)]
        self._tags[tag] = row
        if tag in _MUST_REPEAT and tag in self._first:
            old, new = ([_number(cell) or cell for cell in own[1:] if cell] for own in (self._first[tag], row))
            if old != new:
                raise CutwiseError(
                    f"{self._file.path}, line {line}: a segment starts whose {tag} is {listing(new, 3)}, not "
                    f"{listing(old, 3)} as before. Split the file there."
                )
        return tag

    def _jump(self, sample: int, rate: float) -> int:
        """The samples lost before a segment; negative if time starts again. X0 counts if it moves, else the clock."""
        both, held = (self._before, self._tags), sample - self._began
        old, new = (_number(_cell(tags, "X0", 1)) or 0.0 for tags in both)
        passed, slack = (new - old) * (factor(_cell(self._first, "X_Unit_Label", 1), "s") or 1) * rate, 0.5
        if not passed:
            passed, slack = (_start(both[1]) - _start(both[0])) * rate, max(2.5, _CLOCK_JITTER * rate)
        self._before, self._began = dict(self._tags), sample
        is_jump = passed and slack + self._rounding * held < abs(passed - held) < 2**53
        return round(passed - held) if is_jump else 0


def _number(cell: str) -> float | None:
    return float(cell.replace(",", ".")) if re.fullmatch(r"[+-]?\d+[.,]?\d*([eE][+-]?\d+)?", cell) else None


def _start(tags: dict[str, list[str]]) -> float:
    """A segment's date and time in seconds, or NaN."""
    try:
        stamp = datetime.fromisoformat(f"{_cell(tags, 'Date', 1).replace('/', '-')}T{_cell(tags, 'Time', 1)}Z")
    except ValueError:
        return math.nan
    return stamp.timestamp()


def _first_data_line(rows: list[list[str]], file: TextFile) -> int:
    is_special = False
    for line, row in enumerate(rows):
        is_special = row[0] == "***Start_Special***" or (is_special and row[0] != "***End_Special***")
        if row[0] == _TIMES:
            return line + 1
        if not is_special and (not row[0] or is_number(row[0])) and any(map(is_number, row)):
            return line
    raise CutwiseError(f"{file.path}: it holds no samples. Check that the file was saved whole.")


def _tracks(labels: list[str], tags: dict[str, list[str]]) -> list[Track]:
    has_times = _cell(tags, "X_Columns", 1) != "No"
    tracks: list[Track] = []
    clock = 0
    for k, label in enumerate(labels):
        clock = k if label == _TIMES else clock
        rate, unit = _rate(tags, k + (label == _TIMES))
        if label in (_TIMES, _COMMENT):
            tracks.append(Track(label, unit, is_channel=False))
            continue
        # One column of times is only that of the first channel, and of others as fast.
        is_timed = has_times and rate == _rate(tags, clock + 1)[0]
        name = re.sub(r"\\([0-9A-Fa-f]{2})", lambda code: chr(int(code[1], 16)), label)
        tracks.append(Track(name, _cell(tags, "Y_Unit_Label", k) or None, rate, clock=clock if is_timed else None))
    return tracks


def _rate(tags: dict[str, list[str]], column: int) -> tuple[float | None, str | None]:
    """A channel's stated rate, and the unit of its times if they are known to be times."""
    step = _number(_cell(tags, "Delta_X", column))
    if (dimension := _cell(tags, "X_Dimension", column)) not in ("", "Time"):
        return None, dimension
    if step is None or step <= 0 or step == PLACEHOLDER_STEP:
        return None, None
    unit = _cell(tags, "X_Unit_Label", column)
    unit = unit if factor(unit, "s") else "s"
    return 1 / (step * (factor(unit, "s") or 1)), unit


def _rounding(step: str) -> float:
    """With six decimals, the step of 51.2 kHz is written as that of 50."""
    if not re.fullmatch(r"0[.,]0*[1-9]\d*", step):
        return 0.0
    value = Decimal(step.replace(",", "."))
    return float(Decimal("0.5").scaleb(int(value.as_tuple().exponent)) / value)


def _cell(tags: dict[str, list[str]], tag: str, column: int) -> str:
    return next(iter(tags.get(tag, [])[column:]), "")
