import numpy as np
import polars as pl
import pytest
from scipy import stats

import cutwise

INPUTS = ["Ct", "Vc", "f"]


@pytest.fixture
def published(data):
    return cutwise.read_table(data / "tables/as_saved/L16_with_published_sn.csv")


def test_the_published_ratios_are_reproduced(published):
    for name, own in cutwise.analyze_runs(published, inputs=INPUTS, outputs=["Ra", "Flank wear"]).outputs.items():
        assert [ratio.sn_db for ratio in own.ratios] == pytest.approx(published[f"SN {name}"].to_list(), abs=1e-4)
        assert (own.stated.compared, own.stated.differing) == (16, [])


def test_a_wrong_stated_ratio_is_shown(published):
    published[2, "SN Ra"] = 4.35891
    stated = cutwise.analyze_runs(published, inputs=INPUTS, outputs="Ra").outputs["Ra"].stated
    assert stated.differing == [(3, 4.35891, pytest.approx(4.53891, abs=1e-5))]


def test_a_balanced_plan_gives_the_textbook_sums(published):
    fit = cutwise.analyze_runs(published, inputs=INPUTS, outputs="Ra").outputs["Ra"].of_values
    total = published["Ra"].var() * 15
    for effect in fit.effects:
        means = published.group_by(effect.factor).agg(pl.col("Ra").mean()).sort(effect.factor)["Ra"].to_numpy()
        assert effect.means == pytest.approx(means)
        assert effect.range == pytest.approx(np.ptp(means))
        assert effect.variance.contribution_percent == pytest.approx(100 * 16 * means.var() / total)
    assert sum(effect.variance.sum_of_squares for effect in fit.effects) + fit.error.sum_of_squares == pytest.approx(
        total
    )


def test_one_factor_agrees_with_scipy():
    groups = np.random.default_rng(0).normal([[5], [6], [5.5]], size=(3, 4))
    table = pl.DataFrame({"A": np.repeat([1, 2, 3], 4), "Y": groups.ravel()})
    variance = cutwise.analyze_runs(table, inputs="A", outputs="Y").outputs["Y"].of_values.effects[0].variance
    assert (variance.f, variance.p) == pytest.approx(tuple(stats.f_oneway(*groups)))


def test_a_failed_run_does_not_bias_the_other_factors():
    table = cutwise.plan_runs(["A=1,2,3", "B=1,2,3", "C=1,2,3"], design="L27").table
    table = table.with_columns(Y=1 + 10 * pl.col("A"), status=pl.Series(["failed"] + ["ok"] * 26))
    own = cutwise.analyze_runs(table, inputs=["A", "B", "C"], outputs="Y", goal="larger").outputs["Y"]
    assert [effect.range for effect in own.of_values.effects] == pytest.approx([20, 0, 0], abs=1e-9)
    assert (own.is_balanced, own.best["A"]) == (False, 3)


@pytest.mark.parametrize(("goal", "noise"), [("smaller", 10), ("larger", 5 / 32), ("nominal", 2 / 9)])
def test_ratios_of_repeats_in_rows_or_columns(goal, noise):
    wide = pl.DataFrame({"A": [1, 2], "Y1 [mm]": [2, 5], "Y2 [um]": [4000, 6000]})
    long = pl.DataFrame({"A": [1, 2, 1, 2], "Y": [2, 5, 4, 6]})
    for table, options in ((wide, {"outputs": ["Y1", "Y2"], "as_repeats": True}), (long, {"outputs": "Y"})):
        (own,) = cutwise.analyze_runs(table, inputs="A", goal=goal, **options).outputs.values()
        assert own.ratios[0].sn_db == pytest.approx(-10 * np.log10(noise))


@pytest.mark.parametrize(
    ("columns", "goal", "cause"),
    [
        ({"Y": [1, 2, 3, 4]}, "nominal", "needs repeats"),
        ({"B": [5, 5, 6, 6]}, "smaller", "cannot separate"),
        ({}, "best", "--goal"),
    ],
)
def test_what_has_no_analysis_is_refused(columns, goal, cause):
    table = pl.DataFrame({"A": [1, 1, 2, 2], "B": [1, 2, 1, 2], "Y": [1, 2, 3, 4]} | columns)
    with pytest.raises(cutwise.CutwiseError, match=cause):
        cutwise.analyze_runs(table, inputs=["A", "B"], outputs="Y", goal=goal)
