"""Tool life from how each tool ended: from a list, with signals, and beside measured wear."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from samples import figures_of, wear_study, worn_tool
from scipy import optimize, stats

import cutwise
from cutwise import CutwiseError, WearModel

WEAR, CUT, LIFE, END = pl.col("wear [mm]"), pl.col("cut"), pl.col("time [min]"), pl.col("end")
IS_LAST = CUT.max().over("tool") == CUT
TRUTH = stats.weibull_min(4, scale=66)


def changes(count=40, seed=0, habit=(40, 66)):
    random = np.random.default_rng(seed)
    lives, habits = TRUTH.rvs(count, random_state=random), random.uniform(*habit, count)
    ends = np.where(lives > habits, "early", "worn")
    return pl.DataFrame({"tool": np.arange(count), "time [min]": np.minimum(lives, habits), "end": ends})


def ended(study):
    """Each tool up to the cut in which it passed the limit."""
    study = study.filter((WEAR.shift(fill_value=0) < 0.3).over("tool"))
    return study.with_columns(end=pl.when(WEAR >= 0.3).then(pl.lit("worn")).when(IS_LAST).then(pl.lit("early")))


@pytest.fixture(scope="module")
def model():
    return WearModel().fit(ended(wear_study(8)).drop(WEAR))


def test_a_list_gives_the_true_life_and_the_cheapest_interval(run, tmp_path):
    (table := changes(600)).write_csv(tmp_path / "list.csv")
    costs = "--change-cost", 10, "--failure-cost", 80
    result = run("wear", "fit", "list.csv", "-o", "m.cutwise", "--risk", 0.05, *costs, "--report", "r.html", "--json")
    (life,) = result["lives"]
    assert table.filter(end="worn")["time [min]"].median() < 0.75 * TRUTH.median()  # the survivors matter
    assert [life["median_life"][0], life["b10_life"][0]] == pytest.approx(TRUTH.ppf([0.5, 0.1]), rel=0.05)
    assert life["change_interval"] == pytest.approx(TRUTH.ppf(0.05), rel=0.07)

    def cost(interval):
        return (10 + 70 * TRUTH.cdf(interval)) / TRUTH.expect(lambda life: np.minimum(life, interval))

    best = optimize.minimize_scalar(cost, bounds=(10, 60), options={"xatol": 0.1})
    assert [life["least_cost"]["interval"], life["least_cost"]["cost"]] == pytest.approx([best.x, best.fun], rel=0.08)
    today = (10 + 70 * (table["end"] == "worn").mean()) / table["time [min]"].mean()
    assert result["cost_saving"] == pytest.approx(1 - best.fun / today, abs=0.05)
    assert result["validation"]["ended_before_interval"] == pytest.approx(0.05, abs=0.02)
    assert len(figures_of((tmp_path / "r.html").read_text("utf-8"))) == 2
    assert run("inspect", "m.cutwise", "--json")["lives"] == result["lives"]


def test_a_list_gives_rows_with_no_wear():
    model = WearModel().fit(changes(300))
    rows = model.predict(pl.DataFrame({"tool": "new", "time [min]": np.arange(1.0, 61), "end": "not read"}))
    assert not [name for name in rows.columns if "wear" in name]
    assert rows["action"].unique(maintain_order=True).to_list() == ["continue", "inspect", "change"]
    assert rows["risk"].to_numpy() == pytest.approx(TRUTH.cdf(np.arange(2, 62)), abs=0.05)
    assert rows["life_left"][39] == pytest.approx(TRUTH.isf(TRUTH.sf(39) / 2) - 40, rel=0.12)


def test_conditions_scale_the_time_also_within_a_life():
    speeds = np.resize([150.0, 200.0, 250.0], 300)
    table = changes(300, habit=(60, 90)).with_columns(pl.col("time [min]") * (speeds / 200) ** -3, speed=speeds)
    model = WearModel().fit(table)

    def left(times, speeds):
        return model.predict(pl.DataFrame({"tool": "new", "time [min]": times, "speed": speeds}))

    assert left([0.0], [250.0])["life_left"][0] == pytest.approx(TRUTH.median() / 1.25**3, rel=0.07)
    risks = (
        left([20.0, 21.0], [200.0, 200.0])["risk"][1],
        left([20 / 1.25**3, 20 / 1.25**3 + 1], [250.0, 200.0])["risk"][1],
    )
    assert risks[0] == pytest.approx(risks[1], abs=0.005)
    assert left([1.0], [400.0]).row(0, named=True)["warning"] == "outside_training"


@pytest.mark.parametrize("failures", [0, 1, 2])
def test_with_hardly_any_failures_it_says_what_can_be_known(failures, run, tmp_path):
    ends = ["broken"] * failures + ["early"] * (20 - failures)
    pl.DataFrame({"tool": range(20), "parts": [30] * failures + [50] * (20 - failures), "end": ends}).write_csv("l.csv")
    result = run("wear", "fit", "l.csv", "-o", "m.cutwise", "--report", "r.html", "--json")
    bound = stats.binomtest(failures, 20, alternative="less").proportion_ci().high
    assert result["conclusion"].startswith("Do not rely") and not result["lives"]
    assert f"lasted 50 parts. So with 95% confidence, at most {bound:.0%} of tools" in result["recommendation"]
    rows = cutwise.load("m.cutwise").predict(pl.DataFrame({"tool": ["a", "b"], "parts": [5, 70]}))
    assert rows["action"][0] == "continue" != rows["action"][1] and "do_not_rely" in rows["warning"][0]


def test_tools_that_break_at_random_are_not_worth_changing():
    lives = np.random.default_rng(0).weibull(0.7, 80) * 500
    model = WearModel().fit(pl.DataFrame({"tool": range(80), "cut": np.ceil(lives), "end": "broken"}))
    assert "prevents no failures" in model.validation_.conclusion()


def test_ends_as_people_write_them():
    clean = ended(wear_study(4)).select("tool", "cut", "end")
    expected = WearModel().fit(clean).predict(clean)
    for ends in (
        pl.col("end").str.to_uppercase() + " ",
        pl.col("end").backward_fill(),
        pl.col("end").fill_null("running"),
    ):
        study = clean.with_columns(ends).rename({"end": "Why"})
        assert_frame_equal(WearModel(end="why").fit(study).predict(study), expected)


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        (lambda table: table.with_columns(end=pl.lit("lost")), {}, "'lost' is not an end"),
        (lambda table: table.with_columns(tool=1).sort("time [min]"), {}, "but it has later cuts"),
        (lambda table: table.with_columns(end=pl.lit(None, pl.String)), {}, "'end' is empty"),
        (lambda table: table.with_columns(end=END == "worn").cast({"end": int}), {}, "'end' holds numbers"),
        (lambda table: table.drop("time [min]"), {}, "how long each tool was used"),
        (lambda table: table.with_columns(pl.col("time [min]") * (pl.col("end") == "early")), {}, "an age of 0"),
        (lambda table: table, {"change_cost": 5}, "Give both"),
        (lambda table: table, {"change_cost": 5, "failure_cost": 2}, "at least as high"),
    ],
)
def test_a_wrong_list_is_refused(change, options, words):
    with pytest.raises(CutwiseError, match=words):
        WearModel(**options).fit(change(changes()))


def test_a_list_uses_no_column_that_holds_the_life():
    table = changes().with_columns(metres=pl.col("time [min]") * 180, **{"last load [N]": pl.col("time [min]").sqrt()})
    assert WearModel().fit(table).fitted_.conditions.feature_names == []


def test_signals_beat_the_age_on_new_tools(model):
    tools = ended(pl.concat([worn_tool(f"N{seed}", seed) for seed in range(100, 140)]))
    lives = tools.select(CUT.max().over("tool")).to_series()
    rows, left = model.predict(tools.drop(WEAR)), lives - tools["cut"]
    error, by_age = (((rows[name] - left).abs() / lives).mean() for name in ("life_left", "life_left_by_age"))
    assert error < 0.6 * by_age and left.is_between(rows["life_left_low"], rows["life_left_high"]).mean() > 0.85
    assert (rows.filter(left == 1)["action"] == "change").mean() > 0.9
    assert (rows.filter(left > 0.4 * lives)["action"] == "continue").mean() > 0.97


def test_a_stream_and_a_stored_model_give_the_rows_of_predict(model, tmp_path):
    tool, stream = worn_tool("next", 100).drop(WEAR), model.stream()
    cutwise.save(model, tmp_path / "m.cutwise")
    assert_frame_equal(cutwise.load(tmp_path / "m.cutwise").predict(tool), model.predict(tool))
    assert [stream.push(row) for row in tool.to_dicts()] == model.predict(tool).to_dicts()


@pytest.mark.parametrize(("factor", "first_cut"), [(0.5, 1), (0.5, 18), (-1, 1), (0, 18)])
def test_faulty_signals_never_let_an_old_tool_continue(model, factor, first_cut):
    tool = worn_tool("next", 100, cuts=36)
    faulty = tool.with_columns(pl.col("^F.*$") * pl.when(first_cut <= CUT).then(factor).otherwise(1))
    assert "continue" not in model.predict(faulty).filter(tool["wear [mm]"] > 0.25)["action"]


def test_tools_that_broke_under_the_limit_shorten_the_life_left(tmp_path):
    study, tool = wear_study(10), worn_tool("next", 100, cuts=36)
    breaks = pl.col("tool").is_in(["T0", "T2", "T4", "T6", "T8"])
    study = ended(study.filter(~breaks | (WEAR < 0.17)))
    broken, early = (
        WearModel().fit(study.with_columns(pl.col("end").replace("early", end))) for end in ("broken", "early")
    )
    assert_frame_equal(early.predict(tool), WearModel().fit(study.drop("end")).predict(tool))
    cutwise.save(broken, tmp_path / "m.cutwise")
    short, long = cutwise.load(tmp_path / "m.cutwise").predict(tool), early.predict(tool)
    assert short["wear_predicted [mm]"].equals(long["wear_predicted [mm]"]) and broken.validation_.life.tools == 10
    assert (short["life_left"] <= long["life_left"]).all() and short["life_left"][0] < 0.95 * long["life_left"][0]
    assert short["action"].index_of("change") < long["action"].index_of("change") - 5


def test_one_early_break_does_not_condemn_every_tool():
    study = ended(wear_study(8).filter((pl.col("tool") != "T0") | (CUT < 3)))
    rows = (
        WearModel()
        .fit(study.with_columns(pl.col("end").replace("early", "broken")))
        .predict(worn_tool("n", 100, cuts=36))
    )
    assert set(rows["action"][:20]) == {"continue"}


def test_tools_with_only_an_end_join_the_measured_ones():
    study = ended(wear_study(10)).with_columns(pl.when(pl.col("tool") < "T2").then(WEAR))
    model, tool = WearModel().fit(study), worn_tool("next", 100)
    assert model.fitted_.regressor.tools == 10 and [own.tool for own in model.validation_.tools] == ["T0", "T1"]
    assert (model.predict(tool)["wear_predicted [mm]"] - tool["wear [mm]"]).abs().mean() < 0.03


def test_a_column_of_numbers_named_end_is_no_end():
    model = WearModel().fit(wear_study(3).with_columns(end=pl.col("Fx_rms") + 1))
    assert "end" in model.fitted_.inputs.feature_names


def test_real_lists(data):
    drills = WearModel().fit(data / "life/pcb_drills.csv")
    new = pl.DataFrame({"tool": ["new"], "cut": [0]})
    assert drills.predict(new)["life_left"][0] == pytest.approx(468.2, rel=0.03)  # lifelines' Weibull median
    mills = WearModel().fit(data / "life/end_mills.csv").validation_
    assert mills.mean_error < mills.baseline_mean_error


@pytest.mark.parametrize(
    "as_kept",
    [
        lambda table: table.drop("tool"),
        lambda table: table.with_columns(tool=pl.lit("T5")),
        lambda table: table.with_columns(pl.when((END == "worn") | (pl.col("tool") < 30)).then(END), tool=pl.lit("T5")),
        lambda table: table.with_columns(Date=pl.format("{}.01.2026", "tool"), comment=pl.lit("bad batch")),
        lambda table: table.rename({"time [min]": "Life [min]"}),
        lambda table: table.select(
            pl.format("{}{}", END.replace({"early": "> ", "worn": ""}), LIFE).alias("life [min]")
        ),
    ],
)
def test_a_list_as_a_shop_keeps_it_gives_the_same_lives(as_kept):
    new = pl.DataFrame({"tool": ["T5"], "time [min]": [30.0]})
    assert_frame_equal(WearModel().fit(as_kept(changes())).predict(new), WearModel().fit(changes()).predict(new))


def test_each_tool_in_a_list_of_edges_has_a_life_of_its_own():
    lists = {"T1": changes(habit=(200, 200)), "T5": changes(seed=1, habit=(200, 200)).with_columns(LIFE * 3)}
    table = pl.concat(own.with_columns(tool=pl.lit(name)) for name, own in lists.items())
    lives = WearModel().fit(table).predict(pl.DataFrame({"tool": ["t1", "05"], "time [min]": 0.0}))["life_left"]
    assert lives.to_list() == pytest.approx([TRUTH.median(), 3 * TRUTH.median()], rel=0.1)


def test_shuffled_cuts_with_a_repeated_end_are_no_list_of_edges():
    study = ended(wear_study(4)).select("tool", "cut", END.backward_fill()).sample(fraction=1, shuffle=True, seed=0)
    assert WearModel().fit(study).fitted_.origin.tools == 4


@pytest.mark.parametrize("names", [pl.col("tool"), pl.lit("T5")])
def test_a_part_of_a_list_is_as_a_list_of_its_own(names):
    table = changes().select(names.alias("tool"), LIFE.round().alias("parts"), END)
    both = pl.concat(
        [table.with_columns(steel=pl.lit("C45")), table[:5].with_columns(tool=pl.lit("T9"), steel=pl.lit("H13"))],
        how="vertical_relaxed",
    )
    new, model = pl.DataFrame({"tool": ["new"], "parts": [30]}), WearModel()
    assert_frame_equal(
        model.fit(model.read_study(both, ["steel=C45"])).predict(new), WearModel().fit(table).predict(new)
    )
