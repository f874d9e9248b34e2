"""Settings and results as every method takes them: free of units, with a column for each category."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cutwise.response.factors import Factor

NUMBER = -1
_BITS = 36  # about 11 digits: what another unit changes is rounded away, so the same model comes out
_FARTHEST = 1e9


def unit_of(values: np.ndarray) -> np.ndarray:
    """Each column's largest size, negative if none of it is positive: a deflection is as good either way up."""
    size = np.abs(values).max(axis=0)
    return np.where(size > 0, size * np.where(values.max(axis=0) > 0, 1, -1), 1.0)


def in_units(values: np.ndarray, units: np.ndarray | float) -> np.ndarray:
    fractions, exponents = np.frexp(np.clip(values / units, -_FARTHEST, _FARTHEST))
    return np.ldexp(np.rint(fractions * 2**_BITS), exponents - _BITS)


@dataclass(frozen=True)
class Coding:
    """For each column. Factors that did not vary in training have none."""

    owners: np.ndarray  # its factor
    categories: np.ndarray  # the one that it marks, or NUMBER
    units: np.ndarray

    def __post_init__(self) -> None:
        if not self.owners.shape == self.categories.shape == self.units.shape or self.owners.dtype.kind != "i":
            raise ValueError("a coding's parts do not fit together")

    def __call__(self, settings: np.ndarray) -> np.ndarray:
        own = settings[:, self.owners]
        return np.where(self.categories == NUMBER, in_units(own, self.units), own == self.categories)


def fit_coding(factors: Sequence[Factor], settings: np.ndarray) -> Coding:
    units = unit_of(settings)
    varies = np.ptp(in_units(settings, units), axis=0) > 1e-9
    columns = [
        (owner, category)
        for owner in np.flatnonzero(varies).tolist()
        for category in (np.unique(settings[:, owner]) if factors[owner].categories else [NUMBER])
    ]
    owners, categories = np.array(columns, np.int64).reshape(-1, 2).T
    return Coding(owners, categories, units[owners])
