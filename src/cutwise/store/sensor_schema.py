"""What a model file holds about its sensors: how recordings are read, and what healthy signals are like."""

from typing import Literal

from cutwise.io.formats import Dialect
from cutwise.io.recordings import Reading
from cutwise.signals.features import Windowing
from cutwise.signals.further_features import FurtherFeatures
from cutwise.store.schema import Array, Number, record
from cutwise.wear.health import Load, SensorChecks
from cutwise.wear.sensors import Channel, Sensors

_Texts = tuple[str, ...]
READING = record(
    Reading,
    **dict.fromkeys(("rate", "start", "stop"), Number | None),
    channels=_Texts,
    names=_Texts,
    scale=dict[str, Number],
    zero=str,
    dialect=record(Dialect, sheet=str | None, encoding=str | None, decimal=str | None),
)
_Numbers = tuple[Number, ...]
_FURTHER = record(
    FurtherFeatures, bands=tuple[_Numbers, ...], orders=_Numbers, spindle=Number | None, function_names=_Texts
)
SENSORS = record(
    Sensors,
    kind=Literal["recordings"],
    channels=tuple[
        record(Channel, name=str, unit=str | None, file_unit=str | None, gain=Number, keeps_level=bool), ...
    ],
    features=_Texts,
    idle_level=tuple[Number, ...],
    usual_events=tuple[int, ...],
    rate=Number,
    windowing=record(Windowing, window=Number, hop=Number | None, whole=bool, further=_FURTHER),
    reading=READING,
    **dict.fromkeys(("is_rate_given", "is_zeroed", "keeps_windows"), bool),
)
SENSOR_CHECKS = record(
    SensorChecks,
    channels=_Texts,
    **dict.fromkeys(("dead_level", "pinned_level", "never_repeats", "is_force"), Array),
    loads=tuple[record(Load, weights=Array, power=int, lowest=Array), ...],
    highest=Array | None,
)
