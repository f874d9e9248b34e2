"""A plan, and what came of running it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from cutwise.errors import listing
from cutwise.report.blocks import Section, Summary, Table, counted, records

if TYPE_CHECKING:  # making a plan loads libraries that running one does not need
    from cutwise.doe.plans import Plan
    from cutwise.doe.runs.runner import Results
    from cutwise.doe.runs.solver import Outcome

_SHOWN_ROWS = 100


def plan_summary(plan: "Plan", *, with_rows: bool) -> Summary:
    rows = [Section("Runs", tables=[Table(plan.table.columns, plan.table.rows())])] if with_rows else []
    return Summary("Plan", f"{plan.design}: {plan.table.height} runs. {plan.reason}", sections=rows)


def plan_document(plan: "Plan") -> dict[str, Any]:
    return {"design": plan.design, "reason": plan.reason, "runs": plan.table.height, "rows": records(plan.table)}


def results_summary(results: "Results") -> Summary:
    total, reused = len(results.outcomes), sum(outcome.is_reused for outcome in results.outcomes)
    words = [f"{total - len(results.failures)} of {counted(total, 'run')} gave results."]
    if reused:
        words.append(f"Finished before, and not run again: {reused}.")
    if results.failures:
        words.append(f"Failed: {listing(results.failures)}. The same command tries only those again.")
        words.append(failure_words(results.outcomes))
    rows = Table(results.table.columns, results.table.rows() if total <= _SHOWN_ROWS else [])
    return Summary(
        "Runs", " ".join(words), not results.failures, sections=[Section("Runs", tables=[rows])] * bool(rows.rows)
    )


def failure_words(outcomes: Sequence["Outcome"]) -> str:
    """The commonest reason, and where to read more."""
    reason, count = Counter(outcome.failure for outcome in outcomes if outcome.failure).most_common(1)[0]
    folder = next(outcome.folder for outcome in outcomes if outcome.failure == reason)
    return f"{counted(count, 'run')} failed because {reason}." + (f" See the log in {folder}." if folder else "")


def results_document(results: "Results") -> dict[str, Any]:
    return {
        "runs": len(results.outcomes),
        "failed": len(results.failures),
        "rows": records(results.table),
        "outcomes": [asdict(outcome) for outcome in results.outcomes],
    }
