import io
import json
import re
import shutil
import zipfile
from dataclasses import fields, is_dataclass
from pathlib import Path
from types import MappingProxyType

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import QUICK, clusters, feature_study, wear_study, write_study
from sklearn.model_selection import KFold

import cutwise
from cutwise import CutwiseError, SVMClassifier, WearModel, load, save
from cutwise.store import archive, schema
from cutwise.store.migrations import FORMAT_VERSION

STUDY = feature_study()
FORMAT_1 = Path(__file__).with_name("format_1")


@pytest.fixture(scope="module", params=["auto", "paper"])
def model(request):
    return WearModel(method=request.param, n_jobs=1).fit(STUDY)


@pytest.fixture(scope="module")
def file(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "wear.cutwise"
    save(model, path)
    return path


def rewritten(file, change):
    with zipfile.ZipFile(file) as source:
        members = {name: source.read(name) for name in source.namelist()}
    document = json.loads(members.pop("model.json"))
    change(document, members)
    with zipfile.ZipFile(file.with_name("changed.cutwise"), "w") as target:
        for name, content in {"model.json": json.dumps(document), **members}.items():
            target.writestr(name, content)
    return file.with_name("changed.cutwise")


def array_bytes(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def test_a_wear_model_comes_back_whole(model, file, tmp_path):
    loaded = load(file)
    assert loaded.predict(STUDY).equals(model.predict(STUDY))
    assert loaded.validation_ == model.validation_
    save(loaded, tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == file.read_bytes()


def test_the_file_is_the_same_at_any_number_of_jobs(model, file, tmp_path):
    save(WearModel(method=model.method, n_jobs=3).fit(STUDY), tmp_path / "three")
    assert (tmp_path / "three").read_bytes() == file.read_bytes()


@pytest.mark.parametrize("names", [["a", "b", "c"], [0, 1, 7], [0.0, 1.0, 2.0], [True, False, True]])
@pytest.mark.parametrize("search", ["grid", QUICK])
def test_a_classifier_comes_back_whole(tmp_path, names, search):
    X, y = clusters(45)
    X = pd.DataFrame(X, columns=list("abcd"))
    model = SVMClassifier(search, kernel="poly", degree=2, cv=KFold(3)).fit(X, np.array(names)[y])
    save(model, tmp_path / "svm.cutwise")
    loaded = load(tmp_path / "svm.cutwise")
    assert np.array_equal(loaded.decision_function(X), model.decision_function(X))
    assert (loaded.predict(X) == model.predict(X)).all()
    assert (loaded.classes_.dtype.kind, loaded.search, loaded.best_score_) == (
        np.array(names).dtype.kind,
        search,
        model.best_score_,
    )
    assert loaded.history_.equals(model.history_)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda document, _: document.update(version=FORMAT_VERSION + 1), "newer cutwise"),
        (lambda document, _: document.update(kind="other"), "Upgrade"),
        (lambda document, _: document["content"]["fitted"].pop("origin"), "damaged"),
        (lambda document, _: document["content"]["fitted"].update(edges="x"), "damaged"),
        (lambda document, _: document["content"]["fitted"]["inputs"]["columns"].pop(), "damaged"),
        (lambda _, members: members.pop("0.npy"), "damaged"),
        (lambda _, members: members.update({"1.npy": array_bytes(np.ones((6, 1)))}), "damaged"),
        (lambda _, members: members.update({"0.npy": array_bytes(np.array([{}]))}), "holds object"),
    ],
)
def test_changed_files_are_refused(file, change, cause):
    with pytest.raises(CutwiseError, match=cause):
        load(rewritten(file, change))


def test_no_array_can_change_its_shape_unnoticed(model, file):
    with zipfile.ZipFile(file) as source:
        names = [name for name in source.namelist() if name.endswith(".npy")]
    for name in names:
        try:
            loaded = load(
                rewritten(file, lambda _, members, name=name: members.update({name: array_bytes(np.ones((3, 5, 7)))}))
            )
        except CutwiseError:
            continue
        assert loaded.predict(STUDY).equals(model.predict(STUDY))


@pytest.mark.parametrize("wrong", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["wear", "states", "auto", "power", "svr", "SVMClassifier", "NetworkRegressor"])
def test_an_array_with_a_number_that_is_not_finite_is_refused(tmp_path, name, wrong):
    file = tmp_path / "model.cutwise"
    file.write_bytes((FORMAT_1 / f"{name}.cutwise").read_bytes())
    with zipfile.ZipFile(file) as source:
        arrays = {own: np.load(io.BytesIO(source.read(own))) for own in source.namelist() if own.endswith(".npy")}
        named = re.findall(r'"(\w+)": \{\s+"\$array": "(.+)"', source.read("model.json").decode())
    # The search's history and the validation are only shown. A trial may lack a result, and a start a limit.
    harmless = {"C", "gamma", "loss", "loss_curve", "held_out", "values" if np.isnan(wrong) else "highest_start"}
    tried = [own for key, own in named if key not in harmless and arrays[own].size and arrays[own].dtype.kind == "f"]
    assert tried
    for own in tried:
        arrays[own].flat[np.isfinite(arrays[own]).argmax()] = wrong
        with pytest.raises(CutwiseError, match="damaged"):
            load(rewritten(file, lambda _, members, own=own: members.update({own: array_bytes(arrays[own])})))


@pytest.mark.parametrize("wrong", [np.nan, -np.inf, "NaN"])
def test_a_single_number_that_is_not_finite_is_refused(file, wrong):
    with pytest.raises(CutwiseError, match=r"edges\.2: .* finite"):
        load(rewritten(file, lambda document, _: document["content"]["fitted"].update(edges=[0.1, 0.2, wrong])))


def saved_and_loaded(model, folder):
    save(model, folder / "model.cutwise")
    return load(folder / "model.cutwise")


@pytest.mark.parametrize(
    "settings",
    [
        {"random_state": None, "limit": np.array(0.3), "ignore": {"power"}, "states": None},
        {"random_state": np.random.RandomState(1), "edges": list(np.float32([0.1, 0.2, 0.3])), "whole": np.True_},
        {"edges": np.array([0.1, 0.2, 0.3]), "states": np.array([], str)},
        {"method": "paper", "random_state": None, "ignore": np.array(["power"]), "wear": pd.Index(["wear"])},
    ],
)
def test_a_wear_model_is_saved_however_its_settings_were_given(tmp_path, settings):
    model = WearModel(**settings).fit(STUDY)
    assert saved_and_loaded(model, tmp_path).predict(STUDY).equals(model.predict(STUDY))


def test_a_reading_is_saved_however_it_was_given(tmp_path):
    reading = cutwise.Reading(
        rate=np.int64(200), channels=np.array(["Fx"]), scale=MappingProxyType({"Fx": np.float32(2)})
    )
    loaded = saved_and_loaded(WearModel(reading=reading).fit(write_study(tmp_path)), tmp_path)
    assert loaded.reading == cutwise.Reading(rate=200, channels=("Fx",), scale={"Fx": 2})


def test_a_file_of_format_1_opens_however_its_parameters_were_given(tmp_path):
    def change(document, members):
        members["edges.npy"] = array_bytes(np.array([0.1, 0.2, 0.3]))
        document["content"]["settings"].update(random_state=None, states=None, edges={"$array": "edges.npy"})

    loaded = load(rewritten(Path(shutil.copy(FORMAT_1 / "wear.cutwise", tmp_path)), change))
    assert (loaded.random_state, loaded.states, loaded.edges) == (0, (), [0.1, 0.2, 0.3])


@pytest.mark.parametrize("name", ["wear", "states"])
def test_a_model_keeps_its_own_features_when_new_models_get_others(tmp_path, monkeypatch, name):
    old = saved_and_loaded(load(FORMAT_1 / f"{name}.cutwise"), tmp_path)
    expected = old.predict(FORMAT_1 / "study.csv")
    monkeypatch.setattr("cutwise.wear.sensors.WEAR_FEATURES", ("rms", "variance"))
    monkeypatch.setattr("cutwise.wear.sensor_fitting.WEAR_FEATURES", ("rms", "variance"))
    monkeypatch.setattr("cutwise.wear.sensor_fitting.PAPER_FEATURES", ("rms", "variance"))
    assert load(tmp_path / "model.cutwise").predict(FORMAT_1 / "study.csv").equals(expected)


@pytest.mark.parametrize("file", [*sorted(FORMAT_1.glob("*.cutwise")), None], ids=lambda file: file and file.stem)
def test_the_schema_leaves_out_no_part_of_a_model(tmp_path, file):
    """A field with a default, added to a class and not to the schema, would be lost without any error."""

    def check(value):
        if is_dataclass(value):
            assert len(schema.to_content(value)) == sum(own.compare for own in fields(value)), type(value)
        for own in (
            vars(value).values() if hasattr(value, "__dict__") else value if type(value) in (list, tuple) else ()
        ):
            check(own)

    ends = (
        wear_study(5)
        .drop("wear [mm]")
        .with_columns(end=pl.when(pl.col("tool").is_last_distinct()).then(pl.lit("worn")))
    )
    model = saved_and_loaded(load(file) if file else cutwise.WearModel().fit(ends), tmp_path)
    check(getattr(model, "fitted_", None) or getattr(model, "network_", None) or model.machine_)


class OwnSearch(cutwise.DifferentialEvolution):
    pass


@pytest.mark.parametrize(
    "estimator",
    [
        SVMClassifier(OwnSearch(population=6, generations=2), C=np.array([1, 10]), random_state=None),
        SVMClassifier(cutwise.DifferentialEvolution(population=np.int64(6), first=np.zeros(2)), gamma=np.float32(0.1)),
        cutwise.SVMRegressor(QUICK, random_state=np.random.RandomState(0), cv=None),
        cutwise.NetworkRegressor(
            cutwise.ParticleSwarm(particles=5, generations=2, inertia=np.array([1, 0.1])), random_state=None
        ),
        cutwise.ResponseModel("svr", search=OwnSearch(population=6, generations=2), random_state=None),
    ],
)
def test_an_estimator_is_saved_however_its_settings_were_given(tmp_path, estimator):
    X, y = clusters(18)
    assert np.array_equal(saved_and_loaded(estimator.fit(X, y), tmp_path).predict(X), estimator.predict(X))


@given(place=st.floats(0, 0.999), is_cut_short=st.booleans())
def test_a_damaged_file_is_refused_or_unharmed(model, file, place, is_cut_short):
    content = bytearray(file.read_bytes())
    content[int(place * len(content))] ^= 0x55
    path = file.with_name("damaged.cutwise")
    path.write_bytes(content[: int(place * len(content))] if is_cut_short else content)
    try:
        loaded = load(path)
    except CutwiseError as failure:
        assert "damaged.cutwise" in str(failure)
    else:
        assert loaded.predict(STUDY).equals(model.predict(STUDY))


def test_the_unpacked_size_is_limited(file, monkeypatch):
    monkeypatch.setattr(archive, "UNPACKED_BYTES", 100)
    with pytest.raises(CutwiseError, match="unpacks to over"):
        load(file)


@pytest.mark.parametrize("unfitted", [WearModel(), SVMClassifier(), {}])
def test_only_fitted_models_are_saved(unfitted, tmp_path):
    with pytest.raises(CutwiseError, match="fitted"):
        save(unfitted, tmp_path / "model")
