import io
import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import QUICK, clusters, feature_study
from sklearn.model_selection import KFold

from cutwise import CutwiseError, SVMClassifier, WearModel, load, save
from cutwise.store import archive

STUDY = feature_study()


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
        (lambda document, _: document.update(version=2), "newer cutwise"),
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
