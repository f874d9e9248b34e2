"""Lists of tool changes as shops keep them, brought to one row, one name, one age and one end for each edge."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cutwise.errors import listing
from cutwise.io.columns import as_text, find_column
from cutwise.runtime import progress
from cutwise.units import base_name, join_header, split_header
from cutwise.wear.ends import EARLY, WORN, end_header
from cutwise.wear.leakage import has_counter_name
from cutwise.wear.ready_features import ReadyFeatures, has_condition_name, has_sensor_name
from cutwise.wear.study import Study, is_about_wear, tool_key

TOOL_TYPE = "tool type"
_REMARK = re.compile(r"(\w+ )?(date|day|timestamp|comments?|notes?|remarks?)", re.IGNORECASE)
_ONE_WAY = 0.8  # the age of cuts rises, or falls, at more than this share of the rows; that of edges at about half


def as_tool_list(study: Study, end: str | None) -> Study:
    """A study with a row for each cut is returned as it is. `end` names the column of ends."""
    if study.files or any(is_about_wear(own) and as_text(study.column(own)).count() for own in study.others):
        return study
    listed = study if study.cuts else replace(study, cut_numbers=study.rows * np.nan)  # rows do not count cuts here
    listed = _with_life_as_age(listed, end)
    header = end_header(listed, end)
    if header and len(listed) > len(listed.tool_rows) and _has_a_row_for_each_edge(listed, header):
        listed = _with_edges_as_tools(listed)
    return _without_remarks(listed, header) if header and len(listed) == len(listed.tool_rows) else study


def tool_types(conditions: ReadyFeatures) -> Sequence[str]:
    """A model of a list that had several edges of each tool knows those tools by their names."""
    return next((own.categories for own in conditions.columns if own.header == TOOL_TYPE), ())


def type_of(tool: str, known: Sequence[str]) -> str | None:
    """The type that this tool's name stands for. A list may say T05 where a control says 5."""
    same = [own for own in known if tool_key(own) == tool_key(tool)]
    same = same or [own for own in known if _without_prefix(own) == _without_prefix(tool)]
    return same[0] if len(same) == 1 else None


def with_tool_types(study: Study, conditions: ReadyFeatures) -> Study:
    if not (known := tool_types(conditions)) or find_column(study.others, TOOL_TYPE, source=study.source):
        return study
    types = {name: type_of(name, known) for name in study.tool_names}
    typed = replace(study, others={**study.others, TOOL_TYPE: [types[name] or name for name in study.tools]})
    return typed if any(types.values()) else study


def _without_prefix(tool: str) -> str:
    return re.sub(r"^t?0*(?=\d+$)", "", tool_key(tool))


def _with_life_as_age(study: Study, end: str | None) -> Study:
    """A column `life` gives the age. It also gives the ends if some lives are written like `>30`."""
    life = find_column(study.others, "life", "tool life", source=study.source)
    if life is None or study.has_ages or any(map(has_counter_name, study.others)):
        return study
    cells, others = as_text(study.column(life)), dict(study.others)
    others[life] = cells.str.strip_prefix(">")
    if (is_early := cells.str.starts_with(">")).any() and not find_column(others, end or "end", source=study.source):
        others["end"] = is_early.replace_strict({True: EARLY, False: WORN})
    ages = replace(study, others=others).numbers(life).tolist()
    del others[life]
    return replace(study, others=others, time_header=join_header("time", split_header(life)[1]), time=ages)


def _has_a_row_for_each_edge(study: Study, end: str) -> bool:
    """Whether the rows that share a tool's name are its edges, and not its cuts with the end repeated."""
    signals = (own for own in study.others if has_sensor_name(own) and not has_condition_name(own))
    if as_text(study.column(end)).count() <= len(study) / 2 or any(signals):
        return False
    counters = (study.numbers(own) for own in study.others if has_counter_name(own) and study.holds_numbers(own))
    order = np.argsort(study.tool_numbers, kind="stable")
    is_same_tool = np.diff(study.tool_numbers[order]) == 0
    for ages in (study.times(), study.cut_numbers, *counters):
        if not np.isnan(ages).all():
            is_numbered = all(np.all(np.diff(np.sort(ages[rows])) == 1) for rows in study.tool_rows)
            steps = np.diff(ages[order])[is_same_tool]
            return not is_numbered and bool(max(np.mean(steps > 0), np.mean(steps < 0)) <= _ONE_WAY)
    return False


def _with_edges_as_tools(study: Study) -> Study:
    types = {TOOL_TYPE: study.tools} if len(study.tool_names) > 1 else {}
    progress.note(
        f"{study.source} has many ends for one tool, so each row is taken as one edge."
        + f" Its tool is the condition '{TOOL_TYPE}'." * bool(types)
    )
    names = [f"{tool} / row {row}" for tool, row in zip(study.tools, study.rows.tolist(), strict=True)]
    return replace(study, tools=names, others=types | dict(study.others))


def _without_remarks(study: Study, end: str) -> Study:
    remarks = [own for own in study.others if own != end and _REMARK.fullmatch(base_name(own).replace("_", " "))]
    if remarks:
        progress.note(f"Dates and remarks are no cutting conditions, so these are left out: {listing(remarks)}.")
    return study.without(remarks)
