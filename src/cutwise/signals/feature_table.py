"""From recordings to one table of the features of their cuts, as `cutwise features` writes it."""

from collections.abc import Mapping, Sequence

import polars as pl

from cutwise.errors import CutwiseError, listing, warn
from cutwise.io.paths import AnchoredPath, PathLike
from cutwise.io.recordings import AUTO, Reading, Recording, RecordingInfo, anchored
from cutwise.io.timebase import same_rate
from cutwise.runtime.parallel import parallel_map
from cutwise.signals.features import DEFAULT_WINDOW, Windowing
from cutwise.signals.further_features import Bands, FeatureFunction, FurtherFeatures, Orders
from cutwise.signals.passes import Pass, PassMeter, joined
from cutwise.units import unit_factor

_NOT_ZEROED = "not_zeroed"


def cut_features(
    recordings: Recording | PathLike | Sequence[Recording | PathLike],
    *,
    per_cut: bool = True,
    window: float = DEFAULT_WINDOW,
    hop: float | None = None,
    whole: bool = False,
    bands: Bands = (),
    orders: Orders = (),
    spindle: float | None = None,
    functions: Mapping[str, FeatureFunction] | None = None,
    reading: Reading | None = None,
    jobs: int | None = -1,
) -> pl.DataFrame:
    """Find the cuts in recordings, and compute the features of their steady parts, as `cutwise features` does.

    The air is left out, and the offset and drift that it shows are subtracted.

    Parameters
    ----------
    recordings : Recording or path, or a sequence of them
        The signals, in memory or in files.
    per_cut : bool, default True
        Give a row for each cut. Otherwise, give one for each steady window.
    window, hop, bands, orders, spindle, functions
        As for `window_features`.
    whole : bool, default False
        Take each whole recording as cutting, without looking for air.
    reading : Reading, optional
        How to read the recordings.
    jobs : int, default -1
        The number of cores to use; -1 is all.

    Returns
    -------
    polars.DataFrame
        The columns ``file``, then ``cut``, ``start [s]`` and ``end [s]`` (for windows, only ``start [s]``), then
        those of `window_features`.

    Examples
    --------
    >>> import numpy as np
    >>> import cutwise
    >>> time = np.arange(8000) / 1000
    >>> force = 20 + 300 * ((2 < time) & (time < 6)) + np.random.default_rng(0).normal(0, 2, 8000)
    >>> cuts = cutwise.cut_features(cutwise.read_recording(force, rate=1000, names=["Fx [N]"]))
    >>> cuts.select("start [s]", "end [s]", "Fx.mean").to_numpy().round().tolist()
    [[2.0, 6.0, 300.0]]
    """
    files = list(recordings) if isinstance(recordings, Sequence) and not isinstance(recordings, str) else [recordings]
    if not files:
        raise CutwiseError("There are no recordings to compute features of. Give at least one.")
    windowing = Windowing(window, hop, whole, FurtherFeatures.parse(bands, orders, spindle, functions))
    return feature_table(files, reading or Reading(), windowing, per_cut=per_cut, jobs=jobs)


def feature_table(
    files: Sequence[PathLike | Recording],
    reading: Reading,
    windowing: Windowing,
    *,
    per_cut: bool = False,
    jobs: int | None,
) -> pl.DataFrame:
    """One row for each window or cut of these recordings. A channel is in the unit of the first file that has it."""

    def of_file(file: AnchoredPath | Recording, units: dict[str, str | None]) -> tuple[list[Pass], RecordingInfo]:
        with reading.open(file) as stream:
            wanted = [units.get(channel, unit) for channel, unit in zip(stream.channels, stream.units, strict=True)]
            gains = [_gain(file, *channel) for channel in zip(stream.channels, stream.units, wanted, strict=True)]
            signals = RecordingInfo(channels=stream.channels, units=wanted, rate=stream.known_rate())
            scaled = stream.scaled(gains, wanted)
            return PassMeter(scaled, windowing).read(scaled.blocks), signals

    results = parallel_map("Computing features", lambda file: of_file(file, {}), list(map(anchored, files)), jobs=jobs)
    units = dict(pair for _, signals in reversed(results) for pair in zip(signals.channels, signals.units, strict=True))
    for k, (_, signals) in enumerate(results):
        if signals.units != [units[channel] for channel in signals.channels]:
            results[k] = of_file(anchored(files[k]), units)
    rates = [signals.known_rate() for _, signals in results]
    if not same_rate(min(rates), max(rates)):
        warn(
            f"The sampling rates range from {min(rates):g} Hz to {max(rates):g} Hz. "
            "Spectral features cannot be compared between different rates."
        )

    zero = reading.zero == AUTO
    raw = [file for file, (passes, _) in zip(files, results, strict=True) if zero and not passes[0].zeroed]
    if is_mixed := 0 < len(raw) < len(files):
        warn(f"No air was found in {listing(raw, 3)}, so these files are not zeroed, although the others are.")
    tables = []
    for file, (passes, _) in zip(files, results, strict=True):
        table = _cut_rows(passes, zero) if per_cut else joined([found.windows(zero=zero) for found in passes]).table()
        if is_mixed and not passes[0].zeroed:
            table = table.with_columns((pl.col("warning") + f" {_NOT_ZEROED}").str.strip_chars())
        tables.append(table.insert_column(0, pl.repeat(str(file), table.height, eager=True).alias("file")))
    table = pl.concat(tables, how="diagonal")
    if flagged := (~table["warning"].is_in(["", _NOT_ZEROED])).sum():
        warn(f"In {flagged} of {table.height} rows, a channel is constant, a single tone or incomplete: see 'warning'.")
    return table.select(pl.exclude("warning"), "warning")


def _cut_rows(passes: list[Pass], zero: bool) -> pl.DataFrame:
    table = joined([found.windows(zero=zero).summary() for found in passes]).table().drop("start [s]")
    times = {
        "cut": range(1, len(passes) + 1),
        "start [s]": [found.start for found in passes],
        "end [s]": [found.end for found in passes],
    }
    return pl.DataFrame(times).hstack(table)


def _gain(file: AnchoredPath | Recording, channel: str, unit: str | None, wanted: str | None) -> float:
    if (gain := unit_factor(unit, wanted)) is None:
        raise CutwiseError(
            f"{file}: the unit of '{channel}' is {unit or 'not given'}, but in an earlier file it is "
            f"{wanted or 'not given'}. Convert it, or process the files separately."
        )
    return gain
