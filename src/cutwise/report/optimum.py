"""The best settings according to a model, as a summary and a JSON document."""

import math
from typing import Any

import numpy as np
import polars as pl

from cutwise.errors import listing
from cutwise.report.blocks import Section, Summary, Table, counted, records
from cutwise.report.response import prediction_table, rounded, setting_warning, skill_warning
from cutwise.report.tolerances import (
    active_sentence,
    production_document,
    production_section,
    production_sentences,
    share_words,
)
from cutwise.response.kinks import WorstMember
from cutwise.response.optimize import YIELD, Optimum
from cutwise.response.problem import Goal
from cutwise.units import split_header

_DIGITS = 4  # of a setting or a goal that is shown; a file and JSON have them all


def optimum_summary(optimum: Optimum) -> Summary:
    fitted, problem = optimum.predicted.fitted, optimum.predicted.problem
    rows = optimum.best if optimum.is_feasible else optimum.nearest_miss
    goals = " and ".join(f"the {'lowest' if goal.sign > 0 else 'highest'} {goal.text}" for goal in problem.goals)
    level = f"{100 * optimum.predicted.level:g}%"
    where = f" at the worse end of the {level} interval" if optimum.predicted.cautious_outputs else ""
    if optimum.margins:
        where = f" in {100 * optimum.margins.required_yield:.9g}% of the parts{',' * bool(where)}{where}"
    words = _result_sentences(optimum, goals, where) if optimum.is_feasible else _miss_sentences(optimum, where)
    warnings = list(filter(None, [setting_warning(rows), skill_warning(fitted, problem.needed_outputs)]))
    words += warnings
    if optimum.is_feasible:
        words.append("These are predictions, so confirm a setting with a trial before you rely on it.")

    table, title = _shown_table(optimum, rows), "Best settings" if optimum.is_feasible else "Nearest miss"
    text = f"In brackets: the {level} interval of one new measurement."
    sections = [Section(title, text, tables=[table.transposed() if rows.height == 1 else table])]
    sections += [production_section(optimum.production)] if optimum.production else []
    is_good = optimum.is_feasible and not warnings
    return Summary(f"{title} for {goals}", " ".join(words), is_good, fitted.trials.is_simulated, sections)


def violation_sentence(missed: dict[str, float]) -> str:
    """A sentence about the limits that the nearest miss violates. It is empty if there are none."""
    amounts = listing(f"{text} by {rounded(amount)}" for text, amount in missed.items())
    return f"The closest setting violates {amounts}." if missed else ""


def optimum_document(optimum: Optimum, summary: Summary) -> dict[str, Any]:
    return {
        "feasible": optimum.is_feasible,
        "conclusion": summary.conclusion,
        "best": records(optimum.best),
        "goals": records(optimum.goals),
        "active_limits": optimum.active_limits,
        "production": optimum.production and production_document(optimum.production),
        "nearest_miss": next(iter(records(optimum.nearest_miss)), None),
        "missed": optimum.missed,
        "level": optimum.predicted.level,
        "simulated": summary.is_simulated,
    }


def goal_header(optimum: Optimum, goal: Goal) -> str:
    """The header of a goal that is a single column. For a formula, its text."""
    problem = optimum.predicted.problem
    headers = (*problem.outputs, *problem.defined, *(factor.header for factor in problem.factors))
    return next((header for header in headers if goal.text in (header, split_header(header)[0])), goal.text)


def is_unreliable(optimum: Optimum, *headers: str) -> bool:
    """Whether the model predicts any of these columns no better than the mean does."""
    return bool(skill_warning(optimum.predicted.fitted, headers))


def setting_texts(optimum: Optimum, setting: np.ndarray) -> list[str]:
    """Each input's value. One that the search chose freely has the digits that a hundredth of its range needs."""
    texts, space = [], optimum.space
    for factor, value, levels, is_range in zip(
        optimum.predicted.problem.factors, setting, space.levels, space.is_range, strict=True
    ):
        if factor.categories:
            texts.append(factor.categories[int(value)])
        elif is_range and value not in levels:
            span = float(np.ptp(levels))
            texts.append(rounded(value, max(_DIGITS, math.ceil(math.log10(max(abs(value) / span, 1))) + 3)))
        else:
            texts.append(rounded(value, 9))
    return texts


def setting_phrase(optimum: Optimum, setting: np.ndarray) -> str:
    pairs = zip(optimum.predicted.problem.factors, setting_texts(optimum, setting), strict=True)
    return listing((f"{factor.name} = {_with_unit(text, factor.header)}" for factor, text in pairs), 12)


def _with_unit(text: str, header: str) -> str:
    return f"{text} {split_header(header)[1] or ''}".strip()


def _result_sentences(optimum: Optimum, goals: str, where: str) -> list[str]:
    problem = optimum.predicted.problem
    ranges = []
    for goal, values in zip(problem.goals, optimum.goal_values.T, strict=True):
        ends = " to ".join(dict.fromkeys(rounded(end, _DIGITS) for end in (values.min(), values.max())))
        ranges.append(f"{goal.text} = {_with_unit(ends, goal_header(optimum, goal))}")
    if len(problem.goals) == 1:
        words = [f"For {goals}, set {setting_phrase(optimum, optimum.settings[0])}.", f"This gives {ranges[0]}."]
    else:
        words = [f"For {goals}, the Pareto set has {counted(optimum.best.height, 'setting')}, with {listing(ranges)}."]
        words.append("At such a setting, no goal can improve unless another gets worse.")
    if problem.limits:
        words.append(f"The result meets {listing(dict.fromkeys(limit.text for limit in problem.limits))}{where}.")
        is_set, has_tolerances = len(optimum.settings) > 1, bool(optimum.margins)
        words.append(active_sentence(optimum.active_limits, has_tolerances=has_tolerances, is_set=is_set))
    for header, surface in zip(problem.outputs, optimum.predicted.fitted.surfaces, strict=True):
        if isinstance(surface.predictor, WorstMember):
            name, laws = split_header(header)[0], counted(len(surface.predictor.members), "power law")
            words.append(f"In every trial, {name} is the worst of {laws}, so these are used in place of its model.")
    if optimum.production and len(problem.goals) > 1:
        words.append(f"The next figures are for the setting with the best {problem.goals[0].text}.")
    if optimum.production and optimum.cautious_production:
        words += production_sentences(optimum.cautious_production)
        share = share_words(optimum.production.failing)
        words.append(
            f"Those shares are for the worse end. If the prediction itself is right, {share} of the parts fail."
        )
    elif optimum.production:
        words += production_sentences(optimum.production)
    if optimum.is_held_by_failures:
        words.append("It stops short of the region where runs failed. To search there too, use --no-avoid-failures.")
    return words


def _miss_sentences(optimum: Optimum, where: str) -> list[str]:
    if optimum.margins and optimum.failing is not None:
        failing = optimum.cautious_production.failing if optimum.cautious_production else optimum.failing[0]
        words = [f"At the closest setting, {share_words(failing)} of the parts miss one."]
        fixes = ["Relax a limit", "tighten a tolerance", "lower --yield"]
    else:
        words = [violation_sentence({text: amount for text, amount in optimum.missed.items() if text != YIELD})]
        fixes = ["Relax a limit"]
    fixes += ["add trials to narrow the interval", "use --no-cautious"] if optimum.predicted.cautious_outputs else []
    advice = [f"{', '.join(fixes[:-1])}, or {fixes[-1]}."] if len(fixes) > 1 else []
    return [f"No setting meets every limit{where}.", *words, *advice]


def _shown_table(optimum: Optimum, rows: pl.DataFrame) -> Table:
    """The inputs, each goal that has no column of its own, and the predictions, with unreliable outputs marked."""
    fitted, problem, count = optimum.predicted.fitted, optimum.predicted.problem, optimum.settings.shape[1]
    table, added = prediction_table(fitted, rows, problem.defined), {}
    for goal, values in zip(problem.goals, optimum.goal_values.T, strict=True):
        if goal_header(optimum, goal) not in (*rows.columns, *problem.outputs):
            added[goal.text] = [rounded(value, _DIGITS) for value in values]
    if optimum.failing is not None:
        added["parts that miss a limit"] = list(map(share_words, optimum.failing))
    rest, headers = count + (optimum.failing is not None), list(table.headers)
    for place, header in enumerate(problem.outputs, len(headers) - len(problem.outputs) - 1):
        headers[place] += " (unreliable)" * is_unreliable(optimum, header)
    cells = [
        [
            *setting_texts(optimum, setting),
            *(column[k] for column in added.values()),
            *(rounded(value, _DIGITS) if isinstance(value, float) else value for value in row[rest:]),
        ]
        for k, (setting, row) in enumerate(zip(optimum.settings, table.rows, strict=True))
    ]
    return Table([*headers[:count], *added, *headers[rest:]], cells)
