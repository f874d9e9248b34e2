"""Options that several commands share.

A single option is an annotated type, such as `Json`. A group of options is a function that builds one object from
them, such as `reading`, and `option_groups` adds its options to a command.
"""

import re
from collections.abc import Callable, Sequence
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from cutwise.errors import CutwiseError

if TYPE_CHECKING:
    from cutwise.io.formats import Dialect
    from cutwise.io.recordings import Reading
    from cutwise.response.problem import OptimizationRequest
    from cutwise.wear.model import WearModel

_CommandFunction = Callable[..., None]
Repeated = list[str] | None  # an option that can be given several times

DEFAULT_WINDOW = 0.5  # repeats the library's default, since importing it would make --help load NumPy

Json = Annotated[bool, Option("--json", help="Print the result as one JSON document.")]
Out = Annotated[
    Path | None, Option("-o", "--out", metavar="FILE", help="Write the table to this .csv, .xlsx or .parquet file.")
]
ModelOut = Annotated[Path, Option("-o", "--out", metavar="MODEL", help="Save the model in this .cutwise file.")]
Report = Annotated[Path | None, Option(metavar="FILE.html", help="Write a report with plots, as one HTML file.")]
Seed = Annotated[
    int, Option(min=0, max=2**32 - 1, metavar="N", help="Seed of the random numbers. The same seed repeats a result.")
]
Jobs = Annotated[int, Option(metavar="N", help="Number of cores to use, or -1 for all. It never changes the result.")]
Cluster = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Run on a Dask cluster. Give its scheduler's address, or its scheduler file."),
]

Window = Annotated[float, Option(metavar="S", help="Length in seconds of the windows that features are computed on.")]
Hop = Annotated[
    float | None, Option(metavar="S", help="Seconds from the start of one window to the next.  [default: --window]")
]
Whole = Annotated[bool, Option("--whole", help="Use the whole recording as stored, and do not look for cuts in it.")]

Sheet = Annotated[str | None, Option(metavar="NAME", help="Read this Excel sheet.  [default: the first with numbers]")]
Encoding = Annotated[
    str | None, Option(metavar="NAME", help="Encoding of text files that are not UTF-8, UTF-16 or Windows-1252.")
]
Decimal = Annotated[
    str | None, Option(metavar="point|comma", help="Decimal mark of files in which a number like 1,234 is ambiguous.")
]
Where = Annotated[
    Repeated,
    Option(metavar="CONDITION", help='Use only the rows that meet a condition, such as "Status==ok". Can be repeated.'),
]
Bands = Annotated[
    str | None, Option(metavar='"0-200,200-1000"', help="Further features: the RMS in each of these bands, in Hz.")
]
Orders = Annotated[
    str | None,
    Option(metavar="1,2,3", help="Further features: the RMS at these multiples of the spindle's frequency."),
]
Spindle = Annotated[float | None, Option(metavar="RPM", help="The spindle's speed, for --orders.")]
Risk = Annotated[
    float | None,
    Option(
        metavar="P",
        help="Advise 'change' once the chance of passing the wear limit before the next cut ends is at least this.  "
        "[default: 0.1, or as given to `wear fit`]",
    ),
]
Tool = Annotated[
    str | None,
    Option(metavar="A,B", help="The study's column of tool names if it is not 'tool', or several that name a tool."),
]
Limit = Annotated[
    float | None,
    Option(metavar="MM", help="Flank wear in mm at which a tool must be changed.  [default: 0.3, or the last edge]"),
]
End = Annotated[
    str | None,
    Option(
        metavar="COLUMN", help="The column that says how each tool ended (worn, broken or early), if it is not 'end'."
    ),
]
Wear = Annotated[
    Repeated, Option(metavar="A,B", help="The columns of measured flank wear. The largest value in a row is used.")
]
WearUnit = Annotated[
    str | None, Option(metavar="mm|um", help="The unit of the wear columns, if their headers do not give one.")
]
Ignore = Annotated[Repeated, Option(metavar="A,B", help="Do not use these columns as inputs of the model.")]
AsCondition = Annotated[
    Repeated, Option(metavar="A,B", help="Use these columns as cutting conditions, which someone set.")
]
At = Annotated[
    Repeated, Option(metavar="ap=3,fz=0.05", help="Values of the conditions or inputs, by name, in the model's units.")
]
Inputs = Annotated[Repeated, Option(metavar="A,B", help="The input columns: the factors that were set in each trial.")]
Outputs = Annotated[Repeated, Option(metavar="Y,Z", help="The output columns: what was measured in each trial.")]
Categorical = Annotated[Repeated, Option(metavar="A,B", help="Treat these inputs as categories, not as quantities.")]
Factors = Annotated[
    Repeated,
    Option(
        "--factor",
        metavar='"A=10:20"',
        help='A factor\'s range, a range in steps as in "A=10:20:0.5", or its levels as in "B=1,2,5". Can be repeated.',
    ),
]
Tolerance = Annotated[
    Repeated,
    Option(
        "--tolerance",
        metavar='"t=0.1"',
        help='An input\'s standard deviation in production, in its unit or as in "t=2%". Can be repeated.',
    ),
]
Yield = Annotated[
    float | None,
    Option(
        "--yield", metavar="P", help="With --tolerance, the share of parts that must meet every limit.  [default: 0.99]"
    ),
]


def split_items(values: Sequence[str] | None) -> tuple[str, ...]:
    """The items of an option that was repeated, or given with commas. A comma in brackets is part of a name."""
    items = (item.strip() for value in values or () for item in re.split(r",(?![^\[(]*[\])])", value))
    return tuple(filter(None, items))


def named_values(values: Sequence[str] | None, option: str = "--at", example: str = "ap=3,fz=0.05") -> dict[str, str]:
    """The NAME=VALUE items of an option, by name. `option` and `example` are for the error message."""
    pairs = [[part.strip() for part in item.split("=", 1)] for item in split_items(values)]
    if not all(len(pair) == 2 and all(pair) for pair in pairs) or len({pair[0] for pair in pairs}) < len(pairs):
        given = ",".join(values or ())
        raise CutwiseError(f"{option} '{given}' cannot be read. Write NAME=VALUE once for each name, as in {example}.")
    return dict(pairs)


Role = Annotated[
    Repeated,
    Option(
        metavar="ROLE=NAME",
        help="In a control's log, give a column its role: tool, operation, part, program, new_tool, execution, "
        "spindle_speed, feed, feed_override, cutting, rapid, feed_hold, load or time. Can be repeated.",
    ),
]
Devices = Annotated[
    Path | None, Option(metavar="FILE", help="For an MTConnect adapter's log: the Devices.xml that gives the roles.")
]
Device = Annotated[str | None, Option(metavar="NAME", help="The MTConnect device, if there are several.")]


def roles(values: Sequence[str] | None) -> dict[str, str]:
    return named_values(values, "--role", "tool=T_act")


def dialect(sheet: Sheet = None, encoding: Encoding = None, decimal: Decimal = None) -> "Dialect":
    """The options for reading tables."""
    from cutwise.io.formats import Dialect

    return Dialect(sheet, encoding, decimal)


def reading(
    rate: Annotated[
        float | None, Option(metavar="HZ", help="Sampling rate in Hz, for recordings that do not state it.")
    ] = None,
    channels: Annotated[Repeated, Option(metavar="A,B", help="Use only these channels of each recording.")] = None,
    names: Annotated[
        Repeated, Option(metavar="A,B", help="Name the columns of recordings with no header, or rename the channels.")
    ] = None,
    scale: Annotated[
        Repeated, Option(metavar="Fx=200", help="Multiply a channel by a calibration factor, such as newtons per volt.")
    ] = None,
    start: Annotated[
        float | None, Option("--from", metavar="S", help="Skip this many seconds at the start of each recording.")
    ] = None,
    stop: Annotated[
        float | None, Option("--to", metavar="S", help="Stop reading this many seconds after a recording's start.")
    ] = None,
    zero: Annotated[
        str,
        Option(
            metavar="auto|none",
            help="With auto, the sensors' offset and drift are measured while the tool is in the air before and after "
            "each cut, and subtracted. With none, nothing is subtracted.",
        ),
    ] = "auto",
    sheet: Sheet = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
) -> "Reading":
    """The options for reading recordings."""
    from cutwise.io.recordings import Reading

    try:
        factors = {name.strip(): float(value) for name, value in (item.split("=") for item in split_items(scale))}
    except ValueError:
        given = ",".join(scale or ())
        raise CutwiseError(f"--scale '{given}' cannot be read. Write CHANNEL=NUMBER, as in Fx=200.5,Fy=200.") from None
    return Reading(
        rate, split_items(channels), split_items(names), factors, start, stop, zero, dialect(sheet, encoding, decimal)
    )


def wear_model(
    limit: Limit = None,
    edges: Annotated[
        str | None,
        Option(
            metavar="MM,MM,MM",
            help="Flank wear in mm at which the wear states small, middle and severe begin.  "
            "[default: 0.25, 0.55 and 1 times --limit]",
        ),
    ] = None,
    risk: Risk = None,
    states: Annotated[
        Repeated, Option(metavar="A,B", help="The names in the study's 'state' column, from least to most worn.")
    ] = None,
    tool: Tool = None,
    wear: Wear = None,
    wear_unit: WearUnit = None,
    ignore: Ignore = None,
    as_feature: Annotated[
        Repeated,
        Option(
            metavar="A,B", help="Use these columns as measured features, also beside a 'file' column of recordings."
        ),
    ] = None,
    as_condition: AsCondition = None,
    window: Window = DEFAULT_WINDOW,
    hop: Hop = None,
    whole: Whole = False,
    bands: Bands = None,
    orders: Orders = None,
    spindle: Spindle = None,
) -> "WearModel":
    """The options that define a wear model. Returns the model, not yet fitted."""
    from cutwise.wear.decision import DEFAULT_RISK
    from cutwise.wear.model import WearModel

    try:
        edges_mm = None if edges is None else tuple(float(edge) for edge in edges.split(","))
    except ValueError:
        raise CutwiseError(f"--edges '{edges}' is not a list of numbers. Write it like 0.1,0.175,0.25.") from None
    return WearModel(
        limit=limit,
        edges=edges_mm,
        risk=DEFAULT_RISK if risk is None else risk,
        states=split_items(states),
        tool=tool,
        wear=split_items(wear),
        wear_unit=wear_unit,
        ignore=split_items(ignore),
        as_feature=split_items(as_feature),
        as_condition=split_items(as_condition),
        window=window,
        hop=hop,
        whole=whole,
        bands=bands or (),
        orders=orders or (),
        spindle=spindle,
    )


def request(
    minimize: Annotated[
        Repeated, Option(metavar="Y", help="Minimise this output, input or formula. Can be repeated.")
    ] = None,
    maximize: Annotated[
        Repeated, Option(metavar="Y", help="Maximise this output, input or formula. Can be repeated.")
    ] = None,
    subject_to: Annotated[
        Repeated, Option(metavar='"Z<=3"', help="A constraint that the result must meet. Can be repeated.")
    ] = None,
    define: Annotated[
        Repeated, Option(metavar='"MRR=vc*f*ap"', help="Name a formula, for use in objectives and constraints.")
    ] = None,
    factor: Factors = None,
    fix: Annotated[Repeated, Option(metavar="B=2", help="Hold an input at one value. Can be repeated.")] = None,
) -> "OptimizationRequest":
    """The options that define an optimisation problem."""
    from cutwise.response.problem import OptimizationRequest

    fixed = [item for value in fix or () for item in re.split(r",(?=[^,]*=)", value)]
    return OptimizationRequest(
        split_items(minimize), split_items(maximize), subject_to or (), define or (), factor or (), fixed
    )


def option_groups(**builders: Callable[..., Any]) -> Callable[[_CommandFunction], _CommandFunction]:
    """Add groups of options to a command. Put this decorator under `@app.command()`.

    Each keyword names a parameter of the command. On the command line, the builder's own parameters take its place,
    and the command receives what the builder returns.
    """
    options = {name: signature(builder).parameters for name, builder in builders.items()}

    def decorate(command: _CommandFunction) -> _CommandFunction:
        @wraps(command)
        def run(**given: Any) -> None:
            built = {name: builders[name](**{key: given.pop(key) for key in keys}) for name, keys in options.items()}
            command(**given, **built)

        own = signature(command).parameters
        parameters = [
            option.replace(kind=Parameter.KEYWORD_ONLY)
            for name, parameter in own.items()
            for option in options.get(name, {name: parameter}).values()
        ]
        run.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        del run.__wrapped__
        return run

    return decorate
