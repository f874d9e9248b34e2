"""Replays a study or a recording as if it were being cut now."""

import hashlib
import json
import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from cutwise.errors import CutwiseError
from cutwise.io.columns import as_text, as_tuple, find_column, parse_numbers
from cutwise.io.paths import file_digest
from cutwise.monitor.assessor import live_cut
from cutwise.monitor.baseline import sizes_of
from cutwise.monitor.journal import reading
from cutwise.monitor.machine import Machine
from cutwise.monitor.setup import InputRecord, StudyRow
from cutwise.monitor.sources import Sink, SourceOptions, Stopped, ThreadedSource, chunks
from cutwise.signals.passes import DamagedRecording
from cutwise.units import split_header, unit_factor
from cutwise.wear.age import ToolAge, learn_clock
from cutwise.wear.cut import Cut, Row
from cutwise.wear.ends import end_header, read_ends
from cutwise.wear.ready_features import split_conditions, usable_columns
from cutwise.wear.sensors import Sensors, cut_file, exported_headers, is_exported
from cutwise.wear.study import Study, is_about_wear, read_study, study_of_recordings, tool_key

PACED_SECONDS, _UNPACED_SECONDS = 0.05, 10.0  # of signal in one block, at real time and at --speed 0
_ROW_BYTES = 2**16  # what a row of features counts for in the queue
_FRESH_CUTS = 3  # without a model, a tool is fresh if its first row is within this many usual cuts of its start


class Replay(ThreadedSource):
    is_live, silence = False, math.inf
    queue_bytes = 2**22  # small, since an operator's event waits behind the queue

    def __init__(self, options: SourceOptions) -> None:
        self._path, self._speed = Path(options.source), 1.0 if options.speed is None else options.speed
        if not 0 <= self._speed < math.inf:
            raise CutwiseError("--speed must be a multiple of real time, or 0 to replay as fast as possible.")
        self.files, self._due = [self._path], 0.0

    def _play(self, sink: Sink, study: Study, cut: int, judged: int = 0) -> None:
        """Hand over a cut's recording. Its first `judged` samples were judged before a restart, and take no time."""
        seconds, seen = PACED_SECONDS * max(self._speed, 1) if self._speed else _UNPACED_SECONDS, 0
        with sink.intake.open(study, cut) as stream:
            signals = stream.signals
            for block in chunks(stream, seconds):
                if (seen := seen + block.shape[1]) > judged:
                    self._wait(sink, block.shape[1] / stream.known_rate())
                sink.add_samples(signals, block, is_live=False)

    def _wait(self, sink: Sink, seconds: float) -> None:
        """Keep to --speed. After a delay, catch up by at most one second."""
        if self._speed:
            self._due = max(self._due, time.monotonic() - 1) + seconds / self._speed if self._due else time.monotonic()
            if sink.closed.wait(self._due - time.monotonic()):
                raise Stopped


class RecordingReplay(Replay):
    """One recording, which is split into cuts like a live stream."""

    description, options = "a recording", ("--speed", "--already-cut", "--from", "--to")

    def read(self, sink: Sink) -> None:
        digest = file_digest(self._path)
        with reading(sink.journal.path) as journal:
            earlier = journal.first("SELECT size FROM inputs WHERE name = ?", digest)
        judged = (earlier and earlier["size"]) or 0

        def resume(machine: Machine) -> None:
            machine.recording, machine.feed.done = digest, judged

        # After a restart it is read from its start again, so that the remaining cuts get the same boundaries.
        sink.submit(resume)
        self._play(sink, study_of_recordings([self._path]), 0, judged)
        sink.submit(Machine.end_stream)


class StudyReplay(Replay):
    """A study, in which each row is one cut. It refuses at once all that `wear predict` would refuse."""

    description, options = "a study", ("--speed", "--where", "--use-measured", "--from", "--to")

    def __init__(self, options: SourceOptions) -> None:
        super().__init__(options)
        model = options.model
        if options.use_measured and not model:
            raise CutwiseError("--use-measured needs a model. Give one, or leave the option out.")
        tool = options.tool or (model.tool if model else None)
        study = read_study(self._path, tool=tool, where=options.where, dialect=options.reading.dialect)
        self.files, self.is_simulated = [self._path, *study.named_files], study.is_simulated
        end = end_header(study, None) or (
            model and model.end and find_column(study.others, model.end, source=study.source)
        )
        self._ends, study = _given_ends(study, end or None), study.without([end] if end else [])
        self._cuts, self._is_fresh = [Cut(seconds=0.0)] * len(study), np.ones(len(study), bool)
        if model:
            stream = model.stream(use_measured=options.use_measured, reading=options.reading)
            study, left_out = stream.prepared(study, options.at), as_tuple(model.wear)
            self._has_recordings = study.files is not None and isinstance(model.fitted_.inputs, Sensors)
            self._cuts = stream.read(study, self._cuts if self._has_recordings else None)
            conditions = [header for header in study.others if model.fitted_.conditions.header_of(header)]
        else:
            study, self._has_recordings, left_out = study.with_constants(options.at), study.files is not None, ()
            self._is_fresh, conditions = _starts_fresh(study), _condition_headers(study)

        names = [split_header(name)[0].casefold() for name in left_out]
        headers = [
            header
            for header in study.others
            if not is_about_wear(header) and split_header(header)[0].casefold() not in (*names, "warning")
        ]
        self._conditions = pl.DataFrame([as_text(study.column(header)) for header in headers if header in conditions])
        self._features = pl.DataFrame([_plain(study.column(header)) for header in headers if header not in conditions])
        self._study, self._times = study, study.times()
        if not (self._has_recordings or model or sizes_of(_row(self._features, 0)).channels):
            raise CutwiseError(
                f"{study.source} has no 'file' column and no load features such as 'Fx_rms'. Add them, or give a model."
            )

    def read(self, sink: Sink) -> None:
        study = self._study
        # Each tool's cuts are sorted among its own rows, so that the tools alternate as they do in the table.
        order, steps = np.empty(len(study), np.int64), np.empty(len(study))
        for rows in study.tool_rows:
            order[np.sort(rows)], steps[rows] = rows, np.diff(self._times[rows], prepend=np.nan)
        seconds = steps * (unit_factor(split_header(study.time_header or "")[1], "s") or np.nan)
        for cut, origin in list(self._remaining(order.tolist(), sink.journal.path)):
            self._play_row(sink, cut, origin, float(seconds[cut]))

    def _play_row(self, sink: Sink, cut: int, origin: InputRecord, seconds: float) -> None:
        """A cut with no recording takes `seconds`, the study's time step, or one second if that is not known."""
        study, given = self._study, self._cuts[cut]
        conditions = self._time_stamp(cut) | _row(self._conditions, cut)
        already_cut = 0.0 if self._is_fresh[cut] else None  # a model reads the tool's age from the rows
        finished = live_cut(conditions, {} if self._has_recordings else _row(self._features, cut), given.wear, given)
        row = StudyRow(
            int(study.rows[cut]), study.tools[cut], already_cut, study.cut_names[cut], finished, self._ends[cut]
        )
        sink.submit(lambda machine: machine.begin_row(row))
        if self._has_recordings:
            self._play_file(sink, cut, origin, row)
        else:
            self._wait(sink, seconds if seconds >= 0 else 1.0)
            sink.submit(lambda machine: machine.add_row(origin, row), _ROW_BYTES)

    def _play_file(self, sink: Sink, cut: int, origin: InputRecord, row: StudyRow) -> None:
        """With a model, a damaged recording is a cut with a warning, and the replay goes on."""
        sensors = sink.intake.sensors if len(self._study) > 1 else None

        def end_file(machine: Machine) -> None:
            try:
                machine.end_file(origin, row)
            except DamagedRecording as failure:
                if not sensors:
                    raise
                machine.add_damaged(origin, row, str(failure))

        sink.submit(lambda machine: machine.feed.begin_file())
        try:
            self._play(sink, self._study, cut)
        except CutwiseError as failure:
            if not (sensors and sensors.is_damage(failure, cut_file(self._study, cut, sink.intake.reading))):
                raise
            sink.submit(partial(Machine.add_damaged, origin=origin, row=row, fault=str(failure)))
        else:
            sink.submit(end_file)

    def _remaining(self, order: list[int], journal_path: Path) -> Iterator[tuple[int, InputRecord]]:
        """The cuts that the journal lacks. A cut is identified by its tool, number and time."""
        study, seen = self._study, Counter[str]()
        with reading(journal_path) as journal:
            for cut in order:
                key = json.dumps([tool_key(study.tools[cut]), list(self._time_stamp(cut).values())])
                seen[key] += 1
                origin = InputRecord(f"{key} {seen[key]}", hashlib.sha256(self._content(cut).encode()).hexdigest())
                earlier = journal.first("SELECT digest FROM inputs WHERE name = ?", origin.name)
                if earlier is None:
                    yield cut, origin
                elif earlier["digest"] != origin.digest:
                    raise CutwiseError(
                        f"{study.source}, data row {study.rows[cut]}: {journal.path} has another cut in this one's "
                        "place. Give this study its own --journal."
                    )

    def _content(self, cut: int) -> str:
        """What identifies this cut, to notice a journal that was written from another study."""
        if self._has_recordings and self._study.files and isinstance(file := self._study.files[cut], Path):
            return json.dumps([file.name, file.stat().st_size])
        return json.dumps(_row(self._conditions, cut) | _row(self._features, cut), sort_keys=True)

    def _time_stamp(self, cut: int) -> Row:
        """The cut's number and time, under the study's headers."""
        number, time, header = float(self._study.cut_numbers[cut]), float(self._times[cut]), self._study.time_header
        cells: Row = {} if np.isnan(number) else {"cut": number}
        return cells | ({header: None if np.isnan(time) else time} if header else {})


def _given_ends(study: Study, header: str | None) -> Sequence[str]:
    """They only go into the journal, for `wear export`. Like `wear predict`, the replay is not stopped by them."""
    with suppress(CutwiseError):
        if header:
            return read_ends(study, header).tolist()
    return [""] * len(study)


def _starts_fresh(study: Study) -> np.ndarray:
    """For each row, whether the study has its tool from when that was new."""
    clock, times, is_fresh = learn_clock(study, np.full(len(study), np.nan)), study.times(), np.empty(len(study), bool)
    for rows in study.tool_rows:
        first = Cut(number=study.cut_numbers[rows[0]], time=times[rows[0]], time_header=study.time_header)
        is_fresh[rows] = ToolAge(clock).advance(first).age <= _FRESH_CUTS * clock.per_cut
    return is_fresh


def _condition_headers(study: Study) -> list[str]:
    """The columns that a model would take as cutting conditions."""
    is_recorded = study.files is not None or is_exported(study)
    answers = [header for header in study.others if is_about_wear(header)]
    columns = usable_columns(study, leave_out=[*answers, *(exported_headers(study.headers) if is_recorded else ())])
    return [column.header for column in split_conditions(study, columns, is_recorded=is_recorded)[1].columns]


def _plain(column: pl.Series) -> pl.Series:
    """The column as finite numbers if possible, else as text, so that it can be stored as JSON."""
    values, is_text = parse_numbers(column)
    return as_text(column) if is_text.any() or values.is_infinite().any() else values


def _row(table: pl.DataFrame, cut: int) -> Row:
    return table.row(cut, named=True) if table.width else {}
