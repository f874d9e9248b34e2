"""What the monitor asks of whatever judges its cuts."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from cutwise.io.typed_numbers import typed_number
from cutwise.units import split_header
from cutwise.wear.evidence import Evidence

Row = dict[str, Any]
AGE_UNKNOWN = "age_unknown"
HELD = ".held"  # after a channel's name among the features: its source sends only changes, and it may well stay flat


@dataclass(frozen=True)
class FinishedCut:
    settings: Row  # its number, time and conditions, under a study's headers
    features: Row
    evidence: Evidence | None = None  # None for a cut that comes back from the journal
    measured: float | None = None  # mm, after it


class Follower(Protocol):
    """One tool's memory."""

    def judge(self, cut: FinishedCut) -> Row:
        """Its row, from `state` to `warning`."""

    def recall(self, cuts: Sequence[FinishedCut]) -> None:
        """Take in cuts that were judged before."""


class Judge(Protocol):
    @property
    def limit(self) -> float | None:
        """Of flank wear, in mm."""

    @property
    def needs_age(self) -> bool: ...

    def follow(self, name: str, already_cut: float | None) -> Follower:
        """`already_cut` is in minutes, or None if nobody has said."""

    def settings(self, conditions: Mapping[str, float | str]) -> Row:
        """The conditions as a study's cells. Raises if they cannot be used."""

    def is_air(self, evidence: Evidence) -> bool:
        """For a stretch that nothing else shows to be a cut."""

    def blank(self) -> Row:
        """The row of a cut of which nothing can be said."""


def conditions_in(settings: Row) -> Row:
    return {name: value for name, value in settings.items() if split_header(name)[0].casefold() not in ("cut", "time")}


def operation_of(settings: Row) -> str:
    """The same for every spelling of the same conditions: as text or as a number, with or without the unit."""
    values: Row = {}
    for header, value in conditions_in(settings).items():
        text = str(value).strip().casefold()
        number = typed_number(text)
        values[split_header(header)[0].casefold()] = text if number is None else number + 0.0  # -0 is 0
    return json.dumps(values, sort_keys=True)


def with_warnings(row: Row, *codes: str) -> Row:
    return row | {"warning": " ".join(dict.fromkeys([*row["warning"].split(" "), *codes])).strip()}
