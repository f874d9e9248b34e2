"""The workbook is recalculated by LibreOffice, and the profiler by Chromium. Both must agree with `predict`."""

import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest
from playwright.sync_api import sync_playwright

import cutwise
from cutwise.report.render import render_page
from cutwise.response.expressions import evaluate
from cutwise.response.methods import METHODS
from cutwise.response.standin import make_stand_in

FORMAT_1 = Path(__file__).parents[1] / "store" / "format_1"
NAME, KINDS = '=1+1</script><img src=x onerror="alert(1)">', ["=2+2", "d*", "dry", "7"]


def trials(rows=20):
    random = np.random.default_rng(0)
    speed, angle, kind = random.uniform(50, 200, rows), random.uniform(-5, 5, rows), np.arange(rows) % 4
    force = 900 * speed**-0.2 * (1 + 0.1 * kind + 0.01 * angle**2) * random.lognormal(0, 0.02, rows)
    inputs = {"vc [m/min]": speed, "angle": angle, NAME: np.array(KINDS)[kind], "depth": np.full(rows, 2.0)}
    outputs = {"F [N]": force, "stress [MPa]": -force * speed / 100, "shift": angle + np.sin(speed / 40)}
    return pl.DataFrame(inputs), pl.DataFrame(outputs | {"teeth": np.full(rows, 3.0)})


@pytest.fixture(scope="module")
def model():
    X, y = trials(24)
    return cutwise.ResponseModel().fit(X, y[:, :2], failed=(X["vc [m/min]"] > 160) & (X["angle"] > 0))


def recalculated(folder, cases):
    """The first sheet of each workbook, after its setting was typed in. openpyxl drops the cached values."""
    if not shutil.which("soffice"):
        pytest.skip("LibreOffice is not installed")
    names = [f"{k}.xlsx" for k in range(len(cases))]
    for name, (path, setting) in zip(names, cases, strict=True):
        workbook = openpyxl.load_workbook(path)
        for row, value in enumerate(setting, 1):
            workbook.worksheets[0].cell(row, 2, value).data_type = "s" if isinstance(value, str) else "n"
        workbook.save(folder / name)
    profile = f"-env:UserInstallation={(folder / 'profile').as_uri()}"
    command = ["soffice", profile, "--headless", "--convert-to", "xlsx", "--outdir", "done", *names]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return [first_sheet(folder / "done" / name) for name in names]


def first_sheet(path):
    rows = openpyxl.load_workbook(path, data_only=True, read_only=True)
    found = {name: "" if value is None else value for name, value, *_ in rows.worksheets[0].values if name}
    rows.close()
    return found


def assert_as_predicted(sheet, model, level=0.9):
    setting = pl.DataFrame([dict(list(sheet.items())[: model.n_features_in_])])
    wanted = model.predict_table(setting, level=level).row(0, named=True)
    assert list(sheet) == list(wanted)
    assert sheet["warning"] == wanted["warning"]
    for name in list(wanted)[model.n_features_in_ : -1]:
        assert sheet[name] == pytest.approx(wanted[name], rel=1e-5, abs=1e-5), name


def test_libreoffice_gives_the_predictions_of_every_method(tmp_path, model):
    (X, y), cases, models = trials(), [], []
    for method in METHODS.keys() - {"auto", "svr", "network"}:
        outputs = y.select("F [N]", "stress [MPa]") if method == "power" else y[:, 2:] if method == "kriging" else y
        models.append((cutwise.ResponseModel(method).fit(X, outputs), [[230.0, 1.5, "DRY ", 2]]))
    stored = pl.read_csv(FORMAT_1 / "trials.csv").row(0, named=True)
    for name in ("auto", "power", "svr", "network"):
        old = cutwise.load(FORMAT_1 / f"{name}.cutwise")
        models.append((old, [[stored[header] for header in old.feature_names_in_]]))
    models.append((model, [[195.0, 4.0, 7, 2], [80.0, -1.0, "d*", 2.5]]))
    for k, (own, settings) in enumerate(models):
        errors = cutwise.export_workbook(own, path := tmp_path / f"model {k}.xlsx", level=0.95)
        assert max(max(output.values()) for output in errors.values()) < 1e-4
        assert_as_predicted(first_sheet(path), own, 0.95)  # the cached values
        cases += [(path, setting, own) for setting in settings]
    wrong = [(tmp_path / "model 0.xlsx", setting) for setting in (["fast", 0, "dry", 2], [80, 0, "dr?", 2])]
    sheets = recalculated(tmp_path, [case[:2] for case in cases] + wrong)
    for sheet, (_, _, own) in zip(sheets, cases, strict=False):
        assert_as_predicted(sheet, own, 0.95)
    assert "may_fail" in sheets[-4]["warning"] and sheets[-3]["warning"] == "outside_training:depth"
    for sheet in sheets[-2:]:
        assert list(sheet.values())[4] == "#N/A" and "not a number or a known category" in sheet["warning"]


def test_the_command_keeps_names_as_text_and_protects_other_files(run):
    pl.concat(trials(), how="horizontal").with_columns(tool=pl.lit("simulated-1")).write_parquet("t.parquet")
    inputs = "--inputs", "vc,angle", "--inputs", NAME
    run("response", "fit", "t.parquet", *inputs, "--outputs", "F", "--method", "power", "-o", "m.cutwise")
    printed = run("response", "export", "m.cutwise", "-o", "m.xlsx").out
    assert "0.01%" in printed and "SIMULATED" in printed
    with zipfile.ZipFile("m.xlsx") as archive:
        sheets = "".join(archive.read(name).decode() for name in archive.namelist() if "worksheets/" in name)
    formulas = re.findall("<f>(.*?)</f>", sheets)
    assert formulas and not [text for text in formulas if "1+1" in text or "2+2" in text or "alert" in text]
    assert NAME in first_sheet("m.xlsx")
    for name in ("m.csv", "m.cutwise", "missing/m.xlsx"):
        run("response", "export", "m.cutwise", "-o", name, code=2)


@pytest.mark.parametrize("rows", [150, 1100])
def test_a_large_table_keeps_its_predictions_and_nearly_its_intervals(rows):
    random = np.random.default_rng(0)
    X, others = random.uniform(1, 2, (rows, 2)), random.uniform(1, 2, (200, 2))
    y = np.sin(5 * X[:, 0]) * X[:, 1] + random.normal(0, 0.03, rows)
    model = cutwise.ResponseModel("kriging").fit(X, y)
    found = evaluate(make_stand_in(model.fitted_, [0]).outputs["y"].ends, others)
    assert found[0] == pytest.approx(model.predict(others), abs=1e-5)
    assert found[1:] == pytest.approx(np.array(model.predict_interval(others)), abs=0.02 * y.std())


def test_the_flags_are_the_warnings_of_predict(model):
    random = np.random.default_rng(1)
    numbers = random.uniform([40, -6], [210, 6], (400, 2))
    settings = np.column_stack([numbers, random.integers(4, size=400), np.full(400, 2)])
    warnings = make_stand_in(model.fitted_, []).warnings
    found = [" ".join(np.array([*warnings])[flags]) for flags in evaluate([*warnings.values()], settings).T > 0]
    table = pl.DataFrame(settings, list(model.feature_names_in_), orient="row")
    table = table.with_columns(pl.Series(NAME, np.array(sorted(KINDS))[settings[:, 2].astype(int)]))
    assert found == model.predict_table(table)["warning"].to_list()
    assert {"", "outside_training", "outside_training:vc"} <= {own.removesuffix("may_fail").strip() for own in found}


def test_the_profiler_follows_its_sliders_offline_and_on_a_phone(model, tmp_path):
    from cutwise.report.response import response_summary
    from cutwise.report.response_page import response_page

    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    (path := tmp_path / "fit.html").write_bytes(
        render_page(response_page(model.validated(), response_summary(model.validated())))
    )
    with sync_playwright() as playwright:
        browser, faults = playwright.chromium.launch(executable_path=shutil.which("chromium")), []
        page = browser.new_context(offline=True, viewport={"width": 390, "height": 800}).new_page()
        page.on("pageerror", lambda fault: faults.append(fault))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.goto(path.as_uri())
        curve = page.locator(".profiler polyline").first
        before = curve.get_attribute("points")
        page.locator(".profiler input[type=range]").nth(0).fill("80")
        page.locator(".profiler input[type=number]").nth(1).fill("9")
        page.locator(".profiler select").select_option(label="dry")
        page.wait_for_function(
            "old => document.querySelector('.profiler polyline').getAttribute('points') != old", arg=before
        )
        shown = [float(text) for text in re.findall(r"-?[\d.]+", page.inner_text(".profiler .values"))]
        wanted = model.predict_table(pl.DataFrame({"vc [m/min]": 80, "angle": 9, NAME: "dry", "depth": 2})).row(0)[4:-1]
        assert shown == pytest.approx(wanted, rel=3e-3)
        assert "angle is outside its range" in page.inner_text(".profiler .warning")
        assert page.locator(".profiler svg").count() == 6
        assert page.evaluate("document.querySelector('.profiler').scrollWidth") <= 390
    assert not faults
