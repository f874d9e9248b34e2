"""Wear, life left and the action, on made-up studies whose truth is known."""

import gc
import json
import tracemalloc

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import wear_study, worn_tool

import cutwise
from cutwise import CutwiseError, WearModel
from cutwise.report.render import render_page
from cutwise.report.wear import model_document
from cutwise.report.wear_pages import fit_page
from cutwise.store.models import model_bytes
from cutwise.wear import flank
from cutwise.wear.cut import Cut
from cutwise.wear.fresh_level import ToolMemory
from cutwise.wear.health import SensorChecks
from cutwise.wear.regression import choose_training_set
from cutwise.wear.study import read_study
from cutwise.wear.wear_rate import WearRate

STUDY, NEXT = wear_study(), worn_tool("next", 100, cuts=40)
WEAR, CUT, SIGNALS, FORCES = pl.col("wear [mm]"), pl.col("cut"), pl.col("^.*_(rms|max)$"), pl.col("^F.*$")
ESTIMATE, LOW, HIGH = "wear_predicted [mm]", "wear_low [mm]", "wear_high [mm]"


@pytest.fixture(scope="module")
def model():
    return WearModel().fit(STUDY)


def error(model, tool, **options):
    return float(np.sqrt(((model.predict(tool, **options)[ESTIMATE] - tool["wear [mm]"]) ** 2).mean()))


def changed(tool, first, change):
    return pl.concat([tool[:first], tool[first:].with_columns(change)])


def widths(predictions):
    return (predictions[HIGH] - predictions[LOW]).to_numpy()


def test_a_new_tool_is_followed_to_its_limit(model):
    rows, wear = model.predict(NEXT.drop("wear [mm]")), NEXT["wear [mm]"]
    assert rows.columns == [
        "tool", "cut", "state", "action", ESTIMATE, LOW, HIGH,
        "life_left", "life_left_low", "life_left_high", "life_unit", "risk", "warning",
    ]  # fmt: skip
    assert error(model, NEXT) < 0.015
    assert ((rows[LOW] <= wear) & (wear <= rows[HIGH])).mean() > 0.85
    assert rows["action"].rle().struct["value"].to_list() in (["continue", "inspect", "change"], ["continue", "change"])
    assert model.predict(NEXT, risk=0.9)["action"].rle().struct["value"].to_list() == ["continue", "inspect", "change"]
    assert set(rows.filter(wear < 0.2)["action"]) == {"continue"}
    assert "continue" not in rows.filter(wear.shift(-1) >= 0.3)["action"]
    left = (np.interp(0.3, wear, NEXT["cut"]) - NEXT["cut"]).clip(0)
    assert (rows["life_left"] - left).abs().mean() < 3
    assert ((rows["life_left_low"] <= left) & (left <= rows["life_left_high"])).mean() > 0.85


def test_a_row_uses_only_its_tools_cuts_so_far(model):
    whole = model.predict(NEXT)
    for count in (1, 2, 3, 4, 25):
        assert model.predict(NEXT[:count]).equals(whole[:count])
    order = np.random.default_rng(0).permutation(len(NEXT) + len(STUDY))
    mixed = pl.concat([NEXT, STUDY])[order].with_columns(pl.lit("not read").alias("wear [mm]"))
    rows = model.predict(mixed)
    assert rows.select("tool", "cut").equals(mixed.select("tool", "cut"))
    assert rows.filter(tool="next").sort("cut").equals(whole)


@pytest.mark.parametrize("use_measured", [False, True])
def test_a_stream_gives_the_rows_of_predict(model, use_measured):
    faulty = changed(changed(NEXT, 10, pl.col("^Fx.*$") / 500), 30, FORCES * None)
    study = pl.concat([faulty, worn_tool("late", 7)[12:]]).with_columns(pl.when(CUT % 9 == 0).then(WEAR)).sort("cut")
    stream = model.stream(use_measured=use_measured)
    rows = [stream.push(row) for row in study.to_dicts()]
    assert rows == model.predict(study, use_measured=use_measured).to_dicts()


def test_a_stream_takes_text_counts_cuts_and_starts_tools_again(model):
    stream, expected = model.stream(), model.predict(NEXT[:3]).to_dicts()
    for _ in range(2):
        stream.new_tool("NEXT")
        rows = NEXT[:3].drop("tool", "cut").cast(pl.String).to_dicts()
        assert [stream.push(row, tool="next") for row in rows] == expected
    stream.measure(0.31, "next")
    assert stream.push(NEXT.row(3, named=True))["action"] == "change"
    with pytest.raises(CutwiseError, match="start the tool first"):
        stream.measure(0.1, "other")


def test_a_streams_memory_does_not_grow(model):
    """Whatever holds it. Even one number kept for each cut would come to 32 kB. NumPy's caches fill first."""
    stream, rows, sizes = model.stream(), NEXT[:3].to_dicts(), []
    tracemalloc.start()
    for cut in range(1, 1701):
        stream.push(rows[cut % 3] | {"cut": cut})
        if cut in (700, 1700):
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[1] - sizes[0] < 6000


def test_a_row_is_read_as_its_table_would_be():
    study = STUDY.rename({"Fx_rms": "Fx_rms [N]"}).with_columns(CUT.alias("time [min]"), fluid=pl.lit("dry"))
    model = WearModel(ignore="vib_max").fit(study)
    row = study.row(0, named=True)
    del row["Fx_rms [N]"], row["time [min]"]
    for cells in (
        {"fx_rms [kN]": 0.11, "time [s]": 60, "tool": " T7", "cut": "1.0"},
        {"Fx_rms [N]": " 110 ", "time [min]": np.int64(1), "fluid": "WET", "cut": "first"},
        {"Fx_rms [N]": None, "time [min]": None, "vib_max": "not read", "Fy_rms": np.float32(90)},
    ):
        assert [model.stream().push(row | cells)] == model.predict(pl.DataFrame([row | cells])).to_dicts()
    row |= {"Fx_rms [N]": 110, "time [min]": 1}
    for cells, cause in [
        ({"Fy_rms": np.inf}, "'Fy_rms': 'inf' is not a number"),
        ({"Fy_rms": "high"}, "'Fy_rms': 'high' is not a number"),
        ({"tool": " "}, "'tool' is empty"),
        ({"cut": None}, "'cut' is empty"),
        ({"time [min]": -1}, "falls"),
    ]:
        with pytest.raises(CutwiseError, match=cause):
            model.stream().push(row | cells)


def test_a_measurement_corrects_only_the_cuts_after_it(model):
    hidden = NEXT.with_columns(WEAR + 0.06)
    measured = hidden.with_columns(pl.when(CUT == 10).then(WEAR))
    before, after = model.predict(measured), model.predict(measured, use_measured=True)
    assert after[:10].equals(before[:10])
    misses = [(rows[ESTIMATE] - hidden["wear [mm]"])[10:16].abs().mean() for rows in (before, after)]
    assert misses[1] < misses[0] / 2
    assert after[ESTIMATE][10:].min() >= hidden["wear [mm]"][9] - 1e-5
    assert widths(after)[10] < widths(before)[10]


def test_wear_beyond_training_is_not_pulled_back():
    model = WearModel().fit(wear_study(most=0.15))
    rows = model.predict(NEXT).filter(NEXT["wear [mm]"] > 0.18)
    assert "continue" not in rows["action"]
    assert rows["warning"].str.contains("outside_training").all()
    assert rows[ESTIMATE][-1] > 0.25
    assert "untested" in model.validation_.decisions()


@pytest.mark.parametrize(
    ("change", "warning"),
    [(FORCES / 500, "dead_channel:Fx"), (FORCES * 0, "dead_channel:Fy"), (SIGNALS * None, "missing:Fz")],
)
@pytest.mark.parametrize("first", [0, 5, 30])
def test_failed_forces_never_read_as_a_fresh_tool(model, change, warning, first):
    rows = model.predict(changed(NEXT, first, change))
    assert set(rows["action"][first:]) <= {"unknown", "change"}
    assert rows["warning"][first:].str.contains(warning).all()
    assert rows[ESTIMATE][max(first - 1, 0) :].is_sorted() or first == 0
    assert rows[HIGH][-1] > 0.3


@pytest.mark.parametrize("channel", ["Fx", "vib"])
def test_the_other_channels_go_on_with_a_wider_interval(model, channel):
    faulty = changed(NEXT, 8, pl.col(f"^{channel}.*$") / 500)
    rows = model.predict(faulty)
    assert rows["warning"][8:].str.starts_with(f"dead_channel:{channel}").all()
    assert rows["action"][8] == "continue" and "continue" not in rows.filter(NEXT["wear [mm]"] >= 0.3)["action"]
    assert error(model, faulty) < 0.02
    assert (widths(rows) > widths(model.predict(NEXT)))[8:].all()


def test_a_peak_that_stays_at_one_value_is_clipped(model):
    rows = model.predict(NEXT.with_columns(pl.col("Fy_max").clip(upper_bound=250)))
    assert rows["warning"][-5:].str.contains("clipped:Fy").all()
    assert not rows["warning"][:10].str.contains("clipped").any()


def test_dead_cuts_in_training_do_not_hide_a_dead_sensor():
    study = pl.concat([changed(worn_tool("dead", 50), 12, FORCES / 500), STUDY])
    model = WearModel().fit(study)
    assert error(model, NEXT) < 0.015
    assert model.predict(changed(NEXT, 5, FORCES / 500))["action"][5] == "unknown"


@pytest.mark.parametrize("factor", [0.7, 1.3])
def test_a_step_is_flagged_and_a_fall_never_lowers_the_bound(model, factor):
    rows = model.predict(changed(NEXT, 15, FORCES * factor))
    assert "step_change" in rows["warning"][15] and rows["action"][15] != "continue"
    assert (rows[HIGH] >= NEXT["wear [mm]"])[15:].all()


def test_one_wild_cut_does_not_condemn_a_tool(model):
    rows = model.predict(pl.concat([changed(NEXT[:8], 7, FORCES * 2), NEXT[8:]]))
    assert rows["action"][7] != "continue"
    assert set(rows["action"][9:15]) == {"continue"}


@pytest.mark.parametrize("offset", [0.03, 0.4])
def test_a_worn_tool_never_sets_its_own_fresh_level(offset):
    model, worn = WearModel().fit(wear_study(offset=offset)), worn_tool("worn", 100, cuts=40, offset=offset)
    for rows in (model.predict(worn[34:]), model.predict(read_study(worn.drop("cut"), where="wear>0.3"))):
        assert "continue" not in rows["action"]
        assert rows["warning"].str.contains("no_fresh_level").all()
        assert rows[ESTIMATE].min() > 0.2


def test_a_worn_tool_that_is_called_new_is_flagged(model):
    rows = model.predict(NEXT[30:].drop("cut"))
    assert "continue" not in rows["action"]
    assert rows["warning"].str.contains("starts_worn").all()


def test_tools_with_their_own_force_levels():
    model = WearModel().fit(wear_study(offset=0.4))
    assert model.validation_.rmse_mm < 0.5 * model.validation_.baseline_rmse_mm
    assert error(model, worn_tool("next", 100, offset=0.4)) < 0.03


@pytest.mark.parametrize(
    "is_measured", [CUT.max().over("tool") == CUT, CUT % 10 == 0], ids=["at the tool change", "now and then"]
)
def test_wear_measured_seldom(is_measured):
    model = WearModel().fit(STUDY.with_columns(pl.when(is_measured).then(WEAR)))
    assert error(model, NEXT) < 0.035
    actions = model.predict(NEXT)["action"]
    assert actions[0] == "continue" and "continue" not in actions.filter(NEXT["wear [mm]"] >= 0.3)


@pytest.mark.parametrize(
    ("name", "values"), [("operation", ("rough", "finish")), ("operation", (10, 20)), ("ap [mm]", (3.0, 1.0))]
)
def test_operations_and_conditions_that_change_within_a_tool(name, values):
    def alternating(study, seed):
        is_heavy = pl.Series(np.random.default_rng(seed).random(len(study)) < 0.5)
        kind = pl.when(is_heavy).then(pl.lit(values[0])).otherwise(pl.lit(values[1]))
        return study.with_columns(SIGNALS * pl.when(is_heavy).then(3).otherwise(1), kind.alias(name))

    model, tool = WearModel().fit(alternating(STUDY, 0)), alternating(NEXT, 1)
    assert error(model, tool) < 0.02
    assert set(model.predict(tool)[:20].select("action", "warning").rows()) == {("continue", "")}
    strange = changed(tool, 5, pl.lit(values[0] * 3).alias(name).cast(tool[name].dtype))
    row = model.predict(strange).row(5, named=True)
    assert row["action"] == "inspect" and "outside_training" in row["warning"]


def test_life_follows_the_conditions_from_the_first_cut():
    def at(speed, seed):
        return worn_tool(f"T{seed}", seed, cuts=round(60 * (100 / speed) ** 2)).with_columns(speed=speed)

    model = WearModel().fit(pl.concat([at(speed, seed) for seed, speed in enumerate([100, 140, 200] * 3)]))
    slow, fast = (model.predict(at(speed, 100)[:1])["life_left"][0] for speed in (100, 200))
    assert slow == pytest.approx(49, rel=0.25) and fast == pytest.approx(11.5, rel=0.25)


def test_missing_cells(model):
    def with_holes(study):
        random = np.random.default_rng(0)
        keep = {name: pl.Series(random.random(len(study)) > 0.1) for name in study.select(SIGNALS).columns}
        return study.with_columns(pl.when(is_kept).then(name).alias(name) for name, is_kept in keep.items())

    assert error(WearModel().fit(with_holes(STUDY)), with_holes(NEXT)) < 0.02


@pytest.mark.parametrize("tools", [1, 2, 3])
def test_very_few_tools(tools):
    model = WearModel().fit(wear_study(tools))
    rows = model.predict(NEXT)
    assert model.validation_.split == ("none" if tools == 1 else "tool")
    assert rows["warning"].str.contains("unvalidated").sum() == (40 if tools == 1 else 0)
    assert rows["action"][0] == "continue" and "continue" not in rows.filter(NEXT["wear [mm]"] >= 0.3)["action"]


def test_validation_is_what_predict_gives_each_tool_left_out(model):
    rows = pl.concat([
        WearModel().fit(STUDY.filter(pl.col("tool") != name)).predict(tool)
        for (name,), tool in STUDY.group_by("tool", maintain_order=True)
    ])  # fmt: skip
    figures, wear = model.validation_, STUDY["wear [mm]"]
    assert figures.rmse_mm == pytest.approx(np.sqrt(((rows[ESTIMATE] - wear) ** 2).mean()))
    assert figures.coverage == pytest.approx(((rows[LOW] <= wear) & (wear <= rows[HIGH])).mean())
    assert figures.healthy_told_continue == ((rows["action"] == "continue") & (wear < 0.15)).sum()
    assert "the sensors help" in figures.conclusion()


def test_the_decision_table(model):
    lives = np.array([np.interp(0.3, tool["wear [mm]"], tool["cut"]) for tool in STUDY.partition_by("tool")])
    assert [tool.life for tool in model.validation_.tools] == pytest.approx(lives)
    _, by_interval, _, on_others, in_hindsight = model.validation_.policies
    assert (in_hindsight.tools_past_limit, on_others.tools_past_limit, by_interval.tools_past_limit) == (0, 1, 0)
    assert in_hindsight.life_thrown_away == pytest.approx(np.mean(1 - np.floor(lives.min()) / lives))
    assert by_interval.life_thrown_away < in_hindsight.life_thrown_away


def test_nothing_of_a_held_out_tool_reaches_its_model(monkeypatch):
    seen, fit = [], flank.fit_regressor
    monkeypatch.setattr(
        flank, "fit_regressor", lambda tools, *rest: seen.append(list(map(len, tools))) or fit(tools, *rest)
    )
    WearModel().fit(pl.concat([worn_tool(f"T{cuts}", cuts, cuts=cuts) for cuts in (10, 11, 12)]))
    assert sorted(seen) == [[10, 11], [10, 11, 12], [10, 12], [11, 12]]


def test_sensors_that_only_tell_tools_apart_add_nothing():
    random = np.random.default_rng(0)
    prints = random.normal(size=(6, 30))[STUDY["tool"].rle_id()] + random.normal(0, 0.1, (len(STUDY), 30))
    model = WearModel().fit(STUDY.select("tool", CUT, WEAR).hstack(pl.DataFrame(prints)))
    assert "the sensors add nothing" in model.validation_.conclusion()


def test_units_and_jobs_change_nothing(model):
    def other(study):
        return study.with_columns(FORCES / 1000, (WEAR * 1000).alias("VB [um]")).drop("wear [mm]")

    rows = WearModel(n_jobs=1).fit(other(STUDY)).predict(other(NEXT))
    assert rows.equals(model.predict(NEXT))


def test_time_is_in_the_studys_unit():
    def timed(study, unit, per_cut):
        return study.with_columns((CUT * per_cut).alias(f"time [{unit}]")).drop("cut")

    model = WearModel().fit(timed(STUDY, "min", 2))
    minutes, seconds = model.predict(timed(NEXT, "min", 2)), model.predict(timed(NEXT, "s", 120).reverse()).reverse()
    assert (minutes["life_unit"][0], seconds["life_unit"][0]) == ("min", "s")
    assert seconds["life_left"].to_numpy() == pytest.approx(60 * minutes["life_left"].to_numpy(), rel=1e-3)
    holed = timed(NEXT, "min", 2).with_columns(pl.when(pl.col("time [min]") != 10).then("time [min]"))
    assert model.predict(holed).equals(minutes)
    for study, cause in [(NEXT, "'time' column"), (NEXT.with_columns(time=CUT), "does not convert")]:
        with pytest.raises(CutwiseError, match=cause):
            model.predict(study)


def test_cut_numbers_that_run_through_the_study(model):
    running = WearModel().fit(STUDY.with_columns(cut=pl.int_range(1, pl.len() + 1)))
    assert running.predict(NEXT.with_columns(CUT + 500)).drop("cut").equals(model.predict(NEXT).drop("cut"))


@pytest.mark.parametrize(
    ("study", "cause"),
    [
        (STUDY.with_columns((CUT % 7).alias("time [s]")), "data row 7: column 'time .s.' falls"),
        (STUDY.with_columns(pl.lit(30).alias("time [s]")), "cutting time so far"),
        (STUDY.with_columns(pl.int_range(pl.len()).alias("time [s]")), "start near 0"),
        (STUDY.with_columns(WEAR * None), "no cut is measured"),
        (STUDY.with_columns(WEAR * 0), "some wear above 0"),
        (STUDY[:2], "three cuts"),
    ],
)
def test_bad_studies_are_named(study, cause):
    with pytest.raises(CutwiseError, match=cause):
        WearModel().fit(study)


def test_a_saved_model_predicts_the_same(model, tmp_path):
    cutwise.save(model, tmp_path / "m.cutwise")
    loaded, study = cutwise.load(tmp_path / "m.cutwise"), pl.concat([changed(NEXT, 9, FORCES * 0), STUDY[15:]])
    assert loaded.predict(study).equals(model.predict(study))
    assert loaded.validation_ == model.validation_


@st.composite
def odd_studies(draw):
    random, tables = np.random.default_rng(draw(st.integers(0, 2**32 - 1))), []
    kinds = st.sampled_from(["rising", "noise", "constant", "coarse"])
    columns, holes = draw(st.lists(kinds, min_size=1, max_size=3)), draw(st.sampled_from([0, 0.2, 0.8]))
    for tool, cuts in enumerate(draw(st.lists(st.integers(1, 8), min_size=1, max_size=5))):
        wear = np.sort(random.choice([0, 0.05, 0.2, 0.3, 0.9], cuts))[:: draw(st.sampled_from([1, 1, -1]))]
        values = {"rising": 1 + wear, "noise": random.normal(size=cuts), "constant": 0 * wear, "coarse": wear.round()}
        numbers = {"wear [mm]": wear} | {f"x{k}_rms" if k else "x": values[kind] for k, kind in enumerate(columns)}
        numbers = {name: np.where(random.random(cuts) < holes, np.nan, cells) for name, cells in numbers.items()}
        first = draw(st.sampled_from([0, 1, 1, 50]))
        tables.append(pl.DataFrame({"tool": [tool] * cuts, "cut": first + np.arange(cuts), **numbers}))
    study = pl.concat(tables)
    return study.rename({"cut": "time [min]"}) if draw(st.booleans()) else study


@settings(max_examples=60)
@given(odd_studies(), st.booleans())
def test_any_study_gives_consistent_rows_unless_the_manual_says_that_it_is_refused(study, use_measured):
    measured = study.filter(WEAR.is_not_nan().any().over("tool"))
    is_enough = len(measured) >= 3 and measured["wear [mm]"].fill_nan(0).max() > 0
    try:
        model = WearModel(n_jobs=1).fit(study)
    except CutwiseError as refusal:
        # Times are refused where they do not look like each tool's own age.
        is_plain_age = measured["tool"].n_unique() == 1 or "time [min]" not in study.columns
        assert not is_enough or (not is_plain_age and "cutting time so far" in str(refusal))
        return
    assert is_enough
    for row in model.predict(study, use_measured=use_measured).to_dicts():
        assert 0 <= row[LOW] <= row[ESTIMATE] <= row[HIGH] < np.inf
        assert 0 <= row["life_left_low"] <= row["life_left"] <= row["life_left_high"] < np.inf
        assert (row[ESTIMATE] >= 0.3) == (row["state"] == "severe") and 0 <= row["risk"] <= 1
        assert (row["action"] == "change") == (row["risk"] >= 0.1)
        assert row["action"] == "change" or row[ESTIMATE] < 0.3
        assert row["action"] != "continue" or row["risk"] < 0.05
        assert row["action"] != "continue" or (row[HIGH] < 0.3 and row["life_left_low"] > 0)
    assert model_bytes(model) and render_page(fit_page(model))
    json.dumps(model_document(model.fitted_), allow_nan=False)


def test_many_tools_show_training_every_part_of_a_life():
    cuts = [Cut(np.ones(1), np.ones(1), conditions=np.ones(1), age=age, wear=age / 100) for age in np.arange(1.0, 31)]
    health = SensorChecks(("x",), np.zeros(1), np.ones(1), np.zeros(1, bool), np.zeros(1, bool))
    rate = WearRate(np.zeros(1, bool), *np.zeros((3, 1)))
    examples = choose_training_set([ToolMemory(health, rate, 3).check(cuts)] * 90, 90)
    assert len(examples) <= 90 * 15 and len(set(examples.ages)) >= 28


def test_cuts_and_categories_in_other_spellings():
    model = WearModel().fit(STUDY.with_columns(fluid=pl.lit("s\u00e9c")))
    spelled = NEXT.with_columns(CUT.cast(pl.Float64).cast(pl.String), fluid=pl.lit("SE\u0301C"))
    assert model.predict(spelled).equals(model.predict(NEXT))


@pytest.mark.parametrize("age", ["time [min]", "cut", "pass"])
def test_a_column_of_wear_for_each_tool_is_the_same_study(age):
    wears = {f"T{k}": worn_tool("", k, cuts=8 + k)["wear [mm]"].to_list() for k in range(3)}
    wide = pl.DataFrame({age: range(1, 11)} | {name: [*own, None, None][:10] for name, own in wears.items()})
    long = pl.DataFrame(
        [(name, cut, wear) for name, own in wears.items() for cut, wear in enumerate(own, start=1)],
        ["tool", age, "wear [mm]"],
        orient="row",
    )
    fitted = WearModel(wear=list(wears), wear_unit="mm", n_jobs=1).fit(wide).fitted_
    assert (fitted.origin.tools, fitted.origin.cuts, fitted.origin.unmeasured_cuts) == (3, 27, 0)
    assert fitted.validation == WearModel(n_jobs=1).fit(long).validation_
    with pytest.raises(CutwiseError, match="no column 'tool'"):  # beside signals, they are one tool's flutes
        WearModel(wear=list(wears), wear_unit="mm").fit(wide.with_columns(Fx=1.0))
