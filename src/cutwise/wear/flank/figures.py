"""A wear model's validation figures, and what they mean in words."""

from dataclasses import dataclass
from typing import Literal

from cutwise.wear.states import UNVALIDATED

_SOUND_COVERAGE, _SOUND_MISSES = 0.8, 0.03
_WORTH_HAVING = 0.95  # of the error without sensors


@dataclass(frozen=True)
class ToolErrors:
    tool: str
    cuts: int  # measured
    rmse_mm: float
    baseline_rmse_mm: float
    coverage: float
    life: float | None  # to the limit, if it was measured there


@dataclass(frozen=True)
class LifeErrors:
    """Over the cuts before the limit, of the tools measured at it. Errors and widths are shares of a tool's life."""

    tools: int
    mean_error: float
    baseline_mean_error: float  # from the other tools' lives and this one's age
    coverage: float
    interval_width: float


@dataclass(frozen=True)
class Policy:
    """What a rule for changing tools would have done to those measured at the limit."""

    rule: str
    tools_past_limit: int
    life_thrown_away: float  # a share, averaged over the tools
    worst_wear_mm: float


@dataclass(frozen=True)
class WearValidation:
    """Per measured cut, each judged by a model that never saw its tool. With one tool there are no figures."""

    split: Literal["tool", "none"]
    rmse_mm: float | None = None
    baseline_rmse_mm: float | None = None  # of the same model with cutting time and conditions alone
    mean_rmse_mm: float | None = None  # of always giving the other tools' mean wear
    is_beyond_luck: bool = False  # the sensors' lead
    coverage: float | None = None
    interval_width_mm: float | None = None
    accuracy: float | None = None  # of the state
    baseline_accuracy: float | None = None  # of always naming the commonest state
    worn_cuts: int = 0  # at or past the limit
    worn_told_continue: int = 0
    healthy_cuts: int = 0  # under half the limit
    healthy_told_continue: int = 0
    tools: tuple[ToolErrors, ...] = ()
    life: LifeErrors | None = None
    policies: tuple[Policy, ...] = ()

    @property
    def is_sound(self) -> bool:
        return self.split == "tool" and not self._doubt()

    def conclusion(self) -> str:
        if self.rmse_mm is None or self.baseline_rmse_mm is None:
            return UNVALIDATED
        if self.rmse_mm > _WORTH_HAVING * self.baseline_rmse_mm:
            sensors = "the sensors add nothing"
        elif self.is_beyond_luck:
            sensors = "the sensors help"
        else:
            sensors = f"the sensors may help, but with {len(self.tools)} tools their lead may be luck"
        return (
            f"{self._doubt()} On tools it had never seen, the model's wear was off by {self.rmse_mm:.3f} mm (RMS). "
            f"Cutting time and conditions alone give {self.baseline_rmse_mm:.3f} mm: {sensors}. "
            f"The 90% interval, {self.interval_width_mm:.3f} mm wide on average, held for {self.coverage:.0%} of "
            f"measured cuts, and for {min(tool.coverage for tool in self.tools):.0%} on the worst tool."
        ).strip()

    def decisions(self) -> str:
        if self.split == "none":
            return ""
        healthy = f"on {self.healthy_told_continue} of the {self.healthy_cuts} under half the limit"
        if not self.worn_cuts:
            return (
                "No tool was measured at the limit, so 'change' and life left are untested and rest on extended wear "
                f"curves. It said 'continue' {healthy}."
                if self.healthy_cuts
                else ""
            )
        worn = f"It said 'continue' on {self.worn_told_continue} of the {self.worn_cuts} cuts measured past the limit"
        return f"{worn}, and {healthy}." if self.healthy_cuts else f"{worn}."

    def _doubt(self) -> str:
        if self.worn_told_continue > _SOUND_MISSES * self.worn_cuts:
            return "Do not rely on this model alone: it let worn tools continue."
        if (self.coverage or 0) < _SOUND_COVERAGE:
            return "Do not rely on this model alone: its interval missed too often."
        if (self.rmse_mm or 0) >= (self.mean_rmse_mm or 0) and self.healthy_cuts:
            return "Do not rely on this model: it did no better than always giving the mean wear."
        return ""
