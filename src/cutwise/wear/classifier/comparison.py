"""The wear paper's comparison of ways to choose C and sigma, on any study."""

import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cutwise.learn.splits import classification_folds
from cutwise.learn.validation import Fold, held_out_groups, held_out_predictions
from cutwise.search.grid import GridSearch
from cutwise.wear.classifier.comparison_figures import Comparison, MethodResult
from cutwise.wear.classifier.paper_method import EVOLUTION, gamma_of, paper_classifier, train
from cutwise.wear.evidence import evenly
from cutwise.wear.measured import PAPER_ROWS, MeasuredCuts

EMPIRICAL, EVOLVED = "empirical rule", "differential evolution"
_SEARCHES = {
    EMPIRICAL: EVOLUTION,
    **{f"grid {side} x {side}": GridSearch(points=side) for side in (20, 25, 28, 30)},
    EVOLVED: EVOLUTION,
}
# The paper's text gives only the range over its four grids.
_PUBLISHED = {EMPIRICAL: ((0.485,), ()), EVOLVED: ((0.9992,), (87.0,))}
_PUBLISHED_GRIDS = ((0.9658, 0.9783), (446.0, 1128.0))


def compare_methods(measured: MeasuredCuts, *, seed: int, jobs: int | None) -> Comparison:
    """Each method tunes afresh in every fold, on 400 samples spread over the study, and is scored per sample."""
    rows, cuts = measured.training_rows(np.arange(len(measured.evidence)), None)
    chosen = np.random.default_rng(seed).permutation(evenly(PAPER_ROWS, len(rows)))
    rows, cuts = rows[chosen], cuts[chosen]
    states, tools = measured.labels.states[cuts], measured.tools[cuts]

    def accuracy(method: str, folds: Sequence[Fold], *, by_tool: bool) -> float:
        def fit_and_predict(training: np.ndarray, testing: np.ndarray) -> list[int]:
            classifier = paper_classifier(seed=seed, jobs=jobs).set_params(search=_SEARCHES[method])
            if method == EMPIRICAL:  # C = y_max * l with states numbered from 1, and sigma = 0.2 of the range
                classifier.set_params(C=float((states[training].max() + 1) * len(training)), gamma=gamma_of(0.2**2))
            judge = train(classifier, measured, rows[training], cuts[training], by_tool=by_tool).judge
            return judge.classify(rows[testing]).tolist()

        label = f"{method}, {'tools held out' if by_tool else 'random split'}"
        return float(np.mean(held_out_predictions(label, folds, fit_and_predict) == states))

    random_folds, results = classification_folds(4, rows, states, None), []
    # Load the compiled solver now, so that the first method is not charged for it.
    paper_classifier(seed=seed, jobs=1).set_params(C=1, gamma=1).fit(np.eye(2), [0, 1]).predict(np.eye(2))
    for method in _SEARCHES:
        start = time.perf_counter()
        random = accuracy(method, random_folds, by_tool=False)
        seconds = time.perf_counter() - start
        held_out = accuracy(method, held_out_groups(tools), by_tool=True) if np.ptp(tools) else None
        results.append(MethodResult(method, random, held_out, seconds, *_PUBLISHED.get(method, _PUBLISHED_GRIDS)))
    baseline, study = float(np.bincount(states).max() / len(states)), measured.study
    return Comparison(
        Path(study.source).name,
        study.is_simulated,
        len(np.unique(tools)),
        len(rows),
        baseline,
        tuple(results),
    )
