"""The models by which the next run is chosen: one for each output, fitted to the runs nearest the best one."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from cutwise.doe.history import RunHistory
from cutwise.doe.members import Member, find_members, limited_side
from cutwise.doe.region import Region
from cutwise.learn.gp_chain import LACK_OF_FIT, NOISE, TARGET_POWER
from cutwise.learn.gp_sampling import DEFAULT_HYPERPRIORS, SOLVER_HYPERPRIORS, SampledGaussianProcess
from cutwise.learn.scaling import BoxCox
from cutwise.response.methods import FitOptions, Surface, fit_surface

Chains = dict[str, list[float]]  # for each model, where the chain of its hyperparameters stopped
Members = dict[str, list[Member]]  # for each output


def fit_members(history: RunHistory, region: Region, seed: int | None, chains: Chains) -> Members:
    """`chains` remembers the inputs of each member that was found, as bits. With a seed, other inputs are tried too."""
    members = Members()
    for header in history.problem.needed_outputs:
        flat = chains.setdefault(f"members {header}", [])
        known = [tuple(k for k in range(len(history.space.levels)) if int(bits) >> k & 1) for bits in flat]
        members[header] = find_members(history, region.rows, header, known, seed)
        flat[:] = sorted({*flat, *(sum(1 << k for k in member.inputs) for member in members[header])})
    return members


def fit_surfaces(
    history: RunHistory, region: Region, seed: int, chains: Chains, members: Members | None = None
) -> dict[str, Surface]:
    """A model of each output that the problem needs. A solver's models continue their `chains`, and update them."""
    surfaces, problem = {}, history.problem
    for header, values, sides in zip(problem.needed_outputs, history.values.T, history.censoring.T, strict=True):
        rows = region.rows[~np.isnan(values[region.rows])][: region.most_rows]
        if members and members.get(header):  # where a known member was the worst, the others are only bounded
            explained = np.concatenate([member.runs for member in members[header]])
            sides = -limited_side(history, header) * np.isin(np.arange(len(values)), np.setdiff1d(explained, rows[-1:]))
        chain = chains.setdefault(f"{'local' if region.is_local else 'whole'} {header}", [])
        priors = DEFAULT_HYPERPRIORS if history.is_noisy else replace(SOLVER_HYPERPRIORS, resumed=chain)
        options = FitOptions(seed=seed, hyperpriors=priors)
        surfaces[header] = fit_surface(options, problem.factors, history.settings[rows], values[rows], sides[rows])
    return surfaces


class Surrogate:
    """A few draws of one output's model. The process is None if the output is constant."""

    def __init__(self, surface: Surface, process: SampledGaussianProcess | None) -> None:
        self._surface, self._process, self._predict = surface, process, process.each_draw() if process else None

    @classmethod
    def of(cls, surface: Surface, draws: int) -> "Surrogate":
        if not isinstance(process := surface.predictor, SampledGaussianProcess):
            return cls(surface, None)
        return cls(surface, replace(process, draws=process.draws[-1 :: -max(1, len(process.draws) // draws)]))

    def believing(self, under_way: np.ndarray) -> "Surrogate":
        """The model after runs at these settings have given what it predicts."""
        surface, process = self._surface, self._process
        if process is None or not len(under_way):
            return self
        columns = np.vstack([process.settings[process.setting_of], surface.encoding(under_way)])
        settings, setting_of = np.unique(columns, axis=0, return_inverse=True)
        targets = np.append(process.targets, np.median(self(under_way)[0], axis=0) / surface.output_scale)
        return Surrogate(surface, replace(process, settings=settings, targets=targets, setting_of=setting_of.ravel()))

    def __call__(self, settings: np.ndarray) -> np.ndarray:
        """The prediction, and one standard deviation below and above it: (3, draws, settings)."""
        if self._predict is None:
            return np.repeat(self._surface(settings)[None], 3, axis=0)
        return self._predict(self._surface.encoding(settings)) * self._surface.output_scale

    def updated(self, band: np.ndarray, normals: np.ndarray) -> np.ndarray:
        """What each draw would predict after one noisy measurement, for each of `normals`: (draws, settings, each)."""
        if self._process is None:
            return band[0, ..., None]
        mean, low, high = self._transform(band[..., None] / self._surface.output_scale)
        variance = np.maximum(np.abs(high - mean), np.abs(mean - low)) ** 2
        noise = self._process.draws[:, [NOISE, LACK_OF_FIT]].sum(axis=1)[:, None, None]
        moved = mean + variance / np.sqrt(variance + noise) * normals
        return self._transform.inverse(moved) * self._surface.output_scale

    @cached_property
    def _transform(self) -> BoxCox:
        assert self._process
        return BoxCox(self._process.targets[:, None], self._process.draws[:, TARGET_POWER, None, None])
