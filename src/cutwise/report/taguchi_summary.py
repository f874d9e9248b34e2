"""Taguchi's analysis, in words, tables and plots."""

from dataclasses import asdict, replace
from itertools import zip_longest
from typing import Any

import numpy as np
import polars as pl

from cutwise.doe.anova import MainEffects, Variance
from cutwise.doe.taguchi import Analysis, OutputAnalysis
from cutwise.errors import listing
from cutwise.report.blocks import Figure, Section, Summary, Table, show
from cutwise.report.page import render_page
from cutwise.report.plots import axis, bar_plot, series_plot
from cutwise.report.response_summary import left_out, rounded

_GOALS = {"smaller": "smaller is better", "larger": "larger is better", "nominal": "nominal is best"}
_SHOWN_SETTINGS, _SHOWN_OUTPUTS = 100, 12
_SIGNIFICANT = 0.05


def analysis_summary(analysis: Analysis) -> Summary:
    words = [sentence for name, own in analysis.outputs.items() for sentence in _verdict(name, own)]
    sections = [section for name, own in analysis.outputs.items() for section in _tables(name, own)]
    if (ratios := ratio_table(analysis)).height <= _SHOWN_SETTINGS:
        sections.append(Section("Each setting", tables=[Table(ratios.columns, ratios.rows())]))
    is_good = all(own.is_balanced and not (own.stated and own.stated.differing) for own in analysis.outputs.values())
    title = f"Main effects in {analysis.trials.source}"
    return Summary(title, " ".join([*words, *left_out(analysis.trials)]), is_good, sections=sections)


def analysis_document(analysis: Analysis) -> dict[str, Any]:
    outputs = {name: asdict(own) for name, own in analysis.outputs.items()}
    return {"conclusion": analysis_summary(analysis).conclusion, "outputs": outputs}


def analysis_page(analysis: Analysis) -> bytes:
    summary = analysis_summary(analysis)
    plots = [
        Section(
            f"{name}: main effects",
            "The mean at each level of each factor. The higher the ratio, the better.",
            figures=[_effects_plot(own.of_values, own.header), _effects_plot(own.of_ratios, "S/N [dB]"), _shares(own)],
        )
        for name, own in list(analysis.outputs.items())[:_SHOWN_OUTPUTS]
    ]
    return render_page(replace(summary, sections=[*plots, *summary.sections]))


def ratio_table(analysis: Analysis) -> pl.DataFrame:
    """A row for each setting, with each output's mean and ratio."""
    rows: dict[object, dict[str, Any]] = {}
    for name, own in analysis.outputs.items():
        for ratio in own.ratios:
            row = rows.setdefault(tuple(ratio.setting.items()), dict(ratio.setting))
            row |= {own.header: ratio.mean, f"SN {name} [dB]": ratio.sn_db}
    return pl.DataFrame(list(rows.values()), infer_schema_length=None)


def _verdict(name: str, own: OutputAnalysis) -> list[str]:
    if not own.of_values.total.sum_of_squares:
        return [f"{name} is the same in every run."]
    first = max(own.of_values.effects, key=lambda effect: effect.variance.sum_of_squares)
    best = listing((f"{factor} = {show(level)}" for factor, level in own.best.items()), 12)
    words = [
        f"{name} ({_GOALS[own.goal]}) has its best ratio at {best}.",
        f"{first.factor} explains most of its variance, {first.variance.contribution_percent:.0f}%.",
    ]
    if not own.of_values.error.degrees_of_freedom:
        words.append("No run is left to tell an effect from noise.")
    elif (first.variance.p or 0) > _SIGNIFICANT:
        words.append(f"Even that may be noise (p = {first.variance.p:.2f}).")
    if not own.is_balanced:
        words.append("Its runs are not balanced, so the means and sums of squares are adjusted for the other factors.")
    if own.stated and own.stated.differing:
        rows = listing(f"{row} ({stated:g}, not {computed:.4f})" for row, stated, computed in own.stated.differing)
        words.append(f"The table's '{own.stated.column}' does not follow from its values in data row {rows}.")
    elif own.stated and own.stated.compared:
        words.append(f"The table's '{own.stated.column}' agrees in all {own.stated.compared} rows.")
    return words


def _tables(name: str, own: OutputAnalysis) -> list[Section]:
    return [
        Section(title, f"{title}: level means and ranges, then the analysis of variance.", [_means(fit), _anova(fit)])
        for title, fit in ((own.header, own.of_values), (f"S/N of {name} [dB]", own.of_ratios))
    ]


def _means(fit: MainEffects) -> Table:
    columns = [
        [f"{rounded(mean, 5)} at {show(level)}" for level, mean in zip(effect.levels, effect.means, strict=True)]
        for effect in fit.effects
    ]
    rows: list[list[object]] = [[k, *row] for k, row in enumerate(zip_longest(*columns, fillvalue=""), 1)]
    rows.append(["range", *(rounded(effect.range, 5) for effect in fit.effects)])
    rows.append(["rank", *(effect.rank for effect in fit.effects)])
    return Table(["level", *(effect.factor for effect in fit.effects)], rows)


def _anova(fit: MainEffects) -> Table:
    def row(source: str, own: Variance) -> dict[str, object]:
        return {
            "source": source,
            "degrees of freedom": own.degrees_of_freedom,
            "sum of squares": rounded(own.sum_of_squares, 5),
            "F": rounded(own.f),
            "p": rounded(own.p, 2),
            "contribution": "-" if own.contribution_percent is None else f"{own.contribution_percent:.1f}%",
        }

    return Table.of(
        [*(row(own.factor, own.variance) for own in fit.effects), row("error", fit.error), row("total", fit.total)]
    )


def _effects_plot(fit: MainEffects, title: str) -> Figure:
    """The factors side by side, on one scale."""
    names, series = list[str](), {}
    for effect in fit.effects:
        series[effect.factor] = len(names) + np.arange(len(effect.levels), dtype=np.float64), np.array(effect.means)
        names += [*map(show, effect.levels), ""]
    return series_plot(series, axis("level", names=names[:-1], showgrid=False), axis(title), mode="lines+markers")


def _shares(own: OutputAnalysis) -> Figure:
    bars = {
        name: [row.contribution_percent or 0 for row in (*(effect.variance for effect in fit.effects), fit.error)]
        for name, fit in ((own.header, own.of_values), ("its S/N", own.of_ratios))
    }
    return bar_plot([*(effect.factor for effect in own.of_values.effects), "error"], bars, axis("contribution [%]"))
