"""The wear model as users meet it: fit on a study, predict on another."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self, cast

import polars as pl

from cutwise.errors import CutwiseError, listing
from cutwise.io.columns import as_tuple, require_column
from cutwise.io.formats import Dialect
from cutwise.io.paths import PathLike, expand_paths
from cutwise.io.recordings import Reading, Recording, Signals
from cutwise.runtime import progress
from cutwise.runtime.display import Reported
from cutwise.signals.features import DEFAULT_WINDOW, Windowing
from cutwise.signals.further_features import Bands, FeatureFunction, FurtherFeatures, Orders
from cutwise.wear.classifier import ClassifierValidation, FittedClassifier, fit_classifier
from cutwise.wear.decision import DEFAULT_RISK, check_risk, state_edges
from cutwise.wear.flank import FittedWear, fit_wear
from cutwise.wear.labels import read_labels
from cutwise.wear.life_validation import HeldOutLife, LifeValidation
from cutwise.wear.lives import lives_table
from cutwise.wear.measured import MeasuredCuts, measure_cuts
from cutwise.wear.ready_features import Conditions, ReadyFeatures
from cutwise.wear.replacement import Costs
from cutwise.wear.stream import WearStream
from cutwise.wear.study import Study, is_study, read_study, study_of_recordings
from cutwise.wear.tool_life import FittedLife, fit_life
from cutwise.wear.tool_lists import as_tool_list
from cutwise.wear.validation import HeldOutTool, WearValidation

METHODS = ("auto", "paper")
StudyLike = PathLike | pl.DataFrame | Study
Fitted = FittedWear | FittedLife | FittedClassifier


@dataclass(kw_only=True, eq=False)
class WearModel(Reported):
    """Learn tool wear from a study, then give each new cut its flank wear, remaining useful life and an action.

    Parameters
    ----------
    method : {"auto", "paper"}, default "auto"
        "auto" is a Gaussian-process regression of flank wear. "paper" is the SVM classifier that differential
        evolution tunes; it gives only a state and an action. A study with states and no wear always gets the latter.
        With "auto", a study that only says how each tool ended gets a model of tool life, which estimates no wear.
    limit : float, optional
        The flank wear in mm at which a tool is worn out. By default it is the last of `edges`, else 0.3.
    edges : sequence of three floats, optional
        The flank wear in mm at which the states small, middle and severe begin. By default 0.25, 0.55 and 1 of `limit`.
    risk : float, default 0.1
        The action is "change" once the chance of passing the limit before the next cut ends is at least this.
    change_cost, failure_cost : float, optional
        For a model of tool life: the cost of a planned tool change, and of a tool that wears out or breaks in use.
    states : sequence of str, optional
        The names in the study's `state` column, from least worn to most.
    tool : str or sequence of str, optional
        The column that names each cut's tool, if it is not `tool`; or several columns that do so together.
    end : str, optional
        The column that says how each tool ended ("worn", "broken" or "early"), if it is not `end`.
    wear : str or sequence of str, optional
        The columns of measured flank wear, if they are not `wear` or `VB`. The largest value in a row counts.
    wear_unit : {"mm", "um"}, optional
        The unit of wear columns whose headers give none.
    ignore : str or sequence of str, optional
        Columns to leave out, such as a date or anything else that is not known while cutting.
    as_feature, as_condition : str or sequence of str, optional
        Columns to use as measured features, or as cutting conditions, whatever their names and values suggest. Beside
        a `file` column, such a feature is used together with those of the recordings.
    reading : Reading, optional
        How to read the recordings.
    window, hop : float
        The length of a feature window in seconds (default 0.5), and the seconds between windows (default `window`).
    whole : bool, default False
        Take each whole recording as cutting, without looking for air.
    bands, orders, spindle, functions : optional
        Further features of each channel, as for `window_features`. A model file holds no code, so `load` needs the
        same `functions` again.
    windows_per_cut : int, optional
        The number of windows of each cut that train the classifier. By default, enough for 400 in all.
    n_jobs : int, default -1
        The number of cores to use; -1 is all. It never changes a result.
    random_state : int, default 0
        The seed of the classifier's search.

    Attributes
    ----------
    validation_
        The cross-validated errors on held-out tools. Its `conclusion()` puts them in words.
    history_ : polars.DataFrame
        For the classifier only: the candidates that the search tried.

    Examples
    --------
    >>> import cutwise, polars as pl
    >>> study = pl.DataFrame([
    ...     {"tool": tool, "cut": cut, "wear [mm]": 0.4 * cut / life, "Fx_rms [N]": 100 + 200 * cut / life}
    ...     for tool, life in {"A": 18, "B": 22, "C": 26}.items() for cut in range(1, life + 1)
    ... ])
    >>> model = cutwise.WearModel(limit=0.3).fit(study)
    >>> model.predict(study.filter(tool="B")).filter(action="change")["cut"].min()  # the limit is passed in cut 17
    15
    >>> model.stream().push({"tool": "T7", "cut": 1, "Fx_rms [N]": 109.0})["action"]
    'continue'
    """

    method: str = "auto"
    limit: float | None = None
    edges: Sequence[float] | None = None
    risk: float = DEFAULT_RISK
    change_cost: float | None = None
    failure_cost: float | None = None
    states: Sequence[str] = ()
    tool: Sequence[str] | str | None = None
    end: str | None = None
    wear: Sequence[str] | str = ()
    wear_unit: str | None = None
    ignore: Sequence[str] | str = ()
    as_feature: Sequence[str] | str = ()
    as_condition: Sequence[str] | str = ()
    reading: Reading = field(default_factory=Reading)
    window: float = DEFAULT_WINDOW
    hop: float | None = None
    whole: bool = False
    bands: Bands = ()
    orders: Orders = ()
    spindle: float | None = None
    functions: Mapping[str, FeatureFunction] | None = None
    windows_per_cut: int | None = None
    n_jobs: int | None = -1
    random_state: int = 0

    @property
    def validation_(self) -> WearValidation | LifeValidation | ClassifierValidation:
        return self.fitted_.validation

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters by name, with which scikit-learn's `clone` makes an unfitted copy."""
        return {own.name: getattr(self, own.name) for own in fields(self)}

    def set_params(self, **params: Any) -> Self:
        """Change parameters by name, for the next `fit`."""
        if unknown := params.keys() - self.get_params().keys():
            raise CutwiseError(f"WearModel has no parameter {listing(sorted(unknown))}. Correct the name.")
        vars(self).update(params)
        return self

    def fit(self, study: StudyLike, recordings: Sequence[Signals] | None = None) -> Self:
        """Train on a study, and cross-validate by holding out each of its tools.

        Parameters
        ----------
        study : str, Path, or pandas or polars DataFrame
            A table with a row for each cut, as docs/wear.md describes. In a DataFrame, the paths in `file` start at
            the working folder.
        recordings : sequence of Recording, DataFrame or array, optional
            Each row's signals, in place of a `file` column. Arrays need a `reading` with their rate and names.
        """
        if recordings is not None:
            plain = Reading(rate=self.reading.rate)
            study = self.read_study(study).with_recordings(
                [own if isinstance(own, Recording) else plain.read(own) for own in recordings]
            )
        return self.fit_measured(self.measure(study))

    def measure(self, study: StudyLike) -> MeasuredCuts:
        """The first half of `fit`: read the wear, and compute the features of the study's cuts."""
        if self.method not in METHODS:
            raise CutwiseError(f"Unknown method '{self.method}'. Use one of: {listing(METHODS)}.")
        if self.windows_per_cut is not None and self.windows_per_cut < 1:
            raise CutwiseError("--windows-per-cut must be at least 1.")
        check_risk(self.risk)
        costs = self._costs()
        further = FurtherFeatures.parse(self.bands, self.orders, self.spindle, self.functions)
        edges, windowing = state_edges(self.limit, self.edges), Windowing(self.window, self.hop, self.whole, further)
        study = self.read_study(study)
        fix = "Correct --ignore."
        study = study.without(
            [require_column(study.headers, name, source=study.source, fix=fix) for name in as_tuple(self.ignore)]
        )
        states = () if self.states is None else as_tuple(self.states)
        wear, limit = as_tuple(self.wear), self.limit or edges[-1]
        study = study if wear or states else as_tool_list(study, self.end)
        labels = read_labels(
            study, wear=wear, wear_unit=self.wear_unit, edges=edges, states=states, end=self.end, limit=limit
        )
        is_classified = self.method == "paper" or not (labels.edges or labels.has_only_ends)
        if costs and (is_classified or not labels.has_only_ends):
            raise CutwiseError(
                "Costs are for a study that says how each tool ended, and has no wear. Leave them out, or give "
                "--ignore for the wear column."
            )
        return measure_cuts(
            study,
            labels,
            self.reading,
            windowing,
            as_feature=as_tuple(self.as_feature),
            as_condition=as_tuple(self.as_condition),
            limit=limit,
            is_classified=is_classified,
            jobs=self.n_jobs,
        )

    def fit_measured(self, measured: MeasuredCuts) -> Self:
        """The second half of `fit`: train and cross-validate."""
        self.measured_ = measured
        self.fitted_: Fitted
        self.held_out_: list[HeldOutTool] | list[HeldOutLife]
        if measured.is_classified:
            self.fitted_, self.history_ = fit_classifier(
                measured, windows_per_cut=self.windows_per_cut, seed=self.random_state, jobs=self.n_jobs
            )
        elif measured.labels.has_only_ends:
            self.fitted_, self.held_out_ = fit_life(measured, self.risk, self._costs(), jobs=self.n_jobs)
        else:
            limit = self.limit or measured.labels.edges[-1]
            self.fitted_, self.held_out_ = fit_wear(measured, limit, self.risk, jobs=self.n_jobs)
        return self

    def lives(self, study: StudyLike) -> pl.DataFrame:
        """Each tool's life, from its wear curve or its end. The model does not have to be fitted.

        Parameters
        ----------
        study : str, Path or DataFrame
            As for `fit`.

        Returns
        -------
        polars.DataFrame
            A row for each tool: `tool`, its conditions and `life [unit]`, which is the age at which it reached `limit`
            or ended. If some tools had life left, the lives are text, and theirs are written as in ">30".
        """
        study = self.read_study(study)
        measured = self.measure(study.without_recordings() if study.time_header else study)
        if measured.is_classified:
            raise CutwiseError(f"{study.source}: lives need a 'wear [mm]' or an 'end' column. Add one.")
        return lives_table(measured, self.limit or state_edges(self.limit, self.edges)[-1])

    def read_study(self, study: StudyLike, where: Sequence[str] = ()) -> Study:
        """Read a study to fit on, with this model's options. One that has been read already is returned as it is."""
        if isinstance(study, Study):
            return study
        wear, dialect = as_tuple(self.wear), self.reading.dialect
        return read_study(study, tool=self.tool, wear=wear, wear_unit=self.wear_unit, where=where, dialect=dialect)

    def _costs(self) -> Costs | None:
        if self.change_cost is None and self.failure_cost is None:
            return None
        if self.change_cost is None or self.failure_cost is None:
            raise CutwiseError("Give both --change-cost and --failure-cost, or neither.")
        return Costs(self.change_cost, self.failure_cost)

    def with_risk(self, risk: float | None) -> Self:
        """A copy of the fitted model that advises "change" at another risk. Its validation stays that of the fit.

        Parameters
        ----------
        risk : float or None
            A probability between 0 and 1. With None, the model itself is returned.
        """
        if not hasattr(self, "fitted_"):
            raise CutwiseError("This model is not fitted yet. Call `fit` with a study first.")
        if risk is None:
            return self
        if isinstance(self.fitted_, FittedClassifier):
            raise CutwiseError("A classifier gives no risk. Leave --risk out.")
        other = copy(self)
        other.risk, other.fitted_ = risk, replace(self.fitted_, risk=risk)
        return other

    def read(
        self,
        paths: Sequence[PathLike],
        *,
        tool: str | None = None,
        where: Sequence[str] = (),
        dialect: Dialect | None = None,
    ) -> Study:
        """The study to predict on, from one table's file or from one tool's recordings in cutting order."""
        tools, dialect, paths = tool or self.tool, dialect or Dialect(), expand_paths(paths)
        if len(paths) == 1 and (isinstance(self.fitted_.inputs, ReadyFeatures) or is_study(paths[0], tools, dialect)):
            return replace(self, tool=tools, reading=Reading(dialect=dialect)).read_study(paths[0], where)
        if where:
            raise CutwiseError("--where chooses a study's rows, but these are recordings. Leave it out.")
        return study_of_recordings(paths)

    def stream(
        self, *, use_measured: bool = False, risk: float | None = None, reading: Reading | None = None
    ) -> WearStream:
        """A `WearStream`, which takes cuts one at a time and gives the same rows as `predict`.

        Parameters
        ----------
        use_measured, risk, reading
            As for `predict`.
        """
        return WearStream(self.with_risk(risk), reading or Reading(), use_measured=use_measured)

    def predict(
        self,
        study: StudyLike | Signals | Sequence[Signals],
        recordings: Sequence[Signals] | None = None,
        *,
        new_tool: bool = False,
        already_cut: float | None = None,
        at: Conditions | None = None,
        use_measured: bool = False,
        risk: float | None = None,
        reading: Reading | None = None,
    ) -> pl.DataFrame:
        """Judge each cut of a study, or each of one tool's recordings.

        Parameters
        ----------
        study : path, pandas or polars DataFrame, Recording, or list of recordings
            A table with a row for each cut, or one tool's recordings in cutting order. Each recording is a path, or
            samples in memory as `WearStream.push` takes them.
        recordings : sequence, optional
            The signals of each row of the table, in place of a `file` column.
        new_tool : bool, default False
            For recordings: the tool is new at the first one.
        already_cut : float, optional
            For recordings: the tool's cutting time before the first one, in minutes.
        at : dict, optional
            Cutting conditions by name, such as `{"ap": 3}`. A name with no unit is in the model's unit.
        use_measured : bool, default False
            Let each measured wear correct the rows after it. Otherwise the study's wear is never read.
        risk : float, optional
            The risk at which the action is "change", if it is not the model's own.
        reading : Reading, optional
            Options for reading the recordings, which replace those stored at fitting.

        Returns
        -------
        polars.DataFrame
            A row for each cut, with `tool`, `cut`, `state`, `action` and `warning`. A model of wear adds
            `wear_predicted [mm]` and `life_left` (in `life_unit`), each with the ends of its 90 % interval, and
            `risk`: the chance that the tool passes the limit before the next cut ends. A model of tool life has no
            columns of wear, and adds `life_left_by_age`, which does not use the signals.
        """
        stream = self.stream(use_measured=use_measured, risk=risk, reading=reading)
        if hasattr(study, "columns"):
            study = self.read_study(cast(pl.DataFrame, study))
        elif not isinstance(study, Study):
            given = study if isinstance(study, Sequence) and not isinstance(study, str) else [study]
            cuts = list(map(stream.signals_of, given))
            paths = [own for own in cuts if not isinstance(own, Recording)]
            dialect = reading.dialect if reading else None
            study = self.read(paths, dialect=dialect) if len(paths) == len(cuts) else study_of_recordings(cuts)
        if recordings is not None:
            study = study.with_recordings(list(map(stream.signals_of, recordings)))
        if already_cut and (new_tool or study.headers):
            fix = "A study gives its tools' ages in 'time' or 'cut'" if study.headers else "A new tool has not cut yet"
            raise CutwiseError(f"{fix}. Leave --already-cut out.")
        if not study.headers and (new_tool or already_cut is not None):
            stream.new_tool(already_cut=already_cut or 0.0)
        predictions = stream.push_study(study, at=at)
        if not self.validation_.is_sound:
            progress.note(self.validation_.conclusion())
        if self.fitted_.origin.is_simulated:
            progress.note("The model was fitted on simulated data, so it says nothing about a real tool.")
        return predictions
