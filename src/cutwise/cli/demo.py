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
    forces = "forces"
    bed = "bed"
    beam = "beam"


def demo(
    which: Annotated[Demo, Argument(metavar="[wear|forces|bed|beam]", help="The study to run.")] = Demo.wear,
    out: Annotated[Path, Option("-o", "--out", metavar="DIR", help="Where to leave the files.")] = Path("cutwise-demo"),
    seed: o.Seed = 0,
    jobs: o.Jobs = -1,
    as_json: o.Json = False,
) -> None:
    """Run a built-in study from its files to a report.

    wear: simulated milling. forces: published turning trials. bed: a lighter grinder bed, by finite elements.
    beam: a cantilever, by CalculiX, which must be installed.
    """
    if which is Demo.wear:
        from cutwise.examples.wear_demo import run_wear_demo as run
    elif which is Demo.forces:
        from cutwise.examples.forces_demo import run_forces_demo as run
    elif which is Demo.bed:
        from cutwise.examples.bed.demo import run_bed_demo as run
    else:
        from cutwise.examples.beam_demo import run_beam_demo as run

    result = run(out, seed=seed, jobs=jobs)
    write(result.files)
    next_step = f"Open {result.report} in a browser. Copy {result.template} as a template for your own study."
    summary = replace(result.summary, sections=[*result.summary.sections, Section("Next", next_step)])
    show(summary, result.document, as_json=as_json)
