"""The wear classifier, in words and tables."""

from itertools import pairwise
from typing import Any

from cutwise.errors import listing
from cutwise.report.blocks import Section, Summary, Table, percent
from cutwise.report.model_facts import input_facts, shared_document
from cutwise.wear.classifier.fitted import FittedClassifier
from cutwise.wear.sensors import Sensors


def classifier_document(fitted: FittedClassifier) -> dict[str, Any]:
    """What `--json` shows of a model."""
    return {
        "model": "wear classifier",
        "method": "paper",
        **shared_document(fitted, fitted.judge.lowest, fitted.judge.highest),
        "training_rows": fitted.training_rows,
        "states": dict(zip(fitted.states, fitted.cuts_per_state, strict=True)),
        "C": fitted.C,
        "gamma": fitted.gamma,
    }


def classifier_summary(fitted: FittedClassifier) -> Summary:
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
        f"Wear states from {fitted.origin.study}",
        conclusion,
        validation.is_beyond_luck,
        fitted.origin.is_simulated,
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
    rows = "windows spread over the cuts" if isinstance(fitted.inputs, Sensors) else "cuts spread over the tools"
    return [
        *input_facts(fitted.origin, fitted.inputs),
        ("trained on", f"{fitted.training_rows} {rows}, {len(fitted.inputs.feature_names)} features each"),
        ("RBF SVM", f"C = {fitted.C:.3g}, sigma = {(2 * fitted.gamma) ** -0.5:.3g}, chosen by differential evolution"),
    ]
