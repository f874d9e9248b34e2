"""What a model learns to predict: measured flank wear, a state that the study names, or how each tool ended."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cutwise.errors import CutwiseError, listing
from cutwise.io.columns import as_text, find_column, require_column
from cutwise.runtime import progress
from cutwise.units import split_header, unit_factor
from cutwise.wear.decision import MOST_WEAR, STATES, WEAR_DIGITS
from cutwise.wear.ends import WORN, end_header, read_ends
from cutwise.wear.study import Study

# Wear in the wrong unit is a thousand times off. These bounds lie between that and what an honest study can hold.
_MOST_OF_LIMIT, _ALWAYS_POSSIBLE = 20, 2.0  # a factor, and mm
_LEAST_OF_MANY, _LEAST_OF_FEW = 1 / 100, 1 / 500  # of the limit, for the largest reading: a few may all be early ones
_FEWEST_TOOLS, _FEWEST_READINGS = 2, 3  # measured; with fewer, a model of the ends knows more than one of wear
_MANY, _SEVERAL = 5, 3  # readings above 0; with several, a tool is also checked by itself


@dataclass(frozen=True)
class Labels:
    """What was measured of each cut."""

    names: tuple[str, ...]  # the states, from least worn
    edges: tuple[float, ...]  # mm; empty when the study names the states
    states: np.ndarray  # an index into `names`, or -1 where not measured
    wear: np.ndarray  # mm, or NaN
    headers: tuple[str, ...]  # the columns read
    ends: np.ndarray  # how the tool's use ended, on its last row; else ""

    @property
    def has_ends(self) -> bool:
        return bool(self.ends.astype(bool).any())

    @property
    def has_only_ends(self) -> bool:
        return not self.names

    def keep(self, chosen: np.ndarray) -> "Labels":
        return replace(self, states=self.states[chosen], wear=self.wear[chosen], ends=self.ends[chosen])


def read_labels(
    study: Study,
    *,
    wear: Sequence[str],
    wear_unit: str | None,
    edges: tuple[float, ...],
    states: Sequence[str],
    end: str | None,
    limit: float,
) -> Labels:
    """States from the worst of the wear columns; failing those, from the `state` column; failing that, only ends."""
    header = end_header(study, end)
    if header is None:
        return _measurements(study, wear, wear_unit, edges, states)
    ends, found = read_ends(study, header), _wear_headers(study, wear)
    has_states = bool(states) or (not found and find_column(study.others, "state", source=study.source))
    if not (found or has_states or ends.any()):
        raise CutwiseError(f"{study.source}: column '{header}' is empty. Write 'worn', 'broken' or 'early' in it.")
    is_measured = has_states or not ends.any() or any(as_text(study.column(own)).count() for own in found)
    if is_measured:
        labels = _measurements(study, wear, wear_unit, edges, states)
        tools = study.tool_numbers[labels.states >= 0]
        is_few = len(set(tools)) < min(_FEWEST_TOOLS, len(study.tool_rows)) or len(tools) < _FEWEST_READINGS
        if has_states or not (ends.any() and is_few):
            return replace(labels, headers=(*labels.headers, header), ends=ends)
        progress.note("Too little wear is measured to learn from, so the model learns from how the tools ended.")
        for rows in study.tool_rows:
            if (labels.wear[rows] >= limit).any():
                ends[rows[-1]] = WORN
    return Labels((), (), np.full(len(study), -1), np.full(len(study), np.nan), (*found, header), ends)


def _measurements(
    study: Study, wear: Sequence[str], wear_unit: str | None, edges: tuple[float, ...], states: Sequence[str]
) -> Labels:
    headers, source = list(study.others), study.source
    found = _wear_headers(study, wear)
    state = find_column(headers, "state", source=source)
    if state and (states or not found):
        return _named_states(study, state, states)
    if states:
        raise CutwiseError(f"{source}: --states orders the names in a 'state' column, and there is none. Leave it out.")
    if not found and find_column(headers, "end", source=source):
        raise CutwiseError(f"{source}: column 'end' holds numbers. Write 'worn', 'broken' or 'early' in it.")
    if not found:
        raise CutwiseError(
            f"{source}: there is no 'wear [mm]', 'end' or 'state' column among: {listing(headers)}. "
            "Add one, or name it with --wear or --end."
        )
    worst = read_wear(study, wear, wear_unit, edges[-1])
    state_of_cut = np.where(np.isnan(worst), -1, np.searchsorted(edges, worst, side="right"))
    return Labels(STATES, edges, state_of_cut, worst, tuple(found), np.full(len(study), "", object))


def read_wear(study: Study, wear: Sequence[str], wear_unit: str | None, limit: float) -> np.ndarray:
    """The worst of the wear columns, in mm; NaN where none is measured. The wear `limit` shows a wrong unit."""
    headers = _wear_headers(study, wear)
    if not headers:
        raise CutwiseError(f"{study.source}: there is no 'wear [mm]' column of measurements to use. Add one.")
    columns = [_in_millimetres(study, header, wear_unit) for header in headers]
    for header, column in zip(headers, columns, strict=True):
        groups = [np.arange(len(study)), *(rows for rows in study.tool_rows if np.sum(column[rows] > 0) >= _SEVERAL)]
        for rows in groups:
            if found := unit_fault(column[rows], limit, is_whole_study=rows is groups[0]):
                raise CutwiseError(f"{study.place(rows[found[0]], header)}: flank wear {found[1]}")
    return np.fmax.reduce(columns).round(WEAR_DIGITS)


def unit_fault(wear: np.ndarray, limit: float, *, is_whole_study: bool = False) -> tuple[int, str] | None:
    """The index of a reading in mm that cannot be right, and the rest of a sentence that starts with "Flank wear"."""
    is_wrong = (wear < 0) | (wear > min(MOST_WEAR, max(_ALWAYS_POSSIBLE, _MOST_OF_LIMIT * limit)))
    if is_wrong.any():
        value = wear[first := int(is_wrong.argmax())]
        cause = "Check the value." if value < 0 else "It is probably in um, not in mm. Check the value and its unit."
        return first, f"cannot be {value:g} mm. {cause}"
    count = np.count_nonzero(wear > 0)
    if count and np.nanmax(wear) < limit * (_LEAST_OF_MANY if is_whole_study and count >= _MANY else _LEAST_OF_FEW):
        return int(np.nanargmax(wear)), (
            f"is at most {1000 * np.nanmax(wear):.3g} um, far too little for a limit of {limit:g} mm. "
            "It is probably in mm, but marked or converted as um. Correct its unit, or --limit."
        )
    return None


def _wear_headers(study: Study, wear: Sequence[str]) -> list[str]:
    headers, source = list(study.others), study.source
    named = [require_column(headers, name, source=source, fix="Correct --wear.") for name in wear]
    return named or [header for name in ("wear", "VB") if (header := find_column(headers, name, source=source))]


def _in_millimetres(study: Study, header: str, wear_unit: str | None) -> np.ndarray:
    own_unit = split_header(header)[1]
    scale = unit_factor(own_unit or wear_unit, "mm")
    if scale is None:
        raise CutwiseError(
            f"{study.source}: column '{header}' has no unit of length. Put [mm] or [um] after its name, "
            "or give --wear-unit mm or um."
        )
    if own_unit and wear_unit and unit_factor(own_unit, wear_unit) != 1:
        raise CutwiseError(f"{study.source}: column '{header}' is not in {wear_unit}. Leave --wear-unit out.")
    return study.numbers(header) * scale


def _named_states(study: Study, header: str, order: Sequence[str]) -> Labels:
    names = tuple(order) or STATES
    index = {name.casefold(): k for k, name in enumerate(names)}
    if len(index) < max(2, len(names)):
        raise CutwiseError("--states needs two or more different names, from least worn to most.")
    cells = as_text(study.column(header)).to_list()
    for cut, cell in enumerate(cells):
        if cell is not None and cell.casefold() not in index:
            raise CutwiseError(
                f"{study.place(cut, header)}: '{cell}' is not one of {listing(names)}. "
                "List the study's states with --states, from least worn to most."
            )
    states = np.array([-1 if cell is None else index[cell.casefold()] for cell in cells])
    return Labels(names, (), states, np.full(len(cells), np.nan), (header,), np.full(len(study), "", object))
