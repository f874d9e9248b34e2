"""The `cutwise wear` commands: fit, predict, lives, monitor and export."""

import gc
import json
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option, Typer

from cutwise.cli import options as o
from cutwise.cli.terminal import INTERRUPTED, asking_to_stop, say, show, write
from cutwise.errors import CutwiseError
from cutwise.report.blocks import counted, records
from cutwise.report.render import printable, render_page, render_text

if TYPE_CHECKING:
    from cutwise.io.recordings import Reading
    from cutwise.wear.model import WearModel

_DEFAULT_OVERLOAD = 1.6  # repeats the library's default, since importing it would make --help load NumPy
_THREAD_SWITCH_SECONDS = 2e-4
_GC_THRESHOLD = 1000

NewTool = Annotated[bool, Option("--new-tool", help="The tool is new at the first cut.")]
AlreadyCut = Annotated[
    float | None, Option(min=0, metavar="MIN", help="Minutes that a used tool had already cut before the first cut.")
]
UseMeasured = Annotated[
    bool, Option("--use-measured", help="Use each wear measurement in the study to correct the later estimates.")
]

app = Typer(no_args_is_help=True, help="Estimate tool wear and remaining useful life.", rich_markup_mode=None)


@app.command()
@o.option_groups(model=o.wear_model, reading=o.reading)
def fit(
    study: Annotated[
        Path, Argument(help="A table with a row for each cut: its tool, its signals, and any wear or end.")
    ],
    out: o.ModelOut,
    method: Annotated[
        str,
        Option(
            metavar="auto|paper",
            help="With auto, the model estimates flank wear in mm and remaining useful life. With paper, it is the "
            "published SVM classifier, which gives only a wear state.",
        ),
    ] = "auto",
    *,
    model: "WearModel",
    end: o.End = None,
    change_cost: Annotated[
        float | None, Option(metavar="COST", help="With ends and no wear: the cost of a planned tool change.")
    ] = None,
    failure_cost: Annotated[
        float | None,
        Option(metavar="COST", help="The whole cost of a tool that wears out or breaks in use, with its change."),
    ] = None,
    where: o.Where = None,
    windows_per_cut: Annotated[
        int | None,
        Option(metavar="N", help="Train the classifier on N windows of each cut.  [default: enough for 400 in all]"),
    ] = None,
    reading: "Reading",
    report: o.Report = None,
    seed: o.Seed = 0,
    jobs: o.Jobs = -1,
    cluster: o.Cluster = None,
    as_json: o.Json = False,
) -> None:
    """Train a model on tools whose wear was measured, or whose ends are listed.

    The printed errors come from cross-validation: each tool is predicted by a model that was trained without it.
    """
    from cutwise.io.output import check_outputs
    from cutwise.report.wear import model_document, model_summary
    from cutwise.report.wear_pages import fit_page
    from cutwise.runtime.cluster import use_cluster
    from cutwise.store.models import model_bytes

    model = replace(
        model, method=method, reading=reading, windows_per_cut=windows_per_cut, n_jobs=jobs, random_state=seed
    )
    model = replace(model, end=end, change_cost=change_cost, failure_cost=failure_cost)
    cuts = model.read_study(study, where or ())
    check_outputs(others=[out, report], inputs=[study, *cuts.named_files])
    with use_cluster(cluster):
        fitted = model.fit(cuts).fitted_
    write({out: model_bytes(model)} | ({report: render_page(fit_page(model))} if report else {}))
    show(model_summary(fitted), model_document(fitted), as_json=as_json)


@app.command()
@o.option_groups(reading=o.reading)
def predict(
    model_file: Annotated[Path, Argument(metavar="MODEL", help="A model file from `cutwise wear fit`.")],
    files: Annotated[
        list[Path],
        Argument(metavar="STUDY | RECORDING...", help="A table of cuts, or one tool's recordings in cutting order."),
    ],
    out: o.Out = None,
    new_tool: NewTool = False,
    already_cut: AlreadyCut = None,
    at: o.At = None,
    use_measured: UseMeasured = False,
    risk: o.Risk = None,
    tool: o.Tool = None,
    where: o.Where = None,
    *,
    reading: "Reading",
    report: o.Report = None,
    jobs: o.Jobs = -1,
    cluster: o.Cluster = None,
    as_json: o.Json = False,
) -> None:
    """Estimate the wear and remaining useful life after each cut.

    Each cut also gets an action: continue, inspect, change or unknown. If you give recordings and not a table, give
    the tool's age with --new-tool or --already-cut.
    """
    from cutwise.io.output import check_outputs, table_bytes
    from cutwise.report.render import render_table
    from cutwise.report.wear_predictions import latest_cuts, prediction_page, wear_table
    from cutwise.runtime.cluster import use_cluster
    from cutwise.store.models import load_wear_model

    model = load_wear_model(model_file).with_risk(risk)
    model.n_jobs = jobs
    study = model.read(files, tool=tool, where=where or (), dialect=reading.dialect)
    check_outputs(tables=[out], others=[report], inputs=[model_file, Path(study.source), *study.named_files])
    with use_cluster(cluster):
        predictions = model.predict(
            study,
            new_tool=new_tool,
            already_cut=already_cut,
            at=o.named_values(at),
            use_measured=use_measured,
            reading=reading,
        )
    contents = {out: table_bytes(predictions, out)} if out else {}
    if report:
        contents[report] = render_page(prediction_page(model.fitted_, model_file, study, predictions))
    write(contents)
    if as_json:
        print(predictions.write_json())
    else:
        print(render_table(wear_table(latest_cuts(study, predictions) if out else predictions)))


@app.command()
@o.option_groups(reading=o.reading)
def lives(
    study: Annotated[Path, Argument(help="A table of wear curves, or of how each tool ended.")],
    out: o.Out = None,
    limit: o.Limit = None,
    tool: o.Tool = None,
    wear: o.Wear = None,
    wear_unit: o.WearUnit = None,
    end: o.End = None,
    ignore: o.Ignore = None,
    as_condition: o.AsCondition = None,
    where: o.Where = None,
    *,
    reading: "Reading",
    as_json: o.Json = False,
) -> None:
    """Make a table of tool lives, with a row for each tool and its conditions.

    A life is the age at which the tool reached the wear limit, or ended. A tool that had life left gets a life such as
    >30. `cutwise response fit` turns the table into Taylor's equation.
    """
    from cutwise.io.output import check_outputs, table_bytes
    from cutwise.report.blocks import Table
    from cutwise.report.render import render_table
    from cutwise.wear.model import WearModel

    model = WearModel(
        limit=limit, tool=tool, wear=o.split_items(wear), wear_unit=wear_unit, end=end,
        ignore=o.split_items(ignore), as_condition=o.split_items(as_condition), reading=reading,
    )  # fmt: skip
    cuts = model.read_study(study, where or ())
    check_outputs(tables=[out], inputs=[study, *cuts.named_files])
    table = model.lives(cuts)
    write({out: table_bytes(table, out)} if out else {})
    print(table.write_json() if as_json else render_table(Table.from_records(table.to_dicts())))


@app.command()
@o.option_groups(reading=o.reading)
def monitor(
    model_file: Annotated[
        Path | None,
        Argument(
            metavar="MODEL",
            help="A model file from `cutwise wear fit`. Without one, the monitor compares each cut's load with that "
            "of a new tool in the same operation.",
        ),
    ] = None,
    *,
    source: Annotated[
        str,
        Option(
            "--source",
            show_default=False,
            metavar="SOURCE",
            help="Where the signals come from: a study, a recording or a control's log to replay, a folder to watch, "
            "- for CSV on standard input, mqtt://HOST/TOPIC, opc.tcp://HOST or mtconnect://HOST:PORT/DEVICE.",
        ),
    ] = "",
    config: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="In place of --source: a TOML file with several machines, and each tool's model or limits.",
        ),
    ] = None,
    role: o.Role = None,
    devices: o.Devices = None,
    device: o.Device = None,
    report: o.Report = None,
    journal: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Record cuts, alarms and events in this SQLite file. After a restart, the monitor continues from it.  "
            "[default: monitor-*.sqlite, or none for a replay]",
        ),
    ] = None,
    out: o.Out = None,
    new_tool: NewTool = False,
    already_cut: AlreadyCut = None,
    at: o.At = None,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Serve the web page on this address. Any but loopback needs --token.")
    ] = "127.0.0.1",
    port: Annotated[
        int | None,
        Option(min=0, max=65535, metavar="N", help="Serve the web page on this port.  [default: 8765, or a free one]"),
    ] = None,
    token: Annotated[
        str | None,
        Option("--token", envvar="CUTWISE_TOKEN", metavar="TEXT", help="The page's password: 12 characters or more."),
    ] = None,
    no_page: Annotated[bool, Option("--no-page", help="Do not serve the web page.")] = False,
    publish: Annotated[
        str | None, Option(metavar="mqtt://HOST/TOPIC", help="Publish results and alarms under this MQTT topic.")
    ] = None,
    ca_file: Annotated[
        Path | None,
        Option(metavar="FILE", help="Trust this CA certificate when connecting to mqtts:// or mtconnects://."),
    ] = None,
    speed: Annotated[
        float | None,
        Option(metavar="X", help="Replay at X times real time. 0 is as fast as possible, with no page.  [default: 1]"),
    ] = None,
    settle: Annotated[
        float | None,
        Option(
            metavar="S", help="Seconds that a file in the folder must be unchanged before it is read.  [default: 2]"
        ),
    ] = None,
    node: Annotated[
        o.Repeated, Option(metavar='"Fx [N]=NODEID"', help="Read a channel from an OPC UA node. Can be repeated.")
    ] = None,
    event_node: Annotated[
        o.Repeated,
        Option(
            metavar="NAME=NODEID",
            help="Treat each change of an OPC UA node as an event. NAME is tool, new_tool, end_of_cut, wear_mm or the "
            "name of a cutting condition. Can be repeated.",
        ),
    ] = None,
    security: Annotated[
        str | None,
        Option(
            metavar="POLICY,MODE,...",
            help="Sign and encrypt the OPC UA connection. Give the policy (such as Basic256Sha256), the mode (such as "
            "SignAndEncrypt), your certificate file, your key file and optionally the server's certificate file.",
        ),
    ] = None,
    silence: Annotated[
        float | None,
        Option(
            metavar="S",
            help="Seconds without data after which a machine is shown as unknown, unless its sender has ended the "
            "cut.  [default: 5, and no limit for a folder]",
        ),
    ] = None,
    overload: Annotated[
        float,
        Option(
            metavar="X",
            help="Raise an alarm when the load is X times the highest so far in this cut (breakage) or in the tool's "
            "earlier cuts (overload).",
        ),
    ] = _DEFAULT_OVERLOAD,
    rise: Annotated[
        float | None,
        Option(
            metavar="PERCENT",
            help="Without a model, advise inspecting the tool when the load has risen by this percentage in two cuts "
            "in a row, and changing it at twice as much.  [default: learned from the scatter, and 50 for a change]",
        ),
    ] = None,
    bands: o.Bands = None,
    orders: o.Orders = None,
    spindle: o.Spindle = None,
    window: Annotated[
        float | None, Option(metavar="S", help="Without a model, use windows of this many seconds.  [default: 0.5]")
    ] = None,
    use_measured: UseMeasured = False,
    risk: o.Risk = None,
    tool: o.Tool = None,
    where: o.Where = None,
    reading: "Reading",
    as_json: o.Json = False,
) -> None:
    """Watch machines while they cut, and raise alarms.

    The monitor shows each tool's wear on a web page and records every cut in a journal. It only advises: it never
    sends a command to a machine, and it is not a safety device.
    """
    from cutwise.io.output import check_outputs
    from cutwise.monitor.monitor import Monitor
    from cutwise.store.models import load_wear_model

    if risk is not None and not model_file:
        raise CutwiseError("--risk needs a wear model. Give one, or leave the option out.")
    check_outputs(others=[out, journal, report], inputs=[model_file] if model_file else [])
    watching = Monitor(
        load_wear_model(model_file).with_risk(risk) if model_file else None,
        source=source, journal=journal, out=out, new_tool=new_tool, already_cut=already_cut, at=o.named_values(at),
        bands=bands, orders=orders, spindle=spindle,
        reading=reading, window=window, rise=rise, overload=overload, silence=silence,
        speed=speed, tool=tool, where=where or (), use_measured=use_measured, settle=settle,
        nodes=o.named_values(node, "--node", '"Fx=ns=2;s=Fx"'),
        event_nodes=o.named_values(event_node, "--event-node", '"tool=ns=2;s=Tool"'),
        config=config, report=report, roles=o.roles(role), devices=devices, device=device,
        security=security, publish=publish, ca_file=ca_file,
        page=False if no_page else None, host=host, port=port, token=token,
        on_news=lambda kind, content: _print_news(kind, content, as_json, is_hurried=speed == 0),
    )  # fmt: skip
    with asking_to_stop(watching.stop), _low_latency(watching.is_running):
        record = watching.run()
    for path in filter(None, (out, report)):
        say(f"Wrote {path}")
    if as_json:
        print(json.dumps({"cuts": records(record.cuts), "alarms": record.alarms, "tools": records(record.tools)}))
    elif "start" in record.cuts.columns or (record.cuts.is_empty() and report):  # the cuts of a control's log
        print(f"\n{render_text(record.summary)}")
    if record.is_cut_short:
        say("Stopped before the end of the replay. If you gave --journal, run the same command again to continue.")
        raise Exit(INTERRUPTED)


@app.command()
def export(
    journal: Annotated[Path, Argument(help="A journal from `cutwise wear monitor`, which may still be running.")],
    out: Annotated[
        Path, Option("-o", "--out", metavar="FILE", help="Write the study to this .csv, .xlsx or .parquet file.")
    ],
    machine: Annotated[str | None, Option(metavar="NAME", help="Export only the tools of this machine.")] = None,
    as_json: o.Json = False,
) -> None:
    """Convert a monitor's journal into a study for `cutwise wear fit`."""
    from cutwise.io.output import check_outputs, table_bytes
    from cutwise.monitor.export import export_study

    check_outputs(tables=[out], inputs=[journal])
    study = export_study(journal, machine=machine)
    write({out: table_bytes(study, out)})
    cuts, tools, measured = study.height, study["tool"].n_unique(), study["wear [mm]"].count()
    words = f"The study has {counted(cuts, 'cut')} of {counted(tools, 'tool')}, {measured} with measured wear."
    ended = int(study["end"].is_in(["worn", "broken"]).sum()) if "end" in study.columns else 0
    words += f" The life of {counted(ended, 'tool')} has ended." * bool(ended)
    print(json.dumps({"cuts": cuts, "tools": tools, "measured": measured, "ended": ended}) if as_json else words)


@contextmanager
def _low_latency(is_running: threading.Event) -> Iterator[None]:
    """Shorten the pauses that would delay an alarm: waiting for another thread, and garbage collection."""

    def collect_little_and_often() -> None:
        is_running.wait()
        gc.freeze()
        gc.set_threshold(_GC_THRESHOLD)

    usual = sys.getswitchinterval()
    sys.setswitchinterval(_THREAD_SWITCH_SECONDS)
    threading.Thread(target=collect_little_and_often, daemon=True).start()
    try:
        yield
    finally:
        sys.setswitchinterval(usual)
        gc.unfreeze()


def _print_news(kind: str, content: dict[str, Any], as_json: bool, *, is_hurried: bool) -> None:
    """Print a line for a note, an alarm or a cut. With `as_json`, standard output is kept for the final document.

    A log that is replayed as fast as possible may have 100,000 cuts, so only its alarms and its tools are printed.
    """
    if kind == "cut" and is_hurried and "start" in content:
        return
    from cutwise.monitor.alarms import describe_result
    from cutwise.monitor.machine import ALARM, CUT, NOTE, ONE_MACHINE

    place = "" if content["machine"] == ONE_MACHINE else f"{content['machine']}: "
    if kind == NOTE:
        say(place + content["text"])
    elif kind == ALARM:
        line = f"{place}{content['tool']}: ALARM {content['kind']}: {content['message']}"
        if as_json:
            say(line)
        else:
            print(printable(line), flush=True)
    elif kind == CUT and not as_json:
        print(printable(f"{place}{content['tool']}: {content['action']}. {describe_result(content)}"), flush=True)
