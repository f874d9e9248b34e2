from itertools import combinations, combinations_with_replacement, product

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cutwise
from cutwise.doe.arrays import array_name, orthogonal_arrays
from cutwise.response.problem import parse_factor_values


def is_balanced(columns):
    for first, second in combinations(columns, 2):
        counts = np.unique(np.column_stack([first, second]).astype(str), axis=0, return_counts=True)[1]
        if len(counts) != len(set(first)) * len(set(second)) or np.ptp(counts):
            return False
    return True


def ranges(count):
    return [f"x{k}=-1:1" for k in range(count)]


def listed(*counts):
    return [f"x{k}={','.join(map(str, range(count)))}" for k, count in enumerate(counts)]


def settings(plan):
    return plan.table.drop("run").to_numpy()


@pytest.mark.parametrize("array", orthogonal_arrays(), ids=array_name)
def test_every_array_is_balanced(array):
    assert is_balanced(array.T)


@pytest.mark.parametrize(
    ("runs", "counts"),
    [
        (4, [2] * 3), (8, [2] * 7), (8, [4, 2, 2, 2, 2]), (9, [3] * 4), (12, [2] * 11), (16, [4] * 5),
        (16, [4, 4, *[2] * 9]), (18, [2, *[3] * 7]), (18, [6, 3, 3]), (25, [5] * 6), (27, [3] * 13),
        (32, [2, *[4] * 9]), (36, [2, 2, 2, 3, 3]), (50, [2, *[5] * 11]),
    ],
)  # fmt: skip
def test_a_plan_from_an_array_is_balanced(runs, counts):
    rows = settings(cutwise.plan_runs(listed(*counts), design=f"L{runs}"))
    assert len(rows) == runs
    assert [len(set(column)) for column in rows.T] == counts
    assert is_balanced(rows.T)


@pytest.mark.parametrize(("design", "factors"), [("L25", 3), ("L25", 4), ("L25", 5), ("L27", 3), ("L16", 3)])
def test_an_array_with_runs_enough_can_fit_a_quadratic(design, factors):
    x = settings(cutwise.plan_runs(ranges(factors), design=design))
    terms = np.column_stack([np.ones(len(x)), x, *(x[:, i] * x[:, j] for i in range(factors) for j in range(i + 1))])
    assert np.linalg.cond(terms) < 50


def test_few_factors_avoid_each_others_interactions():
    x = 2 * settings(cutwise.plan_runs(listed(2, 2, 2, 2), design="L8")) - 1
    assert all(x[:, list(three)].prod(axis=1).sum() == 0 for three in combinations(range(4), 3))


@given(
    st.sampled_from(["auto", "L9", "L25", "lhs", "ccd", "bbd", "factorial"]),
    st.floats(-1e6, 1e6),
    st.floats(1e-2, 1e6),
)
def test_no_point_leaves_the_bounds(design, low, width):
    high = low + width
    values = cutwise.plan_runs([f"A={low!r}:{high!r}", *ranges(2)], design=design).table["A"].to_numpy()
    assert low <= values.min() < values.max() <= high
    assert design == "lhs" or (values.min(), values.max()) == (low, high)


def test_a_latin_hypercube_tries_each_part_once():
    table = cutwise.plan_runs(["A [mm]=0.1:0.4", "B=10:20", "tool=a,b,c"], design="lhs", runs=30).table
    assert sorted((table["A [mm]"] - 0.1) // 0.01) == sorted((table["B"] - 10) * 3 // 1) == list(range(30))
    assert table["tool"].value_counts()["count"].to_list() == [10] * 3


def test_three_level_plans_have_their_textbook_points():
    for design, by_zeros in (("ccd", [8, 0, 6, 3]), ("bbd", [0, 12, 0, 3])):
        rows = settings(cutwise.plan_runs(ranges(3), design=design))
        assert np.bincount((rows == 0).sum(axis=1)).tolist() == by_zeros
    assert cutwise.plan_runs([*ranges(2), "tool=a,b"], design="ccd", runs=18).table.drop("run").n_unique() == 18


def test_the_seed_sets_the_order_only():
    first, again, other = (settings(cutwise.plan_runs(ranges(4), seed=seed)).tolist() for seed in (0, 0, 1))
    assert first == again != other
    assert sorted(first) == sorted(other)


@pytest.mark.parametrize(
    ("factors", "options", "design", "runs"),
    [
        (ranges(4), {}, "L25", 25),
        (ranges(4), {"runs": 22}, "lhs", 22),
        (listed(3, 3, 3), {}, "L9", 9),
        (listed(2, 3), {"repeats": 2}, "factorial", 12),
        (["A=1:2", "B=7"], {}, "lhs", 9),
    ],
)
def test_auto_chooses_and_says_why(factors, options, design, runs):
    plan = cutwise.plan_runs(factors, **options)
    assert plan.design.startswith(design)
    assert plan.table["run"].to_list() == list(range(1, runs + 1))
    assert plan.reason


def test_an_impossible_request_names_the_nearest_plans():
    with pytest.raises(cutwise.CutwiseError, match=r"L16.*L32"):
        cutwise.plan_runs(listed(4, 4, 4, 4, 4), design="L25")


@pytest.mark.parametrize(
    ("text", "span", "numbers"),
    [("f=0,1:0,3", (0.1, 0.3), ()), (" f = -2 : 1e1 ", (-2, 10), ()), ("f=0,1; 0,2", None, (0.1, 0.2))],
)
def test_factors_as_people_type_them(text, span, numbers):
    assert (parse_factor_values(text).span, parse_factor_values(text).numbers) == (span, numbers)


@pytest.mark.parametrize(
    "text",
    ["A", "A=2:1", "A=1:2:3", "A=10-20", "A=1,000:2,000", "A=0,1,0,2", "A=1,2,x", "A=nan:1", "A=dry,DRY", "run=1:2"],
)
def test_bad_factors_are_refused(text):
    with pytest.raises(cutwise.CutwiseError):
        cutwise.plan_runs([text, "B=1:2"])


@pytest.mark.parametrize("design", ["auto", "L9", "L25", "lhs", "ccd", "bbd", "factorial", "optimal"])
def test_every_kind_of_plan_keeps_to_the_steps(design):
    table = cutwise.plan_runs(["f=0.1:0.35:0.01", "vc=100:252:5", "ap=1:4:0.3"], design=design).table
    assert set(table["f"]) <= {k / 100 for k in range(10, 36)}
    assert set(table["vc"]) <= set(range(100, 251, 5))
    assert set(table["ap"]) <= {k / 10 for k in range(10, 41, 3)}
    assert design == "lhs" or (table["vc"].min(), table["vc"].max()) == (100, 250)


def test_a_range_of_few_steps_stays_balanced():
    rows = settings(cutwise.plan_runs(["teeth=2:3:1", "f=0.1:0.4:0.1", "vc=100:200:1"], design="L16"))
    assert is_balanced(rows.T)
    assert [len(set(column)) for column in rows.T] == [2, 4, 4]


def quadratic_determinant(x):
    terms = np.column_stack([x**0, x, *(x[:, i] * x[:, j] for i in range(x.shape[1]) for j in range(i + 1))])
    terms = terms[:, x.shape[1] - 1 :]
    return np.linalg.det(terms.T @ terms)


def test_an_optimal_plan_is_as_good_as_any_on_its_grid():
    best = max(quadratic_determinant(np.array(x)) for x in combinations(product([-1, 0, 1], repeat=2), 7))
    assert quadratic_determinant(settings(cutwise.plan_runs(ranges(2), design="optimal", runs=7))) == pytest.approx(
        best
    )


def test_an_optimal_plan_for_main_effects_finds_the_orthogonal_array():
    assert is_balanced(settings(cutwise.plan_runs(ranges(7), runs=12, terms="main")).T)


@pytest.mark.parametrize("factors", [listed(4, 4, 4, 4, 4), ["A=0:1:0.1", "B=0:1:0.1", "tool=a,b,c"]])
def test_a_run_count_that_no_array_has_gets_an_optimal_plan(factors):
    plan = cutwise.plan_runs(factors, runs=23)
    table = plan.table.with_columns(Y=np.random.default_rng(0).normal(size=23))
    assert plan.design == "D-optimal"
    assert cutwise.analyze_runs(table, inputs=plan.table.columns[1:], outputs="Y").outputs["Y"].of_values


def test_too_few_runs_name_the_number_that_is_needed():
    with pytest.raises(cutwise.CutwiseError, match="--runs 10"):
        cutwise.plan_runs(ranges(3), runs=9, terms="quadratic")


def test_an_extension_is_the_best_that_can_be_added():
    corners = np.array(list(product([-1, 1], repeat=2)))
    old = pl.DataFrame({"run": [1, 2, 3, 7], "x0 [mm]": corners[:, 0], "x1": corners[:, 1], "Y": ["1", "2", ">3", "4"]})
    table = cutwise.plan_runs(["x0 [um]=-1000:1000", "x1=-1:1"], extend=old, runs=3).table
    assert table[:4].rows() == old.rows()
    assert (table["run"][4:].to_list(), table["Y"].null_count()) == ([8, 9, 10], 3)
    others = combinations_with_replacement(product([-1, 0, 1], repeat=2), 3)
    best = max(quadratic_determinant(np.vstack([corners, x])) for x in others)
    assert quadratic_determinant(table.select("x0 [mm]", "x1").to_numpy()) == pytest.approx(best)


@pytest.mark.parametrize(("factors", "runs"), [(6, 16), (8, 16), (16, 32)])
def test_two_level_factors_in_twice_as_many_runs_have_resolution_four(factors, runs):
    names = [f"x{k}" for k in range(factors)]
    plan = cutwise.plan_runs([f"{name}=-1,1" for name in names], runs=runs).table[names].to_numpy()
    assert not any(plan[:, list(three)].prod(axis=1).sum() for three in combinations(range(factors), 3))
