"""Choosing a few draws that stand for many, with far less error than a random choice has.

References
----------
Chen, Welling and Smola (2010), Super-samples from kernel herding.
"""

from collections.abc import Sequence

import numpy as np

_PASSES = 2


def herd(features: np.ndarray, strata: Sequence[np.ndarray]) -> np.ndarray:
    """One index from each of `strata`, such that the mean of these rows of `features` is close to that of all rows."""
    centred = features - features.mean(axis=0)
    products, chosen = centred @ centred.T, [stratum[len(stratum) // 2] for stratum in strata]
    # Each chosen row in turn gives way to the row that brings the sum of the centred features closest to zero.
    costs = products[chosen].sum(axis=0) + products.diagonal() / 2
    for k, stratum in [*enumerate(strata)] * _PASSES:
        costs -= products[chosen[k]]
        chosen[k] = stratum[costs[stratum].argmin()]
        costs += products[chosen[k]]
    return np.sort(chosen)
