from itertools import combinations

import numpy as np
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


@pytest.mark.parametrize("options", [{"runs": 25}, {"design": "L25"}])
def test_an_impossible_request_names_the_nearest_plans(options):
    with pytest.raises(cutwise.CutwiseError, match=r"L16.*L32"):
        cutwise.plan_runs(listed(4, 4, 4, 4, 4), **options)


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
