"""Textbook plans: peaks, validation by run, blocks, printed equations, far-off rows, steps and intervals."""

from itertools import product

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from sklearn.preprocessing import PolynomialFeatures

from cutwise import CutwiseError, ResponseModel, read_table

CUBE = np.array(list(product([-1.0, 1.0], repeat=3)))
COMPOSITE = np.vstack([CUBE, 1.682 * np.eye(3), -1.682 * np.eye(3), np.zeros((6, 3))])


def peak(X):
    return 50 - 2 * ((X - 0.3) ** 2).sum(axis=1)


def measured(X, seed=0):
    return peak(X) + np.random.default_rng(seed).normal(0, 0.2, len(X))


def least_squares(X, y):
    return sm.OLS(y, PolynomialFeatures(2).fit_transform(X)).fit()


def evaluated(equation, values):
    formula, _, codings = equation.split(" = ", 1)[1].replace("^", "**").replace("'", "_").partition(", where ")
    coded = dict(coding.split(" = ") for coding in codings.split(", ") if coding)
    return eval(formula, values | {name: eval(text, dict(values)) for name, text in coded.items()})


def test_the_default_finds_a_plain_peak_with_every_seed():
    y, new = measured(COMPOSITE), np.random.default_rng(1).uniform(-1, 1, (100, 3))
    classical = least_squares(COMPOSITE, y).predict(PolynomialFeatures(2).fit_transform(new))
    for seed in range(3):
        model = ResponseModel(random_state=seed).fit(COMPOSITE, y)
        assert np.linalg.norm(model.predict(new) - peak(new)) < 1.2 * np.linalg.norm(classical - peak(new))
        assert model.optimize(maximize="y", seed=seed).settings == pytest.approx(0.3, abs=0.05)
    assert model.validation_["y"].has_skill


def test_a_composite_plan_is_validated_by_press():
    y = measured(COMPOSITE)
    scores, oracle = ResponseModel("quadratic").fit(COMPOSITE, y).validation_["y"], least_squares(COMPOSITE, y)
    assert scores.held_out_by == "run"
    assert scores.r2 == pytest.approx(1 - oracle.get_influence().ess_press / oracle.centered_tss)


def test_a_single_centre_run_is_not_held_out():
    model = ResponseModel("quadratic").fit(COMPOSITE[:15], measured(COMPOSITE[:15]))
    assert np.flatnonzero(np.isnan(model.validated().validation[0].held_out[0])).tolist() == [14]
    assert model.validation_["y"].r2 > 0.9


@pytest.mark.parametrize("shared", [0, 1])
def test_noise_on_a_composite_plan_shows_no_skill(shared):
    """With `shared`, the centre runs agree closely, as repeated readings of one trial do."""
    noises = np.random.default_rng(0).normal(10, 1, (20, 30))
    noises[15:] += 0.95 * shared * (noises[14] - noises[15:])
    scores = ResponseModel("quadratic").fit(COMPOSITE, noises).validation_.values()
    assert sum(own.has_skill for own in scores) <= 2


@pytest.mark.parametrize("method", ["quadratic", "auto"])
def test_the_reaction_in_two_blocks_has_its_published_optimum(data, method):
    table = read_table(data / "tables/textbook/reaction_ccd_blocks.csv")
    model = ResponseModel(method).fit(table["Time", "Temp"], table["Yield"], blocks=table["Block"])
    assert model.optimize(maximize="Yield").settings[0] == pytest.approx([86.86, 176.67], abs=0.1)


def test_blocks_give_the_regression_with_a_term_for_them():
    blocks = np.r_[np.zeros(8), np.ones(6), [0, 0, 0, 1, 1, 1]]
    y = measured(COMPOSITE) + 5 * blocks
    terms = PolynomialFeatures(2).fit_transform(COMPOSITE)
    expected = sm.OLS(y, np.c_[terms, blocks - 0.5]).fit().get_prediction(np.c_[terms, 0 * blocks])
    model = ResponseModel("quadratic").fit(COMPOSITE, y, blocks=blocks)
    np.testing.assert_allclose(model.predict(COMPOSITE), expected.predicted_mean, rtol=1e-7)
    np.testing.assert_allclose(model.predict_interval(COMPOSITE), expected.conf_int(obs=True, alpha=0.1).T, atol=0.005)
    with pytest.raises(CutwiseError, match="cannot be told apart"):
        ResponseModel().fit(CUBE, peak(CUBE), blocks=CUBE[:, 0])


def test_a_batch_multiplies_a_power_law():
    X, batch = 2 + COMPOSITE, np.arange(20) % 2
    model = ResponseModel("power").fit(X, X[:, 0] ** -3 * np.where(batch, 2, 0.5), blocks=batch)
    np.testing.assert_allclose(model.predict(X), X[:, 0] ** -3, rtol=1e-6)


def test_repeats_in_columns_are_repeats_in_rows():
    y = np.column_stack([measured(COMPOSITE, seed) for seed in range(2)])
    columns = pl.DataFrame({"a [mm]": y[:, 0], "b [um]": 1000 * y[:, 1]})
    stacked = ResponseModel("linear").fit(np.repeat(COMPOSITE, 2, axis=0), y.ravel())
    model = ResponseModel("linear").fit(COMPOSITE, columns, as_repeats=True)
    np.testing.assert_allclose(model.predict_interval(CUBE), stacked.predict_interval(CUBE))


@pytest.mark.parametrize("method", ["linear", "quadratic", "power"])
@pytest.mark.parametrize("centre", [50, -50])
def test_both_printed_equations_hold_over_a_narrow_range(method, centre):
    X = COMPOSITE * [0.02, 1000, 0.1] + [centre, 3000, 0.5]
    model = ResponseModel(method).fit(X, measured(COMPOSITE) + COMPOSITE[:, 0] * COMPOSITE[:, 1])
    values = {f"x{k}": X[:, k] for k in range(3)} | {"exp": np.exp}
    for equations in (model.equations_, model.coded_equations_):
        np.testing.assert_allclose(evaluated(equations["y"], values), model.predict(X), atol=2e-3)


def test_the_cube_of_a_composite_plan_is_coded_as_one():
    model = ResponseModel("linear").fit(10 + 2 * COMPOSITE, 7 + COMPOSITE @ [1, 2, 3])
    assert model.coded_equations_["y"].startswith("y = 7 + 1 * x0' + 2 * x1' + 3 * x2', where x0' = (x0 - 10) / 2,")


@pytest.mark.parametrize(("row", "factor"), [(3, 10), (17, 0.1), (3, 1)])
def test_a_slipped_decimal_point_is_named(row, factor):
    y = measured(COMPOSITE)
    y[row] *= factor
    found = ResponseModel("quadratic").fit(COMPOSITE, y).far_off_results_["y"]
    assert [result["row"] for result in found] == [row + 1] * (factor != 1)


@pytest.mark.parametrize("step", [0.25, 0.02])
def test_an_optimum_in_steps_is_the_best_of_the_whole_grid(step):
    model = ResponseModel("quadratic").fit(COMPOSITE, measured(COMPOSITE))
    aim = {"maximize": "y", "subject_to": "x0+1.7*x1+2.3*x2<=-0.401"}
    best = model.optimize(**aim, factors=[f"x{k}=-0.5:0.51:{step}" for k in range(3)]).settings
    grid = np.array(list(product(np.arange(-0.5, 0.51, step).round(2), repeat=3)))
    grid = grid[grid @ [1, 1.7, 2.3] <= -0.401]
    assert best[0].tolist() == grid[model.predict(grid).argmax()].tolist()


def test_another_level_gives_the_textbook_interval():
    y = measured(COMPOSITE)
    expected = least_squares(COMPOSITE, y).get_prediction().conf_int(obs=True, alpha=0.01).T
    model = ResponseModel("quadratic").fit(COMPOSITE, y)
    for level in (0.99, 99):
        np.testing.assert_allclose(model.predict_interval(COMPOSITE, level=level), expected)
    with pytest.raises(CutwiseError, match="level"):
        model.predict_interval(COMPOSITE, level=1)


def test_a_defined_quantity_has_the_interval_of_its_outputs():
    y = np.column_stack([measured(COMPOSITE, seed) for seed in range(2)])
    define = ["cost [EUR]=100/y0", "gap=y0-y1", "rate=x0*x1"]
    rows = ResponseModel().fit(COMPOSITE, y).predict_table(CUBE, define=define, level=0.95)
    np.testing.assert_allclose(rows["cost_low [EUR]"], 100 / rows["y0_high"], rtol=1e-4)
    widths = [rows[f"{name}_high"] - rows[f"{name}_low"] for name in ("y0", "y1", "gap")]
    np.testing.assert_allclose(widths[2], np.hypot(*widths[:2]), rtol=0.07)
    assert "rate_low" not in rows.columns


def test_a_repeated_factorial_of_two_factors_is_fitted_although_it_has_only_four_settings():
    X = np.array([[1, 1], [1, 2], [2, 1], [2, 2]] * 2)
    model = ResponseModel(n_jobs=1).fit(X, np.array([10, 20, 21, 11, 11, 19, 22, 10]))
    assert model.predict(X[:4]) == pytest.approx([10.5, 19.5, 21.5, 10.5], abs=0.5)
    assert model.validation_["y"].has_skill
