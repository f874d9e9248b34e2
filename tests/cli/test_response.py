import re

import polars as pl
import pytest
from samples import figures_of

from cutwise import ResponseModel, read_table
from cutwise.examples import inconel
from cutwise.response.methods import METHODS

COLUMNS = ("--inputs", "Dn,s,p,vc,f", "--outputs", "Fc,Fp")
TRIALS = "tool,f,Ra,status\n" + "".join(f"{'AB'[k % 2]},{k},{k * k + k % 2},ok\n" for k in range(1, 11))


def test_the_command_and_python_agree(run, tmp_path):
    fitted = run("response", "fit", inconel.TABLE, *COLUMNS, "-o", "m.cutwise", "--report", "m.html", "--json")
    assert fitted["validation"]["Fc"]["rmse"] < 0.7 * fitted["validation"]["Fc"]["baseline_rmse"]
    assert run("inspect", "m.cutwise", "--json") == fitted
    assert len(figures_of((tmp_path / "m.html").read_text(encoding="utf-8"))) == 2 * (2 + 1 + 5 + 2)

    run("response", "predict", "m.cutwise", inconel.TABLE, "-o", "out.parquet")
    table, rows = read_table(inconel.TABLE), pl.read_parquet("out.parquet")
    model = ResponseModel().fit(table[:, 2:7], table["Fc [N]"])
    assert rows["Fc_predicted [N]"].to_numpy() == pytest.approx(model.predict(table))
    assert rows.columns[-4:] == ["Fp_predicted [N]", "Fp_low [N]", "Fp_high [N]", "warning"]
    (one,) = run("response", "predict", "m.cutwise", "--at", "Dn=0.25,s=0,p=50,vc=46,f=0.2", "--json")
    assert one["Fc_high [N]"] == pytest.approx(rows["Fc_high [N]"][0])


def test_the_help_names_every_method_and_search(run):
    words = set(re.findall(r"\w+", run("response", "fit", "--help").out))
    assert words >= {word for name, method in METHODS.items() for word in (name, *method.searches)}


def test_failed_runs_are_left_out_and_counted(run, tmp_path):
    (tmp_path / "t.csv").write_text(TRIALS + "A,11,0,failed\nB,12,,ok\n")
    fitted = run("response", "fit", "t.csv", "--inputs", "tool,f", "--outputs", "Ra", "-o", "m", "--json")
    assert (fitted["rows"], fitted["failed_rows"], fitted["unmeasured_rows"]) == (10, [11], [12])
    assert "1 run that failed" in fitted["conclusion"]
    assert "no category 'C'" in run("response", "predict", "m", "--at", "tool=C,f=2", code=2).err


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (TRIALS.replace(",9,", ",nine,"), [], "data row 9, column 'f'"),
        (TRIALS.replace(",9,", ",,"), [], "data row 9, column 'f'"),
        (TRIALS.replace(",16,", ",broke,"), [], "data row 4, column 'Ra'"),
        (TRIALS.replace(",16,", ",0,"), ["--method", "power"], "data row 4, column 'Ra'"),
        (TRIALS[: TRIALS.index("B,5")], [], "too few"),
        (TRIALS[: TRIALS.index("A,6")], ["--method", "quadratic"], "a quadratic polynomial has 4 terms"),
        (TRIALS, ["--method", "svr", "--search", "backprop"], "cannot be 'backprop'"),
        (TRIALS, ["--outputs", "f"], "twice"),
    ],
)
def test_bad_trials_get_one_message(run, tmp_path, text, options, cause):
    (tmp_path / "t.csv").write_text(text)
    printed = run("response", "fit", "t.csv", "--inputs", "tool,f", "--outputs", "Ra", "-o", "m", *options, code=2)
    assert cause in printed.err
    assert not (tmp_path / "m").exists()


def test_the_paper_stands_beside_a_line_and_the_mean(run):
    errors = run("paper", "forces", "--seeds", 3, "--json")["errors"]
    by_method = {own["method"]: [] for own in errors}
    for own in errors:
        by_method[own["method"]].append(round(own["median"], 1))
    assert (by_method["linear"], by_method["mean"]) == ([4.0, 6.5, 4.7], [7.6, 6.5, 5.8])
    assert [own["published"] for own in errors if own["method"] == "pso"] == [3.8, 3.7, 3.8]


def test_stopped_tests_from_a_spreadsheet_to_the_cheapest_step(run, tmp_path):
    lives = {150: "> 30,5", 170: "\u226530", 190: "29,1", 210: "21,0", 230: "13,2", 250: "10,1", 280: "6,2", 300: "4,9"}
    text = "vc [m/min];life [min]\n" + "".join(f"{speed};{life}\n" for speed, life in lives.items())
    (tmp_path / "t.csv").write_text(text, encoding="utf-8")
    fit = "response", "fit", "t.csv", "--inputs", "vc", "--outputs", "life", "-o", "m"
    assert run(*fit, "--method", "power", "--report", "m.html", "--json")["validation"]["life"]["censored"] == 2
    assert "triangle-right-open" in str(figures_of((tmp_path / "m.html").read_text(encoding="utf-8")))
    aim = "--define", "cost=(1+8/life)*200/vc", "--minimize", "cost", "--factor", "vc=150:300:5", "--level", "95"
    (best,) = run("response", "optimize", "m", *aim, "--json")["best"]
    assert best["vc [m/min]"] in (200, 205)  # Taylor's economic life is (4 - 1) * 8 = 24 min, which lies between
    assert best["cost_low"] < best["cost"] < best["cost_high"]
    assert "95% interval" in run("response", "optimize", "m", *aim).out
    assert "cannot use results with > or <" in run(*fit, "--method", "svr", code=2).err
