"""A simulated turning job: a shop's list of tool changes, and the wear curves of a few tool-life tests."""

from pathlib import Path

import numpy as np
import polars as pl

from cutwise.examples.demos import DemoResult, check_results, write_inputs
from cutwise.io.output import table_bytes
from cutwise.report.render import render_page
from cutwise.report.wear import model_document, model_summary
from cutwise.report.wear_pages import fit_page
from cutwise.store.models import model_bytes
from cutwise.wear.model import WearModel

_EDGES, _USUAL_PARTS, _SHAPE, _BROKEN_SHARE = 40, 66, 4.0, 0.25
_SPEEDS, _FEEDS = (140, 180, 230, 300), (0.15, 0.22, 0.3)  # m/min, mm/rev
_LIMIT, _LONGEST_TEST = 0.3, 45  # mm, min


def taylor_life(speed: float, feed: float) -> float:
    """The true tool life in minutes, which the simulated tests scatter around."""
    return 15 * (speed / 200) ** -3.5 * (feed / 0.2) ** -1.2


def tool_changes(random: np.random.Generator) -> pl.DataFrame:
    """Most edges are changed by habit, after about 50 parts, and have life left."""
    lives, habits = np.ceil(_USUAL_PARTS * random.weibull(_SHAPE, _EDGES)), random.integers(40, 66, _EDGES)
    ends = np.where(lives > habits, "early", np.where(random.random(_EDGES) < _BROKEN_SHARE, "broken", "worn"))
    names = [f"simulated-{edge}" for edge in range(1, _EDGES + 1)]
    return pl.DataFrame({"tool": names, "parts": np.minimum(lives, habits).astype(int), "end": ends})


def wear_curves(random: np.random.Generator) -> pl.DataFrame:
    """One tool for each speed and feed. A test is stopped past the limit, or when its time is up."""
    tests = []
    for number, (speed, feed) in enumerate(((speed, feed) for speed in _SPEEDS for feed in _FEEDS), start=1):
        times = np.round(np.arange(1, 30) * min(taylor_life(speed, feed), _LONGEST_TEST) / 5, 1)
        shares = times / (taylor_life(speed, feed) * random.lognormal(0, 0.12))
        wear = _LIMIT * (0.15 + 0.6 * shares + 0.25 * shares**3) + random.normal(0, 0.005, len(times))
        count = min(int(np.argmax(wear > _LIMIT)) + 1, int(np.sum(times <= _LONGEST_TEST)))
        settings = {"tool": f"simulated-{number}", "vc [m/min]": speed, "f [mm/rev]": feed}
        tests.append(pl.DataFrame(settings | {"time [min]": times, "wear [mm]": wear.round(3)}).head(count))
    return pl.concat(tests)


def run_demo(folder: Path, *, seed: int, jobs: int | None) -> DemoResult:
    """`cutwise demo life`: find the change interval from the list."""
    edges, curves = folder / "tool_changes.csv", folder / "wear_curves.csv"
    model_file, report, random = folder / "life.cutwise", folder / "life.html", np.random.default_rng(seed)
    check_results([model_file, report], beside=edges)
    write_inputs({edges: table_bytes(tool_changes(random), edges), curves: table_bytes(wear_curves(random), curves)})
    model = WearModel(change_cost=12, failure_cost=90, n_jobs=jobs)
    fitted = model.fit(edges).fitted_
    files = {model_file: model_bytes(model), report: render_page(fit_page(model))}
    return DemoResult(model_summary(fitted), model_document(fitted), edges, report, files)
