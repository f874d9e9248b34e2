"""The loop of a refinement: whenever a job is free, choose a run and start it.

Each choice is recorded before its run starts. A restarted refinement therefore asks for the same runs, and finds
them finished, whatever the number of jobs and the order in which they ended.
"""

from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import polars as pl

from cutwise.doe.acquisition import propose
from cutwise.doe.history import RunHistory
from cutwise.doe.runs.ledger import Ledger, key_of
from cutwise.doe.runs.runner import Runner
from cutwise.doe.runs.solver import Outcome, Row
from cutwise.doe.surrogates import Chains
from cutwise.doe.verdict import Verdict
from cutwise.runtime.parallel import Workers, single_threaded_blas


@dataclass
class RefinementLoop:
    history: RunHistory
    runner: Runner
    ledger: Ledger
    rows_at: Callable[[np.ndarray, int], pl.DataFrame]  # the solver's rows for settings, from this step on
    study: str  # a key that is equal for refinements that make the same choices
    budget: int
    seed: int
    chains: Chains = field(default_factory=dict)
    _outcomes: dict[int, Outcome] = field(default_factory=dict)  # by step
    _under_way: dict[Future[list[Outcome]], int] = field(default_factory=dict)

    def run(self, jobs: int) -> list[Outcome]:
        """The outcome of each further run, in the order in which they started."""
        with Workers(jobs) as workers:
            while (step := len(self.history.settings) - self.history.given) < self.budget:
                self._collect(leaving=jobs - 1)
                while (setting := self._choose(step)) is None and self._under_way:
                    self._collect(leaving=len(self._under_way) - 1)
                if setting is None:
                    break
                self.history, run = self.history.with_run(setting), self.runner.enter(self._row(setting, step))
                if run.recalled:
                    self._finish(step, run.recalled)
                else:
                    self._under_way[workers.start(partial(self.runner.solve, [run], jobs=1))] = step
            self._collect(leaving=0)
        return [outcome for _, outcome in sorted(self._outcomes.items())]

    def _collect(self, *, leaving: int) -> None:
        """Take in the runs that have ended, and wait until at most `leaving` are under way."""
        while True:
            for future in [future for future in self._under_way if future.done()]:
                self._finish(self._under_way.pop(future), future.result()[0])
            if len(self._under_way) <= leaving:
                return
            wait(self._under_way, return_when=FIRST_COMPLETED)

    def _finish(self, step: int, outcome: Outcome) -> None:
        self._outcomes[step] = self.runner.in_first_units(outcome)
        self.history = self.history.with_results(self.history.given + step, self._outcomes[step].values)

    def _row(self, setting: np.ndarray, step: int) -> Row:
        return self.rows_at(setting[None], step).row(0, named=True)

    def _choose(self, step: int) -> np.ndarray | None:
        """The next setting. None means that none is worth a run, or that a run under way must end first."""
        is_last, problem = step == self.budget - 1, self.history.problem
        if is_last and problem.tolerances and self._under_way:  # the last run uses all that is known of the margins
            return None
        recalled = self._recall(step)
        if len(problem.goals) == 1 and is_last and (setting := self._unconfirmed_best()) is not None:
            return None if self._under_way else setting
        if recalled is not None:
            return recalled
        if (setting := self._unconfirmed_rival()) is None:
            proposal = propose(self.history, 1, seed=self.seed + step, chains=self.chains, runs_left=self.budget - step)
            setting = next(iter(proposal.settings), None)
        if setting is None:
            return None if self._under_way or len(problem.goals) > 1 else self._unconfirmed_best()
        key = key_of(self.study, step, self._solver_works() or not self._outcomes)
        self.ledger.put(key_of(key, "chains"), self.chains)
        self.ledger.put(key, setting.tolist())
        return setting

    def _recall(self, step: int) -> np.ndarray | None:
        """Settings that were chosen while the solver always failed are not run once it works."""
        for worked in (True, False):
            if (recorded := self.ledger.get(key := key_of(self.study, step, worked))) is None:
                continue
            setting = np.array(recorded)
            is_wanted = worked or not self._solver_works() or self.runner.has_finished(self._row(setting, step))
            if is_wanted and self._is_new(setting):
                self.chains = self.ledger.get(key_of(key, "chains")) or {}
                return setting
        return None

    def _unconfirmed_best(self) -> np.ndarray | None:
        """A best run from the given table may come from another model, or have been typed in, so it is run again."""
        with single_threaded_blas():
            best = Verdict(self.history, self.seed, self.chains).best(first=0)
        return next(filter(self._is_new, self.history.settings[best]), None)

    def _unconfirmed_rival(self) -> np.ndarray | None:
        """A row of the given table that beats a design of the Pareto set. It either belongs there, or is wrong."""
        history, goals, feasible = self.history, len(self.history.problem.goals), self.history.ranked[0]
        if goals == 1 or history.problem.tolerances:
            return None
        losses, confirmed = history.scores[:, :goals], history.best_of(feasible[feasible >= history.given])
        rivals = [run for run in history.best_of(feasible) if (losses[run] <= losses[confirmed]).all(axis=1).any()]
        return next(filter(self._is_new, history.settings[rivals]), None)

    def _is_new(self, setting: np.ndarray) -> bool:
        return bool((self.history.runs_at(setting) < self.history.given).all())

    def _solver_works(self) -> bool:
        return any(outcome.values for outcome in self._outcomes.values())
