"""Trial cuts into a table."""

import numpy as np
import polars as pl
import pytest

from cutwise import CutwiseError, CutwiseWarning, Dialect, Reading
from cutwise.io.paths import expand_paths
from cutwise.io.tables import ConditionsTable
from cutwise.signals.feature_table import feature_table
from cutwise.signals.features import Windowing

TIMES = np.arange(5000) / 1000


@pytest.fixture
def folder(tmp_path):
    """Three trials of 100, 200 and 1,000 N over an offset of 30 N. The last is in kN."""
    for number, unit, size in ((1, "N", 1), (2, "N", 1), (10, "kN", 1000)):
        force = 30 + (abs(TIMES - 2.5) < 1.5) * 100 * number * (1 + np.sin(2 * np.pi * 50 * TIMES) / 2)
        force += np.random.default_rng(number).normal(0, 1, len(TIMES))
        pl.DataFrame({"time [s]": TIMES, f"Fx [{unit}]": force / size}).write_csv(tmp_path / f"cut{number}.csv")
    (tmp_path / "README.txt").write_text("Trials")
    return tmp_path


def test_a_folder_becomes_mean_forces_beside_their_conditions(folder):
    (folder / "plan.csv").write_text("File;f [mm]\nCUT10;0,3\ncut1.csv;0,1\nC:\\data\\cut2.csv;0,2\n")
    conditions = ConditionsTable(folder / "plan.csv", expand_paths([folder]), Dialect(), ())
    table = conditions.join(feature_table(conditions.files, Reading(), Windowing(), per_cut=True, jobs=1))
    assert table["f [mm]"].to_list() == [0.1, 0.2, 0.3]
    assert table["Fx.mean"].to_list() == pytest.approx([100, 200, 1000], rel=0.005)
    assert table["Fx.rms"].to_list() == pytest.approx(np.array([100, 200, 1000]) * 1.125**0.5, rel=0.005)


@pytest.mark.parametrize(
    ("rows", "cause"), [("cut1.csv,1\n", "no row names .*cut2"), ("cut1,1\ncut2,1\ncut10,1\ncut2,2\n", "2 rows fit")]
)
def test_conditions_must_fit_the_files(folder, rows, cause):
    (folder / "plan.csv").write_text(f"file,f\n{rows}")
    files = expand_paths([folder / "cut*.csv"])
    with pytest.raises(CutwiseError, match=cause):
        ConditionsTable(folder / "plan.csv", files, Dialect(), ()).join(
            feature_table(files, Reading(), Windowing(), jobs=1)
        )


def test_whole_and_zero_none(folder):
    def means(reading, windowing):
        return feature_table([folder / "cut1.csv"], reading, windowing, jobs=1)["Fx.mean"].to_list()

    assert means(Reading(zero="none"), Windowing()) == pytest.approx([130] * 5, abs=0.2)
    assert means(Reading(), Windowing(whole=True)) == pytest.approx([30] * 2 + [130] * 6 + [30] * 2, abs=0.5)


def test_a_raw_level_among_zeroed_ones_is_marked(folder):
    pl.read_csv(folder / "cut2.csv")[1500:3500].write_csv(folder / "cut2.csv")
    with pytest.warns(CutwiseWarning, match="No air was found in .*cut2"):
        table = feature_table(expand_paths([folder]), Reading(), Windowing(), per_cut=True, jobs=1)
    assert table["warning"].to_list() == ["", "not_zeroed", ""]
