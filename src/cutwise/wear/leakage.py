"""Columns that are no measurement: those that give the answer away (target leakage), and those that only count.

A real sensor can follow wear very closely, so a high correlation proves nothing. What marks a computed column is that
it equals a formula of the wear or the age, to within the digits that were written.
"""

import re
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import polars as pl

from cutwise.io.columns import category_keys
from cutwise.units import base_name, split_header
from cutwise.wear.labels import Labels
from cutwise.wear.ready_features import has_condition_name, has_sensor_name
from cutwise.wear.study import Study, is_about_wear

# Why a column is left out. Each completes the sentence "it is not an input, because ...".
NAMED = "its name says that it holds wear or tool life"
COUNTDOWN = "it counts down to the end of each tool's life"
SHARE = "it is the share of each tool's life that is used"
TOTAL = "it is each tool's total life or final wear"
FROM_WEAR = "it is computed from the measured wear"
CLASS = "it is a class of wear"
COUNTER = "it is a counter, and no sensor"

_COUNTED = r"(?:hole|part|piece|workpiece|component|cycle|run|cut|layer|stroke|slot)s?|pass(?:es)?"
_AGE = rf"{_COUNTED}|time|minutes|min|seconds|hours|length|distance"
_ANSWER_NAME = re.compile(
    r"\b(rul|ttf|eol|worn|flank(?! (face|angle|temp))|(remaining|useful|tool)*life(time|span|left|used)?)\b"
    rf"|^remaining$|\b(remaining|rem) (\w+ )?({_AGE})$|\b({_AGE}) (left|remaining|to go)$"
    rf"|\b({_AGE}) (to|until|till|before) (tool )?(fail\w*|end|limit|change|break\w*)\b"
    r"|\b(d|delta|\u03b4)?vb(max|[bcn])?\b"
)
# The life of something else, a life that was planned, or `vb` for vibration.
_INNOCENT_NAME = re.compile(
    r"\b(shelf|half|coolant|battery|filter|bearing|spindle|oil|rated|nominal|planned)( \w+)? life"
    r"|\bvb\b.*\b(rms|std|var|kurt\w*|skew\w*|[xyz])\b|\b(rms|std|var|kurt\w*|skew\w*) vb\b"
)
_COUNTER_NAME = re.compile(
    r"((n|no|nr|num|number|count|total|cumulative|cum|of|tool|cutting|cut|machining|machined|drilled|sliding"
    r"|elapsed|run) )*"
    rf"({_COUNTED}|age|count|counter|index|row|timestamp|minutes|runtime|distance|(?<=[a-z] )(time|length))"
    r"( (n|no|nr|num|number|count|counter|index|id|made|done|drilled|machined|produced|total|so far))*"
)

_ROUNDING_ERROR = 0.35  # RMS, in units of the last digit; rounding alone gives 0.29
_COARSEST = 0.02  # a column whose rounding error is a larger share of its range may fit a line by chance
_LEAST_EVIDENCE = 5  # values, beyond those that any line would fit
_MOST_CLASSES, _ROWS_PER_CLASS = 10, 4
_AGE_CORRELATION = 0.6
_UNIT_FACTORS = (1, 1000, 1 / 25.4)  # from mm


def has_answer_name(header: str) -> bool:
    """Whether a name means wear or tool life in some form, as `RUL`, `life_used [%]` and `delta VB` do."""
    words = _words(header)
    return is_about_wear(header) or bool(_ANSWER_NAME.search(words) and not _INNOCENT_NAME.search(words))


def has_counter_name(header: str) -> bool:
    return _COUNTER_NAME.fullmatch(_words(header)) is not None


class LeakageCheck:
    """Compares a study's columns with its wear, its tools' ages and their ends. `limit` is flank wear in mm."""

    def __init__(self, study: Study, labels: Labels, limit: float) -> None:
        self._study, self._is_list = study, labels.has_only_ends and len(study) == len(study.tool_rows)
        self._order = order = np.concatenate(study.tool_rows)  # the arrays below have each tool's cuts in order
        self._tools, self._limit, self._wear = study.tool_numbers[order], limit, labels.wear[order]
        self._states = np.where(labels.states < 0, np.nan, labels.states)[order]
        self._table_rows = study.rows[order].astype(np.float64)
        counts = np.concatenate([np.arange(1.0, len(rows) + 1) for rows in study.tool_rows])
        given = [study.times()[order], study.cut_numbers[order]]
        self._own_ages = [*(age for age in given if not np.isnan(age).all()), counts]
        counters = [
            study.numbers(header)[order]
            for header in study.others
            if has_counter_name(header) and study.holds_numbers(header)
        ]
        self._ages = [*self._own_ages[:-1], *counters, counts]

    def reason(self, header: str) -> str | None:
        """Why a column is no input, or None if it can be one."""
        if has_condition_name(header):
            return None
        if not self._study.holds_numbers(header):
            cells = category_keys(self._study.column(header)).rank("dense").cast(pl.Float64)
            return CLASS if self._is_class(cells.to_numpy()[self._order]) else None
        values = self._study.numbers(header)[self._order]
        if not np.fmin.reduce(values) < np.fmax.reduce(values):
            return None
        steps, is_sensor = _steps(values, self._tools), has_sensor_name(header)
        if not steps.any() and (len(steps) or (self._is_list and not has_counter_name(header))):
            return TOTAL if self._is_total(values) or self._is_from_wear(values, may_be_rescaled=False) else None
        line = self._line_reason(values, steps, is_sensor)
        if has_counter_name(header) and (steps >= 0).all():
            is_fraction = np.nanmax(values) < 2 or split_header(header)[1] == "%"
            return SHARE if line == SHARE and is_fraction else COUNTER
        if line in (COUNTDOWN, SHARE):
            return line
        if self._is_from_wear(values, may_be_rescaled=not is_sensor):
            return FROM_WEAR
        if is_sensor:
            return line
        if line or _is_line(self._table_rows, values):
            return line or COUNTER
        return COUNTDOWN if self._follows_life_left(values) else CLASS if self._is_class(values) else None

    def rises_with_wear(self, header: str) -> bool:
        """Whether a column is correlated with wear within the tools, as an age is in whatever order the rows are."""
        if not self._study.holds_numbers(header):
            return False
        values, wear, tools = _known(self._study.numbers(header)[self._order], self._wear, self._tools)
        values, wear = _centred(values, tools), _centred(wear, tools)
        return bool(values @ wear > _AGE_CORRELATION * np.linalg.norm(values) * np.linalg.norm(wear))

    def _line_reason(self, values: np.ndarray, steps: np.ndarray, is_sensor: bool) -> str | None:
        """What a column is that runs in a straight line through each tool's life, apart from a level start or end."""
        if not len(steps) or steps.min() < 0 < steps.max():
            return None
        lowest, highest = self._by_tool(np.fmin, values), self._by_tool(np.fmax, values)
        sloping, step = values.copy(), float(np.median(np.abs(steps[steps != 0])))
        for end in (lowest, highest):
            is_at_end = values == end[self._tools]
            sloping[is_at_end & (np.bincount(self._tools, is_at_end)[self._tools] > 1)] = np.nan
        if not any(_is_line(age, sloping, self._tools) for age in (*self._ages, self._table_rows)):
            return None
        # Under a sensor's name, a line is a simulated signal unless it counts to zero or from zero.
        is_from_zero = np.nanmedian(lowest) <= 1.5 * step and np.nanmedian(highest) > step
        if steps.min() < 0:
            return COUNTDOWN if is_from_zero or not is_sensor else None
        is_one_line = any(_is_line(age, values) for age in (*self._own_ages, self._table_rows))
        is_share = any(_is_line(age / end[self._tools], sloping) for age, end, _ in self._lives if (end > 0).all())
        if is_share and not is_one_line:
            return SHARE if not is_sensor or (is_from_zero and np.nanmedian(highest) in (1, 100)) else None
        is_count = is_one_line and is_from_zero and np.nanmin(lowest) >= 0 and np.ptp(self._tools)
        return COUNTER if is_count or not is_sensor else None

    def _follows_life_left(self, values: np.ndarray) -> bool:
        """Whether it is nearly proportional to the life left. No signal fades to nothing just as each tool ends."""
        for age, end, _ in self._lives:
            left, own = _known(end[self._tools] - age, values)
            if len(left) > _LEAST_EVIDENCE and left.any() and np.ptp(_known(end)[0]):
                errors = own - left * (factor := own @ left / (left @ left))
                if factor > 0 and _rms(errors) < 0.15 * own.std():
                    return True
        return False

    def _is_total(self, values: np.ndarray) -> bool:
        """Whether a column that is constant within each tool is proportional to the tools' lives or final wear."""
        totals, final = self._by_tool(np.fmax, values), self._by_tool(np.fmax, self._wear)
        ends = [(end, step) for _, end, step in self._lives] + [(final, _last_digit(final))]
        for end, slack in ends:
            end, own = _known(np.where(end > 0, end, np.nan), totals)
            levels = len(np.unique(own))
            if levels > 1 and np.array_equal(own, end):
                return True
            # With few levels, any condition that prolongs life may be proportional to it by chance.
            factor = float(np.median(own / end)) if levels > 3 else 1.0
            if levels > 2 and factor > 0 and np.ptp(end) > 4 * slack >= 4 * np.abs(own / factor - end).max() - 1e-9:
                return True
        return False

    def _is_from_wear(self, values: np.ndarray, *, may_be_rescaled: bool) -> bool:
        """Whether it is the wear or its increments: in any unit of length or, if it `may_be_rescaled`, on any scale."""
        digit, wear_digit = _last_digit(values), _last_digit(self._wear)
        is_varied = may_be_rescaled and len(np.unique(_known(values)[0])) > _LEAST_EVIDENCE
        for form in self._forms_of_wear:
            # It may come from the wear before that was rounded. Coarse readings would hide a sensor's noise, though.
            is_fine = form is self._wear and wear_digit < self._limit / 200
            form, own = _known(form, values)
            if is_varied and _is_line(form, own, digits=(wear_digit * is_fine, digit)):
                return True
            for factor in _UNIT_FACTORS if len(own) > 2 else ():
                slack = 1e-9 + (digit / 2 / factor + wear_digit) * (len(own) > 2 * _LEAST_EVIDENCE)
                if np.abs(own / factor - form).max() <= slack < min(_rms(form) / 3, float(form.std())):
                    return True
        return False

    def _is_class(self, values: np.ndarray) -> bool:
        """Whether each of a few values stands for its own range of wear, or for its own states."""
        has_wear = not np.isnan(self._wear).all()
        wear, own, tools, counts = _known(self._wear if has_wear else self._states, values, self._tools, self._ages[-1])
        levels = np.unique(own)
        if not 1 < len(levels) <= min(_MOST_CLASSES, len(own) / _ROWS_PER_CLASS):
            return False
        spans = np.array(sorted((wear[own == level].min(), wear[own == level].max()) for level in levels))
        gaps, changes = spans[1:, 0] - spans[:-1, 1], np.flatnonzero((np.diff(own) != 0) & (np.diff(tools) == 0))
        # A condition that is changed at the same cuts of every tool can split the wear too.
        schedules = {tuple(counts[changes[tools[changes] == tool]]) for tool in np.unique(tools[changes])}
        is_scheduled = has_wear and len(schedules) < 2 and len(own) < 2 * _MOST_CLASSES * len(np.unique(tools))
        return bool((gaps >= 0 if has_wear else gaps > 0).all() and len(changes) > 1 and not is_scheduled)

    @cached_property
    def _lives(self) -> list[tuple[np.ndarray, np.ndarray, float]]:
        """For each measure of age and each meaning of a tool's end: the ages, each tool's end, and the usual step."""
        lives = []
        for age in self._ages:
            steps = _steps(age, self._tools)
            at_limit = self._by_tool(np.fmin, np.where(self._wear >= self._limit, age, np.nan))
            step = float(np.median(steps)) if len(steps) else 0.0
            lives += [(age, end, step) for end in (self._by_tool(np.fmax, age), at_limit)]
        return lives

    @cached_property
    def _forms_of_wear(self) -> list[np.ndarray]:
        return list(self._wear_and_its_changes()) if (self._wear > 0).any() else []

    def _wear_and_its_changes(self) -> Iterator[np.ndarray]:
        wear, tools, measured = self._wear, self._tools, np.flatnonzero(~np.isnan(self._wear))
        positive = np.where(wear > 0, wear, np.nan)
        yield from (wear, np.sqrt(wear), wear**2, np.log(positive))
        yield from (wear - self._by_tool(np.fmin, wear)[tools], wear / self._by_tool(np.fmax, positive)[tools])
        is_pair = np.diff(tools[measured]) == 0
        for here, there in ((measured[1:], measured[:-1]), (measured[:-1], measured[1:])):
            other = np.arange(len(wear))  # the row of the measurement before each, and then of the one after it
            other[here[is_pair]] = there[is_pair]
            neighbour = np.where(other == np.arange(len(wear)), np.nan, wear[other])
            spans = self._ages[0] - self._ages[0][other]
            yield from (neighbour, (wear - neighbour) * np.sign(np.arange(len(wear)) - other))
            yield (wear - neighbour) / np.where(spans == 0, np.nan, spans)

    def _by_tool(self, extreme: np.ufunc, values: np.ndarray) -> np.ndarray:
        return extreme.reduceat(values, np.flatnonzero(np.diff(self._tools, prepend=-1)))


def _words(header: str) -> str:
    """The name in lower case with spaces between its words, whether it is in snake case or camel case."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])|(?<=[a-z]{2})(?=[A-Z])", " ", base_name(split_header(header)[0])[:200])
    return " ".join(re.findall(r"[^\W\d_]+|\d+", name.lower()))


def _known(*columns: np.ndarray) -> list[np.ndarray]:
    """The rows in which no column is NaN."""
    is_known = ~np.isnan(sum(columns))
    return [column[is_known] for column in columns]


def _steps(values: np.ndarray, tools: np.ndarray) -> np.ndarray:
    """The changes from each value to the same tool's next."""
    values, tools = _known(values, tools)
    return np.diff(values)[np.diff(tools) == 0]


def _centred(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return values - (np.bincount(groups, values) / np.bincount(groups).clip(1))[groups]


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(values @ values / len(values)))


def _last_digit(values: np.ndarray) -> float:
    """The size of the last decimal that was written, of at most six digits: 0.01 for 1.25, and 1 for 1200."""
    (values,) = _known(values)
    digit, least = 1.0, 1e-5 * float(np.abs(values).max(initial=0))
    while digit > least and np.abs(values / digit - np.round(values / digit)).max(initial=0) > 1e-6:
        digit /= 10
    return max(digit, least)


def _is_line(
    x: np.ndarray, y: np.ndarray, groups: np.ndarray | None = None, *, digits: tuple[float, float] | None = None
) -> bool:
    """Whether `y` is a straight line in `x`, within each group, but for rounding to their last `digits`."""
    x, y, groups = _known(x, y, np.zeros(len(x), int) if groups is None else groups)
    evidence = int(np.maximum(np.bincount(groups) - 2, 0).sum())
    if evidence < _LEAST_EVIDENCE:
        return False
    dx, dy = _centred(x, groups), _centred(y, groups)
    slopes = np.bincount(groups, dx * dy) / np.bincount(groups, dx * dx).clip(1e-300)
    errors = dy - slopes[groups] * dx
    error = float(np.sqrt(errors @ errors / evidence))
    if not error < _COARSEST * np.sqrt(12) * _rms(dy):
        return False
    if digits is None:  # a rounded time adds its own error, but one that steps by its last digit was counted
        digit = _last_digit(x)
        digits = digit * (20 * digit < np.median(np.abs(np.diff(x)))), _last_digit(y)
    return error <= _ROUNDING_ERROR * float(np.hypot(digits[0] * _rms(slopes[groups]), digits[1]))
