"""`cutwise wear monitor` and `cutwise wear export`."""

import gc
import json
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from cutwise.cli import options as o
from cutwise.cli.interrupts import INTERRUPTED, asking_to_stop
from cutwise.cli.terminal import say, write
from cutwise.report.blocks import counted, records
from cutwise.report.text import printable

if TYPE_CHECKING:
    from cutwise.io.recordings import Reading

DEFAULT_OVERLOAD = 1.6  # the library's own, which help cannot import
_SWITCH_SECONDS, _YOUNG_OBJECTS = 2e-4, 1000

Seconds = float | None


@o.grouped(reading=o.reading)
def monitor(
    model_file: Annotated[
        Path | None, Argument(metavar="[MODEL]", help="With none, each operation's normal level is learned.")
    ] = None,
    *,
    source: Annotated[
        str,
        Option(
            "--source", metavar="SOURCE", help="A study, a recording, a folder, -, mqtt://HOST/TOPIC or opc.tcp://HOST."
        ),
    ],
    journal: Annotated[Path | None, Option(metavar="FILE", help="The record, which a restart carries on from.")] = None,
    out: o.Out = None,
    new_tool: o.NewTool = False,
    already_cut: o.AlreadyCut = None,
    at: o.At = None,
    host: Annotated[str, Option(metavar="ADDRESS", help="Of the page. Any but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[
        int | None, Option(min=0, max=65535, metavar="N", help="Of the page.  [default: 8765, or any free one]")
    ] = None,
    token: Annotated[
        str | None, Option("--token", envvar="CUTWISE_TOKEN", metavar="TEXT", help="The page's password.")
    ] = None,
    no_page: Annotated[bool, Option("--no-page", help="Serve no page.")] = False,
    publish: Annotated[str | None, Option(metavar="mqtt://HOST/TOPIC", help="Send results and alarms there.")] = None,
    ca_file: Annotated[Path | None, Option(metavar="FILE", help="The certificate to trust for mqtts://.")] = None,
    speed: Annotated[float | None, Option(metavar="X", help="Of a replay; 0 is flat out.  [default: 1]")] = None,
    settle: Annotated[
        Seconds, Option(metavar="S", help="A folder's file is finished when still for so long.  [default: 2]")
    ] = None,
    node: Annotated[list[str] | None, Option(metavar='"Fx [N]=NODEID"', help="An OPC UA channel. Repeat it.")] = None,
    event_node: Annotated[
        list[str] | None, Option(metavar="NAME=NODEID", help="tool, new_tool, end_of_cut, wear_mm, or a condition.")
    ] = None,
    security: Annotated[str | None, Option(metavar="POLICY,MODE,...", help="OPC UA's signing and encryption.")] = None,
    silence: Annotated[
        Seconds, Option(metavar="S", help="Without signals, until unknown.  [default: 5; folder: 600]")
    ] = None,
    overload: Annotated[float, Option(metavar="X", help="The factor on the load that is an alarm.")] = DEFAULT_OVERLOAD,
    rise: Annotated[
        float | None, Option(metavar="PERCENT", help="With no model: the change to inspect at.  [default: 25]")
    ] = None,
    window: Annotated[Seconds, Option(metavar="S", help="With no model: length of a window.  [default: 0.5]")] = None,
    use_measured: o.UseMeasured = False,
    tool: o.Tool = None,
    where: o.Where = None,
    reading: "Reading",
    jobs: o.UnusedJobs = -1,
    seed: o.UnusedJobs = 0,
    as_json: o.Json = False,
) -> None:
    """Watch machines while they cut: a page, alarms and a journal. It never commands a machine."""
    from cutwise.io.output import check_outputs
    from cutwise.monitor.monitor import Monitor
    from cutwise.store.models import load_wear_model

    check_outputs(others=[out, journal], inputs=[model_file] if model_file else [])
    watching = Monitor(
        load_wear_model(model_file) if model_file else None,
        source=source, journal=journal, out=out, new_tool=new_tool, already_cut=already_cut, at=o.settings_of(at),
        reading=reading, window=window, rise=rise, overload=overload, silence=silence,
        speed=speed, tool=tool, where=where or (), use_measured=use_measured, settle=settle,
        nodes=o.settings_of(node, "--node", '"Fx=ns=2;s=Fx"'),
        event_nodes=o.settings_of(event_node, "--event-node", '"tool=ns=2;s=Tool"'),
        security=security, publish=publish, ca_file=ca_file,
        page=False if no_page else None, host=host, port=port, token=token,
        on_news=lambda kind, content: _tell(kind, content, as_json),
    )  # fmt: skip
    with asking_to_stop(watching.stop), _quick_to_answer(watching.is_running):
        record = watching.run()
    if out:
        say(f"Wrote {out}")
    if as_json:
        print(json.dumps({"cuts": records(record.cuts), "alarms": record.alarms}))
    if record.is_cut_short:
        say("Stopped before the end. With the same --journal, it goes on from here.")
        raise Exit(INTERRUPTED)


def export(
    journal: Annotated[Path, Argument(help="From `cutwise wear monitor`, which may still be running.")],
    out: Annotated[Path, Option("-o", "--out", metavar="FILE", help="The study: a .csv, .xlsx or .parquet table.")],
    machine: Annotated[str | None, Option(metavar="NAME", help="Only this machine's tools.")] = None,
    jobs: o.UnusedJobs = -1,
    as_json: o.Json = False,
) -> None:
    """Write a monitor's journal as a study, to train the next model."""
    from cutwise.io.output import check_outputs
    from cutwise.io.table_formats import table_bytes
    from cutwise.monitor.export import export_study

    check_outputs(tables=[out], inputs=[journal])
    study = export_study(journal, machine=machine)
    write({out: table_bytes(study, out)})
    cuts, tools, measured = study.height, study["tool"].n_unique(), study["wear [mm]"].count()
    words = f"{counted(cuts, 'cut')} of {counted(tools, 'tool')}, {measured} with measured wear."
    print(json.dumps({"cuts": cuts, "tools": tools, "measured": measured}) if as_json else words)


@contextmanager
def _quick_to_answer(is_running: threading.Event) -> Iterator[None]:
    """Keep short the pauses that Python itself makes: for another thread, and for a search for garbage."""

    def collect_little_and_often() -> None:
        is_running.wait()
        gc.freeze()
        gc.set_threshold(_YOUNG_OBJECTS)

    usual = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_SECONDS)
    threading.Thread(target=collect_little_and_often, daemon=True).start()
    try:
        yield
    finally:
        sys.setswitchinterval(usual)
        gc.unfreeze()


def _tell(kind: str, content: dict[str, Any], as_json: bool) -> None:
    from cutwise.monitor.alarms import figures_of
    from cutwise.monitor.machine import ALARM, CUT, NOTE, ONE_MACHINE

    place = "" if content["machine"] == ONE_MACHINE else f"{content['machine']}: "
    if kind == NOTE:
        say(place + content["text"])
    elif kind == ALARM:
        line = f"{place}{content['tool']}: ALARM {content['kind']}: {content['message']}"
        say(line) if as_json else print(printable(line), flush=True)
    elif kind == CUT and not as_json:
        print(printable(f"{place}{content['tool']}: {content['action']}. {figures_of(content)}"), flush=True)
