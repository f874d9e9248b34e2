"""The public `Monitor`, which puts together a source, the shop, the journal, the page and the publisher."""

import hashlib
import tempfile
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from cutwise.errors import CutwiseError
from cutwise.io.log_columns import LogColumns, LogRoles
from cutwise.io.output import check_outputs, table_bytes, write_files
from cutwise.io.paths import PathLike
from cutwise.io.recordings import RecordingInfo
from cutwise.monitor.address import MQTT_PORTS, MQTT_TLS, MTCONNECT_TLS, Address, parse_address
from cutwise.monitor.events import Acknowledge, machine_name, read_event
from cutwise.monitor.export import alarm_rows, keeping_up_to_date, results_table, tools_table
from cutwise.monitor.feed import Feed, as_array
from cutwise.monitor.journal import Journal, writing
from cutwise.monitor.machine import ONE_MACHINE
from cutwise.monitor.setup import Setup, Tell
from cutwise.monitor.shop import Shop
from cutwise.monitor.sources import STANDARD_INPUT, SourceOptions, source_address
from cutwise.monitor.stations import Station, configured_stations, new_station
from cutwise.monitor.status import Status
from cutwise.monitor.web.guard import Guard
from cutwise.report.blocks import SIMULATED_LABEL, Summary
from cutwise.report.render import render_page
from cutwise.report.shop import shop_page, shop_summary
from cutwise.runtime.display import Reported
from cutwise.signals.breakage import DEFAULT_FACTOR
from cutwise.signals.features import Windowing
from cutwise.signals.further_features import Bands, Orders
from cutwise.signals.uses import UseMeter
from cutwise.wear.cut import Row

if TYPE_CHECKING:
    from cutwise.monitor.web.server import PageServer


@dataclass(frozen=True)
class MonitorResult(Reported):
    """What the journal held when the monitor ended."""

    cuts: pl.DataFrame  # one row for each cut, with the columns of `wear predict`
    alarms: list[Row]
    is_cut_short: bool  # a replay was stopped before its end
    tools: pl.DataFrame  # one row for each tool, with its uses, its cutting time and its state
    summary: Summary  # the same in words

    @property
    def page(self) -> Summary:
        return shop_page(self.summary, self.cuts, self.tools, self.alarms)


@dataclass(eq=False, kw_only=True)
class Monitor(SourceOptions):
    """Watch machines while they cut: judge each cut, raise alarms, keep a journal and serve a page.

    The monitor only gives advice, and never controls a machine. The parameters are the options of
    `cutwise wear monitor`. All but `model` are given by keyword, and one that the source does not take is refused.

    Parameters
    ----------
    model : WearModel, optional
        A fitted model. Without one, each cut's load is compared with that of a fresh tool.
    source : str or path
        A study, a recording or a control's log to replay, a folder to watch, "-" for CSV on standard input,
        "mqtt://HOST:PORT/TOPIC", "opc.tcp://HOST:PORT" or "mtconnect://HOST:PORT/DEVICE".
        "mqtts://" and "mtconnects://" use TLS.
    config : path, optional
        In place of `source`: a TOML file with several machines, and a model or limits for each tool.
    report : path, optional
        An HTML page with each tool's uses, cutting time and state, which is written at the end.
    journal : path, optional
        The SQLite file that records tools, cuts and alarms, and from which a restart continues.
        By default a live source gets one in the working folder, and a replay keeps none.
    out : path, optional
        A .csv, .xlsx or .parquet table that is kept up to date with one row for each cut.
    new_tool : bool, default False
        Each machine's first tool is new, or in a control's log each tool at its first use.
        This is applied only once for each journal.
    already_cut : float, optional
        Minutes that each machine's first tool has already cut. This is applied only once for each journal.
    at : mapping, optional
        Cutting conditions by name, such as `{"ap": 3}`. A name without a unit is in the model's unit.
    reading : Reading, optional
        How to read the signals: channels, units and the sampling rate in Hz.
    window : float, default 0.5
        Without a model: the length of a feature window in s.
    bands, orders, spindle : optional
        Without a model: further features for the journal, as for `window_features`. A model has its own.
    roles : mapping, optional
        For a control's log: the column that has each role, such as `{"tool": "T_act"}`.
    devices : path, optional
        For the log of an MTConnect adapter: the agent's Devices.xml, from which the roles are taken.
    device : str, optional
        The name of the MTConnect device.
    rise : float, optional
        Without a model: the lasting rise of the load in percent at which the action is "inspect". At twice that, it
        is "change". By default the first is learned from the scatter between parts, and the second is 50.
    overload : float, default 1.6
        The ratio of the load to its earlier maximum at which a breakage or overload alarm is raised.
    silence : float, optional
        Seconds without data after which a machine is shown as unknown, unless its sender has ended the cut.
        By default 5, and no limit for a folder.
    speed : float, default 1
        For a replay: the multiple of real time. 0 replays as fast as possible.
    tool : str, optional
        For a study: the column that names the tool. By default it is the model's.
    where : sequence of str, optional
        For a study: conditions that select rows, such as `["cut<=4"]`.
    use_measured : bool, default False
        For a study and a model: correct later predictions with the study's measured wear.
    settle : float, default 2
        For a folder: seconds for which a file must stay unchanged before it is read.
    nodes : mapping, optional
        For OPC UA: each channel's node id, such as `{"Fx [N]": "ns=2;s=Fx"}`.
    event_nodes : mapping, optional
        For OPC UA: the node ids of "tool", "new_tool", "end_of_cut", "wear_mm" and any conditions.
    security : str, optional
        For OPC UA: "POLICY,MODE,CERTIFICATE,KEY,SERVER_CERTIFICATE", to sign and encrypt.
    publish : str, optional
        "mqtt://HOST:PORT/PREFIX" or "mqtts://...", to which cuts, alarms and states are published.
    ca_file : Path, optional
        The PEM certificate to trust for "mqtts://" and "mtconnects://".
    page : bool, optional
        Whether to serve the page. By default it is served, except for a replay at speed 0.
    host : str, default "127.0.0.1"
        The address that the page listens on. Any but a loopback address needs `token`.
    port : int, optional
        The page's port. By default it is 8765, or any free port if that is taken.
    token : str, optional
        The page's password, of 12 characters or more.
    on_news : callable, optional
        Called as `on_news(kind, content)` with a dictionary for each "cut", "alarm", "state" and "note".
        It must return quickly, because the judging waits for it.

    Attributes
    ----------
    is_running : threading.Event
        Set while other threads may call `send`.
    url : str or None
        The page's address, once it is served.

    Examples
    --------
    >>> import cutwise
    >>> model = cutwise.load("wear.cutwise")  # doctest: +SKIP
    >>> result = cutwise.Monitor(model, source="next_tool.csv", speed=0).run()  # doctest: +SKIP
    >>> result.cuts["action"][0]  # doctest: +SKIP
    'continue'
    """

    config: PathLike | None = None
    report: PathLike | None = None
    new_tool: bool = False
    window: float | None = None
    bands: Bands | None = None
    orders: Orders | None = None
    spindle: float | None = None
    rise: float | None = None
    overload: float = DEFAULT_FACTOR
    silence: float | None = None
    publish: str | None = field(default=None, repr=False)
    page: bool | None = None
    host: str = "127.0.0.1"
    port: int | None = None
    token: str | None = field(default=None, repr=False)
    on_news: Tell | None = None
    is_running: threading.Event = field(default_factory=threading.Event, init=False, repr=False)
    url: str | None = field(default=None, init=False)  # the page's
    _shop: Shop | None = field(default=None, init=False, repr=False)
    _stations: list[Station] = field(default_factory=list, init=False, repr=False)
    _failure: Exception | None = field(default=None, init=False, repr=False)
    _is_stopped: bool = field(default=False, init=False, repr=False)

    def run(self) -> MonitorResult:
        """Watch the source until it ends or `stop` is called.

        Returns
        -------
        MonitorResult
            `cuts` is a table of the journal's cuts, and `alarms` a list of its alarms as dictionaries.
            `is_cut_short` is True if a replay was stopped before its end. `tools` is a table with a row for each tool:
            its `uses`, `cutting [s]`, `edges`, and its latest edge's `age [s]`, `level`, `action` and `warning`.
        """
        stations = self._stations = configured_stations(self) if self.config else [new_station(self, ONE_MACHINE, {})]
        listeners, publish_to = [self.on_news] if self.on_news else [], self._publish_address()
        out, report = (Path(path) if path else None for path in (self.out, self.report))
        columns, is_live = stations[0].assessor.judge.columns, any(own.source.is_live for own in stations)
        with ExitStack() as stack:
            path = self._journal_path(stack, is_live=is_live)
            check_outputs(tables=[out], others=[path, report], inputs=[file for own in stations for file in own.files])
            page = self._open_page(stack)
            journal = stack.enter_context(writing(path, is_kept=is_live or bool(self.journal)))
            shop = self._shop = self._new_shop(journal, listeners)
            if publish_to:
                from cutwise.monitor.publisher import Publisher

                publisher = Publisher(publish_to, self.ca_file, shop.connections[0])
                listeners.insert(0, stack.enter_context(closing(publisher)).tell)
            if out and (self.speed != 0 or is_live):
                listeners.append(stack.enter_context(keeping_up_to_date(out, path, columns)))
            if is_live:
                _load_kernels(for_logs=any(own.source.is_live and not own.intake.sensors for own in stations))
                shop.announce(f"The journal is {path}.")
            if page:
                stack.enter_context(page.serving(shop, self._page_header(), self.send))
                shop.announce(f"The page is at {self.url}")
            if self._is_stopped:  # before there was a shop to stop
                shop.stop()
            shop.run(self.is_running)
            cuts, tools, alarms = results_table(journal, columns), tools_table(journal), alarm_rows(journal)
        summary = shop_summary(
            self._page_header()["source"], tools, alarms, is_simulated=self._caveat() == SIMULATED_LABEL
        )
        result = MonitorResult(cuts, alarms, self._is_stopped and not (is_live or shop.has_ended), tools, summary)
        contents = {out: table_bytes(cuts, out)} if out else {}
        write_files(contents | ({report: render_page(result.page)} if report else {}))
        if self._failure:
            raise self._failure
        return result

    def stop(self) -> None:
        """Make `run` return after it has judged what has arrived. Call it from another thread or a signal handler."""
        self._is_stopped = True
        if self._shop:
            self._shop.stop()

    def send(self, event: Mapping[str, Any], machine: object = None) -> str:
        """Apply an event from another thread, and wait until it is in the journal.

        Parameters
        ----------
        event : mapping
            An event as the manual describes it, such as `{"event": "measured_wear", "wear_mm": 0.18}`.
        machine : str, optional
            The machine's name. It is needed if the source has several machines.

        Returns
        -------
        str
            A sentence that says what was done.
        """
        if self._shop is None or not self.is_running.is_set():
            raise CutwiseError("The monitor is not running. Call `run` in another thread first.")
        first = self._stations[0]
        if machine is None and (first.source.has_many or len(self._stations) > 1):
            raise CutwiseError('This monitor has several machines. Name one, as in "machine": "mill3".')
        parsed, name = read_event(event), first.name if machine is None else machine
        if not isinstance(parsed, Acknowledge):
            self._shop.connection_of(machine_name(name)).source.catch_up()
        return self._shop.request(name, parsed)

    def statuses(self) -> list[Status]:
        """Return what the page shows. Any thread may call this.

        Returns
        -------
        list of dict
            For each machine, among others: "machine", "tool", "action", "causes" (why the action is unknown),
            "cutting_min" (the tool's age in minutes), "latest" (the latest cut's row) and "alarms".
        """
        return self._shop.statuses() if self._shop else []

    def _journal_path(self, stack: ExitStack, *, is_live: bool) -> Path:
        """A live source always has a journal, so that a restart loses no tool's age and no measurement."""
        if self.journal:
            return Path(self.journal)
        if not is_live:
            return Path(stack.enter_context(tempfile.TemporaryDirectory()), "replay.sqlite")
        if str(self.source) == STANDARD_INPUT:  # it may be another machine than last time
            stamp = time.strftime("%Y%m%d-%H%M%S")
            paths = (Path(f"monitor-{stamp}{f'-{k}' * bool(k)}.sqlite") for k in range(10**6))
            return next(path for path in paths if not path.exists())
        place = str(source_address(self) or Path(self.config or self.source).resolve())
        return Path(f"monitor-{hashlib.sha256(place.encode(errors='replace')).hexdigest()[:8]}.sqlite")

    def _new_shop(self, journal: Journal, listeners: list[Tell]) -> Shop:
        def tell(kind: str, content: dict[str, Any]) -> None:
            for listener in listeners:
                try:
                    listener(kind, content)
                except Exception as failure:  # it ends the run, but must not undo the cut that is being recorded
                    self._failure = self._failure or failure
                    self.stop()

        shop, has_age = Shop(journal, tell), False
        for own in self._stations:
            age = 0.0 if own.options.new_tool else own.options.already_cut
            setup = Setup(journal, own.assessor, own.intake, tell, own.options.at, age, tools=own.tools)
            shop.connect(own.name, own.source, setup, own.options.silence or own.source.silence)
            has_age |= age is not None
        if has_age and any(machine.is_resumed for machine in shop.machines.values()):
            shop.announce("The tool's age is taken from the journal. --new-tool and --already-cut apply only once.")
        if caveat := self._caveat():
            shop.announce(caveat)
        return shop

    def _caveat(self) -> str:
        models = [each.model for own in self._stations for each in (own.assessor, *own.tools.values())]
        fitted = [model.fitted_ for model in models if model]
        if any(own.source.is_simulated for own in self._stations) or any(own.origin.is_simulated for own in fitted):
            return SIMULATED_LABEL
        return next((own.validation.conclusion() for own in fitted if not own.validation.is_sound), "")

    def _publish_address(self) -> Address | None:
        """Checks --publish, and --ca-file, which serves both it and the source."""
        address = None if self.publish is None else parse_address(self.publish, "publish", MQTT_PORTS)
        sources = [source_address(own.options) for own in self._stations]
        if self.ca_file and not any(each and each.scheme in (MQTT_TLS, MTCONNECT_TLS) for each in (address, *sources)):
            raise CutwiseError("--ca-file can be used only with an mqtts:// or mtconnects:// address. Leave it out.")
        if address:
            from cutwise.monitor.publisher import check_topics

            for source in sources:
                check_topics(address, source)
        return address

    def _open_page(self, stack: ExitStack) -> "PageServer | None":
        """Open the port now, so that a busy one is refused before anything is written."""
        guard = Guard(self.host, self.token)
        is_usual = self.speed != 0 or self.port is not None
        if not (is_usual if self.page is None else self.page):
            return None
        from cutwise.monitor.web.server import PageServer

        page = PageServer(self.host, self.port, guard)
        stack.enter_context(page.socket)
        self.url = page.url
        return page

    def _page_header(self) -> dict[str, str]:
        name = str(source_address(self) or Path(self.config or self.source).resolve().name)
        return {
            "source": "standard input" if str(self.source) == STANDARD_INPUT else name,
            "judged_by": f"judged by a model of {self.model.fitted_.origin.study}"
            if self.model
            else "as configured"
            if self.config
            else "without a model",
            "caveat": self._caveat(),
        }


def _load_kernels(*, for_logs: bool) -> None:
    """Load the compiled functions now, so that the first live samples do not wait for them."""
    feed = Feed(Windowing(), 2.0, lambda _: None, lambda _: None, lambda _: None)
    feed.push(RecordingInfo(channels=["F"], units=["N"], rate=100.0), as_array([np.arange(200.0) % 2]))
    feed.close(is_cut=True)
    if for_logs:
        meter, times = UseMeter(columns := LogColumns(LogRoles(loads=["load"]), "")), np.arange(3.0)
        meter.push(columns.block(times, times, {"load": pl.Series(times)}))
        meter.close()
