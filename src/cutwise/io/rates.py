"""A recording's rate: from its times, its header or the user, which must agree."""

import math

from cutwise.errors import CutwiseError, warn
from cutwise.io.source import Track
from cutwise.io.timebase import Pace
from cutwise.units import factor

GIVEN = "given"
_TOLERANCE = 1e-3
SLOWEST_ASSUMED = 10.0  # Hz: a time with no unit is in seconds if that gives at least this


def check_rate(rate: float | None) -> None:
    if rate is not None and not 0 < rate < math.inf:
        raise CutwiseError(f"The rate must be a positive number of Hz, not {rate:g}.")


def same_rate(first: float, second: float, tolerance: float = 0.0) -> bool:
    return math.isclose(first, second, rel_tol=max(_TOLERANCE, tolerance))


def settle_rate(
    stated: float | None, rounding: float, clock: Track | None, pace: Pace | None, given: float | None, source: str
) -> tuple[float | None, str]:
    """The rate in Hz and where it came from. `rounding` is the share by which the stated rate may be off."""
    rate, origin, doubt = stated, "stated in the file", rounding
    if clock and pace and (seconds := factor(clock.unit or "s", "s")):
        timed = 1 / (pace.step * seconds)
        is_plausible = clock.unit or (timed >= SLOWEST_ASSUMED * (1 - 1e-9) and not stated)
        if is_plausible and not (stated and abs(timed / stated - 1) <= pace.doubt + 1e-9):
            if stated and not same_rate(stated, timed, rounding):  # an export of every nth sample
                warn(f"{source}: its header says {stated:g} Hz, but '{clock.name}' gives {timed:g} Hz, which is used.")
            rate, doubt = timed, pace.doubt
            origin = f"from '{clock.name}'" + ("" if clock.unit else ", taken as seconds")
    if rate is None or not 0 < rate < math.inf:
        return given, GIVEN if given else ""
    if given is None or same_rate(rate, given):
        return float(f"{rate:.10g}"), origin
    if same_rate(rate, given, doubt):
        return given, GIVEN
    raise CutwiseError(
        f"{source}: its own rate is {rate:g} Hz, not the {given:g} Hz given. Correct the rate, or leave it out."
    )
