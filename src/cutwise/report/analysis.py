"""The summary, the JSON document and the table of `cutwise doe analyze`."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import polars as pl

from cutwise.doe.analysis import Analysis, OutputAnalysis
from cutwise.doe.anova import AnovaRow
from cutwise.doe.taguchi import MainEffects
from cutwise.doe.terms import BLOCK
from cutwise.errors import listing
from cutwise.report.blocks import Section, Summary, Table, format_value, percent
from cutwise.report.doe import MAX_SHOWN_ROWS, table_section
from cutwise.report.response import left_out_sentences, rounded

_GOALS = {"smaller": "smaller is better", "larger": "larger is better", "nominal": "nominal is best"}
_CHOICES = {
    "main effects": "the levels with the {score} are {best}",
    "interactions": "the best setting is {best}, once the interactions are taken into account",
    "surface": "the best setting on the fitted surface, in the region of the runs, is {best}",
    "measured": "the setting that measured best is {best}",
}
_SCORES = {"smaller": "lowest mean", "larger": "highest mean", "nominal": "least scatter"}


def analysis_summary(analysis: Analysis) -> Summary:
    sentences, sections, is_good = [], [], True
    for name, output in analysis.outputs.items():
        fit = analysis.fits[name]
        is_array = not fit.coding.squares
        warnings = _warnings(output, is_array)
        block = fit.coding.name(BLOCK) if fit.coding.has_block else None
        sentences += _conclusions(name, output, block) + warnings + _remarks(output)
        sections += [_anova_section(output), _coefficient_section(output)]
        if output.aliases:
            text = "The plan cannot tell these terms, or a part of each, from their aliases."
            rows = [(term, listing(others, 8)) for term, others in output.aliases.items()]
            sections.append(Section(f"Aliases for {name}", text, [Table(("term", "aliases"), rows)]))
        if output.partial_aliases:
            sections.append(_partial_alias_section(name, output))
        if output.of_values and is_array:
            caption = f"{output.header}: the mean at each level of each factor."
            sections.append(Section(f"Level means of {name}", caption, [_level_means(output.of_values)]))
        if (ratios := output.of_ratios) and is_array:
            title = f"Signal-to-noise (S/N) ratio of {name} [dB]"
            caption = f"{title}: the mean at each level of each factor, then the analysis of variance."
            anova = _anova_table([*(effect.variance for effect in ratios.effects), ratios.error, ratios.total])
            sections.append(Section(title, caption, [_level_means(ratios), anova]))
        is_good &= not warnings
    if (table := ratio_table(analysis)).height <= MAX_SHOWN_ROWS:
        sections.append(table_section("Mean and S/N ratio of each setting", table))
    conclusion = " ".join([*sentences, *left_out_sentences(analysis.trials)])
    return Summary(f"Analysis of {analysis.trials.source}", conclusion, is_good, sections=sections)


def analysis_document(analysis: Analysis) -> dict[str, Any]:
    outputs = {name: asdict(output) for name, output in analysis.outputs.items()}
    return {"conclusion": analysis_summary(analysis).conclusion, "outputs": outputs}


def ratio_table(analysis: Analysis) -> pl.DataFrame:
    """A row for each setting, with each output's mean and S/N ratio."""
    rows: dict[object, dict[str, Any]] = {}
    for name, output in analysis.outputs.items():
        for ratio in output.ratios:
            row = rows.setdefault(tuple(ratio.setting.items()), dict(ratio.setting))
            row |= {output.header: ratio.mean, f"SN {name} [dB]": ratio.sn_db}
    return pl.DataFrame(list(rows.values()), infer_schema_length=None).cast({pl.Null: pl.Float64})


def _split(output: OutputAnalysis) -> tuple[list[AnovaRow], AnovaRow, AnovaRow | None]:
    """The rows of the terms, of the error, and of the lack of fit."""
    end = max(k for k, row in enumerate(output.anova) if row.source == "error")
    return output.anova[:end], output.anova[end], next(iter(output.anova[end + 1 : -1]), None)


def _setting(setting: dict[str, Any]) -> str:
    return listing((f"{factor} = {format_value(level)}" for factor, level in setting.items()), 12)


def _conclusions(name: str, output: OutputAnalysis, block: str | None) -> list[str]:
    if not output.anova[-1].sum_of_squares:
        return [f"{name} is the same in every run."]
    (terms, error, _), has_ratios = _split(output), all(ratio.sn_db is not None for ratio in output.ratios)
    score = "highest mean signal-to-noise ratio" if has_ratios else _SCORES[output.goal]
    choice = _CHOICES[output.best_from].format(score=score, best=_setting(output.best))
    there = "Its mean is" if output.best_from == "measured" else "There, the model predicts"
    largest = max([row for row in terms if row.source != block] or terms, key=lambda row: row.sum_of_squares)
    # Adjusted sums of squares are shares of the total only if the terms are nearly independent.
    is_whole = abs(sum(row.contribution_percent or 0 for row in (*terms, error)) - 100) < 10
    share = f": {largest.contribution_percent:.0f}% of the sum of squares" * is_whole
    sentences = [
        f"For {name} ({_GOALS[output.goal]}), {choice}. {there} {rounded(output.best_predicted, 4)}.",
        f"{largest.source} has the largest effect{share}.",
    ]
    if output.pooled:
        sentences.append(
            f"The plan leaves no degrees of freedom for the error, so the smallest effects were pooled into it: "
            f"{listing(row.source for row in output.pooled)}. That makes the p-values too small, so use them only "
            "to rank the effects."
        )
    elif not error.degrees_of_freedom:
        sentences.append("The error has no degrees of freedom, so no effect can be tested for significance.")
    elif significant := [row.source for row in terms if row.is_significant]:
        sentences.append(f"Significant at the 5% level: {listing(significant, 12)}.")
    elif largest.p is not None:
        sentences.append(f"Even this effect is not statistically significant (p-value {largest.p:.2f}).")
    if point := output.stationary_point:
        kind = "saddle point" if point.kind == "saddle" else point.kind
        where = "at that setting" if point.setting == output.best else f"at {_setting(point.setting)}"
        sentences.append(
            f"The surface has its {kind} {where if point.is_inside else 'outside the region of the runs'}."
        )
    return sentences


def _warnings(output: OutputAnalysis, is_array: bool) -> list[str]:
    sentences, (terms, _, lack) = [], _split(output)
    for own in output.far_off:
        sentences.append(
            f"Data row {own.row} is far off: it has {own.measured:g}, where the other rows predict "
            f"{rounded(own.fitted)}. Check it for a typing error."
        )
    if output.undetermined_rows:
        sentences.append(
            f"No test ended at or near the settings of data row {listing(output.undetermined_rows)}, so the model "
            "counts these results as just beyond their bounds. The effects may be larger than it says."
        )
    if lack and lack.is_significant:
        sentences.append(
            f"The repeats agree better than the model fits (lack of fit, p-value {rounded(lack.p, 2)}), so it misses "
            "an interaction or a curve."
        )
    elif output.best_from == "measured":
        sentences.append("The model's own choice measured worse or does not fit, so the factors may interact.")
    if any(row.source == "curvature" and row.is_significant for row in terms):
        sentences.append("The centre runs show curvature. Add axial runs to learn which factor causes it.")
    if is_array and output.of_values and not output.is_balanced and len(terms) > 1:
        sentences.append("The runs are not balanced, so means and sums of squares are adjusted for the other factors.")
    if (stated := output.stated) and stated.differing:
        rows = listing(f"{row} (stated {given:g}, computed {exact:.4f})" for row, given, exact in stated.differing)
        sentences.append(f"The table's column '{stated.column}' differs from the computed ratio in data row {rows}.")
    return sentences


def _remarks(output: OutputAnalysis) -> list[str]:
    sentences = []
    if output.left_out:
        sentences.append(f"The plan cannot separate these terms, so they were left out: {listing(output.left_out)}.")
    if output.is_block_removed:
        sentences.append("The blocks hold different settings, so their effect is taken out of each setting's mean.")
    bounds = set(output.censored_rows)
    if bounds:
        sentences.append(
            f"Results with > or < (data row {listing(output.censored_rows)}) are taken as bounds. They have no "
            "signal-to-noise ratio, and in a mean they count as what the model expects beyond the bound."
        )
    if rows := [ratio.rows[0] for ratio in output.ratios if ratio.sn_db is None and bounds.isdisjoint(ratio.rows)]:
        cause = "equal repeats or a mean of 0" if output.goal == "nominal" else "a value of 0 or less"
        sentences.append(f"A setting with {cause} has no signal-to-noise ratio (data row {listing(rows)}).")
    if (stated := output.stated) and stated.compared and not stated.differing:
        sentences.append(f"The column '{stated.column}' agrees with the computed ratio in all {stated.compared} rows.")
    return sentences


def _partial_alias_section(name: str, output: OutputAnalysis) -> Section:
    rows = []
    for term, others in output.partial_aliases.items():
        strongest = sorted(others, key=others.__getitem__, reverse=True)
        rows.append((term, f"{others[strongest[0]]:.2f}", listing(strongest, 6)))
    text = "If one of these partial aliases has an effect, a part of it is taken for the effect of the term."
    table = Table(("term", "highest correlation", "partial aliases, the closest first"), rows)
    return Section(f"Partial aliases for {name}", text, [table])


def _anova_section(output: OutputAnalysis) -> Section:
    shares = {"R2": output.r2, "adjusted R2": output.r2_adjusted, "predicted R2": output.r2_predicted}
    fit = {"residual standard deviation": rounded(output.residual_std, 4)}
    fit |= {name: percent(share, 2) for name, share in shares.items() if not output.censored_rows}
    caption = f"{output.header}: the analysis of variance. Each sum of squares is adjusted for all other terms."
    if output.censored_rows:
        caption += " Some results are bounds, so the sums come from likelihood ratios, and p-values are approximate."
    tables = [_anova_table(output.anova), Table.from_records([fit])]
    return Section(f"Analysis of variance of {output.header}", caption, tables)


def _anova_table(rows: Sequence[AnovaRow]) -> Table:
    headers = "source", "degrees of freedom", "sum of squares", "mean square", "F", "p-value", "contribution"
    cells = [
        (
            row.source,
            row.degrees_of_freedom,
            rounded(row.sum_of_squares, 5),
            rounded(row.mean_square, 5),
            rounded(row.f, 4),
            rounded(row.p, 2),
            "-" if row.contribution_percent is None else f"{row.contribution_percent:.1f}%",
        )
        for row in rows
    ]
    return Table(headers, cells)


def _coefficient_section(output: OutputAnalysis) -> Section:
    caption, headers = (
        f"The coefficients of the model of {output.header}.",
        ["term", "coefficient", "standard error", "t", "p-value"],
    )
    uncoded = {own.term: f"{own.coefficient:.12g}" for own in output.uncoded_coefficients}
    rows = [
        [own.term, rounded(own.coefficient, 5), rounded(own.standard_error, 4), rounded(own.t), rounded(own.p, 2)]
        for own in output.coefficients
    ]
    if set(output.coding.values()) - {(-1, 1)}:  # a table may be in coded units already
        ends = listing((f"{low:g} and {high:g} for {name}" for name, (low, high) in output.coding.items()), 12)
        caption = f"The coefficients are in coded units, where -1 and +1 are {ends}."
        headers.append("in the table's units")
        rows = [[*row, uncoded.pop(row[0])] for row in rows]
        rows += [[term, "-", "-", "-", "-", value] for term, value in uncoded.items()]
    if any("[" in own.term for own in output.coefficients):
        caption += " A level in brackets is compared with the mean of all levels."
    return Section(f"Coefficients for {output.header}", caption, [Table(headers, rows)])


def _level_means(fit: MainEffects) -> Table:
    """One value in each cell, so that the table can be pasted. A factor's range and rank stand on its first row."""
    rows: list[list[object]] = []
    for effect in fit.effects:
        for k, (level, mean) in enumerate(zip(effect.levels, effect.means, strict=True)):
            rows.append(
                [effect.factor, level, rounded(mean, 5), *(("", "") if k else (rounded(effect.range, 5), effect.rank))]
            )
    return Table(["factor", "level", "mean", "range", "rank"], rows)
