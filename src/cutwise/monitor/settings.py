"""All that a monitor can be told at its start."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path

from cutwise.io.paths import PathLike
from cutwise.io.recordings import Reading
from cutwise.signals.sudden import DEFAULT_FACTOR
from cutwise.wear.model import WearModel


@dataclass(eq=False)
class Settings:
    model: WearModel | None = None
    _: KW_ONLY
    source: PathLike = field(repr=False)  # an address may hold a password
    journal: PathLike | None = None
    out: PathLike | None = None
    new_tool: bool = False
    already_cut: float | None = None  # min
    at: Mapping[str, float | str] = field(default_factory=dict)
    reading: Reading = field(default_factory=Reading)
    window: float | None = None  # s; with no model
    rise: float | None = None  # percent; with no model
    overload: float = DEFAULT_FACTOR
    silence: float | None = None  # s

    speed: float | None = None
    tool: str | None = None
    where: Sequence[str] = ()
    use_measured: bool = False
    settle: float | None = None  # s
    nodes: Mapping[str, str] = field(default_factory=dict)
    event_nodes: Mapping[str, str] = field(default_factory=dict)
    security: str | None = field(default=None, repr=False)
    publish: str | None = field(default=None, repr=False)
    ca_file: Path | None = None

    page: bool | None = None  # by default there is one, except for a replay at speed 0
    host: str = "127.0.0.1"
    port: int | None = None
    token: str | None = field(default=None, repr=False)
