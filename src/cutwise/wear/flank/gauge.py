"""All that is learned from some tools: the estimators with their intervals, life left, and the checks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from cutwise.learn.intervals import Band
from cutwise.wear.evidence import evenly
from cutwise.wear.flank.calibration import Calibrated, calibrate, life_band
from cutwise.wear.flank.cuts import Cuts, InContext
from cutwise.wear.flank.envelope import Envelope, learn_envelope
from cutwise.wear.flank.inputs import Inputs
from cutwise.wear.flank.lives import Lives, fit_lives, wear_curves
from cutwise.wear.flank.memory import Memory, Recalled
from cutwise.wear.flank.training import MOST_TOOLS, choose_examples, fresh_age
from cutwise.wear.health import Health

_MOST_CHECKED_VALUES, _FEWEST_CHECKED = 2_000_000, 20


@dataclass(frozen=True)
class Gauge:
    limit: float  # mm
    tools: int
    mean_wear: float
    health: Health
    fresh_age: float
    inputs: Inputs
    full: Calibrated
    late: Calibrated  # for a tool that was not seen fresh
    clock_inputs: Inputs
    clock: Calibrated  # time and conditions alone
    envelope: Envelope
    lives: Lives
    life_band: Band

    def memory(self) -> Memory:
        return Memory(self.health, self.envelope.conditions.shape[1], self.fresh_age)

    def by_clock(self, cuts: InContext) -> np.ndarray:
        return self.clock.estimator(self.clock_inputs, self.clock_inputs(cuts))


def fit_gauge(tools: Sequence[Cuts], learn_health: Callable[[Sequence[Cuts]], Health], limit: float) -> Gauge:
    """Every tool needs at least one measurement."""
    tools = [tools[tool] for tool in evenly(MOST_TOOLS, len(tools))]
    # The checks look at every cut of a tool, so of a huge study they take fewer tools.
    share = _MOST_CHECKED_VALUES / max(sum(cuts.features.size for cuts in tools), 1)
    checked = [tools[tool] for tool in evenly(max(int(share * len(tools)), _FEWEST_CHECKED), len(tools))]
    health, fresh, conditions = learn_health(checked), fresh_age(tools), tools[0].conditions.shape[1]

    def recall(cuts: Cuts) -> Recalled:
        return Memory(health, conditions, fresh).recall(cuts)

    recalled = list(map(recall, checked))
    examples = choose_examples(tools, recalled if len(checked) == len(tools) else map(recall, tools))
    every = np.arange(len(health.channels))
    inputs, (full, late), held_out = calibrate(examples, every, health.channels, ways=(True, False))
    clock_inputs, (clock,), _ = calibrate(examples, every[:0], health.channels, ways=(False,))
    parts = inputs(examples)
    curves = wear_curves(examples, full.estimator(inputs, parts))
    lives = fit_lives(examples, curves, parts.conditions, limit)
    return Gauge(
        limit=limit,
        tools=len(tools),
        mean_wear=float(examples.wear[examples.is_measured].mean()),
        health=health,
        fresh_age=fresh,
        inputs=inputs,
        full=full,
        late=late,
        clock_inputs=clock_inputs,
        clock=clock,
        envelope=learn_envelope(recalled, inputs, max(float(np.nanmax(cuts.wear)) for cuts in tools)),
        lives=lives,
        life_band=life_band(examples, curves, parts.conditions, held_out, lives),
    )
