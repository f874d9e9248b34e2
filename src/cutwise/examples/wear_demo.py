"""The wear demo, from simulated recordings to a report."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from cutwise.examples.demo_files import Demo, check_results
from cutwise.examples.wear_study import write_wear_study
from cutwise.io.table_formats import table_bytes
from cutwise.io.tables import read_table
from cutwise.report.blocks import Section, Table, percent
from cutwise.report.wear_pages import fit_page
from cutwise.report.wear_summary import model_document, model_summary, prediction_table
from cutwise.store.models import model_bytes
from cutwise.wear.model import WearModel


def run_wear_demo(folder: Path, *, seed: int, jobs: int | None) -> Demo:
    model_file, table_file, report = folder / "wear.cutwise", folder / "predictions.csv", folder / "report.html"
    check_results([model_file, table_file, report], beside=folder / "next_tool.csv")
    inputs = write_wear_study(folder, seed=seed)

    model = WearModel(n_jobs=jobs, random_state=seed)
    measured = model.measure(inputs.study)
    predictions = model.fit_measured(measured).predict(inputs.next_tool)
    paper = WearModel(method="paper", n_jobs=jobs, random_state=seed).fit(inputs.study)
    sections = [_beside(model, paper), _next_tool(inputs.next_tool, predictions, paper)]

    summary = model_summary(model.fitted_)
    files = {
        model_file: model_bytes(model),
        table_file: table_bytes(predictions, table_file),
        report: fit_page(model, measured, *sections),
    }
    summary = replace(summary, sections=[*summary.sections, *sections])
    return Demo(summary, model_document(model.fitted_), inputs.study, report, files)


def _beside(model: WearModel, paper: WearModel) -> Section:
    rows = [
        {
            "tools held out": name,
            "right state": percent(figures.accuracy),
            "'continue' past the limit": f"{figures.worn_told_continue} of {figures.worn_cuts} cuts",
            "gives": gives,
        }
        for name, figures, gives in (
            ("this model", model.validation_, "wear, life left and their intervals"),
            ("the paper's SVM", paper.validation_, "a state"),
        )
    ]
    text = f"Always naming the commonest state is right for {percent(model.validation_.baseline_accuracy)} of cuts."
    return Section("Beside the paper's classifier", text, [Table.of(rows)])


def _next_tool(study: Path, predictions: pl.DataFrame, paper: WearModel) -> Section:
    shown = predictions.drop("tool", "state").with_columns(
        paper.predict(study)["action"].alias("the paper's"), read_table(study)["wear [mm]"].alias("simulated [mm]")
    )
    return Section("The next tool", "A seventh tool, which neither model has seen:", [prediction_table(shown)])
