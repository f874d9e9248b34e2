"""Each kind of page, with names of 60 characters: what it says, and how it looks on a phone and on paper."""

import re
import shutil

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import sync_playwright
from samples import figures_of, wear_study, worn_tool

from cutwise.report.blocks import Section, Summary, Table
from cutwise.report.plots import mesh_plot
from cutwise.report.render import render_page

A, B, Y = (f"{letter}_measured_at_the_far_end_of_the_second_fixture_on_line_three" for letter in "aby")


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--enable-unsafe-swiftshader"])


def wear_pages(run):
    wear_study(4).with_columns(pl.col("tool") + A).write_csv("study.csv")
    tool = worn_tool(B, 100, cuts=30)
    tool.with_columns(pl.when(pl.col("cut") != 4).then(pl.col("^F[xy].*$"))).write_csv("next.csv")
    run("wear", "fit", "study.csv", "-o", "m.cutwise", "--report", "fit.html")
    return run("wear", "predict", "m.cutwise", "next.csv", "--report", "predict.html", "--json")


def trial_pages(run):
    a, b = (own.ravel() for own in np.mgrid[1:4, 1:5])
    pl.DataFrame({A: a, B: b, Y: a * b + np.random.default_rng(0).normal(3, 0.1, 12)}).write_csv("t.csv")
    columns = "t.csv", "--inputs", f"{A},{B}", "--outputs", Y
    run("response", "fit", *columns, "-o", "r.cutwise", "--report", "response.html")
    run("response", "optimize", "r.cutwise", "--minimize", Y, "--maximize", A, "--report", "optimum.html")
    run("doe", "analyze", *columns, "--report", "analysis.html")


def recording_page(run):
    times = np.arange(9000) / 1000
    force = 40 + 700 * ((times > 2) & (times < 6)) + np.random.default_rng(0).normal(0, 3, len(times))
    table = pl.DataFrame({"time [s]": (times + 100).round(3), f"{A} [N]": force})
    table.filter(~pl.col("time [s]").is_between(103, 103.3)).write_csv("cut.csv")
    return run("inspect", "cut.csv", "--report", "inspect.html", "--json")


def opened(browser, path, **options):
    page, faults = browser.new_context(offline=True, **options).new_page(), []
    page.on("pageerror", lambda fault: faults.append(fault))
    page.goto(path.as_uri())
    page.wait_for_selector("body.drawn", timeout=120_000)
    assert not faults
    return page


def test_a_prediction_says_when_to_change_and_keeps_earlier_warnings(run, tmp_path):
    first = next(row["cut"] for row in wear_pages(run) if row["action"] == "change")
    page = (tmp_path / "predict.html").read_text(encoding="utf-8")
    assert f"Change tool {B} after cut {first}." in page and "m.cutwise" in page and "next.csv" in page
    assert "Values that the model needs are missing" in page and page.count("<td>continue</td>") > 10
    tips = [tip for trace in figures_of(page)[0]["data"] for tip in trace.get("hovertext", ())]
    assert len(tips) == 30 and all(re.search(r"action: .*wear \[mm\]: .* to ", tip) for tip in tips)


@pytest.mark.filterwarnings("default::cutwise.CutwiseWarning")
def test_inspect_gives_the_steady_level_the_files_times_and_the_warnings(run, tmp_path):
    (cut,) = recording_page(run)["cuts"]
    page = (tmp_path / "inspect.html").read_text(encoding="utf-8")
    assert cut["levels"][A] == pytest.approx(700, abs=1) and figures_of(page)[0]["data"][0]["x"][0] == 100
    assert "301 samples count as missing" in page and "conclusion doubtful" in page


@pytest.mark.filterwarnings("default::cutwise.CutwiseWarning")
@pytest.mark.parametrize("make", [wear_pages, trial_pages, recording_page])
def test_pages_fit_a_phone_and_a_printer(browser, run, tmp_path, make):
    make(run)
    for path in tmp_path.glob("*.html"):
        page = opened(browser, path, viewport={"width": 390, "height": 800}, has_touch=True)
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, path
        for area in page.locator(".figure .draglayer .xy > rect:first-child").all():
            assert area.bounding_box()["height"] >= 190 and area.bounding_box()["width"] >= 140, path
        assert page.evaluate("[...document.querySelectorAll('.figure')].every(own => own.layout.dragmode === false)")
        page.set_viewport_size({"width": 680, "height": 1000})  # A4 inside its margins
        page.emulate_media(media="print")
        assert page.evaluate("document.documentElement.scrollWidth") <= 680, path
        assert page.pdf(format="A4").startswith(b"%PDF")
        page.context.close()


def test_a_solid_is_printed_and_a_table_is_copied_as_text(browser, tmp_path):
    points = np.array([[0, 0, 0], [9, 0, 0], [9, 9, 3], [0, 9, 3.0]])
    solid = mesh_plot(points, np.array([[0, 1, 2, 3]]), points[:, 2], "z", eye=(1, 1, 1))
    section = Section("Part", "", [Table(("name", "value"), [("=1+1", -2.5), ("-A1", "-")])], [solid])
    (tmp_path / "page.html").write_bytes(render_page(Summary("Test", sections=[section])))
    page = opened(browser, tmp_path / "page.html", permissions=["clipboard-read", "clipboard-write"])
    page.get_by_text("Copy table").click()
    page.get_by_text("Copied", exact=True).wait_for()
    assert page.evaluate("navigator.clipboard.readText()") == "name\tvalue\n'=1+1\t-2.5\n'-A1\t-"
    page.emulate_media(media="print")
    assert page.locator("img.printed").is_visible()
