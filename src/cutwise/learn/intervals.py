"""90 % intervals for a positive quantity, from the errors on groups held out."""

from dataclasses import dataclass

import numpy as np

from cutwise.learn.validation import t_quantile

COVERAGE = 0.9
_FREEDOM_PER_GROUP = 2  # a group's errors are mostly, but not wholly, one error
_PRIOR_FREEDOM = 3


@dataclass(frozen=True)
class Band:
    """Errors grow with the value, so the interval has one half-width in sqrt(value + shift)."""

    shift: float
    reach: float = 0.0

    def root(self, values: np.ndarray | float) -> np.ndarray:
        return np.sqrt(values + self.shift)

    def value(self, roots: np.ndarray | float) -> np.ndarray:
        return np.maximum(np.maximum(roots, 0) ** 2 - self.shift, 0)

    def fit(self, errors: list[np.ndarray], *, prior: float, prior_groups: float) -> "Band":
        """`errors` has each held-out group's, in roots. With few groups, the `prior` deviation matters."""
        errors = [group for group in errors if len(group)]
        measured = np.sqrt(np.mean([np.mean(group**2) for group in errors])) if errors else prior
        share = len(errors) / (len(errors) + prior_groups)
        deviation = max(measured, prior / 100) ** share * prior ** (1 - share)
        factor = t_quantile(_PRIOR_FREEDOM + _FREEDOM_PER_GROUP * len(errors), (1 + COVERAGE) / 2)
        return Band(self.shift, float(deviation * factor))
