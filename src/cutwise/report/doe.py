"""Summaries and JSON documents for `cutwise doe`: the plan, the runs and the suggestions.

`doe plan` and `doe run` start without SciPy and the response models, so whatever needs those is imported where used.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import polars as pl

from cutwise.errors import listing
from cutwise.report.blocks import Section, Summary, Table, counted, records

if TYPE_CHECKING:
    from cutwise.doe.plans import Plan
    from cutwise.doe.runs.runner import RunResults
    from cutwise.doe.runs.solver import Outcome
    from cutwise.doe.suggest import Suggestion

MAX_SHOWN_ROWS = 100


def plan_summary(plan: Plan, *, with_rows: bool) -> Summary:
    conclusion = f"The design is {plan.design}, with {plan.table.height} runs. {plan.reason}"
    return Summary("Plan", conclusion, sections=[table_section("Runs", plan.table)] if with_rows else [])


def plan_document(plan: Plan) -> dict[str, Any]:
    return {"design": plan.design, "reason": plan.reason, "runs": plan.table.height, "rows": records(plan.table)}


def results_summary(results: RunResults) -> Summary:
    total, failures = len(results.outcomes), results.failures
    sentences = [f"{total - len(failures)} of {counted(total, 'run')} gave results."]
    if reused := sum(outcome.is_reused for outcome in results.outcomes):
        sentences.append(f"Runs that had finished earlier and were not run again: {reused}.")
    if failures:
        sentences.append(f"Rows that failed: {listing(failures)}. Give the same command again to retry only those.")
        sentences.append(describe_failures(results.outcomes))
    sections = [table_section("Runs", results.table)] if total <= MAX_SHOWN_ROWS else []
    return Summary("Runs", " ".join(sentences), not failures, sections=sections)


def describe_failures(outcomes: Sequence[Outcome]) -> str:
    """The most common reason for failure, and the folder of one such run."""
    reason, count = Counter(outcome.failure for outcome in outcomes if outcome.failure).most_common(1)[0]
    folder = next(outcome.folder for outcome in outcomes if outcome.failure == reason)
    return f"{counted(count, 'run')} failed because {reason}." + (f" See the log in {folder}." if folder else "")


def results_document(results: RunResults) -> dict[str, Any]:
    return {
        "runs": len(results.outcomes),
        "failed": len(results.failures),
        "rows": records(results.table),
        "outcomes": [asdict(outcome) for outcome in results.outcomes],
    }


def table_section(title: str, table: pl.DataFrame) -> Section:
    return Section(title, tables=[Table(table.columns, table.rows())])


def suggestion_summary(suggestion: Suggestion) -> Summary:
    from cutwise.report.response import rounded

    table, predicted = suggestion.table, suggestion.predicted
    sentences = [f"Try {'this setting' if table.height == 1 else f'these {table.height} settings'} next."]
    if repeats := [k for k, is_repeat in enumerate(suggestion.is_repeat, 1) if is_repeat]:
        sentences.append(f"Repeats, where a further measurement tells more than a new setting: row {listing(repeats)}.")
    if rows := suggestion.under_way:
        sentences.append(f"Counted as under way, because a result is empty: data row {listing(rows)}.")
    sentences.append(
        "Some settings explore, so they need not be the best or meet every limit. Add their results to your table. "
        "`cutwise response fit` and `cutwise response optimize` then give the best setting."
    )
    cells = [[*setting, *map(rounded, values)] for setting, values in zip(table.rows(), predicted.rows(), strict=True)]
    section = Section("Next trials", tables=[Table([*table.columns, *predicted.columns], cells)])
    return Summary("Next trials", " ".join(sentences), sections=[section])


def suggestion_document(suggestion: Suggestion) -> dict[str, Any]:
    return {
        "conclusion": suggestion_summary(suggestion).conclusion,
        "runs": suggestion.table.height,
        "rows": records(suggestion.table),
        "predicted": records(suggestion.predicted),
        "is_repeat": suggestion.is_repeat,
        "under_way": suggestion.under_way,
    }
