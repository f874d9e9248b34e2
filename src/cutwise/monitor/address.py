"""The address of an MQTT broker or another server. Its password is never shown or stored."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from cutwise.errors import CutwiseError

MQTT_TLS, MTCONNECT_TLS = "mqtts", "mtconnects"
MQTT_PORTS = {"mqtt": 1883, MQTT_TLS: 8883}
_HOST = re.compile(r"\[[\da-fA-F:.]+\]|[\w-]{1,63}(\.[\w-]{1,63})*\.?")  # urlsplit accepts any text as a host


@dataclass(frozen=True)
class Address:
    scheme: str
    host: str
    port: int
    path: str
    user: str | None = field(repr=False)
    password: str | None = field(repr=False)

    @property
    def server(self) -> str:
        return f"{self.scheme}://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"

    def __str__(self) -> str:
        return f"{self.server}/{self.path}".removesuffix("/")


def parse_address(text: str, option: str, ports: Mapping[str, int]) -> Address:
    """Parse the value of `--option`. `ports` has the allowed schemes, each with its default port.

    If the address has a user but no password, the password is read from CUTWISE_<OPTION>_PASSWORD.
    """
    # A password may contain any character, and a topic ? and #, so neither goes through urlsplit.
    scheme, _, rest = text.strip().partition("://")
    credentials, _, location = rest.rpartition("@")
    user, _, password = credentials.partition(":")
    server, _, path = location.partition("/")
    with suppress(ValueError, KeyError):
        default_port, parts = ports[scheme.lower()], urlsplit(f"//{server}")
        host = server if parts.port is None else server.rpartition(":")[0]  # `parts.hostname` would lose its case
        if _HOST.fullmatch(host) and parts.netloc == server and parts.port != 0 and "/" not in user:
            secret = unquote(password) or (os.environ.get(f"CUTWISE_{option.upper()}_PASSWORD") if user else None)
            place = scheme.lower(), host.strip("[]"), parts.port or default_port, unquote(path)
            return Address(*place, unquote(user) or None, secret)
    forms = " or ".join(f"{known}://HOST:PORT{'/TOPIC' * (known in MQTT_PORTS)}" for known in ports)
    raise CutwiseError(f"--{option} is not a valid address. Write it like {forms}.")
