"""`ResponseModel`, the scikit-learn interface to the response model.

It only converts arrays and data frames. The work is in `fitted` and `optimize`, which the commands call too.
"""

import numbers
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import check_array, check_consistent_length
from sklearn.utils.validation import check_is_fitted

from cutwise.errors import CutwiseError
from cutwise.io.columns import Texts, as_tuple
from cutwise.io.tables import as_polars
from cutwise.learn.estimators import RandomState, draw_seed
from cutwise.learn.validation import COVERAGE
from cutwise.response.defined import predict_with_defined
from cutwise.response.fitted import FittedResponse, fit_response, interval_level
from cutwise.response.methods import FitOptions
from cutwise.response.optimize import Optimum, optimize
from cutwise.response.problem import OptimizationRequest, parse_definitions
from cutwise.response.trials import LARGEST, Cells, parse_trials, stack_repeats, whole_table
from cutwise.response.validation import ValidationScores
from cutwise.runtime.display import Reported


@dataclass(repr=False, eq=False)
class ResponseModel(Reported, RegressorMixin, BaseEstimator):
    """A regression model of a table of trials, with 90 % prediction intervals.

    This is the model of `cutwise response fit`. It is made for a few dozen trials, and takes up to 100,000.

    Parameters
    ----------
    method : {"auto", "kriging", "linear", "quadratic", "power", "svr", "network"}, default "auto"
        "auto" is a Gaussian process that combines lines, quadratics, power laws and kriging. Its predictions are
        averaged over hyperparameters that are sampled by MCMC.
    search : str or search object, optional
        The search that tunes "svr" ("fish", "de", "pso", "ga" or "grid") or trains "network" ("pso", "ga",
        "backprop", "de" or "fish"). The first of each is the default. Other methods have no search.
    categorical : str or sequence of str or int, default ()
        The names or positions of the inputs whose numbers are only labels. Text columns are always categories.
    n_jobs : int or None, default -1
        The number of threads, or -1 for all cores. It does not change the results.
    random_state : int, numpy.random.RandomState or None, default 0
        The seed. An integer gives the same model as that `--seed` of the command.

    Attributes
    ----------
    validation_ : dict of str to ValidationScores
        The cross-validated scores of each output, such as `rmse`, `baseline_rmse`, `r2` and `coverage`.
    equations_ : dict of str to str or None
        The equation of each output.
    coded_equations_ : dict of str to str or None
        The same equations in coded inputs, which run from -1 to 1.
    far_off_results_ : dict of str to list of dict
        For each output, the `row` (from 1), `value` and `predicted` value of each result that may be a typing error.

    References
    ----------
    Rasmussen and Williams (2006), Gaussian Processes for Machine Learning.
    Box and Cox (1964), An analysis of transformations.

    Examples
    --------
    >>> import polars as pl
    >>> from cutwise import ResponseModel
    >>> speeds = pl.DataFrame({"vc [m/min]": [100, 125, 160, 200, 250, 320]})
    >>> lives = pl.Series("T [min]", [80.0, 40.96, 19.53125, 10.0, 5.12, 2.44140625])
    >>> ResponseModel("power").fit(speeds, lives).equations_
    {'T': 'T = 8e+07 * vc^-3'}
    """

    method: str = "auto"
    _: KW_ONLY
    search: Any = None
    categorical: Sequence[str | int] | str = ()
    n_jobs: int | None = -1
    random_state: RandomState = 0

    def fit(self, X: Any, y: Any, *, blocks: Any = None, failed: Any = None, as_repeats: bool = False) -> Self:
        """Fit a model of each output.

        Parameters
        ----------
        X : array, or pandas or polars data frame, of shape (trials, inputs)
            The settings of the trials. A header may give a unit, as in "vc [m/min]".
        y : array, series or data frame of shape (trials,) or (trials, outputs)
            The measured outputs, with NaN where an output was not measured. Text such as ">30" or "<0.1" gives a
            bound, as for a test that was stopped.
        blocks : array or series of shape (trials,), optional
            The block of each trial, such as its day or batch. The model predicts for the average block.
        failed : array or series of bool of shape (trials,), optional
            Whether each run failed, as in ``table["status"] == "failed"``. The outputs of such a run are not used.
            The model learns where runs fail, warns there, and keeps the best settings out of that region.
        as_repeats : bool, default False
            Whether the columns of y are repeated measurements of one output.

        Returns
        -------
        ResponseModel
            This model, fitted.

        Examples
        --------
        >>> from cutwise import ResponseModel
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [2.1, 3.9, 6.2, 7.8, 10.1, 11.9]
        >>> model = ResponseModel("linear").fit(X, y)
        >>> model.n_features_in_
        1
        """
        if y is None:
            raise CutwiseError("ResponseModel requires y to be passed, but the target y is None.")
        seed = self.random_state if isinstance(self.random_state, numbers.Integral) else draw_seed(self.random_state)
        options, is_flat = FitOptions(self.method, self.search, int(seed)), not _is_frame(y) and np.asarray(y).ndim == 1
        inputs = _as_table(X, "x", ensure_min_samples=2)
        if is_flat:
            name = str(getattr(y, "name", None) or "y")
            outputs = _as_table(y.to_frame() if hasattr(y, "to_frame") else np.asarray(y)[:, None], "y")
            outputs.columns = ["output" if name in inputs.columns else name]
        else:
            outputs = _as_table(y, "y")
        check_consistent_length(inputs, outputs)
        if shared := set(inputs.columns) & set(outputs.columns):
            raise CutwiseError(f"X and y both have a column '{min(shared)}'. Give each column its own name.")
        labels = [self.categorical] if isinstance(self.categorical, str) else self.categorical
        by_position: dict[str | int, str] = dict(enumerate(inputs.columns))
        labels = [by_position.get(label, str(label)) for label in labels]
        table, block = inputs.hstack(outputs), None
        if blocks is not None:
            check_consistent_length(inputs, blocks)
            block = "block" if "block" not in table.columns else "block of the trial"
            table = table.hstack([_as_series(np.asarray(blocks).ravel()).alias(block)])
        has_failed = None if failed is None else np.asarray(failed)
        if has_failed is not None and (has_failed.dtype != bool or has_failed.shape != (table.height,)):
            raise CutwiseError('failed needs True or False for each row of X, as from table["status"] == "failed".')
        trials = parse_trials(
            whole_table(table, "the data"),
            inputs=inputs.columns,
            outputs=outputs.columns,
            categorical=labels,
            block=block,
            allows_censored=True,
            has_failed=has_failed,
        )
        trials, is_flat = (stack_repeats(trials), True) if as_repeats else (trials, is_flat)
        fitted = fit_response(trials, options, jobs=self.n_jobs)
        return self._adopt(fitted, options, has_names=_has_names(X), is_flat=is_flat)

    def _adopt(self, fitted: FittedResponse, options: FitOptions, *, has_names: bool, is_flat: bool) -> Self:
        self.fitted_, self.is_flat_, self._options = fitted, is_flat, options
        self.n_features_in_ = len(fitted.trials.factors)
        self.__dict__.pop("feature_names_in_", None)
        if has_names:
            self.feature_names_in_ = np.array([factor.header for factor in fitted.trials.factors], dtype=object)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Predict each output at new settings.

        Parameters
        ----------
        X : array or data frame of shape (settings, inputs)
            The settings. If the model was fitted on a data frame, the columns of a data frame are found by name
            and converted by unit. Otherwise they must have the order and the units of the fit.

        Returns
        -------
        ndarray of shape (settings,) or (settings, outputs)
            The predictions, in the units of y. The array has one dimension if y had one.

        Examples
        --------
        >>> from cutwise import ResponseModel
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [2.1, 3.9, 6.2, 7.8, 10.1, 11.9]
        >>> model = ResponseModel("linear").fit(X, y)
        >>> model.predict([[3.5]]).round(2)
        array([7.])
        """
        return self._predict(X, with_interval=False)[0]

    def predict_interval(self, X: Any, *, level: float = COVERAGE) -> tuple[np.ndarray, np.ndarray]:
        """Give the prediction interval of one new measurement, including its noise.

        Parameters
        ----------
        X : array or data frame of shape (settings, inputs)
            The settings. If the model was fitted on a data frame, the columns of a data frame are found by name
            and converted by unit. Otherwise they must have the order and the units of the fit.
        level : float, default 0.9
            The share of new measurements that an interval should hold, from 0.5 to 0.999.

        Returns
        -------
        low, high : ndarray
            The ends of the intervals, with the shape and the units of `predict`.

        Examples
        --------
        >>> from cutwise import ResponseModel
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [2.1, 3.9, 6.2, 7.8, 10.1, 11.9]
        >>> model = ResponseModel("linear").fit(X, y)
        >>> low, high = model.predict_interval([[3.5]])
        >>> low.round(1), high.round(1)
        (array([6.6]), array([7.4]))
        """
        _, low, high = self._predict(X, with_interval=True, level=interval_level(level))
        return low, high

    def predict_table(self, X: Any, *, define: Texts = (), level: float = COVERAGE) -> pl.DataFrame:
        """Give the table of `cutwise response predict`.

        Parameters
        ----------
        X : array or data frame of shape (settings, inputs)
            The settings. If the model was fitted on a data frame, the columns of a data frame are found by name
            and converted by unit. Otherwise they must have the order and the units of the fit.
        define : str or list of str
            Named formulas, such as "cost=2+30/T". Each becomes a column, with an interval if it uses an output.
        level : float, default 0.9
            The share of new measurements that an interval should hold, from 0.5 to 0.999.

        Returns
        -------
        polars.DataFrame
            The columns of X, then `Y_predicted`, `Y_low` and `Y_high` for each output Y, then `warning`, which
            marks the settings that are outside the region of the trials, or where runs fail.

        Examples
        --------
        >>> from cutwise import ResponseModel
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [2.1, 3.9, 6.2, 7.8, 10.1, 11.9]
        >>> model = ResponseModel("linear").fit(X, y)
        >>> model.predict_table([[3.5], [9]])["warning"].to_list()
        ['', 'outside_training:x0']
        """
        fitted = self._require_fitted()
        defined, _ = parse_definitions(as_tuple(define), fitted.trials.factors, fitted.trials.outputs)
        return predict_with_defined(fitted, self._new_cells(X), defined, interval_level(level))

    def optimize(
        self,
        *,
        minimize: Texts = (),
        maximize: Texts = (),
        subject_to: Texts = (),
        define: Texts = (),
        factors: Texts = (),
        fix: Texts = (),
        tolerances: Texts = (),
        required_yield: float | None = None,
        avoid_failures: bool = True,
        cautious: bool = True,
        level: float = COVERAGE,
        seed: int = 0,
    ) -> Optimum:
        """Find the best settings, as `cutwise response optimize` does. Numbers are in the units of the trials.

        Parameters
        ----------
        minimize, maximize : str or list of str
            The goals: each is an output, an input or a formula. Two to eight goals give a Pareto set.
        subject_to : str or list of str
            Limits, such as "Fc<=1400" or "2<=Ra<=3".
        define : str or list of str
            Named formulas for use in goals and limits, such as "MRR=vc*f*ap".
        factors : str or list of str
            The range, the steps or the levels of an input, such as "vc=50:70", "f=0.1:0.35:0.01" or "z=2,3,4". The
            default is the tried range.
        fix : str or list of str
            Inputs that are held at one value, such as "ap=2".
        tolerances : str or list of str
            The standard deviations of inputs in production, such as "t=0.1" or "t=2%".
        required_yield : float, default 0.99
            With `tolerances`, the share of parts that must meet every limit.
        avoid_failures : bool, default True
            Whether to keep out of the region where runs failed.
        cautious : bool, default True
            Whether each limit must hold at the worse end of the prediction interval.
        level : float, default 0.9
            The share of new measurements that an interval should hold, from 0.5 to 0.999.
        seed : int, default 0
            The seed of the search.

        Returns
        -------
        Optimum
            Its table `best` has the settings. If no setting meets the limits, `best` is empty, and the table
            `nearest_miss` has the closest setting.

        Examples
        --------
        >>> from cutwise import ResponseModel
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [2.1, 3.9, 6.2, 7.8, 10.1, 11.9]
        >>> model = ResponseModel("linear").fit(X, y)
        >>> best = model.optimize(maximize="x0", subject_to="y<=7", cautious=False).best
        >>> round(best["x0"][0], 2)
        3.5
        """
        request = OptimizationRequest(minimize, maximize, subject_to, define, factors, fix)
        return optimize(
            self._require_fitted(),
            request,
            is_cautious=cautious,
            seed=seed,
            level=interval_level(level),
            tolerances=tolerances,
            required_yield=required_yield,
            avoids_failures=avoid_failures,
        )

    def validated(self) -> FittedResponse:
        """Cross-validate the model, unless that was done before, and return the record that a model file stores."""
        if not self._require_fitted().validation:
            self.fitted_ = self.fitted_.validated(self._options, jobs=self.n_jobs)
        return self.fitted_

    @property
    def validation_(self) -> dict[str, ValidationScores]:
        """The cross-validated scores of each output, by name. They are computed when first used."""
        return self.validated().scores

    @property
    def equations_(self) -> dict[str, str | None]:
        """Each output's equation, by name. A method without one gives the best-fitting power law, or None."""
        return self._require_fitted().equations

    @property
    def coded_equations_(self) -> dict[str, str | None]:
        """The equations of `equations_`, with each input measured from the centre of the trials."""
        return self._require_fitted().coded_equations

    @property
    def far_off_results_(self) -> dict[str, list[dict[str, float]]]:
        """For each output, the results that lie far from what the other trials predict."""
        return self.validated().far_off_results

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = tags.input_tags.string = True
        return tags

    def _require_fitted(self) -> FittedResponse:
        if not hasattr(self, "fitted_"):
            check_is_fitted(self, "fitted_")  # raises scikit-learn's own error; it is too slow to call every time
        return self.fitted_

    def _predict(self, X: Any, *, with_interval: bool, level: float = COVERAGE) -> np.ndarray:
        trials = self._require_fitted().trials
        # An array of finite floats already holds settings. Any other X is parsed as a table.
        is_plain = type(X) is np.ndarray and X.dtype == np.float64 and X.size and X.shape[1:] == (len(trials.factors),)
        if not (is_plain and not any(factor.categories for factor in trials.factors) and np.abs(X).max() <= LARGEST):
            X = trials.settings_of(self._new_cells(X))
        results = self.fitted_.predict(X, with_interval=with_interval, level=level)
        return results[..., 0] if self.is_flat_ else results

    def _new_cells(self, X: Any) -> Cells:
        table, headers = _as_table(X, "x"), [factor.header for factor in self.fitted_.trials.factors]
        if not (_has_names(X) and hasattr(self, "feature_names_in_")):
            if table.width != len(headers):
                raise CutwiseError(
                    f"X has {table.width} features, but ResponseModel is expecting {len(headers)} features as input."
                )
            table = table.rename(dict(zip(table.columns, headers, strict=True)))
        return whole_table(table, "X")


def restore_model(fitted: FittedResponse, *, has_names: bool, is_flat: bool) -> ResponseModel:
    """Wrap a validated model from a file. A configured search comes back as its name."""
    labels = tuple(factor.header for factor in fitted.trials.factors if factor.categories)
    model = ResponseModel(fitted.method, search=fitted.search, categorical=labels, random_state=fitted.seed)
    return model._adopt(fitted, FitOptions(), has_names=has_names, is_flat=is_flat)


def _is_frame(data: Any) -> bool:
    return hasattr(data, "columns")


def _has_names(data: Any) -> bool:
    return _is_frame(data) and all(isinstance(name, str) for name in data.columns)


def _as_table(data: Any, prefix: str, **checks: Any) -> pl.DataFrame:
    """A data frame or an array as a table. Columns without names are numbered after `prefix`."""
    if _is_frame(data) and all(data.shape):
        columns = as_polars(data).get_columns()
        if not isinstance(data, pl.DataFrame):  # floats, as from an array, so that both give the same category labels
            columns = [c.cast(pl.Float64) if c.dtype.is_numeric() or c.dtype == pl.Boolean else c for c in columns]
    else:
        columns = [_as_series(values) for values in check_array(data, dtype=None, ensure_all_finite=False, **checks).T]
    names = data.columns if _has_names(data) else [f"{prefix}{k}" for k in range(len(columns))]
    return pl.DataFrame(dict(zip(names, columns, strict=True)))


def _as_series(values: np.ndarray) -> pl.Series:
    if values.dtype.kind in "fiub":
        return pl.Series(values.astype(np.float64))
    texts = map(str, values.tolist())
    return pl.Series([None if text in ("None", "nan", "<NA>") else text for text in texts], dtype=pl.String)
