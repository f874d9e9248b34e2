"""A device of an MTConnect agent, read by `probe`, `current` and `sample`. The monitor sends only GET requests.

The journal keeps the moment at which the use under way began, with its sequence number and all its values. A restart
reads the agent's buffer again from there, so no cut is lost or counted twice.
"""

import ssl
import time
from collections import deque
from collections.abc import Sequence
from functools import partial
from urllib.parse import quote
from xml.etree.ElementTree import Element

import numpy as np
import polars as pl

from cutwise.errors import CutwiseError, needing_extra
from cutwise.io import limits, mtconnect
from cutwise.io.columns import parse_number
from cutwise.io.log_columns import LogColumns
from cutwise.monitor.address import MTCONNECT_TLS
from cutwise.monitor.machine import Machine
from cutwise.monitor.schema import AgentPosition
from cutwise.monitor.sources import Sink, SourceOptions, Stopped, ThreadedSource, source_address

with needing_extra("live"):
    import httpx

_POLL, _RETRY, _TIMEOUT = 0.1, 1.0, 10.0  # s
_PAGE = 1000  # observations in one request, unless the agent's buffer is smaller
_OUT_OF_RANGE, _UNAVAILABLE = "OUT_OF_RANGE", "UNAVAILABLE"
_SCHEMA = {"position": pl.Int64, "stamp": pl.String, "header": pl.String, "value": pl.String}

Change = tuple[int, str, str | None, str]


class _AgentError(Exception):
    """The agent's answer is an error document. Older agents send it with HTTP status 200."""

    def __init__(self, code: str, text: str) -> None:
        super().__init__(f"{code}: {text[:200]}")
        self.code = code


class MTConnect(ThreadedSource):
    description, options = "an MTConnect agent", ("--already-cut", "--role", "--device")

    def __init__(self, options: SourceOptions) -> None:
        address = source_address(options)
        assert address is not None
        self._address, self._options = address, options
        prefix, _, device = address.path.strip("/").rpartition("/")
        self._device = options.device or device or None
        scheme = "https" if address.scheme == MTCONNECT_TLS else "http"
        self._root = f"{scheme}://{address.server.partition('://')[2]}/{quote(prefix)}".removesuffix("/")
        try:
            self._tls = ssl.create_default_context(cafile=options.ca_file)
        except OSError as failure:
            raise CutwiseError(
                f"--ca-file {options.ca_file} cannot be used ({failure}). Give a PEM certificate."
            ) from None
        self._columns: LogColumns | None = None
        self._instance, self._next = "", 0
        # On the monitor's thread: the values at the start of the use under way, and the changes since.
        self._start, self._since = AgentPosition("", 0, "", {}), deque[Change]()

    def start(self, sink: Sink, machines: Sequence[Machine]) -> None:
        self._machine, self._resumed = machines[0], machines[0].state.agent
        super().start(sink, machines)

    def drain(self, deadline: float) -> None:
        """A use whose spindle has stopped is judged now. Any other goes on after the restart."""
        if (log := self._machine.log) and not (log.meter.is_running or log.meter.is_held):
            log.close()

    def read(self, sink: Sink) -> None:
        self._sink, user = sink, self._address.user
        sink.set_link(f"Connecting to {self._address}.")
        auth = (user, self._address.password or "") if user else None
        with httpx.Client(auth=auth, verify=self._tls, timeout=_TIMEOUT, trust_env=False) as self._client:
            while not sink.closed.is_set():
                try:
                    self._follow()
                except (httpx.HTTPError, _AgentError, ValueError, KeyError) as failure:
                    if isinstance(failure, CutwiseError) and self._columns is None:
                        raise
                    sink.set_link(f"The agent {self._address} cannot be read ({str(failure)[:300]}). Trying again.")
                    sink.closed.wait(_RETRY)

    def _follow(self) -> None:
        """Read the agent until it restarts, or its buffer overruns."""
        probe, source = self._get("probe"), str(self._address)
        device = mtconnect.find_device(probe, self._device, source)
        items, header = mtconnect.data_items(device), _header(probe)
        columns = mtconnect.columns_of(items, self._options.roles, self._options.reading.channels, source)
        self._headers = {item.id: item.header for item in items if item.header in columns.roles.headers}
        self._ticking = {item.id for item in items if not item.is_stamped_by_agent}
        numbers = [columns.roles.context.get(role) for role in ("feed", "feed_override")]
        self._numbers = {*columns.roles.loads, *columns.roles.speeds, *filter(None, numbers)}
        path, count = (
            quote(device.get("name", ""), safe=""),
            max(1, min(_PAGE, int(header.get("bufferSize", _PAGE)) // 2)),
        )
        resumed, self._resumed = self._resumed, None
        if self._columns is None or self._columns.roles != columns.roles:
            self._columns = columns
            self._sink.submit(
                partial(Machine.begin_log, columns=columns, on_taken=self._on_taken, is_resumed=bool(resumed))
            )
        if resumed:
            self._instance, self._next = resumed.instance, resumed.sequence + 1
            self._hand_over([(resumed.sequence, resumed.stamp, name, value) for name, value in resumed.values.items()])
        if self._instance != header["instanceId"]:
            self._jump(path, "the agent has restarted" if self._instance else "")
        self._sink.set_link(None)
        while not self._sink.closed.is_set():
            try:
                page = self._get(f"{path}/sample", {"from": self._next, "count": count})
                if (header := _header(page))["instanceId"] != self._instance:
                    return
                if int(header["firstSequence"]) > self._next:  # agents 1.x may start later than they were asked to
                    raise _AgentError(_OUT_OF_RANGE, "")
            except _AgentError as failure:
                if failure.code != _OUT_OF_RANGE:
                    raise
                if self._jump(path, "the agent's buffer has overrun"):
                    continue
                return
            following = int(header["nextSequence"])
            self._hand_over([own for own in self._changes(page) if own[0] >= self._next])
            has_moved, self._next = following > self._next, max(following, self._next)
            if not has_moved or following > int(header["lastSequence"]):
                self._sink.closed.wait(_POLL / 4 if has_moved else _POLL)

    def _jump(self, path: str, cause: str) -> bool:
        """Go on from the current values. Returns False, and does nothing, if an overrun turns out to be a restart."""
        current = self._get(f"{path}/current")
        header, changes = _header(current), self._changes(current)
        if "overrun" in cause and header["instanceId"] != self._instance:
            return False
        if cause:
            self._sink.add_gap(None, cause)
        self._instance, self._next = header["instanceId"], int(header["nextSequence"])
        stamp = max((own[1] for own in changes if own[3] != _UNAVAILABLE), default=header["creationTime"])
        self._hand_over([(self._next - 1, stamp, name, value) for _, _, name, value in changes])
        return True

    def _changes(self, streams: Element) -> list[Change]:
        """The other items only tell the time. An agent passes on any text as a number, and that counts as a gap."""
        changes: list[Change] = []
        for number, stamp, item, value in mtconnect.observations(streams):
            if (header := self._headers.get(item)) in self._numbers and parse_number(value.strip()) is None:
                value = _UNAVAILABLE
            if header or (item in self._ticking and value != _UNAVAILABLE):
                changes.append((number, stamp, header, value))
        return sorted(changes)

    def _hand_over(self, changes: list[Change]) -> None:
        assert self._columns is not None
        if not changes:  # the agent has answered, so the machine is not silent
            self._sink.submit(partial(Machine.take_log, block=np.empty((0, 0))))
            return
        table = pl.DataFrame(changes, _SCHEMA, orient="row")
        block = self._columns.block(*mtconnect.moments(table, self._columns.roles.headers))
        instance = self._instance

        def take(machine: Machine) -> None:
            if instance != self._start.instance:
                self._on_taken(float("inf"))
                self._start = AgentPosition(instance, *changes[0][:2], self._start.values)
                if machine.log:
                    machine.log.meter.position = changes[0][0]
            self._since.extend(own for own in changes if own[2] or own is changes[-1])
            machine.take_log(block)
            if machine.state.agent is None or machine.state.agent.instance != instance:
                self._on_taken(self._start.sequence)
                machine.save()

        self._sink.submit(take, block.nbytes)

    def _on_taken(self, position: float) -> None:
        sequence, stamp, values = self._start.sequence, self._start.stamp, dict(self._start.values)
        while self._since and self._since[0][0] <= position:
            sequence, stamp, name, value = self._since.popleft()
            values |= {name: value} if name else {}
        self._start = AgentPosition(self._start.instance, sequence, stamp, values)
        if position < float("inf"):
            self._machine.state.agent = self._start

    def _get(self, request: str, query: dict[str, int] | None = None) -> Element:
        source, body, deadline = str(self._address), bytearray(), time.monotonic() + 3 * _TIMEOUT
        headers = {"Accept": "application/xml", "Accept-Encoding": "identity"}
        with self._client.stream("GET", f"{self._root}/{request}", params=query, headers=headers) as response:
            # One layer of gzip expands a piece by a bounded factor. Other encodings may not, and so are not decoded.
            is_gzip = response.headers.get("Content-Encoding") == "gzip"
            for piece in response.iter_bytes() if is_gzip else response.iter_raw():
                body += piece
                if len(body) > limits.XML_BYTES or time.monotonic() > deadline:
                    break
                if self._sink.closed.is_set():
                    raise Stopped
        if response.status_code in (401, 403):
            raise CutwiseError(f"The agent {source} refused the connection. Check the user name and the password.")
        if b"MTConnect" not in body[:2000] and response.status_code >= 500:
            response.raise_for_status()
        document = mtconnect.parse_xml(bytes(body), source)
        if document.tag == "MTConnectError":
            # From version 2.6, an error is an element such as OutOfRange, and has no code.
            error = next((own for own in document.iter() if own.get("errorCode") or own.tag == "OutOfRange"), document)
            raise _AgentError(
                error.get("errorCode", _OUT_OF_RANGE if error.tag == "OutOfRange" else "error"),
                "".join(error.itertext()).strip(),
            )
        return document


def _header(document: Element) -> dict[str, str]:
    if (header := document.find("Header")) is None:
        raise ValueError("its answer has no header")
    return header.attrib
