"""A shop that starts with no model, says why each edge came out, and so gets one."""

import polars as pl
from live import as_csv, passes, query, watching
from polars.testing import assert_frame_equal
from samples import wear_study, worn_tool

import cutwise


def test_the_reasons_for_tool_changes_become_a_study(run, tmp_path):
    with watching(None, source=tmp_path, journal="j", new_tool=True, settle=0.05) as shop:
        for number, change in enumerate([{"end": "worn"}, {}, {"end": "broken", "tool": "T9"}, None], start=1):
            (tmp_path / f"{number}.csv").write_text(as_csv(passes([0.1], seed=number)[0]))
            shop.cuts(number)
            if change is not None:
                shop.send({"event": "new_tool", **change})
    assert cutwise.export_study("j").select("tool", "end").rows() == [
        ("tool #1", "worn"), ("tool #2", None), ("tool #3", "broken"), ("T9 #1", "early")
    ]  # fmt: skip
    assert run("wear", "export", "j", "-o", "study.csv", "--json")["ended"] == 2


def test_a_replayed_study_keeps_its_ends_and_a_model_of_them_runs_live():
    is_last = pl.col("cut") == pl.col("cut").max().over("tool")
    wear_study(5).drop("wear [mm]").with_columns(end=pl.when(is_last).then(pl.lit("worn"))).write_csv("study.csv")
    assert "unknown" not in cutwise.Monitor(source="study.csv", speed=0, journal="j").run().cuts["action"]
    assert query("j", "SELECT DISTINCT ended FROM tools WHERE cuts") == [("worn",)]
    model = cutwise.WearModel().fit(cutwise.export_study("j"))
    worn_tool("next", 100).write_csv("next.csv")
    record = cutwise.Monitor(model, source="next.csv", speed=0).run()
    assert_frame_equal(record.cuts, model.predict("next.csv"))
    assert "the remaining life is" in record.alarms[-1]["message"] and record.alarms[-1]["kind"] == "change"
