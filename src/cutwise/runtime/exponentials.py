"""Exponentials that vectorise."""

import numpy as np

from cutwise.runtime.compiled import compiled_loop
from cutwise.runtime.instructions import larger, reinterpret


@compiled_loop
def exp_of_negative(x: float) -> float:
    """exp(x) for x <= 0, to 3e-14. A call to the C library's exp would not vectorise."""
    x = larger(x, -300.0)  # any smaller, and products of kernel values become slow denormals
    power = np.rint(x * 1.4426950408889634)
    r = x - power * 0.6931471805599453
    r2 = r * r
    low = (1.0 + r) + r2 * (1 / 2 + r * (1 / 6))
    middle = (1 / 24 + r * (1 / 120)) + r2 * (1 / 720 + r * (1 / 5040))
    high = (1 / 40320 + r * (1 / 362880)) + r2 * (1 / 3628800 + r * (1 / 39916800))
    r4 = r2 * r2
    # Adding 2**52 leaves the biased exponent in the low bits, from where it shifts into place.
    two_to_power = reinterpret(reinterpret(power + (2.0**52 + 1023), np.int64) << 52, np.float64)
    return (low + r4 * (middle + r4 * high)) * two_to_power


@compiled_loop
def rough_exp(x: float) -> float:
    """exp(x) for x <= 70, in single precision, to 2e-7."""
    x = larger(x, np.float32(-70))
    power = np.rint(x * np.float32(1.442695))
    r = x - power * np.float32(0.6931472)
    high = np.float32(0.04166685) + r * (np.float32(0.0083689014) + r * np.float32(0.0013899208))
    series = np.float32(1) + r * (np.float32(1) + r * (np.float32(0.5) + r * (np.float32(0.16666519) + r * high)))
    exponent = reinterpret(power + np.float32(2**23 + 127), np.int32)
    return series * reinterpret(np.int32(exponent << 23), np.float32)
