"""The decision after a cut: what a judge has found, and the one rule that turns that into an action."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from cutwise.errors import CutwiseError

CONTINUE, INSPECT, CHANGE, UNKNOWN = "continue", "inspect", "change", "unknown"
STATES = ("new", "small", "middle", "severe")

# Warning codes that more than one module gives or reads. docs/wear.md explains them all.
OUTSIDE, STEP, NOT_ZEROED, GAP = "outside_training", "step_change", "not_zeroed", "gap"
AGE_UNKNOWN, NO_FRESH_LEVEL, DEAD_CHANNEL = "age_unknown", "no_fresh_level", "dead_channel"
BREAKAGE, BAD_RECORDING, NO_CUTTING = "breakage", "bad_recording", "no_cutting"
EARLY_STEP = "early_step"
_TO_INSPECT = {OUTSIDE, STEP, BREAKAGE}

LIFE_COLUMNS = ("life_left", "life_left_low", "life_left_high")
DEFAULT_RISK, INSPECTION_RISK = 0.1, 0.05
DEFAULT_LIMIT = 0.3  # mm of flank wear
MOST_WEAR = 10.0  # mm; a larger value must be in another unit
WEAR_DIGITS = 9  # so that 0.29999999999999993 counts as being at a limit of 0.3
_EDGE_SHARES = (0.25, 0.55, 1.0)  # of the limit


def has_no_signals(warnings: Collection[str]) -> bool:
    return BAD_RECORDING in warnings or NO_CUTTING in warnings


def decide(*, is_worn_out: bool, is_untrusted: bool, needs_inspection: bool, warnings: Collection[str] = ()) -> str:
    """The action for a tool. Doubt about the signals never cancels `change`, and always cancels `continue`."""
    if is_worn_out:
        return CHANGE
    if is_untrusted or has_no_signals(warnings):
        return UNKNOWN
    return INSPECT if needs_inspection or not _TO_INSPECT.isdisjoint(warnings) else CONTINUE


class Assessment(NamedTuple):
    """What a judge has found out about a tool after one cut."""

    warnings: tuple[str, ...] = ()
    is_worn_out: bool = False
    is_untrusted: bool = False  # the signals, the conditions or the age cannot be relied on
    needs_inspection: bool = False
    state: str | None = None
    figures: tuple[Any, ...] = ()  # one for each of the judge's `columns`, or none at all

    @property
    def action(self) -> str:
        return decide(
            is_worn_out=self.is_worn_out,
            is_untrusted=self.is_untrusted,
            needs_inspection=self.needs_inspection,
            warnings=self.warnings,
        )

    def with_warnings(self, *codes: str, **findings: bool) -> "Assessment":
        """With these codes too. If there are any, `findings` such as `is_untrusted=True` apply as well."""
        if not codes:
            return self
        return self._replace(warnings=tuple(dict.fromkeys((*self.warnings, *codes))), **findings)  # type: ignore[arg-type]

    def row(self, columns: Sequence[str]) -> dict[str, Any]:
        """The cells of `wear predict` from `state` to `warning`."""
        figures = dict(zip(columns, self.figures, strict=True)) if self.figures else dict.fromkeys(columns)
        return {"state": self.state, "action": self.action, **figures, "warning": " ".join(self.warnings)}


def untrusted(*warnings: str) -> Assessment:
    """The assessment of a cut about which nothing can be said."""
    return Assessment(tuple(dict.fromkeys(warnings)), is_untrusted=True)


def check_risk(risk: float) -> None:
    if not 0 < risk < 1:
        raise CutwiseError(f"--risk is a probability between 0 and 1, such as 0.1 for 10%, and cannot be {risk:g}.")


def state_edges(limit: float | None, edges: Sequence[float] | None) -> tuple[float, ...]:
    """The three values of flank wear, in mm, that separate the four states."""
    if limit is not None and not 0 < limit <= MOST_WEAR:
        raise CutwiseError(f"--limit is flank wear in mm, such as 0.3, and cannot be {limit:g}.")
    if edges is None or not len(edges):
        return tuple(round(share * (limit or DEFAULT_LIMIT), WEAR_DIGITS) for share in _EDGE_SHARES)
    if len(edges) != 3 or not 0 < edges[0] < edges[1] < edges[2] <= MOST_WEAR:
        raise CutwiseError("--edges needs three rising values of flank wear in mm, such as 0.1,0.175,0.25.")
    if limit is not None and edges[2] > limit:
        raise CutwiseError(
            f"The last of --edges is above the --limit of {limit:g} mm, so a worn-out tool would not be called "
            "'severe'. Lower the last edge."
        )
    return tuple(float(edge) for edge in edges)
