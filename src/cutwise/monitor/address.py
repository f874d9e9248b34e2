"""The address of a broker or a server. Its password is never shown or stored."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import unquote

from cutwise.errors import CutwiseError

MQTT, MQTT_TLS, OPC_UA = "mqtt", "mqtts", "opc.tcp"
_PORTS = {MQTT: 1883, MQTT_TLS: 8883, OPC_UA: 4840}
# A password may hold any character, so it runs to the last @.
_ADDRESS = re.compile(
    r"(?P<scheme>[\w.+-]+)://(?:(?P<user>[^:/]*)(?::(?P<password>.*))?@)?"
    r"(?P<host>\[[\da-fA-F:.]+\]|[\w-]{1,63}(?:\.[\w-]{1,63})*\.?)(?::(?P<port>[0-9]{1,5}))?(?:/(?P<path>[^@]*))?",
    re.DOTALL,
)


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


def is_address(text: str) -> bool:
    return "://" in text


def parse_address(text: str, option: str, schemes: tuple[str, ...]) -> Address:
    """The password may come from the environment instead, where other users' programs cannot see it."""
    match = _ADDRESS.fullmatch(text.strip())
    scheme = match["scheme"].lower() if match else ""
    if match is None or scheme not in schemes or not 0 < int(match["port"] or 1) < 2**16:
        forms = " or ".join(f"{known}://HOST:PORT{'' if known == OPC_UA else '/TOPIC'}" for known in schemes)
        raise CutwiseError(f"--{option} is not an address that is known. Write it like {forms}.")
    user, password = (unquote(match[part]) if match[part] else None for part in ("user", "password"))
    password = password or (os.environ.get(f"CUTWISE_{option.upper()}_PASSWORD") if user else None)
    port = int(match["port"] or _PORTS[scheme])
    return Address(scheme, match["host"].strip("[]"), port, unquote(match["path"] or ""), user, password)
