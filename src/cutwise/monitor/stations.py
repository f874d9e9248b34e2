"""From the monitor's options, or from its configuration, to each source with what judges its tools."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from cutwise.errors import CutwiseError
from cutwise.monitor.assessor import Assessor
from cutwise.monitor.config import ToolConfig, read_config
from cutwise.monitor.feed import Intake
from cutwise.monitor.limits import Limits
from cutwise.monitor.sources import MonitorSource, open_source
from cutwise.signals.features import DEFAULT_WINDOW, Windowing
from cutwise.signals.further_features import FurtherFeatures
from cutwise.wear.age import ToolAge
from cutwise.wear.model import WearModel
from cutwise.wear.sensors import Sensors
from cutwise.wear.study import tool_key

if TYPE_CHECKING:
    from cutwise.monitor.monitor import Monitor


@dataclass
class Station:
    """One source, with its options and with what judges its tools."""

    name: str
    options: "Monitor"
    source: MonitorSource
    assessor: Assessor
    intake: Intake
    tools: Mapping[str, Assessor]
    files: list[Path]  # that no output may replace


def configured_stations(options: "Monitor") -> list[Station]:
    """The command's options apply to each machine, unless the file gives its own."""
    from cutwise.store.models import load_wear_model

    if options.source or not options.config:
        raise CutwiseError("--config names the sources, so --source cannot be used with it. Leave one of them out.")
    load, stations = cache(load_wear_model), []

    def model_of(own: ToolConfig, otherwise: WearModel | None) -> WearModel | None:
        model = load(own.model) if own.model else otherwise
        if model is None and own.risk is not None:
            raise CutwiseError("'risk' needs a wear model. Give one, or leave it out.")
        return model and model.with_risk(own.risk)

    for name, own in read_config(options.config).items():
        try:
            reading = replace(
                options.reading,
                rate=own.rate or options.reading.rate,
                channels=tuple(own.channels or options.reading.channels),
            )
            machine = replace(options, model=model_of(own, options.model), reading=reading, **own.options())
            if "://" in own.source or Path(own.source).is_dir():
                machine.speed = None
            tools = {}
            for tool, given in own.tools.items():
                limits = Limits(
                    machine.rise if given.rise is None else given.rise,
                    machine.overload if given.overload is None else given.overload,
                )
                tools[tool_key(tool)] = Assessor(model_of(given, None if given.rise else machine.model), limits)
            stations.append(station := new_station(machine, name, tools))
            station.files += [Path(options.config), *(each.model for each in (own, *own.tools.values()) if each.model)]
            if station.source.has_many:
                raise CutwiseError("its topic has a +, but each machine needs a topic of its own. Correct 'source'.")
        except CutwiseError as failure:
            raise CutwiseError(f"{options.config}, machine {name}: {failure}") from None
    return stations


def new_station(options: "Monitor", name: str, tools: Mapping[str, Assessor]) -> Station:
    """Check the options of one source, and make it."""
    if not options.source:
        raise CutwiseError("The monitor needs to know where its signals come from. Give --source or --config.")
    if not 0 < (1 if options.silence is None else options.silence) < math.inf:
        raise CutwiseError("--silence must be a number of seconds above 0.")
    if options.already_cut and options.new_tool:
        raise CutwiseError("--already-cut is for a used tool, and --new-tool for a new one. Give only one of them.")
    further = FurtherFeatures.parse(options.bands, options.orders, options.spindle)
    if options.model and (options.window is not None or options.rise is not None or further.names):
        raise CutwiseError("--window, --rise, --bands and --orders cannot be used with a model. Leave them out.")
    assessor = Assessor(options.model, Limits(options.rise, options.overload))
    ToolAge(assessor.judge.clock, options.already_cut or 0.0)  # refuses an --already-cut that cannot be used
    if options.model and isinstance(sensors := options.model.fitted_.inputs, Sensors):
        sensors.reading_for(options.reading)  # refuses options that contradict the model
        intake = Intake(sensors, options.reading, sensors.windowing)
    else:
        windowing = Windowing(DEFAULT_WINDOW if options.window is None else options.window, further=further)
        intake = Intake(None, options.reading, windowing, options.roles, is_log=bool(options.model))
    source = open_source(options, [own.model for own in tools.values() if own.model])
    return Station(name, options, source, assessor, intake, tools, list(source.files))
