"""What was measured in a cut's recording, as a study's columns: all that a wear model needs of samples now gone."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from cutwise.errors import CutwiseError
from cutwise.io.columns import as_text
from cutwise.io.rates import same_rate
from cutwise.signals.windows import Windowing
from cutwise.units import join_header, split_header
from cutwise.wear.evidence import Evidence
from cutwise.wear.states import GAP, NOT_ZEROED
from cutwise.wear.study import Study

WEAR_FEATURES = ("mean", "rms", "variance", "peak_to_peak", "skewness", "kurtosis", "mean_frequency")
CUTTING, ZEROED = "cutting [s]", "zeroed"
_RATE, _WINDOW, _HOP, _WHOLE = "sampling [Hz]", "window [s]", "hop [s]", "whole"
_HOW = (_RATE, _WINDOW, _HOP, _WHOLE, ZEROED, CUTTING)
_MEASURES = (*WEAR_FEATURES, "pinned")
_WITH_UNIT, _LEVELS = ("mean", "rms", "peak_to_peak"), [0, 1]

Units = Mapping[str, str | None]  # by channel


@dataclass(frozen=True)
class Measuring:
    rate: float
    windowing: Windowing
    is_zeroed: bool

    def cells(self) -> dict[str, float]:
        window, hop, whole = self.windowing.window, self.windowing.hop, self.windowing.whole
        return {_RATE: self.rate, _WINDOW: window, _HOP: hop or window, _WHOLE: int(whole), ZEROED: int(self.is_zeroed)}


def has_cut_columns(study: Study) -> bool:
    return study.files is None and set(_HOW) <= set(study.headers)


def cut_columns(headers: Collection[str]) -> list[str]:
    return [*_HOW, *_headers(_units(headers))]


def cells_of(evidence: Evidence, units: Units, how: Measuring) -> dict[str, Any]:
    """None where a feature is missing."""
    features = evidence.typical.reshape(len(units), -1)
    values = np.column_stack([features, evidence.pinned[:: len(WEAR_FEATURES)]]).ravel().tolist()
    measures = {
        header: value if abs(value) < np.inf else None for header, value in zip(_headers(units), values, strict=True)
    }
    return how.cells() | {CUTTING: evidence.seconds} | measures


def columns_described(study: Study) -> tuple[Units, Measuring]:
    """The first cut's channels and windows, which all others must have. Most cuts say whether they are zeroed."""
    rate, window, hop, whole, zeroed = (study.numbers(header) for header in _HOW[:-1])
    units = _units(study.headers)
    if not units or not rate[0] > 0:
        raise CutwiseError(f"{study.source}: it has lost columns or cells since it was exported. Export it again.")
    windowing = Windowing(float(window[0]), None if hop[0] == window[0] else float(hop[0]), bool(whole[0]))
    return units, Measuring(float(rate[0]), windowing, bool(np.nanmean(zeroed) > 0.5))


def evidence_from_columns(study: Study, units: Units, how: Measuring) -> list[Evidence]:
    headers, wanted = _headers(units), how.cells()
    if lacking := [header for header in headers if header not in study.headers]:
        raise CutwiseError(f"{study.source}: there is no column '{lacking[0]}'. The model needs it: add it.")
    for header in (_RATE, _WINDOW, _HOP, _WHOLE):
        for cut, value in enumerate(study.numbers(header).tolist()):
            if not same_rate(value, wanted[header]):
                raise CutwiseError(
                    f"{study.place(cut, header)}: it is {value:g}, and a model takes only one value, here "
                    f"{wanted[header]:g}. Keep the cuts that match, with --where."
                )
    values = np.column_stack([study.numbers(header) for header in headers]).reshape(-1, len(units), len(_MEASURES))
    notes = as_text(study.others["warning"]).to_list() if "warning" in study.others.columns else [None] * len(values)
    has_gap = [GAP in (note or "").split() for note in notes]
    return list(map(_evidence, values, study.numbers(ZEROED) == how.is_zeroed, study.numbers(CUTTING), has_gap))


def evidence_from_cells(cells: Mapping[str, Any], units: Units, how: Measuring) -> Evidence:
    """A cut that was measured in another way has no features, and still its time."""
    is_alike = all(same_rate(cells.get(key, -1), value) for key, value in how.cells().items() if key != ZEROED)
    values = np.array([cells.get(header) if is_alike else None for header in _headers(units)], np.float64)
    return _evidence(
        values.reshape(len(units), -1), cells.get(ZEROED) == how.is_zeroed, cells.get(CUTTING, np.nan), False
    )


def _evidence(values: np.ndarray, is_zero_alike: bool, seconds: float, has_gap: bool) -> Evidence:
    features = values[:, :-1].copy()
    if not is_zero_alike:
        features[:, _LEVELS] = np.nan
    pinned = np.repeat(np.nan_to_num(values[:, -1]), len(WEAR_FEATURES))
    warnings = (NOT_ZEROED,) * (not is_zero_alike) + (GAP,) * has_gap
    return Evidence(features.reshape(1, -1), pinned, warnings, seconds=float(seconds))


def _headers(units: Units) -> list[str]:
    return [
        join_header(f"{channel}.{name}", unit if name in _WITH_UNIT else None)
        for channel, unit in units.items()
        for name in _MEASURES
    ]


def _units(headers: Collection[str]) -> Units:
    parts = map(split_header, headers)
    return {name.removesuffix(".rms"): unit for name, unit in parts if name.endswith(".rms")}
