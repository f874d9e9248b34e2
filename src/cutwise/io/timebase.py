"""A recording's time column: its step, and the places where it breaks."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cutwise.errors import CutwiseError, warn
from cutwise.io.source import ABSENT, BLOCK_VALUES, Block

_DAY = 86_400.0
_MOST_BREAKS = 0.25  # of the steps; with more there is no usual step
_WANDER = 1e-3  # between a computer's clock and the sampler's
_FEWEST_FOR_ROUGH = 50
_LONGEST_FILL = 20_000_000  # samples


@dataclass(frozen=True)
class Pace:
    """In the time column's own unit."""

    step: float
    doubt: float  # of `step`, as a share
    shortest: float  # a step outside these is a break
    longest: float
    stray: float  # how far times may lie from even steps


def find_pace(times: np.ndarray) -> Pace | None:
    """The usual step of the first times, or None if they have none."""
    steps = np.diff(times)
    steps = steps[~np.isnan(steps)] if np.isnan(steps.sum()) else steps
    if len(steps) and steps.min() < 0:
        _pass_midnight(steps)
    if not len(rises := steps[:20_000][steps[:20_000] > 0]):
        return None
    tick = float(np.median(rises))
    # Stamps that were rounded or taken by software make many odd steps, yet stay near a line.
    is_rough = np.mean(steps > 1.5 * tick) > 0.02 or np.sum(np.abs(steps) < 0.5 * tick) > 2
    for shortest, longest in [(-1.0, 5.0)] * bool(is_rough and len(steps) >= _FEWEST_FOR_ROUGH) + [(0.49, 1.51)]:
        usual = steps[(steps > shortest * tick) & (steps < longest * tick)]
        if len(usual) >= (1 - _MOST_BREAKS) * len(steps) and usual.min() > -0.9 * tick and usual.sum() > 0:
            # Where many samples share a stamp, only those from one tick to another show the step.
            whole = usual
            if is_rough and 1 < len(ticks := np.flatnonzero(usual > 0)) < len(usual) / 2:
                whole = usual[ticks[0] + 1 : ticks[-1] + 1]
            step = _shortest(float(whole.mean()), 2 * np.spacing(abs(times[0]) + usual.sum()) / len(whole))
            stray = float(np.ptp(np.cumsum(usual - step)))
            if stray <= 2.5 * tick + (shortest > 0) * _WANDER * step * len(usual):
                return Pace(step, stray / (step * len(usual)), shortest * tick, longest * tick, 2.5 * tick)
    return None


def _pass_midnight(steps: np.ndarray) -> None:
    steps[np.abs(steps + _DAY) < 60] += _DAY


def _shortest(step: float, doubt: float) -> float:
    """With the fewest digits that fit. A float keeps few of those of a time since 1970."""
    return next((own for digits in range(15) if abs((own := float(f"{step:.{digits}e}")) - step) <= doubt), step)


def is_evenly_rising(values: np.ndarray) -> bool:
    """Whether a column with no name is time."""
    values = values[~np.isnan(values)]
    return len(values) >= 4 and bool((np.diff(values) >= 0).all()) and find_pace(values) is not None


def evenly_spaced(blocks: Iterator[Block], pace: Pace, name: str, source: str) -> Iterator[Block]:
    """Blocks without their first track, which is time. Where it jumps ahead, absent samples fill the gap."""
    previous, rows, filled = np.nan, 0, 0
    gaps: list[int] = []
    restarts: list[int] = []
    for times, *channels in blocks:
        steps = np.diff(times, prepend=previous)
        breaks = np.zeros(0, int)
        usual = steps[1:]
        if not pace.shortest < steps.min() <= steps.max() < pace.longest:
            times = _without_holes(times, pace.step)
            steps = np.diff(times, prepend=previous)
            _pass_midnight(steps)
            is_break = (steps <= pace.shortest) | (steps >= pace.longest)
            breaks, usual = np.flatnonzero(is_break), steps[~is_break & ~np.isnan(steps)]
        lost = np.maximum(0, np.rint(steps[breaks] / pace.step) - 1)
        off = abs(usual.sum() - pace.step * len(usual)) - pace.stray * (1 + len(breaks))
        if off > (_WANDER + pace.doubt) * pace.step * len(usual) or len(breaks) > 2 + _MOST_BREAKS * len(times):
            raise CutwiseError(f"{source}, after sample {rows:,}: the step of '{name}' changes. Split the file there.")
        if filled + lost.sum() > _LONGEST_FILL + rows:
            jump = int(breaks[lost.argmax()])
            raise CutwiseError(
                f"{source}, sample {rows + jump + 1:,}: '{name}' jumps by {steps[jump]:g}. Split the file there."
            )
        gaps += (rows + breaks[lost > 0])[: 1000 - len(gaps)].tolist()
        restarts += (rows + breaks[lost == 0])[: 1000 - len(restarts)].tolist()
        yield from _with_gaps(channels, breaks, lost.astype(int))
        previous, rows, filled = times[-1], rows + len(times), filled + int(lost.sum())
    if gaps:
        warn(f"{source}: '{name}' has gaps, the first after sample {gaps[0]:,}. {filled:,} samples count as missing.")
    if restarts:
        warn(f"{source}: '{name}' stops or starts again, first after sample {restarts[0]:,}. The parts are joined.")


def _without_holes(times: np.ndarray, step: float) -> np.ndarray:
    """A row with no time follows the one before it."""
    places = np.arange(len(times))
    known = np.maximum.accumulate(np.where(np.isnan(times), 0, places))
    return times[known] + step * (places - known)


def _with_gaps(channels: Block, breaks: np.ndarray, lost: np.ndarray) -> Iterator[Block]:
    if lost.sum() <= BLOCK_VALUES // len(channels):
        places = np.repeat(breaks, lost)
        yield [np.insert(values, places, ABSENT) for values in channels] if len(places) else channels
        return
    first, most = 0, BLOCK_VALUES // len(channels)
    for place, count in zip(breaks, lost, strict=True):
        yield [values[first:place] for values in channels]
        yield from ([np.full(min(most, count - done), ABSENT)] * len(channels) for done in range(0, count, most))
        first = place
    yield [values[first:] for values in channels]
