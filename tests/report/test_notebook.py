"""pandas in and out, samples in memory, and results that show themselves."""

import html

import numpy as np
import pandas as pd
import pytest
from polars.testing import assert_frame_equal
from samples import RATE, wear_study, write_study
from sklearn.base import clone

import cutwise
from cutwise import CutwiseError, WearModel


def test_pandas_goes_in_and_comes_out():
    study = wear_study(4)
    frame = study.to_pandas()
    expected, model = (
        WearModel().fit(study).predict(study),
        clone(WearModel(ignore=()).set_params(limit=0.3)).fit(frame),
    )
    assert_frame_equal(model.predict(frame), expected)
    assert list(expected.to_pandas().columns) == expected.columns
    assert model.stream().push(frame.iloc[0]) == expected.row(0, named=True)
    assert model.lives(frame).height == 4 and not hasattr(clone(model), "fitted_")


def test_samples_in_memory_give_what_their_files_give(tmp_path, run):
    path = write_study(tmp_path)
    study = pd.read_csv(path)
    files = [tmp_path / name for name in study.pop("file")]
    recordings, frames = list(map(cutwise.read_recording, files)), list(map(pd.read_csv, files))
    arrays, expected = [own.samples for own in recordings], WearModel().fit(path).predict(path)
    named = cutwise.Reading(rate=RATE, names=("Fx [N]", "Fy [N]"))
    for given, options in ((recordings, {}), (frames, {}), (arrays, {"reading": named})):
        model = WearModel(**options).fit(study, given)
        assert_frame_equal(model.predict(study, given), expected)
        (stream := model.stream()).new_tool("A")
        assert stream.push(given[0], tool="A") == pytest.approx(expected.row(0, named=True))
        assert_frame_equal(model.predict(given[:3], new_tool=True), model.predict(files[:3], new_tool=True))
    with pytest.raises(CutwiseError, match="a column for each of its 2 channels"):
        stream.push(arrays[0][:, 0], tool="A")
    (row,) = run("features", files[0], "--per-cut", "--json")
    assert cutwise.cut_features(recordings[0]).row(0, named=True) == pytest.approx(row)


def test_models_and_results_show_their_reports(tmp_path):
    plan = cutwise.plan_runs(["a=1:3", "b=1:3"], design="ccd")
    results = cutwise.run_plan(plan.table, lambda row: {"y": row["a"] * row["b"] + row["a"] ** 0.5}, outputs="y")
    table = results.table.to_pandas()
    response = cutwise.ResponseModel().fit(table[["a", "b"]], table["y"])
    wear = WearModel().fit(wear_study(4))
    with_plots = [
        response,
        response.optimize(minimize="y"),
        cutwise.analyze_runs(table, inputs=["a", "b"], outputs="y"),
        wear,
        cutwise.read_recording(np.random.default_rng(0).normal(size=500), rate=100),
    ]
    assert all(own.figures()[0].layout.title.text for own in with_plots)
    assert all("<table>" in html.unescape(own._repr_html_()) for own in [*with_plots, plan])
    wear.write_report(tmp_path / "wear.html")
    assert "Cross-validated RMSE" in (tmp_path / "wear.html").read_text(encoding="utf-8")
    assert WearModel()._repr_html_() is None and cutwise.ResponseModel()._repr_html_() is None
