"""Units in column headers, and conversion between units of the same quantity.

pint gives the size of each unit. This module decides which unit a spelling means, because pint reads `Nm` as a yarn
count, `mil` as an angle and `a` as a year. The user's text is therefore never passed to pint, and pint is imported
only when the size of a less common unit is needed.
"""

import math
import re
import unicodedata
from collections import Counter
from fractions import Fraction
from functools import cache, lru_cache
from itertools import product
from typing import Any

# `data[:,0]` is a column of a matrix, not a unit.
_HEADER = re.compile(r"(?P<name>.*?\S)\s*(?:\[(?P<square>[^\[\]:]*)\]|\((?P<round>[^()]*)\))")
_SLASHED = re.compile(r"(?P<name>[^/]*[^/\s])(?P<space>\s*)/\s*(?:[\[(](?P<inner>[^\[\]()]+)[\])]|(?P<unit>\S+))")
# A slash without spaces can also mean "per", a ratio or a path. Only these forms are read as a name and its unit.
_TIGHT_SLASH = re.compile(
    r".*/([\u00b5\u03bcucm]m(/(min|rev|r|s))?|m/(min|s)|k?N|Nm|[MG]Pa|k?Hz|\u00b0C|mV|kW)"
    r"|(?i:t|.*time|.*zeit)/([\u00b5\u03bcum]?s|min|h)"
)
_NO_SLASHED_UNIT = re.compile(r"[SYP] ?/ ?N")  # signal to noise, yes or no, part number
# In brackets, these words are part of the name, unless they are a unit or match `_COUNTED`.
_QUALIFIER = re.compile(
    r"[\w ,.-]*[^\W\d_]{4}[\w ,.-]*|\d+|[xyz]|max|avg|std|rms|raw|top|exp|sim|new|old|dry|wet", re.I
)
_COUNTED = re.compile(
    r"(count|tick|step|sample|digit|hole|part|piece|cycle|cut|pixel|percent|unit)s?|passes|full scale|deg\w* \w+",
    re.I,
)
_LONGEST_HEADER, _LONGEST_UNIT = 1000, 40

_PREFIXES = {
    "n": ("nano", -9), "u": ("micro", -6), "m": ("milli", -3), "c": ("centi", -2), "d": ("deci", -1), "": ("", 0),
    "da": ("deca", 1), "h": ("hecto", 2), "k": ("kilo", 3), "M": ("mega", 6), "G": ("giga", 9),
}  # fmt: skip
_LENGTH, _TIME, _MASS, _ANGLE = {"length": 1}, {"time": 1}, {"mass": 1}, {"angle": 1}
_FORCE, _PRESSURE = {"mass": 1, "length": 1, "time": -2}, {"mass": 1, "length": -1, "time": -2}
_ENERGY, _POWER = {"energy": 1}, {"energy": 1, "time": -1}  # separate, so that kWh is never read as a torque

# By pint's name: the dimension, the symbols, the words (which may be plural), and the prefixes in use.
_UNITS: dict[str, tuple[dict[str, int], str, str, str]] = {
    "meter": (_LENGTH, "m", "meter metre", "n u m c d k"),
    "inch": (_LENGTH, "in", "inch inches", "u"),
    "thou": (_LENGTH, "", "thou mil", ""),
    "foot": (_LENGTH, "ft", "foot feet", ""),
    "yard": (_LENGTH, "yd", "yard", ""),
    "liter": ({"length": 3}, "l", "liter litre", "m"),
    "second": (_TIME, "s sec secs", "second", "n u m"),
    "minute": (_TIME, "min mins", "minute", ""),
    "hour": (_TIME, "h hr hrs", "hour", ""),
    "day": (_TIME, "", "day", ""),
    "gram": (_MASS, "g", "gram", "m"),
    "kilogram": (_MASS, "kg", "kilogram", ""),
    "metric_ton": (_MASS, "t Mg", "tonne", ""),
    "pound": (_MASS, "lb lbs", "pound", ""),
    "ounce": (_MASS, "oz", "ounce", ""),
    "standard_gravity": ({"length": 1, "time": -2}, "", "", ""),
    "newton": (_FORCE, "N", "newton", "m da k M"),
    "force_kilogram": (_FORCE, "kgf", "", ""),
    "force_pound": (_FORCE, "lbf", "", ""),
    "force_ounce": (_FORCE, "ozf", "", ""),
    "kip": (_FORCE, "", "kip", ""),
    "pascal": (_PRESSURE, "Pa", "pascal", "h k M G"),
    "bar": (_PRESSURE, "bar", "", "m"),
    "atmosphere": (_PRESSURE, "atm", "", ""),
    "psi": (_PRESSURE, "psi", "", "k"),
    "joule": (_ENERGY, "J", "joule", "m k M"),
    "watt_hour": (_ENERGY, "Wh", "", "k"),
    "watt": (_POWER, "W", "watt", "m k M"),
    "horsepower": (_POWER, "hp", "", ""),
    "volt": ({"voltage": 1}, "V", "volt", "u m k"),
    "ampere": ({"current": 1}, "A", "amp ampere", "u m k"),
    # A cycle is a turn: 50 Hz is 3000 rpm, and 314 rad/s.
    "revolutions_per_second": ({"angle": 1, "time": -1}, "Hz", "hertz", "m k M G"),
    "turn": (_ANGLE, "r U", "rev revolution", ""),
    "radian": (_ANGLE, "rad", "radian", "u m"),
    "degree": (_ANGLE, "deg \u00b0", "degree", ""),
    "count": ({"tooth": 1}, "z", "tooth", ""),
    # Temperature scales differ by an offset, which a factor cannot convert. So each has its own dimension.
    "kelvin": ({"kelvin": 1}, "K", "kelvin", ""),
    "degree_Celsius": ({"Celsius": 1}, "\u00b0C degC", "Celsius", ""),
    "degree_Fahrenheit": ({"Fahrenheit": 1}, "\u00b0F degF", "Fahrenheit", ""),
}
# These masses can also mean a weight or an acceleration. The other unit of the conversion decides.
_WEIGHTS = {"gram": "standard_gravity", "pound": "force_pound", "ounce": "force_ounce"}
_SHORT_FORMS = {
    "micron": "um", "microns": "um", "ksi": "kpsi", "Ns": "N s",
    "Nm": "N m", "Ncm": "N cm", "Nmm": "N mm", "mNm": "mN m", "daNm": "daN m", "kNm": "kN m", "MNm": "MN m",
    "rpm": "rev/min", "rps": "rev/s", "sfm": "ft/min", "sfpm": "ft/min", "fpm": "ft/min",
    "ipm": "in/min", "ips": "in/s", "ipr": "in/rev", "ipt": "in/tooth",
    "S/s": "Hz", "kS/s": "kHz", "MS/s": "MHz",
}  # fmt: skip
# Letter case is ignored if only one unit matches. If two units match, these are preferred.
_USUAL_CASE = ("Nm", "ns", "MHz")
# These are valid units, but more often have a letter in the wrong case. They are never converted.
_AMBIGUOUS = re.compile(r"^(Mm|Ms)$|\b(MV|MA|mPa|pA|T)\b")

_PLAIN_LETTERS = str.maketrans("\u03bc\u039c\u2212", "uU-")  # mu, its capital, and the minus sign
_TERM = re.compile(r"([A-Za-z\u00b0]+)(?:(?:\^|\*\*)?(-?[1-4]))?(?:$| ?[ .*\u00b7\u22c5-] ?(?=\D))")
_OTHER_UNITS = re.compile(r"db|hrc|hv|m[msva]|mpa|pa|.{0,6}[%\u00b0].{0,3}|\w{1,4}/[\w^]{1,6}", re.I)
_LIKELY_NAME = re.compile(r"(?i:[jlrtuz]|tooth|rev|day|(?![mc]m)[a-z]+-?\d)|Ft")

_Powers = Counter[str]  # the exponent of each unit, by pint's name, and the exponent of ten
_TEN = "10"
# In pint's root units. Times, lengths and speeds are converted so often that they should not wait for pint.
_INCH = Fraction("0.0254")
_PLAIN_SIZES: dict[str, Fraction | float] = {
    _TEN: 10, "second": 1, "minute": 60, "hour": 3600, "meter": 1, "inch": _INCH, "thou": _INCH / 1000,
    "foot": 12 * _INCH, "turn": math.tau, "revolutions_per_second": math.tau,
}  # fmt: skip


@lru_cache(maxsize=16_384)
def split_header(header: str) -> tuple[str, str | None]:
    """Split a header into name and unit: `Fx [N]`, `Fx (N)` and `Fx / N` give ("Fx", "N"). `RMS(Feed)` has no unit."""
    text = header.strip()
    if len(text) > _LONGEST_HEADER:
        return text, None
    if (match := _SLASHED.fullmatch(text)) and not _NO_SLASHED_UNIT.fullmatch(text):
        name, unit = match["name"], match["inner"] or match["unit"]
        is_one_unit = len(name) > 1 and is_unit(name)  # as in `mm / min`
        if is_unit(unit) and not is_one_unit and (match["space"] or match["inner"] or _TIGHT_SLASH.fullmatch(text)):
            return name, unit
    if (match := _HEADER.fullmatch(text)) is None:
        return text, None
    unit = (match["square"] or match["round"] or "").strip()
    is_known = text.endswith(f" [{unit}]")  # `join_header` writes every unit in this form
    is_qualifier = not is_known and _QUALIFIER.fullmatch(unit) and not (is_unit(unit) or _COUNTED.fullmatch(unit))
    return (text, None) if is_qualifier else (match["name"], unit or None)


def base_name(header: str) -> str:
    """The header without its unit, or without its last brackets if they hold something else."""
    name, unit = split_header(header)
    match = None if unit or len(name) > _LONGEST_HEADER else _HEADER.fullmatch(name)
    return match["name"] if match else name


def join_header(name: str, unit: str | None) -> str:
    return f"{name} [{unit}]" if unit else name


@lru_cache(maxsize=4096)
def unit_factor(source: str | None, target: str | None) -> float | None:
    """The factor that converts a value from unit `source` to unit `target`, or None if no factor can."""
    if source == target:
        return 1.0
    for first, second in product(_meanings(source, target), _meanings(target, source)):
        ratio = _multiply(first, second, -1)
        if not _dimension(ratio):
            return float(math.prod(_size(name) ** power for name, power in ratio.items()))
    return None


def is_unit(text: str) -> bool:
    """Whether this text, standing alone, is a unit. `t` and `V2` are valid units, but are more often names."""
    return bool(_OTHER_UNITS.fullmatch(text) or (_parse(text) and not _LIKELY_NAME.fullmatch(text)))


def _meanings(unit: str | None, other: str | None) -> list[_Powers]:
    """The possible meanings of `unit` in a conversion to or from `other`."""
    if not (unit and other and (powers := _parse(unit))):
        return []
    # 1/min means revolutions per minute. Next to radians, 1/s could also be an angular frequency.
    if _dimension(powers) == {"time": -1} and "radian" not in (_parse(other) or ()):
        return [_multiply(powers, Counter(turn=1))]
    return [powers, Counter({_WEIGHTS.get(name, name): power for name, power in powers.items()})]


@lru_cache(maxsize=4096)
def _parse(unit: str) -> _Powers | None:
    """Parse a unit such as `N/mm2`, `lbf-ft`, `min^-1` or `W/(m K)`. Returns None if any part is unknown."""
    if len(unit) > _LONGEST_UNIT or _AMBIGUOUS.search(unit):
        return None
    text = unicodedata.normalize("NFKC", unit).translate(_PLAIN_LETTERS).strip().removesuffix(".")
    if whole := _look_up(text):
        return whole
    powers = _Powers()
    for k, part in enumerate(map(str.strip, text.split("/"))):
        if (k, part) == (0, "1"):
            continue
        inner = part[1:-1] if part.startswith("(") and part.endswith(")") else part
        terms = list(_TERM.finditer(inner))
        is_unclear = k > 0 and len(terms) > 1 and inner == part  # a/b*c
        if not terms or is_unclear or "".join(term[0] for term in terms) != inner:
            return None
        for term in terms:
            if not (found := _look_up(term[1])):
                return None
            powers = _multiply(powers, found, int(term[2] or 1) * (-1 if k else 1))
    return powers


def _look_up(spelling: str) -> _Powers | None:
    exact, folded = _spellings()
    found = exact.get(spelling) or folded.get(spelling.lower())
    return _parse(found) if isinstance(found, str) else found


@cache
def _spellings() -> tuple[dict[str, _Powers | str], dict[str, _Powers | str]]:
    """Two tables of what each spelling means: by exact spelling, and by spelling in lower case."""
    exact: dict[str, _Powers | str] = dict(_SHORT_FORMS)
    for name, (_, symbols, words, prefixes) in _UNITS.items():
        for prefix in ["", *prefixes.split()]:
            long_prefix, exponent = _PREFIXES[prefix]
            spellings = [prefix + symbol for symbol in symbols.split()]
            spellings += [long_prefix + word + ending for word in words.split() for ending in ("", "s")]
            exact |= {spelling: Counter({name: 1, _TEN: exponent}) for spelling in spellings}
    counts = Counter(map(str.lower, exact))
    return exact, {text.lower(): exact[text] for text in exact if counts[text.lower()] == 1 or text in _USUAL_CASE}


def _multiply(first: _Powers, second: _Powers, exponent: int = 1) -> _Powers:
    powers = {name: first[name] + exponent * second[name] for name in [*first, *second]}
    return Counter({name: power for name, power in powers.items() if power})


def _dimension(powers: _Powers) -> _Powers:
    dimension = _Powers()
    for name in powers.keys() - {_TEN}:
        dimension = _multiply(dimension, Counter(_UNITS[name][0]), powers[name])
    return dimension


def _size(name: str) -> Fraction:
    """A unit's size in pint's root units."""
    return Fraction(_PLAIN_SIZES.get(name) or _registry().get_root_units(name)[0])


@cache
def _registry() -> Any:
    import pint  # loading its definitions takes half a second

    return pint.UnitRegistry(non_int_type=Fraction)  # so that an inch is exactly 25.4 mm
