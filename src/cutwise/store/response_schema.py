"""What the file of a response model holds. The commands save and load it here, without scikit-learn."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cutwise.errors import CutwiseError
from cutwise.learn.gp_sampling import SampledGaussianProcess
from cutwise.learn.least_squares import PredictionInterval
from cutwise.learn.svm.tuning import SupportVectorRegression
from cutwise.response.equations import Equation, EquationTerms
from cutwise.response.fitted import FittedResponse
from cutwise.response.methods import CalibratedRegressor, Surface
from cutwise.response.trials import Encoding, Factor, Trials
from cutwise.response.validation import OutputValidation, ValidationScores
from cutwise.store.archive import pack, unpacked
from cutwise.store.schema import (
    NETWORK,
    SCALING,
    SCALINGS,
    SUPPORT_VECTOR_MACHINE,
    AnyArray,
    Array,
    Number,
    finite_array,
    from_content,
    held_as,
    record,
)

RESPONSE = "response model"


@dataclass(frozen=True)
class StoredResponse:
    fitted: FittedResponse
    has_names: bool  # False if it was fitted on an array, whose columns are found by position
    is_flat: bool  # whether `predict` returns one dimension, because y had one

    def __post_init__(self) -> None:
        if not self.fitted.validation:
            raise ValueError("it holds no validation")


_TRIALS = record(
    Trials,
    source=str,
    factors=tuple[record(Factor, header=str, categories=tuple[str, ...]), ...],
    outputs=tuple[str, ...],
    rows=Array,
    settings=Array,
    values=finite_array(lambda values: values[~np.isnan(values)]),  # NaN where an output was not measured
    censoring=Array,
    block=str | None,
    blocks=Array | None,
    is_simulated=bool,
    failed_rows=tuple[int, ...],
    failed_settings=Array,
    unmeasured_rows=tuple[int, ...],
)
_INTERVAL = record(
    PredictionInterval, scaling=SCALING, directions=Array, base=held_as("base_square", Number), degrees_of_freedom=int
)
_LOG_FLOORS = finite_array(lambda floors: floors[floors != -np.inf])
_EQUATION = record(
    Equation,
    terms=record(EquationTerms, pairs=Array, lowest=held_as("log_floors", _LOG_FLOORS)),
    is_power=bool,
    intercept=Number,
    slopes=held_as("coefficients", Array),
    spread=held_as("interval", _INTERVAL),
)
_SVR = record(SupportVectorRegression, **SCALINGS, machine=SUPPORT_VECTOR_MACHINE)
_PREDICTOR = (  # one alternative for each class that a method's `fit` returns
    record(SampledGaussianProcess, settings=Array, targets=Array, setting_of=Array, draws=Array, censored_rows=Array)
    | _EQUATION
    | record(CalibratedRegressor, machine=held_as("regressor", _SVR | NETWORK), spread=held_as("interval", _INTERVAL))
)
_ENCODING = record(Encoding, owners=held_as("factor_of", Array), categories=Array, units=held_as("scales", Array))
_SURFACE = record(
    Surface,
    coding=held_as("encoding", _ENCODING),
    unit=held_as("output_scale", Number),
    floor=Number | None,
    core=held_as("predictor", _PREDICTOR),
)
_SCORES = record(
    ValidationScores,
    **dict.fromkeys(("rmse", "baseline_rmse", "coverage", "width"), float),
    **dict.fromkeys(("r2", "linear_rmse", "power_rmse"), float | None),
    **dict.fromkeys(("rows", "settings", "folds", "censored"), int),
    held_out_by=str,
    has_skill=bool,
)
_FITTED = record(
    FittedResponse,
    trials=_TRIALS,
    method=str,
    search=str | None,
    seed=int,
    surfaces=list[_SURFACE],
    validation=list[record(OutputValidation, figures=held_as("scores", _SCORES), held_out=AnyArray)],
)
RESPONSE_MODEL = record(StoredResponse, fitted=_FITTED, has_names=bool, is_flat=bool)


def response_bytes(fitted: FittedResponse) -> bytes:
    return pack(RESPONSE, RESPONSE_MODEL, StoredResponse(fitted, True, len(fitted.surfaces) == 1))


def load_response(path: Path) -> FittedResponse:
    with unpacked(path) as (kind, content):
        if kind != RESPONSE:
            raise CutwiseError(f"{path}: this is not a response model. Make one with `cutwise response fit`.")
        return from_content(RESPONSE_MODEL, content).fitted
