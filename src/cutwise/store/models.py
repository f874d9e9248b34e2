"""Saving and loading each kind of model."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import pydantic

from cutwise.errors import CutwiseError
from cutwise.io.output import write_files
from cutwise.io.paths import PathLike
from cutwise.store.archive import damaged, pack, unpack
from cutwise.wear.classifier.fitted import FittedClassifier
from cutwise.wear.flank.fitted import FittedWear
from cutwise.wear.model import WearModel

Record = TypeVar("Record")

_WEAR, _STATES, _SVM = "wear model", "wear classifier", "svm classifier"


@dataclass(frozen=True)
class _StoredWear:
    settings: WearModel
    fitted: FittedWear


@dataclass(frozen=True)
class _StoredStates:
    settings: WearModel
    fitted: FittedClassifier


def save(model: Any, path: PathLike) -> None:
    """Write a fitted WearModel or SVMClassifier as one `.cutwise` file, whole or not at all."""
    write_files({Path(path): model_bytes(model)})


def model_bytes(model: Any) -> bytes:
    if isinstance(model, WearModel) and hasattr(model, "fitted_"):
        settings, fitted = replace(model, n_jobs=-1), model.fitted_
        return pack(_WEAR if isinstance(fitted, FittedWear) else _STATES, {"settings": settings, "fitted": fitted})
    from cutwise.store import estimators  # imports scikit-learn

    if isinstance(model, estimators.SVMClassifier) and hasattr(model, "machine_"):
        return pack(_SVM, estimators.store_classifier(model))
    raise CutwiseError(f"This {type(model).__name__} cannot be saved. Give a fitted WearModel or SVMClassifier.")


def load(path: PathLike) -> Any:
    """Read a model that `save` or `cutwise wear fit` wrote."""
    kind, content = unpack(Path(path))
    if kind in (_WEAR, _STATES):
        stored: Any = _checked(_StoredWear if kind == _WEAR else _StoredStates, content, Path(path))
        stored.settings.fitted_ = stored.fitted
        return stored.settings
    if kind == _SVM:
        from cutwise.store import estimators

        return estimators.restore_classifier(_checked(estimators.StoredClassifier, content, Path(path)))
    raise CutwiseError(f"{path}: this cutwise does not know models of the kind '{kind[:40]}'. Upgrade cutwise.")


def load_wear_model(path: PathLike) -> WearModel:
    model = load(path)
    if not isinstance(model, WearModel):
        raise CutwiseError(f"{path}: this is not a wear model. Make one with `cutwise wear fit`.")
    return model


def _checked(record: type[Record], content: Any, path: Path) -> Record:
    # Inside a list, plain dataclasses take this configuration.
    adapter: Any = pydantic.TypeAdapter(list[record], config={"arbitrary_types_allowed": True})  # type: ignore[valid-type]
    try:
        return adapter.validate_python([content])[0]
    except pydantic.ValidationError as failure:
        first = failure.errors()[0]
        raise damaged(path, f"{'.'.join(map(str, first['loc'][1:]))}: {first['msg']}") from None
    except TypeError as failure:
        raise damaged(path, str(failure)) from None
