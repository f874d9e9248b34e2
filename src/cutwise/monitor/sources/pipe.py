"""CSV rows on standard input, parsed like a text recording. A line that starts with `{` is an event."""

import codecs
import io
import os
import queue
import re
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from cutwise.errors import CutwiseError
from cutwise.io import limits
from cutwise.io.columns import NumberStyle
from cutwise.io.delimited import TextFile, detect_encoding, find_layout
from cutwise.io.recording_file import Block
from cutwise.io.recording_file import RecordingFile as File
from cutwise.io.recordings import RecordingStream
from cutwise.io.table_recordings import ParsedChunk, TextParser, classify_columns
from cutwise.monitor.machine import Machine
from cutwise.monitor.sources import Sink, SourceOptions, Stopped, ThreadedSource, chunks

_NAME = "standard input"
_READ_BYTES, _READS_AHEAD = 2**20, 16
_HEAD_LINES, _MIN_HEAD_LINES, _HEAD_SECONDS = 2000, 30, 1.0  # enough to find the layout and the rate
_MAX_FAILURES = 64  # parse errors in one run of rows, after which faulty parts are dropped without splitting them
_EVENT = re.compile(r"^([ \t]*\{.*\n)", re.MULTILINE)


class _Head(TextFile):
    """The first lines, in the form that the text reader takes."""

    def __init__(self, text: str) -> None:
        self.path, self.head = _NAME, text.split("\n")


class Pipe(ThreadedSource):
    description, options, files = _NAME, ("--already-cut", "--role"), (Path("/dev/stdin"),)

    def __init__(self, _options: SourceOptions) -> None:
        self._pieces: queue.Queue[bytes] = queue.Queue(_READS_AHEAD)

    def read(self, sink: Sink) -> None:
        self._sink = sink
        threading.Thread(target=self._pump, daemon=True).start()
        parts, intake = self._parts(), sink.intake
        head, held = self._head(parts)
        if not head.strip():
            raise CutwiseError("Standard input ended with no rows. Pipe CSV rows into it, with a header line.")
        file, reading = _Head(head), intake.reading
        layout = find_layout(file)
        samples = TextParser(file, layout, NumberStyle(layout.separator, reading.dialect.decimal_mark))
        tracks = classify_columns(layout.header, samples.sample, reading.names, _NAME)
        pending, line, has_ended = ["\n".join(file.head[layout.first_line :]), *held], layout.first_line, False

        def blocks(chosen: Sequence[int]) -> Iterator[Block]:
            nonlocal line, has_ended
            while (part := pending.pop(0) if pending else next(parts, None)) is not None:
                if _EVENT.match(part):
                    sink.add_event(part.encode())
                elif part:
                    yield self._parsed(partial(samples.parse, tracks=tracks, chosen=chosen), part, line, len(chosen))
                line += part.count("\n")
            has_ended = True

        first = intake.stream(File(tracks, blocks), _NAME)
        signals, again = first.signals, replace(intake, given=replace(intake.given, rate=first.rate))
        stream: RecordingStream | None = first
        while not has_ended:
            try:
                for block in chunks(stream or again.stream(File(tracks, blocks), _NAME), 1.0):
                    sink.add_samples(signals, block)
            except CutwiseError as failure:  # the time column jumped, so continue with the next rows
                sink.drop(str(failure))
                sink.add_gap(None, "the time column jumped")
                stream = None
        sink.submit(Machine.end_stream)

    def _pump(self) -> None:
        """Read in a second thread, because a read cannot be interrupted. An error counts as the end."""
        with suppress(OSError):
            while piece := os.read(0, _READ_BYTES):
                self._pieces.put(piece)
        self._pieces.put(b"")

    def _arrived(self) -> Iterator[bytes]:
        """Yield all the bytes that have arrived since the previous yield."""
        while not self._sink.closed.is_set():
            try:
                pieces = [self._pieces.get(timeout=0.1)]
            except queue.Empty:
                continue
            pieces += [self._pieces.get() for _ in range(self._pieces.qsize())]
            yield b"".join(pieces)
            if not pieces[-1]:
                return
        raise Stopped

    def _parts(self) -> Iterator[str]:
        """Yield runs of complete rows, and single event lines."""
        decoder, rest = None, ""
        for data in self._arrived():
            if decoder is None:
                encoding = self._sink.intake.reading.dialect.encoding or detect_encoding(data[: 2**16] or b" ", _NAME)
                decoder = io.IncrementalNewlineDecoder(
                    codecs.getincrementaldecoder(encoding)("replace"), translate=True
                )
            whole, end, rest = (rest + decoder.decode(data).replace("\ufeff", "")).rpartition("\n")
            if len(rest) > limits.LINE_BYTES:
                rest = "a line that is too long "
            yield from filter(None, _EVENT.split(whole + end) if "{" in whole else [whole + end])
        if rest.lstrip().startswith("{"):
            yield rest + "\n"

    def _head(self, parts: Iterator[str]) -> tuple[str, list[str]]:
        """The first rows, and the event that came right after them, if any."""
        text, start = "", None
        for part in parts:
            if not _EVENT.match(part):
                text, start = text + part, start or time.monotonic()
            elif text.count("\n") < _MIN_HEAD_LINES:
                self._sink.add_event(part.encode())
            else:
                return text, [part]
            lines = text.count("\n")
            has_waited = start is not None and time.monotonic() - start > _HEAD_SECONDS
            if lines >= (_MIN_HEAD_LINES if has_waited else _HEAD_LINES):
                break
        return text, []

    def _parsed(self, parse: "partial[ParsedChunk]", text: str, first: int, width: int) -> Block:
        """Parse rows. Faulty lines are found by bisection and become NaN, so later samples keep their times."""
        waiting, blocks, failures = [(text, first)], [], 0
        while waiting:
            part, line = waiting.pop()
            try:
                blocks.append(parse(part.encode(), line).block)
            except CutwiseError as failure:
                count, failures = part.count("\n"), failures + 1
                if count > 1 and failures < _MAX_FAILURES:
                    *lines, later = part.split("\n", count // 2)
                    waiting += [(later, line + count // 2), ("\n".join(lines) + "\n", line)]
                else:
                    self._sink.drop(str(failure))
                    blocks.append([np.full(count, np.nan)] * width)
        return blocks[0] if len(blocks) == 1 else [np.concatenate(values) for values in zip(*blocks, strict=True)]
