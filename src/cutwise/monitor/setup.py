"""What a machine is given: its setup, and the records that come with a cut from a file."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from cutwise.monitor.assessor import Assessor
from cutwise.monitor.feed import Intake
from cutwise.monitor.journal import Journal
from cutwise.wear.cut import Cut
from cutwise.wear.ready_features import Conditions
from cutwise.wear.study import tool_key

Tell = Callable[[str, dict[str, Any]], None]  # gets the kind of news, such as "cut", and its content


@dataclass(frozen=True)
class Setup:
    """What a machine is given. Unless a configuration says otherwise, all the machines get the same."""

    journal: Journal
    assessor: Assessor
    intake: Intake
    tell: Tell
    at: Conditions
    already_cut: float | None  # min, of the first tool of a machine that the journal does not know
    on_save: list[Callable[[], None]] = field(default_factory=list)  # what a source writes with each machine's state
    tools: Mapping[str, Assessor] = field(default_factory=dict)  # by `tool_key`: with their own model or limits

    def assessor_of(self, tool: str) -> Assessor:
        return self.tools.get(tool_key(tool), self.assessor).for_tool(tool, self.at)


@dataclass(frozen=True)
class InputRecord:
    """The input that a cut came from. It is recorded with the cut, so that no restart reads it again."""

    name: str
    digest: str
    size: int | None = None
    modified: int | None = None


@dataclass(frozen=True)
class StudyRow:
    """A row of a study that is being replayed."""

    number: int
    tool: str
    already_cut: float | None  # min that the tool had cut before the study; None if unknown
    name: int | str  # of the cut
    cut: Cut
    end: str = ""  # on a tool's last row, if the study says how it ended
