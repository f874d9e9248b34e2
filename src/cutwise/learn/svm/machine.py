"""A trained support vector machine, and its predictions."""

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations

import numpy as np

from cutwise.learn.svm.kernels import KERNELS, Kernel, apply_kernel, measure
from cutwise.runtime.compiled import compiled, compiled_loop, dot

_BLOCK = 512  # support vectors that stay in cache while every row meets them


@dataclass(frozen=True)
class Machine:
    """One decision function for a regression, or one for each pair of classes: (0, 1), (0, 2), ..."""

    kernel: Kernel
    support: np.ndarray  # (features, support vectors)
    weights: np.ndarray  # (functions, support vectors)
    biases: np.ndarray  # (functions,)

    def __post_init__(self) -> None:
        # Compiled code checks no bounds, and these may come from a file.
        for name in ("support", "weights", "biases"):
            object.__setattr__(self, name, np.ascontiguousarray(getattr(self, name), dtype=np.float64))
        _, vectors = self.support.shape
        if self.weights.shape != (*self.biases.shape, vectors) or self.kernel.kind not in range(len(KERNELS)):
            raise ValueError("the machine's parts do not fit together")

    @property
    def classes(self) -> int:
        return (1 + math.isqrt(1 + 8 * len(self.biases))) // 2

    def decisions(self, rows: np.ndarray) -> np.ndarray:
        """(rows, functions). Positive favours the first class of a pair."""
        if rows.shape[1:] != self.support.shape[:1]:
            raise ValueError(f"expected {len(self.support)} features, not shape {rows.shape}")
        # Plain numbers, since numba takes longer to recognise a named tuple than to judge a row.
        return _decide(*self.kernel, self.support, self.weights, self.biases, np.require(rows, np.float64, ["C", "W"]))

    def tally(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row and class, the pairs won and the sum of their decision values."""
        decisions, (signs, seconds) = self.decisions(rows), _ballot(self.classes)
        return (decisions > 0) @ signs + seconds, decisions @ signs

    def classify(self, rows: np.ndarray) -> np.ndarray:
        """The class that wins most pairs; the first of them on a tie, as in libsvm."""
        return self.tally(rows)[0].argmax(axis=1)


@lru_cache(maxsize=8)
def _ballot(classes: int) -> tuple[np.ndarray, np.ndarray]:
    """(pairs, classes): 1 for a pair's first class and -1 for its second; and how often each class is second."""
    first, second = np.eye(classes)[np.array(list(combinations(range(classes), 2)), int).reshape(-1, 2).T]
    return first - second, second.sum(axis=0)


@compiled
def _decide(
    kind: int,
    gamma: float,
    degree: int,
    coef0: float,
    support: np.ndarray,
    weights: np.ndarray,
    biases: np.ndarray,
    rows: np.ndarray,
) -> np.ndarray:
    kernel, out = Kernel(kind, gamma, degree, coef0), np.empty((len(rows), len(biases)))
    pairwise, values = np.empty(_BLOCK), np.empty(_BLOCK)
    for row in range(len(rows)):
        for function in range(len(biases)):
            out[row, function] = biases[function]
    for first in range(0, support.shape[1], _BLOCK):
        count = min(_BLOCK, support.shape[1] - first)
        _add_block(kernel, support, weights, first, rows, pairwise[:count], values[:count], out)
    return out


@compiled_loop
def _add_block(
    kernel: Kernel,
    support: np.ndarray,
    weights: np.ndarray,
    first: int,
    rows: np.ndarray,
    pairwise: np.ndarray,
    values: np.ndarray,
    out: np.ndarray,
) -> None:
    for row in range(len(rows)):
        measure(kernel.kind, rows[row], support, first, pairwise)
        apply_kernel(kernel, pairwise, values)
        for function in range(len(weights)):
            out[row, function] += dot(values, weights[function, first:])
