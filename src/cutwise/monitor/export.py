"""A journal as tables: the rows of `wear predict`, kept up to date in the `-o` file, and a study to train on."""

import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import polars as pl

from cutwise.errors import CutwiseError, collecting_warnings, listing, warn
from cutwise.io.columns import find_column
from cutwise.io.formats import Dialect
from cutwise.io.output import table_bytes, write_files
from cutwise.io.paths import PathLike, natural_order
from cutwise.io.tables import read_cells
from cutwise.monitor.baseline import HELD
from cutwise.monitor.journal import Journal, reading
from cutwise.monitor.machine import CUT, ONE_MACHINE
from cutwise.monitor.operations import PRIVATE
from cutwise.monitor.schema import RESULT_TEXTS
from cutwise.monitor.setup import Tell
from cutwise.monitor.tools import RECENT_CUTS, cuts_of, most_urgent
from cutwise.report.warnings import warning_codes
from cutwise.runtime import progress
from cutwise.wear.cut import Row
from cutwise.wear.decision import GAP, UNKNOWN, untrusted
from cutwise.wear.ends import EARLY
from cutwise.wear.sensors import CUTTING
from cutwise.wear.study import tool_key, whole_if_possible

_BATCH = 5000  # cuts, so that only the table itself grows with the journal
_TOOL_COLUMNS = {
    "machine": pl.String, "tool": pl.String, "uses": pl.Int64, CUTTING: pl.Float64, "edges": pl.Int64,
    "age [s]": pl.Float64, "level": pl.Float64, "action": pl.String, "warning": pl.String,
}  # fmt: skip
_SHORTEST_REST, _REST_PER_WORK = 0.5, 100  # s, and a factor: the table of a long journal is written less often


def results_table(journal: Journal, columns: Sequence[str]) -> pl.DataFrame:
    """A row for each cut, with at least the judge's `columns`. A replayed study's rows are in its own order."""
    parts, last = [_results([{"machine": ONE_MACHINE, "tool": "", "cut": "", **untrusted().row(columns)}]).clear()], 0
    query = (
        "SELECT cuts.id, machine, study_row, result FROM cuts JOIN tools ON tools.id = tool "
        "WHERE cuts.id > ? ORDER BY cuts.id LIMIT ?"
    )
    while rows := journal.rows(query, last, _BATCH):
        cells = [{"machine": row["machine"], **row["result"], "row": row["study_row"]} for row in rows]
        parts, last = [*parts, _results(cells)], rows[-1]["id"]
    table = pl.concat(parts, how="diagonal")
    if last:
        is_one_study = not table["row"].has_nulls() and table["row"].is_unique().all()
        table = (table.sort("row") if is_one_study else table).drop("row")
    table = table.with_columns(whole_if_possible(table["tool"]), whole_if_possible(table["cut"]))
    if "start" in table.columns:  # the rows of a control's log
        seconds = table["start"].cast(pl.Float64, strict=False)
        table = table.with_columns(whole_if_possible(table["operation"]), whole_if_possible(table["part"]))
        table = table.with_columns(seconds) if seconds.count() == table["start"].count() else table
        table = table.select(
            *(first := ["machine", "tool", "cut", "operation", "part", "start", CUTTING]), pl.exclude(first)
        )
    return table.drop("machine") if (table["machine"] == ONE_MACHINE).all() else table


def _results(rows: list[Row]) -> pl.DataFrame:
    names = dict.fromkeys(chain.from_iterable(dict.fromkeys(map(tuple, rows))))
    return pl.DataFrame(rows, {name: pl.String if name in RESULT_TEXTS else pl.Float64 for name in names}, strict=False)


def tools_table(journal: Journal) -> pl.DataFrame:
    """A row for each tool of each machine: what all its edges have cut, and the state of its latest edge."""
    tools: dict[tuple[str, str], list[Row]] = {}
    for edge in journal.rows("SELECT * FROM tools WHERE withdrawn IS NULL ORDER BY edge, id"):
        tools.setdefault((edge["machine"], edge["key"]), []).append(edge)
    rows = [_tool_row(journal, edges) for edges in tools.values() if any(edge["cuts"] for edge in edges)]
    rows.sort(key=lambda row: (row["machine"], natural_order(Path(row["tool"]))))
    table = pl.DataFrame(rows, _TOOL_COLUMNS)
    table = table.with_columns(whole_if_possible(table["tool"]))
    return table.drop("machine") if (table["machine"] == ONE_MACHINE).all() else table


def _tool_row(journal: Journal, edges: list[Row]) -> Row:
    """The state is that of the operation which, at its latest cut, called for most attention."""
    query, edge = "SELECT id, result FROM cuts WHERE tool = ? ORDER BY id DESC LIMIT ?", edges[-1]
    recent = [cut["result"] for cut in journal.rows(query, edge["id"], RECENT_CUTS)[::-1]]
    worst = edge["standing"] or most_urgent(recent)
    times = [own["age_s"] - 60 * (own["already_cut_min"] or 0) for own in edges if own["age_s"] is not None]
    return {
        "machine": edge["machine"],
        "tool": edge["name"],
        "uses": sum(own["cuts"] for own in edges),
        CUTTING: round(sum(times), 1) if times else None,
        "edges": sum(own["cuts"] > 0 for own in edges[:-1]) + 1,
        "age [s]": None if edge["already_cut_min"] is None else round(edge["age_s"] or 0.0, 1),
        "level": worst.get("level"),
        "action": worst.get("action", UNKNOWN),
        "warning": worst.get("warning", ""),
    }


def alarm_rows(journal: Journal) -> list[Row]:
    query = (
        "SELECT alarms.id, alarms.machine, name AS tool, kind, message, raised, acknowledged "
        "FROM alarms JOIN tools ON tools.id = tool ORDER BY alarms.id"
    )
    return journal.rows(query)


def is_results_table(path: Path) -> bool:
    try:
        with collecting_warnings():
            return {"tool", "cut", "state", "action", "warning"} <= set(read_cells(path, Dialect()).columns)
    except CutwiseError:
        return False


@contextmanager
def keeping_up_to_date(path: Path, journal_path: Path, columns: Sequence[str]) -> Iterator[Tell]:
    """Rewrite the `-o` table in a thread of its own, so that no machine waits. Yields the listener that wakes it."""
    is_behind, is_closed = threading.Event(), threading.Event()

    def keep_up() -> None:
        has_failed = False
        while is_behind.wait() and not is_closed.is_set():
            is_behind.clear()
            start = time.thread_time()
            try:
                with reading(journal_path) as journal:
                    write_files({path: table_bytes(results_table(journal, columns), path)})
                has_failed = False
            except CutwiseError as failure:  # a spreadsheet may have it open
                if not has_failed:
                    warn(f"{failure} The cuts are in the journal, and the table will be written again soon.")
                has_failed = True
                is_behind.set()
            is_closed.wait(max(_SHORTEST_REST, _REST_PER_WORK * (time.thread_time() - start)))

    thread = threading.Thread(target=keep_up, daemon=True)
    thread.start()
    try:
        yield lambda kind, _: is_behind.set() if kind == CUT else None
    finally:
        is_closed.set()
        is_behind.set()
        thread.join()


def export_study(journal: PathLike, *, machine: str | None = None) -> pl.DataFrame:
    """Turn a monitor's journal into a study that `WearModel.fit` can learn from.

    The journal may be read while the monitor runs. Tools whose age was never given are left out.

    Parameters
    ----------
    journal : str or Path
        The journal's SQLite file.
    machine : str, optional
        Keep only this machine's tools.

    Returns
    -------
    polars.DataFrame
        A row for each cut: `tool`, `cut`, `time [min]`, the `wear [mm]` that was measured after it, its cutting
        conditions and its features. If any tool change gave a reason, `end` has it on each tool's last row.

    Examples
    --------
    >>> import pathlib, cutwise
    >>> _ = pathlib.Path("cuts.csv").write_text("tool,cut,Fx_rms [N]\\nT1,1,100\\nT1,2,104\\n")
    >>> _ = cutwise.Monitor(source="cuts.csv", speed=0, journal="cuts.sqlite").run()
    >>> cutwise.export_study("cuts.sqlite").select("tool", "cut", "Fx_rms [N]").rows()
    [('T1 #1', 1, 100.0), ('T1 #1', 2, 104.0)]
    """
    with reading(Path(journal)) as record:
        record.rows("BEGIN")  # one view of a journal that is growing
        edges = [edge for edge in record.rows("SELECT * FROM tools ORDER BY id") if not edge.get("withdrawn")]
        edges = _in_order_of_use(edges)
        tools = [edge for edge in edges if edge["cuts"]]
        chosen = [tool for tool in tools if machine is None or tool_key(tool["machine"]) == tool_key(machine)]
        if not chosen:
            names = listing(sorted({tool["machine"] for tool in tools}))
            raise CutwiseError(
                f"{journal}: it has no cuts" + (f" of '{machine}', only of: {names}." if tools else " yet.")
            )
        has_ends = any(tool.get("ended") for tool in chosen)  # a journal of format 1 has no such column
        latest = {(own["machine"], own["key"]): own["id"] for own in edges}
        lives, parts = Counter[tuple[str, str]](), []
        for tool in (tool for tool in chosen if tool["already_cut_min"] is not None):
            lives[tool["machine"], tool["key"]] += 1
            place = "" if tool["machine"] == ONE_MACHINE else f" on {tool['machine']}"
            name = f"{tool['name']} #{lives[tool['machine'], tool['key']]}{place}"
            rows = [_study_row(name, number, cut) for number, cut in enumerate(cuts_of(record, tool), start=1)]
            if has_ends:
                is_in_use = latest[tool["machine"], tool["key"]] == tool["id"]
                rows[-1]["end"] = tool.get("ended") or (EARLY if is_in_use else None)
            parts.append(pl.DataFrame(rows, infer_schema_length=None, strict=False))
    if not parts:
        raise CutwiseError(
            f"{journal}: no tool's age was ever given, so there is nothing to learn from. Send new_tool events."
        )
    if len(parts) < len(chosen):
        progress.note(f"{len(chosen) - len(parts)} of the {len(chosen)} tools are left out: their age was never given.")
    table = pl.concat(parts, how="diagonal_relaxed")
    if "end" in table.columns:
        table = table.drop("end").insert_column(4, table["end"])
    return table.drop("time [min]") if table["time [min]"].count() == 0 else table


def _in_order_of_use(edges: list[Row]) -> list[Row]:
    """Each name keeps its places. An edge that was entered late has a higher id than those that followed it."""
    waiting: dict[tuple[str, str], list[Row]] = {}
    for edge in sorted(edges, key=lambda edge: (edge.get("edge", 0), edge["id"]), reverse=True):
        waiting.setdefault((edge["machine"], edge["key"]), []).append(edge)
    return [waiting[edge["machine"], edge["key"]].pop() for edge in edges]


def _study_row(tool: str, number: int, cut: Row) -> Row:
    conditions, features = cut["settings"], cut["features"]
    time = find_column(conditions, "time", source="the journal")
    if time and cut["age_s"] is not None:
        del conditions[time]
    return {
        "tool": tool,
        "cut": int(conditions.pop("cut", number)),
        "time [min]": None if cut["age_s"] is None else cut["age_s"] / 60,
        "wear [mm]": cut["measured_mm"],
        **conditions,
        "warning": GAP if GAP in warning_codes(cut["result"]["warning"]) else None,
        **{name: value for name, value in features.items() if not name.endswith(HELD) and not name.startswith(PRIVATE)},
    }
