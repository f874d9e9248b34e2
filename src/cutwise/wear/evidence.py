"""What a classifier is shown of one cut."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Evidence:
    rows: np.ndarray  # (windows, features), NaN where missing. Ready-made features are one row.
    warnings: tuple[str, ...] = ()
    is_trusted: bool = True

    @cached_property
    def typical(self) -> np.ndarray:
        """Each feature's median over the cut."""
        return column_medians(self.rows)

    def spread(self, count: int) -> np.ndarray:
        return self.rows[evenly(count, len(self.rows))]


def evenly(count: int, total: int) -> np.ndarray:
    """At most `count` of `total` places, at the middles of equal stretches."""
    count = min(count, total)
    return (2 * np.arange(count) + 1) * total // (2 * count)


def column_medians(rows: np.ndarray) -> np.ndarray:
    """Medians of the values present; NaN for a column with none."""
    if len(rows) == 1:
        return rows[0]
    present = (~np.isnan(rows)).sum(axis=0)
    return np.take_along_axis(np.sort(rows, axis=0), np.array([(present - 1) // 2, present // 2]), axis=0).mean(axis=0)
