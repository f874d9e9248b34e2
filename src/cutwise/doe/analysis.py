"""The analysis of an experiment: the analysis of variance (ANOVA), Taguchi's tables and the best setting.

The fields of `OutputAnalysis` and its parts are the keys of `cutwise doe analyze --json`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cutwise.doe.anova import AnovaRow, Coefficient, LinearFit
from cutwise.doe.best import StationaryPoint, best_setting, predict, stationary_point
from cutwise.doe.selection import Selection, find_aliases, select_terms
from cutwise.doe.tables import TableLike, as_cells
from cutwise.doe.taguchi import MainEffects, SignalToNoise, StatedRatios, main_effects, signal_to_noise, stated_ratios
from cutwise.doe.terms import BLOCK, Coding, estimable, pair_counts, separates_levels
from cutwise.errors import CutwiseError, listing
from cutwise.io.columns import Texts, as_tuple
from cutwise.learn.scaling import LARGEST_LOG
from cutwise.response.far_off import far_off
from cutwise.response.trials import Cells, Trials, parse_trials, stack_repeats
from cutwise.runtime.display import Reported

_FEWEST_ERROR_DF = 3  # to judge one row by the others
_FEWEST_EXACT = 3  # results, in a column that also has bounds
_MOST_CORRELATION = 0.3  # between the residuals of two rows that are both named as far off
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
    partial_aliases: dict[str, dict[str, float]]  # with their correlations
    coefficients: list[Coefficient]  # in coded units
    uncoded_coefficients: list[Coefficient]
    coding: dict[str, tuple[float, float]]  # each quantity's values at -1 and +1
    residual_std: float | None
    r2: float | None
    r2_adjusted: float | None
    r2_predicted: float | None
    residuals: list[Residual]  # of the exact results
    censored_rows: list[int]  # the data rows whose result is only a bound, such as >30
    undetermined_rows: list[int]  # those of them whose mean the exact results cannot tell
    far_off: list[Residual]  # here, `fitted` is what the other rows predict
    best: dict[str, float | str]
    best_from: str  # "main effects", "interactions", "surface" or "measured"
    best_predicted: float  # the output there; the mean of its runs if `best_from` is "measured"
    stationary_point: StationaryPoint | None
    ratios: list[SignalToNoise]
    of_values: MainEffects | None  # None if the plan cannot give each level an effect of its own
    of_ratios: MainEffects | None  # None also if some setting has no S/N ratio
    is_balanced: bool
    is_block_removed: bool  # whether `ratios` are of the values less the effect of their block
    stated: StatedRatios | None


@dataclass(frozen=True)
class Analysis(Reported):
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
        One row for each run. Rows whose ``status`` is "failed" are left out. A result such as ">30" is a bound,
        and the model is then fitted by maximum likelihood.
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
        cells,
        inputs=as_tuple(inputs) + blocks,
        outputs=as_tuple(outputs),
        categorical=as_tuple(categorical) + blocks,
        allows_censored=True,
    )
    readings = stack_repeats(trials) if as_repeats else trials
    if not set(goals) <= set(_SIGNS) or len(goals) not in (1, len(readings.outputs)):
        raise CutwiseError(f"--goal '{','.join(goals)[:80]}': give one of {listing(_SIGNS)}, or one for each output.")
    results, fits = {}, {}
    for k, name in enumerate(readings.output_names):
        results[name], fits[name] = _analyze(cells, readings, k, goals[k % len(goals)], as_tuple(terms), bool(blocks))
    return Analysis(trials, results, fits)


def _analyze(
    cells: Cells, trials: Trials, output: int, goal: str, terms: Sequence[str], has_block: bool
) -> tuple[OutputAnalysis, LinearFit]:
    kept, header = trials.measured(output), trials.outputs[output]
    source, varies = f"{trials.source}, column '{header}'", np.ptp(trials.settings[kept], axis=0) > 0
    if not varies[: len(varies) - has_block].any():
        raise CutwiseError(f"{source}: no input varies in the rows that have a value. Check --inputs.")
    values, rows, settings = trials.values[kept, output], trials.rows[kept], trials.settings[kept][:, varies]
    factors, censoring = [trials.factors[k] for k in np.flatnonzero(varies)], trials.censoring[kept, output]
    if (is_bound := censoring != 0).any() and goal == "nominal":
        raise CutwiseError(
            f"{source}: results with > or < hide the scatter, which --goal nominal needs. Use another goal."
        )
    if is_bound.any() and len(np.unique(values[~is_bound])) < _FEWEST_EXACT:
        raise CutwiseError(
            f"{source}: an analysis needs {_FEWEST_EXACT} different results without > or <. "
            "Add trials that run to their end."
        )
    coding = Coding.of(factors, settings, has_block=has_block and bool(varies[-1]))
    selection = select_terms(terms, coding, settings, values, censoring, source)
    fit, (aliases, partial_aliases) = selection.fit, find_aliases(selection.full)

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
        SignalToNoise(
            np.unique(rows[own]).tolist(),
            named(x),
            float(y.mean()),
            None if is_bound[own].any() else signal_to_noise(y, goal),
        )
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
        partial_aliases={
            coding.name(term): {coding.name(other): correlation for other, correlation in others.items()}
            for term, others in partial_aliases.items()
        },
        coefficients=fit.coded_coefficients(),
        uncoded_coefficients=fit.uncoded_coefficients(),
        coding={own.factor.header: (own.centre - own.half_range, own.centre + own.half_range) for own in quantities},
        residual_std=None if fit.error.mean_square is None else fit.error.mean_square**0.5,
        r2=r2,
        r2_adjusted=r2_adjusted,
        r2_predicted=r2_predicted,
        residuals=[
            *map(Residual, *(own[~is_bound].tolist() for own in (rows, values, values - fit.residuals, fit.residuals)))
        ],
        censored_rows=np.unique(rows[is_bound]).tolist(),
        undetermined_rows=np.unique(rows[fit.is_undetermined]).tolist(),
        far_off=_far_off_rows(trials, output, coding, selection),
        best=named(best),
        best_from=best_from,
        best_predicted=expected,
        stationary_point=stationary_point(fit),
        ratios=ratios,
        of_values=main_effects(coding, settings, values, censoring) if has_levels else None,
        of_ratios=main_effects(unblocked, tried, scores) if has_levels and has_ratios else None,
        is_balanced=has_levels and _is_balanced(settings),
        is_block_removed=comparable is not fit.values,
        stated=stated_ratios(cells, trials.output_names[output], ratios),
    )
    return result, selection.full


def _far_off_rows(trials: Trials, output: int, coding: Coding, selection: Selection) -> list[Residual]:
    """Each row is predicted from the others: by the model or, if that leaves too little error, by straight lines."""
    fit, rows = selection.full, trials.rows[trials.measured(output)]
    censoring = trials.censoring[trials.measured(output), output]
    own, terms = (fit.coding, fit.terms) if fit.error_df >= _FEWEST_ERROR_DF else (coding, coding.main_effects)
    is_positive = fit.values.min() > 0
    scaled = np.log(fit.values) if is_positive else fit.values  # a slip of the decimal point is a factor
    judge = LinearFit(own, estimable(own, terms, np.unique(fit.settings, axis=0)), fit.settings, scaled)
    if judge.error_df < _FEWEST_ERROR_DF:
        return []
    held_out = np.exp(judge.held_out().clip(-LARGEST_LOG, LARGEST_LOG)) if is_positive else judge.held_out()
    # One wrong row also spoils the predictions that lean on it, so the row that is farthest from the rest goes first.
    places, spare = list[int](), 1 - judge.leverages
    for k in sorted(far_off(trials, output, held_out).tolist(), key=lambda k: -abs(scaled[k] - np.median(scaled))):
        if (np.abs(judge.basis[places] @ judge.basis[k]) < _MOST_CORRELATION * np.sqrt(spare[places] * spare[k])).all():
            places.append(k)
    found = ((int(rows[k]), float(fit.values[k]), float(held_out[0, k])) for k in places if not censoring[k])
    return [Residual(row, value, fitted, value - fitted) for row, value, fitted in found]


def _without_uneven_blocks(fit: LinearFit, setting_of: np.ndarray) -> np.ndarray:
    """The values, less the effect of their block unless every setting was run equally often in every block."""
    if BLOCK not in fit.terms or not np.ptp(pair_counts(np.column_stack([setting_of, fit.settings[:, -1]]))[0]):
        return fit.values
    return fit.values - fit.effect(BLOCK, fit.settings)


def _is_balanced(settings: np.ndarray) -> bool:
    """Whether each level of a factor, and each pair of levels of two factors, occurs equally often."""
    singles = (np.unique(column, return_counts=True)[1] for column in settings.T)
    return not any(map(np.ptp, (*singles, *pair_counts(settings))))
