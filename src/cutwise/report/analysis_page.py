"""The page of `cutwise doe analyze`, with plots of the effects, the interactions and the residuals."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import ndtri, stdtrit

from cutwise.doe.analysis import Analysis, OutputAnalysis
from cutwise.doe.anova import SIGNIFICANCE_LEVEL, LinearFit
from cutwise.doe.terms import BLOCK, CURVATURE, Term, is_within
from cutwise.report.analysis import analysis_summary
from cutwise.report.blocks import Figure, Section, Summary, format_value
from cutwise.report.plots import GREY, axis, bar_plot, overlaid, series_plot, with_hover_text, with_limits

_MAX_OUTPUTS, _MAX_INTERACTIONS, _MAX_BARS, _MAX_LEVELS, _MAX_POINTS = 12, 6, 20, 7, 5000

_LevelMeans = Mapping[str, tuple[Sequence[float | str], Sequence[float]]]  # by factor


def analysis_page(analysis: Analysis) -> Summary:
    sections = []
    for name, output in list(analysis.outputs.items())[:_MAX_OUTPUTS]:
        fit = analysis.fits[name]
        sections.append(_effects(name, output, fit))
        if pairs := [term for term in fit.terms if len(set(term)) == len(term) == 2]:
            pairs.sort(key=lambda term: -(fit.row(term).mean_square or 0))
            text = "The fitted means for pairs of factors, the strongest first. Parallel lines mean no interaction."
            figures = [_interaction_plot(fit, term, output.header) for term in pairs[:_MAX_INTERACTIONS]]
            sections.append(Section(f"Interactions in {name}", text, figures=figures))
        if output.residual_std:
            text = "If the model holds, the first plot follows its line, and the other two show no pattern."
            sections.append(Section(f"Residuals of {name}", text, figures=_residual_plots(output)))
    return analysis_summary(analysis).after(*sections)


def _effects(name: str, output: OutputAnalysis, fit: LinearFit) -> Section:
    means: _LevelMeans = {
        own.factor.header: (
            [own.label(float(f"{x:.4g}") if len(own.levels) > _MAX_LEVELS else x) for x in _shown_levels(fit, k)],
            _fitted_means(fit, {k: _shown_levels(fit, k)}).tolist(),
        )
        for k, own in zip(fit.coding.inputs, fit.coding.factors, strict=False)
    }
    text, figures = "The fitted mean at each level of each factor.", [_level_plot(means, output.header)]
    if output.of_ratios and not fit.coding.squares:
        ratios = {effect.factor: (effect.levels, effect.means) for effect in output.of_ratios.effects}
        figures.append(_level_plot(ratios, "S/N ratio [dB]"))
        text += " A higher signal-to-noise (S/N) ratio is always better."
    is_tested = bool(fit.error.mean_square)
    text += " The Pareto chart ranks the effects." + " Those above its dashed line are significant." * is_tested
    return Section(f"Effects on {name}", text, figures=[*figures, _pareto_chart(fit)])


def _shown_levels(fit: LinearFit, factor: int) -> np.ndarray:
    own = fit.coding.factors[factor]
    is_dense = own.is_quantity and len(own.levels) > _MAX_LEVELS
    return np.linspace(own.levels[0], own.levels[-1], 5) if is_dense else own.levels


def _fitted_means(fit: LinearFit, values: Mapping[int, np.ndarray]) -> np.ndarray:
    """The model at these values of some factors. Other quantities are at their centre, and other levels averaged."""
    settings = np.tile(fit.settings[0], (max(map(len, values.values())), 1))
    for k, column in values.items():
        settings[:, k] = column
    means = np.full(len(settings), fit.coefficients[0])
    for term in (term for term in fit.terms if is_within(tuple(set(term)), (*values, *BLOCK)) and term != BLOCK):
        means += fit.effect(term, settings)
    if CURVATURE in fit.terms:
        for k in (k for k in fit.coding.quantities if k not in values):
            settings[:, k] = fit.coding.factors[k].centre
        means += fit.effect(CURVATURE, settings) * any((k, k) in fit.coding.squares for k in values)
    return means


def _level_plot(means: _LevelMeans, title: str) -> Figure:
    """The factors side by side."""
    names, series = list[str](), {}
    for factor, (levels, heights) in means.items():
        series[factor] = len(names) + np.arange(len(levels), dtype=np.float64), np.array(heights)
        names += [*map(format_value, levels), ""]
    return series_plot(series, axis("level", names=names[:-1], showgrid=False), axis(title), mode="lines+markers")


def _pareto_chart(fit: LinearFit) -> Figure:
    """A term of several degrees of freedom gets the t value that has the same p-value."""
    rows, limits = [fit.row(term) for term in fit.terms if term != BLOCK], []
    if fit.error.mean_square:
        title, limits = "standardised effect", [float(stdtrit(fit.error_df, 1 - SIGNIFICANCE_LEVEL / 2))]
        sizes = [abs(float(stdtrit(fit.error_df, max(row.p or 0, 1e-100) / 2))) for row in rows]
    else:
        title, sizes = "root of the mean square", [(row.mean_square or 0) ** 0.5 for row in rows]
    order = np.argsort(sizes)[::-1][:_MAX_BARS]
    chart = bar_plot([rows[k].source for k in order], {title: [sizes[k] for k in order]}, axis(title))
    return with_limits(chart, *limits)


def _interaction_plot(fit: LinearFit, term: Term, title: str) -> Figure:
    across, lines = sorted(term, key=lambda k: -len(fit.coding.factors[k].levels))
    first, second, x = fit.coding.factors[across], fit.coding.factors[lines], _shown_levels(fit, across)
    levels = _shown_levels(fit, lines)
    if CURVATURE in fit.terms:  # the plan has only the corners and the centre
        x, levels = (own[[0, -1]] if (k, k) in fit.coding.squares else own for k, own in ((across, x), (lines, levels)))
    series = {
        f"{second.factor.name} = {format_value(second.label(level))}": (
            x if first.is_quantity else np.arange(len(x), dtype=np.float64),
            _fitted_means(fit, {across: x, lines: np.full(len(x), level)}),
        )
        for level in levels
    }
    names = [] if first.is_quantity else [format_value(first.label(level)) for level in x]
    return series_plot(series, axis(first.factor.header, names=names), axis(title), mode="lines+markers")


def _residual_plots(output: OutputAnalysis) -> list[Figure]:
    ordered = sorted(output.residuals, key=lambda own: own.residual)
    shown = np.linspace(0, len(ordered) - 1, min(len(ordered), _MAX_POINTS)).round().astype(int)
    rows, fitted, residuals = np.array([(ordered[k].row, ordered[k].fitted, ordered[k].residual) for k in shown]).T
    scores = ndtri((shown + 0.625) / (len(ordered) + 0.25))  # Blom's plotting positions

    def against(title: str, x: np.ndarray) -> Figure:
        points = series_plot({"runs": (x, residuals)}, axis(title), axis("residual"), mode="markers")
        return with_hover_text(points, [f"data row {row:.0f}" for row in rows])

    line = series_plot(
        {"normal": (scores[[0, -1]], scores[[0, -1]] * residuals.std())}, {}, {}, mode="lines", colours=[GREY]
    )
    others = against("fitted value", fitted), against("data row", rows)
    return [overlaid(against("normal score", scores), line), *(with_limits(figure, 0) for figure in others)]
