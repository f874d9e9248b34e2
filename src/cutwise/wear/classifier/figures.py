"""A classifier's validation figures, and what they mean in words."""

from dataclasses import dataclass
from typing import Literal

from cutwise.wear.states import UNVALIDATED


@dataclass(frozen=True)
class ToolFigures:
    tool: str
    cuts: int
    accuracy: float
    baseline_accuracy: float


@dataclass(frozen=True)
class Validation:
    """Per cut, each judged by a model that never saw its tool. With one tool there are no figures."""

    split: Literal["tool", "none"]
    accuracy: float | None = None
    baseline_accuracy: float | None = None  # of always naming the study's commonest state
    commonest_state: str | None = None
    is_beyond_luck: bool = False
    worn_cuts: int = 0  # in the most worn state measured
    worn_told_continue: int = 0
    healthy_cuts: int = 0  # in a state that calls for `continue`
    healthy_told_continue: int = 0
    tools: tuple[ToolFigures, ...] = ()
    confusion: tuple[tuple[int, ...], ...] = ()  # measured by predicted

    @property
    def is_sound(self) -> bool:
        return self.is_beyond_luck

    def conclusion(self) -> str:
        if self.accuracy is None or self.baseline_accuracy is None:
            return UNVALIDATED
        figures = (
            f"On tools it had never seen, the model named the right state for {self.accuracy:.0%} of cuts. "
            f"Always answering '{self.commonest_state}' gives {self.baseline_accuracy:.0%}."
        )
        if self.accuracy <= self.baseline_accuracy:
            return f"Do not rely on this model for a new tool. {figures}"
        if not self.is_beyond_luck:
            return f"Not proven: with {len(self.tools)} tools, the model's lead may be luck. {figures}"
        return f"The model does better than guessing. {figures}"

    def decisions(self) -> str:
        if self.split == "none":
            return ""
        return (
            f"It said 'continue' on {self.worn_told_continue} of the {self.worn_cuts} cuts in the most worn state, "
            f"and on {self.healthy_told_continue} of the {self.healthy_cuts} healthy ones."
        )
