"""A response model and its predictions, in words and tables."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import polars as pl

from cutwise.errors import listing
from cutwise.report.blocks import Section, Summary, Table, counted, percent
from cutwise.response.equations import EQUATIONS
from cutwise.response.factors import Factor
from cutwise.response.fitted import FittedResponse
from cutwise.response.trials import Trials
from cutwise.response.validate import Figures
from cutwise.units import split_header

_METHODS = {
    "auto": "a blend of lines, quadratics, power laws and kriging",
    "svr": "an RBF support vector regression",
    "network": "a neural network",
    "kriging": "kriging with a linear trend and noise",
    "quadratic": "a quadratic",
    "power": "a power law",
    "linear": "a straight line",
}
_LOW_COVERAGE = 0.75
_MOST_VERDICTS = 6


def response_document(fitted: FittedResponse) -> dict[str, Any]:
    """What `--json` shows of a model."""
    trials = fitted.trials
    return {
        "kind": "model",
        "model": "response model",
        "method": fitted.method,
        "search": fitted.search,
        "conclusion": conclusion(fitted),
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
        "validation": {name: asdict(figures) for name, figures in fitted.figures.items()},
        "equations": {name: fitted.equation(output) for output, name in enumerate(trials.output_names)},
    }


def response_summary(fitted: FittedResponse) -> Summary:
    figures = [own.figures for own in fitted.validation]
    text = (
        "Root mean square errors at settings that the model did not see. "
        "Each fold repeats the whole fit, and a setting's repeats stay together."
    )
    rows = [_errors(header, own) for header, own in zip(fitted.trials.outputs, figures, strict=True)]
    sections = [Section("Settings held out", text, [Table.of(rows)])]
    if equations := [[own] for output in range(len(figures)) if (own := fitted.equation(output))]:
        lead = "The model" if fitted.method in EQUATIONS else "For comparison, the power law nearest the trials"
        sections.append(Section("Equations", f"{lead}, in the table's units:", [Table((), equations)]))
    sections.append(Section("The model", tables=[Table((), _facts(fitted))]))
    title = f"{listing(fitted.trials.output_names, 4)} from {fitted.trials.source}"
    return Summary(title, conclusion(fitted), all(own.has_skill for own in figures), sections=sections)


def conclusion(fitted: FittedResponse) -> str:
    trials, figures = fitted.trials, fitted.figures
    if len(figures) > _MOST_VERDICTS:
        verdicts = [f"{sum(own.has_skill for own in figures.values())} of {len(figures)} outputs are predicted."]
        verdicts += filter(None, [doubts(fitted)])
    else:
        verdicts = [_verdict(header, own) for header, own in zip(trials.outputs, figures.values(), strict=True)]
    return " ".join([*verdicts, *left_out(trials)])


def doubts(fitted: FittedResponse, outputs: Sequence[str] | None = None) -> str:
    """About these `outputs`, or all."""
    names = [
        name
        for header, (name, figures) in zip(fitted.trials.outputs, fitted.figures.items(), strict=True)
        if not figures.has_skill and figures.r2 is not None and (outputs is None or header in outputs)
    ]
    return f"The model was not shown to predict {listing(names)} better than the mean does." if names else ""


def prediction_table(fitted: FittedResponse, predictions: pl.DataFrame) -> Table:
    """For reading: each interval stands with its estimate."""
    given, rows = predictions.width - 3 * len(fitted.surfaces) - 1, []
    for row in predictions.iter_rows():
        results = [_with_interval(*row[start : start + 3]) for start in range(given, len(row) - 1, 3)]
        rows.append([*row[:given], *results, row[-1]])
    return Table([*predictions.columns[:given], *predictions.columns[given:-1:3], "warning"], rows)


def setting_words(factors: Sequence[Factor], setting: np.ndarray) -> list[str]:
    return [
        f"{factor.name} = {factor.categories[int(value)] if factor.categories else f'{value:g}'}"
        for factor, value in zip(factors, setting, strict=True)
    ]


def _with_interval(predicted: float, low: float, high: float) -> str:
    """To the digits that the interval supports."""
    digits = 6 if high == low else min(math.log10(max(abs(predicted) / (high - low), 1)) + 3.5, 9)
    return "{} ({} to {})".format(*(rounded(value, int(digits)) for value in (predicted, low, high)))


def rounded(value: float | None, digits: int = 3) -> str:
    return "-" if value is None else f"{float(f'{value:.{digits}g}'):.9g}"


def _verdict(header: str, figures: Figures) -> str:
    name, unit = split_header(header)
    error, baseline = (f"{rounded(value)} {unit or ''}".strip() for value in (figures.rmse, figures.baseline_rmse))
    if figures.r2 is None:
        return f"{name} is the same in every trial."
    if figures.has_skill:
        words = f"{name} is predicted at new settings: it is off by {error}, and the mean by {baseline}."
    elif figures.rmse < figures.baseline_rmse:
        words = f"{name} shows no skill beyond luck: it is off by {error}, and the mean by {baseline}."
    else:
        words = f"{name} is predicted no better than by its mean: it is off by {error}, and the mean by {baseline}."
    if figures.coverage < _LOW_COVERAGE:
        words += f" Its 90% interval held for only {percent(figures.coverage)} of rows."
    return words


def left_out(trials: Trials) -> list[str]:
    reasons = {"that failed": trials.failed_rows, "with no result": trials.unmeasured_rows}
    return [
        f"Left out: {counted(len(rows), 'run')} {reason} (data row {listing(rows)})."
        for reason, rows in reasons.items()
        if rows
    ]


def _errors(header: str, figures: Figures) -> dict[str, object]:
    return {
        "output": header,
        "rows": figures.rows,
        "error": rounded(figures.rmse),
        "of the mean": rounded(figures.baseline_rmse),
        "of a line": rounded(figures.linear_rmse),
        "of a power law": rounded(figures.power_rmse),
        "R2": "-" if figures.r2 is None else f"{figures.r2:.{3 if figures.r2 > 0.99 else 2}f}",
        "in the 90% interval": percent(figures.coverage),
        "its width": rounded(figures.width),
    }


def _facts(fitted: FittedResponse) -> list[tuple[str, str]]:
    trials, method = fitted.trials, _METHODS[fitted.method] + (f", search '{fitted.search}'" if fitted.search else "")
    facts = [
        ("method", f"{fitted.method}: {method}"),
        ("table", f"{trials.source}: {len(trials.rows)} rows at {len(np.unique(trials.settings, axis=0))} settings"),
    ]
    for factor, tried in zip(trials.factors, trials.settings.T, strict=True):
        numbers = (
            f"{tried.min():g} to {tried.max():g}" if np.ptp(tried) else f"always {tried[0]:g}: its effect is unknown"
        )
        facts.append((factor.header, listing(factor.categories, 12) or numbers))
    return facts
