"""A number and its unit as a solver writes them, in the unit of the output."""

import math
import re
from typing import NamedTuple

from cutwise.errors import CutwiseError
from cutwise.io.typed_numbers import typed_number
from cutwise.units import factor, is_unit, split_header

# Fortran writes 1.5D+03, and 1.5-103 when the exponent has three digits.
_FORTRAN_EXPONENT = re.compile(r"(?<=[\d.])[dDqQ](?=[+-]?\d)|(?<=\.\d)(?=[+-]\d{3}$)|(?<=\d\d)(?=[+-]\d{3}$)")
_EXPONENT = r"\s*[eEdD]\s*[+\u2212-]?\s*\d"
_CUT_OFF = re.compile(r"\.\d|[eEdD][+-]?\d|\s[eEdD][+-]\d")
_MORE_OF_A_NUMBER = re.compile(
    rf"(?!1 ?/ ?[a-z])[-+\u2212.,'*x\u00d7\u00b7/^:\s]*\d|\(?(?:{_EXPONENT}|[*x\u00d7]\s*10)|thousand|[mb]illion", re.I
)
_TOLERANCE = re.compile(r"^(?:\u00b1|\+/?-) ?[\d.]+(?:[eE][+-]?\d+)?\s*")
_REMARK = re.compile(
    r"[,;#!@|\u00b1]|\+/?-|(?<=\S)\s+(?:[(\[]|in\s+(?!lb|oz)\w{3})"
    r"|(?:^|\s)(?:\w+ ?(?:\[[^\]]*\])? ?=|(?:<?-+>?|at|on|for|after|with|from|of|and|max|ok|converged)\.?(?:\s|$))",
    re.I,
)
_BRACKETED = re.compile(r"\(([^()]*)\)(?!\s*/)|\[([^\[\]]*)\]")
_LAST_WORD = re.compile(r"\s+(?!squared|cubed)([A-Za-z]{3,})$")
_LONGEST_REMARK = 200


class Quantity(NamedTuple):
    value: float
    unit: str | None  # the solver's own, where the output names none to convert to


def printed_quantity(header: str, text: str, label: str = "") -> Quantity:
    """From the `text` after `Y =`. `label` is what stands in brackets before it, as in `Y [cm] = 1.5`."""
    word, rest = [*text.strip()[:_LONGEST_REMARK].split(maxsplit=1), "", ""][:2]
    number, rest = _number(header, word), _TOLERANCE.sub("", rest)
    if not word.endswith(";") and _MORE_OF_A_NUMBER.match(rest):
        raise _not_a_number(header, text.strip())
    units = [_unit_in(label, header), "" if word.endswith((",", ";")) else _unit_in(rest, header)]
    quantities = [converted(header, number, unit) for unit in units if unit] or [Quantity(number, None)]
    if quantities[0].value != quantities[-1].value:
        raise CutwiseError(f"it gave {header} in both {units[0]} and {units[1]}")
    return quantities[-1]


def matched_quantity(header: str, text: str, after: str) -> Quantity:
    """From a pattern's group, and the rest of its line. That may hold other columns, so only a known unit counts."""
    if _CUT_OFF.match(after):
        raise CutwiseError(f"the pattern for {header} takes only '{text[:40]}' of '{text[:40]}{after[:10].rstrip()}'")
    unit = _unit_in(re.split(r"\s+[-+.\d]|\s\s", after.strip())[0], header)
    return printed_quantity(header, text, unit if is_unit(unit) or factor(unit, split_header(header)[1]) else "")


def converted(header: str, number: float, given: str | None) -> Quantity:
    wanted = split_header(header)[1]
    if not (wanted and given):
        return Quantity(number, given if given and is_unit(given) else None)
    if not (scale := factor(given, wanted) or float(_spelling(given) == _spelling(wanted))):
        raise CutwiseError(f"it gave {header} in '{given[:40]}', which cannot be converted to {wanted}")
    if not math.isfinite(number * scale):
        raise _not_a_number(header, f"{number:g} {given}")
    return Quantity(number * scale, None)


def _number(header: str, word: str) -> float:
    plain = word.rstrip(",;")
    number = typed_number(_FORTRAN_EXPONENT.sub("e", plain) if "." in plain or "d" in plain.lower() else plain)
    if number is None or not math.isfinite(number):
        raise _not_a_number(header, word)
    return number


def _not_a_number(header: str, text: str) -> CutwiseError:
    return CutwiseError(f"it gave '{text[:40]}' for {header}, which is not one finite number")


def _unit_in(text: str, header: str) -> str:
    """What claims to be a unit, without the remark in `mm at node 7` or `(converged)`."""
    if bracketed := _BRACKETED.match(text):
        unit = (bracketed[1] or bracketed[2] or "").strip().removeprefix("in ")
        is_meant = bracketed[2] or is_unit(unit) or factor(unit, split_header(header)[1])
        return unit if is_meant and unit != "-" else ""
    unit = _REMARK.split(text, maxsplit=1)[0].strip().replace(" per ", "/")
    while (last := _LAST_WORD.search(unit)) and not is_unit(last[1]) and unit != split_header(header)[1]:
        unit = unit[: last.start()]
    return unit


def _spelling(unit: str) -> str:
    """`HRC` is `hrc` and `C` is `degC`, but `MV` is not `mV`."""
    bare = re.sub(r"^(?:\u00b0|deg(?:rees?)?) ?(?=[CF]$)", "", unit)
    return bare[0] + bare[1:].casefold() if bare[0] in "mM" else bare.casefold()
