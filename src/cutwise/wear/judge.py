"""What judges a tool (the wear model, the classifier, or the monitor's baseline), and a tool that is being judged."""

from collections.abc import Sequence
from typing import Protocol

from cutwise.wear.age import Clock, ToolAge
from cutwise.wear.cut import Cut
from cutwise.wear.decision import AGE_UNKNOWN, Assessment, untrusted


class Tracker(Protocol):
    """What a judge remembers of one tool."""

    def update(self, cuts: Sequence[Cut]) -> list[Assessment]:
        """Assess the tool's next cuts, each of which has its `age`."""

    def measure(self, wear: float) -> None:
        """Take a microscope reading in mm, made after the latest cut. By default it changes nothing."""
        return

    def after_reading(self) -> Assessment | None:
        """The latest cut's assessment in the light of the reading made after it. None if readings change nothing."""
        return None


class Judge(Protocol):
    @property
    def columns(self) -> tuple[str, ...]:
        """The headers of the figures in its assessments."""

    @property
    def clock(self) -> Clock | None:
        """How it measures a tool's age. None if it judges each cut by itself."""

    @property
    def limit(self) -> float | None:
        """The flank wear in mm at which a tool is worn out. None if it does not estimate wear."""

    def track(self, age: float) -> Tracker:
        """Start on a tool that has this age before its first cut."""

    def is_air(self, cut: Cut) -> bool:
        """Whether to drop a stretch of signal that has no entry and no exit to show that it is a cut."""

    def caveats(self, tool: str) -> tuple[str, ...]:
        """The warnings about the judge itself, which go on every row of this tool."""


class TrackedTool:
    """One tool under one judge. `already_cut` is its age in minutes, or None if nobody has given it."""

    def __init__(self, judge: Judge, name: str, already_cut: float | None) -> None:
        self.age, self._caveats = ToolAge(judge.clock, already_cut or 0.0), judge.caveats(name)
        self.tracker = None if already_cut is None and judge.clock else judge.track(self.age.value)

    def update(self, cuts: Sequence[Cut]) -> list[Assessment]:
        """Assess the tool's next cuts, any number at a time."""
        cuts = [self.age.advance(cut) for cut in cuts]
        if self.tracker is None or not cuts:
            return [untrusted(*cut.warnings, AGE_UNKNOWN) for cut in cuts]
        return [found.with_warnings(*self._caveats) for found in self.tracker.update(cuts)]
