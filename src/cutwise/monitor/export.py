"""A journal as a study to train on."""

from collections import Counter
from pathlib import Path

import polars as pl

from cutwise.errors import CutwiseError, listing
from cutwise.io.columns import find_column
from cutwise.io.paths import PathLike
from cutwise.monitor.journal import reading
from cutwise.monitor.judges.judge import HELD, Row
from cutwise.monitor.machine import ONE_MACHINE
from cutwise.monitor.tools import cuts_of
from cutwise.runtime import progress
from cutwise.wear.states import GAP
from cutwise.wear.study import tool_key


def export_study(journal: PathLike, *, machine: str | None = None) -> pl.DataFrame:
    """A monitor's journal as a study: a row for each cut, with its features and the wear measured after it.

    It may be read while the monitor runs. Tools whose age was never told are left out.
    """
    with reading(Path(journal)) as record:
        record.rows("BEGIN")  # one view of a journal that is growing
        tools = record.rows("SELECT * FROM tools WHERE cuts > 0 ORDER BY id")
        if not (
            chosen := [tool for tool in tools if machine is None or tool_key(tool["machine"]) == tool_key(machine)]
        ):
            names = listing(sorted({tool["machine"] for tool in tools}))
            raise CutwiseError(
                f"{journal}: it has no cuts" + (f" of '{machine}', only of: {names}." if tools else " yet.")
            )
        lives, parts = Counter[tuple[str, str]](), []
        for tool in (tool for tool in chosen if tool["already_cut_min"] is not None):
            lives[tool["machine"], tool["key"]] += 1
            place = "" if tool["machine"] == ONE_MACHINE else f" on {tool['machine']}"
            name = f"{tool['name']} #{lives[tool['machine'], tool['key']]}{place}"
            rows = [_study_row(name, number, cut) for number, cut in enumerate(cuts_of(record, tool), start=1)]
            parts.append(pl.DataFrame(rows, infer_schema_length=None, strict=False))
    if not parts:
        raise CutwiseError(
            f"{journal}: no tool's age was ever told, so none can be learned from. Send new_tool events."
        )
    if len(parts) < len(chosen):
        progress.note(f"Left out, because their age was never told: {len(chosen) - len(parts)} of {len(chosen)} tools.")
    table = pl.concat(parts, how="diagonal_relaxed")
    return table.drop("time [min]") if table["time [min]"].count() == 0 else table


def _study_row(tool: str, number: int, cut: Row) -> Row:
    settings, features = cut["settings"], cut["features"]
    time = find_column(settings, "time", source="the journal")
    if time and cut["age_s"] is not None:
        del settings[time]
    return {
        "tool": tool,
        "cut": int(settings.pop("cut", number)),
        "time [min]": None if cut["age_s"] is None else cut["age_s"] / 60,
        "wear [mm]": cut["measured_mm"],
        **settings,
        "warning": GAP if GAP in cut["result"]["warning"].split() else None,
        **{name: value for name, value in features.items() if not name.endswith(HELD)},
    }
