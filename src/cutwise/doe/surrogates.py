"""The models by which the next run is chosen: one for each output, fitted to the runs nearest the best one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from cutwise.doe.history import RunHistory
from cutwise.doe.members import find_members, limited_side
from cutwise.doe.region import Region, local_runs
from cutwise.doe.sizing import SizedMembers, fit_sized_members
from cutwise.learn.gp import Posterior
from cutwise.learn.gp_chain import LACK_OF_FIT, NOISE, TARGET_POWER
from cutwise.learn.gp_sampling import DEFAULT_HYPERPRIORS, SOLVER_HYPERPRIORS, SampledGaussianProcess
from cutwise.learn.scaling import BoxCox
from cutwise.response.formula import Values
from cutwise.response.members import Member, member_bands
from cutwise.response.methods import FitOptions, Surface, fit_surface
from cutwise.response.problem import OptimizationProblem

Chains = dict[str, list[float]]  # what the fits remember from run to run, such as where each chain stopped
Bands = Callable[[np.ndarray], np.ndarray]  # a prediction, and one standard deviation below and above it

_SOLVER_DRAWS, _SCATTER_DRAWS, _NOISY_DRAWS = 4, 8, 16  # of the hyperparameters
_RUNS_BETWEEN_CONTESTS = 5  # between a smooth model and one of sized members
_SMOOTH = 1.3  # a mean log density from which a smooth model gets no rival: its errors are about 7%
_HEAD_START = 0.3  # of the model in use, in log density
_OUTLIER = -3.0  # the least log density that a run counts with


@dataclass(frozen=True)
class Models:
    """Each output has a smooth model, or members of which it is the worst, or both.

    A limit holds if it holds for each of those. So the limits are split into parts, none of which has a kink.
    """

    problem: OptimizationProblem
    smooth: dict[str, "Surrogate"]
    members: dict[str, tuple[int, int, Bands]]  # the `limited_side`, the number of members, and their prediction

    @cached_property
    def smooth_limits(self) -> list[int]:
        """The limits of the first parts. Each other part is one member under one limit."""
        lacking = set(self.members) - set(self.smooth)
        return [k for k, limit in enumerate(self.problem.limits) if not limit.violation.uses & lacking]

    @cached_property
    def member_limits(self) -> list[tuple[int, str]]:
        limits = enumerate(self.problem.limits)
        return [(k, header) for k, limit in limits for header in self.members if header in limit.violation.uses]

    @cached_property
    def limit_of(self) -> np.ndarray:
        """For each part, the index of its limit."""
        of_members = [k for k, header in self.member_limits for _ in range(self.members[header][1])]
        return np.array(self.smooth_limits + of_members, np.int64)

    def believing(self, under_way: dict[str, np.ndarray]) -> "Models":
        return replace(self, smooth={header: own.believing(under_way[header]) for header, own in self.smooth.items()})

    def means(self, settings: np.ndarray) -> dict[str, np.ndarray]:
        """The inputs, and the prediction of each smooth model."""
        means = {header: model(settings)[0].mean(axis=0) for header, model in self.smooth.items()}
        return self.problem.inputs_at(settings) | means

    def outputs(self, settings: np.ndarray) -> dict[str, np.ndarray]:
        """The same, with the worst member wherever that is worse."""
        values = self.means(settings)
        for header, (side, _, bands) in self.members.items():
            worst = (side * bands(settings)[0]).max(axis=0)
            values[header] = side * np.maximum(worst, side * values.get(header, side * worst))
        return values

    def violations(self, settings: np.ndarray, means: Values | None = None) -> np.ndarray:
        """The violation of each part: (settings, parts)."""
        means, first = means or self.means(settings), np.empty((len(self.smooth_limits), len(settings)))
        for row, k in zip(first, self.smooth_limits, strict=True):
            row[:] = self.problem.limits[k].violation(means)
        return np.vstack([first, self.member_violations(settings)[0]]).T

    def member_violations(self, settings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The violation of each part that is a member, and its standard deviation: (parts, settings)."""
        if not self.members:
            return np.empty((0, len(settings))), np.empty((0, len(settings)))
        bands, limits = {header: own[2](settings) for header, own in self.members.items()}, self.problem.limits
        mean, low, high = np.hstack([limits[k].violation({header: bands[header]}) for k, header in self.member_limits])
        return mean, np.abs(high - low) / 2

    def by_limit(self, parts: np.ndarray) -> np.ndarray:
        """Of values for each part, the highest of each limit: (settings, limits)."""
        limits = range(len(self.problem.limits))
        return np.array([parts[:, self.limit_of == k].max(axis=1) for k in limits]).T.reshape(len(parts), -1)


def fit_models(
    history: RunHistory, region: Region, seed: int, chains: Chains, *, member_chains: int = 0, searches: bool = True
) -> Models:
    """A solver's models continue their `chains`, and update them.

    Members are sought if `member_chains` is not 0. With `searches`, they may depend on other inputs than before.
    """
    smooth, members = {}, dict[str, tuple[int, int, Bands]]()
    for header in history.problem.needed_outputs:
        side = limited_side(history, header) if member_chains and not history.is_noisy else 0
        laws = _power_laws(history, region, header, seed if searches else None, chains) if side else []
        fit_smooth = partial(_fit_smooth, history, region, header, seed, chains, laws)
        if laws:
            members[header] = side, len(laws), partial(member_bands, laws)
            if history.problem.tolerances and _explain(laws, history, region):
                continue
        if not side or laws:
            smooth[header] = fit_smooth()
            continue
        fit_sized = partial(fit_sized_members, history, region, header, chains=member_chains, seed=seed)
        model = _better_model(history, fit_smooth, fit_sized, chains.setdefault(f"contest {header}", [0, 0]))
        if isinstance(model, Surrogate):
            smooth[header] = model
        else:
            members[header] = side, len(model.inputs), model
    return Models(history.problem, smooth, members)


def _power_laws(history: RunHistory, region: Region, header: str, seed: int | None, chains: Chains) -> list[Member]:
    """`chains` remembers the inputs of each member that was found, as bits."""
    flat = chains.setdefault(f"members {header}", [])
    known = [tuple(k for k in range(len(history.space.levels)) if int(bits) >> k & 1) for bits in flat]
    members = find_members(history, region.rows, header, known, seed) if known or seed is not None else []
    flat[:] = sorted({*flat, *(sum(1 << k for k in member.inputs) for member in members)})
    return members


def _explain(laws: list[Member], history: RunHistory, region: Region) -> bool:
    """Whether one of these members was the worst in each of the nearest runs."""
    nearest = region.rows[history.is_solved[region.rows]][: 2 * history.space.varied_inputs + 2]
    return bool(np.isin(nearest, np.concatenate([law.runs for law in laws])).all())


def _fit_smooth(
    history: RunHistory, region: Region, header: str, seed: int, chains: Chains, laws: list[Member]
) -> "Surrogate":
    values, sides = (
        own[:, history.problem.needed_outputs.index(header)] for own in (history.values, history.censoring)
    )
    rows = region.rows[~np.isnan(values[region.rows])][: region.most_rows]
    if laws:  # where a known member was the worst, the others are only bounded
        explained = np.concatenate([law.runs for law in laws])
        sides = -limited_side(history, header) * np.isin(np.arange(len(values)), np.setdiff1d(explained, rows[-1:]))
    chain = chains.setdefault(f"{'local' if region.is_local else 'whole'} {header}", [])
    priors = DEFAULT_HYPERPRIORS if history.is_noisy else replace(SOLVER_HYPERPRIORS, resumed=chain)
    options = FitOptions(seed=seed, hyperpriors=priors)
    surface = fit_surface(options, history.problem.factors, history.settings[rows], values[rows], sides[rows])
    draws = _SCATTER_DRAWS if history.problem.tolerances else _SOLVER_DRAWS
    return Surrogate.of(surface, _NOISY_DRAWS if history.is_noisy else draws)


def _better_model(
    history: RunHistory,
    fit_smooth: Callable[[], "Surrogate"],
    fit_sized: Callable[[], SizedMembers | None],
    contest: list[float],
) -> "Surrogate | SizedMembers":
    """The model that predicts each run better from the others. `contest` has the last one's run count and lead."""
    if len(history.settings) < local_runs(history):
        return fit_smooth()
    if len(history.settings) < contest[0] + _RUNS_BETWEEN_CONTESTS:
        return (contest[1] > 0 and fit_sized()) or fit_smooth()
    smooth, earlier = fit_smooth(), contest[1]
    contest[:] = len(history.settings), 0
    own = np.maximum(smooth.log_densities(), _OUTLIER)
    if (own.mean() > _SMOOTH and earlier <= 0) or not (sized := fit_sized()):
        return smooth
    contest[1] = float(np.maximum(sized.log_densities[: len(own)], _OUTLIER).mean() - own.mean())
    contest[1] += 2 * _HEAD_START if earlier > 0 else -_HEAD_START
    return sized if contest[1] > 0 else smooth


class Surrogate:
    """A few draws of one output's model. The process is None if the output is constant."""

    def __init__(self, surface: Surface, process: SampledGaussianProcess | None) -> None:
        self.surface, self._process, self._predict = surface, process, process.each_draw() if process else None

    @classmethod
    def of(cls, surface: Surface, draws: int) -> "Surrogate":
        if not isinstance(process := surface.predictor, SampledGaussianProcess):
            return cls(surface, None)
        return cls(surface, replace(process, draws=process.draws[-1 :: -max(1, len(process.draws) // draws)]))

    def believing(self, under_way: np.ndarray) -> "Surrogate":
        """The model after runs at these settings have given what it predicts."""
        surface, process = self.surface, self._process
        if process is None or not len(under_way):
            return self
        columns = np.vstack([process.settings[process.setting_of], surface.encoding(under_way)])
        settings, setting_of = np.unique(columns, axis=0, return_inverse=True)
        targets = np.append(process.targets, np.median(self(under_way)[0], axis=0) / surface.output_scale)
        return Surrogate(surface, replace(process, settings=settings, targets=targets, setting_of=setting_of.ravel()))

    def __call__(self, settings: np.ndarray) -> np.ndarray:
        """The prediction, and one standard deviation below and above it: (3, draws, settings)."""
        if self._predict is None:
            return np.repeat(self.surface(settings)[None], 3, axis=0)
        return self._predict(self.surface.encoding(settings)) * self.surface.output_scale

    def log_densities(self) -> np.ndarray:
        """Of the logarithm of a positive output at each setting, given the other settings."""
        if (process := self._process) is None:
            return np.array([np.inf])
        _, transform, posterior = process.conditioned()
        assert isinstance(posterior, Posterior)
        precisions, targets = (posterior.whitening**2).sum(axis=2), np.empty(len(process.settings))
        targets[process.setting_of] = process.targets
        slopes = (targets**transform.powers / transform.scaling.scale)[:, 0]
        logs = np.log(slopes * np.sqrt(precisions / (2 * np.pi))) - posterior.weights[..., 0] ** 2 / precisions / 2
        return np.asarray(logs.mean(axis=0))

    def updated(self, band: np.ndarray, normals: np.ndarray) -> np.ndarray:
        """What each draw would predict after one noisy measurement, for each of `normals`: (draws, settings, each)."""
        if self._process is None:
            return band[0, ..., None]
        mean, low, high = self._transform(band[..., None] / self.surface.output_scale)
        variance = np.maximum(np.abs(high - mean), np.abs(mean - low)) ** 2
        noise = self._process.draws[:, [NOISE, LACK_OF_FIT]].sum(axis=1)[:, None, None]
        moved = mean + variance / np.sqrt(variance + noise) * normals
        return self._transform.inverse(moved) * self.surface.output_scale

    @cached_property
    def _transform(self) -> BoxCox:
        assert self._process
        return BoxCox(self._process.targets[:, None], self._process.draws[:, TARGET_POWER, None, None])
