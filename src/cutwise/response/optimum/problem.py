"""What is asked of a design: its goals, its limits, and the quantities that they are written in."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from cutwise.errors import CutwiseError
from cutwise.io.columns import Texts, as_tuple
from cutwise.io.limits import check_limit
from cutwise.response.factors import Factor
from cutwise.response.optimum.formula import Formula, Values, column, parse_formula, parse_limits
from cutwise.units import split_header

_MOST_GOALS, _MOST_TEXTS, _MOST_OUTPUTS_IN_A_LIMIT = 8, 200, 10


@dataclass(frozen=True)
class Request:
    """The user's own words."""

    minimize: Texts = ()
    maximize: Texts = ()
    subject_to: Texts = ()
    define: Texts = ()
    factors: Texts = ()  # "A=10:15" or "B=1,2,5"
    fix: Texts = ()  # "B=2"


@dataclass(frozen=True)
class Goal:
    text: str
    formula: Formula
    sign: int  # 1 to minimise, -1 to maximise

    def loss(self, values: Values) -> np.ndarray:
        return self.sign * self.formula(values)


@dataclass(frozen=True)
class Limit:
    text: str
    excess: Formula  # at most 0 where the limit holds


@dataclass(frozen=True)
class Problem:
    factors: tuple[Factor, ...]
    outputs: tuple[str, ...]  # headers
    defined: dict[str, Formula]
    goals: tuple[Goal, ...]
    limits: tuple[Limit, ...]

    def outputs_in(self, *formulas: Formula) -> list[str]:
        return [header for header in self.outputs if any(header in formula.uses for formula in formulas)]

    @property
    def needed_outputs(self) -> list[str]:
        return self.outputs_in(*(goal.formula for goal in self.goals), *(limit.excess for limit in self.limits))

    def inputs_at(self, settings: np.ndarray) -> dict[str, np.ndarray]:
        return {factor.header: own for factor, own in zip(self.factors, settings.T, strict=True)}

    def scores(self, values: Values, rows: int) -> np.ndarray:
        """For each row: each goal's loss, then the amount by which each limit is missed."""
        columns = [*(goal.loss(values) for goal in self.goals), *(limit.excess(values) for limit in self.limits)]
        return np.column_stack([np.broadcast_to(own, rows) for own in columns])

    def defined_columns(self, values: Values, rows: int) -> list[pl.Series]:
        return [
            pl.Series(header, np.broadcast_to(formula(values), rows), nan_to_null=True)
            for header, formula in self.defined.items()
        ]


def problem_of(request: Request, factors: Sequence[Factor], outputs: Sequence[str]) -> Problem:
    minimize, maximize, subject_to, define = map(
        as_tuple, (request.minimize, request.maximize, request.subject_to, request.define)
    )
    if not (minimize or maximize):
        raise CutwiseError("There is no goal. Name an output with --minimize or --maximize.")
    check_limit(len(minimize + maximize), _MOST_GOALS, "goals", "The problem", "Turn some into limits.")
    check_limit(len(subject_to + define), _MOST_TEXTS, "limits and definitions", "The problem", "Keep fewer.")

    known = {header: column(header) for header in (*(own.header for own in factors if not own.categories), *outputs)}
    taken = {split_header(header)[0] for header in (*(own.header for own in factors), *outputs, "warning", "status")}
    taken |= {f"{split_header(header)[0]}_{part}" for header in outputs for part in ("predicted", "low", "high")}
    defined = {}
    for text in define:
        header, _, arithmetic = (part.strip() for part in text.partition("="))
        if not (header and arithmetic) or split_header(header)[0] in taken:
            raise CutwiseError(f'{_quoted("--define", text)}: it needs a new name. Write it like "MRR=vc*f*ap".')
        known[header] = defined[header] = parse_formula(arithmetic, known, _quoted("--define", text))
        taken.add(split_header(header)[0])

    goals = [
        Goal(text, parse_formula(text, known, _quoted(option, text)), sign)
        for option, sign, texts in (("--minimize", 1, minimize), ("--maximize", -1, maximize))
        for text in dict.fromkeys(texts)
    ]
    if both := set(minimize) & set(maximize):
        raise CutwiseError(f"'{min(both)}' is to be both minimised and maximised. Choose one.")
    limits = [
        Limit(text, excess)
        for text in subject_to
        for excess in parse_limits(text, known, _quoted("--subject-to", text))
    ]
    problem = Problem(tuple(factors), tuple(outputs), defined, tuple(goals), tuple(limits))
    for limit in limits:
        source = _quoted("--subject-to", limit.text)
        check_limit(len(problem.outputs_in(limit.excess)), _MOST_OUTPUTS_IN_A_LIMIT, "outputs", source, "Split it.")
    return problem


def _quoted(option: str, text: str) -> str:
    return f"{option} '{text[:80]}'"
