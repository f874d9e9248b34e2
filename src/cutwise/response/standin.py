"""A fitted model as plain expressions, for the workbook and the profiler, and how closely they follow the model.

The predictions are always the model's own. So are the intervals, except those of a Gaussian process with many
settings: its variance is projected on the fewest inducing points that keep the interval close enough.

References
----------
Williams and Seeger (2001), Using the Nystroem method to speed up kernel machines.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cutwise.learn.gp import Posterior, PosteriorStack
from cutwise.learn.gp_chain import CONSTANT_VARIANCE, LINEAR, QUADRATIC, RBF, SHARED, SQUARES, kernel
from cutwise.learn.gp_sampling import SampledGaussianProcess, normal_quantiles
from cutwise.learn.least_squares import PredictionInterval
from cutwise.learn.network import Network
from cutwise.learn.scaling import LARGEST_LOG, BoxCox, Scaling
from cutwise.learn.validation import COVERAGE
from cutwise.response import expressions as e
from cutwise.response.equations import ONE, Equation
from cutwise.response.expressions import Expression
from cutwise.response.fitted import FittedResponse
from cutwise.response.methods import CalibratedRegressor, Surface
from cutwise.response.trials import NUMERIC, Trials
from cutwise.runtime.parallel import single_threaded_blas

LARGEST_ERROR = 0.02  # that is aimed at, as a share of the output's standard deviation in the trials
_FEW_NUMBERS = 60_000  # in the matrices of one output's variance; so many are always allowed
_TEST_SETTINGS = 256
_ROUNDING = 1e-11  # of a covariance, relative to the largest

Ends = tuple[Expression, Expression, Expression]  # a prediction, and the low and the high end of its interval


class OutputStandIn(NamedTuple):
    """The errors are the largest differences from the model, as shares of the output's standard deviation."""

    ends: Ends
    prediction_error: float
    interval_error: float


@dataclass(frozen=True)
class StandIn:
    outputs: dict[str, OutputStandIn]  # by header
    warnings: dict[str, Expression]  # by the code that `predict` gives; each is above 0 where it applies
    level: float

    @property
    def errors(self) -> dict[str, dict[str, float]]:
        return {
            header: {"prediction_error": output.prediction_error, "interval_error": output.interval_error}
            for header, output in self.outputs.items()
        }

    @property
    def results(self) -> list[Expression]:
        return [*(end for output in self.outputs.values() for end in output.ends), *self.warnings.values()]


@single_threaded_blas()
def make_stand_in(
    fitted: FittedResponse, outputs: Sequence[int], level: float = COVERAGE, *, most_numbers: int = 4_200_000
) -> StandIn:
    """`most_numbers` limits the matrices of all variances together.

    The errors are measured at other settings than those on which the number of inducing points was chosen.
    """
    trials, most = fitted.trials, max(most_numbers // max(len(outputs), 1), _FEW_NUMBERS)
    inputs, found = [e.input_value(k) for k in range(len(trials.factors))], {}
    for output in outputs:
        surface, header = fitted.surfaces[output], trials.outputs[output]
        deviation = max(float(np.nanstd(trials.values[:, output], ddof=1)), 1e-6 * abs(surface.output_scale))
        sizes = _inducing_counts(surface, most)
        for size in sizes:
            ends = _of_surface(surface, inputs, header, level, size)
            if size == sizes[-1] or max(_errors(ends, surface, trials, level, 0)) < LARGEST_ERROR / 2 * deviation:
                break
        found[header] = OutputStandIn(ends, *(error / deviation for error in _errors(ends, surface, trials, level, 1)))
    return StandIn(found, fitted.warning_expressions(inputs), level)


def _inducing_counts(surface: Surface, most: int) -> list[int]:
    if not isinstance(process := surface.predictor, SampledGaussianProcess):
        return [0]
    few, many = (min(int(np.sqrt(limit / len(process.draws))), len(process.settings)) for limit in (_FEW_NUMBERS, most))
    return sorted({min(int(few * 1.45**k), many) for k in range(7)})


def _errors(ends: Ends, surface: Surface, trials: Trials, level: float, seed: int) -> tuple[float, float]:
    """The largest error of the prediction and of the interval, at trials and all over the tried ranges."""
    random, tried = np.random.default_rng(seed), trials.settings
    settings = tried[random.integers(len(tried), size=_TEST_SETTINGS)]
    is_drawn = np.outer(np.arange(_TEST_SETTINGS) % 4 > 0, [not factor.categories for factor in trials.factors])
    settings = np.where(is_drawn, random.uniform(tried.min(axis=0), tried.max(axis=0), settings.shape), settings)
    errors = np.abs(e.evaluate(ends, settings) - surface(settings, with_interval=True, level=level))
    return float(errors[0].max()), float(errors[1:].max())


def _of_surface(surface: Surface, inputs: Sequence[Expression], name: str, level: float, inducing: int) -> Ends:
    encoding, predictor = surface.encoding, surface.predictor
    columns = [
        inputs[k] / scale if category == NUMERIC else e.equals(inputs[k], category)
        for k, category, scale in zip(encoding.factor_of, encoding.categories, encoding.scales, strict=True)
    ]
    if isinstance(predictor, Equation):
        ends = _of_equation(predictor, columns, name, level)
    elif isinstance(predictor, CalibratedRegressor):
        ends = _of_regressor(predictor, e.side_by_side(f"{name}: scaled inputs", columns), name, level)
    else:
        assert isinstance(predictor, SampledGaussianProcess)
        ends = _of_process(predictor, columns, name, level, inducing)
    middle, low, high = (
        (end if surface.floor is None else e.apply("max", end, surface.floor)) * surface.output_scale for end in ends
    )
    middle, low, high = (e.step(f"{name}: result", end) for end in (middle, low, high))
    low, high = (e.apply(side, middle, e.apply(side, low, high)) for side in ("min", "max"))
    return middle, low, high


def _with_logs(columns: Sequence[Expression], floors: np.ndarray, name: str) -> Expression:
    pairs = zip(columns, floors, strict=True)
    logs = [e.apply("ln", e.apply("max", column, floor)) if floor > 0 else column for column, floor in pairs]
    return e.side_by_side(f"{name}: scaled inputs, or their logarithms", logs)


def _exp(values: Expression) -> Expression:
    return e.apply("exp", e.apply("max", e.apply("min", values, LARGEST_LOG), -LARGEST_LOG))


def _scaled(values: Expression, scaling: Scaling, name: str) -> Expression:
    return e.step(f"{name}: standardised", (values - scaling.offset) / scaling.scale)


def _of_equation(equation: Equation, columns: Sequence[Expression], name: str, level: float) -> Ends:
    if len(equation.coefficients):
        values = _with_logs(columns, equation.terms.log_floors, name)
        pairs = equation.terms.pairs.tolist()
        products = [e.item(values, a) if b == ONE else e.item(values, a) * e.item(values, b) for a, b in pairs]
        terms = e.side_by_side(f"{name}: terms", products)
        centre = e.product(equation.coefficients, terms) + equation.intercept
        middle, low, high = _around(centre, terms, equation.interval, name, level)
    else:
        middle, low, high = map(
            e.constant, equation.interval.around(np.array([equation.intercept]), np.empty((1, 0)), level)
        )
    return (_exp(middle), _exp(low), _exp(high)) if equation.is_power else (middle, low, high)


def _of_regressor(predictor: CalibratedRegressor, columns: Expression, name: str, level: float) -> Ends:
    regressor = predictor.regressor
    scaled = _scaled(columns, regressor.input_scaling, name)
    if isinstance(regressor, Network):
        units, bias = regressor.weights[:-1].reshape(-1, columns.shape[1] + 2), regressor.weights[-1]
        hidden = e.constant(1) / (_exp(e.product(-units[:, 1:-1], scaled) - units[:, 0]) + 1)
        weights = units[:, -1]
    else:
        machine = regressor.machine
        hidden = _exp(e.squared_distances(scaled, machine.support_vectors.T) * -machine.kernel.gamma)
        weights, bias = machine.dual_coefficients[0], machine.biases[0]
    total = e.product(weights, e.step(f"{name}: hidden units", hidden)) if len(weights) else e.constant(0)
    centre = (total + bias) * regressor.target_scaling.scale + regressor.target_scaling.offset
    return _around(centre, columns, predictor.interval, name, level)


def _around(centre: Expression, terms: Expression, interval: PredictionInterval, name: str, level: float) -> Ends:
    parts = e.step(f"{name}: leverage", e.product(interval.directions.T, _scaled(terms, interval.scaling, name)))
    half_width = e.apply("sqrt", e.row_total("squares", parts) + interval.base_square) * interval.widening(level)
    centre, half_width = e.step(f"{name}: centre", centre), e.step(f"{name}: half of the interval", half_width)
    return centre, centre - half_width, centre + half_width


def _of_process(
    process: SampledGaussianProcess, columns: Sequence[Expression], name: str, level: float, inducing: int
) -> Ends:
    """This follows `SampledGaussianProcess.predict`, with a row for each draw."""
    inputs, target, posterior = process.conditioned()
    draws, count = process.draws, len(columns)
    _, slopes, rates = np.split(draws[:, SHARED : SHARED + 3 * count], 3, axis=1)
    points, weights, whitening = _reduced(posterior, len(draws), inducing)

    logs, is_positive, powers = _with_logs(columns, inputs.floors, name), inputs.floors > 0, inputs.powers[:, 0]
    transformed = (_exp(logs * (powers * is_positive)) - 1) / powers + logs * ~is_positive
    z = _scaled(transformed, Scaling(inputs.scaling.offset[:, 0], inputs.scaling.scale[:, 0]), name)
    squares = e.step(f"{name}: squares", z * z)
    variances = [e.constant(draws[:, [place]]) for place in (LINEAR, QUADRATIC, RBF)]
    linear, centred = points[..., :count], points[..., count:] * (slopes * draws[:, [SQUARES]])[:, None]

    dots = e.step(f"{name}: products with the trials", e.product(linear * slopes[:, None], z))
    norms = e.step(f"{name}: half the squared norm", e.product(rates[:, None] / 2, squares))
    closeness = e.product(linear * rates[:, None], z) - norms - (linear**2 * rates[:, None]).sum(axis=2) / 2
    less_one = e.step(f"{name}: squares less 1", squares - 1)
    covariance = kernel(e.constant(CONSTANT_VARIANCE), dots, _exp(closeness), e.product(centred, less_one), *variances)
    covariance = e.step(f"{name}: covariance with the trials", covariance)
    own_dot = e.step(f"{name}: product with itself", e.product(slopes[:, None], squares))
    own_squares = e.product(
        (slopes * draws[:, [SQUARES]])[:, None], e.step(f"{name}: squared again", less_one * less_one)
    )
    prior = kernel(e.constant(CONSTANT_VARIANCE), own_dot, 1.0, own_squares, *variances)

    means = e.step(f"{name}: mean of each draw", e.product(weights[:, None], covariance))
    explained = e.row_total("squares", e.step(f"{name}: whitened covariance", e.product(whitening, covariance)))
    noise, scale = process.noise_and_scale()
    deviations = e.step(
        f"{name}: deviation of each draw", e.apply("sqrt", (e.apply("max", prior - explained, 0) + noise) * scale)
    )
    predictions = e.step(f"{name}: prediction of each draw", _inverse(target, means))
    outcomes = _inverse(target, means + deviations * normal_quantiles(len(draws), level)[:, 0])
    outcomes, quarter = e.step(f"{name}: possible measurements", outcomes), len(draws) // 4
    middle = e.step(
        f"{name}: middle half of the predictions", e.ranked(predictions, range(quarter, len(draws) - quarter))
    )
    size = outcomes.shape[0] * outcomes.shape[1]
    tail = int(size * (1 - level) / 2)
    return (
        e.row_total("sum", middle) / middle.shape[1],
        e.ranked(outcomes, [tail]),
        e.ranked(outcomes, [size - 1 - tail]),
    )


def _inverse(transform: BoxCox, values: Expression) -> Expression:
    values, powers = values * transform.scaling.scale[:, 0] + transform.scaling.offset[:, 0], transform.powers[:, 0]
    if transform.floors[0] < 0:
        return values
    own = e.constant(powers)
    return _exp(e.apply("ln", e.apply("max", values * own + 1, 1e-12)) / own)


def _reduced(
    posterior: Posterior | PosteriorStack, draws: int, inducing: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each draw: its training points, their weights, and a matrix on the covariances with the first `inducing`.

    The squared norm of that product is the variance that the trials explain. Zeros pad a draw with fewer points.
    """
    parts = []
    if isinstance(posterior, PosteriorStack):
        for one in posterior.posteriors:
            points, covariance = one.prior.inputs, one.prior.covariance(one.prior.inputs)
            parts.append((points, one.weights[:, 0], covariance, one.whitening, one.inducing_factor))
    elif inducing == posterior.weights.shape[1]:
        return posterior.prior.inputs, posterior.weights[..., 0], np.tril(posterior.whitening.mT)
    else:
        points, covariances = posterior.prior.inputs, posterior.prior.covariance(posterior.prior.inputs)
        parts = list(
            zip(points, posterior.weights[..., 0], covariances, posterior.whitening, [None] * draws, strict=True)
        )
    size = max(len(part[0]) for part in parts)
    all_points, all_weights = np.zeros((draws, size, points.shape[-1])), np.zeros((draws, size))
    matrices = np.zeros((draws, min(inducing, size), min(inducing, size)))
    for k, (points, weights, covariance, whitening, uncertainty) in enumerate(parts):
        pivots, factor = _pivoted_cholesky(covariance, inducing)
        order, whitened = np.r_[pivots, np.setdiff1d(np.arange(len(points)), pivots)], factor.T @ whitening
        explained = whitened @ whitened.T
        if uncertainty is not None:
            explained -= (factor.T @ uncertainty) @ (factor.T @ uncertainty).T
        values, axes = np.linalg.eigh(explained)
        matrix = np.linalg.solve(factor[pivots].T, axes * np.sqrt(np.maximum(values, 0))).T
        triangle = np.linalg.qr(matrix[:, ::-1]).R[::-1, ::-1]  # the same norms from half of the numbers
        all_points[k, : len(order)], all_weights[k, : len(order)] = points[order], weights[order]
        matrices[k, : len(pivots), : len(pivots)] = triangle
    return all_points, all_weights, matrices


def _pivoted_cholesky(covariance: np.ndarray, most: int) -> tuple[list[int], np.ndarray]:
    """At most `most` rows that explain the others best, and F such that F F' is nearly the covariance."""
    left, factor, pivots = covariance.diagonal().copy(), np.zeros((len(covariance), most)), list[int]()
    while len(pivots) < most and left.max() > _ROUNDING * covariance.diagonal().max():
        pivot = int(left.argmax())
        factor[:, len(pivots)] = (covariance[pivot] - factor @ factor[pivot]) / np.sqrt(left[pivot])
        left -= factor[:, len(pivots)] ** 2
        pivots.append(pivot)
    return pivots, factor[:, : len(pivots)]
