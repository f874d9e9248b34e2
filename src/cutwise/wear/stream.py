"""A fitted model that takes cuts as they come. `predict` is a stream that is given a whole study at once."""

import os
from collections.abc import Mapping, Sequence
from math import isnan, nan
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import polars as pl

from cutwise.errors import CutwiseError
from cutwise.io.columns import as_tuple, find_column
from cutwise.io.paths import PathLike
from cutwise.io.recordings import Reading, Recording, Signals
from cutwise.wear.cut import Cut, Row
from cutwise.wear.judge import TrackedTool
from cutwise.wear.labels import read_wear, unit_fault
from cutwise.wear.measured import completed
from cutwise.wear.own_features import SensorsWithOwnFeatures
from cutwise.wear.ready_features import Conditions
from cutwise.wear.sensors import Sensors
from cutwise.wear.study import ONE_TOOL, Study, study_of_recordings, study_of_row, tool_key, whole_if_possible

if TYPE_CHECKING:
    from cutwise.wear.model import WearModel


class WearStream:
    """Follows any number of tools, each by its name. Get one from `WearModel.stream()`, which has an example."""

    def __init__(self, model: "WearModel", reading: Reading, *, use_measured: bool) -> None:
        if use_measured and model.fitted_.limit is None:
            raise CutwiseError("This model estimates no wear for measurements to correct. Leave --use-measured out.")
        self._model, self._judge, self._reading, self._use_measured = model, model.fitted_, reading, use_measured
        self._tools: dict[str, TrackedTool] = {}

    def new_tool(self, tool: str = ONE_TOOL, *, already_cut: float = 0.0) -> None:
        """Start a tool, and forget any earlier one of that name.

        Parameters
        ----------
        tool : str, optional
            Its name. Letter case does not matter.
        already_cut : float, default 0
            Its cutting time so far, in minutes.
        """
        self._tools[tool_key(str(tool))] = TrackedTool(self._judge, str(tool), already_cut)

    def measure(self, wear: float, tool: str = ONE_TOOL) -> None:
        """Correct a tool's later cuts by a microscope reading that was made after its latest cut.

        Parameters
        ----------
        wear : float
            The measured flank wear, in mm.
        tool : str, optional
            The tool's name.
        """
        tracked = self._tools.get(tool_key(str(tool)))
        if tracked is None or tracked.tracker is None or self._judge.limit is None:
            raise CutwiseError(f"No wear is being tracked for '{tool}'. Use a wear model, and start the tool first.")
        if isnan(wear):
            raise CutwiseError("Flank wear cannot be nan mm. Give the measured value.")
        if fault := unit_fault(np.array([wear]), self._judge.limit):
            raise CutwiseError(f"Flank wear {fault[1]}")
        tracked.tracker.measure(wear)

    def push(self, cut: Mapping[str, Any] | Signals, *, tool: str = ONE_TOOL, at: Conditions | None = None) -> Row:
        """Judge a tool's next cut.

        Parameters
        ----------
        cut : dict, pandas.Series, path, Recording, DataFrame or array
            A row of a study, by header, or one cut's signals. A DataFrame has a column for each channel. An array has
            the shape (samples, channels), and the channels, units and rate of the training recordings.
        tool : str, optional
            The tool's name, if the row does not give it. A recording's tool must be started with `new_tool`.
        at : dict, optional
            Cutting conditions by name, such as `{"ap": 3}`. A name with no unit is in the model's unit.

        Returns
        -------
        dict
            The row that `WearModel.predict` gives for this cut.
        """
        if hasattr(cut, "keys") and not hasattr(cut, "columns"):  # a pandas row is no Mapping
            row = cut if isinstance(cut, Mapping) else dict(cast(Any, cut))
            return self._rows(study_of_row(row, tool, self._model.tool), at)[0]
        return self._rows(study_of_recordings([self.signals_of(cut)], str(tool)), at)[0]

    def signals_of(self, cut: Any) -> PathLike | Recording:
        """A path as it is, and samples in memory as a recording."""
        if isinstance(cut, str | os.PathLike):
            return cut
        if not isinstance(self._judge.inputs, Sensors):
            raise CutwiseError("This model was fitted on a table, and not on recordings. Give it rows of such a table.")
        return self._judge.inputs.recording_of(cut, self._reading)

    def push_study(self, study: Study, *, at: Conditions | None = None) -> pl.DataFrame:
        """The rows of `predict`, going on from where each tool stands."""
        rows = self._rows(study, at)
        tools, *others = [
            pl.Series(name, list(cells), pl.String if name in ("state", "life_unit") else None)
            for name, cells in zip(rows[0], zip(*map(dict.values, rows), strict=True), strict=True)
        ]
        return pl.DataFrame([whole_if_possible(tools), *others])

    def prepared(self, study: Study, at: Conditions) -> Study:
        """The study without the columns that the model ignores, with its counter as time, and with `at`."""
        ignored = [find_column(study.headers, name, source=study.source) for name in as_tuple(self._model.ignore)]
        study = study.without([header for header in ignored if header])
        clock = self._judge.clock
        return self._judge.conditions.with_given(clock.with_counter(study), at) if clock else study

    def read(self, study: Study, measured: Sequence[Cut] | None = None) -> list[Cut]:
        """A prepared study's cuts. `measured` has their features, if those are at hand."""
        model, judge = self._model, self._judge
        cuts = measured or judge.inputs.cuts_of(study, self._reading, jobs=model.n_jobs)
        if measured and isinstance(judge.inputs, SensorsWithOwnFeatures):
            cuts = judge.inputs.with_own(measured, study)
        wear = [nan] * len(study)
        if self._use_measured and judge.limit:
            wear = read_wear(study, as_tuple(model.wear), model.wear_unit, judge.limit).tolist()
        return completed(cuts, study, wear, judge.conditions, judge.clock)

    def _rows(self, study: Study, at: Conditions | None) -> list[Row]:
        if self._judge.clock and not study.headers and tool_key(study.tools[0]) not in self._tools:
            raise CutwiseError(
                f"{study.source}: the tool's age is not known, and without it a worn tool could pass for a new one. "
                "Give --new-tool or --already-cut MIN (in Python: new_tool or already_cut)."
            )
        study = self.prepared(study, at or {})
        cuts, columns, rows = self.read(study), self._judge.columns, {}
        for name, places in study.rows_by_tool().items():
            tool = self._tools.get(tool_key(name)) or TrackedTool(self._judge, name, 0.0)
            self._tools[tool_key(name)], earlier = tool, tool.age.cuts
            for count, (k, found) in enumerate(zip(places, tool.update([cuts[k] for k in places]), strict=True), 1):
                cut = study.cuts[k] if study.cuts else earlier + count
                rows[k] = {"tool": name, "cut": cut, **found.row(columns)}
        return [rows[k] for k in range(len(cuts))]
