"""A text recording's samples, a piece of the file at a time."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import polars as pl

from cutwise.errors import CutwiseError, warn
from cutwise.io.columnar import as_floats, tracks_of
from cutwise.io.header import SAMPLE_ROWS
from cutwise.io.source import Block, Source, Track
from cutwise.io.text.cells import split_cells, without_totals
from cutwise.io.text.file import PIECE_BYTES, TextFile
from cutwise.io.text.layout import SPACES, Layout, find_layout
from cutwise.io.typed_numbers import NumberStyle


class Part(NamedTuple):
    block: Block
    text: bytes
    first_line: int  # from 0
    count_of_lines: int
    lines: np.ndarray | None  # each sample's, from 1; None if every line is a sample


class TextSamples:
    """polars parses plain numbers directly. A piece with anything else goes cell by cell."""

    def __init__(self, file: TextFile, layout: Layout, style: NumberStyle) -> None:
        self._file, self._layout, self._style = file, layout, style
        # The last line may be torn, or lie inside a quoted cell.
        lines = file.head[layout.first_line : -1][:SAMPLE_ROWS]
        self._width = max((line.count(layout.separator) + 1 for line in lines), default=1)
        text, self._named = layout.separated("\n".join(lines).replace("\0", "")), len(layout.header.names)
        self._with_text: set[str] = set()
        if (sample := self._directly(f"{text}\n".encode())) is None:
            sample, _ = split_cells(text, layout, layout.first_line, file.path)
            self._with_text = {column.name for column in sample if column.count()}
            with suppress(CutwiseError):  # later rows may settle the decimal mark
                sample = style.plain(sample, str)
        self.sample = pl.DataFrame(sample.get_columns()[: self._named])

    def read(self, tracks: Sequence[Track], chosen: Sequence[int]) -> Iterator[Block]:
        return (part.block for part in self.parts(tracks, chosen))

    def parts(self, tracks: Sequence[Track], chosen: Sequence[int]) -> Iterator[Part]:
        line, path = self._layout.first_line, self._file.path
        for piece in self._file.pieces(line):
            is_last = len(piece) < PIECE_BYTES
            if not piece.endswith(b"\n"):
                piece, end, torn = piece.rpartition(b"\n")
                piece += end
                if torn.strip(b" \t\r\0\x1a`"):
                    warn(f"{path}: the last line has no line end, so it may be cut short, and is left out.")
            yield (part := self.parse(piece, line, tracks, chosen, is_last=is_last))
            line = part.first_line + part.count_of_lines

    def parse(
        self, piece: bytes, line: int, tracks: Sequence[Track], chosen: Sequence[int], *, is_last: bool = False
    ) -> Part:
        """The samples in some whole lines, the first of which is `line`."""
        path, lines = self._file.path, None
        piece = self._layout.separated(self._file.decode(piece)).encode() if self._layout.has_stamps else piece
        if (table := self._directly(piece)) is not None:
            count = table.height
        else:
            (table, lines), count = split_cells(self._file.decode(piece), self._layout, line, path), piece.count(b"\n")
            table = without_totals(table, path) if is_last else table

        def place(row: int) -> str:
            return f"{path}, line {line + row + 1 if lines is None else lines[row]}"

        table = pl.DataFrame([table.to_series(k) for k in chosen])
        table = table if lines is None else self._style.plain(table, place)
        block = [as_floats(column, tracks[k].name, place) for k, column in zip(chosen, table, strict=True)]
        return Part(block, piece, line, count, lines)

    def _directly(self, piece: bytes) -> pl.DataFrame | None:
        layout, mark = self._layout, self._style.mark
        # polars would read `1.234` with a decimal point, whatever the file's mark.
        is_point_doubtful = mark == "," or (mark is None and (layout.separator == ";" or self._style.given == ","))
        if (
            not piece
            or (is_point_doubtful and b"." in piece)
            or (layout.separator == SPACES and self._width != self._named)
        ):
            return None
        width = max(self._width, self._named)
        is_number = [*layout.header.is_numeric, *[False] * width]
        try:
            table = pl.read_csv(
                piece,
                has_header=False,
                separator=layout.separator,
                quote_char='"' if layout.has_quotes else None,
                schema={str(k): pl.Float64 if is_number[k] else pl.String for k in range(width)},
                decimal_comma=mark == ",",
                missing_columns="insert",
            )
        except pl.exceptions.PolarsError:
            return None
        is_odd = any(column.count() for column in table.get_columns()[self._named :]) or any(
            column.count() and column.name not in self._with_text
            for column in table.get_columns()[: self._named]
            if column.dtype == pl.String
        )
        is_shifted = layout.separator == SPACES and any(column.has_nulls() for column in table)
        # polars gives a blank line as it gives a row of empty cells.
        has_blanks = all(column.has_nulls() for column in table) and (
            b"\n\n" in piece or b"\n\r" in piece or piece[0] in b"\r\n"
        )
        return None if is_odd or is_shifted or has_blanks else table


def text_source(file: TextFile, names: Sequence[str], decimal_mark: str | None) -> Source:
    layout = find_layout(file)
    samples = TextSamples(file, layout, NumberStyle(layout.separator, decimal_mark))
    tracks = tracks_of(layout.header, samples.sample, names, file.path)
    return Source(tracks, lambda chosen: samples.read(tracks, chosen))
