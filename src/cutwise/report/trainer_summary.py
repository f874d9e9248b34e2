"""The comparison of a network's trainers, in words, a table and plots."""

from typing import Any

import numpy as np

from cutwise.report.blocks import Figure, Section, Summary, Table
from cutwise.report.page import render_page
from cutwise.report.plots import axis, series_plot, with_ranges
from cutwise.response.trainers import TRAINERS, Errors, TrainerComparison

_NAMES = {
    "backprop": "back-propagation",
    "ga": "genetic algorithm",
    "pso": "particle swarm",
    "auto": "cutwise's default",
    "linear": "straight line",
    "mean": "training mean",
}
_SETTINGS = (
    "From the paper: one logistic hidden layer, data scaled to [-1, 1], and the swarm's 250 particles, 350 generations "
    "and pulls of 0.8 and 1.6. Ours, since it does not give them: 6 hidden units, the limits on weights and speeds, "
    "and the other two trainers' settings. None of these was chosen by looking at the test rows. The constants of "
    "cutwise's default were chosen on several tables, the whole Inconel table among them."
)


def trainer_summary(comparison: TrainerComparison) -> Summary:
    outputs = _by_output(comparison)
    rows: list[dict[str, Any]] = []
    for method, name in _NAMES.items():
        own = {output: errors[method] for output, errors in outputs.items()}
        rows.append({"test error [%]": name} | {output: _spread(errors) for output, errors in own.items()})
        if comparison.credit and method in TRAINERS:
            rows.append({"test error [%]": "  published"} | {output: each.published for output, each in own.items()})
    swarm, line, mean = (np.mean([own[key].median for own in outputs.values()]) for key in ("pso", "linear", "mean"))
    published = [own["pso"].published for own in outputs.values() if own["pso"].published]
    conclusion = (
        f"Over {comparison.seeds} seeds, the swarm's network is off by {swarm:.1f}% on the {comparison.test_rows} test "
        f"rows{f', against {np.mean(published):.1f}% published' if published else ''}. "
        f"A straight line is off by {line:.1f}%, and the training mean by {mean:.1f}%."
    )
    text = (
        f"Mean absolute percentage error after training on {comparison.training_rows} rows: the median over the seeds, "
        "with the best and worst seed. So few test rows let a lucky seed match almost any figure."
    )
    settings = Section("Settings", f"{_SETTINGS} {comparison.credit or ''}".strip())
    sections = [Section("Each trainer", text, [Table.of(rows)]), settings]
    return Summary(f"Networks for {comparison.table}", conclusion, bool(swarm < line), sections=sections)


def trainer_page(comparison: TrainerComparison) -> bytes:
    figures = [_plot(output, list(own.values())) for output, own in _by_output(comparison).items()]
    return render_page(trainer_summary(comparison), Section("Errors over the seeds", figures=figures))


def _by_output(comparison: TrainerComparison) -> dict[str, dict[str, Errors]]:
    outputs: dict[str, dict[str, Errors]] = {}
    for errors in comparison.errors:
        outputs.setdefault(errors.output, {})[errors.method] = errors
    return outputs


def _spread(errors: Errors) -> str:
    least, most = errors.range
    return f"{errors.median:.1f}" + (f" ({least:.1f} to {most:.1f})" if least < most else "")


def _plot(output: str, errors: list[Errors]) -> Figure:
    places = np.arange(len(errors), dtype=np.float64)
    series = {"median, best and worst seed": (places, np.array([own.median for own in errors]))}
    if errors[0].published:
        series["published"] = places + 0.15, np.array([own.published for own in errors], np.float64)
    x_axis = axis("", names=[_NAMES[own.method] for own in errors])
    figure = series_plot(
        series, x_axis, axis(f"test error of {output} [%]", rangemode="tozero"), mode="markers", size=9
    )
    return with_ranges(figure, *np.array([own.range for own in errors]).T)
