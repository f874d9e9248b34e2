"""Finding the cuts in a stream of samples: their steady parts, and the air around them.

A cut is given out about two seconds after it ends. Nothing depends on how the stream is split into blocks.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cutwise.io.recordings import Signals
from cutwise.io.source import Block
from cutwise.signals import air
from cutwise.signals.air import SPAN
from cutwise.signals.frames import Frames, force_weights
from cutwise.signals.windows import column_medians
from cutwise.signals.zeroing import Quiet, Zero, Zeroing

_LOOK_AHEAD = 8 * SPAN  # frames
_LONGEST_RAMP = 80 * SPAN
_HISTORY = _LONGEST_RAMP + 2 * _LOOK_AHEAD
_STEADY, _TOUCHING = 0.97, 0.1  # shares of the level ahead
_SHORTEST_QUIET_CUT, _LONGEST_QUIET_CUT = 6 * SPAN, 480 * SPAN  # of a lighter cut that looks like air


@dataclass(frozen=True)
class Cut:
    """Places are samples from the start of the stream."""

    start: int
    end: int
    steady_start: int
    steady_end: int
    anchor: int  # where its windows are counted from
    zero: Zero | None  # None if there was no air, or it may have been lighter cutting
    strength: float = 0.0

    @property
    def is_in_doubt(self) -> bool:
        """It stands out from quiet stretches that gave no zero."""
        return self.zero is None and self.strength > 0


@dataclass
class _Draft:
    """Places are frames."""

    start: int
    before: Quiet | None  # None for a cut that the stream began in
    cursor: int  # no earlier frame is steady
    steady_start: int | None = None
    steady_end: int = 0
    end: int = 0
    left: int = 0  # when the exit was noticed
    strength: float = 0.0
    average: np.ndarray = field(default_factory=lambda: np.empty(0))  # its stretch, in the rows of `air`


class CutFinder:
    def __init__(self, signals: Signals) -> None:
        held = list(map(signals.channels.index, signals.held))
        self._frames = Frames(signals.known_rate(), len(signals.channels), held)
        self._weights = force_weights(signals.channels, signals.units)
        self._has_forces = bool(self._weights.any())
        self._memory, self._marks = air.new_memory(len(signals.channels))
        self._position = 0
        self._open: _Draft | None = _Draft(0, None, 0)
        self._ended: _Draft | None = None  # waiting for the air after it to settle
        self._opening = self._frames  # the first frames, which are judged only when air has shown the zero
        self._quiet: _Draft | None = None  # the stretch since the last exit, while it may be a lighter cut
        self._quiet_since = 0
        self._zeroing = Zeroing(self._weights, self._has_forces, signals.known_rate())

    @property
    def anchors(self) -> list[int]:
        """Those of the cuts not yet given out, where known."""
        anchors = [self._anchor(draft) for draft in (self._ended, self._quiet, self._open) if draft]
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
            if event in (air.ENTERED, air.DEEPENED):
                cuts += self._enter(is_deeper=event == air.DEEPENED)
            elif event != air.NOTHING:
                self._leave(is_cut=event == air.LEFT)
        if self._quiet and self._position > self._quiet.start + _LONGEST_QUIET_CUT + air.CONFIRMATION:
            self._quiet = None
        if self._open and self._open.before:
            self._seek_steady(self._open, frames, self._open.before, self._position, is_over=False)
        frames.forget_before(self._position - _HISTORY)
        return cuts

    def finish(self) -> list[Cut]:
        if self._open and self._open.before:
            return [self._close(self._trimmed(self._open, self._frames.end, self._air()), None)]
        if self._open:
            return [whole_cut(self._frames.samples)]
        cuts = [self._close(self._ended, self._air())] if self._ended else []
        return cuts + self._quiet_cut(self._frames.end, None)

    def _enter(self, *, is_deeper: bool) -> list[Cut]:
        start, before = max(0, self._position - air.CONFIRMATION), self._air()
        if is_deeper and self._open and self._open.before:
            before = self._open.before
            cuts = [self._close(self._trimmed(self._open, start, before), None)]
        elif cuts := self._quiet_cut(start, self._memory[air.NOW, air.MEAN]):
            before = self._zeroing.air or before
        self._open = _Draft(start, before, start)
        return cuts

    def _leave(self, *, is_cut: bool) -> None:
        self._quiet_since = left = self._position - 1
        if is_cut and self._open:
            quiet, before = self._air(), self._open.before
            self._ended = self._trimmed(self._open, left, quiet)
            if before and self._zeroing.has_moved(before, quiet, self._ended.average):
                self._quiet = _Draft(left, before, left, left + SPAN, average=self._ended.average)
        self._open = None

    def _quiet_cut(self, end: int, following: np.ndarray | None) -> list[Cut]:
        """The stretch since the last exit, if it was a lighter cut. `following` is the level that ends it."""
        draft, self._quiet, known = self._quiet, None, self._zeroing.air
        if not (draft and known and _SHORTEST_QUIET_CUT <= end - draft.start <= _LONGEST_QUIET_CUT):
            return []
        # The end of a slow exit is no cut of its own.
        powers = self._frames.powers(
            max(draft.start + SPAN, end - _LOOK_AHEAD - SPAN), end - SPAN, known.level, self._weights
        )
        early, late = (half.mean() for half in np.array_split(powers, 2))
        if late < _STEADY**2 * early or not self._zeroing.is_lighter(self._air(), known, draft.average, following):
            return []
        draft.before = known
        return [self._close(self._trimmed(draft, end, known), None)]

    def _anchor(self, draft: _Draft) -> int | None:
        if draft.before is None:
            return 0
        return None if draft.steady_start is None else draft.steady_start * self._frames.size

    def _air(self) -> Quiet:
        """The latest air, with the slope and the noise of the two seconds that lead up to it."""
        frames, stretch, at = self._frames, self._memory[air.AIR], int(self._marks[air.AIR_AT])
        first = max(self._quiet_since, at - _LOOK_AHEAD, self._position - _HISTORY)
        count = max(0, at + SPAN - first) // SPAN
        drift, noise = np.zeros(len(self._weights)), stretch[air.NOISE].copy()
        if count > 1:
            part = slice(at + SPAN - count * SPAN - frames.first, at + SPAN - frames.first)
            means, noises = (
                own[part].reshape(count, SPAN, -1).mean(axis=1) for own in (frames.means, frames.variances)
            )
            lag = count // 2  # medians, because the end of a ramp or a knock may lie among them
            drift = np.nan_to_num(column_medians(means[lag:] - means[:-lag])) / (lag * SPAN * frames.size)
            noise = column_medians(noises)
        middle = (at + SPAN / 2) * frames.size
        return Quiet(middle, stretch[air.MEAN].copy(), drift, noise, max(1, count) * SPAN * frames.size)

    def _trimmed(self, draft: _Draft, end: int, zero: Zero) -> _Draft:
        draft.average = self._memory[air.CUT].copy()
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

    def _close(self, draft: _Draft, after: Quiet | None) -> Cut:
        size = self._frames.size
        steady_start = (draft.steady_start or 0) * size
        self._ended = None
        return Cut(
            draft.start * size,
            draft.end * size,
            steady_start,
            max(steady_start, draft.steady_end * size),
            self._anchor(draft) or 0,
            self._zeroing.zero(draft.before, after, draft.average),
            draft.strength,
        )


def whole_cut(samples: int) -> Cut:
    return Cut(0, samples, 0, samples, 0, None)


def is_faint(cuts: Sequence[Cut]) -> list[bool]:
    """Before the first real cut, a stream cannot know that a knock or a spindle's start was nothing."""
    strongest = max((cut.strength for cut in cuts), default=0.0)
    return [cut.strength < air.FAINTEST * strongest for cut in cuts]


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
