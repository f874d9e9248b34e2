"""A study's cuts with their features and labels, ready to learn from; and what every fitted model keeps of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Literal

import numpy as np

from cutwise.errors import CutwiseError, listing
from cutwise.io.recordings import Reading
from cutwise.runtime import progress
from cutwise.signals.features import Windowing
from cutwise.signals.further_features import FurtherFeatures
from cutwise.units import split_header
from cutwise.wear.age import Clock, ToolAge, learn_clock
from cutwise.wear.cut import Cut, evenly
from cutwise.wear.decision import OUTSIDE
from cutwise.wear.labels import Labels
from cutwise.wear.own_features import SensorsWithOwnFeatures
from cutwise.wear.ready_features import (
    InputColumn,
    ReadyFeatures,
    has_condition_name,
    has_sensor_name,
    split_conditions,
    usable_columns,
)
from cutwise.wear.regression_inputs import wear_correlations
from cutwise.wear.roles import chosen_roles, screened
from cutwise.wear.sensor_fitting import learn_sensors
from cutwise.wear.sensors import Sensors, exported_headers, is_exported
from cutwise.wear.study import Study, is_simulated
from cutwise.wear.tool_lists import with_tool_types

PAPER_ROWS = 400  # the size of the wear paper's training set
MOST_CUTS = 1000  # that train a classifier
UNVALIDATED = (
    "The model is not validated: the study has one tool, so nothing shows how it does on another. "
    "Add tools before you rely on it."
)


@dataclass(frozen=True)
class StudyFacts:
    """What a model was fitted on."""

    study: str
    is_simulated: bool
    tools: int
    cuts: int  # measured
    unmeasured_cuts: int


@dataclass(frozen=True)
class FittedOnStudy:
    """What the wear model and the classifier have in common."""

    origin: StudyFacts
    inputs: Sensors | ReadyFeatures
    validation: "ToolValidation"

    def caveats(self, tool: str) -> tuple[str, ...]:
        """The warnings that go on every row of a tool that the model judges."""
        is_simulated_model = self.origin.is_simulated and not is_simulated(tool)
        flags = {
            "unvalidated": self.origin.tools < 2,
            "do_not_rely": bool(self.validation.objection()),
            "simulated_model": is_simulated_model,
        }
        return tuple(compress(flags, flags.values()))


@dataclass(frozen=True)
class ToolValidation:
    """Cross-validation: each cut is judged by a model that never saw its tool. With one tool there are no figures."""

    split: Literal["tool", "none"]
    accuracy: float | None = None  # of the state
    baseline_accuracy: float | None = None  # of always predicting the study's most common state
    is_significant: bool = False  # the lead over the baseline, by a one-sided t test on the tools
    worn_cuts: int = 0
    worn_told_continue: int = 0
    healthy_cuts: int = 0
    healthy_told_continue: int = 0

    def objection(self) -> str:
        """Why the model must not be relied on, in a sentence that begins "Do not rely". Empty if there is no reason."""
        raise NotImplementedError


@dataclass(frozen=True)
class MeasuredCuts:
    """A classifier gets only the measured cuts. A wear model gets every cut of each tool that was ever measured."""

    study: Study
    labels: Labels
    inputs: Sensors | ReadyFeatures
    conditions: ReadyFeatures
    cuts: list[Cut]
    origin: StudyFacts
    is_classified: bool

    @property
    def tools(self) -> np.ndarray:
        return self.study.tool_numbers

    @property
    def ends(self) -> list[str]:
        """How each tool's use ended, or "" for all of them if the study does not say."""
        return [self.labels.ends[rows[-1]] for rows in self.study.tool_rows]

    @cached_property
    def features(self) -> np.ndarray:
        """(cuts, features)."""
        return np.array([cut.features for cut in self.cuts])

    @property
    def wear_or_state(self) -> np.ndarray:
        return self.labels.wear if self.labels.edges else self.labels.states.astype(np.float64)

    def wear_correlations(self) -> np.ndarray:
        """Each feature's correlation with wear within a tool, averaged over the tools."""
        order = np.argsort(self.tools, kind="stable")
        wear, starts = self.wear_or_state[order], np.unique(self.tools[order], return_index=True)[1]
        return wear_correlations(self.features[order], wear - wear.mean(), starts)

    def training_rows(self, cuts: np.ndarray, windows_per_cut: int | None) -> tuple[np.ndarray, np.ndarray]:
        """Windows spread evenly over each of `cuts`, and the cut that each is from.

        Neighbouring windows say the same, so by default each cut gives just enough for the paper's 400 in all.
        """
        cuts = cuts[np.argsort(self.tools[cuts], kind="stable")][evenly(MOST_CUTS, len(cuts))]
        count, windows = windows_per_cut or -(-PAPER_ROWS // len(cuts)), [self.cuts[cut].windows for cut in cuts]
        blocks = [own[evenly(count, len(own))] for own in windows]
        return np.concatenate(blocks), np.repeat(cuts, [len(block) for block in blocks])

    def only_measured(self) -> "MeasuredCuts":
        chosen = self.labels.states >= 0
        cuts = list(compress(self.cuts, chosen))
        return replace(self, study=self.study.keep(chosen), labels=self.labels.keep(chosen), cuts=cuts)


def measure_cuts(
    study: Study,
    labels: Labels,
    reading: Reading,
    windowing: Windowing,
    *,
    as_feature: Sequence[str],
    as_condition: Sequence[str],
    limit: float,
    is_classified: bool,
    jobs: int | None,
) -> MeasuredCuts:
    """Choose the cuts and the inputs that a model can learn from, and compute each cut's features."""
    is_measured = labels.states >= 0
    if is_classified or not labels.has_only_ends:
        _check_enough(study, labels, is_classified)
    is_list = labels.has_only_ends and len(study) == len(study.tool_rows)
    if is_list:  # signals from the last cut alone cannot show how they change with use
        study = study.without_recordings()
    is_recorded = bool(study.files) or (is_exported(study) and not is_classified)
    taken = [*labels.headers, *(exported_headers(study.headers) if is_recorded else ())]
    roles = chosen_roles(study, as_feature, as_condition, taken)
    if is_classified and is_recorded:
        if roles.conditions:
            raise CutwiseError("A classifier of recordings uses no conditions. Leave --as-condition out.")
        taken = [header for header in study.others if header not in roles.features]
    roles = screened(study, labels, roles, taken, limit=limit, needs_age=not is_classified)
    if roles.counter:
        study = study.with_age_from(roles.counter)

    chosen = is_measured if is_classified else np.isin(study.tool_numbers, study.tool_numbers[is_measured])
    chosen = chosen | (labels.has_ends and not is_classified)
    if not is_classified and not chosen.all():
        names = dict.fromkeys(compress(study.tools, ~chosen))
        progress.note(f"These tools are left out, because their wear was never measured: {listing(names)}.")
    study, labels = study.keep(chosen), labels.keep(chosen)

    columns = usable_columns(study, leave_out={*taken, *roles.left_out}, chosen=roles.chosen)
    if is_list:
        columns = _conditions_of_list(study, columns, roles.conditions)
    if not columns and not is_recorded and (is_classified or not (study.has_ages or len(study) > len(study.tool_rows))):
        lacking = "a 'file' column, or columns of features" if is_classified else "a 'cut' or 'time' column"
        raise CutwiseError(f"{study.source}: there is nothing to learn from. Add {lacking}.")
    if is_classified:
        features, conditions = ReadyFeatures(tuple(columns)), ReadyFeatures(())
    else:
        features, conditions = split_conditions(
            study, columns, is_recorded=is_recorded or is_list, as_feature=roles.features, as_condition=roles.conditions
        )
    inputs: Sensors | ReadyFeatures = features
    _check_further(study, windowing.further, conditions, is_recorded=is_recorded)
    if not is_recorded:
        cuts = features.cuts_of(study, reading, jobs=jobs)
    else:
        inputs, cuts = learn_sensors(study, reading, windowing, keeps_windows=is_classified, jobs=jobs)
        if features.columns:
            inputs = SensorsWithOwnFeatures.of(inputs, features)
            cuts, conditions = inputs.with_own(cuts, study), replace(conditions, given_alike=inputs.optional.columns)
    counts = len(study.tool_names), int(is_measured.sum()), int(np.sum(~is_measured))
    origin = StudyFacts(Path(study.source).name, study.is_simulated, *counts)
    return MeasuredCuts(study, labels, inputs, conditions, cuts, origin, is_classified)


def _check_further(study: Study, further: FurtherFeatures, conditions: ReadyFeatures, *, is_recorded: bool) -> None:
    if further.names and not is_recorded:
        raise CutwiseError(f"{study.source}: further features need recordings. Add a 'file' column, or leave them out.")
    for header in (own.header for own in conditions.columns if further.spindle and not own.categories):
        is_speed = (split_header(header)[1] or header).casefold() in ("rpm", "r/min", "rev/min", "1/min")
        if is_speed and np.any(np.abs(study.numbers(header) / further.spindle - 1) > 0.02):
            raise CutwiseError(
                f"{study.source}: column '{header}' differs from --spindle, and orders are measured at one speed. "
                "Keep the cuts at that speed with --where, or use --bands."
            )


def _conditions_of_list(study: Study, columns: list[InputColumn], chosen: Sequence[str]) -> list[InputColumn]:
    if not study.has_ages:
        raise CutwiseError(
            f"{study.source}: it does not say how long each tool was used. Put that in a column named 'cut' for a "
            "count of parts or holes, or 'time [min]'."
        )
    signals = [own.header for own in columns if has_sensor_name(own.header) and own.header not in chosen]
    if signals := [header for header in signals if not has_condition_name(header)]:
        progress.note(
            f"With one row for each tool, signals cannot be used, so these are left out: {listing(signals)}. "
            "If one is a cutting condition, give --as-condition."
        )
    return [column for column in columns if column.header not in signals]


def completed(
    cuts: Sequence[Cut], study: Study, wear: Sequence[float], conditions: ReadyFeatures, clock: Clock | None
) -> list[Cut]:
    """The cuts with what their study's rows say of them: conditions, number and time; and with the `wear` in mm."""
    fix = "The model needs this condition. Add the column, or give its value with --at."
    values, is_unseen = conditions.values(with_tool_types(study, conditions), fix)
    has_recordings = any(cut.seconds >= 0 for cut in cuts)
    times = clock.times_in(study, has_recordings=has_recordings) if clock else study.cut_numbers * np.nan
    rows = zip(cuts, is_unseen, values, study.cut_numbers.tolist(), times.tolist(), wear, strict=True)
    return [
        cut._replace(
            warnings=cut.warnings + (OUTSIDE,) * unseen,
            conditions=own,
            number=number,
            time=time,
            time_header=study.time_header,
            wear=measured,
        )
        for cut, unseen, own, number, time, measured in rows
    ]


def cuts_by_tool(measured: MeasuredCuts) -> tuple[Clock, list[list[Cut]]]:
    """The study's clock, and each tool's cuts in order, with their wear, conditions and age."""
    study, tools = measured.study, []
    clock = learn_clock(study, np.array([cut.seconds for cut in measured.cuts]))
    cuts = completed(measured.cuts, study, measured.labels.wear.tolist(), measured.conditions, clock)
    for rows in study.tool_rows:
        age = ToolAge(clock)
        tools.append([age.advance(cuts[row]) for row in rows])
    return clock, tools


def _check_enough(study: Study, labels: Labels, is_classified: bool) -> None:
    seen = [labels.names[state] for state in np.unique(labels.states[labels.states >= 0])]
    if not seen:
        raise CutwiseError(f"{study.source}: no cut is measured. Fill in the wear, at least at each tool change.")
    if is_classified and len(seen) < 2:
        raise CutwiseError(
            f"{study.source}: every measured cut is '{seen[0]}', and one state is too few to learn from. "
            "Add cuts with other wear, or set --limit or --edges to suit the study."
        )
    if not is_classified and (len(labels.wear) < 3 or not np.nanmax(labels.wear) > 0):
        raise CutwiseError(f"{study.source}: it needs three cuts or more, and some wear above 0. Add cuts.")
