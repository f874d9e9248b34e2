"""scikit-learn style estimators as plain records."""

import numbers
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import polars as pl

from cutwise.errors import CutwiseError
from cutwise.learn.scaling import Scaling, ScalingMethod
from cutwise.learn.svm.classifier import Range
from cutwise.learn.svm.classifier import SVMClassifier as SVMClassifier
from cutwise.learn.svm.machine import Machine
from cutwise.search.named import SEARCHES


@dataclass(frozen=True)
class _Parameters:
    kernel: str
    C: Range
    gamma: Range | None
    degree: int
    coef0: float
    scaling: ScalingMethod
    cv: int
    random_state: int | None


@dataclass(frozen=True)
class StoredClassifier:
    parameters: _Parameters
    search: str
    search_settings: dict[str, Any] | None  # None if it was given by name
    classes: list[bool] | list[int] | list[float] | list[str]
    feature_names: list[str] | None
    scaling: Scaling
    machine: Machine
    C: float
    best_score: float
    history: dict[str, np.ndarray]

    def __post_init__(self) -> None:
        shapes = {self.scaling.offset.shape, self.scaling.spread.shape}
        if len(self.classes) != self.machine.classes or shapes != {self.machine.support.shape[:1]}:
            raise ValueError("the classifier's parts do not fit together")
        if self.search not in SEARCHES or len({column.shape for column in self.history.values()}) != 1:
            raise ValueError("its search is unknown")


def store_classifier(model: SVMClassifier) -> StoredClassifier:
    """Folds and random states belong to one set of rows, so only plain numbers are kept of them."""
    search: Any = model.search
    name = search if isinstance(search, str) else {kind: name for name, kind in SEARCHES.items()}.get(type(search))
    if name is None:
        raise CutwiseError(f"A model file cannot hold a {type(search).__name__}. Call set_params(search='de') first.")
    cv = model.cv if isinstance(model.cv, numbers.Integral) else 4
    seed = model.random_state if isinstance(model.random_state, numbers.Integral) else None
    return StoredClassifier(
        _Parameters(
            model.kernel,
            model.C,
            model.gamma,
            model.degree,
            model.coef0,
            model.scaling,
            int(cv),
            seed and int(seed),
        ),
        name,
        None if isinstance(search, str) else asdict(search),
        model.classes_.tolist(),
        model.feature_names_in_.tolist() if hasattr(model, "feature_names_in_") else None,
        model.scaling_,
        model.machine_,
        model.C_,
        model.best_score_,
        {column.name: column.to_numpy() for column in model.history_},
    )


def restore_classifier(stored: StoredClassifier) -> SVMClassifier:
    search = stored.search if stored.search_settings is None else SEARCHES[stored.search](**stored.search_settings)
    model = SVMClassifier(search, **asdict(stored.parameters))
    model.classes_, model.n_features_in_ = np.array(stored.classes), len(stored.machine.support)
    if stored.feature_names is not None:
        model.feature_names_in_ = np.array(stored.feature_names, dtype=object)
    model.scaling_, model.machine_, model.history_ = (
        stored.scaling,
        stored.machine,
        pl.DataFrame(stored.history),
    )
    model.C_, model.gamma_, model.best_score_ = stored.C, stored.machine.kernel.gamma, stored.best_score
    return model
