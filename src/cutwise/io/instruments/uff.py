"""Universal files: the time histories among their datasets of type 58."""

import re
from pathlib import Path

import numpy as np
import pyuff

from cutwise.errors import CutwiseError, warn
from cutwise.io import limits
from cutwise.io.paths import PathLike
from cutwise.io.source import Source, Track, read_slices
from cutwise.units import factor

_FUNCTION = 58
_GENERAL, _TIME_RESPONSE = 0, 1
_FREQUENCY = 18
_DELIMITER = re.compile(rb"    -1 *(?:[\r\n]|\Z)")  # before and after each dataset


def uff_source(path: PathLike) -> Source:
    limits.check_limit(Path(path).stat().st_size, limits.UNPACKED_BYTES, "bytes", path)
    is_torn, lacks_values = _ends_inside_a_dataset(path), False
    file = pyuff.UFF(str(Path(path)))
    tracks: list[Track] = []
    arrays: list[np.ndarray] = []
    for index in np.flatnonzero(np.asarray(file.get_set_types()) == _FUNCTION).tolist():
        found = file.read_sets(index)
        is_history = found["func_type"] in (_GENERAL, _TIME_RESPONSE) and found["abscissa_spec_data_type"] != _FREQUENCY
        if not is_history or np.iscomplexobj(found["data"]):
            continue
        values, unit = np.asarray(found["data"], float), found["ordinate_axis_units_lab"].strip()
        seconds = factor(found["abscissa_axis_units_lab"].strip(), "s") or 1.0  # the format's own unit of time
        lacks_values |= len(values) < found["num_pts"]
        rate, clock = None, None
        if not found["abscissa_spacing"]:
            clock = len(tracks)
            tracks.append(Track("time", "s", length=len(values), is_channel=False))
            arrays.append(np.asarray(found["x"], float) * seconds)
        elif found["abscissa_inc"] > 0:
            rate = 1 / (found["abscissa_inc"] * seconds)
        place = f"node {found['rsp_node']} direction {found['rsp_dir']}"
        tracks.append(
            Track(
                found["id1"].strip() or place, None if unit in ("", "NONE") else unit, rate, len(values), place, clock
            )
        )
        arrays.append(values)
    if is_torn and not tracks:
        raise CutwiseError(f"{path}: the file is cut short, and holds no whole time history. Save or copy it again.")
    if is_torn:
        warn(f"{path}: the file is cut short. Whatever came after '{tracks[-1].name}' is lost.")
    if not tracks:
        raise CutwiseError(f"{path}: it holds no time history (dataset 58). Export the signals, not their spectra.")
    return Source(
        tracks,
        lambda chosen: read_slices([arrays[k].__getitem__ for k in chosen], [len(arrays[k]) for k in chosen]),
        is_cut_short=lacks_values,
    )


def _ends_inside_a_dataset(path: PathLike) -> bool:
    """pyuff passes over such a dataset in silence."""
    return len(_DELIMITER.findall(Path(path).read_bytes())) % 2 == 1
