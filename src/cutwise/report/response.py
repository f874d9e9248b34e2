"""A response model and its predictions, as a summary and a JSON document."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import polars as pl

from cutwise.errors import listing
from cutwise.report.blocks import Section, Summary, Table, counted, percent
from cutwise.response.defined import interval_headers
from cutwise.response.fitted import MAY_FAIL, OUTSIDE, FittedResponse
from cutwise.response.methods import METHODS
from cutwise.response.trials import Factor, Trials
from cutwise.response.validation import ValidationScores
from cutwise.units import split_header

_LOW_COVERAGE = 0.75
_MOST_VERDICTS, _MOST_FAR_OFF = 6, 3


def response_document(fitted: FittedResponse) -> dict[str, Any]:
    """The model as `--json` prints it."""
    trials = fitted.trials
    return {
        "kind": "model",
        "model": "response model",
        "method": fitted.method,
        "search": fitted.search,
        "conclusion": _conclusion(fitted),
        "table": trials.source,
        "rows": len(trials.rows),
        "failed_rows": trials.failed_rows,
        "unmeasured_rows": trials.unmeasured_rows,
        "inputs": [factor.header for factor in trials.factors],
        "outputs": trials.outputs,
        "training_ranges": {
            factor.header: factor.categories or (tried.min(), tried.max())
            for factor, tried in zip(trials.factors, trials.settings.T, strict=True)
        },
        "validation": {name: asdict(scores) for name, scores in fitted.scores.items()},
        "equations": fitted.equations,
        "coded_equations": fitted.coded_equations,
        "far_off_results": fitted.far_off_results,
        "block": trials.block,
        "simulated": trials.is_simulated,
    }


def response_summary(fitted: FittedResponse) -> Summary:
    trials, scores = fitted.trials, fitted.scores.values()
    text = (
        "RMSE (root mean square error) of trials that were held out of the fit. The next three columns are the RMSE "
        "of simpler models. Coverage is the share of rows inside the 90% interval, and width is its mean width. "
    ) + " ".join(_validation_sentences(fitted))
    sections = [Section("Cross-validation", text, [Table.from_records(list(map(_score_row, trials.outputs, scores)))])]
    if equations := [[equation] for equation in fitted.equations.values() if equation]:
        lead = "The model" if METHODS[fitted.method].is_equation else "For comparison, the best-fitting power law"
        sections.append(Section("Equations", f"{lead}, in the units of the table:", [Table((), equations)]))
        if METHODS[fitted.method].is_equation and fitted.coded_equations != fitted.equations:
            coded = [[equation] for equation in fitted.coded_equations.values()]
            sections.append(Section("Coded equations", "The same, from the centre of the trials:", [Table((), coded)]))
    sections.append(Section("The model", tables=[Table((), _facts(fitted))]))
    title = f"{listing(trials.output_names, 4)} from {trials.source}"
    is_good = all(score.has_skill for score in scores) and not any(fitted.far_off_results.values())
    return Summary(title, _conclusion(fitted), is_good, trials.is_simulated, sections)


def skill_warning(fitted: FittedResponse, outputs: Sequence[str] | None = None) -> str:
    """A sentence that names those `outputs` (by default, all) that the model predicts poorly. It may be empty."""
    names = [
        name
        for header, (name, scores) in zip(fitted.trials.outputs, fitted.scores.items(), strict=True)
        if not scores.has_skill and scores.r2 is not None and (outputs is None or header in outputs)
    ]
    return f"The model does not predict {listing(names)} significantly better than the mean does." if names else ""


def setting_warning(predictions: pl.DataFrame) -> str:
    """Sentences that count the predictions with each kind of warning. They are empty if there are none."""
    kinds = {
        f"(?:^| ){OUTSIDE}": "Settings outside the region of the trials",
        f"(?:^| ){MAY_FAIL}$": "Settings at which a run may fail, as similar runs did",
    }
    counts = {words: predictions["warning"].str.contains(code).sum() for code, words in kinds.items()}
    sentences = [f"{words}: {count} of {predictions.height}." for words, count in counts.items() if count]
    return " ".join([*sentences, "See the 'warning' column."]) if sentences else ""


def prediction_table(fitted: FittedResponse, predictions: pl.DataFrame, defined: Iterable[str] = ()) -> Table:
    """The predictions for display, with each interval in the same cell as its prediction."""
    headers = predictions.columns
    starts = {*range(len(headers) - 3 * len(fitted.surfaces) - 1, len(headers) - 1, 3)}
    starts |= {k for name in defined if headers[(k := headers.index(name)) + 1 :][:2] == interval_headers(name)}
    shown = [k for k in range(len(headers)) if not {k - 1, k - 2} & starts]
    rows = [
        [_with_interval(*row[k : k + 3]) if k in starts and None not in row[k : k + 3] else row[k] for k in shown]
        for row in predictions.iter_rows()
    ]
    return Table([headers[k] for k in shown], rows)


def setting_words(factors: Sequence[Factor], setting: np.ndarray) -> list[str]:
    return [
        f"{factor.name} = {factor.categories[int(value)] if factor.categories else f'{value:g}'}"
        for factor, value in zip(factors, setting, strict=True)
    ]


def left_out_sentences(trials: Trials) -> list[str]:
    """Sentences about the rows of the table that were not used."""
    reasons = {"that failed": trials.failed_rows, "with no result": trials.unmeasured_rows}
    return [
        f"Left out: {counted(len(rows), 'run')} {reason} (data row {listing(rows)})."
        for reason, rows in reasons.items()
        if rows
    ]


def rounded(value: float | None, digits: int = 3) -> str:
    """The value with this many significant digits."""
    return "-" if value is None else f"{float(f'{value:.{digits}g}'):.9g}"


def _with_interval(predicted: float, low: float, high: float) -> str:
    """The three numbers, with more digits if the interval is narrow."""
    digits = 6 if high == low else min(math.log10(max(abs(predicted) / (high - low), 1)) + 3.5, 9)
    return "{} ({} to {})".format(*(rounded(value, int(digits)) for value in (predicted, low, high)))


def _conclusion(fitted: FittedResponse) -> str:
    scores = fitted.scores.values()
    if len(scores) > _MOST_VERDICTS:
        good = sum(score.has_skill for score in scores)
        verdicts = [f"Outputs predicted significantly better than by their mean: {good} of {len(scores)}."]
        verdicts += filter(None, [skill_warning(fitted)])
    else:
        verdicts = list(map(_verdict, fitted.trials.outputs, scores))
    return " ".join([*_far_off_sentences(fitted), *verdicts, *left_out_sentences(fitted.trials)])


def _far_off_sentences(fitted: FittedResponse) -> list[str]:
    found = [(name, result) for name, results in fitted.far_off_results.items() for result in results]
    sentences = [
        f"Check data row {result['row']}: {name} is {result['value']:g}, but the other trials predict "
        f"{rounded(result['predicted'])}."
        for name, result in found[:_MOST_FAR_OFF]
    ]
    if others := [result["row"] for _, result in found[_MOST_FAR_OFF:]]:
        sentences.append(f"Other results are far off in data row {listing(dict.fromkeys(others))}.")
    return [*sentences, "The model uses every result as it stands, so correct any typing error."] if found else []


def _validation_sentences(fitted: FittedResponse) -> list[str]:
    """How the trials were held out, and how bounds were scored."""
    trials, sentences = fitted.trials, ["Each setting was held out together with its repeats."]
    if by_run := [name for name, scores in fitted.scores.items() if scores.held_out_by == "run"]:
        which = "" if len(by_run) == len(trials.outputs) else f" for {listing(by_run)}"
        sentences = [f"The plan cannot spare every setting{which}, so repeats were held out one run at a time (PRESS)."]
    kept = {
        row
        for output, result in enumerate(fitted.validation)
        for row in trials.rows[trials.measured(output)][np.isnan(result.held_out[0])].tolist()
    }
    if kept:
        sentences.append(
            f"The plan cannot spare its only centre run (data row {listing(kept)}), so it was not held out."
        )
    if trials.censoring.any():
        sentences.append("A result with > or < counts only where the prediction contradicts it.")
    if trials.block:
        sentences.append("The mean is that of each block.")
    return sentences


def _verdict(header: str, scores: ValidationScores) -> str:
    name, unit = split_header(header)
    if scores.r2 is None:
        return f"{name} is the same in every trial."
    rmse, baseline = (f"{rounded(value)} {unit or ''}".strip() for value in (scores.rmse, scores.baseline_rmse))
    if scores.has_skill:
        words = f"The model predicts {name} significantly better than the mean does."
    elif scores.rmse < scores.baseline_rmse:
        words = f"The model predicts {name} better than the mean does, but the difference could be chance."
    else:
        words = f"The model predicts {name} no better than the mean does."
    words += f" Cross-validated RMSE: {rmse} (always predicting the mean: {baseline})."
    if scores.coverage < _LOW_COVERAGE:
        words += f" The 90% interval contained only {percent(scores.coverage)} of the held-out values."
    return words


def _score_row(header: str, scores: ValidationScores) -> dict[str, object]:
    return {
        "output": header,
        "rows": scores.rows,
        "RMSE": rounded(scores.rmse),
        "the mean": rounded(scores.baseline_rmse),
        "straight line": rounded(scores.linear_rmse),
        "power law": rounded(scores.power_rmse),
        "R2": "-" if scores.r2 is None else f"{scores.r2:.{3 if scores.r2 > 0.99 else 2}f}",
        "coverage": percent(scores.coverage),
        "width": rounded(scores.width),
    }


def _facts(fitted: FittedResponse) -> list[tuple[str, str]]:
    trials, search = fitted.trials, f", with the search '{fitted.search}'" if fitted.search else ""
    facts = [
        ("method", f"{fitted.method}: {METHODS[fitted.method].description}{search}"),
        ("table", f"{trials.source}: {len(trials.rows)} rows at {len(np.unique(trials.settings, axis=0))} settings"),
    ]
    if count := len(trials.failed_settings):
        facts.append(("failed runs", f"{count}: predictions near them get the warning {MAY_FAIL}"))
    if trials.blocks is not None:
        blocks = counted(len(np.unique(trials.blocks)), "block")
        facts.append(("blocks", f"{trials.block}: {blocks}. Predictions are for the average block."))
    for name, sides in zip(trials.output_names, trials.censoring.T, strict=True):
        if rows := list(dict.fromkeys(trials.rows[sides != 0].tolist())):
            facts.append((f"bounds of {name}", f"data row {listing(rows)}: taken as censored, not as measured values"))
    for factor, low, high in zip(trials.factors, trials.settings.min(0), trials.settings.max(0), strict=True):
        numbers = f"{low:g} to {high:g}" if low < high else f"always {low:g}, so its effect is unknown"
        facts.append((factor.header, listing(factor.categories, 12) or numbers))
    return facts
