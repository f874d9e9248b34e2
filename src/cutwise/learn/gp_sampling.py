"""A Gaussian process whose hyperparameters are sampled by MCMC, and whose predictions are averaged over the draws.

Positive inputs and targets get a Box-Cox transform. The kernel has a constant, a linear, a quadratic and an RBF
term, and a term for the square of each input alone. Each row has its own noise, and the repeats of one setting also
share a lack of fit.

A line, a quadratic and a power law are special cases, which a chain under broad priors seldom reaches. So each has
priors and a chain of its own, and the draws are shared among the chains by their marginal likelihoods.
Few draws are kept, so that predictions are fast. They are those that together predict most nearly as all of them do.

References
----------
Rasmussen and Williams (2006), Gaussian Processes for Machine Learning, chapter 5.
Hoeting, Madigan, Raftery and Volinsky (1999), Bayesian model averaging: a tutorial.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from cutwise.learn.gp import KernelTerm, Posterior, PosteriorStack, Prior, exact_posterior, sparse_posterior
from cutwise.learn.gp_chain import (
    CONSTANT_VARIANCE,
    LACK_OF_FIT,
    LINEAR,
    NOISE,
    RBF,
    SHARED,
    SQUARES,
    TARGET_POWER,
    Chain,
    LikelihoodData,
    kernel,
    make_workspace,
    run_chain,
)
from cutwise.learn.gp_draws import predict_draws
from cutwise.learn.herding import herd
from cutwise.learn.scaling import BoxCox, log_where
from cutwise.learn.validation import COVERAGE
from cutwise.runtime.compiled import read_only

MOST_CENSORED_SETTINGS = 1000  # settings of a table that has censored targets
_SPREAD_OF_CENSORED = 2.2  # censoring a share p of a normal sample lowers its log variance by about this times p
_SLICE_STEPS, _IMPUTING_SWEEPS, _TRADES = 3, 6, 2
_FIRST_CROSSING = 32  # sweeps
# The chain starts on a subset of a large table, and continues on larger subsets. Work is counted in multiplications.
_FIRST_SUBSET, _FEWEST_SWEEPS, _WORK = 120, 64, 1.5e9
_LATER_SUBSETS, _FEWEST_LATER_SWEEPS, _MOST_LATER_SWEEPS, _LATER_WORK = (240, 480), 8, 32, 2e10
_RESUMED_SWEEPS, _RESUMED_WORK = (8, 64), 1.5e7
_FEWEST_DRAWS, _MOST_DRAWS, _KEPT_VALUES = 4, 32, 2e6
_MOST_CANDIDATES, _CANDIDATE_VALUES, _PROBES = 128, 3e5, 64  # to choose the kept draws
_MOST_EXACT = 1000  # settings; with more, the posterior is sparse
_QUANTILES = 480  # the number of values that represent the predictive distribution
_ABSENT = (-np.inf, 0)  # as the prior of a variance, this leaves its term out
_BLOCK_VALUES, _FEWEST_IN_BLOCK = 2**15, 32  # of predictions; larger blocks leave the cache, and take twice as long


@dataclass(frozen=True)
class Hyperpriors:
    """Normal priors for standardised data, as (mean, standard deviation), or as a standard deviation alone.

    A power is clipped to [0, 1], so that exactly the log and exactly the raw value both have a real probability.
    All other priors are on the log of the hyperparameter.
    """

    target_power: tuple[float, float] = (0.6, 0.8)
    input_power: tuple[float, float] = (0.4, 0.3)
    power_coupling: float = 0.6  # the inputs' powers follow the target's, since a power law takes the log of both
    power_per_input: float = 0.3
    noise: tuple[float, float] = (-4.0, 3.0)
    lack_of_fit: tuple[float, float] = (-4.0, 3.0)
    linear: tuple[float, float] = (0.3, 0.8)
    quadratic: tuple[float, float] = (-4.0, 2.0)
    rbf: tuple[float, float] = (-2.0, 2.0)
    squares: tuple[float, float] = _ABSENT  # a peak may have much curvature and no interaction
    inverse_length: tuple[float, float] = (0.5, 1.4)  # the sum of 1 / length scale^2 over the inputs
    inverse_length_per_input: float = 1.6
    relevance: float = 1.4  # of each input's weight in the linear term
    relevance_coupling: float = 0.7  # an input with a large weight tends to have a short length scale
    sweeps: int = 256  # at most; a chain with fewer free hyperparameters needs fewer
    log_odds: float = 0.0  # the weight of these priors among several alternatives, before any data
    plan_log_odds: float = 0.0  # added if a centre is repeated, as in the plans that are made for an equation
    # To fit again after each new row: a short chain starts from the state in this list, and then updates it.
    resumed: list[float] | None = None


KRIGING_HYPERPRIORS = Hyperpriors(
    target_power=(1, 0), input_power=(1, 0), power_coupling=0, power_per_input=0, quadratic=_ABSENT
)
_LINE = replace(
    KRIGING_HYPERPRIORS,
    lack_of_fit=_ABSENT,
    linear=(0.0, 1.0),
    rbf=_ABSENT,
    inverse_length=(0, 0),
    inverse_length_per_input=0,
    relevance=0,
    relevance_coupling=0,
    sweeps=96,
    plan_log_odds=2.5,
    log_odds=-3.0,  # measurements seldom follow an equation exactly
)
_POWER_LAW = replace(
    _LINE, target_power=(0, 0), input_power=(0, 0), noise=(-3.0, 2.5), linear=(0.3, 1.0), relevance=1.2, log_odds=-2.0
)
_QUADRATIC = replace(_LINE, linear=(-0.5, 1.5), quadratic=(-2.0, 2.5), squares=(-1.5, 2.0), log_odds=-0.5)
_TRANSFORMED_QUADRATIC = replace(
    _QUADRATIC, target_power=(0.1, 0.5), input_power=(0.6, 1.0), log_odds=-3.5, plan_log_odds=0.5
)
# The quadratics have chains of their own, so the broadest priors can favour a simple trend with local detail.
_BROADEST = Hyperpriors(quadratic=(-6.0, 2.0), inverse_length=(1.5, 1.2), inverse_length_per_input=2.0, relevance=1.6)
DEFAULT_HYPERPRIORS = (_BROADEST, _LINE, _POWER_LAW, _QUADRATIC, _TRANSFORMED_QUADRATIC)
SOLVER_HYPERPRIORS = Hyperpriors(noise=(-12.0, 4.0))  # a solver's results have almost no noise


def _with_squares(standardised: np.ndarray) -> np.ndarray:
    return np.concatenate([standardised, standardised**2 - 1], axis=-1)


@dataclass(frozen=True)
class _DrawPrior(Prior):
    """The prior under one draw, or under several along a leading axis. Its inputs are from `_with_squares`."""

    variances: np.ndarray  # of the linear, quadratic and RBF terms

    @classmethod
    def of(cls, draws: np.ndarray, inputs: np.ndarray) -> "_DrawPrior":
        _, weights, inverse_lengths = np.split(draws[..., None, SHARED:], 3, axis=-1)
        squares, none = weights * draws[..., None, [SQUARES]], np.zeros_like(weights)
        terms = (
            KernelTerm("linear", 1.0, np.sqrt(np.concatenate([weights, none], axis=-1))),
            KernelTerm("rbf", 1.0, np.sqrt(np.concatenate([inverse_lengths, none], axis=-1))),
            KernelTerm("linear", 1.0, np.sqrt(np.concatenate([none, squares], axis=-1))),
        )
        return cls(
            CONSTANT_VARIANCE, terms if squares.any() else terms[:2], inputs, draws.T[LINEAR:SQUARES, ..., None, None]
        )

    def add_kernel(self, total: np.ndarray, parts: Iterable[np.ndarray | float]) -> np.ndarray:
        dot, rbf, *squares = parts
        total += kernel(self.constant, dot, rbf, squares[0] if squares else 0.0, *self.variances)
        return total


@dataclass(frozen=True)
class SampledGaussianProcess:
    """One Gaussian process for each draw of the hyperparameters, all trained on the same rows."""

    settings: np.ndarray  # (distinct settings, columns)
    targets: np.ndarray  # for each row
    setting_of: np.ndarray  # for each row, its index in `settings`
    draws: np.ndarray  # (draws, hyperparameters + censored rows): each ends with the signed excesses of those rows
    censored_rows: np.ndarray

    def __post_init__(self) -> None:
        size, columns = self.settings.shape
        if (
            self.draws.shape[1:] != (SHARED + 3 * columns + len(self.censored_rows),)
            or self.targets.shape != self.setting_of.shape
        ):
            raise ValueError("the arrays of a Gaussian process have shapes that do not match")
        if not np.array_equal(np.unique(self.setting_of), np.arange(size)) or not 0 < len(self.draws) <= _QUANTILES:
            raise ValueError("the rows of a Gaussian process do not match its settings")
        if self.censored_rows.dtype.kind != "i" or not np.isin(self.censored_rows, np.arange(len(self.targets))).all():
            raise ValueError("the censored rows of a Gaussian process are not among its rows")

    def predict(self, columns: np.ndarray, *, with_interval: bool, level: float = COVERAGE) -> np.ndarray:
        """The interquartile mean of the draws' predictions and, if asked for, the interval's ends: (1 or 3, rows)."""
        block = max(_FEWEST_IN_BLOCK, _BLOCK_VALUES // (len(self.draws) * len(self.settings)))
        starts = range(0, len(columns), block)
        return np.concatenate(
            [self._predict_block(columns[k : k + block], with_interval, level) for k in starts], axis=1
        )

    def with_few_draws(self) -> "SampledGaussianProcess":
        """The process with a few evenly spaced draws. They differ less when there are many settings."""
        count = min(_FEWEST_DRAWS if len(self.settings) <= _FIRST_SUBSET else 2, len(self.draws))
        return replace(self, draws=self.draws[(2 * np.arange(count) + 1) * len(self.draws) // (2 * count)])

    def each_draw(self) -> Callable[[np.ndarray], np.ndarray]:
        """A function for each draw's prediction, and one standard deviation (without noise) below and above it.

        Its result has the shape (3, draws, rows). There may be at most `_MOST_EXACT` settings.
        """
        inputs, target, posterior = self.conditioned()
        assert isinstance(posterior, Posterior)
        parts = inputs(self.settings).mT, self.draws, posterior.weights[..., 0], posterior.whitening
        fixed = list(map(read_only, parts))
        return lambda columns: target.inverse(predict_draws(read_only(inputs(columns)), *fixed)).transpose(2, 0, 1)

    def _predict_block(self, columns: np.ndarray, with_interval: bool, level: float) -> np.ndarray:
        inputs, target, posterior = self.conditioned()
        moments = posterior.predict(_with_squares(inputs(columns)), with_variance=with_interval)[..., None]
        predictions, quarter = np.sort(target.inverse(moments[0])[..., 0], axis=0), len(self.draws) // 4
        middle = predictions[quarter : len(self.draws) - quarter].mean(axis=0)
        if not with_interval:
            return middle[None]
        noise, scale = self.noise_and_scale()
        deviations = np.sqrt((moments[1] + noise[..., None]) * scale[..., None])
        outcomes = target.inverse(moments[0] + deviations * normal_quantiles(len(self.draws), level))
        ordered = np.sort(outcomes.transpose(1, 0, 2).reshape(len(columns), -1), axis=1)
        tail = int(ordered.shape[1] * (1 - level) / 2)
        return np.array([middle, ordered[:, tail], ordered[:, -1 - tail]])

    def noise_and_scale(self) -> tuple[np.ndarray, np.ndarray]:
        """For each draw, as columns: the variance that a new measurement adds, and a factor on the whole variance."""
        noise = self.draws[:, [NOISE]] + self.draws[:, [LACK_OF_FIT]]
        if len(self.settings) <= _FIRST_SUBSET:
            return noise, np.ones_like(noise)
        # The chain saw only a subset, and the rest may scatter more or less.
        return noise, self.conditioned()[2].variance_scale.clip(0.25, 4)[:, None]

    def conditioned(self) -> tuple[BoxCox, BoxCox, Posterior | PosteriorStack]:
        """The transform of the inputs, the transform of the target, and the posterior. They are computed once."""
        # Before Python 3.12, a cached_property would make the threads of all other instances wait.
        if "_conditioned" in vars(self):
            return vars(self)["_conditioned"]
        inputs = BoxCox(self.settings, self.draws[:, None, SHARED : SHARED + self.settings.shape[1]])
        target = BoxCox(self.targets[:, None], self.draws[:, TARGET_POWER, None, None])
        points, repeats = _with_squares(inputs(self.settings)), np.bincount(self.setting_of)
        draws, excesses = np.split(self.draws, [SHARED + 3 * self.settings.shape[1]], axis=1)
        targets = target(self.targets[:, None])[..., 0] + np.zeros((len(draws), 1))
        targets[:, self.censored_rows] += excesses
        means = np.array([np.bincount(self.setting_of, row) for row in targets]) / repeats
        noise = self.draws[:, [LACK_OF_FIT]] + self.draws[:, [NOISE]] / repeats
        posterior: Posterior | PosteriorStack
        if len(self.settings) <= _MOST_EXACT:
            posterior = exact_posterior(_DrawPrior.of(draws, points), means, noise)
        else:
            priors = map(_DrawPrior.of, draws, points)
            posterior = PosteriorStack(list(map(sparse_posterior, priors, means, noise)))
        return vars(self).setdefault("_conditioned", (inputs, target, posterior))


@cache
def normal_quantiles(draws: int, level: float) -> np.ndarray:
    """Evenly spaced quantiles, shared among the draws so that each draw's are symmetric: (draws, 1, each)."""
    wanted = _QUANTILES * max(round((1 - COVERAGE) / (1 - level)), 1)  # a thinner tail needs more of them
    count, normal = 2 * draws * (wanted // 2 // draws or 1), NormalDist()
    lower = np.reshape([normal.inv_cdf((k + 0.5) / count) for k in range(count // 2)], (-1, draws)).T
    return np.concatenate([lower, -lower], axis=1)[:, None]


def sample_gaussian_process(
    columns: np.ndarray,
    targets: np.ndarray,
    input_of: np.ndarray,
    hyperpriors: Hyperpriors | Sequence[Hyperpriors],
    *,
    seed: int,
    censoring: np.ndarray | None = None,
) -> SampledGaussianProcess:
    """Draw hyperparameters from their posterior. Several `hyperpriors` are alternatives.

    A table of many settings outweighs any prior, and gets one chain under the plain `Hyperpriors()` in their place.

    `columns` has shape (rows, columns), and none may be constant. Positive columns and targets should be near 1
    in size. `input_of` numbers the input of each column: the columns that mark one input's categories share a number.
    `censoring` is 1 where the true target is above the given one, and -1 where it is below.
    """
    settings, setting_of = np.unique(columns, axis=0, return_inverse=True)
    is_positive, random = np.append(settings.min(axis=0), targets.min()) > 0, np.random.default_rng(seed)
    setting_of, count = setting_of.ravel().astype(np.int64), len(settings)
    sides = np.zeros(len(targets)) if censoring is None else censoring.astype(np.float64)
    logs = log_where(settings, is_positive[:-1]).T.copy(), log_where(targets, is_positive[-1])
    all_rows = LikelihoodData(*logs, setting_of, np.bincount(setting_of) * 1.0, is_positive, sides)
    alternatives = [hyperpriors] if isinstance(hyperpriors, Hyperpriors) else hyperpriors
    if count > _FIRST_SUBSET and len(alternatives) > 1:  # a subset could hide an equation's misfit
        alternatives = [Hyperpriors()]
    samples = [_sample(all_rows, priors, input_of, random) for priors in alternatives]

    kept = int(np.clip(_KEPT_VALUES / count**2, _FEWEST_DRAWS, _MOST_DRAWS))
    evidences = np.array([sample.log_evidence() for sample in samples] if len(samples) > 1 else [0.0])
    repeats, most = all_rows.repeats, settings[all_rows.repeats.argmax()]
    is_plan = (
        repeats.max() > np.median(repeats) and ((settings.min(axis=0) < most) & (most < settings.max(axis=0))).all()
    )
    evidences += [priors.log_odds + is_plan * priors.plan_log_odds for priors in alternatives]
    shares = np.cumsum(np.exp(evidences - evidences.max()))
    most = _MOST_CANDIDATES if alternatives[0].resumed is None else kept
    candidates = int(np.clip(_CANDIDATE_VALUES / count**2, kept, most))
    counts = np.diff(np.rint(candidates * shares / shares[-1]).astype(int), prepend=0)
    draws = np.vstack([sample.thinned(own) for sample, own in zip(samples, counts, strict=True)])
    hyperparameters, censored_rows = SHARED + 3 * len(input_of), np.flatnonzero(sides)
    if count > _FIRST_SUBSET and len(censored_rows):
        draws = np.array([_with_all_excesses(all_rows, draw, random) for draw in draws[:, :hyperparameters]])
    draws[:, hyperparameters:] *= sides[censored_rows]
    process = SampledGaussianProcess(settings, targets, setting_of, draws, censored_rows)
    return process if candidates == kept else _herded(process, kept, _probes(settings, input_of, random))


def _probes(settings: np.ndarray, input_of: np.ndarray, random: "np.random.Generator") -> np.ndarray:
    """New combinations of the tried values, and as many points between two such combinations."""
    rows = random.integers(len(settings), size=(_PROBES, input_of.max() + 1))[:, input_of]
    probes = np.take_along_axis(settings, rows, axis=0)
    probes[1::2] += random.random((_PROBES // 2, 1)) * (probes[::2] - probes[1::2])
    return probes


def _herded(process: SampledGaussianProcess, count: int, probes: np.ndarray) -> SampledGaussianProcess:
    """The process with `count` of its draws, chosen so that they predict at the probes what all the draws do."""
    predictions = process.each_draw()(probes)[0]
    # Clipped to its quartiles, a prediction counts as it does in the interquartile mean.
    features = predictions.clip(*np.quantile(predictions, [0.25, 0.75], axis=0))
    by_noise = np.argsort(process.noise_and_scale()[0][:, 0], kind="stable")  # so that the intervals keep their width
    ends = np.arange(1, count) * len(by_noise) // count
    return replace(process, draws=process.draws[herd(features, np.split(by_noise, ends))])


class _Sample(NamedTuple):
    """The sweeps of a chain after its warm-up."""

    draws: np.ndarray
    z: np.ndarray
    excesses: np.ndarray
    likelihoods: np.ndarray

    def thinned(self, count: int) -> np.ndarray:
        """Evenly spaced draws, each followed by its excesses."""
        return np.hstack([self.draws, self.excesses])[np.linspace(0, len(self.draws) - 1, count).astype(int)]

    def log_evidence(self) -> float:
        """The log marginal likelihood: the mean log joint density, plus the entropy of a normal fit to the sweeps."""
        roots = np.sqrt(np.maximum(self.excesses, 1e-300))  # these are nearer to normal than the excesses are
        log_joint = self.likelihoods - (self.z**2 + np.log(2 * np.pi)).sum(axis=1) / 2 + np.log(2 * roots).sum(axis=1)
        covariance = np.atleast_2d(np.cov(np.hstack([self.z, roots]).T))
        shrinkage = (len(covariance) / (len(covariance) + len(log_joint))) ** 2  # few sweeps overstate correlations
        covariance += shrinkage * (np.diag(covariance.diagonal()) - covariance) + 1e-18 * np.eye(len(covariance))
        return float(log_joint.mean() + (len(covariance) + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2)


def _sample(
    all_rows: LikelihoodData, priors: Hyperpriors, input_of: np.ndarray, random: "np.random.Generator"
) -> _Sample:
    """Run a chain under one set of priors."""
    count = len(all_rows.repeats)
    has_repeats = len(all_rows.targets) > count
    centre, directions = _whitened_prior(priors, input_of, all_rows.is_positive, has_repeats=has_repeats)
    # The targets are standardised as they were recorded, and bounds spread less than the true values do.
    centre[NOISE:SHARED] += _SPREAD_OF_CENSORED * np.mean(all_rows.censoring != 0)
    z, proposal_scales = np.zeros(len(directions)), np.full(len(directions), 1.5)

    def sweep_work(size: int) -> float:
        return len(directions) * size**2 * (size / 6 + len(input_of) + 10)

    def continue_chain(size: int, sweeps: int, warm_up: int) -> _Sample:
        data, moves = _subset(all_rows, size, random), (directions, z, proposal_scales)
        return _run(data, centre + z @ directions, moves, sweeps, warm_up, random, is_plain=priors.resumed is not None)

    size = min(count, _FIRST_SUBSET)
    slowness = 3 if all_rows.censoring.any() else 1  # the excesses slow the chain's mixing
    sweeps = int(np.clip(_WORK / sweep_work(size), _FEWEST_SWEEPS, slowness * priors.sweeps))
    if priors.resumed and len(priors.resumed) == 2 * len(z):
        z[:], proposal_scales[:] = np.split(np.array(priors.resumed), 2)
        sweeps = int(np.clip(_RESUMED_WORK / sweep_work(size), *_RESUMED_SWEEPS)) * slowness
    sample = continue_chain(size, sweeps, sweeps // 4)
    if priors.resumed is not None:
        priors.resumed[:] = np.append(z, proposal_scales).round(4).tolist()
    # A larger subset shows finer structure, and measures the noise more exactly.
    for size in _LATER_SUBSETS:
        sweeps = min(int(_LATER_WORK / sweep_work(size)), _MOST_LATER_SWEEPS)
        if 3 * size <= count and sweeps >= _FEWEST_LATER_SWEEPS:
            sample = continue_chain(size, sweeps, sweeps // 2)
    return sample


def _run(
    data: LikelihoodData,
    position: np.ndarray,
    moves: tuple[np.ndarray, np.ndarray, np.ndarray],
    sweeps: int,
    warm_up: int,
    random: "np.random.Generator",
    *,
    is_plain: bool,
) -> _Sample:
    """`moves` are the first three arrays of a `Chain`. A plain chain, for a few sweeps, is only a random walk."""
    count, censored = len(moves[0]), np.count_nonzero(data.censoring)
    scatter = LACK_OF_FIT if moves[0][:, LACK_OF_FIT].any() else NOISE
    traded = np.argwhere(moves[0] * np.isin(np.arange(len(position)), (scatter, RBF))).copy()
    steps = sweeps, count + _TRADES * (len(traded) == 2 and not is_plain)
    chances = random.normal(size=steps), random.exponential(size=steps)
    results = np.empty((sweeps, len(position))), np.empty((sweeps, count + censored)), np.empty(sweeps)
    chain = Chain(*moves, traded, *chances, random.random((sweeps, _SLICE_STEPS, censored, 2)), *results)
    run_chain(chain, position, warm_up, sweeps if is_plain else _FIRST_CROSSING, data, make_workspace(data))
    draws, states, likelihoods = (values[warm_up:] for values in results)
    return _Sample(draws, states[:, :count], states[:, count:], likelihoods)


def _with_all_excesses(data: LikelihoodData, draw: np.ndarray, random: "np.random.Generator") -> np.ndarray:
    """A draw from a subset of the rows, followed by an excess for every censored row of the whole table."""
    position, powers = np.log(np.maximum(draw, 1e-300)), [TARGET_POWER, *range(SHARED, SHARED + len(data.columns))]
    position[powers] = draw[powers]
    no_moves = np.empty((0, len(draw))), np.empty(0), np.empty(0)
    return np.append(draw, _run(data, position, no_moves, _IMPUTING_SWEEPS, 0, random, is_plain=True).excesses[-1])


def _whitened_prior(
    priors: Hyperpriors, input_of: np.ndarray, is_positive: np.ndarray, *, has_repeats: bool
) -> tuple[np.ndarray, np.ndarray]:
    """A centre and directions, such that an unconstrained draw is `centre + z @ directions` for standard normal z."""
    columns, inputs = len(input_of), np.unique(input_of)
    powers, weights, inverse_lengths = SHARED + np.arange(3 * columns).reshape(3, columns)
    centre, directions = np.ones(SHARED + 3 * columns), []

    def vary(*parts: tuple[np.ndarray | int, float]) -> None:
        """Add one direction, from pairs of places and their standard deviation."""
        direction = np.zeros(len(centre))
        for places, deviation in parts:
            direction[places] = deviation
        if direction.any():
            directions.append(direction)

    lack_of_fit = priors.lack_of_fit if has_repeats else _ABSENT
    variances = priors.noise, lack_of_fit, priors.linear, priors.quadratic, priors.rbf, priors.squares
    for place, (mean, deviation) in enumerate(variances, NOISE):
        centre[place] = mean
        vary((place, deviation))
    free_powers, log_share = powers[is_positive[:-1]], -np.log(len(inputs) * np.bincount(input_of)[input_of])
    centre[TARGET_POWER] = priors.target_power[0] if is_positive[-1] else 1
    centre[free_powers] = priors.input_power[0]
    centre[weights], centre[inverse_lengths] = log_share, priors.inverse_length[0] + log_share
    vary((TARGET_POWER, priors.target_power[1] * is_positive[-1]), (free_powers, priors.power_coupling))
    vary((free_powers, priors.input_power[1]))
    vary((inverse_lengths, priors.inverse_length[1]))
    for is_own in input_of == inputs[:, None]:
        vary((powers[is_own & is_positive[:-1]], priors.power_per_input))
        vary((weights[is_own], priors.relevance), (inverse_lengths[is_own], priors.relevance_coupling))
        vary((inverse_lengths[is_own], priors.inverse_length_per_input))
    return centre, np.array(directions)


def _subset(data: LikelihoodData, size: int, random: "np.random.Generator") -> LikelihoodData:
    """The rows of `size` random settings. The extremes are always among them, so that no column becomes constant."""
    columns, targets, setting_of, repeats, is_positive, censoring = data
    if len(repeats) <= size:
        return data
    ends = [*columns.argmin(axis=1), *columns.argmax(axis=1), *setting_of[[targets.argmin(), targets.argmax()]]]
    order = np.lexsort([random.random(len(repeats)), ~np.isin(np.arange(len(repeats)), ends)])
    chosen = np.sort(order[: max(size, len(set(ends)))])
    rows = np.isin(setting_of, chosen)
    renumbered = np.searchsorted(chosen, setting_of[rows])
    subset = columns[:, chosen].copy()
    return LikelihoodData(subset, targets[rows], renumbered, repeats[chosen], is_positive, censoring[rows])
