"""Finding the cuts in a stream of samples: their steady parts, and the air around them.

A cut is given out about two seconds after it ends. Nothing depends on how the stream is split into blocks.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cutwise.io.recordings import Signals
from cutwise.io.source import Block
from cutwise.signals import air
from cutwise.signals.air import SPAN
from cutwise.signals.frames import Frames, force_weights

_LOOK_AHEAD = 8 * SPAN  # frames
_LONGEST_RAMP = 80 * SPAN
_HISTORY = _LONGEST_RAMP + 2 * _LOOK_AHEAD
_STEADY, _TOUCHING = 0.97, 0.1  # shares of the level ahead
_FAINT = 0.04  # of a recording's strongest cut


@dataclass(frozen=True)
class Zero:
    """What the channels would read in air: a straight line in time."""

    sample: float
    level: np.ndarray
    drift: np.ndarray  # for each sample

    def at(self, samples: np.ndarray) -> np.ndarray:
        return self.level + np.outer(samples - self.sample, self.drift)


@dataclass(frozen=True)
class Cut:
    """Places are samples from the start of the stream."""

    start: int
    end: int
    steady_start: int
    steady_end: int
    anchor: int  # where its windows are counted from
    zero: Zero | None  # None if there was no air
    strength: float = 0.0


@dataclass
class _Draft:
    """Places are frames."""

    start: int
    before: Zero | None  # None for a cut that the stream began in
    cursor: int  # no earlier frame is steady
    steady_start: int | None = None
    steady_end: int = 0
    end: int = 0
    left: int = 0  # when the exit was noticed
    strength: float = 0.0


class CutFinder:
    def __init__(self, signals: Signals) -> None:
        self._frames = Frames(signals.known_rate(), len(signals.channels))
        self._weights = force_weights(signals.channels, signals.units)
        self._has_forces = bool(self._weights.any())
        self._memory, self._marks = air.new_memory(len(signals.channels))
        self._position = 0
        self._open: _Draft | None = _Draft(0, None, 0)
        self._ended: _Draft | None = None  # waiting for the air after it to settle
        self._opening = self._frames  # the first frames, which are judged only when air has shown the zero
        self._drift = np.zeros(len(signals.channels))

    @property
    def anchors(self) -> list[int]:
        """Those of the cuts not yet given out, where known."""
        anchors = [self._anchor(draft) for draft in (self._ended, self._open) if draft]
        return [anchor for anchor in anchors if anchor is not None]

    @property
    def phase(self) -> int:
        return int(self._marks[air.PHASE])

    @property
    def has_cut_waiting(self) -> bool:
        return self._ended is not None

    @property
    def horizon(self) -> int:
        """No anchor that is still to come lies before this sample."""
        is_searching = self._open and self._anchor(self._open) is None
        earliest = self._open.cursor if self._open and is_searching else self._position
        return max(0, min(earliest, self._position - air.CONFIRMATION)) * self._frames.size

    def push(self, block: Block) -> list[Cut]:
        frames, cuts = self._frames, []
        frames.add(block)
        if frames.first == 0:
            self._opening = copy(frames)
        while self._position <= frames.end - SPAN:
            due = self._ended.left + air.SETTLING if self._ended else frames.end
            event, self._position = air.next_event(
                frames.means, frames.variances, frames.first, self._position, min(due, frames.end - SPAN + 1),
                self._memory, self._marks, self._weights, self._has_forces,
            )  # fmt: skip
            if self._ended and (event == air.ENTERED or self._position >= due):
                cuts.append(self._close(self._ended, self._air()))
            if event == air.ENTERED:
                start = max(0, self._position - air.CONFIRMATION)
                self._open = _Draft(start, self._air(), start)
            elif event == air.LEFT and self._open:
                self._ended, self._open = self._trimmed(self._open, self._position - 1), None
        if self._open and self._open.before:
            self._seek_steady(self._open, frames, self._open.before, self._position, is_over=False)
        frames.forget_before(self._position - _HISTORY)
        return cuts

    def finish(self) -> list[Cut]:
        if self._ended:
            return [self._close(self._ended, self._air())]
        if self._open and self._open.before:
            return [self._close(self._trimmed(self._open, self._frames.end), None)]
        return [whole_cut(self._frames.samples)] if self._open else []

    def _anchor(self, draft: _Draft) -> int | None:
        if draft.before is None:
            return 0
        return None if draft.steady_start is None else draft.steady_start * self._frames.size

    def _air(self) -> Zero:
        middle = (self._marks[air.AIR_AT] + SPAN / 2) * self._frames.size
        return Zero(middle, self._memory[air.AIR, air.MEAN].copy(), self._drift)

    def _trimmed(self, draft: _Draft, end: int) -> _Draft:
        zero = self._air()
        if draft.before:
            self._seek_steady(draft, self._frames, draft.before, end, is_over=True)
        else:
            self._seek_steady(draft, self._opening, zero, end, is_over=True)
        first = max(draft.start, end - _LONGEST_RAMP - _LOOK_AHEAD)
        powers = self._frames.powers(first, end, zero.level, self._weights)[::-1]
        steady, touching = _edge(powers, 0, is_over=True)
        draft.steady_end, draft.end, draft.left = end - steady - SPAN // 2, end - (touching or 0), end
        draft.strength = float(np.sqrt(powers.mean())) if len(powers) else 0.0
        return draft

    def _seek_steady(self, draft: _Draft, frames: Frames, zero: Zero, end: int, *, is_over: bool) -> None:
        if draft.steady_start is None:
            end = min(end, draft.start + _LONGEST_RAMP + _LOOK_AHEAD + SPAN)
            powers = frames.powers(draft.start, end, zero.level, self._weights)
            steady, touching = _edge(powers, draft.cursor - draft.start, is_over=is_over)
            draft.cursor = draft.start + steady
            if touching is not None:
                # A stretch that is level on average may still begin on the ramp.
                draft.steady_start = draft.cursor + SPAN // 2 * (draft.cursor > 0)
                draft.start += touching

    def _close(self, draft: _Draft, after: Zero | None) -> Cut:
        before, size = draft.before, self._frames.size
        if before and after:
            self._drift = np.nan_to_num((after.level - before.level) / (after.sample - before.sample))
        known = before or after or self._air()
        level = (
            known.level
            if after is None
            else np.where(np.isnan(known.level), after.at(np.array([known.sample]))[0], known.level)
        )
        steady_start = (draft.steady_start or 0) * size
        self._ended = None
        return Cut(
            draft.start * size,
            draft.end * size,
            steady_start,
            max(steady_start, draft.steady_end * size),
            self._anchor(draft) or 0,
            Zero(known.sample, level, self._drift),
            draft.strength,
        )


def whole_cut(samples: int) -> Cut:
    return Cut(0, samples, 0, samples, 0, None)


def is_faint(cuts: Sequence[Cut]) -> list[bool]:
    """Before the first real cut, a stream cannot know that a knock or a spindle's start was nothing."""
    strongest = max((cut.strength for cut in cuts), default=0.0)
    return [cut.strength < _FAINT * strongest for cut in cuts]


def _edge(powers: np.ndarray, first: int, *, is_over: bool) -> tuple[int, int | None]:
    """The first frame from `first` on that is as strong as those ahead, and the first that touches the work.

    If more frames are needed, gives the frame to go on from, and None.
    """
    if len(powers) < SPAN:
        return 0, 0 if is_over else None
    levels = sliding_window_view(powers, SPAN).mean(axis=1)
    last = len(levels) if is_over else len(levels) - _LOOK_AHEAD + 1
    for frame in range(first, last):
        ahead = np.sort(levels[frame : frame + _LOOK_AHEAD])
        level = ahead[3 * len(ahead) // 4]
        if levels[frame] >= _STEADY**2 * level or frame >= _LONGEST_RAMP:
            return frame, int(np.argmax(powers >= _TOUCHING**2 * level))
    return max(first, last), None
