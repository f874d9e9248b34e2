"""The response methods: what a method provides, the table of all methods, and fitting one output with any of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from cutwise.errors import CutwiseError, listing
from cutwise.learn.gp_sampling import (
    DEFAULT_HYPERPRIORS,
    KRIGING_HYPERPRIORS,
    MOST_CENSORED_SETTINGS,
    Hyperpriors,
    sample_gaussian_process,
)
from cutwise.learn.least_squares import DesignMatrix, PredictionInterval
from cutwise.learn.network import Network, train_network
from cutwise.learn.scaling import LOG_FLOOR
from cutwise.learn.svm.tuning import SupportVectorRegression, TuningOptions, fit_svr
from cutwise.learn.validation import COVERAGE, group_folds, shuffled_groups
from cutwise.response.equations import EquationMethod
from cutwise.response.trials import Encoding, Factor, Trials, dimensionless, fit_encoding, scale_of

FEWEST_SETTINGS = 5
_FEWEST_EXACT = 3
_MOST_SEARCHED_SETTINGS = 3000
_CALIBRATION_FOLDS = 4


class Observations(NamedTuple):
    """The rows that a method fits, without units."""

    columns: np.ndarray  # (rows, columns)
    targets: np.ndarray
    censoring: np.ndarray  # 1 where the true target is above the given one, -1 where it is below, and otherwise 0
    block_effects: int  # how many were estimated from these targets, and removed from them


class Predictor(Protocol):
    """What a method returns from `fit`."""

    def predict(self, columns: np.ndarray, *, with_interval: bool, level: float = COVERAGE) -> np.ndarray:
        """The predictions, of shape (1, rows). With the interval, its low and high ends follow: (3, rows)."""


class Method(Protocol):
    """A way to model one output. Units, categories, validation, reports and optimisation are handled for it."""

    description: str  # for reports, such as "a straight line"
    searches: tuple[str, ...] = ()  # the names that `search` may take, with the default first
    is_equation: bool = False  # whether `fit` returns an `Equation`, which can be printed
    takes_censored: bool = False  # whether `fit` reads the censoring

    def unmet_need(self, trials: Trials, output: int) -> str | None:
        """An error message if this method cannot fit and cross-validate this output, and otherwise None."""
        return None

    def fit(self, encoding: Encoding, observed: Observations, options: "FitOptions") -> Predictor:
        """Fit the targets as a function of the columns."""


@dataclass
class _GaussianProcessMethod(Method):
    description: str
    hyperpriors: Hyperpriors | None = None  # None takes them from the `FitOptions`
    takes_censored: bool = True

    def unmet_need(self, trials: Trials, output: int) -> str | None:
        if not trials.censoring[:, output].any() or len(trials.distinct_settings(output)) <= MOST_CENSORED_SETTINGS:
            return None
        return (
            f"{trials.describe(output)}. With results like >30, a Gaussian process takes at most "
            f"{MOST_CENSORED_SETTINGS:,} settings. Keep fewer rows, or use the method 'power' or 'quadratic'."
        )

    def fit(self, encoding: Encoding, observed: Observations, options: "FitOptions") -> Predictor:
        (columns, targets, censoring, _), priors = observed, self.hyperpriors or options.hyperpriors
        return sample_gaussian_process(
            columns, targets, encoding.factor_of, priors, seed=options.seed, censoring=censoring
        )


@dataclass(frozen=True)
class CalibratedRegressor:
    """An SVR or a network, with the prediction interval of a straight line, scaled to its cross-validated error."""

    regressor: SupportVectorRegression | Network
    interval: PredictionInterval

    def predict(self, columns: np.ndarray, *, with_interval: bool, level: float = COVERAGE) -> np.ndarray:
        predicted = self.regressor(columns)
        return self.interval.around(predicted, columns, level) if with_interval else predicted[None]


@dataclass
class _SearchedMethod(Method):
    """An SVR that a search tunes, or a network that it trains. Neither has an error estimate of its own."""

    description: str
    searches: tuple[str, ...]
    is_network: bool = False

    def unmet_need(self, trials: Trials, output: int) -> str | None:
        if len(trials.distinct_settings(output)) <= _MOST_SEARCHED_SETTINGS:
            return None
        return (
            f"{trials.describe(output)}, and {self.description} takes at most {_MOST_SEARCHED_SETTINGS:,} settings. "
            "Keep fewer rows, or use the method 'auto'."
        )

    def fit(self, encoding: Encoding, observed: Observations, options: "FitOptions") -> Predictor:
        columns, targets = observed.columns, observed.targets

        def train(rows: np.ndarray | slice) -> SupportVectorRegression | Network:
            if self.is_network:
                return train_network(columns[rows], targets[rows], options.search, seed=options.seed)[0]
            return fit_svr(columns[rows], targets[rows], TuningOptions(options.search, options.seed))

        groups, design = shuffled_groups(columns, options.seed), DesignMatrix(columns)
        folds = group_folds(groups, _CALIBRATION_FOLDS)
        errors = np.concatenate([train(training)(columns[testing]) - targets[testing] for training, testing in folds])
        # Held-out errors already include the average leverage, which the interval adds again.
        residual_std = float(np.sqrt(np.mean(errors**2) / (1 + design.rank / len(targets))))
        return CalibratedRegressor(train(slice(None)), design.interval(residual_std, int(groups.max()), targets))


METHODS: dict[str, Method] = {
    "auto": _GaussianProcessMethod("a Gaussian process that combines lines, quadratics, power laws and kriging"),
    "svr": _SearchedMethod("an RBF support vector regression", ("fish", "de", "pso", "ga", "grid")),
    "network": _SearchedMethod("a neural network", ("pso", "ga", "backprop", "de", "fish"), is_network=True),
    "kriging": _GaussianProcessMethod("kriging with a linear trend and noise", KRIGING_HYPERPRIORS),
    "quadratic": EquationMethod("a quadratic polynomial", is_quadratic=True),
    "power": EquationMethod("a power law", is_power=True),
    "linear": EquationMethod("a straight line"),
}


@dataclass(frozen=True)
class FitOptions:
    """The options of a fit."""

    method: str = "auto"
    search: Any = None  # a name or a configured search; None becomes the method's default
    seed: int = 0
    hyperpriors: Hyperpriors | Sequence[Hyperpriors] = DEFAULT_HYPERPRIORS  # for the method 'auto'

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise CutwiseError(f"Unknown method '{self.method}'. Use one of: {listing(METHODS, len(METHODS))}.")
        names = METHODS[self.method].searches
        if self.search is None:
            object.__setattr__(self, "search", next(iter(names), None))
        elif not names:
            others = listing(name for name, method in METHODS.items() if method.searches)
            raise CutwiseError(f"The method '{self.method}' has no search. Omit the search, or use one of: {others}.")
        elif isinstance(self.search, str) and self.search not in names:
            raise CutwiseError(f"The search for '{self.method}' cannot be '{self.search}'. Use: {listing(names)}.")


@dataclass(frozen=True)
class Surface:
    """One output as a function of the settings, in the units of the table."""

    encoding: Encoding
    output_scale: float  # the output is the predictor's dimensionless result times this
    floor: float | None  # the lowest dimensionless result, so that an output with one sign in all trials keeps it
    predictor: Predictor

    def __call__(self, settings: np.ndarray, *, with_interval: bool = False, level: float = COVERAGE) -> np.ndarray:
        """The predictions, of shape (1, settings). With the interval, its low and high ends follow: (3, settings)."""
        results = self.predictor.predict(self.encoding(settings), with_interval=with_interval, level=level)
        results = (results if self.floor is None else np.maximum(results, self.floor)) * self.output_scale
        return np.array([results[0], results.min(axis=0), results.max(axis=0)]) if with_interval else results


def fit_surface(
    options: FitOptions,
    factors: Sequence[Factor],
    settings: np.ndarray,
    values: np.ndarray,
    censoring: np.ndarray | None = None,
    *,
    block_effects: int = 0,
) -> Surface:
    """Fit one output's `values` (trials,) at `settings` (trials, factors). `censoring` is as in `Trials`."""
    encoding, scale, method = fit_encoding(factors, settings), float(scale_of(values)), METHODS[options.method]
    columns, targets = encoding(settings), dimensionless(values, scale)
    if not method.is_equation and (np.ptp(targets) < 1e-9 or not columns.size):
        method = METHODS["linear"]  # only least squares can fit data that does not vary
    sides = np.zeros(len(targets), np.int64) if censoring is None else censoring * int(np.sign(scale))
    order = np.lexsort([sides, targets, *columns.T])  # so that the order of the table's rows changes nothing
    floor = LOG_FLOOR * float(targets.min()) if targets.min() >= 0 else None
    observed = Observations(columns[order], targets[order], sides[order], block_effects)
    return Surface(encoding, scale, floor, method.fit(encoding, observed, options))


def unmet_need(method: str, trials: Trials, output: int) -> str | None:
    """An error message if this method cannot fit and cross-validate this output, and otherwise None."""
    # An equation says itself how many settings it needs: Taylor's is often fitted to three or four speeds.
    # A Gaussian process learns the noise from repeats, as in a 2 x 2 factorial or a comparison of three coatings.
    repeats = np.unique(trials.settings[trials.measured(output)], axis=0, return_counts=True)[1]
    has_noise = isinstance(METHODS[method], _GaussianProcessMethod) and (repeats > 1).all() and len(repeats) > 1
    if len(repeats) < (fewest := 2 if METHODS[method].is_equation or has_noise else FEWEST_SETTINGS):
        other = "" if METHODS[method].is_equation else ", or use the method 'power' or 'linear'"
        return f"{trials.describe(output)}. That is too few: a model needs {fewest} settings. Add trials{other}."
    if (censored := np.count_nonzero(trials.censoring[:, output])) and not METHODS[method].takes_censored:
        others = listing((name for name, other in METHODS.items() if other.takes_censored), len(METHODS))
        return (
            f"{trials.source}, column '{trials.outputs[output]}': the method '{method}' cannot use results with "
            f"> or <, such as that of a stopped test. Use one of: {others}."
        )
    if censored and (exact := len(trials.measured(output)) - censored) < _FEWEST_EXACT:
        return (
            f"{trials.describe(output)}, but a model needs {_FEWEST_EXACT} results without > or <, and it has "
            f"{exact}. Add trials that run to their end."
        )
    return METHODS[method].unmet_need(trials, output)


def check_needs(method: str, trials: Trials) -> None:
    """Raise `CutwiseError`, before any fitting, if this method cannot be used for every output."""
    for output in range(len(trials.outputs)):
        if message := unmet_need(method, trials, output):
            raise CutwiseError(message)
