"""What the page reads, as JSON. A view that reads the journal has its own connection, so no machine waits for it."""

import time
from pathlib import Path
from typing import Annotated

from cutwise.errors import needing_extra
from cutwise.io.output import table_bytes
from cutwise.monitor.history import KINDS, Selection, edges_of, history, history_table
from cutwise.monitor.journal import reading
from cutwise.monitor.machine import ONE_MACHINE
from cutwise.monitor.magazine import due_next
from cutwise.monitor.shop import Shop
from cutwise.monitor.web.figures import signal_figures, tool_figures
from cutwise.monitor.wording import ALARM_TITLES

with needing_extra("live"):
    from fastapi import APIRouter, Depends, Query, Response
    from fastapi.responses import JSONResponse

NO_STORE = {"Cache-Control": "no-store"}
_MOST_ENTRIES = 2000


def json_response(content: object) -> Response:
    return JSONResponse(content, headers=NO_STORE)


async def _selection(machine: str = "", since: str = "", until: str = "", kind: str = "") -> Selection:
    return Selection(machine or None, since, until, [kind] if kind else KINDS)


_Selection = Annotated[Selection, Depends(_selection)]
_Edge = Annotated[int, Query(ge=0, lt=2**63)]


def views(shop: Shop, header: dict[str, str]) -> APIRouter:
    """`header` has the texts for the top of the page."""
    router = APIRouter(prefix="/api")

    @router.get("/machines")
    async def machines(page: bool = False) -> Response:
        if page:
            shop.viewed_at = time.monotonic()
        state = {"link": shop.link, "is_replay": not shop.is_live, "has_ended": shop.has_ended}
        extras = {"alarm_titles": ALARM_TITLES, "can_retire": shop.connections[0].source.has_many} if page else {}
        return json_response({**header, **state, **extras, "counts": dict(shop.counts), "machines": shop.statuses()})

    @router.get("/magazine")
    async def magazine(machine: str = ONE_MACHINE) -> Response:
        return json_response(shop.magazines.get(machine, []))

    @router.get("/due")
    async def due() -> Response:
        return json_response(due_next(shop.magazines))

    @router.get("/signal")
    async def signal(machine: str = ONE_MACHINE) -> Response:
        own = shop.machines.get(machine)
        return json_response(signal_figures(own.feed.scope) if own else [])

    @router.get("/tool")
    def tool(machine: str = ONE_MACHINE, edge: _Edge = 0) -> Response:
        """The plots of an edge: by default the one in use."""
        edge = edge or next((own["tool_id"] for own in shop.statuses() if own["machine"] == machine), 0)
        with reading(shop.journal.path) as journal:
            if not (row := journal.first("SELECT name FROM tools WHERE id = ? AND machine = ?", edge, machine)):
                return json_response([])
            assessor = shop.connection_of(machine).setup.assessor_of(row["name"])
            return json_response(tool_figures(journal, edge, assessor))

    @router.get("/edges")
    def edges(edge: _Edge, machine: str = ONE_MACHINE) -> Response:
        """What the forms need to know of the tool that has this edge."""
        with reading(shop.journal.path) as journal:
            rows = edges_of(journal, machine, edge)
        assessor = shop.connection_of(machine).setup.assessor_of(rows[0]["tool"] if rows else "")
        return json_response({"edges": rows, "limit": assessor.judge.limit, "fields": assessor.fields()})

    @router.get("/history")
    def entries(selection: _Selection, limit: Annotated[int, Query(ge=1, le=_MOST_ENTRIES)] = 100) -> Response:
        with reading(shop.journal.path) as journal:
            query = (
                "SELECT name FROM machines WHERE EXISTS (SELECT 1 FROM tools WHERE machine = machines.name AND cuts)"
            )
            names = sorted({*shop.magazines, *(row["name"] for row in journal.rows(query))})
            return json_response({"entries": history(journal, selection, limit), "machines": names})

    @router.get("/history.csv")
    def table(selection: _Selection) -> Response:
        with reading(shop.journal.path) as journal:
            content = table_bytes(history_table(history(journal, selection)), Path("history.csv"))
        headers = NO_STORE | {"Content-Disposition": 'attachment; filename="history.csv"'}
        return Response(content, headers=headers, media_type="text/csv")

    return router
