"""The sources of samples and events, and the interface between a source and the monitor.

A source subclasses `ThreadedSource`, lists the options that it takes, and hands what it reads to a `Sink`.
`_SOURCES` says which class reads which kind of `--source`.
"""

import pkgutil
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np

from cutwise.errors import CutwiseError
from cutwise.io.logs import LogReading
from cutwise.io.paths import PathLike
from cutwise.io.recordings import Reading, RecordingInfo, RecordingStream
from cutwise.monitor.address import MQTT_PORTS, MTCONNECT_TLS, Address, parse_address
from cutwise.monitor.feed import Intake, as_array
from cutwise.monitor.journal import Journal
from cutwise.monitor.machine import Machine
from cutwise.monitor.operations import FEATURES
from cutwise.units import split_header
from cutwise.wear.model import WearModel
from cutwise.wear.ready_features import ReadyFeatures
from cutwise.wear.study import is_study, study_of_recordings

# By URL scheme or kind of path: the class, which is imported only when it is used, and a scheme's default port.
_SOURCES: dict[str, tuple[str, int | None]] = {
    "mqtt": ("mqtt:Mqtt", MQTT_PORTS["mqtt"]),
    "mqtts": ("mqtt:Mqtt", MQTT_PORTS["mqtts"]),
    "opc.tcp": ("opcua:OpcUa", 4840),
    "mtconnect": ("mtconnect:MTConnect", 5000),
    MTCONNECT_TLS: ("mtconnect:MTConnect", 443),
    "log": ("log:LogReplay", None),
    "stdin": ("pipe:Pipe", None),
    "folder": ("folder:Folder", None),
    "recording": ("replay:RecordingReplay", None),
    "study": ("replay:StudyReplay", None),
}
STANDARD_INPUT = "-"
QUEUE_BYTES = 2**26  # the most that a live source reads ahead of the judging
MESSAGE_OVERHEAD = 4096  # bytes added to each message's size, so that the number of small ones is bounded too
CATCH_UP_TIMEOUT = 15.0  # s
_JOIN_TIMEOUT = 2.0  # s
_CHUNK_VALUES = 2**18

MachineWork = Callable[[Machine], object]


class Stopped(Exception):
    """The monitor is stopping, and takes no more work."""


@dataclass(eq=False)
class SourceOptions:
    """The parameters of `Monitor` that a source may read. `Monitor` describes them."""

    model: WearModel | None = None
    _: KW_ONLY
    source: PathLike = field(default="", repr=False)  # an address may contain a password
    journal: PathLike | None = None
    out: PathLike | None = None
    already_cut: float | None = None
    at: Mapping[str, float | str] = field(default_factory=dict)
    reading: Reading = field(default_factory=Reading)
    speed: float | None = None
    tool: str | None = None
    where: Sequence[str] = ()
    use_measured: bool = False
    settle: float | None = None
    nodes: Mapping[str, str] = field(default_factory=dict)
    event_nodes: Mapping[str, str] = field(default_factory=dict)
    security: str | None = field(default=None, repr=False)
    ca_file: Path | None = None
    roles: Mapping[str, str] = field(default_factory=dict)
    devices: PathLike | None = None
    device: str | None = None

    @property
    def log_reading(self) -> LogReading:
        roles = {"tool": self.tool, **self.roles} if self.tool and self.roles else self.roles
        return LogReading(self.reading, roles, self.devices, self.device)


class Sink(Protocol):
    """What a source may use of the monitor, from its own thread.

    Each call joins one queue, which the monitor works through in order. A call waits while the queue is full, and
    raises `Stopped` once the monitor is stopping. If a live source's work fails, that input is counted as dropped.
    """

    machine_name: str
    intake: Intake  # converts channels, units and rates to those that are judged
    journal: Journal  # only for submitted work; the source's thread opens `journal.path` itself
    closed: threading.Event  # set when the source should return from `read`

    def add_samples(self, signals: RecordingInfo, block: np.ndarray, *, is_live: bool = True) -> None:
        """Judge a (channels, samples) block. It is not live if it can be read again after a restart."""

    def add_gap(self, samples: int | None, cause: str) -> None:
        """Record that samples were lost, and how many if that is known."""

    def add_event(self, event: bytes) -> None:
        """Apply an event that is given as JSON."""

    def submit(self, work: MachineWork, size: int = 0) -> None:
        """Run `work` with the machine, for example to record a whole cut. It holds `size` bytes while it waits."""

    def submit_and_wait(self, work: MachineWork) -> bool:
        """Like `submit`, but wait until the work is done, and return whether it succeeded."""

    def drop(self, cause: str) -> None:
        """Count an input that cannot be used, and tell the user why."""

    def note(self, text: str) -> None:
        """Tell the user something. This call never waits."""

    def set_link(self, fault: str | None) -> None:
        """Say why the source cannot be reached, or None when it is connected."""

    def end(self, failure: Exception | None = None) -> None:
        """End the run after the work that is queued, with this error if there is one. This call never waits."""


class DirectSink(Sink, Protocol):
    """For a source that skips the queue and judges on its own thread, as MQTT does for speed.

    The other members may be used only inside `run_now`, or in a hook that the monitor calls.
    """

    counts: Counter[str]

    def run_now(self, work: Callable[[], object]) -> None:
        """Run `work` on the caller's thread, while the monitor's thread waits."""

    def machine(self, name: str) -> Machine:
        """The machine with this name, which is created if it is new."""

    def guarded(self, name: str, work: Callable[[], object]) -> bool:
        """Run one machine's work. If it fails, count it as dropped and return False."""

    def change_link(self, fault: str | None) -> None:
        """Like `set_link`, with immediate effect."""

    def report_delay(self, seconds: float) -> None:
        """Say how long the oldest input has waited to be judged."""


class MonitorSource:
    """The hooks that the monitor calls. The constructor checks its `SourceOptions`, and must not connect or write."""

    description: str  # for messages, such as "a watched folder"
    options: Sequence[str]  # those of the options in `_check_options` that this source takes
    files: Sequence[Path] = ()  # the files that it reads, which no output may overwrite
    is_live = True  # a source that is not live can be read again, so any error in it ends the run
    has_many = False  # it may deliver more than one machine
    is_simulated = False
    silence = 5.0  # s; the default of --silence
    queue_bytes = QUEUE_BYTES

    def start(self, sink: DirectSink, machines: Sequence[Machine]) -> None:
        """Start reading. `machines` are those that exist already, with the state that the journal has for them."""
        raise NotImplementedError

    def tick(self) -> None:
        """Called about ten times a second."""

    def save(self) -> None:
        """Called inside each transaction that saves a machine, to save the source's own state with it."""

    def catch_up(self) -> None:
        """Wait until all that was cut so far is queued. Called from an operator's thread, before their event."""

    def drain(self, deadline: float) -> None:
        """Called at a stop, to judge what was read ahead until this `time.monotonic()`."""

    def finish(self) -> None:
        """Called after an orderly stop, when the journal is up to date."""

    def close(self) -> None:
        """Called last, however the run ended."""


class ThreadedSource(MonitorSource):
    """A source for one machine, which only has to fill in `read`."""

    def read(self, sink: Sink) -> None:
        """Runs in a thread of its own. When it returns or raises, the run ends."""
        raise NotImplementedError

    def start(self, sink: Sink, machines: Sequence[Machine]) -> None:
        machines[0].resume_after_gap()
        self._thread = threading.Thread(target=self._run, args=[sink], daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._thread.join(_JOIN_TIMEOUT)

    def _run(self, sink: Sink) -> None:
        try:
            self.read(sink)
        except Exception as failure:
            sink.end(failure)
        else:
            sink.end()


def open_source(options: SourceOptions, tool_models: Sequence[WearModel] = ()) -> MonitorSource:
    """Make the source that `options.source` names, after refusing the options that it does not take."""
    path, address, model = Path(options.source), source_address(options), options.model
    needs_table = model is not None and isinstance(model.fitted_.inputs, ReadyFeatures)
    has_sensors = model is not None and not needs_table
    if address:
        kind = address.scheme
    elif str(options.source) == STANDARD_INPUT:
        kind = "stdin"
    elif path.is_dir():
        kind = "folder"
    elif not path.exists():
        raise CutwiseError(f"--source {path}: there is no such file or folder. Check the path.")
    elif not options.where and options.log_reading.is_log(path, needs_context=has_sensors):
        kind = "log"
    elif needs_table or is_study(path, options.tool or (model.tool if model else None), options.reading.dialect):
        kind = "study"
    else:
        kind = "recording"
    source_class = pkgutil.resolve_name(f"{__name__}.{_SOURCES[kind][0]}")
    _check_options(options, source_class)
    if kind in ("log", "mtconnect", MTCONNECT_TLS):
        for own in filter(None, [None if has_sensors and kind == "log" else model, *tool_models]):
            if not reads_logs(own):
                raise CutwiseError(
                    f"The model of {own.fitted_.origin.study} needs signals or features that a control's log does not "
                    "give. Fit one on a study that `cutwise wear export` made from such a log."
                )
    if kind not in ("study", "log", "mtconnect", MTCONNECT_TLS):
        if model and needs_table and not ("--role" in source_class.options and reads_logs(model)):
            raise CutwiseError(
                "The model was fitted on a table of features, so it cannot read signals. Fit a model on recordings."
            )
        if model and model.fitted_.clock and not needs_table:  # a live source may get a condition later, by an event
            model.fitted_.conditions.with_given(study_of_recordings([path]), options.at, may_lack=source_class.is_live)
    return source_class(options)


def reads_logs(model: WearModel) -> bool:
    """Whether a model needs no features but those that a control's log gives."""
    inputs = model.fitted_.inputs
    return isinstance(inputs, ReadyFeatures) and all(split_header(own.header)[0] in FEATURES for own in inputs.columns)


def source_address(options: SourceOptions) -> Address | None:
    """The address in `options.source`, or None if that is a path."""
    text, ports = str(options.source), {scheme: port for scheme, (_, port) in _SOURCES.items() if port}
    return parse_address(text, "source", ports) if "://" in text else None


def chunks(stream: RecordingStream, seconds: float) -> Iterator[np.ndarray]:
    """The stream as (channels, samples) blocks of at most `seconds`."""
    most = max(1, min(round(seconds * stream.known_rate()), _CHUNK_VALUES // len(stream.channels)))
    for block in stream.blocks:
        for first in range(0, len(block[0]), most):
            yield as_array([values[first : first + most] for values in block])


def _check_options(options: SourceOptions, source_class: type[MonitorSource]) -> None:
    is_given = {
        "--speed": options.speed is not None,
        "--settle": options.settle is not None,
        "--node": options.nodes,
        "--event-node": options.event_nodes,
        "--security": options.security,
        "--role": options.roles,
        "--devices": options.devices,
        "--device": options.device,
        "--where": options.where,
        "--use-measured": options.use_measured,
        "--already-cut": options.already_cut,
        "--from": options.reading.start is not None,
        "--to": options.reading.stop is not None,
    }
    for option in is_given:
        if is_given[option] and option not in source_class.options:
            raise CutwiseError(f"{option} cannot be used with {source_class.description}. Leave it out.")
