"""What the finished runs of a refinement show: the best designs, the limits that hold them, and their scatter."""

from copy import deepcopy
from functools import cache, cached_property, partial
from itertools import compress

import numpy as np

from cutwise.doe.history import RunHistory
from cutwise.doe.margins import ScatterModel, fit_scatter
from cutwise.doe.surrogates import Chains
from cutwise.response.optimize import YIELD
from cutwise.response.search import find_minimum
from cutwise.response.tolerances import Production, active_limits, assess_production

_NOMINAL_CAUTION = 2  # standard deviations
_REACH = 0.01  # a design sits on a limit if this share of an input's range takes it over the limit
_MOST_RUNS_LOOKED_AT = 20  # of a Pareto set, for the limits that it sits on


class Verdict:
    """With tolerances, a run is feasible only if it reaches the yield in spite of the models' uncertainty."""

    def __init__(self, history: RunHistory, seed: int, chains: Chains) -> None:
        self.history, self._seed, self._chains = history, seed, chains
        self._tolerances = history.problem.tolerances if history.problem.limits else None
        self._cautious_share = cache(lambda run: self._scatter.cautious_share(run))

    def best(self, *, first: int) -> np.ndarray:
        """The best feasible run, or the Pareto set, among the runs from the index `first` on."""
        runs = (self._scatter.with_rough_margins if self._tolerances else self.history).ranked[0]
        runs = runs[runs >= first]
        while short := [run for run in self.history.best_of(runs) if not self._reaches_yield(run)]:
            runs = runs[~np.isin(runs, short)]
        return self.history.best_of(runs)

    def is_feasible_run(self, best: np.ndarray) -> np.ndarray:
        runs = self.history.ranked[0]
        if self._tolerances:
            runs = np.array(
                [run for run in self._scatter.corrected().with_margins.ranked[0] if self._is_beaten(run, best)]
            )
        return np.isin(np.arange(len(self.history.settings)), [*runs, *best])

    def nearest_miss(self) -> tuple[np.ndarray, dict[str, float]]:
        """The run that comes closest to being feasible, if there is one, and by how much it misses each constraint."""
        history, (feasible, infeasible) = self.history, self.history.ranked
        if self._tolerances and len(feasible):
            run = min(feasible, key=self._cautious_share)
            shortfall = self._cautious_share(run) - (1 - self._tolerances.required_yield)
            return np.array([run]), {YIELD: shortfall} if shortfall > 0 else {}
        violations = history.scores[infeasible[:1], len(history.problem.goals) :].ravel().tolist()
        named = zip(history.problem.limits, violations, strict=False)
        return infeasible[:1], {limit.text: violation for limit, violation in named if not violation <= 0}

    def failing_share(self, run: int) -> float:
        return self._scatter.failing_share(run)

    def active_limits(self, runs: np.ndarray) -> list[str]:
        history, problem = self.history, self.history.problem
        if not (problem.limits and len(runs)):
            return []
        goals = len(problem.goals)
        margins = self._scatter.corrected(0.5).with_margins.margins if self._tolerances else None

        def scores(run: int, settings: np.ndarray) -> np.ndarray:
            own = self._scatter.scores(settings, run)
            own[:, goals:] += margins(settings) if margins else 0
            return own

        is_active = [
            active_limits(partial(scores, run), goals, history.space, history.settings[[run]], reach=_REACH)[0]
            for run in runs[np.unique(np.linspace(0, len(runs) - 1, _MOST_RUNS_LOOKED_AT).astype(int))]
        ]
        return list(dict.fromkeys(compress((limit.text for limit in problem.limits), np.any(is_active, axis=0))))

    def production(self, runs: np.ndarray, *, is_feasible: bool) -> Production | None:
        """The scatter of the one run in `runs`. The best design without tolerances is the models' prediction."""
        history, space = self.history, self.history.space
        if not history.problem.tolerances or len(history.problem.goals) > 1 or not len(runs):
            return None
        scores, nominal = partial(self._scatter.scores, run=int(runs[0])), None
        if is_feasible:
            starts = space.points_at(history.settings[[*runs, *history.leaders()]])

            def constrained(settings: np.ndarray) -> np.ndarray:
                """The caution keeps the search where the models know the limits."""
                violations = self._scatter.cautious_violations(settings, int(runs[0]), _NOMINAL_CAUTION)
                return np.column_stack([scores(settings)[:, 0], violations, history.failures.violation(settings)])

            nominal = space.settings_at(find_minimum(constrained, space, starts, seed=self._seed)[None])[0]
        return assess_production(scores, history.problem, history.settings[runs[0]], nominal)

    @cached_property
    def _scatter(self) -> ScatterModel:
        return fit_scatter(self.history, self._seed, deepcopy(self._chains))

    def _reaches_yield(self, run: int) -> bool:
        return not self._tolerances or self._cautious_share(run) <= 1 - self._tolerances.required_yield

    def _is_beaten(self, run: int, best: np.ndarray) -> bool:
        losses = self.history.scores[:, : len(self.history.problem.goals)]
        return bool((losses[best] <= losses[run]).all(axis=1).any())
