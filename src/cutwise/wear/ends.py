"""How each tool's use ended: the study's `end` column."""

import numpy as np

from cutwise.errors import CutwiseError, listing
from cutwise.io.columns import as_text, find_column, require_column
from cutwise.runtime import progress
from cutwise.wear.study import Study

WORN, BROKEN, EARLY = ENDS = "worn", "broken", "early"
_SPELLINGS = {
    **dict.fromkeys((WORN, "worn out", "wear", "dull"), WORN),
    **dict.fromkeys((BROKEN, "broke", "breakage", "chipped", "failed"), BROKEN),
    **dict.fromkeys((EARLY, "running", "still running", "planned", "censored", "suspended"), EARLY),
}


def end_header(study: Study, name: str | None) -> str | None:
    """The column of ends. Unless the user names it, an `end` that holds numbers is something else, such as a time."""
    if name:
        return require_column(list(study.others), name, source=study.source, fix="Correct --end.")
    header = find_column(list(study.others), "end", source=study.source)
    return None if header is None or (study.holds_numbers(header) and as_text(study.column(header)).count()) else header


def read_ends(study: Study, header: str) -> np.ndarray:
    """Each tool's end on its last row, and "" on the others. A tool whose end is not given was still running."""
    cells, ends, unknown = as_text(study.column(header)).to_list(), np.full(len(study), "", object), []
    for name, rows in zip(study.tool_names, study.tool_rows, strict=True):
        given = {row: _end(study, row, header, cells[row]) for row in rows.tolist() if cells[row] is not None}
        last = given.get(rows[-1])
        # Some people repeat the end on every row of a tool, or write "running" until it comes.
        is_repeated = len(given) == len(rows) and len(set(given.values())) == 1
        for row, end in given.items():
            if row != rows[-1] and end != EARLY and not is_repeated:
                raise CutwiseError(
                    f"{study.place(row, header)}: tool {name} is '{end}' here, but it has later cuts. Put the end on "
                    "the tool's last row, and give each new edge a name of its own."
                )
        ends[rows[-1]] = last or EARLY
        unknown += [name] * (last is None)
    if len(unknown) == len(study.tool_rows):
        return np.full(len(study), "", object)
    if unknown:
        progress.note(
            f"These tools have no '{header}', and are taken to have had life left: {listing(unknown)}. If they were "
            "worn or broken, say so, or the model will expect tools to last too long."
        )
    return ends


def _end(study: Study, row: int, header: str, cell: str) -> str:
    if end := _SPELLINGS.get(" ".join(cell.casefold().replace("-", " ").replace("_", " ").split())):
        return end
    raise CutwiseError(
        f"{study.place(row, header)}: '{cell[:40]}' is not an end. Write 'worn' or 'broken' if the tool's life ended, "
        f"or 'early' if it had life left. If the column means something else, give --ignore \"{header}\"."
    )
