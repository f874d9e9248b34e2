"""The analysis of variance, against statsmodels and published tables."""

import contextlib
import json
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lifelines import LogNormalAFTFitter
from statsmodels.formula.api import ols
from statsmodels.stats.anova import anova_lm

import cutwise
from cutwise.report.analysis import analysis_document
from cutwise.report.analysis_page import analysis_page
from cutwise.report.render import render_page


def analysis(table, outputs="Y", **options):
    inputs = options.pop("inputs", [name for name in table.columns if name in "ABCDEFG"])
    return next(iter(cutwise.analyze_runs(table, inputs=inputs, outputs=outputs, **options).outputs.values()))


def by_source(result):
    return {row.source: row for row in result.anova}


def grid(*levels, repeats=1):
    return pl.DataFrame(list(product(*levels)) * repeats, list("ABCDEFG"[: len(levels)]), orient="row")


def planned(factors, design, **options):
    return cutwise.plan_runs([f"{name}=10:20" for name in "ABCDEFG"[:factors]], design=design, **options).table


def with_result(table, formula, noise=0.3):
    a, b, c = map(pl.col, "ABC")
    return table.with_columns(
        Y=formula(a, b, c) + noise * pl.Series(np.random.default_rng(1).normal(size=table.height))
    )


def oracle(table, formula):
    return ols(f"Y ~ {formula}", pd.DataFrame(table.to_dict(as_series=False))).fit()


def assert_same_anova(result, fit):
    rows = [row for row in result.anova if row.source not in ("lack of fit", "pure error", "total")]
    expected = anova_lm(fit, typ=3).iloc[1:].sort_values("sum_sq")[["sum_sq", "df", "F", "PR(>F)"]].to_numpy()
    own = sorted((row.sum_of_squares, row.degrees_of_freedom, row.f, row.p) for row in rows)
    np.testing.assert_allclose(np.array(own, float), expected, rtol=1e-6, atol=1e-12)
    press = np.sum(fit.get_influence().resid_press ** 2)
    expected_r2 = fit.rsquared, fit.rsquared_adj, 1 - press / fit.centered_tss
    assert (result.r2, result.r2_adjusted, result.r2_predicted) == pytest.approx(expected_r2)


@pytest.mark.parametrize(
    ("terms", "formula"),
    [
        ("auto", "C(A, Sum) * C(B, Sum)"),
        ("interactions", "C(A, Sum) * C(B, Sum)"),
        ("b, a*B,A", "C(A, Sum) * C(B, Sum)"),
        ("main", "C(A, Sum) + C(B, Sum)"),
        ("B", "C(B, Sum)"),
    ],
)
def test_a_factorial_with_missing_runs_agrees_with_statsmodels(terms, formula):
    table = with_result(grid(["x", "y", "z"], [15, 70, 125], repeats=3)[2:], lambda a, b, _: b / 50 * (a == "x"))
    assert_same_anova(analysis(table, terms=terms), oracle(table, formula))


@pytest.mark.parametrize(("design", "terms"), [("ccd", "auto"), ("bbd", "auto"), ("lhs", "quadratic")])
def test_a_quadratic_agrees_with_statsmodels(design, terms):
    table = planned(3, design, runs=20 if design == "lhs" else None)
    table = with_result(table, lambda a, b, c: a * b / 20 - (c - 14) ** 2 / 9)
    formula = "(A + B + C)**2 + I(A**2) + I(B**2) + I(C**2)"
    x = pl.col("A", "B", "C")
    coded = oracle(table.with_columns((x * 2 - x.min() - x.max()) / (x.max() - x.min())), formula)
    result = analysis(table, terms=terms)
    assert_same_anova(result, coded)
    for own, fit in ((result.coefficients, coded), (result.uncoded_coefficients, oracle(table, formula))):
        expected = sorted(zip(fit.params, fit.bse, fit.pvalues, strict=True))
        np.testing.assert_allclose(sorted((c.coefficient, c.standard_error, c.p) for c in own), expected, rtol=1e-6)


def test_lack_of_fit_is_the_comparison_with_a_mean_for_each_setting():
    table = with_result(planned(2, "ccd"), lambda a, b, _: a * b / 50)
    lack = by_source(analysis(table, terms="main"))["lack of fit"]
    means = oracle(table.with_columns(cell=pl.format("{} {}", "A", "B")), "cell")
    assert (lack.f, lack.p, lack.degrees_of_freedom) == pytest.approx(means.compare_f_test(oracle(table, "A + B")))


def test_complete_blocks_agree_with_statsmodels():
    table = grid([1, 2], [1, 2, 3], repeats=3).with_columns(day=pl.int_range(18) // 6)
    table = with_result(table, lambda a, b, _: a * b + pl.col("day"))
    assert_same_anova(analysis(table, block="day"), oracle(table, "C(day, Sum) + C(A, Sum) * C(B, Sum)"))


def test_montgomerys_tool_life(data):
    table = cutwise.read_table(data / "tables/textbook/tool_life_2x2x2.csv")
    result = analysis(table, ["I", "II", "III"], as_repeats=True, goal="larger")
    published = [0.67, 770.67, 280.17, 16.67, 468.17, 48.17, 28.17, 482.67, 2095.33]
    assert [row.sum_of_squares for row in result.anova] == pytest.approx(published, abs=0.005)
    assert [2 * own.coefficient for own in result.coefficients[1:4]] == pytest.approx([0.33, 11.33, 6.83], abs=0.005)
    assert result.best == {"A": "-", "B": "+", "C": "+"}


def test_the_reaction_in_two_blocks(data):
    table = cutwise.read_table(data / "tables/textbook/reaction_ccd_blocks.csv")
    result = analysis(table, "Yield", inputs=["Time", "Temp"], block="Block", goal="larger")
    published = [0.9325, 0.5777, -1.3086, -0.9334, 0.125]
    assert [own.coefficient for own in result.coefficients[2:]] == pytest.approx(published, abs=1e-4)
    assert by_source(result)["lack of fit"].p == pytest.approx(0.6851, abs=1e-4)
    assert result.stationary_point.setting == pytest.approx({"Time": 86.86, "Temp": 176.67}, abs=0.005)
    assert result.best == pytest.approx(result.stationary_point.setting, abs=0.05)


def test_nists_composite_plan(data):
    rows = np.loadtxt(data / "tables/textbook/nist_cvd_ccd.txt", skiprows=2)
    table = pl.DataFrame(rows[:, 3:], ["Uniformity", "Stress", "A", "B"], orient="row")
    uniformity, stress = analysis(table, "Uniformity", terms="A,B,A*B"), analysis(table, "Stress", terms="A,B,A^2")
    assert (uniformity.r2, uniformity.r2_adjusted) == pytest.approx((0.8703, 0.8148), abs=1e-4)
    assert (stress.r2, stress.r2_adjusted) == pytest.approx((0.9848, 0.9783), abs=1e-4)
    assert by_source(uniformity)["lack of fit"].p == pytest.approx(0.7588, abs=1e-4)
    published = [(7.73410, 0.03715), (0.73593, 0.04407), (0.49686, 0.04407), (-0.49426, 0.07094)]
    own = [(row.coefficient, row.standard_error) for row in stress.uncoded_coefficients]
    np.testing.assert_allclose(own, published, atol=1e-5)


@pytest.mark.parametrize("terms", ["auto", "main", "interactions"])
@pytest.mark.parametrize("repeats", [1, 2])
def test_an_interaction_does_not_hide_the_best_setting(terms, repeats):
    table = grid(["x", "y"], [150, 250], repeats=repeats).with_columns(
        Y=pl.Series([40, 20, 25, 38, 41, 21, 26, 39][: 4 * repeats])
    )
    assert analysis(table, goal="larger", terms=terms).best == {"A": "x", "B": 150}


def test_nor_in_three_levels_without_repeats():
    table = grid([1, 2, 3], [1, 2, 3]).with_columns(Y=pl.Series([50, 20, 10, 22, 30, 31, 28, 36, 27]))
    assert analysis(table, goal="larger").best == {"A": 1, "B": 1}


def test_an_array_still_recommends_a_setting_that_it_did_not_try():
    table = with_result(planned(4, "L9"), lambda a, b, c: 3 * a + 2 * b + c + pl.col("D") / 5, noise=0.01)
    result = analysis(table)
    assert result.best == dict.fromkeys("ABCD", 10)
    assert [row.source for row in result.pooled] == ["D"]
    assert_same_anova(result, oracle(table.rename({"C": "c"}), "C(A, Sum) + C(B, Sum) + C(c, Sum)"))
    assert analysis(table, terms="main").anova[0].p is None


@pytest.mark.parametrize("step", ["", ":2"])
def test_centre_runs_test_the_curvature(step):
    corners = cutwise.plan_runs([f"{name}=10:20{step}" for name in "ABC"], design="factorial").table.drop("run")
    table = pl.concat([corners, grid(*[[16 if step else 15]] * 3, repeats=4)])
    table = with_result(table, lambda a, b, _: 9 - (a - 15) ** 2 / 9 + b / 10)
    result, y = analysis(table, goal="larger"), table["Y"]
    assert by_source(result)["curvature"].is_significant
    assert step or by_source(result)["curvature"].sum_of_squares == pytest.approx(
        8 * 4 / 12 * (y[:8].mean() - y[8:].mean()) ** 2
    )
    assert set(result.best.values()) == {16 if step else 15}


def stopped_at(table, limit, sign=">"):
    is_beyond = pl.col("Y") > limit if sign == ">" else pl.col("Y") < limit
    return table.with_columns(Y=pl.when(is_beyond).then(pl.lit(f"{sign}{limit}")).otherwise(pl.col("Y").cast(str)))


@pytest.mark.parametrize("sign", [1, -1])
def test_bounds_give_the_censored_regression_and_its_likelihood_ratios(sign):
    table = with_result(grid(*[[-1, 1]] * 3, repeats=3), lambda a, b, _: 3 + 0.5 * a + 0.2 * b)
    lives = pd.DataFrame(table.to_dict(as_series=False)).assign(ended=lambda own: own.Y <= 3.5)
    lives["Y"] = np.exp(lives.Y.clip(upper=3.5))
    full, *reduced = (
        LogNormalAFTFitter().fit(lives.drop(columns=name), "Y", "ended") for name in ([], ["A"], ["B"], ["C"])
    )
    stopped = stopped_at(table.with_columns(Y=sign * pl.col("Y")), sign * 3.5, "><"[sign < 0])
    result, exact = analysis(stopped, terms="main"), lives.ended.sum()

    assert result.censored_rows == (np.flatnonzero(~lives.ended) + 1).tolist()
    assert len(result.residuals) == exact < 21
    names = ["Intercept", *"ABC"]
    assert [sign * own.coefficient for own in result.coefficients] == pytest.approx(
        full.params_["mu_"][names], abs=1e-4
    )
    errors = full.standard_errors_["mu_"][names] * np.sqrt(exact / (exact - 4))
    assert [own.standard_error for own in result.coefficients] == pytest.approx(errors, rel=1e-3)
    ratios = [exact * np.log1p(row.f / (exact - 4)) for row in result.anova[:3]]
    assert ratios == pytest.approx([2 * (full.log_likelihood_ - own.log_likelihood_) for own in reduced], abs=1e-4)


@pytest.mark.parametrize("repeats", [1, 2])
def test_a_level_at_which_every_test_was_stopped_is_best_and_is_named(repeats):
    table = stopped_at(with_result(grid(*[[-1, 0, 1]] * 3, repeats=repeats), lambda a, b, _: 20 + 9 * a + b), 25)
    whole = cutwise.analyze_runs(table, inputs=list("ABC"), outputs="Y", goal="larger")
    result = whole.outputs["Y"]
    assert result.best["A"] == 1
    assert result.undetermined_rows == result.censored_rows
    assert 25 < result.of_values.effects[0].means[2] < 26
    assert by_source(result)["A"].is_significant
    assert json.dumps(analysis_document(whole), allow_nan=False)
    assert b"may be larger" in render_page(analysis_page(whole))


@pytest.mark.parametrize(("limit", "goal", "cause"), [(0, "larger", "run to their end"), (5, "nominal", "scatter")])
def test_bounds_that_leave_nothing_to_analyse_are_refused(limit, goal, cause):
    table = stopped_at(with_result(grid(*[[-1, 1]] * 3, repeats=2), lambda a, *_: 4 + a), limit)
    with pytest.raises(cutwise.CutwiseError, match=cause):
        analysis(table, goal=goal)


@given(seed=st.integers(0, 999), rows=st.integers(4, 24), share=st.floats(0.3, 0.95), sign=st.sampled_from("<>"))
def test_any_table_with_bounds_gives_finite_figures_or_a_message(seed, rows, share, sign):
    table = grid([1, 2, 3], [1, 2], [1, 2], repeats=2).sample(rows, seed=seed)
    table = with_result(table, lambda a, b, _: a * b, noise=seed % 3 / 2)
    stopped = stopped_at(table, round(table["Y"].quantile(share if sign == ">" else 1 - share), 2), sign)
    with contextlib.suppress(cutwise.CutwiseError):
        whole = cutwise.analyze_runs(stopped, inputs=list("ABC"), outputs="Y")
        assert json.dumps(analysis_document(whole), allow_nan=False)
        assert analysis_page(whole).sections


def test_of_two_settings_at_which_every_test_was_stopped_the_main_effects_choose():
    table = with_result(grid([1, 2, 3], [1, 2, 3], repeats=2), lambda a, b, _: 100 / a**2 / b, noise=0.1)
    assert analysis(stopped_at(table, 40), goal="larger").best == {"A": 1, "B": 1}


def plackett_burman(factors):
    row = [1, 1, -1, 1, 1, 1, -1, -1, -1, 1, -1]
    plan = np.vstack([*(np.roll(row, k) for k in range(11)), -np.ones(11)])
    return pl.DataFrame(plan[:, :factors], list("ABCDEFG"[:factors]), orient="row")


def test_of_interactions_that_fit_equally_that_of_the_active_factors_is_taken_and_the_other_is_named():
    result = analysis(with_result(plackett_burman(7), lambda a, b, _: 20 + 3 * a - 2 * b + 2.5 * a * b))
    assert [source for source in by_source(result) if "*" in source] == ["A*B"]
    assert "C*D" in result.aliases["A*B"]


def test_a_definitive_screening_plan_finds_a_square_and_an_interaction_that_hide_each_other():
    conference = np.ones((6, 6)) - np.eye(6)
    conference[1:, 1:] = [np.roll([0, 1, -1, -1, 1], k) for k in range(5)]
    plan = pl.DataFrame(np.vstack([conference, -conference, np.zeros(6)]), list("ABCDEF"), orient="row")
    result = analysis(with_result(plan, lambda a, b, _: 20 + 3 * a - 2 * b - 4 * a * a + 2 * a * b), goal="larger")
    assert list(by_source(result))[6:-2] == ["A^2", "A*B"]
    assert result.best["A"] == pytest.approx(1 / 8, abs=0.1)


def test_a_block_is_not_called_the_largest_effect():
    table = with_result(grid(*[[-1, 1]] * 3, repeats=2), lambda a, _, c: 20 + a + 5 * c)
    whole = cutwise.analyze_runs(table, inputs=["A", "B"], outputs="Y", block="C")
    assert "A has the largest effect" in analysis_document(whole)["conclusion"]


def test_a_plackett_burman_plan_has_each_effect_a_third_aliased_with_the_other_factors_interactions():
    result = analysis(with_result(plackett_burman(4), lambda a, *_: 9 + a), terms="main")
    assert result.partial_aliases["A"] == pytest.approx(dict.fromkeys(["B*C", "B*D", "C*D"], 1 / 3), abs=1e-5)
    assert not result.aliases
    assert not analysis(with_result(grid(*[[-1, 1]] * 4)[1:], lambda a, *_: 9 + a), terms="main").partial_aliases


def test_the_aliases_of_a_half_fraction():
    table = with_result(
        grid(*[[-1, 1]] * 3, repeats=2).with_columns(D=pl.col("A") * pl.col("B") * pl.col("C")),
        lambda a, b, _: 9 + a * b,
    )
    result = analysis(table, terms="interactions")
    assert (result.aliases["A"], result.aliases["A*B"]) == (["B*C*D"], ["C*D"])
    assert result.left_out == ["B*C", "B*D", "C*D"]
    assert result.best in [ratio.setting for ratio in result.ratios]


@pytest.mark.parametrize(("goal", "best"), [("smaller", 1), ("larger", 3)])
def test_results_of_zero_or_less_have_an_analysis_but_no_ratio(goal, best):
    result = analysis(pl.DataFrame({"A": [1, 2, 3] * 2, "Y": [-400, 0, 90, -380, 0, 80]}), goal=goal)
    assert (result.best, result.of_ratios) == ({"A": best}, None)
    assert [ratio.sn_db is None for ratio in result.ratios] == [True, True, False]


@pytest.mark.parametrize(("design", "repeats"), [("L9", 1), ("L9", 2), ("L27", 1), ("ccd", 1), ("factorial", 2)])
@pytest.mark.parametrize("slip", [1, 10, 0.1])
def test_a_slip_of_the_decimal_point_is_named(design, repeats, slip):
    table = with_result(planned(3, design, repeats=repeats), lambda a, b, c: (2 * a + b + c) / 15, noise=0.1)
    table[4, "Y"] *= slip
    assert [own.row for own in analysis(table).far_off] == [5] * (slip != 1)


@pytest.mark.parametrize("terms", ["A,X", "A^2,B^2", "A*", "main,A", "curvature", "A,A^2"])
def test_terms_that_have_no_meaning_are_refused(terms):
    with pytest.raises(cutwise.CutwiseError):
        analysis(with_result(grid([1, 2], ["x", "y"], repeats=2), lambda a, *_: a), terms=terms)


def test_the_command(run):
    table = with_result(planned(2, "ccd", repeats=2), lambda a, b, _: a * b / 50 - 4)
    table.with_columns(day=pl.col("run") % 2).write_csv("t.csv")
    words = "doe", "analyze", "t.csv", "--inputs", "A,B", "--outputs", "Y", "--block", "day", "--terms", "A,B,A*B"
    anova = run(*words, "--json", "-o", "means.xlsx", "--report", "page.html")["outputs"]["Y"]["anova"]
    assert [row["source"] for row in anova] == ["day", "A", "B", "A*B", "error", "lack of fit", "pure error", "total"]
    assert {"degrees_of_freedom", "sum_of_squares", "mean_square", "f", "p"} < set(anova[0])
    assert "Interactions in Y" in Path("page.html").read_text("utf-8")


@pytest.mark.parametrize("factors", [4, 5, 7])
def test_a_two_level_array_without_interactions_gets_the_best_level_of_each_factor(factors):
    table = with_result(
        planned(factors, "L8"), lambda a, *_: pl.sum_horizontal(pl.exclude("run")) - 2 * a + 50, noise=1
    )
    assert analysis(table).best == dict.fromkeys("ABCDEFG"[:factors], 10) | {"A": 20}


def test_a_half_fraction_without_repeats_keeps_its_large_interactions():
    table = grid(*[[-1, 1]] * 3).with_columns(D=pl.col("A") * pl.col("B") * pl.col("C"))
    result = analysis(with_result(table, lambda a, _, c: 70 + 9 * a + 7 * c + 8 * pl.col("D") - 9 * a * c))
    assert by_source(result)["A*C"].is_significant
    assert result.aliases["A*C"] == ["B*D"]


@given(
    st.lists(st.tuples(*[st.integers(0, top) for top in (4, 2, 1, 1)], st.integers(-1, 6)), min_size=2, max_size=30),
    st.sampled_from(["auto", "main", "interactions", "quadratic", "A,A*B", "B^2,C"]),
    st.sampled_from(["smaller", "larger", "nominal"]),
    st.sampled_from([None, "day"]),
    st.sampled_from(["A", "AB", "BC", "ABC"]),
)
def test_any_table_gets_an_analysis_or_a_message(rows, terms, goal, block, inputs):
    table = pl.DataFrame(rows, ["A", "B", "C", "day", "Y"], orient="row").with_columns(C=pl.format("tool {}", "C"))
    with contextlib.suppress(cutwise.CutwiseError):
        made = cutwise.analyze_runs(table, inputs=list(inputs), outputs="Y", terms=terms, goal=goal, block=block)
        (result,) = json.loads(json.dumps(analysis_document(made), allow_nan=False))["outputs"].values()
        df = [
            row["degrees_of_freedom"] for row in result["anova"] if row["source"] not in ("lack of fit", "pure error")
        ]
        assert sum(df[:-1]) == df[-1] == len(rows) - 1
        assert render_page(analysis_page(made))
