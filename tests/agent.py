"""A stand-in for an MTConnect agent on loopback. Like the reference agent 1.4, it sends errors with HTTP 200.

With `is_recent`, it answers like version 2.6 behind a proxy: errors have HTTP 400 and no code, the agent describes
itself as a device, and replies are compressed and chunked.
"""

import gzip
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit
from xml.etree import ElementTree

DEVICES = """<MTConnectDevices xmlns="urn:mtconnect.org:MTConnectDevices:1.4"><Header/><Devices>
<Device id="d" name="mill" uuid="U-1"><DataItems>
  <DataItem category="EVENT" id="d1" name="changed" type="ASSET_CHANGED"/>
</DataItems><Components>
<Axes id="axes"><Components>
  <Linear id="x" name="X"><DataItems><DataItem category="SAMPLE" id="x1" name="Xload" type="LOAD"/></DataItems></Linear>
  <Rotary id="c" name="C"><DataItems>
    <DataItem category="SAMPLE" id="c1" name="Cload" type="LOAD" units="PERCENT"/>
    <DataItem category="SAMPLE" id="c2" name="Sload" type="LOAD" units="PERCENT"/>
    <DataItem category="SAMPLE" id="c3" name="Srpm" type="ROTARY_VELOCITY" subType="ACTUAL"/>
    <DataItem category="CONDITION" id="c4" name="Sload_cond" type="LOAD"/>
  </DataItems></Rotary></Components></Axes>
<Controller id="control"><Components><Path id="path"><DataItems>
  <DataItem category="EVENT" id="p1" name="asset" type="TOOL_ASSET_ID"/>
  <DataItem category="EVENT" id="p2" name="n" type="LINE"/>
  <DataItem category="EVENT" id="p3" name="made" type="PART_COUNT"/>
  <DataItem category="EVENT" id="p4" name="doing" type="EXECUTION"/>
</DataItems></Path></Components></Controller>
</Components></Device></Devices></MTConnectDevices>"""


class Agent:
    def __init__(self, devices=DEVICES, size=100_000, *, is_recent=False, tls=None):
        self.devices, self.size, self.instance, self.asked = devices, size, 0, 0
        items = [own for own in ElementTree.fromstring(devices).iter() if own.tag.endswith("DataItem")]
        self._ids = {own.get("name"): own.get("id") for own in items if own.get("category") != "CONDITION"}
        self.skips = False  # it starts at its first observation if `from` is older, as 1.x may in a race
        self._lock, agent = threading.Lock(), self
        self.restart()

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1" if is_recent else "HTTP/1.0"

            def do_GET(self):
                with agent._lock:
                    body = agent._answer(urlsplit(self.path)).encode()
                self.send_response(400 if is_recent and b"Error>" in body else 200)
                if is_recent:
                    body = body.replace(b'Error errorCode="OUT_OF_RANGE"', b"OutOfRange").replace(b":1.4", b":2.6")
                    body = gzip.compress(body.replace(b"<Devices>", b'<Devices><Agent id="a" name="Agent" uuid="a"/>'))
                    body = b"".join(b"%x\r\n%b\r\n" % (len(part), part) for part in (body[:20], body[20:], b""))
                    self.send_header("Content-Encoding", "gzip")
                    self.send_header("Transfer-Encoding", "chunked")
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"mtconnect://127.0.0.1:{self._server.server_port}"
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
            self.url = f"mtconnects://localhost:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def restart(self):
        with self._lock:
            self.instance, self.asked = self.instance + 1, 0
            self._seen = [("2030-01-01T00:00:00Z", item, "UNAVAILABLE") for item in self._ids.values()]

    def feed(self, lines):
        """Take an adapter's lines."""
        with self._lock:
            for stamp, key, value, *_ in (line.split("|") for line in lines):
                self._seen += [(stamp, self._ids[key], value)] if key in self._ids else []

    def is_read(self):
        return self.asked > len(self._seen)

    def _answer(self, url):
        last, query = len(self._seen), {key: int(value[0]) for key, value in parse_qs(url.query).items()}
        first = max(1, last - self.size + 1)
        if self.skips and "from" in query:
            query["from"] = max(query["from"], first)
        header = f'<Header creationTime="2030-01-01T00:00:00Z" instanceId="{self.instance}" bufferSize="{self.size}"'
        if url.path.endswith("probe"):
            start = self.devices.index("<Header")
            return self.devices[:start] + header + self.devices[self.devices.index("/>", start) :]
        if url.path.endswith("current"):
            numbers, following = {item: k for k, (_, item, _) in enumerate(self._seen, 1)}.values(), last + 1
        elif first <= query["from"] <= last + 1 and query["count"] <= self.size:
            self.asked, following = query["from"], min(last + 1, query["from"] + query["count"])
            numbers = sorted(range(query["from"], following), key=lambda k: self._seen[k - 1][1])
        else:
            return f'<MTConnectError>{header}/><Errors><Error errorCode="OUT_OF_RANGE"/></Errors></MTConnectError>'
        cells = "".join(
            '<Value timestamp="{}" dataItemId="{}" sequence="{k}">{}</Value>'.format(*self._seen[k - 1], k=k)
            for k in numbers
        )
        header += f' nextSequence="{following}" firstSequence="{first}" lastSequence="{last}"/>'
        return f"<MTConnectStreams>{header}<Streams><Events>{cells}</Events></Streams></MTConnectStreams>"
