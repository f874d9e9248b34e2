"""Cica and Kramar's cutting forces in turning Inconel 718, their published prediction errors, and the forces demo."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from cutwise.examples.demos import DemoResult, check_results, write_inputs
from cutwise.io.output import table_bytes
from cutwise.papers.pso_network import PublishedErrors, TrainTestSplit, split_trials
from cutwise.report.blocks import Section
from cutwise.report.render import render_page
from cutwise.report.response import prediction_table, response_document, response_summary
from cutwise.report.response_page import response_page
from cutwise.response.fitted import fit_response
from cutwise.response.methods import FitOptions
from cutwise.response.trials import parse_trials, read_rows
from cutwise.store.response_schema import response_bytes

TABLE = Path(__file__).with_name("inconel718.csv")
INPUTS, OUTPUTS = ("Dn", "s", "p", "vc", "f"), ("Fc", "Ff", "Fp")
_CREDIT = "Cica and Kramar measured and published these 27 trials of turning Inconel 718 with high-pressure coolant."
_TEST_ERRORS = {"backprop": (5.1, 5.8, 6.1), "ga": (3.8, 5.3, 4.2), "pso": (3.8, 3.7, 3.8)}  # %, for each output
_NEW_SETTINGS = """\
Dn [mm],s [mm],p [MPa],vc [m/min],f [mm/rev]
0.3,1.5,110,60,0.21
0.35,1.0,70,50,0.24
0.3,1.5,110,90,0.3
"""
_README = f"""\
{_CREDIT}

inconel718.csv     the trials: nozzle diameter Dn and distance s, pressure p, cutting speed vc, feed f, and three forces
new_settings.csv   three settings that were not tried. The last one is outside the range of the trials.

    cutwise response fit inconel718.csv --inputs Dn,s,p,vc,f --outputs Fc,Ff,Fp -o forces.cutwise --report forces.html
    cutwise response predict forces.cutwise new_settings.csv
"""


def published_for(split: TrainTestSplit) -> PublishedErrors | None:
    """The published errors, if `split` is the published trials with the published split. Otherwise None."""
    published = split_trials(read_rows(TABLE), inputs=INPUTS, outputs=OUTPUTS)
    return PublishedErrors(_CREDIT, _TEST_ERRORS) if all(map(np.array_equal, published.arrays, split.arrays)) else None


def run_demo(folder: Path, *, seed: int, jobs: int | None) -> DemoResult:
    """`cutwise demo forces`: fit a response model to the trials, and predict new settings."""
    table, new = folder / TABLE.name, folder / "new_settings.csv"
    model_file, table_file, report = folder / "forces.cutwise", folder / "forces_predicted.csv", folder / "forces.html"
    check_results([model_file, table_file, report], beside=new)
    readme = folder / "forces_README.txt"
    write_inputs({table: TABLE.read_bytes(), new: _NEW_SETTINGS.encode(), readme: _README.encode()})

    trials, options = parse_trials(read_rows(table), inputs=INPUTS, outputs=OUTPUTS), FitOptions(seed=seed)
    fitted = fit_response(trials, options, jobs=jobs).validated(options, jobs=jobs)
    predictions, summary = fitted.predict_table(read_rows(new)), response_summary(fitted)
    untried = Section("Predictions for settings that were not tried", tables=[prediction_table(fitted, predictions)])
    summary = replace(summary, sections=[*summary.sections, untried, Section("The data", _CREDIT)])
    files = {
        model_file: response_bytes(fitted),
        table_file: table_bytes(predictions, table_file),
        report: render_page(response_page(fitted, summary)),
    }
    return DemoResult(summary, response_document(fitted), table, report, files)
