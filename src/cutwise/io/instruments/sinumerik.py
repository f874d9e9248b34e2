"""Captures of a SINUMERIK Edge (Analyze MyWorkpiece /Capture): fast signals in JSON, with an event for each block."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from cutwise.errors import CutwiseError
from cutwise.io import limits
from cutwise.io.log_columns import LogRoles
from cutwise.io.paths import PathLike
from cutwise.io.recording_file import NO_SAMPLES, STEPS, Block, RecordingFile, Role, Track
from cutwise.units import join_header

_UNITS = {"LOAD": "%", "CURRENT": "A", "POWER": "W", "TORQUE": "Nm"}


@dataclass(frozen=True)
class Capture:
    tracks: list[Track]  # the first is the counter of the control's cycles
    samples: np.ndarray  # (tracks, cycles)
    times: np.ndarray  # s since 1970
    blocks: list[dict[str, Any]]

    def context(self) -> dict[str, pl.Series]:
        """The tool, the block and the kind of move in each cycle. A block without a number is named by its place."""
        if not self.blocks:
            return {}
        latest = (np.searchsorted([own["HFProbeCounter"] for own in self.blocks], self.samples[0], "right") - 1).clip(0)
        numbers = [re.match(r"N\d+", str(own.get("GCode"))) for own in self.blocks]
        cells: dict[str, list[Any]] = {
            "tool": [str(own.get("ActiveTool")) for own in self.blocks],
            "block": [
                found[0] if found else str(own.get("SeekOffset"))
                for found, own in zip(numbers, self.blocks, strict=True)
            ],
            "rapid": [own.get("IpoGC") == "G0" for own in self.blocks],
        }
        return {name: pl.Series(values).gather(latest) for name, values in cells.items()}

    def roles(self) -> LogRoles:
        """The load is the spindle's. If that stands still, as in planing, all the axes' loads count."""
        loads = [k for k, track in enumerate(self.tracks) if track.name.startswith("LOAD_")]
        names = [track.name for track in self.tracks]

        def turns(axis: str) -> bool:
            name = f"CMD_SPEED_{axis}"
            return name not in names or np.abs(self.samples[names.index(name)]).max() > 1000

        spindles = [k for k in loads if re.match(r"LOAD_(SP|S\d|MSP)", names[k]) and turns(names[k][5:])]
        context = {"tool": "tool", "operation": "block", "rapid": "rapid"} if self.blocks else {}
        return LogRoles(context, [join_header(names[k], "%") for k in spindles or loads])


def read_capture(path: PathLike) -> Capture:
    limits.check_limit(Path(path).stat().st_size, limits.JSON_BYTES, "bytes of JSON", path, "Capture shorter files.")
    document = json.loads(Path(path).read_bytes())
    header, payload = document["Header"], document["Payload"]
    step, signals = float(header["CycleTimeMs"]) / 1000, header["SignalListHFData"]
    samples = np.array([row for part in payload for row in part.get("HFData", ())], float).reshape(-1, len(signals)).T
    if not samples.size:
        raise CutwiseError(f"{path}: {NO_SAMPLES}")
    tracks = [Track("CYCLE", STEPS, is_channel=False, role=Role.COUNTER)]
    for signal in signals[1:]:
        kind = signal["Name"].partition("|")[0]
        tracks.append(Track(f"{kind}_{signal['Axis']}", _UNITS.get(kind), 1 / step, clock=0))
    first = header.get("Initial") or {"Time": "1970-01-01T00:00Z", "HFProbeCounter": samples[0, 0]}
    times = datetime.fromisoformat(first["Time"]).timestamp() + step * (samples[0] - first["HFProbeCounter"])
    blocks = [part["HFBlockEvent"] for part in payload if "HFBlockEvent" in part]
    return Capture(tracks, samples, times, sorted(blocks, key=lambda own: own["HFProbeCounter"]))


def open_sinumerik(path: PathLike, _stack: ExitStack) -> RecordingFile:
    capture = read_capture(path)

    def read(chosen: Sequence[int]) -> Iterator[Block]:
        yield [capture.samples[k] for k in chosen]

    return RecordingFile(capture.tracks, read)
