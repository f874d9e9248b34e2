"""The features of many recordings as one table."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from cutwise.errors import CutwiseError, listing, warn
from cutwise.io.paths import Anchored
from cutwise.io.rates import same_rate
from cutwise.io.recordings import AUTO, Reading, Signals
from cutwise.runtime.spreading import spread
from cutwise.signals.passes import Pass, joined, measure_passes
from cutwise.signals.windows import Windowing
from cutwise.units import factor

_NOT_ZEROED = "not_zeroed"


def feature_table(
    files: Sequence[Path], reading: Reading, windowing: Windowing, *, per_cut: bool = False, jobs: int | None
) -> pl.DataFrame:
    """`file`, then a row for each window or cut. A channel is in the unit of the first file that has it."""

    def of_file(file: Anchored, units: dict[str, str | None]) -> tuple[list[Pass], Signals]:
        with reading.open(file) as stream:
            wanted = [units.get(channel, unit) for channel, unit in zip(stream.channels, stream.units, strict=True)]
            gains = [_gain(file, *channel) for channel in zip(stream.channels, stream.units, wanted, strict=True)]
            signals = Signals(channels=stream.channels, units=wanted, rate=stream.known_rate())
            return measure_passes(stream.scaled(gains, wanted), windowing), signals

    results = spread("Computing features", lambda file: of_file(file, {}), list(map(Anchored, files)), jobs=jobs)
    units = dict(pair for _, signals in reversed(results) for pair in zip(signals.channels, signals.units, strict=True))
    for k, (_, signals) in enumerate(results):
        if signals.units != [units[channel] for channel in signals.channels]:
            results[k] = of_file(Anchored(files[k]), units)
    rates = [signals.known_rate() for _, signals in results]
    if not same_rate(min(rates), max(rates)):
        warn(f"Rates run from {min(rates):g} to {max(rates):g} Hz. Spectral features are not comparable between rates.")

    zero = reading.zero == AUTO
    raw = [file for file, (passes, _) in zip(files, results, strict=True) if zero and not passes[0].zeroed]
    if is_mixed := 0 < len(raw) < len(files):
        warn(f"No air was found in {listing(raw, 3)}, so unlike the others they are not zeroed.")
    tables = []
    for file, (passes, _) in zip(files, results, strict=True):
        table = _cut_rows(passes, zero) if per_cut else joined([found.windows(zero=zero) for found in passes]).table()
        if is_mixed and not passes[0].zeroed:
            table = table.with_columns((pl.col("warning") + f" {_NOT_ZEROED}").str.strip_chars())
        tables.append(table.insert_column(0, pl.repeat(str(file), table.height, eager=True).alias("file")))
    table = pl.concat(tables, how="diagonal")
    if flagged := (~table["warning"].is_in(["", _NOT_ZEROED])).sum():
        warn(f"{flagged} of {table.height} rows are flat, a single tone or partly empty. See the 'warning' column.")
    return table.select(pl.exclude("warning"), "warning")


def _cut_rows(passes: list[Pass], zero: bool) -> pl.DataFrame:
    table = joined([found.windows(zero=zero).summary() for found in passes]).table().drop("start [s]")
    places = {
        "cut": range(1, len(passes) + 1),
        "start [s]": [found.start for found in passes],
        "end [s]": [found.end for found in passes],
    }
    return pl.DataFrame(places).hstack(table)


def _gain(file: Anchored, channel: str, unit: str | None, wanted: str | None) -> float:
    if (gain := factor(unit, wanted)) is None:
        raise CutwiseError(
            f"{file}: the unit of '{channel}' is {unit or 'not given'}, but in an earlier file it is "
            f"{wanted or 'not given'}. Convert it, or run the files apart."
        )
    return gain
