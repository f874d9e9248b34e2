"""The members behind a limited output, as far as the runs of a refinement show them."""

from dataclasses import replace

import numpy as np

from cutwise.doe.history import RunHistory
from cutwise.response import members
from cutwise.response.members import MOST_RUNS, Member


def limited_side(history: RunHistory, header: str) -> int:
    return members.limited_side(history.problem, header, history.values_of(header)[history.is_solved])


def positive_inputs(history: RunHistory, rows: np.ndarray) -> list[int]:
    """The numeric inputs that vary in these runs, and always have a logarithm."""
    return [
        k
        for k, (factor, levels) in enumerate(zip(history.problem.factors, history.space.levels, strict=True))
        if not factor.categories
        and min(levels[0], history.settings[:, k].min()) > 0
        and np.ptp(history.settings[rows, k])
    ]


def find_members(
    history: RunHistory, rows: np.ndarray, header: str, known: list[tuple[int, ...]], seed: int | None
) -> list[Member]:
    """The members in the first of these runs. Their `runs` are indices into the whole history."""
    rows, side = rows[history.is_solved[rows]][:MOST_RUNS], limited_side(history, header)
    observed = history.settings[rows], history.values_of(header)[rows]
    found = members.find_members(*observed, side, positive_inputs(history, rows), known, seed)
    return [replace(member, runs=rows[member.runs]) for member in found]
