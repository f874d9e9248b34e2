"""Validating a classifier on tools held out."""

from collections.abc import Callable

import numpy as np

from cutwise.learn.validation import held_out_groups, held_out_predictions, is_beyond_luck
from cutwise.wear.classifier.figures import ToolFigures, Validation
from cutwise.wear.classifier.judge import Judge, Verdict
from cutwise.wear.measured import MeasuredCuts
from cutwise.wear.states import CONTINUE, action_for


def validate(measured: MeasuredCuts, train_on: Callable[[np.ndarray], Judge]) -> Validation:
    """`train_on` gets the cuts that it may learn from, and does its own scaling and search."""
    tools, states, names = measured.tools, measured.labels.states, measured.labels.names
    if not tools.any():
        return Validation("none")

    def fit_and_predict(training: np.ndarray, testing: np.ndarray) -> list[Verdict]:
        return train_on(training).verdicts([measured.evidence[cut] for cut in testing])

    verdicts = held_out_predictions("Validating on held-out tools", held_out_groups(tools), fit_and_predict)
    votes = np.array([verdict.vote for verdict in verdicts])
    told_continue = np.array([verdict.action == CONTINUE for verdict in verdicts])

    commonest, most_worn = int(np.bincount(states).argmax()), int(states.max())
    is_healthy = np.array(
        [action_for(state, states=len(names), most_worn_seen=most_worn) == CONTINUE for state in states]
    )
    cuts = np.bincount(tools)
    accuracies, baselines = (
        np.bincount(tools, votes == states) / cuts,
        np.bincount(tools, states == commonest) / cuts,
    )
    confusion = np.bincount(states * len(names) + votes, minlength=len(names) ** 2).reshape(len(names), -1)
    tool_names = measured.study.tools.unique(maintain_order=True)
    return Validation(
        split="tool",
        accuracy=float(np.mean(votes == states)),
        baseline_accuracy=float(np.mean(states == commonest)),
        commonest_state=names[commonest],
        is_beyond_luck=is_beyond_luck((accuracies - baselines) * cuts),
        worn_cuts=int(np.sum(states == most_worn)),
        worn_told_continue=int(told_continue[states == most_worn].sum()),
        healthy_cuts=int(is_healthy.sum()),
        healthy_told_continue=int(told_continue[is_healthy].sum()),
        tools=tuple(map(ToolFigures, tool_names, cuts.tolist(), accuracies.tolist(), baselines.tolist())),
        confusion=tuple(map(tuple, confusion.tolist())),
    )
