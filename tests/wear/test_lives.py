"""Tables of tool lives, from wear curves in the layouts that people keep, and on to Taylor's equation."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cutwise import CutwiseError, WearModel

LAYOUTS = {
    "rows": "tool,speed [m/min],time [min],VB [mm]\nA,100,2,0.1\nA,100,4,0.2\nB,150,2,0.2\nB,150,4,0.4\n",
    "columns": "time [min],100 m/min [mm],150 m/min [mm]\n2,0.1,0.2\n4,0.2,0.4\n",
    "named columns": "Wear test\n\nTime [min];speed=100 m/min [um];speed=150 m/min [um]\n2;100;200\n4;200;400\n",
    "blocks": "speed = 100 m/min\ntime [min],VB [mm]\n2,0.1\n4,0.2\n\n"
    "speed = 150 m/min\ntime [min],VB [mm]\n2,0.2\n4,0.4\n",
    "spaced": "100 m/min,,,150 m/min,\ntime [min],VB [mm],,time [min],VB [mm]\n2,0.1,,2,0.2\n4,0.2,,4,0.4\n",
    "side by side": "100 m/min,,150 m/min,\ntime [min],VB [mm],time [min],VB [mm]\n2,0.1,1,0.1\n4,0.2,2,0.2\n,,4,0.4\n",
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_lives(layout, tmp_path):
    (tmp_path / "curves.csv").write_text(LAYOUTS[layout])
    lives = WearModel().lives(tmp_path / "curves.csv")
    assert lives.columns == ["tool", "speed [m/min]", "life [min]"]
    assert lives.drop("tool").rows() == [(100, ">4"), (150, "3")]


def test_columns_with_no_unit_are_not_guessed(tmp_path):
    (tmp_path / "curves.csv").write_text("time [min],A,B\n2,0.1,0.2\n4,0.2,0.4\n")
    with pytest.raises(CutwiseError, match="--wear-unit"):
        WearModel().lives(tmp_path / "curves.csv")
    assert WearModel(wear_unit="mm", limit=0.15).lives(tmp_path / "curves.csv").rows() == [("A", 3), ("B", 1.5)]


def test_several_columns_name_a_tool(run):
    rows = [
        (speed, edge, cut, cut * speed * edge / 2000) for speed in (100, 200) for edge in (1, 2) for cut in range(1, 8)
    ]
    study = pl.DataFrame(rows, ["speed", "edge", "cut", "wear [mm]"], orient="row")
    study.write_csv("s.csv")
    lives = run("wear", "lives", "s.csv", "--tool", "speed,edge", "--json")
    assert [tuple(row.values()) for row in lives] == [
        ("100 / 1", 100, 6), ("100 / 2", 100, 3), ("200 / 1", 200, 3), ("200 / 2", 200, 1.5)
    ]  # fmt: skip
    model = WearModel(tool=["speed", "edge"]).fit(study)
    assert model.stream().push(study.row(0, named=True)) == model.predict(study).row(0, named=True)
    assert "'edgy'" in run("wear", "lives", "s.csv", "--tool", "speed,edgy", code=2).err


def test_ends_and_changing_conditions():
    study = pl.DataFrame({
        "tool": ["A", "A", "B", "B", "C", "C"],
        "time [s]": [10, 40, 10, 20, 10, 30],
        "feed": [0.1, 0.2, 0.1, 0.1, 0.1, 0.1],
        "wear [mm]": [0.1, 0.2, 0.1, None, 0.1, 0.5],
        "end": [None, "broken", None, "early", None, "worn"],
    })  # fmt: skip
    assert WearModel().lives(study).rows() == [("A", 0.175, "40"), ("B", 0.1, ">20"), ("C", 0.1, "20")]


@given(st.lists(st.floats(0.01, 0.2), min_size=3, max_size=10), st.floats(0.05, 0.6))
def test_a_life_is_where_the_curve_crosses_the_limit(steps, limit):
    wear, times = np.cumsum(steps).round(4), np.arange(1.0, len(steps) + 1)
    (life,) = WearModel(limit=limit).lives(pl.DataFrame({"tool": "A", "time [h]": times, "wear [mm]": wear}))[
        "life [h]"
    ]
    if wear[-1] < limit:
        assert life == f">{len(steps)}"
    else:
        assert np.interp(life, np.r_[0, times], np.r_[0, wear]) == pytest.approx(limit, abs=1e-4)


@pytest.mark.parametrize("cell", ["", "n/a", "about 58"])
def test_a_list_names_the_tool_whose_age_is_missing(cell, tmp_path):
    rows = f"A,{cell},early\nB,50,worn\nC,40,early\nD,61,worn\nE,55,worn\n"
    (tmp_path / "list.csv").write_text(f"tool,parts,end\n{rows}")
    with pytest.raises(CutwiseError, match="data row 1, column 'parts'"):
        WearModel().lives(tmp_path / "list.csv")
