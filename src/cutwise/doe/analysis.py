"""The analysis of an experiment: the analysis of variance (ANOVA), Taguchi's tables and the best setting.

The fields of `OutputAnalysis` and its parts are the keys of `cutwise doe analyze --json`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cutwise.doe.anova import AnovaRow, Coefficient, LinearFit
from cutwise.doe.best import StationaryPoint, best_setting, predict, stationary_point
from cutwise.doe.selection import find_aliases, select_terms
from cutwise.doe.tables import TableLike, as_cells
from cutwise.doe.taguchi import MainEffects, SignalToNoise, StatedRatios, main_effects, signal_to_noise, stated_ratios
from cutwise.doe.terms import BLOCK, Coding, pair_counts, separates_levels
from cutwise.errors import CutwiseError, listing
from cutwise.io.columns import Texts, as_tuple
from cutwise.response.trials import Cells, Trials, parse_trials
from cutwise.units import join_header, split_header, unit_factor

_SIGNS = {"smaller": -1, "larger": 1, "nominal": 0}  # by goal


@dataclass(frozen=True)
class Residual:
    row: int  # the data row, from 1
    measured: float
    fitted: float
    residual: float


@dataclass(frozen=True)
class OutputAnalysis:
    header: str
    goal: str
    anova: list[AnovaRow]  # each term, then error, lack of fit and pure error if there are repeats, and total
    pooled: list[AnovaRow]  # the terms that were taken as the error
    left_out: list[str]  # the terms that were asked for, but that the plan cannot separate
    aliases: dict[str, list[str]]
    coefficients: list[Coefficient]  # in coded units
    uncoded_coefficients: list[Coefficient]
    coding: dict[str, tuple[float, float]]  # each quantity's values at -1 and +1
    residual_std: float | None
    r2: float | None
    r2_adjusted: float | None
    r2_predicted: float | None
    residuals: list[Residual]
    far_off: list[Residual]  # here, `fitted` is what the other rows predict
    best: dict[str, float | str]
    best_from: str  # "main effects", "interactions", "surface" or "measured"
    best_predicted: float  # the output there; the mean of its runs if `best_from` is "measured"
    stationary_point: StationaryPoint | None
    ratios: list[SignalToNoise]
    of_values: MainEffects | None  # None if the plan cannot give each level an effect of its own
    of_ratios: MainEffects | None  # None also if some setting has no S/N ratio
    is_balanced: bool
    stated: StatedRatios | None


@dataclass(frozen=True)
class Analysis:
    """What `analyze_runs` returns."""

    trials: Trials
    outputs: dict[str, OutputAnalysis]  # by name
    fits: dict[str, LinearFit]  # by name, before pooling


def analyze_runs(
    table: TableLike,
    *,
    inputs: Texts,
    outputs: Texts,
    goal: Texts = "smaller",
    as_repeats: bool = False,
    terms: Texts = "auto",
    block: str | None = None,
    categorical: Texts = (),
) -> Analysis:
    """Compute the analysis of variance, S/N ratios and the best setting, as ``cutwise doe analyze`` does.

    Each output gets a linear model, whose sums of squares are adjusted for all other terms [1]_. Over the repeats y
    of one setting, the signal-to-noise (S/N) ratio in dB is ``-10 log10(mean(y^2))`` if smaller is better,
    ``-10 log10(mean(1 / y^2))`` if larger is better, and ``10 log10(mean^2 / variance)`` if nominal is best [2]_.

    Parameters
    ----------
    table : polars or pandas DataFrame, or path
        One row for each run. Rows whose ``status`` is "failed" are left out.
    inputs, outputs : str or sequence of str
        The columns of the factors, and of the measured results.
    goal : str or sequence of str
        "smaller", "larger" or "nominal": one for all outputs, or one for each.
    as_repeats : bool
        Whether the output columns are repeated measurements of one quantity.
    terms : str or sequence of str
        "auto" takes the interactions and squares that the plan supports. The others are "main", "interactions",
        "quadratic", and a list such as ``"A,B,A*B,A^2"``.
    block : str, optional
        A column that names each run's day, batch or machine. Its effect is taken out of the error.
    categorical : str or sequence of str
        Inputs whose numbers are only labels.

    Returns
    -------
    Analysis
        ``outputs[name]`` has the ``anova``, the ``coefficients``, ``r2``, ``r2_adjusted``, ``r2_predicted``, the
        ``best`` setting, each setting's S/N ``ratios``, and the level means ``of_values`` and ``of_ratios``.

    References
    ----------
    .. [1] Montgomery (2017). Design and Analysis of Experiments, 9th edition. Wiley.
    .. [2] Phadke (1989). Quality Engineering Using Robust Design. Prentice Hall.

    Examples
    --------
    >>> import cutwise, polars as pl
    >>> life = [40, 20, 25, 38, 41, 21, 26, 39]
    >>> table = pl.DataFrame({"coat": ["A", "A", "B", "B"] * 2, "vc": [150, 250] * 4, "life": life})
    >>> result = cutwise.analyze_runs(table, inputs=["coat", "vc"], outputs="life", goal="larger").outputs["life"]
    >>> [row.source for row in result.anova]
    ['coat', 'vc', 'coat*vc', 'error', 'total']
    >>> result.best
    {'coat': 'A', 'vc': 150.0}
    """
    cells, goals = as_cells(table), [name.strip().lower() for name in as_tuple(goal)]
    blocks = (block,) if block and as_tuple(inputs) else ()
    trials = parse_trials(
        cells, inputs=as_tuple(inputs) + blocks, outputs=as_tuple(outputs), categorical=as_tuple(categorical) + blocks
    )
    readings = _stack_repeats(trials) if as_repeats else trials
    if not set(goals) <= set(_SIGNS) or len(goals) not in (1, len(readings.outputs)):
        raise CutwiseError(f"--goal '{','.join(goals)[:80]}': give one of {listing(_SIGNS)}, or one for each output.")
    results, fits = {}, {}
    for k, name in enumerate(readings.output_names):
        results[name], fits[name] = _analyze(cells, readings, k, goals[k % len(goals)], as_tuple(terms), bool(blocks))
    return Analysis(trials, results, fits)


def _stack_repeats(trials: Trials) -> Trials:
    """The output columns as rows of one output, in the first column's unit."""
    units = [split_header(header)[1] for header in trials.outputs]
    if None in (scales := [unit_factor(unit, units[0]) for unit in units]):
        raise CutwiseError(f"{trials.source}: {listing(trials.outputs)} have incompatible units. Omit --as-repeats.")
    return replace(
        trials,
        outputs=(join_header("/".join(trials.output_names), units[0]),),
        rows=np.repeat(trials.rows, len(units)),
        settings=np.repeat(trials.settings, len(units), axis=0),
        values=(trials.values * np.array(scales)).reshape(-1, 1),
    )


def _analyze(
    cells: Cells, trials: Trials, output: int, goal: str, terms: Sequence[str], has_block: bool
) -> tuple[OutputAnalysis, LinearFit]:
    kept, header = trials.measured(output), trials.outputs[output]
    source, varies = f"{trials.source}, column '{header}'", np.ptp(trials.settings[kept], axis=0) > 0
    if not varies[: len(varies) - has_block].any():
        raise CutwiseError(f"{source}: no input varies in the rows that have a value. Check --inputs.")
    values, rows, settings = trials.values[kept, output], trials.rows[kept], trials.settings[kept][:, varies]
    factors = [trials.factors[k] for k in np.flatnonzero(varies)]
    coding = Coding.of(factors, settings, has_block=has_block and bool(varies[-1]))
    selection = select_terms(terms, coding, settings, values, source)
    fit, aliases = selection.fit, find_aliases(selection.full)

    def named(setting: np.ndarray) -> dict[str, float | str]:
        return {own.factor.header: own.label(x) for own, x in zip(coding.factors, setting, strict=False)}

    tried, setting_of = np.unique(settings[:, coding.inputs], axis=0, return_inverse=True)
    groups = np.split(np.argsort(setting_of.ravel(), kind="stable"), np.cumsum(np.bincount(setting_of.ravel()))[:-1])
    if goal == "nominal" and (single := [rows[group[0]] for group in groups if len(group) == 1]):
        raise CutwiseError(
            f"{trials.source}, data row {min(single)}, column '{header}': --goal nominal needs repeats at every "
            "setting. Give them as rows, or as columns with --as-repeats."
        )
    comparable = _without_uneven_blocks(fit, setting_of.ravel())
    ratios = [
        SignalToNoise(np.unique(rows[own]).tolist(), named(x), float(y.mean()), signal_to_noise(y, goal))
        for x, own, y in zip(tried, groups, (comparable[group] for group in groups), strict=True)
    ]
    if has_ratios := all(ratio.sn_db is not None for ratio in ratios):
        scores = np.array([ratio.sn_db for ratio in ratios])
    else:
        scores = np.array(
            [_SIGNS[goal] * y.mean() if _SIGNS[goal] else -y.std(ddof=1) for y in map(comparable.take, groups)]
        )
    best, best_from = best_setting(selection, aliases, tried, scores, _SIGNS[goal])
    expected = ratios[scores.argmax()].mean if best_from == "measured" else float(predict(fit, best[None])[0])
    ratios.sort(key=lambda ratio: ratio.rows)

    has_levels, unblocked = separates_levels(coding, settings), Coding(coding.factors[: len(coding.inputs)], False)
    quantities = [fit.coding.factors[k] for k in fit.coding.quantities]
    r2, r2_adjusted, r2_predicted = fit.r2()
    result = OutputAnalysis(
        header=header,
        goal=goal,
        anova=fit.anova(),
        pooled=[selection.full.row(term) for term in selection.pooled],
        left_out=[coding.name(term) for term in selection.left_out],
        aliases={coding.name(term): [*map(coding.name, others)] for term, others in aliases.items()},
        coefficients=fit.coded_coefficients(),
        uncoded_coefficients=fit.uncoded_coefficients(),
        coding={own.factor.header: (own.centre - own.half_range, own.centre + own.half_range) for own in quantities},
        residual_std=None if fit.error.mean_square is None else fit.error.mean_square**0.5,
        r2=r2,
        r2_adjusted=r2_adjusted,
        r2_predicted=r2_predicted,
        residuals=[
            *map(Residual, rows.tolist(), values.tolist(), (values - fit.residuals).tolist(), fit.residuals.tolist())
        ],
        far_off=[],
        best=named(best),
        best_from=best_from,
        best_predicted=expected,
        stationary_point=stationary_point(fit),
        ratios=ratios,
        of_values=main_effects(coding, settings, values) if has_levels else None,
        of_ratios=main_effects(unblocked, tried, scores) if has_levels and has_ratios else None,
        is_balanced=has_levels and _is_balanced(settings),
        stated=stated_ratios(cells, trials.output_names[output], ratios),
    )
    return result, selection.full


def _without_uneven_blocks(fit: LinearFit, setting_of: np.ndarray) -> np.ndarray:
    """The values, less the effect of their block unless every setting was run equally often in every block."""
    if BLOCK not in fit.terms or not np.ptp(pair_counts(np.column_stack([setting_of, fit.settings[:, -1]]))[0]):
        return fit.values
    return fit.values - fit.effect(BLOCK, fit.settings)


def _is_balanced(settings: np.ndarray) -> bool:
    """Whether each level of a factor, and each pair of levels of two factors, occurs equally often."""
    singles = (np.unique(column, return_counts=True)[1] for column in settings.T)
    return not any(map(np.ptp, (*singles, *pair_counts(settings))))
