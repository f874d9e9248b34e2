"""The check of surrogates against the solver, in words, tables and plots."""

import numpy as np

from cutwise.report.blocks import Figure, Section, Summary, Table
from cutwise.report.page import render_page
from cutwise.report.plots import axis, bar_plot
from cutwise.report.response_summary import rounded
from cutwise.response.surrogates import Checked, SurrogateComparison

_NAMES = {"paper": "fish-swarm SVR", "auto": "cutwise's default", "constant": "constant (the mean)"}
_SETTINGS = (
    "From the paper: 5 fish, 50 generations, and C and gamma up to 10. Ours, since it does not give them: data scaled "
    "to [0, 1], and epsilon searched with them by cross-validation. Its bed's shape and runs are not available, so "
    "its error is set beside these, not reproduced."
)


def surrogate_summary(comparison: SurrogateComparison) -> Summary:
    first, is_bed = next(iter(comparison.solved)), comparison.solver_seconds is not None
    paper, default, constant = _of(comparison, first)
    conclusion = (
        f"Over {len(comparison.designs)} designs that they did not see, the worst error in {first} is "
        f"{rounded(paper.worst_percent)}% for the fish-swarm SVR, {rounded(default.worst_percent)}% for the default "
        f"model and {rounded(constant.worst_percent)}% for a constant. The paper reports "
        f"{comparison.published_worst_percent}% on its own bed."
    )
    if is_bed:
        conclusion += (
            f" A finite-element run takes {rounded(comparison.solver_seconds, 2)} s, "
            f"and the SVR {rounded(1e3 * paper.predict_seconds, 2)} ms."
        )
    rows = [
        {"worst error [%]": _NAMES[own.method]}
        | {each.output: rounded(each.worst_percent) for each in comparison.errors if each.method == own.method}
        | {"a fit [ms]": rounded(1e3 * own.fit_seconds, 2), "a design [ms]": rounded(1e3 * own.predict_seconds, 2)}
        for own in (paper, default, constant)
    ]
    checks = [
        design
        | {first: comparison.solved[first][k]}
        | {_NAMES[own.method]: own.predicted[k] for own in (paper, default)}
        for k, design in enumerate(comparison.designs)
    ]
    sections = [
        Section("Each surrogate", f"After training on {comparison.training_rows} runs:", [Table.of(rows)]),
        Section("The checks", "The solver's result for each check, and the predictions:", [Table.of(checks[:50])]),
        Section("Settings", _SETTINGS),
    ]
    return Summary(
        f"Surrogates of {comparison.table}", conclusion, paper.worst_percent < constant.worst_percent, is_bed, sections
    )


def surrogate_page(comparison: SurrogateComparison) -> bytes:
    figures = [error_plot(comparison, output) for output in comparison.solved]
    return render_page(surrogate_summary(comparison), Section("The error at each check", figures=figures))


def error_plot(comparison: SurrogateComparison, output: str) -> Figure:
    solved = np.array(comparison.solved[output])
    bars = {_NAMES[own.method]: (100 * np.abs(own.predicted / solved - 1)).tolist() for own in _of(comparison, output)}
    y_axis = axis(f"error in {output}, %", type="log", dtick=1, exponentformat="none")
    return bar_plot([f"check {k + 1}" for k in range(len(solved))], bars, y_axis)


def _of(comparison: SurrogateComparison, output: str) -> list[Checked]:
    return [own for own in comparison.errors if own.output == output]
