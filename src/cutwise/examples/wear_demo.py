"""The wear demo, from simulated recordings to a report."""

from dataclasses import dataclass, replace
from pathlib import Path

from cutwise.errors import CutwiseError
from cutwise.examples.wear_study import write_wear_study
from cutwise.io.output import table_bytes
from cutwise.io.tables import read_table
from cutwise.report.blocks import Section, Summary, Table
from cutwise.report.wear_pages import fit_page
from cutwise.report.wear_summary import model_summary
from cutwise.store.models import model_bytes
from cutwise.wear.model import WearModel


@dataclass(frozen=True)
class WearDemo:
    model: WearModel
    summary: Summary
    report: Path
    files: dict[Path, bytes]  # the results, still to be written


def run_wear_demo(folder: Path, *, seed: int, jobs: int | None) -> WearDemo:
    model_file, table_file, report = (
        folder / "wear.cutwise",
        folder / "predictions.csv",
        folder / "report.html",
    )
    # Beside an earlier demo's study these are its results. Elsewhere they are the user's.
    for path in () if (folder / "next_tool.csv").exists() else (model_file, table_file, report):
        if path.exists():
            raise CutwiseError(f"{path}: a file is already there, and would be lost. Choose another --out.")
    inputs = write_wear_study(folder, seed=seed)

    model = WearModel(n_jobs=jobs, random_state=seed)
    measured = model.measure(inputs.study)
    predictions = model.fit_measured(measured).predict(inputs.next_tool)
    shown = predictions.with_columns(read_table(inputs.next_tool)["wear [mm]"].alias("simulated wear [mm]"))
    next_tool = Section(
        "The next tool",
        "A seventh tool, which the model has never seen:",
        [Table(shown.columns, shown.rows())],
    )

    summary = model_summary(model.fitted_)
    files = {
        model_file: model_bytes(model),
        table_file: table_bytes(predictions, table_file),
        report: fit_page(model, measured, next_tool),
    }
    return WearDemo(model, replace(summary, sections=[*summary.sections, next_tool]), report, files)
