"""A connection to an MQTT broker, which comes back by itself."""

import socket
import ssl
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cutwise.errors import CutwiseError, needing_extra
from cutwise.monitor.address import MQTT_TLS, Address

with needing_extra("live"):
    from paho.mqtt.client import Client
    from paho.mqtt.enums import CallbackAPIVersion

_KEEP_ALIVE = 5  # s; the broker gives up on us, and sends the will, after one and a half of these
_RETRY_SECONDS = 1, 4


def _send_at_once(_client: Client, _data: Any, opened: Any) -> None:
    opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


class Broker:
    """`on_link` is told of each change, from the connection's own thread: None, or what is wrong.

    `on_refusal` is told instead if the broker was reached and never accepted us, since waiting will not mend that.
    """

    def __init__(
        self,
        address: Address,
        identity: str,
        ca_file: Path | None,
        *,
        keeps_session: bool,
        on_link: Callable[[str | None], None],
        on_refusal: Callable[[CutwiseError], None],
    ) -> None:
        self._address, self._on_link, self._on_refusal = address, on_link, on_refusal
        self._was_connected = self._is_closing = False
        self.client = client = Client(CallbackAPIVersion.VERSION2, identity, clean_session=not keeps_session)
        client.username_pw_set(address.user, address.password)
        client.reconnect_delay_set(*_RETRY_SECONDS)
        if address.scheme == MQTT_TLS:
            try:
                client.tls_set_context(ssl.create_default_context(cafile=ca_file))
            except OSError as failure:
                raise CutwiseError(f"{ca_file}: cannot be read ({failure.strerror}). Give a PEM certificate.") from None
        client.on_socket_open = _send_at_once
        client.on_connect, client.on_connect_fail, client.on_disconnect = self._connected, self._failed, self._lost

    def open(self) -> None:
        self.client.connect_async(self._address.host, self._address.port, _KEEP_ALIVE)
        self.client.loop_start()

    def close(self) -> None:
        self._is_closing = True
        self.client.disconnect()
        self.client.loop_stop()

    def _connected(self, _client: Client, _data: Any, _flags: Any, reason: Any, _properties: Any) -> None:
        if reason.is_failure:
            self._refused(
                f"refused us ({reason}). Check the user and the password", is_final=reason != "Server unavailable"
            )
        else:
            self._was_connected = True
            self._on_link(None)

    def _failed(self, *_: Any) -> None:
        failure = sys.exception()  # paho calls this while it handles the error
        if isinstance(failure, ssl.SSLCertVerificationError):
            self._refused(f"has a certificate that is not trusted ({failure.verify_message}). Give its --ca-file")
        else:
            self._refused(f"cannot be reached ({getattr(failure, 'strerror', None) or failure})", is_final=False)

    def _lost(self, *_: Any) -> None:
        if not self._is_closing:
            hint = "" if self._was_connected else ". If it needs TLS, write mqtts://"
            self._on_link(f"The broker {self._address.server} closed the connection{hint}. Trying again.")

    def _refused(self, how: str, *, is_final: bool = True) -> None:
        if is_final and not self._was_connected:
            self._is_closing = True
            self._on_refusal(CutwiseError(f"The broker {self._address.server} {how}."))
        else:
            self._on_link(f"The broker {self._address.server} {how}. Trying again.")
