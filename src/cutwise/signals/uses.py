"""Splitting a control's log into uses: one tool in one operation on one part.

The context says where a use starts and ends. Where the log has too little of it, pauses of the spindle and the load do.
"""

import re
from collections import Counter, deque
from math import inf, isnan, nan
from typing import NamedTuple

import numpy as np

from cutwise.io import log_columns as log
from cutwise.io.log_columns import LogColumns
from cutwise.signals.frames import END, FRAME, GAP, NEW_EDGE, PAUSE, POSITION, TIME, add_moments
from cutwise.signals.load import LoadFigures, measure_load

_LONGEST_USE, _LONGEST_UNPROVEN = 36_000, 6_000  # frames; the second while the context has never changed
_LONGEST_HOLD, _LONGEST_STEP = 3600.0, 2.0  # s that a value holds in a log of changes, and in an evenly sampled one
_PAUSE_ALONE, _PAUSE_WITH_TOOL, _LONG_PAUSE, _SHORT_PASS, _AFTER_SHORT_PASS = 10, 50, 600, 30, 100  # frames
_SHORTEST, _SHORTEST_LIGHT, _LONGEST_HANDOVER = 0.5, 1.5, 10.0  # s
_HIGHEST_IDLE = 20.0  # percent
_FEWEST_SAMPLES, _MOST_SEQUENCES = 4, 10_000
_SLOW_STEP, _CLEAR_STEPS, _VISIBLE_STEPS = 8, 10.0, 2.5  # frames between samples; steps of the load over idle
_NOT_CUTTING = re.compile(
    r"0|-*|none|idle|air|rapid|prep|start(ing)?|end|reposition.*|tool.?change|(un)?load(ing)?", re.I
)


class Context(NamedTuple):
    tool: str | None = None
    operation: str | None = None
    part: str | None = None
    program: str | None = None


class Use(NamedTuple):
    """One use of a tool, as the log shows it."""

    context: Context
    figures: LoadFigures
    shape: list[float]
    cutting: float  # s
    resolution: float  # of the load; coarser for a slow log, which shows only chance moments of it
    step: float  # s between samples
    has_gap: bool
    span: tuple[float, float]  # the log's times at its start and end

    @property
    def idle(self) -> float:
        """The idle load, or 0 if the log has not shown it."""
        return 0.0 if isnan(self.figures.idle) else self.figures.idle


class NewEdge(NamedTuple):
    tool: str | None
    word: str | None  # in the log's cell, which may say why the old edge came out


class Gap(NamedTuple):
    cause: str


Finding = Use | NewEdge | Gap
Stay = tuple[str | None, ...]  # a tool's time in the spindle: the tool before it, itself, and the next


class UseMeter:
    """Push a log's blocks, of any size, and get each use when it has ended. It holds the frames of one use."""

    def __init__(self, columns: LogColumns, *, is_resumed: bool = False) -> None:
        self.columns, self.context = columns, Context()
        self.position = 0.0  # of the moment from which the log must be read again to get the use under way
        self.has_gap = False  # in the use under way
        self._latest = np.full(log.OVERRIDE + 1, nan)  # the values of the latest moment
        self._latest[log.NEW_TOOL] = np.inf if is_resumed else 0.0  # that moment's new edge has been counted
        self._frame = np.zeros(5)  # the state of `add_moments`
        self._parts: list[np.ndarray] = []
        self._count = self._examined = self._viewed = 0  # frames
        self._timed = 0, 0.0  # frames, and `seconds_under_way` then
        self._steps, self._step, self._resolution = deque[float](maxlen=256), 1, 0.0
        self._is_proven = False  # the context has changed after cutting, so it does follow the work
        self._turned = inf  # frames since the spindle last stood
        self._stops, self._first_stop = 0, 0  # stops in a row that came soon after a cut; the frames before the first
        self._is_alone = not any(map(columns.has, (log.TOOL, log.OPERATION, log.PART)))
        self._is_named = columns.has(log.OPERATION) or columns.has(log.PART)
        self._is_marked = "cutting" in columns.roles.context
        self._has_motion = columns.has(log.FEED) or not {"cutting", "rapid"}.isdisjoint(columns.roles.context)
        self._previous: Context | None = None  # of the use before
        self._has_cut = False  # under this context
        self._longest: tuple[int, Context] = 0, Context()  # of the short blocks that were joined
        self._block_start = 0
        self._sequences: set[tuple[str | None, ...]] = set()  # a tool and an operation that have cut, and the next tool
        self._stands = Counter[str | None]()  # by tool: uses in which zero was a standing spindle, less the others
        self._stays: dict[Stay, Counter[int]] = {}  # how often each had so many uses
        self._idles: dict[str | None, float] = {}  # by tool, the latest last

    @property
    def _follows_work(self) -> bool:
        """Whether the context alone ends the uses."""
        return self._is_named and (self._is_proven or self.columns.has(log.PART))

    @property
    def is_running(self) -> bool:
        return not (
            self._latest[log.STATE] > log.IN_AIR or self._latest[log.SPEED] == 0 or isnan(self._latest[log.LOAD])
        )

    @property
    def is_in_gap(self) -> bool:
        return self.has_gap or isnan(self._latest[log.LOAD])

    @property
    def is_held(self) -> bool:
        return bool(self._latest[log.STATE] == log.HELD)

    @property
    def has_cut_waiting(self) -> bool:
        """Whether the use under way has cut, and has left the work."""
        passes = self._measure(self._frames())[2].tolist() if self._count else []
        return len(passes) > 0 and (passes[-1][1] < self._count - 2 or not self.is_running) and not self.is_held

    def seconds_under_way(self) -> float:
        """The time in the passes of the use under way. It is worked out again once it has grown by a second."""
        if not 0 <= self._count - self._timed[0] < 1 / FRAME + self._count / 100 or not self._count:
            self._timed = self._count, LoadFigures(*self._measure(self._frames())[0]).loaded if self._count else 0.0
        return float(self._timed[1])

    def views_under_way(self) -> list[Use]:
        """The use under way as it is now and as it was 3 s ago, at most once a second, and if both show a long pass.

        A run-up or a braking that is cut short can look like part of the cut in one of them, but not in both.
        """
        if self._count <= 2 * _SHORT_PASS or 0 <= self._count - self._viewed < 1 / FRAME:
            return []
        self._viewed, views = self._count, []
        for frames in (self._frames(), self._frames()[:, :-_SHORT_PASS]):
            values, shape, *_ = self._measure(frames)
            views.append(self._described(frames, self.context, LoadFigures(*values.tolist()), shape))
        return views if all(use.figures.loaded > FRAME * _SHORT_PASS for use in views) else []

    def push(self, block: np.ndarray) -> list[Finding]:
        if not block.shape[1]:
            return []
        self._learn_steps(block)
        longest = _LONGEST_HOLD if self.columns.is_held else max(_LONGEST_STEP, 10 * FRAME * self._step)
        found: list[Finding] = []
        done = 0
        while done < block.shape[1]:
            frames, marks, done = add_moments(
                block, done, self.columns.places, self._latest, self._frame, longest, self._is_marked
            )
            first = 0
            for stop, reason, position, time, flag, *labels in marks.tolist():
                found += self._add(frames[:, first : (first := int(stop))])
                found += self._interrupt(int(reason), position, time, flag, labels)
            found += self._add(frames[:, first:])
        if not self._count:  # an idle machine has nothing to read again
            self.position = self._latest[log.POSITION]
        return found

    def lose(self) -> None:
        """Note that moments are missing here."""
        self._latest[log.TIME], self.has_gap = nan, True

    def close(self, *, is_cut: bool = False) -> list[Finding]:
        """End the use here. If `is_cut` is set, someone has said that it was a cut."""
        return self._close(None, self._latest[log.POSITION] + 1, is_cut=is_cut)

    def _learn_steps(self, block: np.ndarray) -> None:
        """How often the log is sampled, and whether its load is in whole steps."""
        if len(self._steps) < 256 or self.columns.is_held:
            steps = np.diff(block[log.TIME, :2000], prepend=self._latest[log.TIME])
            # The other columns of one sample may each come a moment later, in rows of their own.
            is_sample = (steps > 0.02) | (np.diff(block[log.LOAD, :2000], prepend=self._latest[log.LOAD]) != 0)
            self._steps.extend(steps[(steps > 1e-4) & (is_sample | (not self.columns.is_held))].tolist())
            if self._steps:
                self._step = int(np.clip(round(sorted(self._steps)[len(self._steps) // 5] / FRAME), 1, 10))
        values = block[log.LOAD, :: 1 + block.shape[1] // 20_000]
        if self._resolution >= 0 and len(values := values[values > 0]):
            self._resolution = 1.0 if (values == np.round(values)).all() else -1.0

    def _add(self, frames: np.ndarray) -> list[Finding]:
        found: list[Finding] = []
        for first in range(0, frames.shape[1], _LONGEST_UNPROVEN):
            self._parts.append(part := frames[:, first : first + _LONGEST_UNPROVEN])
            self._count, self._turned = self._count + part.shape[1], self._turned + part.shape[1]
            if self._count > _LONGEST_UNPROVEN and not (self._is_proven or self._follows_work or self._is_marked):
                self._is_alone = self._is_alone or len(self._count_stops()) > 2
            if self._is_alone and not self._is_marked and self._count >= self._examined + _PAUSE_ALONE:
                found += self._split()
            if self._count >= _LONGEST_USE:
                found += self._close(None, self._parts[-1][POSITION, -1] + 1)
        return found

    def _interrupt(self, reason: int, position: float, time: float, flag: float, labels: list[float]) -> list[Finding]:
        if reason == GAP:
            self.has_gap |= self._count > 0
            return [Gap(f"the log has no values from {self.columns.moment(time)}")]
        if reason in (PAUSE, END):
            found = [] if reason == PAUSE and self._follows_work else self._stop(position)
            self._has_cut &= reason == PAUSE
            return found
        old, new = self.context, Context(*map(self.columns.label, labels))
        if reason == NEW_EDGE:
            return [*self._close(None, position), NewEdge(new.tool, self.columns.label(flag))]
        self._is_proven |= self._previous is not None or self._count >= self._shortest()
        if new._replace(operation=old.operation) == old and self._count < self._shortest():
            # A program's blocks can be too short to judge. They are joined, under the name of the longest.
            self._longest = max(self._longest, (self._count - self._block_start, old), key=lambda own: own[0])
            self.context, self._block_start = new, self._count
            return []
        found = self._close(new, position)
        self._is_alone &= not self._is_proven
        self.context, self._has_cut = new, False
        return found

    def _stop(self, position: float) -> list[Finding]:
        """The spindle or the program has stopped. The first such stretch waits for the next, to show what it was."""
        self._turned = 0
        if self._count <= self._first_stop or self._follows_work or self._is_marked:
            return [] if self._first_stop else self._close(None, position)
        self._stops = self._stops + 1 if self._count - self._first_stop < _LONGEST_UNPROVEN else 0
        if self._stops == 1 and not (self._is_proven or self._is_alone):
            self._first_stop = self._count
            return []
        return self._close(None, position)

    def _count_stops(self) -> np.ndarray:
        """Note the stops that only the load shows. Returns the passes."""
        values, _, passes, stops = self._measure(self._frames())
        if not len(stops) and _idles_at_zero(LoadFigures(*values)):  # so a stop looks like any pause
            self._turned = inf
        if len(stops):
            self._turned = self._count - int(stops[-1, 1])
            self._stops = int(np.count_nonzero(stops[:, 0])) * (len(stops) * _LONGEST_UNPROVEN > self._count)
        return passes

    def _pause(self) -> int:
        """The frames in air that end a use. Where the spindle stops between parts, a pause is only a pause."""
        has_tools = self._is_proven and not self._is_alone
        if (self._turned < _LONGEST_UNPROVEN if has_tools else self._stops > 1) and self.columns.has(log.TOOL):
            return _LONG_PAUSE
        return _PAUSE_WITH_TOOL if has_tools else _PAUSE_ALONE

    def _shortest(self) -> float:
        return max(_SHORTEST / FRAME, _FEWEST_SAMPLES * self._step)

    def _frames(self) -> np.ndarray:
        if len(self._parts) > 1:
            self._parts = [np.concatenate(self._parts, axis=1)]
        return self._parts[0]

    def _measure(self, frames: np.ndarray) -> tuple[np.ndarray, ...]:
        is_known = self._stands[self.context.tool] > 1
        return measure_load(np.ascontiguousarray(frames), self._step, max(self._resolution, 0.0), is_known)

    def _split(self, stay: Stay | None = None) -> list[Finding]:
        """Take off each use that a pause has ended. With `stay`, no more frames follow, and the rest is a use too."""
        frames, first, pieces = self._frames(), 0, list[tuple[Use, bool]]()
        ends = self._pauses(frames, self._pause(), is_final=stay is not None)
        for end, is_stop in [*ends, *[(self._count, True)] * bool(stay and ends)]:
            use = self._use(frames[:, first:end])
            least = FRAME * _PAUSE_WITH_TOOL if end == self._count else _SHORTEST_LIGHT
            pieces.append((use, is_stop and bool(use.figures.has_run_up) and use.figures.feeding >= least))
            first = end
        self._examined = self._count + self._count // 50 - first
        longest = max((use.figures.loaded for use, _ in pieces), default=0.0)
        is_kept = [is_own or (_has_real_pass(use.figures, longest) and not self._is_jog(use)) for use, is_own in pieces]
        usual = self._usual_uses(stay, sum(is_kept) or 1) if stay else 0
        loaded = sum(use.figures.loaded > 0 or is_own for use, is_own in pieces)
        if not first or (usual == 1 < loaded and not any(is_stop for _, is_stop in ends)):  # that was a feed hold
            return []
        air = [0.0 if is_kept[k] else use.figures.feeding for k, (use, _) in enumerate(pieces)]
        if sum(is_kept) < usual and max(air) > FRAME * _PAUSE_WITH_TOOL:  # one of its uses has cut air
            is_kept[air.index(max(air))] = True
        self._parts, self._count, self._first_stop = [frames[:, first:]], self._count - first, 0
        self.position = frames[POSITION, min(first, frames.shape[1] - 1)]
        if any(is_kept):
            self._has_cut, self.has_gap, self._previous = True, False, self.context
        return [use for kept, (use, _) in zip(is_kept, pieces, strict=True) if kept]

    def _is_jog(self, use: Use) -> bool:
        """Whether a standing spindle only moved for a moment, as it does to orient itself for a tool change."""
        is_brief = 0 < use.figures.loaded <= FRAME * _SHORT_PASS
        return is_brief and self._stands[use.context.tool] > 1 and _idles_at_zero(use.figures)

    def _usual_uses(self, stay: Stay, count: int) -> int:
        """Note a stay between two other tools. Returns the number of uses that most of those before it had, or 0."""
        if stay[1] in (stay[0], stay[2]) or stay[2] is None or len(self._stays) >= _MOST_SEQUENCES:
            return 0
        counts = self._stays.setdefault(stay, Counter())
        usual = max(counts, key=counts.__getitem__, default=0)
        counts[count] += 1
        return usual

    def _pauses(self, frames: np.ndarray, pause: int, *, is_final: bool) -> list[tuple[int, bool]]:
        """Where to split, and whether the spindle stands there. A short pass may be a run-up, and waits longer."""
        passes, stops = (own.tolist() for own in self._measure(frames)[2:])
        stops = [start + _PAUSE_ALONE for start, end in stops if start and end - start > _PAUSE_ALONE]
        stops += [self._first_stop] * (0 < self._first_stop < self._count)
        ends, long_air = [(stop, True) for stop in stops], 2 * max(pause, _PAUSE_WITH_TOOL)
        if not any(stop - start > _SHORT_PASS for start, stop in passes):
            long_air = self._count
        if is_final and passes and passes[0][0] > long_air and not any(own < passes[0][0] for own in stops):
            ends.append((passes[0][0] - long_air // 2, False))  # a far lighter cut may hide in what seems to be air
        for k, (start, stop) in enumerate(passes):
            is_last = k + 1 == len(passes)
            following, until = (self._count, self._count) if is_last else passes[k + 1]
            is_short = stop - start <= _SHORT_PASS and (is_last or until - following >= 2 * (stop - start))
            if k and start - passes[k - 1][1] < pause and passes[k - 1][1] - passes[k - 1][0] >= 2 * (stop - start):
                is_short = False  # it is the braking
            least = long_air if is_last and is_final else max(_AFTER_SHORT_PASS * is_short, pause)
            if following - stop >= least and not any(stop <= own <= following for own in stops):
                ends.append((stop + min(pause, (following - stop) // 2), False))
        return sorted(ends)

    def _close(self, following: Context | None, position: float, *, is_cut: bool = False) -> list[Finding]:
        found: list[Finding] = []
        if self._count and not (self._is_marked or self._follows_work):
            if not (self._is_alone or self.columns.has(log.SPEED)):
                self._count_stops()
            found += self._split(
                (self._previous and self._previous.tool, self.context.tool, following and following.tool)
            )
        if self._count:
            use = self._use(self._frames())
            is_tool_change = self.context.tool == "0" and use.figures.running <= FRAME * _SHORT_PASS  # it only brakes
            if is_cut or (
                not (is_tool_change or self._is_jog(use)) and (use.figures.loaded or self._may_cut(use, following))
            ):
                found.append(use)
                self._has_cut = True
            if use.figures.loaded and following and len(self._sequences) < _MOST_SEQUENCES:
                self._sequences.add((self.context.tool, self.context.operation, following.tool))
            self._previous, self.has_gap = self.context, False
        self._parts, self._count, self._examined, self.position = [], 0, 0, position
        self._longest, self._block_start, self._first_stop, self._viewed = (0, Context()), 0, 0, 0
        return found

    def _use(self, frames: np.ndarray) -> Use:
        values, shape, _, stops = self._measure(frames)
        own = LoadFigures(*values.tolist())
        context = self._longest[1] if self._longest[0] > self._count - self._block_start else self.context
        if own.loaded:
            self._idles.pop(context.tool, None)
            self._idles[context.tool] = own.idle
            is_long = own.running > FRAME * _SHORT_PASS  # a jog of a standing spindle says nothing of the idle load
            self._stands[context.tool] += 1 if len(stops) else -(is_long and _idles_at_zero(own))
        else:
            own = own._replace(idle=self._idle_without_passes(own, context))
        return self._described(frames, context, own, shape)

    def _described(self, frames: np.ndarray, context: Context, own: LoadFigures, shape: np.ndarray) -> Use:
        resolution = max(self._resolution, 0.0)
        # At about 1 Hz, the control's own state gives the time better than a load that shows only the heavier moments.
        is_clear = self._step < _SLOW_STEP or (
            own.load - own.idle >= _CLEAR_STEPS * resolution and not self._has_motion
        )
        is_timed_by_load = own.loaded and (is_clear or not self.columns.has(log.STATE)) and not self._is_marked
        return Use(
            context,
            own,
            shape.tolist(),
            own.loaded if is_timed_by_load else own.feeding,
            resolution * (2 if self._step >= _SLOW_STEP else 1),
            FRAME * self._step,
            self.has_gap,
            (frames[TIME, 0], frames[TIME, -1] + FRAME),
        )

    def _idle_without_passes(self, own: LoadFigures, context: Context) -> float:
        """An even load is the idle level if the tool was surely in air. Else it may be a cut from start to end."""
        known, before = self._idles.get(context.tool, next(reversed(self._idles.values()), nan)), self._previous
        is_changed = before is not None and before.tool != context.tool and not _is_named_as_air(before)
        has_air = (
            own.has_run_up
            or (is_changed and own.load < 3 * known)
            or (_is_named_as_air(context) and not own.load > 3 * known)
        )
        if own.load <= known or (has_air and (own.load < _HIGHEST_IDLE or self.columns.unit != "%")):
            idle = own.idle if own.idle < own.load / 2 else own.load  # drilling in pecks has air that is not quiet
            if idle > 0 or context.tool not in self._idles:
                self._idles[context.tool] = self._idles.get(context.tool) or idle
            return idle
        return known

    def _may_cut(self, use: Use, following: Context | None) -> bool:
        """Whether a use in which no pass stands out was meant to cut, and is not just the time between two others."""
        own, has_state = use.figures, self.columns.has(log.STATE) or self.columns.has(log.SPEED)
        is_air = _is_named_as_air(use.context) and not (
            self._is_loaded(use) and own.load > 2 * max(self._idles.values(), default=0)
        )
        if isnan(own.load) or use.cutting < _SHORTEST or is_air:
            return False
        if self._is_marked or self._is_loaded(use):
            return True
        is_standing = not has_state and own.load <= use.resolution / 2 < max(self._idles.values(), default=0)
        is_unannounced = (self._is_alone or self._has_cut) and not (has_state or own.has_run_up)
        is_rest_of_use = self._has_cut and self._follows_work and not (own.has_run_up and following is None)
        is_brief = own.running < _SHORTEST_LIGHT and not use.has_gap
        if is_brief or is_standing or is_unannounced or is_rest_of_use:
            return False
        return not (self._previous and following and self._is_between(self._previous, use, following))

    def _is_between(self, before: Context, use: Use, following: Context) -> bool:
        """Columns do not all change at once. The part may be counted first, or the tool named before its operation."""
        context = use.context
        if before[:2] == context[:2] != following[:2] and before.part != context.part:
            return (context.tool, context.operation, following.tool) not in self._sequences
        halfway = (before.tool, following.operation), (following.tool, before.operation)
        is_handover = (
            before.tool != following.tool and before.operation != following.operation and context[:2] in halfway
        )
        return is_handover and use.cutting < _LONGEST_HANDOVER

    def _is_loaded(self, use: Use) -> bool:
        own = use.figures
        return (
            own.load - own.idle > max(_VISIBLE_STEPS * use.resolution, own.idle)
            and own.feeding >= FRAME * self._shortest()
        )


def _idles_at_zero(own: LoadFigures) -> bool:
    return own.idle < own.load / 20


def _has_real_pass(own: LoadFigures, longest: float) -> bool:
    """A short load beside far longer ones is the spindle's own."""
    return own.loaded > min(FRAME * _SHORT_PASS, longest / 3)


def _is_named_as_air(context: Context) -> bool:
    return any(_NOT_CUTTING.fullmatch(name) for name in context[:2] if name is not None)
