"""The page in Chromium, as an operator and a supervisor use it, with signals through a real broker."""

import csv
import re
import shutil
from contextlib import ExitStack, contextmanager

import httpx
import polars as pl
import pytest
from live import MOSQUITTO, Mosquitto, Sender, broken, free_port, passes, query, wait_for, watching
from playwright.sync_api import expect, sync_playwright
from production import log_of
from samples import wear_study, worn_tool

import cutwise

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
TOKEN = "correct horse battery"
CODES = re.compile(r"\b[a-z]+_[a-z_]+\b|Failed to fetch|Tool tool|undefined|null|NaN|\[object")


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[*QUIET, "--no-first-run"])
        expect.set_options(timeout=60_000)
        yield chromium.new_context(http_credentials={"username": "", "password": TOKEN})


@pytest.fixture
def page(browser):
    """It fails on a script's error, on a script from a name, and on a request to another server."""
    page, faults, places = browser.new_page(), [], set()
    page.on("pageerror", lambda fault: faults.append(fault))
    page.on("dialog", lambda dialog: faults.append(dialog.message))
    page.on("request", lambda request: places.add(httpx.URL(request.url).netloc))
    yield page
    page.close()
    assert (faults, len(places)) == ([], 1)


@pytest.fixture(scope="module")
def shared_broker(tmp_path_factory):
    if MOSQUITTO is None:
        pytest.skip("mosquitto is not installed")
    with Mosquitto(tmp_path_factory.mktemp("broker")) as broker, broker.client() as client:
        yield broker, client


class Floor:
    """Machines that send each cut as the manual's sender does, and a monitor of them."""

    def __init__(self, broker, client, topic):
        self.source, self._client, self._topic, self._senders = f"{broker.url}/{topic}/+", client, topic, {}
        self.options = {"page": True, "port": free_port(), "journal": "j", "token": TOKEN}

    @contextmanager
    def watching(self, model, **options):
        with watching(model, source=self.source, **self.options, **options) as self.watched:
            self.watched.noted("The source is connected")
            yield self.watched.monitor.url

    def sender(self, machine):
        return self._senders.setdefault(machine, Sender(self._client, f"{self._topic}/{machine}"))

    def cut(self, *cuts, machine="mill", **event):
        """Send the event, if there is one, and then the cuts."""
        sender, count = self.sender(machine), len(self.watched.told["cut"])
        if event:
            sender.event(**event)
        for samples in cuts:
            sender.samples(samples, size=4000)
            sender.event("end_of_cut")
        self.watched.cuts(count + len(cuts))


@pytest.fixture
def floor(shared_broker, request):
    return Floor(*shared_broker, request.node.name.replace("_", "")[:24])


def press(place, name):
    place.get_by_role("button", name=name).first.click()


def submit(page, opener, **fields):
    """Open a form, fill in its fields by their labels, and save it."""
    press(page, opener)
    fill(page, **fields)
    press(page.locator("dialog"), "Save")


def fill(page, **fields):
    for label, value in fields.items():
        control = page.locator("dialog").get_by_label(re.compile(f"^{label.replace('_', ' ')}"))
        is_list = control.evaluate("own => own.tagName") == "SELECT"
        control.select_option(value) if is_list else control.fill(value)


def saved(page, text):
    expect(page.locator("dialog")).to_have_text([])
    expect(page.locator("#done")).to_contain_text(text)


def readings():
    return cutwise.export_study("j").drop_nulls("wear [mm]").select("tool", "cut", "wear [mm]").rows()


def is_plain(page):
    """No code shows, and nothing is wider than the screen."""
    assert not CODES.findall(page.locator("body").inner_text())
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_readings_go_where_they_were_meant_and_can_be_corrected(page, floor, model):
    cuts, tile, dialog = passes([0.04, 0.05, 0.06, 0.07, 0.04]), page.locator(".tile"), page.locator("dialog")
    with floor.watching(model) as url:
        floor.cut(*cuts[:2], event="new_tool", tool="T1")
        page.goto(url)
        expect(tile).to_contain_text(re.compile("CONTINUE.*remaining life.*risk"))
        expect(page.locator("#facts")).to_contain_text("2 cuts")
        submit(page, "Measured wear", Flank="180")
        expect(dialog).to_contain_text(re.compile("On mill: T1, edge 1.*entered in mm.*Save 0.18 mm"))
        fill(page, Flank="1,8")
        press(dialog, "Save")
        expect(dialog).to_contain_text("Is it really 1.8 mm?")
        assert (readings(), is_plain(page)) == ([], True)
        fill(page, Flank="0,29")
        press(dialog, "Save")
        expect(tile).to_contain_text(re.compile("CHANGE.*0.29 mm, measured"))
        press(page, "Undo")
        expect(tile).to_contain_text("CONTINUE")
        expect(tile).not_to_contain_text("ALARM")

        submit(page, "Measured wear", Flank="0.9")
        press(dialog, "It really is")
        expect(tile).to_contain_text("ALARM: change the tool, T1")
        floor.cut(cuts[2])
        expect(page.locator("#facts")).to_contain_text("3 cuts")
        submit(page, "Measured wear", Flank="0.09")
        press(dialog, "Yes, replace 0.9 mm after cut 2")
        expect(tile).to_contain_text("CONTINUE")
        expect(tile).not_to_contain_text("ALARM")
        assert readings() == [("T1 #1 on mill", 2, 0.09)]

        press(page, "Measured wear")
        expect(dialog.get_by_label("After cut")).to_have_value("3")
        floor.cut(cuts[3])
        fill(page, Flank="0.1")
        press(dialog, "Save")
        saved(page, "0.1 mm is recorded for edge 1 of tool T1, after its cut 3.")

        submit(page, "New tool", The_old_edge="worn")
        saved(page, "starts at 0")
        floor.cut(cuts[4])
        expect(page.locator("#facts")).to_contain_text("edge 2 \u00b7 1 cut")
        submit(page, "Measured wear", Flank="0.31")
        press(dialog, "Yes, the old edge")
        saved(page, "edge 1 of tool T1, after its cut 4")
        expect(tile).to_contain_text("CONTINUE")

        page.get_by_role("link", name="History").click()
        rows = page.locator("#entries tbody tr")
        change = rows.filter(has_text="The old edge was worn after 4 cuts. Its measured wear was 0.31 mm.")
        expect(rows.filter(has_text="It replaces 0.9 mm")).to_have_count(1)
        expect(rows.filter(has_text="withdrawn after a correction")).to_have_count(2)
        press(change, "Curve")
        expect(dialog.locator(".js-plotly-plot").first).to_contain_text("limit, 0.3 mm")
        press(dialog, "Correct 0.1 mm after cut 3")
        press(page.locator("#measured-wear"), "Withdraw this reading")
        saved(page, "is withdrawn")
        press(change, "Correct")
        fill(page, The_old_edge="broken")
        press(dialog, "Save")
        expect(rows.filter(has_text="The old edge was broken after 4 cuts")).to_have_count(1)
    assert readings() == [("T1 #1 on mill", 2, 0.09), ("T1 #1 on mill", 4, 0.31)]
    assert cutwise.export_study("j")["end"].drop_nulls().to_list() == ["broken", "early"]


def test_the_magazine_by_keyboard_on_a_dark_phone(page, floor, model):
    cuts, tile, dialog = passes([0.04, 0.05, 0.06, 0.07]), page.locator(".tile"), page.locator("dialog")
    page.set_viewport_size({"width": 390, "height": 800})
    page.emulate_media(color_scheme="dark")

    def keys(name, *more):
        """Tab to a control, and press Enter."""
        for _ in range(40):
            if page.evaluate("(document.activeElement.ariaLabel ?? document.activeElement.textContent)") == name:
                break
            page.keyboard.press("Tab")
        else:
            pytest.fail(f"the keyboard does not reach {name}")
        page.keyboard.press("Enter")
        if more:
            expect(dialog).to_be_visible()
        for key in more:
            page.keyboard.press(key)

    with floor.watching(model) as url:
        floor.cut(cuts[0], event="new_tool", tool="T1")
        floor.cut(event="measured_wear", wear_mm=0.32)
        floor.cut(cuts[1], event="new_tool", tool="T2")
        floor.cut(cuts[2], event="new_tool", tool="T3")
        page.goto(url)
        rows = page.locator("#magazine tbody tr")
        expect(rows).to_contain_text([re.compile("T1.*CHANGE.*1 cut.*0.32 mm"), "T2", "T3in the spindle"])
        expect(tile).to_contain_text(re.compile("T3.*CONTINUE.*In the magazine: . CHANGE T1"))
        expect(page.locator("#due tbody tr").first).to_contain_text("T1")
        expect(page.locator(".js-plotly-plot")).to_have_count(3)
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 24, 30)"
        assert page.locator(".ytitle").first.evaluate("own => own.style.fill") == "rgb(232, 236, 241)"
        assert is_plain(page)

        keys("Acknowledge")
        expect(tile).not_to_contain_text("ALARM")
        keys("New tool", "Home")
        expect(dialog).to_contain_text("On mill: T1")
        keys("Save")
        expect(rows.first).to_contain_text("NEW")
        expect(tile).not_to_contain_text("In the magazine")
        floor.cut(cuts[3])
        expect(rows.last).to_contain_text(re.compile("T3in the spindle.*2 cuts"))
        keys("Undo")
        expect(rows.first).to_contain_text("CHANGE")

        keys("Tool in use", "End", "Tab", *"T02", "Enter")
        expect(dialog).to_contain_text("already has T2")
        keys("Yes, T2")
        expect(rows).to_contain_text(["T1", "T2in the spindle", "T3"])
        keys("T3 on mill", "Escape")
        expect(page.get_by_role("button", name="T3 on mill").first).to_be_focused()
        keys("History")
        expect(page.locator("#entries")).to_contain_text("Acknowledged at")
        assert is_plain(page)


def test_alarms_names_and_a_lost_monitor(page, floor, model):
    name, tool = "<img src=x onerror=alert(1)>", "=<b>T1</b>"
    cuts = passes([0.04, 0.06, 0.08, 0.04], change=lambda number, forces: broken(forces) if number == 2 else forces)
    good, other = page.locator(".tile", has_text="good"), page.locator(".tile", has_text=name)
    with ExitStack() as running:
        url = running.enter_context(floor.watching(model))
        floor.cut(machine="god", event="new_tool")
        floor.cut(cuts[0], machine="good", event="new_tool")
        floor.cut(*cuts[:3], machine=name, event="new_tool", tool=tool)
        floor.cut(machine=name, event="measured_wear", wear_mm=0.35)
        with pytest.raises(cutwise.CutwiseError, match="no cut"):
            floor.watched.send({"event": "measured_wear", "wear_mm": 0.1}, "goo")
        assert "Check the machine's name" in floor.watched.send({"event": "new_tool"}, "gooo")
        page.goto(url)
        expect(other).to_contain_text(f"CHANGEALARM: breakage, {tool} +")
        expect(page.locator(".tile")).to_have_count(2)
        expect(page.locator("#caveat")).to_contain_text("SIMULATED")

        other.click()
        expect(page.locator("#alarms")).to_contain_text(f"{tool}, breakage")
        submit(page, "New tool")
        saved(page, "starts at 0")
        floor.cut(cuts[3], machine=name)
        expect(other).to_contain_text(f"CONTINUEALARM: breakage, {tool} (an earlier edge)")
        expect(other).to_have_class("tile continue")
        press(page, "Undo")
        expect(other).to_contain_text("CHANGE")
        expect(page.locator("#facts")).to_contain_text("4 cuts")
        expect(page.locator(".js-plotly-plot")).to_have_count(3)

        page.get_by_role("link", name="History").click()
        expect(page.locator("#entries")).to_contain_text("Alarm: breakage")
        with page.expect_download() as download:
            page.get_by_role("link", name="Save as a table").click()
        table = list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))
        assert {(row["machine"], row["tool"]) for row in table} == {(name, f"'{tool}")}
        assert {row["kind"] for row in table} == {"alarm", "tool change", "reading", "correction"}
        page.get_by_role("link", name="Machines").click()
        expect(page.locator(".js-plotly-plot")).to_have_count(3)

        press(page, "Tool in use")
        expect(page.locator("dialog")).to_be_visible()
        running.close()
        press(page.locator("dialog"), "Save")
        expect(page.locator("dialog")).to_contain_text("The monitor does not answer")
        press(page, "Cancel")
        expect(page.locator("#lost")).to_contain_text("No connection")
        expect(good).to_contain_text("UNKNOWN")
        expect(other).to_contain_text("CHANGE")
        good.click()
        expect(page.locator("#name")).to_have_text("good")
        expect(page.locator(".js-plotly-plot")).to_have_count(0)
        assert is_plain(page)
    with floor.watching(model):
        expect(page.locator("#lost")).to_be_hidden()
        press(page, "Retire machine")
        press(page.locator("dialog"), "Retire")
        expect(page.locator(".tile")).to_have_count(1)
        floor.cut(cuts[1], machine="good")
        expect(page.locator("#facts")).to_contain_text("2 cuts")


def test_learning_pauses_and_conditions_with_no_model(page, floor):
    cuts = passes([0.05] * 5, change=lambda number, forces: forces * (1.45 if number == 3 else 1))
    tile, facts = page.locator(".tile"), page.locator("#facts")
    with floor.watching(None, silence=0.5) as url:
        floor.cut(*cuts[:2], event="new_tool", tool="T1")
        page.goto(url)
        expect(tile).to_contain_text(re.compile("LEARNING.*learning, cut 2 of 3"))
        expect(page.locator("#tool-figures")).to_contain_text("inspect: load has risen")
        floor.cut(*cuts[2:4])
        expect(tile).to_contain_text(re.compile(r"INSPECT.*Idle. The last cut was \d+ s ago"))
        press(page, "End of cut")
        saved(page, "No cut was under way")

        submit(page, "Conditions", Name="ap=3, vc", Value="200")
        expect(page.locator("dialog")).to_contain_text("its own name and value")
        fill(page, Name="ap [mm]", Value="1,5")
        press(page.locator("dialog"), "Save")
        expect(facts).to_contain_text("ap [mm] = 1.5")
        floor.cut(event="tool", tool="T2")
        expect(tile).to_contain_text("The tool's age is not known")
        submit(page, "Conditions", ap="4")
        expect(facts).to_contain_text("ap [mm] = 4")
        submit(page, "Tool in use", Tool="T1")
        expect(facts).to_contain_text(re.compile(r"T1.*ap \[mm\] = 1.5"))

        floor.sender("mill").samples(cuts[4][:6000], size=6000)
        expect(tile).to_contain_text(re.compile("UNKNOWN.*The signals have stopped.*last advice was . INSPECT"))
        assert is_plain(page)


def test_a_models_conditions_have_fields(page, floor, demo):
    study = pl.read_csv(demo / "study.csv").with_columns(file=f"{demo}/" + pl.col("file"))
    rank = pl.col("tool").rank("dense")
    study = study.filter(rank <= 4).with_columns(
        (2.0 + rank % 2).alias("ap [mm]"), material=pl.when(rank > 2).then(pl.lit("steel")).otherwise(pl.lit("iron"))
    )
    with floor.watching(cutwise.WearModel(n_jobs=1).fit(study)) as url:
        floor.cut(*passes([0.04]), event="new_tool")
        page.goto(url)
        expect(page.locator(".tile")).to_contain_text("The model needs the condition")
        submit(page, "Conditions", ap="3, vc=200", material="steel")
        expect(page.locator("dialog")).to_contain_text(re.compile(r"ap \[mm\].*its own name and value"))
        fill(page, ap="2,5")
        press(page.locator("dialog"), "Save")
        expect(page.locator("#facts")).to_contain_text("ap [mm] = 2.5")
        assert is_plain(page)


@pytest.mark.parametrize(
    ("judge", "shown"),
    [("log", "CHANGE.*tool missing"), ("life", r"CHANGE.*remaining life.*risk \d+%"), ("classifier", "state: severe")],
)
def test_the_page_stays_when_a_replay_ends(page, judge, shown, monkeypatch):
    model, study = None, wear_study(5)
    if judge == "log":
        log_of(6, gains={(5, "3"): 0, (6, "3"): 0}).drop("new_tool", strict=False).write_csv("next.csv")
    else:
        worn_tool("next", 100).write_csv("next.csv")
        end = pl.when(pl.col("cut") == pl.col("cut").max().over("tool")).then(pl.lit("worn"))
        study = study.drop("wear [mm]").with_columns(end=end) if judge == "life" else study
        model = cutwise.WearModel(n_jobs=1, **({"method": "paper"} if judge == "classifier" else {})).fit(study)
    monkeypatch.setattr("cutwise.monitor.sources.replay.Replay._wait", lambda *_: wait_for(lambda: is_open))
    is_open = False
    with watching(
        model, source="next.csv", speed=99, page=True, port=0, journal="j", new_tool=judge == "log"
    ) as watched:
        page.goto(watched.monitor.url)
        expect(page.locator(".tile")).to_be_visible()
        is_open = True
        expect(page.locator("#ended")).to_contain_text("The replay has ended")
        expect(page.locator(".tile")).to_contain_text(re.compile(shown))
        expect(page.locator("#magazine tbody tr")).to_have_count(3 if judge == "log" else 1)
        expect(page.locator("#tool-figures .js-plotly-plot")).to_have_count(1)
        submit(page, "Measured wear", Flank="0.3")
        saved(page, "0.3 mm is recorded")
        assert is_plain(page)
    assert (query("j", "SELECT max(measured_mm) FROM cuts"), watched.record.is_cut_short) == ([(0.3,)], False)
    if judge == "life":
        expect(page.locator("#ended")).to_contain_text("the monitor has stopped")
        expect(page.locator(".tile")).to_contain_text("CHANGE")
        expect(page.locator("#lost")).to_be_hidden()
