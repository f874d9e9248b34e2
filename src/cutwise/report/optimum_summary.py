"""The best settings by a model, in words and a table."""

from typing import Any

from cutwise.errors import listing
from cutwise.report.blocks import Section, Summary, counted, records
from cutwise.report.response_summary import doubts, prediction_table, rounded, setting_words
from cutwise.response.optimum.optimize import Optimum
from cutwise.response.optimum.problem import Problem


def optimum_summary(optimum: Optimum) -> Summary:
    landscape, rows = optimum.landscape, optimum.best if optimum.is_feasible else optimum.nearest_miss
    problem, aims = landscape.problem, goal_words(landscape.problem)
    is_cautious = landscape.is_cautious and problem.outputs_in(*(limit.excess for limit in problem.limits))
    where = " at the worse end of the 90% interval" if is_cautious else ""
    if not optimum.is_feasible:
        words = [f"Nothing is feasible: no setting meets every limit{where}.", missed_words(optimum.missed)]
        words += ["Ease a limit, add trials to narrow the interval, or give --no-cautious."] * bool(is_cautious)
    elif len(problem.goals) == 1:
        words = [f"For {aims}, set {listing(setting_words(problem.factors, optimum.settings[0]), 12)}."]
    else:
        words = [f"For {aims}, the Pareto set has {counted(rows.height, 'setting')}: none beats another in every goal."]
    if optimum.is_feasible and problem.limits:
        words.append(f"It meets {listing(dict.fromkeys(limit.text for limit in problem.limits))}{where}.")
    if far := (rows["warning"] != "").sum():
        words.append(f"{'This is' if rows.height == 1 else f'{far} of them are'} far from any trial: see 'warning'.")
    doubt = doubts(landscape.fitted, problem.needed_outputs)
    words += [
        doubt,
        "These are predictions: confirm a setting with a trial before you rely on it." * optimum.is_feasible,
    ]

    table, title = prediction_table(landscape.fitted, rows), "Best settings" if optimum.is_feasible else "Nearest miss"
    section = Section(title, tables=[table.turned() if rows.height == 1 else table])
    is_good = optimum.is_feasible and not far and not doubt
    return Summary(f"{title} for {aims}", " ".join(filter(None, words)), is_good, sections=[section])


def goal_words(problem: Problem) -> str:
    return " and ".join(f"the {'least' if goal.sign > 0 else 'most'} {goal.text}" for goal in problem.goals)


def missed_words(missed: dict[str, float]) -> str:
    amounts = listing(f"{text} by {rounded(amount)}" for text, amount in missed.items())
    return f"The nearest miss fails {amounts}." if missed else ""


def optimum_document(optimum: Optimum, summary: Summary) -> dict[str, Any]:
    return {
        "feasible": optimum.is_feasible,
        "conclusion": summary.conclusion,
        "best": records(optimum.best),
        "nearest_miss": next(iter(records(optimum.nearest_miss)), None),
        "missed": optimum.missed,
    }
