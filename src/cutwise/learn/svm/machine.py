"""A trained support vector machine, and its predictions."""

import math
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from cutwise.learn.svm.kernels import KERNELS, Kernel, apply_kernel, measure
from cutwise.runtime.compiled import compiled, dot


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
        out = np.empty((len(rows), len(self.biases)))
        _decide(
            self.kernel,
            self.support,
            self.weights,
            self.biases,
            np.require(rows, np.float64, ["C", "W"]),
            out,
        )
        return out

    def tally(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row and class, the pairs won and the sum of their decision values."""
        decisions = self.decisions(rows)
        first, second = np.eye(self.classes)[np.array(list(combinations(range(self.classes), 2))).T]
        return (decisions > 0) @ first + (decisions <= 0) @ second, decisions @ (first - second)

    def classify(self, rows: np.ndarray) -> np.ndarray:
        """The class that wins most pairs; the first of them on a tie, as in libsvm."""
        return self.tally(rows)[0].argmax(axis=1)


@compiled
def _decide(
    kernel: Kernel,
    support: np.ndarray,
    weights: np.ndarray,
    biases: np.ndarray,
    rows: np.ndarray,
    out: np.ndarray,
) -> None:
    pairwise, values = np.empty(support.shape[1]), np.empty(support.shape[1])
    for row in range(len(rows)):
        measure(kernel.kind, rows[row], support, np.int64(0), pairwise)
        apply_kernel(kernel, pairwise, values)
        for function in range(len(biases)):
            out[row, function] = biases[function] + dot(values, weights[function])
