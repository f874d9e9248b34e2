"""A tool's age: from the study's times or a counter, else from its recordings, else by counting its cuts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf, isnan, nan
from typing import Literal

import numpy as np

from cutwise.errors import CutwiseError
from cutwise.io.columns import factor_to_trained_unit, find_column
from cutwise.runtime import progress
from cutwise.units import split_header, unit_factor
from cutwise.wear.cut import Cut
from cutwise.wear.study import Study

_WHOLE_CUT = 1.25  # a recording whose length is within this factor of its cut's time holds all of that cut
_RISING_SHARE, _SAME_STEP = 0.9, 0.02  # of a counter's steps, and of their size


@dataclass(frozen=True)
class Clock:
    """How a model measures age, as learned from its study."""

    source: Literal["time", "recordings", "cuts"]
    unit: str | None
    per_cut: float = 1.0  # the usual length of a cut
    per_recorded_second: float | None = None  # None where recordings are only samples of their cuts
    is_numbered_by_tool: bool = True  # else cut numbers run on from tool to tool, and say nothing of age
    counter: str | None = None  # the header of a count of holes or parts that stands in for the time column

    def with_counter(self, study: Study) -> Study:
        """The study with this clock's counter as its time column, if the clock has one and the study does too."""
        if self.counter is None:
            return study
        header = find_column(study.others, self.counter, split_header(self.counter)[0], source=study.source)
        if header is None:
            return study
        scale = factor_to_trained_unit(header, self.counter, source=study.source)
        return study.with_age_from(header, scale, self.unit)

    def age_after(self, cut: Cut, age: float, cuts: float) -> float:
        """The age at the end of `cut`, which comes `cuts` cuts after the tool had this `age`."""
        time = cut.time * (self.scale_of(cut.time_header) or nan)
        if not isnan(time):
            return max(time, age)
        if self.per_recorded_second and not isnan(cut.seconds):
            return age + max(cuts, 1) * cut.seconds * self.per_recorded_second
        recorded = cut.seconds * (unit_factor("s", self.unit) or 0.0)  # a cut lasts at least as long as its recording
        return age + cuts * max(self.per_cut, recorded)

    def scale_of(self, time_header: str | None) -> float | None:
        """The factor from a time column to this clock's unit. None if there is none, or if the clock counts cuts."""
        if time_header is None or self.source == "cuts":
            return None
        return unit_factor(split_header(time_header)[1], self.unit)

    def shown(self, lives: Sequence[float], time_header: str | None) -> tuple[list[float], str | None]:
        """Times in this clock's unit, rounded and in the unit of a cut's own time if it has one; and that unit."""
        scale = self.scale_of(time_header)
        unit = split_header(time_header or "")[1] if scale else self.unit
        return [float(f"{life / (scale or 1):.4g}") for life in lives], unit

    def times_in(self, study: Study, *, has_recordings: bool) -> np.ndarray:
        """A study's times in its own unit, if they can serve this clock; NaN if the clock does without them."""
        if self.scale_of(study.time_header):
            return _rising_times(study)
        if self.counter and (study.time_header or not has_recordings):
            raise CutwiseError(f"{study.source}: the model takes a tool's age from column '{self.counter}'. Add it.")
        if study.time_header and self.source != "cuts":
            expected = f"'time [{self.unit}]'" if self.unit else "'time', with no unit"
            raise CutwiseError(
                f"{study.source}: the unit of column '{study.time_header}' does not convert to the model's. "
                f"Give the column as {expected}."
            )
        if self.source == "time":
            if not has_recordings:
                raise CutwiseError(f"{study.source}: the model was fitted with a 'time' column. Add one.")
            length = "its recording" if self.per_recorded_second else f"in training, {self.per_cut:g} {self.unit or ''}"
            progress.note(f"No times are given, so each cut is taken to last as long as {length.strip()}.")
        return np.full(len(study), nan)


CUTTING_TIME = Clock("recordings", "s", nan, 1.0)  # it reads NaN once a cut has neither a time nor a recording


class ToolAge:
    """The one keeper of a tool's age. `already_cut` is the age in minutes before the first cut."""

    def __init__(self, clock: Clock | None, already_cut: float = 0.0) -> None:
        self._clock = clock or CUTTING_TIME
        if not 0 <= already_cut < inf:
            raise CutwiseError(f"--already-cut is minutes of cutting, and cannot be {already_cut:g}.")
        scale = unit_factor("min", self._clock.unit)
        if already_cut and scale is None:
            column = f"'{self._clock.counter}'" if self._clock.counter else "'cut' or 'time'"
            raise CutwiseError(
                f"The model measures age in {self._clock.unit or 'an unknown unit'}, so it cannot use minutes. "
                f"Give the tool's age in a study's {column} column, or fit with a 'time [min]' column."
            )
        self.value = already_cut * (scale or 0.0)  # in the clock's unit
        self.seconds = 60.0 * already_cut  # of cutting, whatever the clock
        self.cuts = 0  # that were seen
        self._number = 0.0  # of the latest cut

    def advance(self, cut: Cut) -> Cut:
        """Count one more cut, and any that its number skips. Gives the cut with its `age` filled in."""
        number = cut.number if self._clock.is_numbered_by_tool and not isnan(cut.number) else self._number + 1
        cuts = max(number - self._number, 0 if self.cuts else 1)
        self.value = self._clock.age_after(cut, self.value, cuts)
        self.seconds = CUTTING_TIME.age_after(cut, self.seconds, cuts)
        self._number, self.cuts = number, self.cuts + 1
        return cut._replace(age=self.value)


def learn_clock(study: Study, recorded: np.ndarray) -> Clock:
    """`recorded` has the seconds of cutting in each row's recording, or NaN."""
    return replace(_clock_of(study, recorded), counter=study.counter)


def can_give_age(study: Study, header: str, *, is_named: bool) -> bool:
    """Whether a counter starts anew with each tool. Unless its name says what it is, all tools must share its step."""
    study = study.with_age_from(header)
    values = study.times()
    tools = [own for rows in study.tool_rows if len(own := values[rows][~np.isnan(values[rows])])]
    if len(tools) < len(study.tool_rows) or np.nanmin(values) < 0 or not np.nanmax(values) > 0:
        return False
    steps = np.concatenate([np.diff(own) for own in tools])
    if not len(steps):
        return is_named
    is_index = len(tools) > 1 and np.ptp(np.diff(np.sort(values))) == 0
    if is_index or _runs_on(study, values) or np.mean(steps > 0) < _RISING_SHARE:
        return False
    starts_new = min(own[0] for own in tools) <= max(own[-1] - own[0] for own in tools)
    usual_steps = [np.diff(own).mean() for own in tools if len(own) > 1]
    return bool(starts_new and (is_named or np.ptp(usual_steps) <= _SAME_STEP * np.median(steps)))


def _clock_of(study: Study, recorded: np.ndarray) -> Clock:
    runs_on = _runs_on(study, study.cut_numbers)
    if runs_on:
        progress.note("The cut numbers run on from tool to tool, so each tool is taken as new at its first row.")
    if study.time_header is None:
        if not np.isnan(recorded).all():
            return Clock("recordings", "s", float(np.median(recorded)), 1.0, not runs_on)
        return Clock("cuts", "cuts", is_numbered_by_tool=not runs_on)

    times, unit = _rising_times(study), split_header(study.time_header)[1]
    before, after = (np.concatenate([rows[part] for rows in study.tool_rows]) for part in (slice(-1), slice(1, None)))
    per_cut = (times[after] - times[before]) / np.fmax(study.cut_numbers[after] - study.cut_numbers[before], 1)
    is_step = per_cut > 0
    if _runs_on(study, times) or not (times > 0).any() or (len(after) and not is_step.any()):
        raise _not_an_age(study.source, study.time_header, "does not start near 0 and rise for each tool")
    if not is_step.any():
        return Clock("time", unit, float(np.nanmin(times[times > 0])), None, not runs_on)
    per_second, in_seconds = float(np.median(per_cut[is_step] / recorded[after][is_step])), unit_factor(unit, "s")
    is_whole = in_seconds is not None and 1 / _WHOLE_CUT < per_second * in_seconds < _WHOLE_CUT
    return Clock("time", unit, float(np.median(per_cut[is_step])), per_second if is_whole else None, not runs_on)


def _rising_times(study: Study) -> np.ndarray:
    times = study.times()
    for rows in study.tool_rows:
        is_falling = times[rows] < np.fmax.accumulate(np.fmax(times[rows], 0))
        if is_falling.any():
            place = f"{study.source}, data row {study.rows[rows[is_falling][0]]}"
            if study.counter:
                raise CutwiseError(f"{place}: column '{study.counter}' falls. Make it each tool's count so far.")
            raise _not_an_age(place, study.time_header, "falls")
    return times


def _not_an_age(place: str, header: str | None, fault: str) -> CutwiseError:
    return CutwiseError(
        f"{place}: column '{header}' {fault}. Make it each tool's cutting time so far, or fit with --ignore time."
    )


def _runs_on(study: Study, values: np.ndarray) -> bool:
    """Whether a column counts through the whole study, each tool taking over where another stopped."""
    spans = np.array(sorted((values[rows[0]], values[rows[-1]]) for rows in study.tool_rows))
    steps = np.concatenate([np.diff(values[rows]) for rows in study.tool_rows])
    if len(spans) < 2 or not (spans[:, 1] > spans[:, 0]).all():
        return False
    pauses = spans[1:, 0] - spans[:-1, 1]
    return bool((pauses > 0).all() and (len(spans) > 2 or pauses[0] <= np.nanmax(steps)))
