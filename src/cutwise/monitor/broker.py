"""A connection to an MQTT broker, which comes back by itself. It speaks MQTT 5, or 3.1.1 to a broker that does not."""

import select
import socket
import ssl
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cutwise.errors import CutwiseError, needing_extra
from cutwise.monitor.address import MQTT_TLS, Address

with needing_extra("live"):
    from paho.mqtt.client import Client, MQTTv5, MQTTv311
    from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
    from paho.mqtt.packettypes import PacketTypes
    from paho.mqtt.properties import Properties

_MOST_IN_FLIGHT = 16_384  # messages ahead of our acknowledgements. With fewer, a short pause fills a broker's queue.
_KEEP_ALIVE = 5  # s; the broker gives up on us, and sends the will, after one and a half of these
_KEEP_ALIVE_OF_SESSION = 15  # s; the answer to a ping may wait behind a backlog
_RETRY_SECONDS = 1, 4
_NEVER_EXPIRES = 2**32 - 1


def _send_at_once(_client: Client, _data: Any, opened: Any) -> None:
    opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


class Broker:
    """`prepare` gives each client its will and its callbacks.

    `on_link` is told of each change, from the connection's own thread: None, or what is wrong. `on_refusal` is told
    instead if the broker was reached and never accepted us, since waiting will not mend that.
    """

    def __init__(
        self,
        address: Address,
        identity: str,
        ca_file: Path | None,
        *,
        keeps_session: bool,
        prepare: Callable[[Client], None],
        on_link: Callable[[str | None], None],
        on_refusal: Callable[[CutwiseError], None],
    ) -> None:
        self._address, self._identity, self._keeps_session = address, identity, keeps_session
        self._prepare, self._on_link, self._on_refusal = prepare, on_link, on_refusal
        self._is_closing, self._switching = False, threading.Lock()
        self.connections = 0  # so far
        self.has_session = False  # the broker still knew us at the latest connection
        try:
            self._tls = ssl.create_default_context(cafile=ca_file) if address.scheme == MQTT_TLS else None
        except OSError as failure:
            raise CutwiseError(f"{ca_file}: cannot be read ({failure.strerror}). Give a PEM certificate.") from None

    def open(self, protocol: MQTTProtocolVersion = MQTTv5) -> None:
        with self._switching:
            if self._is_closing:
                return
            is_clean, options = not self._keeps_session, dict[str, Any]()
            self.client = client = Client(
                CallbackAPIVersion.VERSION2, self._identity, None if protocol == MQTTv5 else is_clean, protocol=protocol
            )
            if protocol == MQTTv5:
                properties = Properties(PacketTypes.CONNECT)
                properties.ReceiveMaximum = _MOST_IN_FLIGHT
                properties.SessionExpiryInterval = 0 if is_clean else _NEVER_EXPIRES
                options = {"clean_start": is_clean, "properties": properties}
            client.username_pw_set(self._address.user, self._address.password)
            client.reconnect_delay_set(*_RETRY_SECONDS)
            if self._tls:
                client.tls_set_context(self._tls)
            client.on_socket_open = _send_at_once
            client.on_connect, client.on_connect_fail, client.on_disconnect = self._connected, self._failed, self._lost
            self._prepare(client)
            keep_alive = _KEEP_ALIVE if is_clean else _KEEP_ALIVE_OF_SESSION
            client.connect_async(self._address.host, self._address.port, keep_alive, **options)
            client.loop_start()

    def close(self) -> None:
        with self._switching:
            self._is_closing = True
        _stop(self.client)

    def has_unread(self) -> bool:
        """Whether the broker has sent more than has been read."""
        opened = self.client.socket()
        try:
            return opened is not None and bool(select.select([opened], [], [], 0)[0])
        except (OSError, ValueError):  # it is just closing
            return False

    def _connected(self, _client: Client, _data: Any, flags: Any, reason: Any, _properties: Any) -> None:
        if not reason.is_failure:
            self.connections, self.has_session = self.connections + 1, flags.session_present
            self._on_link(None)
        elif reason != "Unsupported protocol version":
            is_final = reason not in ("Server unavailable", "Server busy")
            self._refused(f"refused us ({reason}). Check the user and the password", is_final=is_final)

    def _failed(self, *_: Any) -> None:
        failure = sys.exception()  # paho calls this while it handles the error
        if isinstance(failure, ssl.SSLCertVerificationError):
            self._refused(f"has a certificate that is not trusted ({failure.verify_message}). Give its --ca-file")
        else:
            self._refused(f"cannot be reached ({getattr(failure, 'strerror', None) or failure})", is_final=False)

    def _lost(self, client: Client, *_: Any) -> None:
        if self._is_closing:
            return
        is_first_try = not self.connections and client.protocol == MQTTv5  # an older broker may just hang up
        if not is_first_try:
            hint = "" if self.connections else ". If it needs TLS, write mqtts://"
            self._on_link(f"The broker {self._address.server} closed the connection{hint}. Trying again.")
        if not self.connections:
            client.on_disconnect = None
            _stop(client)
            timer = threading.Timer(0 if is_first_try else _RETRY_SECONDS[0], self.open, [MQTTv311] * is_first_try)
            timer.daemon = True
            timer.start()

    def _refused(self, how: str, *, is_final: bool = True) -> None:
        if is_final and not self.connections:
            self._is_closing = True
            self._on_refusal(CutwiseError(f"The broker {self._address.server} {how}."))
        else:
            self._on_link(f"The broker {self._address.server} {how}. Trying again.")


def _stop(client: Client) -> None:
    client.disconnect()
    client.loop_stop()


def topic_levels(subscription: str) -> list[str]:
    """The levels of the topics that it delivers: a shared subscription's prefix is no part of them."""
    levels = subscription.split("/")
    return levels[{"$share": 2, "$queue": 1}.get(levels[0], 0) :]
