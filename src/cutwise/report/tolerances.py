"""Tolerances, and the limits that a result sits on, in words. `response optimize` and `doe refine` share them."""

from collections.abc import Iterable
from typing import Any

from cutwise.errors import listing
from cutwise.report.blocks import Section, Table
from cutwise.report.response import rounded
from cutwise.response.tolerances import Production, Scatter

_SMALLEST_SHARE, _SMALLEST_PART = 1e-8, 0.005


def active_sentence(limits: Iterable[str], *, has_tolerances: bool = False, is_set: bool = False) -> str:
    """A sentence that names the limits that a setting sits on, or some setting of a set."""
    if not (texts := list(dict.fromkeys(limits))):
        return "It does not sit on a limit."
    named = f"the limit{'s' * (len(texts) > 1)} {listing(texts)}"
    subject = "some of its settings sit" if is_set else "it sits"
    if has_tolerances:
        return f"With its margin, {subject} on {named}."
    return f"{subject.capitalize()} on {named}. If the inputs scatter in production, give --tolerance to keep a margin."


def production_sentences(production: Production) -> list[str]:
    """The share of parts that fail, the input that causes most of it, and what the margin costs."""
    goal, limits = production.scatter[0], [own for own in production.scatter if own.failing is not None]
    if not limits:
        return [f"With the tolerances, {goal.text} has a standard deviation of {rounded(goal.deviation)}."]
    words = [
        f"With the tolerances, {share_words(production.failing)} of the parts are predicted to miss a limit "
        f"({share_words(1 - production.required_yield, 6)} is allowed)."
    ]
    weakest = max(limits, key=lambda own: own.failing or 0)
    if production.failing >= _SMALLEST_SHARE and weakest.deviation:
        name, share = max(weakest.shares.items(), key=lambda item: item[1])
        words.append(f"The input {name} causes {share:.0%} of the variance in {weakest.text}.")
    cost, nominal = production.margin_cost, production.nominal_goal
    if cost is None or nominal is None:
        return words
    if cost <= 1e-5 * abs(nominal):
        return [*words, "The margin costs nothing."]
    relative = f" ({rounded(100 * cost / abs(nominal), 2)}%)" if nominal else ""
    return [
        *words,
        f"The margin costs {rounded(cost)}{relative} in {goal.text}: without it, {goal.text} would be "
        f"{rounded(nominal, 4)}, and {share_words(production.nominal_failing or 0)} of the parts would fail.",
    ]


def production_section(production: Production) -> Section:
    rows = [
        {
            "goal or limit": own.text,
            "standard deviation": rounded(own.deviation),
            "parts that miss it": None if own.failing is None else share_words(own.failing),
            "each input's share of the variance": _shares(own),
        }
        for own in production.scatter
    ]
    text = "The predicted scatter from part to part. It comes from the tolerances alone."
    return Section("Tolerances", text, [Table.from_records(rows)])


def production_document(production: Production) -> dict[str, Any]:
    return {
        "required_yield": production.required_yield,
        "yield": 1 - production.failing,
        "failing": production.failing,
        "margin_cost": production.margin_cost,
        "nominal_goal": production.nominal_goal,
        "nominal_failing": production.nominal_failing,
        "scatter": [vars(own) for own in production.scatter],
    }


def share_words(share: float, digits: int = 2) -> str:
    """A share in percent, and never in powers of ten."""
    return (
        f"{float(f'{100 * share:.{digits}g}'):.7f}".rstrip("0").rstrip(".") + "%" if share >= _SMALLEST_SHARE else "0%"
    )


def _shares(scatter: Scatter) -> str | None:
    ranked = sorted(scatter.shares.items(), key=lambda item: -item[1])
    return listing(f"{name} {share:.0%}" for name, share in ranked if share >= _SMALLEST_PART) or None
