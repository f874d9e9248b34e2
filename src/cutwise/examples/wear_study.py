"""The simulated wear study, as the files that a user would bring."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from cutwise.examples import milling
from cutwise.examples.demo_files import write_inputs
from cutwise.runtime import progress
from cutwise.wear.study import SIMULATED

_TOOLS = 6
_MINUTES_PER_CUT = 2.0
_RECORDED_SECONDS = 3.0
_WORN_OUT = 0.42  # mm
_MICROSCOPE_ERROR = 0.006  # mm

_README = """\
SIMULATED DATA. These files come from cutwise's milling simulator, not from a machine.

study.csv       six tools, a row for each cut: copy it as a template for your own study
next_tool.csv   a seventh tool, which the model has not seen
recordings/     three seconds of force from each cut, with air before and after, offset and drift

    cutwise wear fit study.csv -o wear.cutwise --report report.html
    cutwise wear predict wear.cutwise next_tool.csv
    cutwise wear monitor wear.cutwise --source next_tool.csv

Models and reports are labelled simulated as long as every tool's name starts with "simulated".
"""


@dataclass(frozen=True)
class StudyFiles:
    study: Path
    next_tool: Path


def write_wear_study(folder: Path, *, seed: int) -> StudyFiles:
    """Write the study into `folder`."""
    files = StudyFiles(folder / "study.csv", folder / "next_tool.csv")
    contents, tables = {folder / "README.txt": _README.encode()}, []
    advance = progress.stage("Simulating tools", _TOOLS + 1)
    for number, random in enumerate(np.random.default_rng(seed).spawn(_TOOLS + 1), start=1):
        table, recordings = _wear_out(f"{SIMULATED}-{number}", random)
        tables.append(table)
        contents |= {folder / name: data for name, data in zip(table["file"], recordings, strict=True)}
        advance()
    contents[files.study] = pl.concat(tables[:-1]).write_csv().encode()
    contents[files.next_tool] = tables[-1].write_csv().encode()

    write_inputs(contents)
    return files


def _wear_out(name: str, random: np.random.Generator) -> tuple[pl.DataFrame, list[bytes]]:
    tool, rows, wear = milling.make_tool(random), [], 0.0
    recordings: list[bytes] = []
    while wear < _WORN_OUT:
        cut = len(recordings) + 1
        wear = tool.flank_wear(cut * _MINUTES_PER_CUT)
        forces = milling.with_air(milling.record_cut(tool, wear, _RECORDED_SECONDS, random), random)
        times = np.arange(len(forces)) / milling.RATE
        columns = {
            "time [s]": times,
            **dict(zip(("Fx [N]", "Fy [N]", "Fz [N]"), forces.T.round(1), strict=True)),
        }
        recordings.append(pl.DataFrame(columns).write_csv().encode())
        measured = round(max(0.0, wear + random.normal(0, _MICROSCOPE_ERROR)), 3)
        rows.append((name, cut, cut * _MINUTES_PER_CUT, f"recordings/{name}_{cut:02}.csv", measured))
    return pl.DataFrame(rows, schema=["tool", "cut", "time [min]", "file", "wear [mm]"], orient="row"), recordings
