"""The trained classifier's verdict on a cut: a vote over its windows, and checks on its signals."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cutwise.learn.scaling import Scaling
from cutwise.learn.svm.machine import Machine
from cutwise.wear.evidence import Evidence
from cutwise.wear.health import Health
from cutwise.wear.states import CHANGE, CONTINUE, INSPECT, NOT_ZEROED, OUTSIDE, UNKNOWN, action_for

# Far from its training rows an RBF machine gives one fixed answer, which may be "new". A cut is outside
# if one feature is a whole training range beyond that range, or a tenth of them are a quarter beyond.
_FAR, _NEAR, _NEAR_SHARE = 1.0, 0.25, 0.1


@dataclass(frozen=True)
class Verdict:
    state: int | None  # None where signals that cannot be trusted would read as a healthy tool
    action: str
    warnings: tuple[str, ...]
    vote: int


@dataclass(frozen=True)
class Judge:
    """Arrays have an entry for each feature."""

    machine: Machine | None  # None if training saw one state, which only a validation fold may
    scaling: Scaling
    seen: tuple[int, ...]  # the state that each of the machine's classes stands for
    states: int
    fill: np.ndarray  # for a missing value
    may_be_missing: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray
    health: Health

    def __post_init__(self) -> None:
        arrays = (
            self.scaling.offset,
            self.scaling.spread,
            self.fill,
            self.may_be_missing,
            self.lowest,
            self.highest,
            self.health.dead_level,
        )
        features, classes = (len(self.machine.support), self.machine.classes) if self.machine else (len(self.fill), 1)
        shapes = {array.shape for array in arrays}
        if shapes != {(features,)} or len(self.seen) != classes or not set(self.seen) <= set(range(self.states)):
            raise ValueError("the classifier's parts do not fit together")

    def classify(self, rows: np.ndarray) -> np.ndarray:
        """The state of each window."""
        if self.machine is None:
            return np.full(len(rows), self.seen[0])
        return np.array(self.seen)[self.machine.classify(self.scaling(np.where(np.isnan(rows), self.fill, rows)))]

    def action(self, state: int) -> str:
        return action_for(state, states=self.states, most_worn_seen=max(self.seen))

    def verdicts(self, cuts: Sequence[Evidence]) -> list[Verdict]:
        states = self.classify(np.concatenate([cut.rows for cut in cuts]))
        ballots = np.split(states, np.cumsum([len(cut.rows) for cut in cuts])[:-1])
        return [self._verdict(cut, ballot) for cut, ballot in zip(cuts, ballots, strict=True)]

    def _verdict(self, cut: Evidence, ballot: np.ndarray) -> Verdict:
        vote = self.states - 1 - int(np.bincount(ballot, minlength=self.states)[::-1].argmax())  # ties go to more wear
        action = self.action(vote)
        health, typical, is_missing = self.health, cut.typical[None], np.isnan(cut.typical)
        is_missing = (is_missing & ~self.may_be_missing | is_missing.all()) & (NOT_ZEROED not in cut.warnings)
        is_clipped = health.clipped(typical, cut.pinned[None])[0]
        faults = health.faults(health.dead(typical)[0], is_clipped, is_missing, bool(health.idle(typical)[0]))
        outside = [OUTSIDE] if self._is_outside(cut.typical) else []
        warnings = tuple(dict.fromkeys([*faults, *cut.warnings, *outside]))

        if faults or not cut.is_trusted:
            return Verdict(
                None if action == CONTINUE else vote, CHANGE if action == CHANGE else UNKNOWN, warnings, vote
            )
        if action == CONTINUE and OUTSIDE in warnings:
            action = INSPECT
        return Verdict(vote, action, warnings, vote)

    def _is_outside(self, typical: np.ndarray) -> bool:
        beyond = np.maximum(self.lowest - typical, typical - self.highest) - 1e-9 * np.abs(self.highest)
        span = self.highest - self.lowest
        return bool((beyond > _FAR * span).any() or (beyond > _NEAR * span).mean() >= _NEAR_SHARE)
