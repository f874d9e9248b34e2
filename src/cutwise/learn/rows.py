"""The rows that a fitted estimator is asked about."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted, validate_data


def new_rows(estimator: Any, X: Any, learned: str) -> np.ndarray:
    """scikit-learn's checks take several times as long as one prediction, so plainly good rows go round them."""
    names, columns = getattr(estimator, "feature_names_in_", None), getattr(X, "columns", None)
    if type(X) in (np.ndarray, list) if names is None else columns is not None and list(columns) == list(names):
        rows = X.to_numpy() if hasattr(X, "to_numpy") else np.asarray(X)
        is_plain = hasattr(estimator, learned) and rows.shape[1:] == (estimator.n_features_in_,)
        if is_plain and len(rows) and rows.dtype.kind in "fi" and np.isfinite(rows).all():
            return rows.astype(np.float64, copy=False)
    check_is_fitted(estimator, learned)
    return validate_data(estimator, X, dtype=np.float64, reset=False)
