"""A model's inputs from a study's own columns: features that were computed elsewhere, and cutting conditions."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal

import numpy as np
import polars as pl

from cutwise.errors import CutwiseError, listing
from cutwise.io.columns import (
    as_text,
    check_spelling,
    factor_to_trained_unit,
    find_column,
    holds_numbers,
    parse_numbers,
    require_column,
)
from cutwise.io.recordings import Reading
from cutwise.signals.air import force_weights
from cutwise.units import base_name, split_header
from cutwise.wear.cut import Cut
from cutwise.wear.decision import OUTSIDE
from cutwise.wear.health import SensorChecks, dead_level
from cutwise.wear.study import Study, study_of_row

_MOST_CATEGORIES = 50
_MOST_FEATURES = 5000
_NOT_FEATURES = ("start", "warning")  # as `cutwise features` writes them
_FEW_LEVELS, _ROWS_PER_LEVEL = 4, 5
_ENOUGH_TO_REPEAT = 20  # rows, among which a category or a rounded value would come twice
_CONDITION_NAME = re.compile(
    r"(cutting|spindle|axial|radial)?[ _]?(feed([ _]?(rate|per[ _](tooth|rev)))?|speed|(depth|width)([ _]of[ _]cut)?)"
    r"|doc|ap|vc|vf|rpm",
    re.IGNORECASE,
)
_CONDITION_UNITS = ("mm/rev", "mm/tooth", "mm/z", "m/min", "mm/min")
_SENSOR_NAME = re.compile(
    r"force|torque|moment|thrust|current|power|load|vib|accel|sound|acoustic|temp|rough|strain"
    r"|(?<![a-z])(f_?[xyzcfpt]|m_?[xyz]|ae|r[az])(?![a-z])",
    re.IGNORECASE,
)
_SENSOR_UNITS = ("N", "kN", "Nm", "N m", "A", "mA", "V", "mV", "W", "kW", "g", "m/s2", "dB", "\u00b0C", "degC", "K")

# The statistic in a feature's name. The rest of the name is its channel.
_SHAPES = r"sk|skew\w*|kurt\w*|spectral_\w+|\w*freq\w*|centroid|cf|crest\w*|entropy|rms_ratio"
_PEAKS = r"max\w*|min(?:imum)?|peak\w*|p2p|ptp|pp|range"
_SIZES = r"mean|avg|average|median|rms|std\w*|sd|var|variance|energy|abs_?mean"
_STATISTIC = rf"(?P<statistic>(?P<shape>{_SHAPES})|(?P<peak>{_PEAKS})|{_SIZES})"
_NAMINGS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (rf"(?P<channel>.+?)[\s._-]+{_STATISTIC}", rf"{_STATISTIC}[\s._-]+(?P<channel>.+)", _STATISTIC)
]

Conditions = Mapping[str, float | str]


@dataclass(frozen=True)
class FeatureName:
    channel: str
    is_shape: bool = False  # it does not change with the signal's size
    is_peak: bool = False
    statistic: str = ""  # as spelled, in lower case


@dataclass(frozen=True)
class InputColumn:
    header: str
    categories: tuple[str, ...]  # empty for numbers
    is_optional: bool = False  # a condition that never changed in training


@dataclass(frozen=True, eq=False)  # hashed by identity, which keeps the cache of `_locate` quick
class ReadyFeatures:
    """The columns that a model reads. One of numbers is one input; one of categories is an input for each category."""

    columns: tuple[InputColumn, ...]
    kind: Literal["features"] = "features"
    # Of conditions only: the user's features beside recordings, whose values reach the monitor as conditions do.
    given_alike: tuple[InputColumn, ...] = ()

    @property
    def feature_names(self) -> list[str]:
        return [f"{header}={category}" if category else header for header, category in self._inputs]

    def learn_checks(self, cuts: Sequence[Cut], tools: np.ndarray) -> SensorChecks:
        """What healthy signals are like, from the training cuts and the tool of each."""
        features = np.array([cut.features for cut in cuts])
        names = [parse_feature(split_header(header)[0]) for header, _ in self._inputs]
        levels, never_repeats = np.zeros(len(names)), np.zeros(len(names), bool)
        for k, (name, (_, category)) in enumerate(zip(names, self._inputs, strict=True)):
            if not category and not name.is_shape:
                values = features[:, k]
                levels[k] = dead_level(values, tools)
                is_unique = len(np.unique(values)) >= max(0.9 * np.count_nonzero(~np.isnan(values)), _ENOUGH_TO_REPEAT)
                never_repeats[k] = name.is_peak and is_unique
        channels, units = tuple(name.channel for name in names), [split_header(own)[1] for own, _ in self._inputs]
        forces = {channels[k] for k in np.flatnonzero(force_weights(channels, units))}
        is_force = np.array([channel in forces for channel in channels], bool)
        return SensorChecks(channels, levels, np.ones(len(names)), never_repeats, is_force)

    def cuts_of(self, study: Study, reading: Reading, *, jobs: int | None) -> list[Cut]:
        """The features of each of a study's cuts. The other parameters are those that `Sensors` needs."""
        if self.columns and not study.others:
            raise CutwiseError(
                f"{study.source}: the model was fitted on ready-made features. "
                f"Give a study with the columns {listing(column.header for column in self.columns)}."
            )
        rows, is_unseen = self.values(study, "The model needs this column, so add it.")
        pinned = np.zeros(rows.shape[1])
        return [Cut(row, pinned, row[None], (OUTSIDE,) * unseen) for row, unseen in zip(rows, is_unseen, strict=True)]

    def cut_of_cells(self, cells: Mapping[str, Any]) -> Cut:
        return self.cuts_of(study_of_row(cells), Reading(), jobs=1)[0]

    def values(self, study: Study, fix: str) -> tuple[np.ndarray, list[bool]]:
        """(cuts, inputs) in the model's units, and which cuts have a category that training did not."""
        values, is_unseen = np.full((len(study), len(self._inputs)), np.nan), np.zeros(len(study), bool)
        headers, places, scales, categorical = _locate(self, tuple(study.others), study.source, fix)
        if headers:
            values[:, places] = study.matrix(headers) * scales
        for header, first, categories in categorical:
            matches = np.array(study.categories(header), object)[:, None] == np.array(categories, object)
            values[:, first : first + len(categories)], is_unseen = matches, is_unseen | ~matches.any(axis=1)
        return values, is_unseen.tolist()

    def header_of(self, name: str, source: str = "the conditions") -> str | None:
        """The column that a name means, whatever its letter case and unit."""
        return _header_of(tuple(column.header for column in self.columns + self.given_alike), name, source)

    def with_given(self, study: Study, at: Conditions, *, may_lack: bool = False) -> Study:
        """The study with a column for each condition in `at`. A value that has no unit is in the model's."""
        columns, added = {column.header: column for column in self.columns + self.given_alike}, {}
        for given, value in at.items():
            (name, unit), header = split_header(given), self.header_of(given, "--at")
            if header is None:
                raise CutwiseError(f"--at: the model has no condition '{given}'. It has: {listing(columns) or 'none'}.")
            if header in added or _header_of(tuple(study.others), name, study.source):
                raise CutwiseError(f"--at: '{given}' is given twice, or is a column of {study.source}. Give it once.")
            if not columns[header].categories and not _is_number(value):
                raise CutwiseError(f"--at: '{given}' needs a number, not '{value}'.")
            if unit and columns[header] in self.given_alike:
                factor_to_trained_unit(given, header, source="--at")
            added[header] = given if unit else header, value
        lacking = [header for header, column in columns.items() if not column.is_optional and header not in added]
        if lacking and not study.headers and not may_lack:
            example = ",".join(f"{split_header(header)[0]}=VALUE" for header in lacking)
            raise CutwiseError(f"{study.source}: the model needs their {listing(lacking)}. Give --at {example}")
        return study.with_constants(dict(added.values()))

    @cached_property
    def _inputs(self) -> list[tuple[str, str]]:
        """A header and a category for each input. A column of numbers has no category."""
        return [(column.header, category) for column in self.columns for category in column.categories or ("",)]


def parse_feature(name: str) -> FeatureName:
    """`Fx_rms`, `rms Fx` and `Fx.kurtosis` are features of one channel. Any other name is a channel by itself."""
    for naming in _NAMINGS:
        if match := naming.fullmatch(name[:200]):
            channel = match.groupdict().get("channel", name)
            return FeatureName(channel, bool(match["shape"]), bool(match["peak"]), match["statistic"].lower())
    return FeatureName(name)


def has_sensor_name(header: str) -> bool:
    name, unit = split_header(header)
    return bool(unit in _SENSOR_UNITS or _SENSOR_NAME.search(name) or parse_feature(name).channel != name)


def has_condition_name(header: str) -> bool:
    unit = split_header(header)[1] or ""
    return bool(_CONDITION_NAME.fullmatch(base_name(header))) or unit.lower() in _CONDITION_UNITS


def usable_columns(study: Study, *, leave_out: Collection[str], chosen: Collection[str] = ()) -> list[InputColumn]:
    """Every column but those in `leave_out` and the empty ones. The user has `chosen` some, whatever their names."""
    headers = [header for header in study.others if header not in leave_out]
    if len(headers) > _MOST_FEATURES:
        raise CutwiseError(f"{study.source}: it has over {_MOST_FEATURES:,} columns of features. Keep fewer.")
    return [
        _describe(study, header)
        for header in headers
        if (header in chosen or split_header(header)[0] not in _NOT_FEATURES) and as_text(study.column(header)).count()
    ]


def split_conditions(
    study: Study,
    columns: list[InputColumn],
    *,
    is_recorded: bool,
    as_feature: Collection[str] = (),
    as_condition: Collection[str] = (),
) -> tuple[ReadyFeatures, ReadyFeatures]:
    """The features, which are measured, and the conditions, which someone set."""
    features, conditions = [], []
    for column in columns:
        values = np.empty(0) if column.categories else study.numbers(column.header)
        levels = len(column.categories) or len(np.unique(values[~np.isnan(values)]))
        is_set = column.categories or is_recorded or column.header in as_condition
        if column.header in as_feature:
            features.append(InputColumn(column.header, ()))
        elif is_set or _is_condition(study, column.header, values, levels):
            conditions.append(InputColumn(column.header, column.categories, is_optional=levels <= 1))
        else:
            features.append(column)
    return ReadyFeatures(tuple(features)), ReadyFeatures(tuple(conditions))


@lru_cache(maxsize=64)
def _locate(inputs: ReadyFeatures, given: tuple[str, ...], source: str, fix: str) -> tuple[Any, ...]:
    """Which of the `given` headers hold the columns of `inputs`. A stream asks this at each cut."""
    headers, places, scales, categorical, place, exact = [], [], [], [], 0, set(given)
    for column in inputs.columns:
        name = split_header(column.header)[0]
        header = column.header if column.header in exact else find_column(given, column.header, name, source=source)
        if header is None and not column.is_optional:
            header = require_column(given, name, source=source, fix=fix)
        if header and column.categories:
            categorical.append((header, place, column.categories))
        elif header:
            headers.append(header)
            places.append(place)
            scales.append(factor_to_trained_unit(header, column.header, source=source))
        place += len(column.categories) or 1
    return headers, np.array(places, int), np.array(scales), categorical


def _header_of(headers: tuple[str, ...], name: str, source: str) -> str | None:
    return find_column(headers, name, split_header(name)[0], source=source)


@lru_cache(maxsize=1024, typed=True)
def _is_number(value: float | str) -> bool:
    return parse_numbers(pl.Series([value]))[0].count() > 0


def _is_condition(study: Study, header: str, values: np.ndarray, levels: int) -> bool:
    name = split_header(header)[0]
    if has_condition_name(header):
        return True
    if parse_feature(name).channel != name:  # `Fx_rms` is measured, however few values it takes
        return False
    tools = [values[rows][~np.isnan(values[rows])] for rows in study.tool_rows]
    is_fixed_by_tool = any(len(own) > 1 for own in tools) and all(len(np.unique(own)) <= 1 for own in tools)
    return is_fixed_by_tool or (levels <= min(_FEW_LEVELS, len(values) / _ROWS_PER_LEVEL) and not _follows_time(tools))


def _follows_time(tools: list[np.ndarray]) -> bool:
    """Whether it is a coarse reading that only ever moves one way through each tool's life."""
    moves = [np.sign(np.diff(own)) for own in tools]
    return all(own.any() for own in moves) and len(np.setdiff1d(np.concatenate(moves), [0])) == 1


def _describe(study: Study, header: str) -> InputColumn:
    cells = study.column(header)
    if holds_numbers(cells) and header.strip().lower() != "operation":
        return InputColumn(header, ())
    check_spelling(cells, study.source)
    categories = sorted(set(study.categories(header)))
    if len(categories) > _MOST_CATEGORIES or len(categories) == len(cells) > _ENOUGH_TO_REPEAT:
        raise CutwiseError(
            f"{study.source}: column '{header}' has {len(categories)} different texts, too many for categories. "
            f'Leave it out with --ignore "{header}".'
        )
    return InputColumn(header, tuple(categories))
