"""A real OPC UA server in a thread, whose nodes a test writes."""

import asyncio
import logging
import threading
import time
from datetime import UTC, datetime, timedelta

from asyncua import Server, ua
from live import free_port

TYPES = {type(None): "Null", bool: "Boolean", int: "Int64", float: "Double", str: "String"}


def variant(value):
    first = value[0] if isinstance(value, list) else value
    return ua.Variant(value, next(ua.VariantType[name] for kind, name in TYPES.items() if isinstance(first, kind)))


class OpcServer:
    def __init__(self, nodes, prepare=None, **options):
        self.values, self._prepare, self._options = nodes, prepare, options
        self.url, self._start = f"opc.tcp://127.0.0.1:{free_port()}", datetime.now(UTC)
        self.ids = {name: f"ns=2;s={name}" for name in nodes}
        logging.getLogger("asyncua").setLevel(logging.CRITICAL + 1)

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()
        self._do(self._open())
        return self

    def __exit__(self, *_):
        self._do(self._close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def write(self, rows):
        """Each row is a time in seconds and values by name. None is written as a bad status."""
        self._do(self._write(rows))

    def play(self, rows, skews=None):
        """The same in real time. `skews` has the seconds by which some nodes' clocks are ahead."""
        start = time.monotonic() - rows[0][0]
        for seconds, values in rows:
            time.sleep(max(0, start + seconds - time.monotonic()))
            self.write([(seconds + (skews or {}).get(name, 0), {name: value}) for name, value in values.items()])

    def _do(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(120)

    async def _open(self):
        self._server = server = Server(**self._options)
        await server.init()
        server.set_endpoint(self.url)
        server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
        await server.register_namespace("urn:test")
        objects = server.nodes.objects
        add = getattr(objects, "add_variable_with_id", objects.add_variable)  # `make floors` has an asyncua before 3
        self.nodes = {
            name: await add(ua.NodeId(name, 2), ua.QualifiedName(name, 2), variant(value))
            for name, value in self.values.items()
        }
        if self._prepare:
            await self._prepare(server, self.nodes)
        await server.start()

    async def _close(self):
        await self._server.stop()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    async def _write(self, rows):
        for seconds, values in rows:
            for name, value in values.items():
                status = ua.StatusCode(ua.StatusCodes.BadSensorFailure if value is None else 0)
                stamp = self._start + timedelta(seconds=seconds)
                await self._server.write_attribute_value(
                    self.nodes[name].nodeid, ua.DataValue(variant(value), status, stamp)
                )
            await asyncio.sleep(0)
