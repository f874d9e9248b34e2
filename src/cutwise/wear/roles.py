"""What each of a study's columns is to a model: a feature, a condition, the tools' age, or nothing."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cutwise.errors import CutwiseError, listing
from cutwise.io.columns import as_text, require_column
from cutwise.runtime import progress
from cutwise.wear.age import can_give_age
from cutwise.wear.labels import Labels
from cutwise.wear.leakage import COUNTER, NAMED, SHARE, LeakageCheck, has_answer_name, has_counter_name
from cutwise.wear.study import Study


@dataclass(frozen=True)
class Roles:
    """The headers of the columns whose role is known. The others are guessed to be features or conditions."""

    features: Sequence[str] = ()
    conditions: Sequence[str] = ()
    left_out: Sequence[str] = ()
    counter: str | None = None  # that gives the tools' age

    @property
    def chosen(self) -> list[str]:
        """By the user."""
        return [*self.features, *self.conditions]


def chosen_roles(study: Study, features: Sequence[str], conditions: Sequence[str], taken: Collection[str]) -> Roles:
    """The columns that --as-feature and --as-condition name. Those in `taken` have another use already."""

    def header_of(name: str, option: str) -> str:
        header = require_column(study.headers, name, source=study.source, fix=f"Correct {option}.")
        if header in taken or header not in study.others:
            fault = "is ignored, or has its own meaning in a study"
        elif not as_text(study.column(header)).count():
            fault = "is empty"
        elif option == "--as-feature" and not study.holds_numbers(header):
            fault = "holds text, which can be a condition but not a feature"
        else:
            return header
        raise CutwiseError(f"{study.source}: column '{header}' {fault}. Take it out of {option}.")

    roles = Roles(
        [header_of(name, "--as-feature") for name in features],
        [header_of(name, "--as-condition") for name in conditions],
    )
    if both := [header for header in roles.features if header in roles.conditions]:
        raise CutwiseError(
            f"{study.source}: column '{both[0]}' is in both --as-feature and --as-condition. Take it out of one."
        )
    return roles


def screened(
    study: Study, labels: Labels, roles: Roles, taken: Collection[str], *, limit: float, needs_age: bool
) -> Roles:
    """`roles` with the columns that give the answer away, and the counters. A note names each of them."""
    known = {*taken, *roles.chosen}
    reasons = {header: NAMED for header in study.others if header not in known and has_answer_name(header)}
    study, counter = study.without({*known, *reasons}), None
    if needs_age and not study.has_ages and (counter := _counter_of_age(study, labels, limit)):
        progress.note(f"The study has no 'time' or 'cut' column, so the counter '{counter}' gives each tool's age.")
        study = study.with_age_from(counter)
    check = LeakageCheck(study, labels, limit)
    reasons |= {header: reason for header in study.others if (reason := check.reason(header))}
    for reason in dict.fromkeys(reasons.values()):
        columns = [f"'{header}'" for header, own in reasons.items() if own == reason]
        subject = f"Column {columns[0]} is" if len(columns) == 1 else f"Each of {listing(columns, 20)} is"
        progress.note(f"{subject} left out, because {reason}. If that is wrong, give --as-feature or --as-condition.")
    return replace(roles, left_out=list(reasons), counter=counter)


def _counter_of_age(study: Study, labels: Labels, limit: float) -> str | None:
    """The first counter that can give the tools' age. One whose name says what it counts comes before any other."""
    check = LeakageCheck(study, labels, limit)
    for header in sorted(study.others, key=lambda header: not has_counter_name(header)):
        is_named, reason = has_counter_name(header), check.reason(header)
        is_total = len(study) == len(study.tool_rows) and study.holds_numbers(header)  # of a list of tools
        if (
            is_named
            and is_total
            and labels.has_only_ends
            and len(gaps := np.flatnonzero(np.isnan(study.numbers(header))))
        ):
            raise CutwiseError(f"{study.place(gaps[0], header)}: the cell is empty. Fill it in, or delete the row.")
        is_counter = reason == COUNTER or (is_named and reason != SHARE and (is_total or check.rises_with_wear(header)))
        if is_counter and can_give_age(study, header, is_named=is_named):
            return header
    return None
