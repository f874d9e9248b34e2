"""The cutting-force demo, from the Inconel table to a report."""

from dataclasses import replace
from pathlib import Path

from cutwise.examples import inconel
from cutwise.examples.demo_files import Demo, check_results, write_inputs
from cutwise.io.table_formats import table_bytes
from cutwise.report.blocks import Section
from cutwise.report.response_pages import response_page
from cutwise.report.response_summary import prediction_table, response_document, response_summary
from cutwise.response.fitted import fit_response
from cutwise.response.surfaces import Recipe
from cutwise.response.trials import read_rows, trials_of
from cutwise.store.responses import response_bytes

_NEW_SETTINGS = """\
Dn [mm],s [mm],p [MPa],vc [m/min],f [mm/rev]
0.3,1.5,110,60,0.21
0.35,1.0,70,50,0.24
0.3,1.5,110,90,0.3
"""
_README = f"""\
{inconel.CREDIT}

inconel718.csv     the trials: nozzle diameter Dn and distance s, pressure p, speed vc, feed f, and three forces
new_settings.csv   settings that were not tried; the last is outside the trials

    cutwise response fit inconel718.csv --inputs Dn,s,p,vc,f --outputs Fc,Ff,Fp -o forces.cutwise --report forces.html
    cutwise response predict forces.cutwise new_settings.csv
"""


def run_forces_demo(folder: Path, *, seed: int, jobs: int | None) -> Demo:
    table, new = folder / inconel.TABLE.name, folder / "new_settings.csv"
    model_file, table_file, report = folder / "forces.cutwise", folder / "forces_predicted.csv", folder / "forces.html"
    check_results([model_file, table_file, report], beside=new)
    texts = {new: _NEW_SETTINGS.encode(), folder / "forces_README.txt": _README.encode()}
    write_inputs({table: inconel.TABLE.read_bytes(), **texts})

    trials, recipe = trials_of(read_rows(table), inputs=inconel.INPUTS, outputs=inconel.OUTPUTS), Recipe(seed=seed)
    fitted = fit_response(trials, recipe, jobs=jobs).validated(recipe, jobs=jobs)
    predictions, summary = fitted.predict_table(read_rows(new)), response_summary(fitted)
    untried = Section("Settings that were not tried", tables=[prediction_table(fitted, predictions)])
    summary = replace(summary, sections=[*summary.sections, untried, Section("The data", inconel.CREDIT)])
    files = {
        model_file: response_bytes(fitted),
        table_file: table_bytes(predictions, table_file),
        report: response_page(fitted, summary),
    }
    return Demo(summary, response_document(fitted), table, report, files)
