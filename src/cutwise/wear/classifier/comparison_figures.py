"""The results of comparing the wear paper's methods."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MethodResult:
    method: str
    random_accuracy: float
    held_out_accuracy: float | None  # None with one tool
    seconds: float  # for the four random folds
    published_accuracy: tuple[float, ...]  # a value, or a range
    published_seconds: tuple[float, ...]


@dataclass(frozen=True)
class Comparison:
    study_name: str
    is_simulated: bool
    tools: int
    rows: int
    baseline_accuracy: float
    methods: tuple[MethodResult, ...]

    def conclusion(self) -> str:
        evolved = self.methods[-1]
        random = (
            "With the paper's random split, differential evolution names the right state for "
            f"{evolved.random_accuracy:.0%} of samples."
        )
        held_out = (
            "The study has one tool, so nothing shows how it does on another."
            if evolved.held_out_accuracy is None
            else f"On tools held out, as your next tool will be, it gets {evolved.held_out_accuracy:.0%}."
        )
        return f"{random} {held_out} Always naming the commonest state gives {self.baseline_accuracy:.0%}."
