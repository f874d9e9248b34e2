"""No output replaces what the solver reads, or what someone typed."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest
import xlsxwriter
from processes import PYTHON

import cutwise

SOLVER = "import sys\na = float(sys.argv[1])\nassert a != 2\nprint(f'y = {a / 3}\\nz = {a}')\n"
PLAN = "doe", "plan", "--factor", "a=1,2,3,4,5,6,7", "--design", "factorial"
COMMAND = f"{PYTHON} solver.py {{a}}"
RUN = "doe", "run", "plan.csv", "--command", COMMAND, "--outputs", "y", "-o", "results.csv"
REFINE = "doe", "refine", "results.csv", "--command", COMMAND, "--maximize", "y", "--budget", 1


@pytest.fixture(autouse=True)
def study(run):
    Path("solver.py").write_text(SOLVER)
    run(*PLAN, "-o", "plan.csv")


def assert_spared(run, words, name, cause="--force"):
    before = Path(name).read_bytes()
    assert cause in run(*words, code=2).err
    assert Path(name).read_bytes() == before


def edit(name, *columns):
    pl.read_csv(name).with_columns(*columns).write_csv(name)


def test_a_plan_with_typed_results_is_replaced_only_by_force(run):
    run(*PLAN, "--seed", 1, "-o", "plan.csv")
    edit("plan.csv", pl.lit(0.8).alias("Ra [um]"))
    assert_spared(run, (*PLAN, "-o", "plan.csv"), "plan.csv")
    run(*PLAN, "-o", "plan.csv", "--force")
    assert cutwise.read_table("plan.csv").columns == ["run", "a"]


@pytest.mark.parametrize("edited", [pl.col("a").replace(3, 9), pl.col("run").reverse()])
def test_a_hand_edited_plan_is_replaced_only_by_force(run, edited):
    edit("plan.csv", edited)
    assert_spared(run, (*PLAN, "-o", "plan.csv"), "plan.csv")
    run(*PLAN, "-o", "plan.csv", "--force")


@pytest.mark.parametrize("name", ["plan.csv", "plan.xlsx", "plan.parquet"])
def test_an_unchanged_plan_is_replaced_by_another(run, name):
    for high in (2, 3):
        run("doe", "plan", "--factor", f"a=1:{high}", "--design", "factorial", "-o", name)
    assert cutwise.read_table(name)["a"].max() == 3


def test_notes_and_other_sheets_are_spared(run):
    Path("plan.csv").write_text("Measured on the old lathe\n" + Path("plan.csv").read_text())
    assert_spared(run, (*PLAN, "-o", "plan.csv"), "plan.csv")
    for _ in range(2):
        run(*PLAN, "-o", "plan.xlsx")
    with xlsxwriter.Workbook("plan.xlsx") as workbook:
        pl.DataFrame({"run": [1, 2], "a": [1, 2]}).write_excel(workbook)
        workbook.add_worksheet().write(0, 0, "Ra was 0.8")
    assert_spared(run, (*PLAN, "-o", "plan.xlsx"), "plan.xlsx")


@pytest.mark.parametrize("is_recorded", [True, False])
@pytest.mark.parametrize("typed", [pl.lit(0.83).alias("Ra"), pl.col("y").fill_null(1.0), pl.col("y").replace(1.0, 1.1)])
def test_typed_results_are_replaced_only_by_force(run, typed, is_recorded):
    run(*RUN, code=1)
    written = Path("results.csv").read_bytes()
    if not is_recorded:  # as the first release left it
        with closing(sqlite3.connect("results_runs/runs.sqlite")) as ledger, ledger:
            assert ledger.execute("DELETE FROM records WHERE record LIKE '%status%'").rowcount == 1
    edit("results.csv", typed)
    assert_spared(run, RUN, "results.csv")
    run(*RUN, "--force", code=1)
    assert Path("results.csv").read_bytes() == written


def test_a_table_that_holds_only_results_is_replaced(run):
    run(*RUN, code=1)
    pl.read_csv("results.csv").sort("a").write_csv("results.csv", separator=";", decimal_comma=True, float_precision=15)
    run(*RUN[:6], "z", *RUN[7:], code=1)
    run(*RUN, code=1)
    shutil.rmtree("results_runs")
    Path("solver.py").write_text("print('y = 7')")
    run(*RUN)
    assert set(cutwise.read_table("results.csv")["y"]) == {7}


def test_what_is_typed_during_the_runs_is_spared(run, tmp_path, monkeypatch):
    monkeypatch.setenv("TABLE", str(tmp_path / "results.csv"))
    Path("solver.py").write_text("import os\nopen(os.environ['TABLE'], 'w').write('run,Ra\\n1,0.8\\n')\nprint('y = 1')")
    assert "--force" in run(*RUN, code=2).err
    assert "not run again: 7" in run(*RUN, "--force").out


def test_a_refined_table_is_spared_too(run):
    run(*RUN, code=1)
    run(*REFINE)
    edit("results_refined.csv", pl.lit("chatter").alias("note"))
    assert_spared(run, REFINE, "results_refined.csv")
    run(*REFINE, "--force")
    assert_spared(run, (*REFINE, "--report", "solver.py"), "solver.py", "one of the inputs")


@pytest.mark.parametrize("how", ["word", "option", "template", "cell", "copy"])
def test_not_even_force_replaces_what_the_solver_reads(run, tmp_path, how):
    (file := tmp_path / "data" / "steel.csv").parent.mkdir()
    file.write_text("E\n210\n")
    Path("deck.inp").write_text(f"read '{file}'")
    edit("plan.csv", pl.when(pl.col("run") == 7).then(pl.lit(str(file))).otherwise(pl.lit("none")).alias("file"))
    word = {"word": f'"{file}"', "option": f'"--mat={file}"', "cell": "{file}"}.get(how, "")
    options = {"template": ["--template", "deck.inp"], "copy": ["--copy", "data"]}.get(how, [])
    words = *RUN, "--command", f"{COMMAND} {word}", "--inputs", "a,file" if how == "cell" else "a", *options
    assert_spared(run, (*words, "-o", file, "--folder", "runs", "--force"), file, "one of the inputs")
    assert not list(tmp_path.glob("runs/run-*"))


@pytest.mark.parametrize("given", [{"template": "steel.csv"}, {"copy": "steel.csv"}])
def test_a_template_or_a_copied_file_may_not_be_written_afterwards(given):
    Path("steel.csv").write_text("E\n210\n")
    with pytest.raises(cutwise.CutwiseError, match="one of the inputs"):
        cutwise.run_plan("plan.csv", cutwise.Command(COMMAND, **given), outputs="y", folder="r", to_write=["steel.csv"])
