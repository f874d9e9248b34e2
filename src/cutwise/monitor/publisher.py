"""Results and alarms over MQTT. Only whether the monitor is running is retained: a verdict is never kept for later."""

import json
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, cast

from cutwise.errors import CutwiseError
from cutwise.monitor.address import Address
from cutwise.monitor.broker import Broker
from cutwise.monitor.machine import ALARM, CUT, STATE
from cutwise.monitor.shop import Shop
from cutwise.wear.states import UNKNOWN

_GONE = json.dumps({"online": False, "action": UNKNOWN})
_MOST_QUEUED, _LAST_WAIT = 10_000, 2.0


class Publisher:
    def __init__(self, address: Address, ca_file: Path | None, shop: Shop) -> None:
        self._prefix, self._fault = _prefix(address), cast(str | None, None)
        identity = f"cutwise{shop.setup.journal.identity}"

        def announce(fault: str | None) -> None:
            if fault is None:
                self._client.publish(f"{self._prefix}/status", json.dumps({"online": True}), qos=1, retain=True)
            if fault != self._fault:
                self._fault = fault
                shop.inbox.offer(partial(shop.note, f"--publish: {fault or 'the broker is connected.'}"), 0)

        self._broker = Broker(address, identity, ca_file, keeps_session=False, on_link=announce, on_refusal=shop.fail)
        self._client = self._broker.client
        self._client.will_set(f"{self._prefix}/status", _GONE, qos=1, retain=True)
        self._client.max_queued_messages_set(_MOST_QUEUED)
        self._broker.open()

    def tell(self, kind: str, content: dict[str, Any]) -> None:
        """Cuts and alarms wait for a broker that is away. A state is of no use later, and does not."""
        if kind in (CUT, ALARM) or (kind == STATE and self._client.is_connected()):
            topic = f"{self._prefix}/{content['machine']}/{kind}"
            self._client.publish(topic, json.dumps(content), qos=int(kind != STATE))

    def close(self) -> None:
        last = self._client.publish(f"{self._prefix}/status", _GONE, qos=1, retain=True)
        with suppress(RuntimeError, ValueError):  # the broker is away, and has sent the will
            last.wait_for_publish(_LAST_WAIT)
        self._broker.close()


def check_topics(address: Address, source: Address | None) -> None:
    if set(address.path) & set("+#\0"):
        raise CutwiseError(f"--publish {address}: its topic cannot hold + or #. Each machine's name is added to it.")
    if source and (source.host, source.port) == (address.host, address.port):
        wanted, ours = source.path.split("/"), _prefix(address).split("/")
        for topic in ([*ours, "status"], *([*ours, "+", kind] for kind in (CUT, ALARM, STATE))):
            if len(topic) == len(wanted) and all(a == b or "+" in (a, b) for a, b in zip(topic, wanted, strict=True)):
                raise CutwiseError(
                    f"--publish {address}: the monitor would read its own results. Choose another topic."
                )


def _prefix(address: Address) -> str:
    return address.path.strip("/") or "cutwise"
