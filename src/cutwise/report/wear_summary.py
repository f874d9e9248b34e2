"""A wear model, its predictions and the paper's comparison, in words and tables."""

from dataclasses import asdict
from itertools import pairwise
from typing import Any

import polars as pl

from cutwise.errors import listing
from cutwise.report.blocks import Section, Summary, Table, percent
from cutwise.units import join_header
from cutwise.wear.comparison_figures import Comparison
from cutwise.wear.model import FittedClassifier
from cutwise.wear.sensors import Sensors


def model_document(fitted: FittedClassifier) -> dict[str, Any]:
    """What `--json` shows of a model."""
    inputs = asdict(fitted.inputs)
    return {
        "kind": "model",
        "model": "wear classifier",
        "method": "paper",
        "conclusion": fitted.validation.conclusion(),
        "study": fitted.study_name,
        "simulated": fitted.is_simulated,
        "tools": fitted.tools,
        "cuts": fitted.cuts,
        "unmeasured_cuts": fitted.unmeasured_cuts,
        "training_rows": fitted.training_rows,
        "states": dict(zip(fitted.states, fitted.cuts_per_state, strict=True)),
        "edges_mm": fitted.edges,
        "inputs": inputs,
        "C": fitted.C,
        "gamma": fitted.gamma,
        "validation": asdict(fitted.validation),
        "training_ranges": {
            name: [lowest, highest]
            for name, lowest, highest in zip(
                fitted.inputs.feature_names, fitted.judge.lowest, fitted.judge.highest, strict=True
            )
        },
    }


def model_summary(fitted: FittedClassifier) -> Summary:
    validation = fitted.validation
    sections = [_states(fitted), Section("The model", tables=[Table((), _facts(fitted))])]
    if validation.tools:
        rows = [
            (tool.tool, tool.cuts, percent(tool.accuracy), percent(tool.baseline_accuracy)) for tool in validation.tools
        ]
        headers = ("held-out tool", "cuts", "model right", f"always '{validation.commonest_state}'")
        sections.insert(0, Section("Each held-out tool", tables=[Table(headers, rows)]))
    conclusion = f"{validation.conclusion()} {validation.decisions()}".strip()
    return Summary(
        f"Wear states from {fitted.study_name}",
        conclusion,
        validation.is_beyond_luck,
        fitted.is_simulated,
        sections,
    )


def _states(fitted: FittedClassifier) -> Section:
    empty = [state for state, cuts in zip(fitted.states, fitted.cuts_per_state, strict=True) if not cuts]
    text = f"No measured cut is in these states, so the model never names them: {listing(empty)}." if empty else ""
    columns: dict[str, Any] = {"state": fitted.states}
    if fitted.edges:
        columns["wear [mm]"] = [f"{low:g} to {high:g}" for low, high in pairwise((0, *fitted.edges))] + [
            f"{fitted.edges[-1]:g} and more"
        ]
    columns |= {
        "cuts": fitted.cuts_per_state,
        "action": [fitted.judge.action(state) for state in range(len(fitted.states))],
    }
    return Section("The states", text, [Table(list(columns), list(zip(*columns.values(), strict=True)))])


def _facts(fitted: FittedClassifier) -> list[tuple[str, str]]:
    inputs = fitted.inputs
    unmeasured = f"; {fitted.unmeasured_cuts} unmeasured cuts left out" if fitted.unmeasured_cuts else ""
    facts = [("study", f"{fitted.study_name}: {fitted.tools} tools, {fitted.cuts} cuts{unmeasured}")]
    if isinstance(inputs, Sensors):
        scales = [f"{channel.name} x {channel.gain:g}" for channel in inputs.channels if channel.gain != 1]
        window, part = inputs.windowing, inputs.reading
        facts += [
            (
                "channels",
                listing((join_header(channel.name, channel.unit) for channel in inputs.channels), 16),
            ),
            (
                "windows",
                f"{window.window:g} s every {window.hop or window.window:g} s, at {inputs.rate:g} Hz",
            ),
            ("levels", "zeroed by the air around each cut" if inputs.is_zeroed else "as recorded, not zeroed"),
            ("scale", listing(scales, 16)),
            ("from", f"{part.start:g} s" if part.start else ""),
            ("to", f"{part.stop:g} s" if part.stop else ""),
            (
                "trained on",
                f"{fitted.training_rows} windows spread over the cuts, {len(inputs.feature_names)} features each",
            ),
        ]
    else:
        facts += [
            ("features", listing(column.header for column in inputs.columns)),
            ("trained on", f"{fitted.training_rows} cuts spread over the tools"),
        ]
    sigma = (2 * fitted.gamma) ** -0.5
    facts.append(("RBF SVM", f"C = {fitted.C:.3g}, sigma = {sigma:.3g}, chosen by differential evolution"))
    return [fact for fact in facts if fact[1]]


def prediction_summary(fitted: FittedClassifier, predictions: pl.DataFrame, *, is_simulated: bool) -> Summary:
    latest = predictions.sort("cut", maintain_order=True) if predictions["cut"].dtype.is_numeric() else predictions
    latest = predictions.select(pl.col("tool").unique(maintain_order=True)).join(
        latest.unique("tool", keep="last"), on="tool", maintain_order="left"
    )
    actions = "; ".join(
        f"{action} for {listing(tools['tool'])}"
        for (action,), tools in latest.sort("action", maintain_order=True).group_by("action", maintain_order=True)
    )
    is_good = fitted.validation.is_beyond_luck and (latest["action"] == "continue").all()
    conclusion = f"After the latest cut: {actions}. {fitted.validation.conclusion()}"
    section = Section("Each tool's latest cut", tables=[Table(latest.columns, latest.rows())])
    return Summary("Wear states", conclusion, is_good, fitted.is_simulated or is_simulated, [section])


def comparison_summary(comparison: Comparison) -> Summary:
    headers = ("method", "random split", "tools held out", "time [s]", "published", "published time [s]")
    rows = [
        (
            result.method,
            percent(result.random_accuracy, 1),
            percent(result.held_out_accuracy, 1),
            f"{result.seconds:.2f}",
            " to ".join(f"{100 * share:g}" for share in result.published_accuracy) + "%",
            " to ".join(f"{seconds:g}" for seconds in result.published_seconds) or "-",
        )
        for result in comparison.methods
    ]
    baseline = percent(comparison.baseline_accuracy, 1)
    rows.append(("commonest state", baseline, baseline if comparison.tools > 1 else "-", "-", "-", "-"))
    text = (
        f"{comparison.rows} samples from {comparison.tools} tools. Times are for the four random folds. The published "
        "figures come from the paper's own data, which is not public, with a random split. "
        "For the grids it gives a range."
    )
    title = f"The wear paper's methods on {comparison.study_name}"
    return Summary(
        title,
        comparison.conclusion(),
        True,
        comparison.is_simulated,
        [Section("Beside the paper", text, [Table(headers, rows)])],
    )
