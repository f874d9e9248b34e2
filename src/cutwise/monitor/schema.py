"""The format of the journal: its SQLite tables, their migrations, and the values that a cell may hold.

To change what is stored, append a script to `MIGRATIONS`, and never edit an earlier one. The field names of the
dataclasses here are stored as JSON keys, so renaming one needs a migration too. docs/live.md describes the format.
"""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, TypeAdapter

from cutwise.wear.decision import CHANGE, CONTINUE, INSPECT, MOST_WEAR, UNKNOWN

APPLICATION_ID = int.from_bytes(b"CUTW")
_VERSION_1 = f"""
CREATE TABLE journal (identity TEXT NOT NULL);
INSERT INTO journal VALUES (hex(randomblob(8)));
CREATE TABLE machines (name TEXT PRIMARY KEY, state TEXT NOT NULL);
CREATE TABLE tools (
    id INTEGER PRIMARY KEY, machine TEXT NOT NULL, name TEXT NOT NULL, key TEXT NOT NULL, started TEXT NOT NULL,
    already_cut_min REAL, cuts INTEGER NOT NULL DEFAULT 0, age_s REAL
);
CREATE INDEX tools_by_name ON tools (machine, key);
CREATE TABLE cuts (
    id INTEGER PRIMARY KEY, tool INTEGER NOT NULL REFERENCES tools, finished TEXT NOT NULL, age_s REAL,
    study_row INTEGER, measured_mm REAL, result TEXT NOT NULL, settings TEXT NOT NULL, features TEXT NOT NULL
);
CREATE INDEX cuts_by_tool ON cuts (tool);
CREATE TABLE alarms (
    id INTEGER PRIMARY KEY, machine TEXT NOT NULL, tool INTEGER NOT NULL REFERENCES tools, kind TEXT NOT NULL,
    message TEXT NOT NULL, raised TEXT NOT NULL, acknowledged TEXT, cuts_to_clear INTEGER NOT NULL
);
CREATE INDEX alarms_by_tool ON alarms (tool);
CREATE INDEX open_alarms ON alarms (machine) WHERE acknowledged IS NULL;
CREATE TABLE events (
    id INTEGER PRIMARY KEY, machine TEXT NOT NULL, time TEXT NOT NULL, kind TEXT NOT NULL, details TEXT NOT NULL
);
CREATE TABLE inputs (name TEXT PRIMARY KEY, digest TEXT NOT NULL, size INTEGER, modified INTEGER, cut INTEGER);
CREATE INDEX inputs_by_digest ON inputs (digest);
PRAGMA application_id = {APPLICATION_ID};
"""
_VERSION_2 = """
ALTER TABLE tools ADD COLUMN unjudged_s REAL NOT NULL DEFAULT 0;
ALTER TABLE tools ADD COLUMN ended TEXT;
ALTER TABLE tools ADD COLUMN edge INTEGER NOT NULL DEFAULT 1;
ALTER TABLE tools ADD COLUMN replaces INTEGER REFERENCES tools;
ALTER TABLE tools ADD COLUMN is_latest INTEGER NOT NULL DEFAULT 1;
ALTER TABLE tools ADD COLUMN withdrawn TEXT;
ALTER TABLE tools ADD COLUMN conditions TEXT;
ALTER TABLE tools ADD COLUMN standing TEXT;
ALTER TABLE tools ADD COLUMN model_age REAL;
ALTER TABLE tools ADD COLUMN model_age_unit TEXT;
UPDATE tools SET edge = own.edge, replaces = own.replaces, is_latest = own.is_latest FROM (
    SELECT id, 1 + sum(cuts > 0) OVER edges - (cuts > 0) AS edge, lag(id) OVER edges AS replaces,
        lead(id) OVER edges IS NULL AS is_latest
    FROM tools WINDOW edges AS (PARTITION BY machine, key ORDER BY id)
) AS own WHERE own.id = tools.id;
CREATE INDEX magazine ON tools (machine) WHERE is_latest AND ended IS NULL;
CREATE INDEX tools_by_time ON tools (started);
CREATE INDEX tools_by_machine_and_time ON tools (machine, started);
ALTER TABLE cuts ADD COLUMN measured_at TEXT;
CREATE INDEX readings ON cuts (coalesce(measured_at, finished), tool) WHERE measured_mm IS NOT NULL;
ALTER TABLE alarms ADD COLUMN cut INTEGER;
ALTER TABLE alarms ADD COLUMN withdrawn TEXT;
DROP INDEX open_alarms;
CREATE INDEX open_alarms ON alarms (machine, kind) WHERE acknowledged IS NULL;
CREATE INDEX alarms_by_time ON alarms (raised);
CREATE INDEX alarms_by_machine_and_time ON alarms (machine, raised);
CREATE INDEX corrections ON events (time) WHERE kind = 'correction';
CREATE TABLE receipts (session TEXT NOT NULL, id INTEGER NOT NULL, packets BLOB NOT NULL, PRIMARY KEY (session, id))
    WITHOUT ROWID;
UPDATE machines SET state = json_set(state, '$.sequences', json_array(json_object(
    'run', json_extract(state, '$.run'), 'first', 0, 'last', json_extract(state, '$.seq')
))) WHERE CASE WHEN json_valid(state) THEN json_extract(state, '$.seq') IS NOT NULL END;
"""
MIGRATIONS = (_VERSION_1, _VERSION_2)  # MIGRATIONS[n] takes a file from version n to n + 1; a new file has 0
FORMAT_VERSION = len(MIGRATIONS)

Count = Annotated[int, Field(ge=0, lt=2**63)]
Duration = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_Cells = dict[str, bool | int | float | str | None]
RESULT_TEXTS = (
    "machine",
    "tool",
    "cut",
    "state",
    "action",
    "life_unit",
    "warning",
    "operation",
    "part",
    "start",
)  # the other columns are numbers


@dataclass(frozen=True)
class HistoryPosition:
    """A position in a machine's history. An event that arrives late is applied at the position where it was sent."""

    tool: Count  # id of the tool in use
    cuts: Count  # number of cuts that this tool had finished
    event: Count  # id of the latest event


@dataclass(eq=False)
class SequenceRange:
    """Consecutive sequence numbers from one MQTT sender."""

    run: str | None
    first: Count
    last: int
    blocks: Count = 0  # how many of these messages held samples
    skipped: Count = 0  # how many numbers just before `first` did not arrive in time
    place: HistoryPosition | None = None  # where the skipped messages belong


@dataclass(frozen=True)
class StreamProgress:
    """How far a machine's stream has been judged. Positions count the samples of one channel."""

    samples: Count = 0
    start: Count = 0  # start of the segment that is being split into cuts
    judged: Count = 0  # end of the latest cut
    needed: Count = 0  # the current cut began after this position
    gap_end: Count | None = None
    cutting_s: Duration = 0.0  # cutting time of the current cut
    doubtful_s: Duration = 0.0  # length of the signal that is not yet classified as cutting or air
    is_settled: bool = False  # the latest cut was judged early, so the air after it may still arrive


@dataclass(frozen=True)
class AgentPosition:
    """A moment in an MTConnect agent's buffer, with the value that each data item had then."""

    instance: str
    sequence: Count
    stamp: str
    values: dict[str, str]


@dataclass
class MachineState:
    """All that a machine needs to continue after a restart."""

    tool: Count | None = None
    at: dict[str, float | str] = field(default_factory=dict)  # the value of --at when the conditions were set
    conditions: dict[str, float | str] = field(default_factory=dict)
    was_told_age: bool = False  # --new-tool or --already-cut has been applied
    is_open: bool = False  # samples have arrived since the last end_of_cut event
    progress: StreamProgress = field(default_factory=StreamProgress)
    earlier_cuts: Count = 0  # id of the latest cut when the sender last restarted

    sequences: list[SequenceRange] = field(default_factory=list)  # MQTT: the current range is the last
    spooled: Count = 0  # MQTT: number of the latest record in the spool
    nodes: dict[str, float | str] = field(default_factory=dict)  # OPC UA: the last good value of each event node
    agent: AgentPosition | None = None  # MTConnect: where the use under way began
    is_log: bool = False  # the samples are a control's log
    has_tile: bool = True  # False until it sends signals, since its name may be misspelt, and after it is retired
    is_hidden: bool = False  # in that time, its source has not even sent an event
    last_step: Literal["tool", "cut", "conditions"] = "tool"  # conditions that follow a cut may be for the next tool


def _checked_result(row: dict[str, Any]) -> dict[str, Any]:
    if row.get("action") not in (CONTINUE, INSPECT, CHANGE, UNKNOWN) or not isinstance(row.get("warning"), str):
        raise ValueError("it needs an action and a warning, as the monitor wrote them")
    if wrong := [name for name, cell in row.items() if isinstance(cell, str) and name not in RESULT_TEXTS]:
        raise ValueError(f"'{wrong[0]}' must be a number")
    return {"tool": None, "cut": None, "state": None} | row


def _checked_settings(row: dict[str, Any]) -> dict[str, Any]:
    if not (isinstance(cut := row.get("cut", 0), int | float) and abs(cut) < 2**63):
        raise ValueError("'cut' must be a number")
    return row


STATE_CELL = TypeAdapter(MachineState)
JSON_CELLS: dict[str, TypeAdapter[Any]] = {
    "state": STATE_CELL,
    "result": TypeAdapter(Annotated[_Cells, AfterValidator(_checked_result)]),
    "settings": TypeAdapter(Annotated[_Cells, AfterValidator(_checked_settings)]),
    "features": TypeAdapter(_Cells),
    "standing": TypeAdapter(Annotated[_Cells, AfterValidator(_checked_result)]),
    "conditions": TypeAdapter(dict[str, float | str]),
}
MAY_BE_NULL = ("standing", "conditions")
PLAIN_CELLS: dict[str, TypeAdapter[Any]] = {
    **dict.fromkeys(("identity", "name", "key", "machine", "kind", "message", "raised", "digest"), TypeAdapter(str)),
    **dict.fromkeys(("study_row", "size", "modified", "cut"), TypeAdapter(int | None)),
    **dict.fromkeys(("already_cut_min", "age_s", "model_age"), TypeAdapter(Duration | None)),
    "acknowledged": TypeAdapter(str | None),
    "ended": TypeAdapter(Literal["worn", "broken", "early"] | None),
    "packets": TypeAdapter(bytes),
    **dict.fromkeys(("cuts", "edge"), TypeAdapter(Count)),
    "unjudged_s": TypeAdapter(Duration),
    "measured_mm": TypeAdapter(Annotated[float, Field(ge=0, le=MOST_WEAR)] | None),
}
