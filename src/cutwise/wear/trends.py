"""How values move within each tool. A tool's rows are together, and `starts` has the first row of each."""

import numpy as np

from cutwise.signals.windows import column_medians


def within_tools(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Each column less its tool's mean; 0 where missing, or where a tool has one value only."""
    is_present, tools = ~np.isnan(values), np.repeat(np.arange(len(starts)), np.diff(starts, append=len(values)))
    means = np.add.reduceat(np.where(is_present, values, 0), starts) / np.add.reduceat(is_present, starts).clip(1)
    varies = np.fmax.reduceat(values, starts) > np.fmin.reduceat(values, starts)
    return np.where(is_present & varies[tools], values - means[tools], 0.0)


def wear_correlations(values: np.ndarray, wear: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Each column's correlation with wear within a tool, averaged over the tools that show a change of wear.

    `wear` is centred.
    """
    changes, growth = within_tools(values, starts), within_tools(wear[:, None], starts)
    if not growth.any():  # a row for each tool
        changes, growth, starts = np.nan_to_num(values - column_medians(values)), wear[:, None], starts[:1]
    growth_sizes = np.add.reduceat(growth**2, starts)
    sizes = np.sqrt(np.add.reduceat(changes**2, starts) * growth_sizes)
    correlations = np.add.reduceat(changes * growth, starts) / np.where(sizes > 0, sizes, np.inf)
    return correlations.sum(axis=0) / max(np.count_nonzero(growth_sizes), 1)
