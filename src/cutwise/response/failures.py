"""Where runs fail: a Gaussian process classifier of the settings, for predictions, optimisation and refinement.

A run fails where a hidden function is above 0. That function is a plane, plus a smooth part, plus a local part that
explains a failure by accident, such as a lost licence. An accident therefore marks only its own neighbourhood.
The posterior comes from expectation propagation, whose sweeps alternate with gradient steps on the hyperparameters.

References
----------
Rasmussen and Williams (2006), Gaussian Processes for Machine Learning, sections 3.6 and 5.5.
Bachoc, Helbert and Picheny (2020), Gaussian process optimization with failures: classification and convergence proof.
"""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from cutwise.learn.least_squares import normal_hazard
from cutwise.response import expressions as e
from cutwise.response.expressions import Expression
from cutwise.response.trials import Factor

MOST_RISK = 0.2  # the chance of failure above which a setting gets a warning
_MOST_OF_EACH = 150  # failed and successful settings
_LOCAL_LENGTH, _NOISE = 0.08, 0.01  # of the local part, whose variance is 1; each input runs from -1 to 1
# Normal priors on the logs of: the plane's variance, the smooth part's variance, its inverse squared length scale.
_PRIOR_MEANS, _PRIOR_DEVIATIONS = (4.0, 2.5, 0.5), (3.0, 3.0, 1.0)
_RELEVANCE_DEVIATION = 1.5  # of the log of each input's weight
_SWEEPS, _LAST_SWEEPS, _DAMPING, _STEP = 50, 10, 0.5, 0.3
_BLOCK = 2048


class FailureModel:
    """The chance that a run fails because of its setting. Both arguments have a row for each run, and may be empty.

    A run that is under way, or that was not measured, belongs in neither. A setting that has also succeeded counts
    as a success. Without both kinds of run, nothing is known, and no setting is expected to fail.
    """

    def __init__(self, factors: Sequence[Factor], succeeded: np.ndarray, failed: np.ndarray) -> None:
        self._failed = set(map(tuple, failed.tolist()))
        if self._failed:
            self._failed -= set(map(tuple, succeeded.tolist()))
        self.has_failures = bool(self._failed) and len(succeeded) > 0
        if not self.has_failures:
            return
        succeeded, failed = np.unique(succeeded, axis=0), np.array(sorted(self._failed))
        runs = np.vstack([succeeded, failed])
        self._factors, self._low, self._spans = factors, runs.min(axis=0), np.ptp(runs, axis=0)
        varied = np.flatnonzero(self._spans).tolist()
        widths = [len(factors[k].categories) or 1 for k in varied]
        self._varied, self._input_of = varied, np.repeat(np.arange(len(varied)), widths)
        good, bad = _near_the_border(self._points(succeeded), self._points(failed))
        self._runs = np.vstack([good, bad])
        self._fit(np.repeat([-1.0, 1.0], [len(good), len(bad)]))

    def chance(self, settings: np.ndarray) -> np.ndarray:
        return -np.expm1(self.log_success(settings))

    def log_success(self, settings: np.ndarray) -> np.ndarray:
        """The log of the chance that a run succeeds."""
        if not self.has_failures:
            return np.zeros(len(settings))
        from scipy.special import log_ndtr

        return log_ndtr(-self._z_scores(settings))

    def violation(self, settings: np.ndarray, most_risk: float = MOST_RISK) -> np.ndarray:
        """As for a limit: at most 0 where the chance of failure is at most `most_risk`."""
        if not self.has_failures:
            return np.full(len(settings), -1.0)
        return np.arcsinh(self._z_scores(settings) - NormalDist().inv_cdf(most_risk))

    def may_fail(self, settings: np.ndarray) -> np.ndarray:
        """Whether each setting has failed before, or has a chance of failure above `MOST_RISK`."""
        if not self.has_failures:
            return np.zeros(len(settings), bool)
        return (self.violation(settings) > 0) | [row in self._failed for row in map(tuple, settings.tolist())]

    def flag_expression(self, inputs: Sequence[Expression]) -> Expression:
        """Whether the chance of failure is above `MOST_RISK`. This follows `_z_scores`, and needs failures."""
        columns = []
        for k in self._varied:
            marks = [e.equals(inputs[k], index) for index in range(len(self._factors[k].categories))]
            columns += marks or [(inputs[k] - self._low[k]) * (2 / self._spans[k]) - 1]
        (plane, smooth, inverse_length), runs = np.exp(self._logs[:3]), self._runs * self._roots
        point = e.side_by_side("Failures: scaled inputs", columns)
        scaled = e.step("Failures: weighted inputs", point * self._roots)
        lasting = e.apply("exp", e.squared_distances(scaled, runs) * (-inverse_length / 2)) * smooth
        lasting = e.step("Failures: covariance", lasting + (e.product(runs, scaled) + 1) * plane)
        local = e.apply("exp", e.squared_distances(point, self._runs) / (-2 * _LOCAL_LENGTH**2))
        whole = e.step("Failures: covariance, with accidents", lasting + local)
        first, second = (
            e.row_total("sum", e.step("Failures: explained variance", e.product(self._inverse, own) * own))
            for own in (lasting, whole)
        )
        variance = (e.row_total("squares", scaled) + 1) * plane + smooth - e.apply("max", first, second - 1)
        z = e.product(self._weights, whole) / e.apply("sqrt", e.apply("max", variance, _NOISE))
        return z > NormalDist().inv_cdf(MOST_RISK)

    def _points(self, settings: np.ndarray) -> np.ndarray:
        """Each number from -1 to 1, and a column for each category."""
        return np.column_stack([
            settings[:, [k]] == np.arange(count)
            if (count := len(self._factors[k].categories))
            else np.clip(2 * (settings[:, k] - self._low[k]) / self._spans[k] - 1, -1e3, 1e3)
            for k in self._varied
        ]).astype(np.float64)  # fmt: skip

    def _kernel_parts(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The covariance with the runs, of the plane and of the smooth part, and the smooth part's squared distance."""
        plane, smooth, inverse_length = np.exp(self._logs[:3])
        scaled, runs = points * self._roots, self._runs * self._roots
        distances = inverse_length * _squared_distances(scaled, runs)
        return plane * (1 + scaled @ runs.T), smooth * np.exp(-distances / 2), distances

    def _local(self, points: np.ndarray) -> np.ndarray:
        return np.exp(-_squared_distances(points, self._runs) / (2 * _LOCAL_LENGTH**2))

    @property
    def _roots(self) -> np.ndarray:
        """The square root of each column's weight."""
        return np.sqrt(np.exp(self._logs[3:]) / len(self._varied))[self._input_of]

    def _fit(self, signs: np.ndarray) -> None:
        runs, inputs = self._runs, len(self._varied)
        means = np.r_[_PRIOR_MEANS, np.zeros(inputs)]
        deviations = np.r_[_PRIOR_DEVIATIONS, np.full(inputs, _RELEVANCE_DEVIATION)]
        self._logs, local = means.copy(), self._local(runs)
        precisions, shifts = np.full(len(runs), 0.01), 0.1 * signs  # of the Gaussian that stands for each outcome
        for sweep in range(_SWEEPS + _LAST_SWEEPS):
            plane, smooth, distances = self._kernel_parts(runs)
            self._inverse = np.linalg.inv(plane + smooth + local + np.diag(1 / precisions))
            self._weights = self._inverse @ (shifts / precisions)
            variances = np.maximum(1 / self._inverse.diagonal() - 1 / precisions, 1e-9)  # each without its own outcome
            centres = shifts / precisions - self._weights / self._inverse.diagonal()
            new_precisions, new_shifts = _matched_sites(centres, variances, signs)
            precisions += _DAMPING * (new_precisions - precisions)
            shifts += _DAMPING * (new_shifts - shifts)
            if _LAST_SWEEPS // 2 <= sweep < _SWEEPS:
                slopes = (np.outer(self._weights, self._weights) - self._inverse) / 2  # of the evidence, by covariance
                scaled, by_smooth = runs * self._roots, slopes * smooth
                by_gap = 2 * (by_smooth.sum(axis=1) @ scaled**2 - ((by_smooth @ scaled) * scaled).sum(axis=0))
                by_column = np.exp(self._logs[0]) * ((slopes @ scaled) * scaled).sum(axis=0)
                by_column -= np.exp(self._logs[2]) * by_gap / 2
                shared = (slopes * plane).sum(), by_smooth.sum(), -(by_smooth * distances).sum() / 2
                gradient = np.r_[shared, np.bincount(self._input_of, by_column)] - (self._logs - means) / deviations**2
                self._logs += _STEP * np.tanh(2 * gradient)

    def _z_scores(self, settings: np.ndarray) -> np.ndarray:
        """The hidden function's mean over its standard deviation, in which new accidents are not counted."""
        scores = []
        for points in np.array_split(self._points(settings), 1 + len(settings) // _BLOCK):
            plane, smooth, _ = self._kernel_parts(points)
            prior = np.exp(self._logs[0]) * (1 + ((points * self._roots) ** 2).sum(axis=1)) + np.exp(self._logs[1])
            lasting, whole = plane + smooth, plane + smooth + self._local(points)
            explained = [((own @ self._inverse) * own).sum(axis=1) for own in (lasting, whole)]
            variances = prior - np.maximum(explained[0], explained[1] - 1)
            scores.append(whole @ self._weights / np.sqrt(np.maximum(variances, _NOISE)))
        return np.concatenate(scores)


def _matched_sites(centres: np.ndarray, variances: np.ndarray, signs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The precision and the precision times the mean of the Gaussian that has the same effect as each outcome."""
    deviations = np.sqrt(variances + _NOISE)
    z = np.minimum(signs * centres / deviations, 30)
    hazards = normal_hazard(-z)
    curvatures = np.clip(hazards * (z + hazards), 0, 1) / deviations**2
    precisions = np.maximum(curvatures / (1 - curvatures * variances), 1e-9)
    return precisions, centres * precisions + signs * hazards / deviations * (1 + variances * precisions)


def _near_the_border(good: np.ndarray, bad: np.ndarray) -> list[np.ndarray]:
    """Of a long list of either kind, random points and those that are nearest to the other kind."""
    random = np.random.default_rng(0)
    good, bad = (random.permutation(own)[: 20 * _MOST_OF_EACH] for own in (good, bad))
    distances, kept = _squared_distances(good, bad), []
    for own, gaps in ((good, distances.min(axis=1)), (bad, distances.min(axis=0))):
        gaps[: _MOST_OF_EACH // 2] = 0
        kept.append(own[np.argsort(gaps, kind="stable")[:_MOST_OF_EACH]])
    return kept


def _squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.maximum((first**2).sum(axis=1)[:, None] - 2 * first @ second.T + (second**2).sum(axis=1), 0)
