from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from samples import QUICK, clusters
from sklearn.datasets import make_classification
from sklearn.model_selection import ShuffleSplit, StratifiedKFold, cross_val_score
from sklearn.preprocessing import scale
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

from cutwise import CutwiseError, DifferentialEvolution, GridSearch, SVMClassifier
from cutwise.learn.estimators import classification_folds
from cutwise.learn.svm import tuning


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")  # the array API, which is not claimed
def test_scikit_learns_contract():
    statuses = [check["status"] for check in check_estimator(SVMClassifier())]
    assert statuses.count("passed") > 40
    assert "failed" not in statuses


def assert_history_matches_libsvm(model, X, y, folds, tolerance):
    for C, gamma, loss, dropped in model.history_.rows():
        theirs = 1 - cross_val_score(SVC(C=C, gamma=gamma, kernel=model.kernel), scale(X), y, cv=folds).mean()
        assert loss <= theirs + tolerance if dropped else loss == pytest.approx(theirs, abs=tolerance)


@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_every_score_matches_libsvm(kernel):
    X, y = clusters(400, classes=4, features=9, apart=0.8)
    search = DifferentialEvolution(population=10, generations=4)
    model = SVMClassifier(search, kernel=kernel, C=(1e-2, 1e3)).fit(X, y)
    assert model.history_.height == 50
    assert_history_matches_libsvm(model, X, y, StratifiedKFold(4), 0.0051)
    best = model.history_.filter(C=model.C_, gamma=model.gamma_)
    assert model.best_score_ == 1 - best["loss"][0] == 1 - model.history_["loss"].min()


def test_a_warm_start_keeps_the_bias_when_every_weight_is_at_a_bound():
    X, y = clusters(400, classes=4, features=9, apart=1.2)
    model = SVMClassifier(DifferentialEvolution(generations=4), C=(0.01, 0.3), gamma=(0.005, 0.05)).fit(X, y)
    assert_history_matches_libsvm(model, X, y, StratifiedKFold(4), 0.0051)


def test_best_score_on_real_features(data):
    table = pl.read_csv(data / "wear/vicomtech.csv", infer_schema_length=None).sample(400, seed=0, shuffle=True)
    X, wear = table.select("^F_._(RMS|SK|KURT)$").to_numpy(), table["wear [um]"].to_numpy()
    y = np.searchsorted(np.quantile(wear, [0.25, 0.5, 0.75]), wear)
    model = SVMClassifier().fit(X, y)
    theirs = cross_val_score(SVC(C=model.C_, gamma=model.gamma_), scale(X), y, cv=4).mean()
    assert model.best_score_ == pytest.approx(theirs, abs=0.005)


def test_folds_may_overlap_repeat_rows_or_lack_a_class():
    X, y = clusters(90, classes=4)
    rows = np.arange(90)
    folds = [
        *ShuffleSplit(2, train_size=0.4, test_size=0.3, random_state=0).split(X),
        (rows[y != 1], rows),
        (rows[:60] // 2, rows[60:]),
    ]
    model = SVMClassifier(GridSearch(points=3), C=(1, 100), gamma=(0.05, 1), cv=folds).fit(X, y)
    assert_history_matches_libsvm(model, X, y, folds, 1e-9)


def test_threads_change_nothing_and_the_seed_does():
    X, y = clusters(200, classes=4, apart=0.6)
    one, many, other = (
        SVMClassifier(n_jobs=jobs, random_state=seed).fit(X, y) for jobs, seed in [(1, 0), (5, 0), (1, 1)]
    )
    assert one.history_.equals(many.history_)
    assert np.array_equal(one.decision_function(X), many.decision_function(X))
    assert not one.history_.equals(other.history_)


@dataclass
class NeverDropping:
    search: DifferentialEvolution

    def propose(self, *box):
        proposals = self.search.propose(*box)
        batch = next(proposals)
        for _ in range(self.search.generations):
            batch = proposals.send((yield replace(batch, cutoffs=np.full(len(batch.points), np.inf))))
        yield replace(batch, cutoffs=np.full(len(batch.points), np.inf))


def test_dropping_changes_no_result():
    X, y = clusters(120, apart=1.5)
    search = DifferentialEvolution(generations=4)
    dropping, thorough = SVMClassifier(search).fit(X, y), SVMClassifier(NeverDropping(search)).fit(X, y)
    assert dropping.history_["dropped"].any()
    assert not thorough.history_["dropped"].any()
    assert dropping.history_.select("C", "gamma").equals(thorough.history_.select("C", "gamma"))
    assert (dropping.C_, dropping.best_score_) == (thorough.C_, thorough.best_score_)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_named_classes_and_units(frame):
    X, y = clusters()
    names = np.array(["new", "small", "middle"])[y]
    table = frame({f"x{k}": 1e6 + column * 10.0**k for k, column in enumerate(X.T)})
    predicted = SVMClassifier(C=3, gamma=0.2).fit(table, names).predict(table)
    assert (predicted == SVC(C=3, gamma=0.2).fit(scale(X), names).predict(scale(X))).all()


def test_decision_function_is_scikit_learns():
    X, y = clusters()
    ours = SVMClassifier(C=3, gamma=0.2, scaling=None).fit(X, y)
    assert (ours.C_, ours.gamma_, ours.history_.height) == (3, 0.2, 1)
    assert ours.decision_function(X) == pytest.approx(SVC(C=3, gamma=0.2).fit(X, y).decision_function(X), abs=1e-3)


@pytest.mark.parametrize("count", [2, 3, 12])
def test_groups_stay_whole(count):
    X, y = clusters()
    groups = np.arange(120) % count
    folds = classification_folds(4, X, y, groups)
    assert len(folds) == min(4, count)
    assert all(not set(groups[train]) & set(groups[test]) for train, test in folds)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"search": "x"}, "search"),
        ({"kernel": "x"}, "kernel"),
        ({"C": -1}, "C must"),
        ({"gamma": (2, 1)}, "gamma must"),
        ({"cv": 1}, "two folds"),
        ({"n_jobs": 0}, "jobs"),
        ({"scaling": "x"}, "scaling"),
    ],
)
def test_bad_settings_are_named(settings, cause):
    with pytest.raises(CutwiseError, match=cause):
        SVMClassifier(QUICK).set_params(**settings).fit(*clusters())


def test_many_rows_are_tuned_on_samples_as_well_as_on_all(monkeypatch):
    X, y = make_classification(4500, 5, n_informative=4, n_redundant=0, n_classes=3, random_state=0)
    y[0], seen, new = 3, slice(1500), slice(1500, None)  # a class of one row
    whole = SVMClassifier().fit(X[seen], y[seen])
    monkeypatch.setattr(tuning, "_CLASSIFIER_SAMPLE", 150)
    sampled, again = (SVMClassifier(n_jobs=jobs).fit(X[seen], y[seen]) for jobs in (1, 3))
    assert sampled.history_.equals(again.history_)
    assert sampled.history_.filter(~pl.col("dropped")).rows() == [
        (sampled.C_, sampled.gamma_, pytest.approx(1 - sampled.best_score_), False)
    ]
    assert sampled.score(X[new], y[new]) > whole.score(X[new], y[new]) - 0.015
    scaled = sampled.scaling_(X)
    theirs = SVC(C=sampled.C_, gamma=sampled.gamma_, break_ties=True).fit(scaled[seen], y[seen])
    assert np.mean(theirs.predict(scaled[new]) == sampled.predict(X[new])) > 0.998


def test_many_rows_of_noise_get_a_smooth_machine(monkeypatch):
    monkeypatch.setattr(tuning, "_CLASSIFIER_SAMPLE", 100)
    random = np.random.default_rng(3)
    X, y = random.normal(size=(6000, 4)), random.integers(3, size=6000)
    model = SVMClassifier(C=(1, 1e3), gamma=(0.25, 10)).fit(X, y)
    assert (model.C_, model.gamma_) == (1, 0.25)
    assert model.best_score_ == pytest.approx(1 / 3, abs=0.04)


def test_a_gain_on_a_rare_class_is_not_taken_for_luck():
    truth = (np.arange(10_000) < 100).astype(int)
    assert tuning._beats_constant(0.009, truth, truth)  # it finds a tenth of them, which is one standard error
    assert not tuning._beats_constant(0.01, truth, truth)


def test_tied_votes_go_to_the_class_that_the_decision_function_puts_first():
    X, y = clusters(60, classes=4, apart=0.2)
    model = SVMClassifier("grid", C=10, gamma=0.5, scaling=None).fit(X, y)
    new = np.random.default_rng(1).normal(size=(500, 4))
    unbroken, broken = (SVC(C=10, gamma=0.5, tol=1e-6, break_ties=own).fit(X, y).predict(new) for own in (False, True))
    is_tied = unbroken != broken
    assert is_tied.sum() > 10
    assert (model.predict(new)[is_tied] == broken[is_tied]).mean() > 0.9
    assert np.array_equal(model.predict(new), model.decision_function(new).argmax(axis=1))
