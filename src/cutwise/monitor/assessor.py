"""Shows live cuts, and those from the journal, to a `Judge`: the fitted model, or else the baseline.

Their conditions and features come by name, because the journal keeps them so for any later model.
"""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import lru_cache
from math import isnan, nan
from typing import TYPE_CHECKING, Any

from cutwise.errors import CutwiseError
from cutwise.io.columns import find_column
from cutwise.monitor.baseline import Baseline
from cutwise.monitor.limits import Limits
from cutwise.monitor.operations import MISSING_TOOL, OVERLOAD, is_use
from cutwise.report.warnings import warning_codes
from cutwise.units import split_header
from cutwise.wear.cut import Cut, Row
from cutwise.wear.decision import BREAKAGE, GAP, Assessment, untrusted
from cutwise.wear.judge import Judge, TrackedTool, Tracker
from cutwise.wear.ready_features import Conditions, ReadyFeatures
from cutwise.wear.sensors import CUTTING
from cutwise.wear.study import ONE_TOOL, Study, study_of_row
from cutwise.wear.tool_lists import TOOL_TYPE, tool_types, type_of

if TYPE_CHECKING:
    from cutwise.wear.model import WearModel  # `wear export` imports this module, and needs no model

NO_CONDITION, NO_ESTIMATE = "no_condition", "no_estimate"
TWO_SENDERS, SHORT_CUT = "two_senders", "short_cut"
_NO_SIGNALS = Cut()


class Assessor:
    """Assesses a machine's cuts. A model reads each cut as `wear predict` would read its row."""

    def __init__(self, model: "WearModel | None", limits: Limits) -> None:
        self.model, self.limits = model, limits
        self._stream = self.model and self.model.stream()  # this refuses a model that is not fitted
        self.judge: Judge = model.fitted_ if model else Baseline(limits)
        self._conditions = self.model.fitted_.conditions if self.model else ReadyFeatures(())
        self._implied: Row = {}  # the conditions that follow from the tool's name

    def for_tool(self, name: str, given: Conditions) -> "Assessor":
        """A model of a list of several tools judges those that it knows. The limits judge the others."""
        known = tool_types(self._conditions)
        if not known or TOOL_TYPE in map(self._conditions.header_of, given):
            return self
        if (found := type_of(name, known)) is None:
            return Assessor(None, self.limits)
        own = copy(self)
        own._implied = {TOOL_TYPE: found}
        return own

    def checked(self, conditions: Conditions) -> Row:
        """The conditions under the model's own headers. Those that it does not know are kept for a later model."""
        known = {name: value for name, value in conditions.items() if self._conditions.header_of(name)}
        cells = {name: own[0] for name, own in self._conditions.with_given(_study({}), known).others.items()}
        self._conditions.values(_study(cells | self._missing(cells)), "")
        return cells | {name: value for name, value in conditions.items() if name not in known}

    def fields(self) -> list[Row]:
        """The conditions that the model knows, as a form asks for them."""
        every = self._conditions.columns + self._conditions.given_alike
        columns = [own for own in every if own.header not in self._implied]
        return [{"header": own.header, "choices": own.categories, "is_optional": own.is_optional} for own in columns]

    def clock_cells(self, tool: TrackedTool, seconds: float, count: int) -> Row:
        """The tool's age after a log's use of these `seconds`, its `count`th, as the model's study would have it."""
        if not self.model:
            return {}
        clock = self.judge.clock
        return {clock.counter: count} if clock and clock.counter else {"time [min]": (tool.age.seconds + seconds) / 60}

    def after_reading(self, tracker: Tracker, row: Row) -> Assessment | None:
        """How a tool stands after a reading. What was seen live in its latest cut, whose `row` this is, still holds."""
        found, codes = tracker.after_reading(), warning_codes(row["warning"])
        if found is None or NO_ESTIMATE in codes:
            return None
        missing = [code for code in codes if code.startswith(NO_CONDITION)]
        return with_live_warnings(found.with_warnings(*missing, is_untrusted=True), codes)

    def assess_use(self, tool: TrackedTool, cut: Cut, by_limits: Assessment) -> Assessment:
        """Add a use from a control's log to the tool. A model judges its wear, and the limits its sudden faults."""
        if not self.model:
            tool.age.advance(cut)
            return by_limits
        return with_live_warnings(self.assess(tool, cut, is_by_name=True), by_limits.warnings)

    def assess(self, tool: TrackedTool, cut: Cut, *, is_by_name: bool = False) -> Assessment:
        """Add the cut to the tool, and assess it. It is not trusted if a condition that the model needs is missing.

        `is_by_name` says that the cut's features were not computed for this model, and must be found by their names.
        """
        if tool.tracker is None:  # a model does not read the cuts of a tool whose age is unknown
            return tool.update([cut._replace(warnings=()) if self.model else cut])[0]
        (found,) = tool.update([self._read(cut, is_stored=is_by_name)])
        if any(isinstance(figure, float) and isnan(figure) for figure in found.figures):
            return untrusted(*found.warnings, NO_ESTIMATE)
        codes = (f"{NO_CONDITION}:{split_header(header)[0]}" for header in self._missing(cut.named_conditions))
        return found.with_warnings(*codes, is_untrusted=True)

    def restore(self, name: str, already_cut: float | None, cuts: Sequence[Cut]) -> TrackedTool:
        """Rebuild a tool from its cuts in the journal. If the model cannot read them, its age counts as unknown."""
        if already_cut is not None and self.judge.clock:
            try:
                tool = TrackedTool(self.judge, name, already_cut)
                if not self.model and any(is_use(cut.named_features) for cut in cuts):
                    for cut in cuts:
                        tool.age.advance(cut)
                else:
                    tool.update([self._read(cut, is_stored=True) for cut in cuts])
                return tool
            except CutwiseError:
                pass  # this model cannot tell the tool's age from what was recorded for another one
        tool = TrackedTool(self.judge, name, None)
        tool.age.seconds = 60.0 * (already_cut or 0.0)
        for cut in cuts:
            tool.age.advance(cut)
        return tool

    def _read(self, cut: Cut, *, is_stored: bool = False) -> Cut:
        """The cut with its conditions in the model's order and units. A stored cut's features are converted too."""
        if not (self.model and self._stream and self.judge.clock):
            return cut
        signals = self.model.fitted_.inputs.cut_of_cells(cut.named_features) if is_stored else cut
        signals = signals._replace(seconds=cut.seconds) if is_use(cut.named_features) else signals
        cells = {**cut.named_conditions, **self._implied, **self._missing(cut.named_conditions)}
        study = self._stream.prepared(_study(cells), {})
        (read,) = self._stream.read(study, [signals])
        return read._replace(time=cut.time, seconds=cut.seconds, wear=cut.wear)

    def _missing(self, conditions: Mapping[str, Any]) -> Row:
        """An empty cell for each condition that the model needs, and that was not given."""
        given = {*map(self._conditions.header_of, conditions), *self._implied}
        return {own.header: None for own in self._conditions.columns if not own.is_optional and own.header not in given}


def with_live_warnings(found: Assessment, codes: Sequence[str]) -> Assessment:
    """The assessment with those of the `codes` that come from watching the stream, and not from the cut's features."""
    faults = [code for code in codes if code in (BREAKAGE, OVERLOAD, MISSING_TOOL)]
    if SHORT_CUT in codes:  # it has no features, so only a fault can say anything
        found = found._replace(warnings=(SHORT_CUT,), is_untrusted=not faults)
    found = found.with_warnings(*[GAP] * (GAP in codes))
    found = found.with_warnings(*faults, needs_inspection=True, is_worn_out=found.is_worn_out or MISSING_TOOL in faults)
    return found.with_warnings(*[TWO_SENDERS] * (TWO_SENDERS in codes), is_untrusted=True)


def live_cut(conditions: Mapping[str, Any], features: Row, wear: float | None, signals: Cut | None = None) -> Cut:
    """A cut from its values by name. `signals` has its features in the order of the model's inputs."""
    header = _time_header(tuple(conditions))
    cells = conditions.get("cut"), conditions.get(header or ""), features.get(CUTTING)
    number, time, seconds = (nan if cell is None else float(cell) for cell in cells)
    return (signals or _NO_SIGNALS)._replace(
        number=number,
        time=time,
        time_header=header,
        seconds=seconds,
        wear=nan if wear is None else wear,
        named_conditions=conditions,
        named_features=features,
    )


@lru_cache(maxsize=256)
def _time_header(headers: tuple[str, ...]) -> str | None:
    return find_column(headers, "time", source="the cut")


def _study(cells: Row) -> Study:
    return study_of_row({**cells, "tool": ONE_TOOL})
