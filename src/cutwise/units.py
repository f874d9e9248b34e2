"""Units in column headers, and conversion between units of one quantity."""

import re
from functools import lru_cache

# `data[:,0]` is a column of a matrix, not a unit.
_HEADER = re.compile(r"(?P<name>.*?\S)\s*(?:\[(?P<square>[^\[\]:]*)\]|\((?P<round>[^()]*)\))")
_LONGEST_HEADER = 1000

_SIZES = {
    "length": {"m": 1.0, "mm": 1e-3, "um micron microns": 1e-6, "in inch": 0.0254},
    "force": {"N newton newtons": 1.0, "daN": 10.0, "kN": 1e3, "lbf": 4.4482216152605},
    "torque": {"Nm N.m N\u00b7m N*m N-m": 1.0, "Ncm": 1e-2, "Nmm": 1e-3},
    "time": {
        "s sec secs second seconds": 1.0,
        "ms msec": 1e-3,
        "us": 1e-6,
        "ns": 1e-9,
        "min minutes": 60.0,
        "h": 3600.0,
    },
    "rate": {"Hz S/s": 1.0, "kHz kS/s": 1e3, "MHz MS/s": 1e6},
    "voltage": {"V volt volts": 1.0, "mV": 1e-3},
    "acceleration": {"m/s^2 m/s2 m/s\u00b2": 1.0, "g": 9.80665},
    "pressure": {
        "Pa": 1.0,
        "kPa": 1e3,
        "bar": 1e5,
        "MPa N/mm2 N/mm^2 N/mm\u00b2": 1e6,
        "GPa": 1e9,
        "psi": 6894.757293168,
    },
    "power": {"W": 1.0, "kW": 1e3},
    "cutting speed": {"m/min": 1.0, "m/s": 60.0, "mm/min": 1e-3, "mm/s": 0.06},
    "spindle speed": {"rpm r/min 1/min rev/min": 1.0},
}
# Letter case is free because no two units here differ by it alone.
_UNITS = {
    spelling.lower(): (quantity, size)
    for quantity, sizes in _SIZES.items()
    for spellings, size in sizes.items()
    for spelling in spellings.split()
}
_OTHER_UNITS = re.compile(r"m?a|k|kg|deg|rad|db|hrc|hv|.{0,6}[%\u00b0].{0,3}|\w{1,4}/[\w^]{1,6}", re.I)


@lru_cache(maxsize=16_384)
def split_header(header: str) -> tuple[str, str | None]:
    """`Fx [N]` and `Fx (N)` give ("Fx", "N"); `Fx` gives ("Fx", None)."""
    match = _HEADER.fullmatch(header.strip()) if len(header) <= _LONGEST_HEADER else None
    if match is None:
        return header.strip(), None
    return match["name"], (match["square"] or match["round"] or "").strip() or None


def join_header(name: str, unit: str | None) -> str:
    return f"{name} [{unit}]" if unit else name


def factor(source: str | None, target: str | None) -> float | None:
    """What turns a value in `source` into one in `target`, or None if nothing does."""
    if source == target:
        return 1.0
    first, second = _look_up(source), _look_up(target)
    return first[1] / second[1] if first and second and first[0] == second[0] else None


def is_unit(text: str) -> bool:
    return bool(_look_up(text) or _OTHER_UNITS.fullmatch(text))


def _look_up(unit: str | None) -> tuple[str, float] | None:
    if unit == "nm":  # nanometres, which in any other case is torque
        return "length", 1e-9
    return _UNITS.get((unit or "").casefold().replace("\u03bc", "u"))
