"""The recorded lines of an MTConnect adapter (SHDR): a time stamp, and pairs of a key and its new value."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack

import numpy as np
import polars as pl

from cutwise.errors import CutwiseError, warn
from cutwise.io.delimited import TextFile
from cutwise.io.log_columns import UNAVAILABLE
from cutwise.io.mtconnect import moments
from cutwise.io.paths import PathLike
from cutwise.io.recording_file import BLOCK_VALUES, NO_SAMPLES, Block, RecordingFile, Track

_CONDITION = r"(?i)^(normal|warning|fault|unavailable)$"  # its key is followed by five fields, and not by one
_FASTEST, _LONGEST_HOLD = 1000.0, 3600.0  # Hz, s


def read_changes(path: PathLike, encoding: str | None = None) -> Iterator[pl.DataFrame]:
    """The file in parts, each with a row for each change: `position` (its line), `stamp`, `key` and `value`."""
    file, line = TextFile(path, encoding), 0
    for chunk in file.chunks(0):
        lines = pl.Series("line", [file.decode(chunk)]).str.split("\n").explode()[:-1]  # the last may be incomplete
        rows = lines.str.split("|").to_frame("fields").with_row_index("position", line)
        line, fields = line + len(lines), pl.col("fields").list
        is_condition = (fields.len() == 7) & fields.get(2, null_on_oob=True).str.contains(_CONDITION)
        is_condition &= ~fields.get(4, null_on_oob=True).str.contains(r"(?i)^unavailable$")
        rows = rows.filter((fields.len() > 2) & fields.first().str.contains(r"^\d{4}-") & ~is_condition)
        rows = rows.with_columns(stamp=fields.first(), place=pl.int_ranges(1, fields.len() - 1, 2)).explode("place")
        key, value = fields.get(pl.col("place")).str.strip_chars(), fields.get(pl.col("place") + 1).str.strip_chars()
        yield rows.select("position", "stamp", key=key, value=value)


def survey_keys(path: PathLike, encoding: str | None = None) -> tuple[list[str], list[str], float]:
    """All the keys, those whose values are numbers, and the usual step in seconds."""
    is_numeric: dict[str, bool] = {}
    step = np.inf
    for changes in read_changes(path, encoding):
        known = changes.filter(~pl.col("value").str.to_lowercase().is_in([UNAVAILABLE, ""]))
        is_number = pl.col("value").cast(pl.Float64, strict=False).is_not_null().all()
        for key, own in known.group_by("key", maintain_order=True).agg(is_number).iter_rows():
            is_numeric[key] = own and is_numeric.get(key, True)
        steps = np.diff(moments(changes, [])[0])
        step = min(step, float(np.median(steps[steps > 0])) if (steps > 0).any() else np.inf)
    if not is_numeric:
        raise CutwiseError(f"{path}: {NO_SAMPLES}")
    return list(is_numeric), [key for key in is_numeric if is_numeric[key]], step if step < np.inf else 1.0


def open_shdr(path: PathLike, _stack: ExitStack) -> RecordingFile:
    """As a recording: each numeric key is a channel, whose value is held and sampled at the adapter's usual rate."""
    _, keys, step = survey_keys(path)
    rate = min(float(f"{1 / step:.2g}"), _FASTEST)

    def read(chosen: Sequence[int]) -> Iterator[Block]:
        names, most = [keys[k] for k in chosen], max(1, BLOCK_VALUES // len(chosen))
        latest, before, elapsed, pauses = np.full((len(names), 1), np.nan), np.nan, 0.0, 0
        for changes in read_changes(path):
            times, _, cells = moments(changes.rename({"key": "header"}), names)
            if not len(times):
                continue
            numbers = (
                cells[name].cast(pl.Float64, strict=False).fill_null(np.nan).set(cells[name].is_null(), None)
                for name in names
            )
            filled = [
                own.fill_null(strategy="forward").fill_null(latest[k, 0]).to_numpy() for k, own in enumerate(numbers)
            ]
            values, steps = np.hstack([latest, filled]), np.nan_to_num(np.diff(times, prepend=before)).clip(0)
            pauses += int(np.sum(steps > _LONGEST_HOLD))
            ends = elapsed + np.cumsum(np.where(steps > _LONGEST_HOLD, 0, steps))
            for first in range(int(np.ceil(elapsed * rate)), stop := int(np.ceil(ends[-1] * rate)), most):
                yield list(values[:, np.searchsorted(ends, np.arange(first, min(first + most, stop)) / rate, "right")])
            latest, before, elapsed = values[:, -1:], times[-1], ends[-1]
        if pauses:
            warn(f"{path}: the log pauses for over an hour {pauses} times. Its parts are joined.")

    return RecordingFile([Track(key, rate=rate, is_held=True) for key in keys], read)
