"""What the file of a wear model, a model of tool life or a wear classifier holds."""

from typing import Annotated, Literal, NotRequired, get_args

import numpy as np
from pydantic import Field
from typing_extensions import TypedDict

from cutwise.learn.gp import GaussianProcess, KernelTerm, Prior
from cutwise.learn.survival import LifeDistribution
from cutwise.learn.validation import SqrtInterval
from cutwise.store.schema import SCALING, SUPPORT_VECTOR_MACHINE, Array, Number, finite_array, held_as, record
from cutwise.store.sensor_schema import READING, SENSOR_CHECKS, SENSORS
from cutwise.wear.age import Clock
from cutwise.wear.classifier import ClassifierValidation, FittedClassifier, StateClassifier, ToolAccuracy
from cutwise.wear.ensemble import ProcessEnsemble
from cutwise.wear.envelope import Envelope
from cutwise.wear.error_process import ErrorProcess
from cutwise.wear.flank import FittedWear
from cutwise.wear.fresh_check import FreshCheck
from cutwise.wear.life import LifeModel
from cutwise.wear.life_share import ShareRegressor
from cutwise.wear.life_tracker import LifePredictor
from cutwise.wear.life_validation import ChangeRule, LifeValidation
from cutwise.wear.lifetime import Lifetime
from cutwise.wear.measured import StudyFacts
from cutwise.wear.own_features import SensorsWithOwnFeatures
from cutwise.wear.ready_features import InputColumn, ReadyFeatures
from cutwise.wear.regression import CalibratedEnsemble, WearRegressor
from cutwise.wear.regression_inputs import InputMap, Levels, Preprocessor
from cutwise.wear.replacement import Costs
from cutwise.wear.tool_life import FittedLife, ToolEnds
from cutwise.wear.validation import LifeErrors, Policy, ToolErrors, WearValidation
from cutwise.wear.wear_rate import WearRate

_Texts = tuple[str, ...]


class _Parameters(TypedDict, total=False):
    """The parameters of `WearModel`. One that is left out has its default."""

    method: str
    limit: Number
    edges: list[Number]
    risk: Number
    states: list[str] | str
    change_cost: Number
    failure_cost: Number
    tool: list[str] | str
    end: str
    wear: list[str] | str
    wear_unit: str
    ignore: list[str] | str
    as_feature: list[str] | str
    as_condition: list[str] | str
    reading: READING
    window: Number
    hop: Number
    whole: bool
    bands: list[list[Number] | str] | str
    orders: list[Number] | str
    spindle: Number
    windows_per_cut: int
    random_state: int


def _seen_columns(ranges: np.ndarray) -> np.ndarray:
    """A column that training never saw is all NaN."""
    return ranges[:, ~np.isnan(ranges).all(axis=0)] if ranges.ndim == 2 else ranges


# A study may show no fresh tool, no two cuts in a row and no condition, but it always shows some signal.
_MaybeUnseen = finite_array(_seen_columns)
_PartlySeen = finite_array(lambda ranges: seen if (seen := _seen_columns(ranges)).size else ranges)

_ORIGIN = record(StudyFacts, study=str, is_simulated=bool, tools=int, cuts=int, unmeasured_cuts=int)
_COLUMN = record(InputColumn, header=str, categories=_Texts, is_optional=bool)
_COLUMNS = record(
    ReadyFeatures, kind=Literal["features"], columns=tuple[_COLUMN, ...], given_alike=NotRequired[tuple[_COLUMN, ...]]
)
_SENSOR_KEYS = get_args(SENSORS)[0].__annotations__
_SIGNALS = (
    Annotated[record(SensorsWithOwnFeatures, **_SENSOR_KEYS, own=_COLUMNS) | SENSORS, Field(union_mode="left_to_right")]
    | _COLUMNS
)

_INPUTS = record(
    Preprocessor,
    **dict.fromkeys(("used", "condition_range", "varies_within_tools", "usual_fresh", "correlations"), Array),
    **dict.fromkeys(("conditions", "level_scaling", "times"), SCALING),
    levels=record(Levels, is_logged=Array, floors=Array, slopes=Array),
    weights=Array,
    longest=Number,
    horizon=Number,
)
_TERM = record(
    KernelTerm,
    shape=held_as("kind", Literal["linear", "rbf"]),
    variance=Number,
    scales=held_as("inverse_length_scales", Array),
)
_PRIOR = record(Prior, constant=Number, terms=tuple[_TERM, ...], inputs=Array)
_ESTIMATOR = record(
    ProcessEnsemble,
    views=list[record(InputMap, shares=Array, scaling=SCALING, loadings=Array)],
    processes=list[record(GaussianProcess, prior=_PRIOR, weights=Array)],
    weights=Array,
    power=Number,
    wear=SCALING,
)
_BAND = record(SqrtInterval, shift=Number, reach=held_as("half_width", Number))
_CALIBRATED = record(CalibratedEnsemble, estimator=_ESTIMATOR | None, weight=Number, rmse=Number, losses=Array)
_ENVELOPE = record(
    Envelope,
    **dict.fromkeys(("features", "levels"), _PartlySeen),
    **dict.fromkeys(("conditions", "rises", "steps"), _MaybeUnseen),
    **dict.fromkeys(("usual_step", "oldest", "oldest_equivalent", "most_wear"), Number),
    is_needed=Array,
    fresh=record(FreshCheck, **dict.fromkeys(("centre", "slopes", "weights", "half_widths", "ranges"), Array)),
    highest_start=finite_array(lambda limit: limit[limit != np.inf]),
)
_LIFE_MODEL = record(LifeModel, wear=Array, left=Array, usual=Number, exponents=Array, slowest=Array, reached=int)
_RATE = record(WearRate, **dict.fromkeys(("is_logged", "centre", "width", "exponents"), Array))
_DISTRIBUTION = record(LifeDistribution, **dict.fromkeys(("is_weibull", "shapes", "coefficients", "weights"), Array))
_LIFETIME = record(Lifetime, rate=_RATE, distribution=_DISTRIBUTION)
_REGRESSOR = record(
    WearRegressor,
    **dict.fromkeys(("limit", "mean_wear", "fresh_age"), Number),
    tools=int,
    health=held_as("checks", SENSOR_CHECKS),
    rate=_RATE,
    errors=record(ErrorProcess, variances=Array, age_scale=Number, wear_scale=Number),
    inputs=_INPUTS,
    full=held_as("with_fresh", _CALIBRATED),
    late=held_as("without_fresh", _CALIBRATED),
    clock_inputs=held_as("baseline_inputs", _INPUTS),
    clock=held_as("baseline", _CALIBRATED),
    envelope=_ENVELOPE,
    lives=held_as("life_model", _LIFE_MODEL),
    life_band=_BAND,
    early_ends=NotRequired[_LIFETIME | None],
)

_SCORES = {
    "split": Literal["tool", "none"],
    "is_beyond_luck": held_as("is_significant", bool),
    **dict.fromkeys(("accuracy", "baseline_accuracy"), Number | None),
    **dict.fromkeys(("worn_cuts", "worn_told_continue", "healthy_cuts", "healthy_told_continue"), int),
}
_TOOL_ERRORS = record(
    ToolErrors,
    tool=str,
    cuts=int,
    rmse_mm=Number,
    baseline_rmse_mm=Number,
    coverage=Number,
    life=Number | None,
    worn_told_continue=int,
)
_LIFE_ERRORS = record(
    LifeErrors, tools=int, mean_error=Number, baseline_mean_error=Number, coverage=Number, interval_width=Number
)
_POLICY = record(
    Policy, rule=str, tools_past_limit=int, life_thrown_away=Number, worst_wear_mm=Number, is_recommended=bool
)
_WEAR_VALIDATION = record(
    WearValidation,
    **_SCORES,
    **dict.fromkeys(("rmse_mm", "baseline_rmse_mm", "mean_rmse_mm", "coverage", "interval_width_mm"), Number | None),
    tools=tuple[_TOOL_ERRORS, ...],
    life=_LIFE_ERRORS | None,
    policies=tuple[_POLICY, ...],
    sensor_weight=Number | None,
)
_CLOCK = record(
    Clock,
    source=Literal["time", "recordings", "cuts"],
    unit=str | None,
    per_cut=Number,
    per_recorded_second=Number | None,
    is_numbered_by_tool=bool,
    counter=NotRequired[str | None],
)
_FITTED_WEAR = record(
    FittedWear,
    origin=_ORIGIN,
    inputs=_SIGNALS,
    conditions=_COLUMNS,
    clock=_CLOCK,
    edges=tuple[Number, Number, Number],
    gauge=held_as("regressor", _REGRESSOR),
    validation=_WEAR_VALIDATION,
    risk=Number,
)

_SHARE_REGRESSOR = record(
    ShareRegressor,
    regressor=_REGRESSOR,
    line=Array,
    **dict.fromkeys(("variance", "growth", "tools", "usual_life"), Number),
)
_LIFE_VALIDATION = record(
    LifeValidation,
    **_SCORES,
    **dict.fromkeys(("mean_error", "age_mean_error", "baseline_mean_error"), Number | None),
    **dict.fromkeys(("coverage", "interval_width", "ended_before_interval"), Number | None),
    ended_tools=Annotated[int, Field(ge=0)],
    early_share=float,
    risk=Number,
    wears_out=bool,
    has_signals=bool,
    is_list=bool,
    policies=tuple[record(ChangeRule, rule=str, tools_ended_first=int, life_thrown_away=Number), ...],
)
_FITTED_LIFE = record(
    FittedLife,
    origin=_ORIGIN,
    inputs=_SIGNALS,
    conditions=_COLUMNS,
    clock=_CLOCK,
    predictor=record(
        LifePredictor, lifetime=_LIFETIME, signals=_SHARE_REGRESSOR | None, oldest=Number, usual_step=Number
    ),
    tools=record(
        ToolEnds,
        ages=Array,
        equivalent_ages=Array,
        ends=_Texts,
        conditions=finite_array(lambda own: own[~np.isnan(own)]),
    ),
    validation=_LIFE_VALIDATION,
    risk=Number,
    costs=record(Costs, change=Number, failure=Number) | None,
)

_CLASSIFIER = record(
    StateClassifier,
    machine=SUPPORT_VECTOR_MACHINE | None,
    scaling=SCALING,
    seen=tuple[int, ...],
    states=int,
    **dict.fromkeys(("fill", "may_be_missing", "lowest", "highest"), Array),
    health=held_as("checks", SENSOR_CHECKS),
)
_CLASSIFIER_VALIDATION = record(
    ClassifierValidation,
    **_SCORES,
    commonest_state=str | None,
    tools=tuple[record(ToolAccuracy, tool=str, cuts=int, accuracy=Number, baseline_accuracy=Number), ...],
    confusion=tuple[tuple[int, ...], ...],
)
_FITTED_CLASSIFIER = record(
    FittedClassifier,
    origin=_ORIGIN,
    inputs=_SIGNALS,
    training_rows=int,
    states=_Texts,
    edges=tuple[Number, ...],
    cuts_per_state=tuple[int, ...],
    C=Number,
    gamma=Number,
    judge=held_as("classifier", _CLASSIFIER),
    validation=_CLASSIFIER_VALIDATION,
)


class WEAR_MODEL(TypedDict):
    settings: _Parameters
    fitted: _FITTED_WEAR


class LIFE_MODEL(TypedDict):
    settings: _Parameters
    fitted: _FITTED_LIFE


class WEAR_CLASSIFIER(TypedDict):
    settings: _Parameters
    fitted: _FITTED_CLASSIFIER
