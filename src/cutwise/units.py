"""Units in column headers, and conversion between units of one quantity."""

import re

_HEADER = re.compile(r"(?P<name>.*?\S)\s*(?:\[(?P<square>[^\[\]]*)\]|\((?P<round>[^()]*)\))")

_SIZES = {
    "length": {"m": 1.0, "mm": 1e-3, "um": 1e-6, "\u00b5m": 1e-6, "\u03bcm": 1e-6, "in": 0.0254},
    "force": {"N": 1.0, "daN": 10.0, "kN": 1e3, "lbf": 4.4482216152605},
    "time": {
        "s": 1.0,
        "sec": 1.0,
        "ms": 1e-3,
        "us": 1e-6,
        "\u00b5s": 1e-6,
        "\u03bcs": 1e-6,
        "min": 60.0,
        "h": 3600.0,
    },
    "rate": {"Hz": 1.0, "kHz": 1e3},
    "voltage": {"V": 1.0, "mV": 1e-3},
}
# Letter case is free because no two units here differ by it alone.
_UNITS = {unit.lower(): (quantity, size) for quantity, sizes in _SIZES.items() for unit, size in sizes.items()}


def split_header(header: str) -> tuple[str, str | None]:
    """`Fx [N]` and `Fx (N)` give ("Fx", "N"); `Fx` gives ("Fx", None)."""
    match = _HEADER.fullmatch(header.strip())
    if match is None:
        return header.strip(), None
    return match["name"], (match["square"] or match["round"] or "").strip() or None


def join_header(name: str, unit: str | None) -> str:
    return f"{name} [{unit}]" if unit else name


def factor(source: str | None, target: str | None) -> float | None:
    """What turns a value in `source` into one in `target`, or None if nothing does."""
    if source == target:
        return 1.0
    first, second = _UNITS.get((source or "").lower()), _UNITS.get((target or "").lower())
    return first[1] / second[1] if first and second and first[0] == second[0] else None
