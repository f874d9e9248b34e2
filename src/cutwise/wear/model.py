"""The wear model as users meet it: fit on a study, predict on another."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from cutwise.errors import CutwiseError, listing
from cutwise.io.columns import require_column
from cutwise.io.formats import Dialect
from cutwise.io.paths import PathLike, expand
from cutwise.io.recordings import Reading
from cutwise.runtime import progress
from cutwise.signals.windows import DEFAULT_WINDOW, Windowing
from cutwise.wear.figures import Validation
from cutwise.wear.judge import Judge
from cutwise.wear.measured import MeasuredCuts
from cutwise.wear.ready_features import ReadyFeatures, ready_features_of
from cutwise.wear.sensors import Sensors, learn_sensors
from cutwise.wear.states import read_labels, state_edges
from cutwise.wear.study import Study, is_study, read_study, study_of_recordings, whole_if_possible

METHODS = ("auto", "paper")
StudyLike = PathLike | pl.DataFrame | Study


@dataclass(frozen=True)
class FittedClassifier:
    """All that prediction needs, and how well it did."""

    study_name: str
    is_simulated: bool
    tools: int
    unmeasured_cuts: int
    training_rows: int
    states: tuple[str, ...]
    edges: tuple[float, ...]  # mm; empty when the study named the states
    cuts_per_state: tuple[int, ...]
    C: float
    gamma: float
    judge: Judge
    validation: Validation

    @property
    def cuts(self) -> int:
        return sum(self.cuts_per_state)

    @property
    def inputs(self) -> Sensors | ReadyFeatures:
        return self.judge.inputs

    def __post_init__(self) -> None:
        if len(self.states) != self.judge.states:
            raise ValueError("the classifier does not fit its states")


@dataclass(kw_only=True, eq=False)
class WearModel:
    """Judges a tool's wear state from each cut, by the wear paper's SVM.

    The parameters are the options of `cutwise wear fit`; lengths are in mm and times in seconds.
    `fit` leaves `fitted_`, with `validation_` from tools held out, and the search's `history_`.
    """

    method: str = "auto"
    limit: float | None = None  # 0.3 unless `edges` are given
    edges: Sequence[float] | None = None
    states: Sequence[str] = ()
    tool: str | None = None
    wear: Sequence[str] | str = ()
    wear_unit: str | None = None
    ignore: Sequence[str] | str = ()
    reading: Reading = field(default_factory=Reading)
    window: float = DEFAULT_WINDOW
    hop: float | None = None
    whole: bool = False
    windows_per_cut: int | None = None
    n_jobs: int | None = -1
    random_state: int = 0

    @property
    def validation_(self) -> Validation:
        return self.fitted_.validation

    def fit(self, study: StudyLike) -> Self:
        """Train on a study's measured cuts, and validate by holding out its tools."""
        return self.fit_measured(self.measure(study))

    def measure(self, study: StudyLike) -> MeasuredCuts:
        """The first half of `fit`: the states and features of the study's measured cuts."""
        if self.method not in METHODS:
            raise CutwiseError(f"Unknown method '{self.method}'. Use one of: {listing(METHODS)}.")
        if self.windows_per_cut is not None and self.windows_per_cut < 1:
            raise CutwiseError("--windows-per-cut must be at least 1.")
        edges, windowing = state_edges(self.limit, self.edges), Windowing(self.window, self.hop, self.whole)
        whole = study if isinstance(study, Study) else read_study(study, tool=self.tool, dialect=self.reading.dialect)
        ignored = [
            require_column(whole.headers, name, source=whole.source, fix="Correct --ignore.")
            for name in _names(self.ignore)
        ]
        whole = replace(whole, others=pl.DataFrame([column for column in whole.others if column.name not in ignored]))
        labels = read_labels(whole, wear=_names(self.wear), wear_unit=self.wear_unit, edges=edges, states=self.states)

        is_measured = labels.states >= 0
        seen = [labels.names[state] for state in np.unique(labels.states[is_measured])]
        if len(seen) < 2:
            cause = (
                f"every measured cut is '{seen[0]}', and one state is too few to learn from"
                if seen
                else "no cut is measured"
            )
            raise CutwiseError(
                f"{whole.source}: {cause}. Add cuts of other wear, or set --limit or --edges to suit the study."
            )
        part = whole.keep(is_measured)
        labels = replace(labels, states=labels.states[is_measured], wear=labels.wear[is_measured])
        inputs: Sensors | ReadyFeatures
        if part.files:
            inputs, evidence = learn_sensors(part, self.reading, windowing, jobs=self.n_jobs)
        else:
            inputs = ready_features_of(part, leave_out=labels.headers)
            evidence = inputs.gather(part, self.reading, jobs=self.n_jobs)
        return MeasuredCuts(part, labels, inputs, evidence, int(np.sum(~is_measured)))

    def fit_measured(self, measured: MeasuredCuts) -> Self:
        """The second half of `fit`."""
        # These import scikit-learn, which prediction does without.
        from cutwise.wear.paper_method import Training, paper_classifier, train
        from cutwise.wear.validate import validate

        classifier = paper_classifier(seed=self.random_state, jobs=self.n_jobs)

        def train_on(cuts: np.ndarray) -> Training:
            return train(classifier, measured, *measured.training_rows(cuts, self.windows_per_cut), by_tool=True)

        validation = validate(measured, lambda cuts: train_on(cuts).judge)
        advance = progress.stage("Training on every tool", 1)
        final, labels = train_on(np.arange(len(measured.evidence))), measured.labels
        advance()
        self.history_ = final.history
        self.fitted_ = FittedClassifier(
            study_name=Path(measured.study.source).name,
            is_simulated=measured.study.is_simulated,
            tools=int(measured.tools.max()) + 1,
            unmeasured_cuts=measured.unmeasured,
            training_rows=final.rows,
            states=labels.names,
            edges=labels.edges,
            cuts_per_state=tuple(np.bincount(labels.states, minlength=len(labels.names)).tolist()),
            C=classifier.C_,
            gamma=classifier.gamma_,
            judge=final.judge,
            validation=validation,
        )
        return self

    def read(
        self,
        paths: Sequence[PathLike],
        *,
        tool: str | None = None,
        where: Sequence[str] = (),
        dialect: Dialect | None = None,
    ) -> Study:
        """One study's file, or one tool's recordings in cutting order."""
        tool, dialect, paths = tool or self.tool, dialect or Dialect(), expand(paths)
        if len(paths) == 1 and (isinstance(self.fitted_.inputs, ReadyFeatures) or is_study(paths[0], tool, dialect)):
            return read_study(paths[0], tool=tool, where=where, dialect=dialect)
        if where:
            raise CutwiseError("--where chooses a study's rows, and these are recordings. Leave it out.")
        return study_of_recordings(paths)

    def predict(self, study: StudyLike | Sequence[PathLike], *, reading: Reading | None = None) -> pl.DataFrame:
        """`tool`, `cut`, `state`, `action` and `warning` for each row of a study, or each of a list of recordings.

        Measured wear is never read. Options set in `reading` replace those stored at fitting.
        """
        if not hasattr(self, "fitted_"):
            raise CutwiseError("This model is not fitted yet. Call `fit` with a study first.")
        fitted = self.fitted_
        if isinstance(study, pl.DataFrame):
            study = read_study(study, tool=self.tool)
        elif not isinstance(study, Study):
            paths = study if isinstance(study, Sequence) and not isinstance(study, str) else [study]
            study = self.read(paths, dialect=reading.dialect if reading else None)
        verdicts = fitted.judge.verdicts(fitted.inputs.gather(study, reading or Reading(), jobs=self.n_jobs))
        if not fitted.validation.is_beyond_luck:
            progress.note(fitted.validation.conclusion())
        if fitted.is_simulated:
            progress.note("The model was fitted on simulated data, and says nothing about a real tool.")
        marks = ["unvalidated"] * (fitted.validation.split == "none")
        marks += ["simulated_model"] * (fitted.is_simulated and not study.is_simulated)
        states = [None if verdict.state is None else fitted.states[verdict.state] for verdict in verdicts]
        return pl.DataFrame({
            "tool": whole_if_possible(study.tools),
            "cut": study.cuts,
            "state": pl.Series(states, dtype=pl.String),
            "action": [verdict.action for verdict in verdicts],
            "warning": [" ".join([*verdict.warnings, *marks]) for verdict in verdicts],
        })  # fmt: skip


def _names(names: Sequence[str] | str) -> Sequence[str]:
    return [names] if isinstance(names, str) else names
