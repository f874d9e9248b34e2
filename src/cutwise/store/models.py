"""Saving and loading each kind of model."""

import numbers
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cutwise.errors import CutwiseError, listing
from cutwise.io.output import write_files
from cutwise.io.paths import PathLike
from cutwise.signals.further_features import FeatureFunction
from cutwise.store.archive import pack, unpacked
from cutwise.store.schema import from_content, plain, to_content
from cutwise.store.wear_schema import LIFE_MODEL, WEAR_CLASSIFIER, WEAR_MODEL
from cutwise.wear.classifier import FittedClassifier
from cutwise.wear.flank import FittedWear
from cutwise.wear.model import WearModel
from cutwise.wear.sensors import Sensors
from cutwise.wear.tool_life import FittedLife

_WEAR_KINDS = {FittedWear: "wear model", FittedLife: "life model", FittedClassifier: "wear classifier"}
_SVM, _NETWORK = "svm", "network"
_WEAR_SCHEMAS = dict(zip(_WEAR_KINDS.values(), (WEAR_MODEL, LIFE_MODEL, WEAR_CLASSIFIER), strict=True))


def save(model: Any, path: PathLike) -> None:
    """Write a fitted model to one `.cutwise` file. If writing fails, an existing file is left as it was.

    Parameters
    ----------
    model : WearModel, ResponseModel, SVMClassifier, SVMRegressor or NetworkRegressor
        A model that has been fitted.
    path : str or Path
        The file to write. It holds JSON and arrays of numbers, and no pickle.

    Examples
    --------
    >>> import cutwise
    >>> model = cutwise.ResponseModel("linear").fit([[1], [2], [3], [4], [5]], [2.1, 3.9, 6.0, 8.1, 9.9])
    >>> cutwise.save(model, "line.cutwise")
    """
    write_files({Path(path): model_bytes(model)})


def load(path: PathLike, *, functions: Mapping[str, FeatureFunction] | None = None) -> Any:
    """Read a model that `save` or a `fit` command wrote, with this or an earlier cutwise. No code in it is ever run.

    Parameters
    ----------
    path : str or Path
        A `.cutwise` file.
    functions : dict of str to callable, optional
        For a wear model that was fitted with features of your own: the same functions, by the same names.

    Returns
    -------
    WearModel, ResponseModel, SVMClassifier, SVMRegressor or NetworkRegressor
        The fitted model, of the class that was saved.

    Examples
    --------
    >>> import cutwise
    >>> model = cutwise.ResponseModel("linear").fit([[1], [2], [3], [4], [5]], [2.1, 3.9, 6.0, 8.1, 9.9])
    >>> cutwise.save(model, "line.cutwise")
    >>> cutwise.load("line.cutwise").predict([[3]]).round(1)
    array([6.])
    """
    with unpacked(Path(path)) as (kind, content):
        if kind in _WEAR_SCHEMAS:
            stored = from_content(_WEAR_SCHEMAS[kind], content)
            model = WearModel(**stored["settings"])
            model.fitted_ = stored["fitted"]
            _give_functions(model, functions or {}, path)
            return model
        from cutwise.response.model import restore_model  # these import scikit-learn, which a wear model does without
        from cutwise.store import estimators, response_schema

        if kind == response_schema.RESPONSE:
            stored = from_content(response_schema.RESPONSE_MODEL, content)
            return restore_model(stored.fitted, has_names=stored.has_names, is_flat=stored.is_flat)
        if kind in (_SVM, _NETWORK):
            return from_content(estimators.SVM_MODEL if kind == _SVM else estimators.NETWORK_MODEL, content).restore()
    raise CutwiseError(f"{path}: this cutwise does not know models of the kind '{kind[:40]}'. Upgrade cutwise.")


def _give_functions(model: WearModel, given: Mapping[str, FeatureFunction], path: PathLike) -> None:
    inputs = model.fitted_.inputs
    if not isinstance(inputs, Sensors) or not (names := inputs.windowing.further.function_names):
        return
    if missing := [name for name in names if not callable(given.get(name))]:
        raise CutwiseError(
            f"{path}: this model needs your own functions for the features {listing(missing)}, and a model file "
            f'holds no code. Load it in Python, as in cutwise.load(path, functions={{"{missing[0]}": my_function}}).'
        )
    model.functions = {name: given[name] for name in names}
    inputs.windowing.further.functions.update(model.functions)


def load_wear_model(path: PathLike) -> WearModel:
    model = load(path)
    if not isinstance(model, WearModel):
        raise CutwiseError(f"{path}: this is not a wear model. Make one with `cutwise wear fit`.")
    return model


def model_bytes(model: Any) -> bytes:
    """The content of the file that `save` writes."""
    if isinstance(model, WearModel) and hasattr(model, "fitted_"):
        kind = _WEAR_KINDS[type(model.fitted_)]
        return pack(kind, _WEAR_SCHEMAS[kind], {"settings": _parameters(model), "fitted": model.fitted_})
    from cutwise.response.model import ResponseModel
    from cutwise.store import estimators, response_schema

    if isinstance(model, ResponseModel) and hasattr(model, "fitted_"):
        stored = response_schema.StoredResponse(model.validated(), hasattr(model, "feature_names_in_"), model.is_flat_)
        return pack(response_schema.RESPONSE, response_schema.RESPONSE_MODEL, stored)
    if isinstance(record := estimators.record_of(model), estimators.StoredSVM):
        return pack(_SVM, estimators.SVM_MODEL, record)
    if record:
        return pack(_NETWORK, estimators.NETWORK_MODEL, record)
    raise CutwiseError(f"This {type(model).__name__} cannot be saved. Give one of cutwise's models, once it is fitted.")


def _parameters(model: WearModel) -> dict[str, Any]:
    """Those that are worth keeping: a random generator belongs to one fit, and the number of jobs to one machine."""
    given = model.get_params() | {"n_jobs": None, "functions": None}
    if not isinstance(model.random_state, numbers.Integral):
        given["random_state"] = 0
    return {name: plain(to_content(value)) for name, value in given.items() if value is not None}
