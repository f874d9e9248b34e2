"""A simulator of down milling Ti-6Al-4V, the wear study that it generates, and the wear demo.

The simulator uses the linear edge-force model (Altintas, Manufacturing Automation, 2012). Each axial slice of each
helical tooth carries a force `K_c h + K_e` per mm of edge in three directions, where h is the chip thickness. Flank
wear raises the edge coefficient K_e. The cutting conditions are those of the wear paper in docs/methods.md. The
coefficients are not measured, but have the usual size for titanium.
"""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from cutwise.examples.demos import DemoResult, check_results, write_inputs
from cutwise.io.output import table_bytes
from cutwise.io.tables import read_table
from cutwise.learn.svm.tuning import rehearse
from cutwise.report.blocks import Section, Table, percent
from cutwise.report.render import render_page
from cutwise.report.wear import model_document, model_summary
from cutwise.report.wear_pages import fit_page
from cutwise.report.wear_predictions import wear_table
from cutwise.runtime import progress
from cutwise.runtime.parallel import count_jobs
from cutwise.store.models import model_bytes
from cutwise.wear.model import WearModel
from cutwise.wear.study import SIMULATED

RATE = 2000.0  # Hz
_SPINDLE_SPEED = 600.0  # r/min
_TEETH, _SLICES = 4, 8
_DIAMETER, _WIDTH, _DEPTH = 50.0, 8.0, 10.0  # mm
FEED_PER_TOOTH = 0.1 / _TEETH  # mm
_TOOTH_ANGLES, _HELIX = 2 * np.pi * np.arange(_TEETH) / _TEETH, np.radians(30)

_CUTTING = np.array([1750.0, 420.0, 600.0])  # K_c in N/mm2: tangential, radial, axial
_EDGE = np.array([24.0, 40.0, 4.0])  # K_e of a sharp tool, in N/mm
_EDGE_GROWTH = np.array([55.0, 110.0, 10.0])  # N/mm for each mm of flank wear
_RESONANCE, _DAMPING = 720.0, 0.08  # the dynamometer's natural frequency in Hz, and its damping ratio
_NOISE, _OFFSET, _DRIFT = 6.0, 40.0, 2.0  # standard deviations in N, N and N/s
_AIR_SECONDS, _RAMP_SECONDS, _RECORDED_SECONDS = 0.75, 0.25, 3.0

_TRAINING_TOOLS, _MINUTES_PER_CUT = 6, 2.0
_FINAL_WEAR, _MICROSCOPE_ERROR = 0.42, 0.006  # mm
_README = """\
SIMULATED DATA. These files come from cutwise's milling simulator, not from a machine.

study.csv       six tools, with one row for each cut. Copy it as a template for your own study.
next_tool.csv   a seventh tool, which is not used to fit the model
recordings/     three seconds of cutting force from each cut, with air cutting before and after, and offset and drift

    cutwise wear fit study.csv -o wear.cutwise --report report.html
    cutwise wear predict wear.cutwise next_tool.csv
    cutwise wear monitor wear.cutwise --source next_tool.csv

Models and reports are labelled as simulated if every tool's name starts with "simulated".
"""


@dataclass(frozen=True)
class SimulatedTool:
    """One tool's force coefficients, run-out and life, which vary among tools of the same type."""

    cutting: np.ndarray
    edge: np.ndarray
    edge_growth: np.ndarray
    run_out: np.ndarray  # mm, for each tooth
    wear_share: np.ndarray  # each tooth's wear, as a fraction of the worst tooth's
    life: float  # minutes of cutting until the flank wear is 0.3 mm

    def flank_wear(self, minutes: float) -> float:
        """The worst tooth's flank wear in mm: rapid initial wear, then steady wear, then accelerated wear."""
        age = minutes / self.life
        return float(0.04 * (1 - np.exp(-age / 0.12)) + 0.16 * age + 0.10 * age**5)


def make_tool(rng: np.random.Generator) -> SimulatedTool:
    wear_share = rng.uniform(0.7, 1.0, _TEETH)
    return SimulatedTool(
        cutting=_CUTTING * rng.lognormal(0, 0.05, 3),
        edge=_EDGE * rng.lognormal(0, 0.06, 3),
        edge_growth=_EDGE_GROWTH * rng.lognormal(0, 0.12),
        run_out=rng.uniform(0.001, 0.005) * np.cos(_TOOTH_ANGLES + rng.uniform(0, 2 * np.pi)),
        wear_share=wear_share / wear_share.max(),
        life=30 * rng.lognormal(0, 0.18),
    )


def rigid_forces(tool: SimulatedTool, flank_wear: float, angle: np.ndarray) -> np.ndarray:
    """Forces in N in the feed, normal and axial directions, shape (samples, 3), at each spindle angle in radians."""
    lag = (np.arange(_SLICES) + 0.5) / _SLICES * _DEPTH * np.tan(_HELIX) / (_DIAMETER / 2)
    immersion = np.exp(1j * angle)[:, None, None] * np.exp(1j * (_TOOTH_ANGLES[:, None] - lag))
    sine, cosine = immersion.imag, immersion.real  # (samples, teeth, slices)
    chip = FEED_PER_TOOTH * sine + (tool.run_out - np.roll(tool.run_out, 1))[:, None]
    is_engaged = (sine > 0) & (cosine < 2 * _WIDTH / _DIAMETER - 1)
    length = (is_engaged & (chip > 0)) * (_DEPTH / _SLICES)
    edge = tool.edge[:, None] + tool.edge_growth[:, None] * flank_wear * tool.wear_share
    tangential, radial, axial = (length * (tool.cutting[k] * chip + edge[k, :, None]) for k in range(3))
    forces = (-tangential * cosine - radial * sine, tangential * sine - radial * cosine, axial)
    return np.column_stack([force.sum(axis=(1, 2)) for force in forces])


def record_cut(tool: SimulatedTool, flank_wear: float, seconds: float, rng: np.random.Generator) -> np.ndarray:
    """Forces in N, shape (samples, 3), as a dynamometer records steady cutting: with resonance and noise."""
    times = np.arange(round(seconds * RATE)) / RATE
    speed = _SPINDLE_SPEED * (1 + rng.normal(0, 0.001))
    forces = rigid_forces(tool, flank_wear, 2 * np.pi * (speed / 60 * times + rng.random()))
    knots = np.arange(0, seconds + 0.25, 0.25)
    hardness = rng.normal(1, 0.02) + np.interp(times, knots, rng.normal(0, 0.02, len(knots)))
    forces *= hardness[:, None] * rng.normal(1, 0.03 + 0.08 * flank_wear, forces.shape)

    ratio = np.fft.rfftfreq(len(times), 1 / RATE)[:, None] / _RESONANCE
    ringing = np.fft.irfft(np.fft.rfft(forces, axis=0) / (1 - ratio**2 + 2j * _DAMPING * ratio), len(times), axis=0)
    return ringing + rng.normal(0, _NOISE, forces.shape)


def with_air(forces: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add air cutting, entry and exit around steady cutting, and a charge amplifier's offset and drift."""
    times = np.arange(len(forces)) / RATE
    engaged = np.clip(np.minimum(times, times[-1] - times) / _RAMP_SECONDS, 0, 1)[:, None]
    air = np.zeros((round(_AIR_SECONDS * RATE), forces.shape[1]))
    share = np.concatenate([air[:, :1], engaged, air[:, :1]])
    signal = share * np.concatenate([air, forces, air])
    signal += np.sqrt(1 - share**2) * rng.normal(0, _NOISE, signal.shape)
    offset, drift = rng.normal(0, _OFFSET, forces.shape[1]), rng.normal(0, _DRIFT, forces.shape[1])
    return signal + offset + drift * np.arange(len(signal))[:, None] / RATE


@dataclass(frozen=True)
class StudyFiles:
    study: Path
    next_tool: Path


def write_wear_study(folder: Path, *, seed: int) -> StudyFiles:
    """Simulate seven tools until they are worn out, and write the tables and recordings that a user would have."""
    files = StudyFiles(folder / "study.csv", folder / "next_tool.csv")
    contents, tables = {folder / "README.txt": _README.encode()}, []
    advance = progress.stage("Simulating tools", _TRAINING_TOOLS + 1)
    for number, rng in enumerate(np.random.default_rng(seed).spawn(_TRAINING_TOOLS + 1), start=1):
        name, tool, rows, cut, wear = f"{SIMULATED}-{number}", make_tool(rng), [], 0, 0.0
        while wear < _FINAL_WEAR:
            cut += 1
            wear, file = tool.flank_wear(cut * _MINUTES_PER_CUT), f"recordings/{name}_{cut:02}.csv"
            forces = with_air(record_cut(tool, wear, _RECORDED_SECONDS, rng), rng)
            samples = [np.arange(len(forces)) / RATE, *forces.T.round(1)]
            recording = pl.DataFrame(samples, ["time [s]", "Fx [N]", "Fy [N]", "Fz [N]"], orient="col")
            contents[folder / file] = recording.write_csv().encode()
            measured = round(max(0.0, wear + rng.normal(0, _MICROSCOPE_ERROR)), 3)
            rows.append((name, cut, cut * _MINUTES_PER_CUT, file, measured))
        tables.append(pl.DataFrame(rows, ["tool", "cut", "time [min]", "file", "wear [mm]"], orient="row"))
        advance()
    contents[files.study] = pl.concat(tables[:-1]).write_csv().encode()
    contents[files.next_tool] = tables[-1].write_csv().encode()
    write_inputs(contents)
    return files


def run_demo(folder: Path, *, seed: int, jobs: int | None) -> DemoResult:
    """`cutwise demo wear`: fit the default model and the paper's classifier to six tools, and predict a seventh."""
    from cutwise.runtime.jit import compiling_meanwhile

    model_file, table_file, report = folder / "wear.cutwise", folder / "predictions.csv", folder / "report.html"
    check_results([model_file, table_file, report], beside=folder / "next_tool.csv")
    inputs = write_wear_study(folder, seed=seed)

    model = WearModel(n_jobs=jobs, random_state=seed)
    with compiling_meanwhile(rehearse) if count_jobs(jobs) > 1 else nullcontext():
        predictions = model.fit(inputs.study).predict(inputs.next_tool)
    paper = WearModel(method="paper", n_jobs=jobs, random_state=seed).fit(inputs.study)
    next_tool = predictions.drop("tool", "state").with_columns(
        paper.predict(inputs.next_tool)["action"].alias("SVM action"),
        read_table(inputs.next_tool)["wear [mm]"].alias("measured [mm]"),
    )
    caption = "Predictions for a seventh tool, which was not used to fit either model, beside its simulated wear:"
    sections = [_comparison(model, paper), Section("The next tool", caption, [wear_table(next_tool)])]

    summary = model_summary(model.fitted_)
    files = {
        model_file: model_bytes(model),
        table_file: table_bytes(predictions, table_file),
        report: render_page(fit_page(model, *sections)),
    }
    summary = replace(summary, sections=[*summary.sections, *sections])
    return DemoResult(summary, model_document(model.fitted_), inputs.study, report, files)


def _comparison(model: WearModel, paper: WearModel) -> Section:
    rows = [
        [name, percent(scores.accuracy), f"{scores.worn_told_continue} of {scores.worn_cuts} cuts", predicts]
        for name, scores, predicts in (
            ("this model", model.validation_, "wear and remaining useful life, with intervals"),
            ("the paper's SVM", paper.validation_, "the wear state"),
        )
    ]
    table = Table(["model", "state accuracy", "'continue' although worn", "predicts"], rows)
    baseline = percent(model.validation_.baseline_accuracy)
    text = f"Cross-validated on held-out tools. Always predicting the most common wear state has {baseline} accuracy."
    return Section("Comparison with the paper's classifier", text, [table])
