"""The page's HTTP server, in a thread of its own. It serves the page's files and views, and passes events on."""

import json
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from typing import Any

from cutwise.errors import CutwiseError, needing_extra
from cutwise.monitor.events import MAX_EVENT_BYTES
from cutwise.monitor.shop import Shop
from cutwise.monitor.web.guard import Guard
from cutwise.monitor.web.views import NO_STORE, json_response, views

with needing_extra("live"):
    import uvicorn
    from fastapi import FastAPI, Request, Response
    from fastapi.concurrency import run_in_threadpool
    from starlette.datastructures import Headers
    from starlette.types import Receive, Scope

_DEFAULT_PORT = 8765
_MEDIA_TYPES = {"html": "text/html", "js": "text/javascript", "css": "text/css"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
    "frame-ancestors 'none'; form-action 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}

Send = Callable[[dict[str, Any], object], str]  # an event, and its machine


class PageServer:
    """Opens its socket at once. Without a port, it takes the default one, or any free one if that is in use."""

    def __init__(self, host: str, port: int | None, guard: Guard) -> None:
        self.socket, self._guard = _listen(host, port), guard
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.socket.getsockname()[1]}/"

    @contextmanager
    def serving(self, shop: Shop, header: dict[str, str], send_event: Send) -> Iterator[None]:
        """Serve the page inside this block. `header` has the texts for the top of the page."""
        app = _application(shop, header, send_event)

        async def guarded(scope: Scope, receive: Receive, send: Any) -> None:
            is_the_page = (scope["method"], scope["path"]) == ("GET", "/")
            refusal = self._guard.refusal(Headers(scope=scope), is_the_page=is_the_page)
            await (_error(*refusal) if refusal else app)(scope, receive, send)

        config = uvicorn.Config(
            guarded, log_config=None, log_level="critical", access_log=False, lifespan="off", ws="none",
            proxy_headers=False, server_header=False, limit_concurrency=200, timeout_graceful_shutdown=1,
            headers=list(_HEADERS.items()),
        )  # fmt: skip
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([self.socket],), daemon=True)
        thread.start()
        try:
            yield
        finally:
            server.should_exit = True
            thread.join(3)


def _listen(host: str, port: int | None) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for number in (_DEFAULT_PORT, 0) if port is None else (port,):
        try:
            return socket.create_server((host, number), family=family)
        except OSError as failure:
            cause = (failure.strerror or "").partition(" (")[0]
    raise CutwiseError(f"The page cannot listen on {host}, port {number} ({cause}). Give another --host or --port.")


def _application(shop: Shop, header: dict[str, str], send: Send) -> FastAPI:
    app = FastAPI(openapi_url=None)

    app.include_router(views(shop, header))
    own_files = {file.name for file in files(__package__).joinpath("static").iterdir()}

    @app.exception_handler(CutwiseError)
    def refused(_request: Request, failure: CutwiseError) -> Response:
        return _error(400, str(failure))

    @app.post("/api/events")
    async def events(request: Request) -> Response:
        # A form on another site cannot send this content type.
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            return _error(415, "Send the event as application/json.")
        body = b""
        async for piece in request.stream():
            if len(body := body + piece) > MAX_EVENT_BYTES:
                return _error(413, f"An event may have at most {MAX_EVENT_BYTES:,} bytes.")
        try:
            event = json.loads(body)
            name = event.pop("machine", None)
        except (ValueError, AttributeError, TypeError, RecursionError):
            return _error(400, 'Send a JSON object, such as {"event": "new_tool"}.')
        return json_response({"done": await run_in_threadpool(send, event, name)})

    @app.get("/plotly.js")
    def plotly() -> Response:
        script = _content("plotly", "package_data/plotly.min.js")
        return Response(script, headers={"Cache-Control": "private, max-age=3600"}, media_type="text/javascript")

    @app.get("/{name:path}")
    def own_file(name: str) -> Response:
        name = name or "page.html"
        if name not in own_files:
            return _error(404, "There is no such page.")
        content = _content("cutwise.monitor.web", f"static/{name}")
        return Response(content, headers=NO_STORE, media_type=_MEDIA_TYPES.get(name.rpartition(".")[2]))

    return app


@cache
def _content(package: str, name: str) -> bytes:
    return files(package).joinpath(name).read_bytes()


def _error(status: int, message: str) -> Response:
    challenge = {"WWW-Authenticate": 'Basic realm="cutwise", charset="UTF-8"'} if status == 401 else {}
    return Response(json.dumps({"error": message}), status, challenge | NO_STORE, "application/json")
