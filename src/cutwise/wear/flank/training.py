"""The few cuts of each tool that training uses."""

from collections.abc import Iterable, Sequence

import numpy as np

from cutwise.wear.flank.cuts import Cuts, Examples
from cutwise.wear.flank.memory import Recalled

_USUAL_ROWS, _MOST_PER_TOOL, _FEWEST_PER_TOOL = 900, 40, 15
MOST_TOOLS = 200
_GOLDEN = 0.618
_FRESH_SHARE = 0.1  # of the usual time for which a tool was run


def fresh_age(tools: Sequence[Cuts]) -> float:
    """The age up to which a cut shows a tool's fresh level: early in its life, or as early as training starts."""
    first, last = (float(np.median([cuts.ages[end] for cuts in tools])) for end in (0, -1))
    has_later_cuts = any(len(cuts) > 1 for cuts in tools)
    return max(_FRESH_SHARE * last, min(1.5 * first, last / 2) if has_later_cuts else 0.0)


def choose_examples(tools: Sequence[Cuts], recalled: Iterable[Recalled]) -> Examples:
    """Of each tool: its first cut, measured cuts spread over its life, and if those are few, cuts between them."""
    count, parts = int(np.clip(_USUAL_ROWS // len(tools), _FEWEST_PER_TOOL, _MOST_PER_TOOL)), []
    for tool, (cuts, memory) in enumerate(zip(tools, recalled, strict=True)):
        is_measured = ~np.isnan(cuts.wear)
        measured = np.flatnonzero(is_measured)
        between = _spread(np.arange(measured[-1] + 1), max(count - len(measured), 1))
        # With few cuts from each of many tools, the tools must not all show the same points of their lives.
        shift = 0.0 if count == _MOST_PER_TOOL else (tool * _GOLDEN) % 1 - 0.5
        rows = np.union1d(_spread(measured, count, shift), between)
        line = np.interp(cuts.ages[rows], np.r_[0, cuts.ages[measured]], np.r_[0, cuts.wear[measured]])
        known = memory.cuts[rows]
        parts.append(
            Examples(
                ages=known.ages,
                features=known.features,
                conditions=known.conditions,
                fresh=known.fresh,
                fresh_conditions=known.fresh_conditions,
                tools=np.full(len(rows), tool),
                wear=np.where(is_measured[rows], cuts.wear[rows], line),
                is_measured=is_measured[rows],
            )
        )
    return Examples.joined(parts)


def _spread(rows: np.ndarray, count: int, shift: float = 0.0) -> np.ndarray:
    """At most `count`: the first, the last, and others at even steps, moved on by `shift` of a step."""
    if len(rows) <= count:
        return rows
    places = np.linspace(0, len(rows) - 1, count)
    places[1:-1] += shift * (len(rows) - 1) / count
    return rows[places.round().astype(np.int64)]
