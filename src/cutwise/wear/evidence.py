"""What a model is shown of one cut."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cutwise.signals.windows import column_medians


@dataclass(frozen=True)
class Evidence:
    rows: np.ndarray  # (windows, features), NaN where missing. Ready-made features are one row.
    pinned: np.ndarray  # for each feature, the share of its channel's samples at a window's extremes
    warnings: tuple[str, ...] = ()
    is_trusted: bool = True
    middle: float = 0.0  # of the steady cutting, in seconds into its recording
    seconds: float = np.nan  # of cutting in its recording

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
