"""The wear paper's settings, and training a classifier with them."""

from dataclasses import dataclass
from math import log10

import numpy as np
import polars as pl

from cutwise.learn.scaling import fit_scaling
from cutwise.learn.svm.classifier import SVMClassifier
from cutwise.search.evolution import DifferentialEvolution
from cutwise.signals.windows import column_medians
from cutwise.wear.classifier.judge import Judge
from cutwise.wear.measured import MeasuredCuts


def gamma_of(sigma_squared: float) -> float:
    return 1 / (2 * sigma_squared)


C_RANGE = (1e-4, 1e5)
GAMMA_RANGE = (gamma_of(10), gamma_of(1e-5))
EVOLUTION = DifferentialEvolution(
    population=20, generations=10, mutation=1.0, crossover=0.5, first=(log10(0.65), log10(gamma_of(0.08)))
)


def paper_classifier(*, seed: int, jobs: int | None) -> SVMClassifier:
    return SVMClassifier(
        EVOLUTION, C=C_RANGE, gamma=GAMMA_RANGE, scaling="minmax", cv=4, n_jobs=jobs, random_state=seed
    )


@dataclass(frozen=True)
class Training:
    judge: Judge
    rows: int
    history: pl.DataFrame  # the search's; empty if there was one state


def train(
    classifier: SVMClassifier,
    measured: MeasuredCuts,
    rows: np.ndarray,
    cut_of_row: np.ndarray,
    *,
    by_tool: bool,
) -> Training:
    """Learn everything from `rows` and their cuts alone.

    With `by_tool` the search's folds hold tools out, or cuts if there is only one tool. Without, they
    take the rows in the order given.
    """
    cuts = np.unique(cut_of_row)
    states, typical = measured.labels.states[cut_of_row], measured.typical[cuts]
    seen, fill = np.unique(states), np.nan_to_num(column_medians(rows))
    filled = np.where(np.isnan(rows), fill, rows)
    if len(seen) > 1:
        tools = measured.tools[cut_of_row]
        classifier.fit(filled, states, groups=(tools if np.ptp(tools) else cut_of_row) if by_tool else None)
        machine, scaling, history = classifier.machine_, classifier.scaling_, classifier.history_
    else:
        machine, scaling, history = None, fit_scaling(filled, None), pl.DataFrame()

    known = np.concatenate([filled, typical])
    judge = Judge(
        machine=machine,
        scaling=scaling,
        seen=tuple(seen.tolist()),
        states=len(measured.labels.names),
        fill=fill,
        # One empty cell in training must not excuse a failed sensor for ever.
        may_be_missing=np.isnan(typical).mean(axis=0) >= 0.05,
        lowest=np.fmin.reduce(known, axis=0),
        highest=np.fmax.reduce(known, axis=0),
        health=measured.inputs.health(typical, measured.pinned[cuts], measured.tools[cuts]),
    )
    return Training(judge, len(rows), history)
