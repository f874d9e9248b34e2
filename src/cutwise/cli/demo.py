"""`cutwise demo`."""

from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cutwise.cli import options as o
from cutwise.cli.terminal import show, write
from cutwise.report.blocks import Section


class Demo(StrEnum):
    wear = "wear"


def demo(
    which: Annotated[Demo, Argument(metavar="[wear]", help="The study to run.")] = Demo.wear,
    out: Annotated[Path, Option("-o", "--out", metavar="DIR", help="Where to leave the files.")] = Path("cutwise-demo"),
    seed: o.Seed = 0,
    jobs: o.Jobs = -1,
    as_json: o.Json = False,
) -> None:
    """Simulate a wear study, then fit, predict and report."""
    from cutwise.examples.wear_demo import run_wear_demo
    from cutwise.report.wear_summary import model_document

    result = run_wear_demo(out, seed=seed, jobs=jobs)
    write(result.files)
    next_step = f"Open {result.report} in a browser. Copy {out / 'study.csv'} as a template for your own study."
    summary = replace(result.summary, sections=[*result.summary.sections, Section("Next", next_step)])
    show(summary, model_document(result.model.fitted_), as_json=as_json)
