"""LabVIEW measurement files: a file header, then segments that may each have a header of their own."""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal

import numpy as np

from cutwise.errors import CutwiseError
from cutwise.io.header import Header
from cutwise.io.source import PLACEHOLDER_STEP, Block, Source, Track, is_absent
from cutwise.io.text.file import TextFile
from cutwise.io.text.layout import Layout
from cutwise.io.text.samples import TextSamples
from cutwise.io.typed_numbers import NumberStyle, is_number
from cutwise.units import factor

_MARK = "LabVIEW Measurement"
_TIMES, _COMMENT = "X_Value", "Comment"
_MUST_REPEAT = {_TIMES, "Delta_X", "Y_Unit_Label", ""}  # a later segment that differs in these is another recording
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
    tracks = _tracks(labels, tags)

    header = Header(
        labels, labels, [None] * len(labels), [label != _COMMENT for label in labels], True, first, rows[:first]
    )
    layout = Layout(separator, header, first, frozenset((_TAGS | set(tags)) - _MUST_REPEAT), has_quotes=False)
    mark = _cell(tags, "Decimal_Separator", 1) or None
    # LabVIEW writes no thousands marks, so in an old file a comma in a number is the decimal mark.
    has_commas = any("," in cell and is_number(cell) for row in rows[first:] for cell in row)
    samples = TextSamples(file, layout, NumberStyle(separator, None, mark or ("," if has_commas else ".")))

    def read(chosen: Sequence[int]) -> Iterator[Block]:
        for block in samples.read(tracks, chosen):
            # Blank lines part the segments, and a slower channel leaves the end of each empty.
            is_blank = np.all([is_absent(values) for values in block], axis=0)
            yield [values[~is_blank] for values in block] if is_blank.any() else block

    return Source(tracks, read, _rounding(_cell(tags, "Delta_X", 1)))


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
    step = _cell(tags, "Delta_X", column).replace(",", ".")
    if (dimension := _cell(tags, "X_Dimension", column)) not in ("", "Time"):
        return None, dimension
    if not re.fullmatch(r"\d+\.?\d*([eE][+-]?\d+)?", step) or float(step) in (0, PLACEHOLDER_STEP):
        return None, None
    unit = _cell(tags, "X_Unit_Label", column)
    unit = unit if factor(unit, "s") else "s"
    return 1 / (float(step) * (factor(unit, "s") or 1)), unit


def _rounding(step: str) -> float:
    """With six decimals, the step of 51.2 kHz is written as that of 50."""
    if not re.fullmatch(r"0[.,]0*[1-9]\d*", step):
        return 0.0
    value = Decimal(step.replace(",", "."))
    return float(Decimal("0.5").scaleb(int(value.as_tuple().exponent)) / value)


def _cell(tags: dict[str, list[str]], tag: str, column: int) -> str:
    return next(iter(tags.get(tag, [])[column:]), "")
