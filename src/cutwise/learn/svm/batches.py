"""Many candidates in one compiled call, each starting from the weights of an earlier one nearby."""

from typing import NamedTuple

import numpy as np

from cutwise.learn.svm.folds import Candidate, Solution, Task, solve_folds
from cutwise.learn.svm.kernels import Kernel
from cutwise.learn.svm.matrix import Storage
from cutwise.learn.svm.solver import Workspace
from cutwise.runtime.compiled import compiled, compiled_loop

LOSS, FOLDS_SOLVED = range(2)
_NEAR = 1.5  # in decades


class Memory(NamedTuple):
    """Weights of earlier candidates. The first axis is the slot."""

    weights: np.ndarray  # (slots, folds, pairs, rows of a pair)
    settings: np.ndarray  # (slots, 3): C, and a place in which distance means unlike weights; C is 0 if unused


def make_memory(slots: int, folds: int, pairs: int, width: int) -> Memory:
    return Memory(np.empty((slots, folds, pairs, width)), np.zeros((slots, 3)))


@compiled_loop
def _nearest(settings: np.ndarray, first_new: int, new: int, along: float, across: float) -> int:
    """The nearest slot in use, other than the `new` ones from `first_new` on, or -1."""
    nearest, shortest = -1, _NEAR**2
    for slot in range(len(settings)):
        distance = (settings[slot, 1] - along) ** 2 + (settings[slot, 2] - across) ** 2
        if distance < shortest and settings[slot, 0] > 0 and (slot - first_new) % len(settings) >= new:
            nearest, shortest = slot, distance
    return nearest


@compiled
def solve_candidates(
    task: Task,
    kernel: Kernel,
    candidates: np.ndarray,
    cutoffs: np.ndarray,
    first: int,
    last: int,
    memory: Memory,
    remembered: int,
    scratch: Solution,
    storage: Storage,
    work: Workspace,
    outcomes: np.ndarray,
) -> None:
    """Solve rows `first:last` of `candidates`, which are (C, gamma, epsilon), and fill those of `outcomes`.

    `remembered` counts the candidates of earlier batches. None starts from one of its own batch, so that
    no score depends on which thread finished first.
    """
    slots = len(memory.settings)
    new = min(len(candidates), slots // 2)
    for k in range(first, last):
        C, gamma, epsilon = candidates[k]
        # Weights change least along constant C * gamma, and fastest with gamma.
        along, across = np.log10(C * gamma), 1.5 * np.log10(gamma)
        near = _nearest(memory.settings[: remembered + new], remembered % slots, new, along, across)
        start = memory.weights[max(near, 0), : len(task.train) * (near >= 0)]
        candidate = Candidate(Kernel(kernel.kind, gamma, kernel.degree, kernel.coef0), C, epsilon)
        loss, folds = solve_folds(
            task, candidate, cutoffs[k], start, memory.settings[max(near, 0), 0], scratch, storage, work
        )
        outcomes[k, LOSS], outcomes[k, FOLDS_SOLVED] = loss, folds
        if k < new:
            slot = (remembered + k) % slots
            source, kept = scratch.weights.reshape(-1), memory.weights[slot].reshape(-1)
            solved = folds * scratch.weights[0].size
            for value in range(len(kept)):
                kept[value] = source[value] if value < solved else 0.0
            memory.settings[slot, 0] = C if folds and loss < np.inf else 0.0
            memory.settings[slot, 1], memory.settings[slot, 2] = along, across
