"""The features of many recordings as one table."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from cutwise.errors import CutwiseError, warn
from cutwise.io.recordings import Reading, same_rate
from cutwise.runtime.parallel import map_with_progress
from cutwise.signals.windows import Windowing, require_windows


def feature_table(files: Sequence[Path], reading: Reading, windowing: Windowing, *, jobs: int | None) -> pl.DataFrame:
    """`file`, then a row for each window. A channel that only some files have is empty for the others."""

    def of_file(file: Path) -> tuple[pl.DataFrame, dict[str, str | None], float]:
        recording = reading.read(file)
        table = require_windows(recording, windowing).table().select(pl.lit(str(file)).alias("file"), pl.all())
        return table, dict(zip(recording.channels, recording.units, strict=True)), recording.known_rate()

    tables, units, rates = zip(*map_with_progress("Computing features", of_file, files, jobs=jobs), strict=True)
    first_units: dict[str, str | None] = {}
    for file, own_units in zip(files, units, strict=True):
        for channel, unit in own_units.items():
            if first_units.setdefault(channel, unit) != unit:
                raise CutwiseError(
                    f"{file}: the unit of '{channel}' is {unit or 'not given'}, but in an earlier file it is "
                    f"{first_units[channel] or 'not given'}. Convert it, or run the files apart."
                )
    if not same_rate(min(rates), max(rates)):
        warn(f"Rates run from {min(rates):g} to {max(rates):g} Hz. Spectral features are not comparable between rates.")
    table = pl.concat(tables, how="diagonal")
    if flagged := (table["warning"] != "").sum():
        warn(f"{flagged} of {table.height} windows are flat, a single tone or partly empty. See the 'warning' column.")
    return table.select(pl.exclude("warning"), "warning")
