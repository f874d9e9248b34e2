"""The trained classifier, and training it on a study."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from cutwise.runtime import progress
from cutwise.wear.classifier.figures import Validation
from cutwise.wear.classifier.judge import Judge
from cutwise.wear.measured import MeasuredCuts, Origin
from cutwise.wear.ready_features import ReadyFeatures
from cutwise.wear.sensors import Sensors


@dataclass(frozen=True)
class FittedClassifier:
    """All that prediction needs, and how well it did."""

    origin: Origin
    inputs: Sensors | ReadyFeatures
    training_rows: int
    states: tuple[str, ...]
    edges: tuple[float, ...]  # mm; empty when the study named the states
    cuts_per_state: tuple[int, ...]
    C: float
    gamma: float
    judge: Judge
    validation: Validation

    def __post_init__(self) -> None:
        if (len(self.states), len(self.inputs.feature_names)) != (self.judge.states, len(self.judge.fill)):
            raise ValueError("the classifier does not fit its states and inputs")


def fit_classifier(
    measured: MeasuredCuts, *, windows_per_cut: int | None, seed: int, jobs: int | None
) -> tuple[FittedClassifier, pl.DataFrame]:
    """Also the history of the final search."""
    # These import scikit-learn, which prediction does without.
    from cutwise.learn.svm.classifier import SVMClassifier
    from cutwise.wear.classifier.paper_method import Training, paper_classifier, train
    from cutwise.wear.classifier.validate import validate

    classifier, labels = paper_classifier(seed=seed, jobs=jobs), measured.labels

    def train_on(cuts: np.ndarray, own: SVMClassifier) -> Training:
        return train(own, measured, *measured.training_rows(cuts, windows_per_cut), by_tool=True)

    validation = validate(measured, lambda cuts: train_on(cuts, paper_classifier(seed=seed, jobs=jobs)).judge)
    advance = progress.stage("Training on every tool", 1)
    final = train_on(np.arange(len(measured.evidence)), classifier)
    advance()
    fitted = FittedClassifier(
        origin=measured.origin,
        inputs=measured.inputs,
        training_rows=final.rows,
        states=labels.names,
        edges=labels.edges,
        cuts_per_state=tuple(np.bincount(labels.states, minlength=len(labels.names)).tolist()),
        C=classifier.C_,
        gamma=classifier.gamma_,
        judge=final.judge,
        validation=validation,
    )
    return fitted, final.history
