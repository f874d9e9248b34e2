"""A study's measured cuts, ready to learn from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cutwise.signals.windows import column_medians
from cutwise.wear.evidence import Evidence, evenly
from cutwise.wear.ready_features import ReadyFeatures
from cutwise.wear.sensors import Sensors
from cutwise.wear.states import Labels
from cutwise.wear.study import Study

PAPER_ROWS = 400
MOST_CUTS = 1000


@dataclass(frozen=True)
class MeasuredCuts:
    """Everything here has an entry for each measured cut."""

    study: Study
    labels: Labels
    inputs: Sensors | ReadyFeatures
    evidence: list[Evidence]
    unmeasured: int  # cuts left out

    @cached_property
    def tools(self) -> np.ndarray:
        """Each cut's tool, numbered in order of first appearance."""
        names = self.study.tools.unique(maintain_order=True)
        return self.study.tools.replace_strict(names, list(range(len(names)))).to_numpy()

    @cached_property
    def typical(self) -> np.ndarray:
        """(cuts, features)."""
        return np.array([cut.typical for cut in self.evidence])

    @property
    def wear_or_state(self) -> np.ndarray:
        return self.labels.wear if self.labels.edges else self.labels.states.astype(np.float64)

    def wear_correlations(self) -> np.ndarray:
        """Each feature's correlation with wear within a tool, averaged over the tools."""
        total = np.zeros(self.typical.shape[1])
        for tool in np.unique(self.tools):
            features, wear = self.typical[self.tools == tool], self.wear_or_state[self.tools == tool]
            features, wear = np.nan_to_num(features - column_medians(features)), wear - wear.mean()
            features -= features.mean(axis=0)
            norms = np.linalg.norm(features, axis=0) * np.linalg.norm(wear)
            total += wear @ features / np.where(norms > 0, norms, np.inf)
        return total / len(np.unique(self.tools))

    def training_rows(self, cuts: np.ndarray, windows_per_cut: int | None) -> tuple[np.ndarray, np.ndarray]:
        """Windows spread over each of `cuts`, and the cut that each is from.

        Neighbouring windows say the same, so by default each cut gives just enough for the paper's 400 in all.
        """
        cuts = cuts[np.argsort(self.tools[cuts], kind="stable")][evenly(MOST_CUTS, len(cuts))]
        blocks = [self.evidence[cut].spread(windows_per_cut or -(-PAPER_ROWS // len(cuts))) for cut in cuts]
        return np.concatenate(blocks), np.repeat(cuts, [len(block) for block in blocks])
