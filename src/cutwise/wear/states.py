"""Wear states: from measured wear or a study's own names, and what each one calls for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cutwise.errors import CutwiseError, listing
from cutwise.io.columns import as_text, find_column, require_column
from cutwise.units import factor, split_header
from cutwise.wear.study import Study

STATES = ("new", "small", "middle", "severe")
CONTINUE, INSPECT, CHANGE, UNKNOWN = "continue", "inspect", "change", "unknown"

# Warnings that an action rests on.
OUTSIDE, STEP, NOT_ZEROED, GAP = "outside_training", "step_change", "not_zeroed", "gap"

UNVALIDATED = (
    "Unvalidated: the study has one tool, so nothing shows how the model does on another. "
    "Add tools before relying on it."
)

DEFAULT_LIMIT = 0.3  # mm
_EDGE_SHARES = (0.25, 0.55, 1.0)
MOST_WEAR = 10.0  # mm; more is a wrong unit
_WEAR_DIGITS = 9  # 0.29999999999999993 is at a limit of 0.3


@dataclass(frozen=True)
class Labels:
    """What was measured of each cut."""

    names: tuple[str, ...]  # the states, from least worn
    edges: tuple[float, ...]  # mm; empty when the study names the states
    states: np.ndarray  # an index into `names`, or -1 where not measured
    wear: np.ndarray  # mm, or NaN
    headers: tuple[str, ...]  # the columns read

    def keep(self, chosen: np.ndarray) -> "Labels":
        return replace(self, states=self.states[chosen], wear=self.wear[chosen])


def action_for(state: int, *, states: int, most_worn_seen: int) -> str:
    """A classifier cannot name a state worse than training saw, so the worst that it saw is never safe."""
    if state == states - 1:
        return CHANGE
    return INSPECT if state >= most_worn_seen or 0 < state == states - 2 else CONTINUE


def state_edges(limit: float | None, edges: Sequence[float] | None) -> tuple[float, ...]:
    if limit is not None and not 0 < limit <= MOST_WEAR:
        raise CutwiseError(f"--limit is flank wear in mm, such as 0.3, and cannot be {limit:g}.")
    if not edges:
        return tuple(round(share * (limit or DEFAULT_LIMIT), _WEAR_DIGITS) for share in _EDGE_SHARES)
    if len(edges) != 3 or not 0 < edges[0] < edges[1] < edges[2] <= MOST_WEAR:
        raise CutwiseError("--edges needs three rising values of flank wear in mm, such as 0.1,0.175,0.25.")
    if limit is not None and edges[2] > limit:
        raise CutwiseError(
            f"The last edge is above --limit {limit:g}, so a worn-out tool would not be severe. Lower it."
        )
    return tuple(float(edge) for edge in edges)


def read_labels(
    study: Study,
    *,
    wear: Sequence[str],
    wear_unit: str | None,
    edges: tuple[float, ...],
    states: Sequence[str],
) -> Labels:
    """States from the worst of the wear columns; failing those, from the `state` column."""
    headers, source = study.others.columns, study.source
    found = _wear_headers(study, wear)
    state = find_column(headers, "state", source=source)
    if state and (states or not found):
        return _named_states(study, state, states)
    if states:
        raise CutwiseError(f"{source}: --states orders the names in a 'state' column, and there is none. Leave it out.")
    if not found:
        raise CutwiseError(
            f"{source}: there is no 'wear [mm]' or 'state' column among: {listing(headers)}. "
            "Add one, or name it with --wear."
        )
    worst = read_wear(study, wear, wear_unit)
    return Labels(
        STATES,
        edges,
        np.where(np.isnan(worst), -1, np.searchsorted(edges, worst, side="right")),
        worst,
        tuple(found),
    )


def read_wear(study: Study, wear: Sequence[str], wear_unit: str | None) -> np.ndarray:
    """The worst of the wear columns, in mm; NaN where none is measured."""
    headers = _wear_headers(study, wear)
    if not headers:
        raise CutwiseError(f"{study.source}: there is no 'wear [mm]' column of measurements to use. Add one.")
    return np.fmax.reduce([_in_millimetres(study, header, wear_unit) for header in headers]).round(_WEAR_DIGITS)


def _wear_headers(study: Study, wear: Sequence[str]) -> list[str]:
    headers, source = study.others.columns, study.source
    named = [require_column(headers, name, source=source, fix="Correct --wear.") for name in wear]
    return named or [header for name in ("wear", "VB") if (header := find_column(headers, name, source=source))]


def _in_millimetres(study: Study, header: str, wear_unit: str | None) -> np.ndarray:
    own_unit = split_header(header)[1]
    scale = factor(own_unit or wear_unit, "mm")
    if scale is None:
        raise CutwiseError(
            f"{study.source}: column '{header}' has no unit of length. Put [mm] or [um] after its name, "
            "or give --wear-unit mm or um."
        )
    if own_unit and wear_unit and factor(own_unit, wear_unit) != 1:
        raise CutwiseError(f"{study.source}: column '{header}' is not in {wear_unit}. Leave --wear-unit out.")
    wear = study.numbers(header) * scale
    wrong = (wear < 0) | (wear > MOST_WEAR)
    if wrong.any():
        cut = int(np.argmax(wrong))
        raise CutwiseError(
            f"{study.place(cut, header)}: flank wear cannot be {wear[cut]:g} mm. Check the value and its unit."
        )
    return wear


def _named_states(study: Study, header: str, order: Sequence[str]) -> Labels:
    names = tuple(order) or STATES
    index = {name.casefold(): k for k, name in enumerate(names)}
    if len(index) < max(2, len(names)):
        raise CutwiseError("--states needs two or more different names, from least worn to most.")
    cells = as_text(study.others[header]).to_list()
    for cut, cell in enumerate(cells):
        if cell is not None and cell.casefold() not in index:
            raise CutwiseError(
                f"{study.place(cut, header)}: '{cell}' is not one of {listing(names)}. "
                "List the study's states with --states, from least worn to most."
            )
    states = np.array([-1 if cell is None else index[cell.casefold()] for cell in cells])
    return Labels(names, (), states, np.full(len(cells), np.nan), (header,))
