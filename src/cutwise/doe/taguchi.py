"""Taguchi's tables: the signal-to-noise (S/N) ratio of each setting, and the mean at each level of each factor."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from cutwise.doe.anova import AnovaRow
from cutwise.doe.censored import fit_terms
from cutwise.doe.terms import Coding
from cutwise.io.columns import as_text, find_column
from cutwise.response.trials import Cells


@dataclass(frozen=True)
class FactorEffect:
    """A factor's mean response at each of its levels."""

    factor: str
    levels: list[float | str]
    means: list[float]
    range: float  # of the means
    rank: int  # 1 for the widest range
    variance: AnovaRow


@dataclass(frozen=True)
class MainEffects:
    mean: float
    effects: list[FactorEffect]
    error: AnovaRow
    total: AnovaRow


@dataclass(frozen=True)
class SignalToNoise:
    """The mean and the S/N ratio of one setting's repeats."""

    rows: list[int]  # data rows, from 1
    setting: dict[str, float | str]
    mean: float
    sn_db: float | None


@dataclass(frozen=True)
class StatedRatios:
    """A column of S/N ratios that the table already has, compared with the computed ones."""

    column: str
    compared: int  # the number of rows
    differing: list[tuple[int, float, float]]  # data row, stated ratio, computed ratio


def main_effects(
    coding: Coding, settings: np.ndarray, values: np.ndarray, censoring: np.ndarray | None = None
) -> MainEffects:
    """The least-squares means, which in a balanced plan are the plain means at each level."""
    fit = fit_terms(coding.with_levels(), coding.main_effects, settings, values, censoring)
    factors, mean = [fit.coding.factors[k] for k in coding.inputs], float(fit.coefficients[0])
    means = [mean + own.columns(own.levels) @ fit.coefficients[fit.places[k,]] for k, own in enumerate(factors)]
    ranges = [float(np.ptp(level_means)) for level_means in means]
    ranks = [1 + sum(other > width * (1 + 1e-9) for other in ranges) for width in ranges]
    effects = [
        FactorEffect(own.factor.header, [*map(own.label, own.levels)], means[k].tolist(), *place, fit.row((k,)))
        for k, (own, place) in enumerate(zip(factors, zip(ranges, ranks, strict=True), strict=True))
    ]
    return MainEffects(mean, effects, fit.error, fit.total)


def signal_to_noise(values: np.ndarray, goal: str) -> float | None:
    """The S/N ratio of one setting's repeats in dB, or None if they have none. Higher is better under every goal."""
    if (goal == "nominal" and not np.ptp(values)) or (goal != "nominal" and values.min() < 0):
        return None
    with np.errstate(divide="ignore", over="ignore"):
        if goal == "nominal":
            noise = values.var(ddof=1) / values.mean() ** 2
        else:
            noise = np.mean(values ** (2.0 if goal == "smaller" else -2.0))
    return float(-10 * np.log10(noise)) if 0 < noise < np.inf else None


def stated_ratios(cells: Cells, name: str, ratios: Sequence[SignalToNoise]) -> StatedRatios | None:
    """Compare a column such as `SN Ra` with the computed ratios, to the last digit that it gives."""
    spellings = (f"{lead}{gap}{name}" for lead in ("SN", "S/N", "SNR") for gap in " _")
    if (header := find_column(cells.table.columns, *spellings, source=cells.source)) is None:
        return None
    computed = {row: ratio.sn_db for ratio in ratios for row in ratio.rows if ratio.sn_db is not None}
    compared, differing = 0, []
    for row, stated, text in zip(cells.rows.tolist(), cells.numbers(header), as_text(cells.table[header]), strict=True):
        if row in computed and not np.isnan(stated):
            compared += 1
            last_digit = 10.0 ** int(Decimal(text).as_tuple().exponent)
            if abs(stated - computed[row]) > max(last_digit, 1e-6):
                differing.append((row, float(stated), computed[row]))
    return StatedRatios(header, compared, differing)
