"""MTConnect's documents (ANSI/MTC1.4): a device's data items, the roles of their types, and observations."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from xml.etree.ElementTree import Element, ParseError, TreeBuilder, XMLParser

import numpy as np
import polars as pl

from cutwise.errors import CutwiseError, listing
from cutwise.io import limits
from cutwise.io.log_columns import LogColumns, LogRoles, plain_name
from cutwise.io.timebase import seconds_since_1970
from cutwise.units import join_header

# For each role, the types of data item that can have it, the best first.
_TYPES = {
    "tool": ("TOOL_NUMBER", "TOOL_ASSET_ID", "TOOL_ID"),
    "operation": ("LINE_LABEL", "LINE_NUMBER", "LINE"),
    "part": ("PART_COUNT", "PART_ID"),
    "program": ("PROGRAM",),
    "execution": ("EXECUTION",),
    "feed": ("PATH_FEEDRATE",),
    "feed_override": ("PATH_FEEDRATE_OVERRIDE",),
}
_SPEEDS = ("ROTARY_VELOCITY", "SPINDLE_SPEED")
_LOADS = ("LOAD", "WATTAGE", "TORQUE", "AMPERAGE", "AMPERAGE_AC")
_SUBTYPES = ("ACTUAL", "", "ALL", "MAIN", "ACTIVE", "ABSOLUTE", "PROGRAMMED", "COMMANDED", "GOOD", "OVERRIDE")
_UNITS = {"PERCENT": "%", "WATT": "W", "NEWTON_METER": "Nm", "AMPERE": "A"}


@dataclass(frozen=True)
class DataItem:
    header: str  # its name, or else its id, with the unit of a load
    id: str
    keys: tuple[str, ...]  # by which an adapter may send it
    type: str
    subtype: str
    component: Element

    @property
    def is_stamped_by_agent(self) -> bool:
        """The agent makes these observations itself, and its clock may differ from the adapter's."""
        return self.type == "AVAILABILITY" or self.type.startswith("ASSET_")


class _Tree(TreeBuilder):
    """Leaves out the namespace, which differs between versions. It refuses a DTD, and so all entities."""

    def start(self, tag: str, attributes: dict[str, str], /) -> Element:
        return super().start(tag.rpartition("}")[2], attributes)

    def doctype(self, *_: str | None) -> None:
        raise ParseError("it has a DOCTYPE, which MTConnect does not use")


def parse_xml(text: bytes, source: str) -> Element:
    limits.check_limit(len(text), limits.XML_BYTES, "bytes of XML", source, "Check that it is an MTConnect document.")
    parser = XMLParser(target=_Tree())
    try:
        parser.feed(text)
        return parser.close()
    except (ParseError, ValueError, LookupError) as failure:
        raise CutwiseError(
            f"{source}: it is not an MTConnect document ({failure}). Check that it is complete."
        ) from None


def find_device(document: Element, name: str | None, source: str) -> Element:
    """The device with this name or UUID. With no name, the document must have only one."""
    devices = list(document.iter("Device"))
    wanted = [
        own
        for own in devices
        if not name or name.casefold() in (own.get(key, "").casefold() for key in ("name", "uuid"))
    ]
    if len(wanted) != 1:
        fault = f"it has no device '{name}'" if name and not wanted else f"it has {len(wanted)} devices"
        names = listing(own.get("name") for own in devices)
        raise CutwiseError(
            f"{source}: {fault}. " + (f"Name one of these: {names}." if devices else "Check the address.")
        )
    return wanted[0]


def data_items(device: Element) -> list[DataItem]:
    """The samples and events of a device. Its conditions, which are alarms, are left out."""
    items, names = [], set[str]()
    for component in device.iter():
        for item in component.iterfind("DataItems/DataItem"):
            if item.get("category") != "CONDITION" and item.get("representation", "VALUE") in ("VALUE", "DISCRETE"):
                key, kind = item.get("id", ""), item.get("type", "")
                name = key if item.get("name") in (None, *names) else item.get("name", "")
                names.add(name)
                header = join_header(name, _UNITS.get(item.get("units", "")) if kind in _LOADS else None)
                keys = tuple(filter(None, (key, name, item.findtext("Source", "").strip())))
                items.append(DataItem(header, key, keys, kind, item.get("subType", ""), component))
    return items


def roles_by_type(items: Sequence[DataItem], tool: str | None = None) -> LogRoles:
    """A spindle is a component with a rotary velocity. If it is also an axis and has two loads, the S load is taken.

    Each path runs its own program, so only one gives the context: that of the item `tool`, or else of the best tool.
    """

    def ranked(kinds: Sequence[str], among: Sequence[DataItem]) -> list[DataItem]:
        found = [item for item in among if item.type in kinds and item.subtype in _SUBTYPES]
        return sorted(found, key=lambda item: (kinds.index(item.type), _SUBTYPES.index(item.subtype)))

    # Before version 1.3, an override was a subtype of what it overrides.
    items = [
        replace(item, type=f"{item.type}_OVERRIDE")
        if item.subtype == "OVERRIDE" and "OVERRIDE" not in item.type
        else item
        for item in items
    ]
    tools = [item for item in items if item.header == tool] or ranked(_TYPES["tool"], items)
    if tools and (path := tools[0].component).tag == "Path":
        items = [item for item in items if item.component.tag != "Path" or item.component is path]
    context = {role: found[0].header for role, kinds in _TYPES.items() if (found := ranked(kinds, items))}
    spindles: list[tuple[list[DataItem], list[DataItem]]] = []
    for component in dict.fromkeys(item.component for item in items):
        own = [item for item in items if item.component is component]
        loads = sorted(ranked(_LOADS, own), key=lambda item: (item.type != "LOAD", item.header[0] not in "Ss"))
        if (speeds := ranked(_SPEEDS, own)) or (loads and component.tag == "Spindle"):
            spindles.append((loads[:1], speeds[:1]))
    spindles = [own for own in spindles if all(own)] or spindles[:1]
    if not any(loads for loads, _ in spindles):
        rotary = [item for item in ranked(_LOADS, items) if item.component.tag == "Rotary" and item.header[0] in "SsCc"]
        spindles = [(rotary[:1], spindles[0][1] if spindles else [])]
    return LogRoles(context, *([item.header for own in spindles for item in own[side]] for side in (0, 1)))


def observations(streams: Element) -> Iterator[tuple[int, str, str, str]]:
    """Each sample's and event's sequence number, time stamp, data item and value."""
    for group in (*streams.iter("Samples"), *streams.iter("Events")):
        for item in group:
            yield int(item.get("sequence", "")), item.get("timestamp", ""), item.get("dataItemId", ""), item.text or ""


def moments(changes: pl.DataFrame, headers: Sequence[str]) -> tuple[np.ndarray, np.ndarray, dict[str, pl.Series]]:
    """From rows of `position`, `stamp`, `header` and `value`, the arguments of `LogColumns.block`.

    Changes that follow each other with the same time stamp are one moment.
    """
    changes = changes.with_columns(moment=pl.col("stamp").rle_id())
    last = changes.unique("moment", keep="last", maintain_order=True)
    cells = {}
    for header in headers:
        own = changes.filter(pl.col("header") == header).unique("moment", keep="last")
        cells[header] = last.select("moment").join(own, "moment", "left", maintain_order="left")["value"]
    return seconds_since_1970(last["stamp"]), last["position"].to_numpy(), cells


def columns_of(items: Sequence[DataItem], given: Mapping[str, str], channels: Sequence[str], source: str) -> LogColumns:
    """The device's roles, with those that the user gave by a data item's name or id."""
    headers = {key: item.header for item in items for key in item.keys}
    given, channels = (
        {role: headers.get(name, name) for role, name in given.items()},
        [headers.get(name, name) for name in channels],
    )
    tool = next((name for role, name in given.items() if plain_name(role) == "tool"), None)
    roles = roles_by_type(items, tool).overruled([item.header for item in items], given, channels, source)
    if not roles.loads and "execution" not in roles.context:
        raise CutwiseError(
            f"{source}: the device has no spindle load and no execution state. Name its load with --channels."
        )
    return LogColumns(roles, source, has_dates=True, is_held=True)
