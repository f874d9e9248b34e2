"""A study's recordings, each measured once: on any core or worker, and not again while it stays the same."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from cutwise.errors import CutwiseError
from cutwise.io.cache import Entry, cache_folder, remembered
from cutwise.io.paths import Anchored
from cutwise.io.rates import same_rate
from cutwise.io.recordings import Reading, Stream
from cutwise.runtime.spreading import spread
from cutwise.wear.evidence import Evidence
from cutwise.wear.study import Study

Measured = tuple[str, list[Evidence]]  # where a recording's rate came from, and each way of looking at its cut


@dataclass(frozen=True)
class CutFile:
    """One row's recording, to be read from end to end."""

    path: Anchored
    reading: Reading

    def open(self) -> AbstractContextManager[Stream]:
        return self.reading.open(self.path)


def cut_file(study: Study, cut: int, reading: Reading) -> CutFile:
    if study.files is None:
        raise CutwiseError(f"{study.source}: the model was fitted on recordings. Add a 'file' column that names them.")
    rate = reading.rate if np.isnan(study.rates[cut]) else float(study.rates[cut])
    if rate and reading.rate and not same_rate(rate, reading.rate):
        raise CutwiseError(f"{study.place(cut, 'rate')}: {rate:g} Hz is not the --rate given. Leave --rate out.")
    dialect = replace(reading.dialect, sheet=None) if study.headers else reading.dialect  # the sheet was the study's
    return CutFile(Anchored(study.files[cut]), replace(reading, rate=rate, start=None, stop=None, dialect=dialect))


def measure_files(
    files: Sequence[CutFile], measure: Callable[[CutFile], Measured], settings: object, *, jobs: int | None
) -> list[Measured]:
    """`settings` holds all that `measure` rests on, besides the file and its reading."""

    def entry_of(file: CutFile) -> Entry:
        rate_origin, ways = measure(file)
        facts = [[way.warnings, way.is_trusted, way.middle, way.seconds] for way in ways]
        return [rate_origin, facts], [array for way in ways for array in (way.rows, way.pinned)]

    def recalled(folder: Path, file: CutFile) -> Measured:
        (rate_origin, facts), arrays = remembered(folder, file.path, (settings, file.reading), lambda: entry_of(file))
        ways = zip(arrays[::2], arrays[1::2], facts, strict=True)
        return rate_origin, [Evidence(rows, pinned, tuple(codes), *rest) for rows, pinned, (codes, *rest) in ways]

    folder = cache_folder() if len(files) > 1 else None  # one cut by itself is a live one, which will not come again
    return spread("Reading recordings", partial(recalled, folder) if folder else measure, files, jobs=jobs)
