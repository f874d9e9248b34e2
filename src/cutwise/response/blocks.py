"""Blocks: groups of trials, such as a day's or a batch's, whose results share a shift that nobody can set.

The method first fits the block as one more category. Each block's effect is then removed from its results, and the
method is fitted again, so that the model predicts for the average block.
"""

from dataclasses import dataclass

import numpy as np

from cutwise.errors import CutwiseError
from cutwise.learn.least_squares import DesignMatrix
from cutwise.response.equations import EquationMethod, design_of
from cutwise.response.methods import METHODS, FitOptions, Surface, fit_surface
from cutwise.response.trials import Factor, Trials

_MOST_AVERAGED = 200  # settings over which a block's effect is averaged


@dataclass(frozen=True)
class BlockedSurface:
    """The surface of the average block, and the factor and the shift that turn it into each trial's block."""

    average: Surface
    factors: np.ndarray  # for each trial
    shifts: np.ndarray

    def at_trials(self, trials: Trials, rows: np.ndarray, *, with_interval: bool = False) -> np.ndarray:
        return self.average(trials.settings[rows], with_interval=with_interval) * self.factors[rows] + self.shifts[rows]


def fit_trials(options: FitOptions, trials: Trials, output: int, rows: np.ndarray) -> BlockedSurface:
    """Fit one output on these rows. A block that has none of them counts as average."""
    settings, values, censoring = trials.settings[rows], trials.values[rows, output], trials.censoring[rows, output]
    blocks = np.zeros(len(trials.rows), np.int64) if trials.blocks is None else trials.blocks
    factors, shifts, seen = np.ones(blocks.max() + 1), np.zeros(blocks.max() + 1), np.unique(blocks[rows])
    if len(seen) > 1:
        columns = *trials.factors, Factor("block", tuple(map(str, range(len(shifts)))))
        surface = fit_surface(options, columns, np.column_stack([settings, blocks[rows]]), values, censoring)
        tried = np.random.default_rng(0).permutation(np.unique(settings, axis=0))[:_MOST_AVERAGED]
        predicted = np.vstack([surface(np.column_stack([tried, np.full(len(tried), block)])) for block in seen])
        shifts[seen] = (predicted - predicted.mean(axis=0)).mean(axis=1)
        if options.method not in ("linear", "quadratic") and (values.min() > 0 or values.max() < 0):
            logs = np.log(np.abs(predicted))
            ratios = np.exp((logs - logs.mean(axis=0)).mean(axis=1))
            misfits = [
                np.ptp(own, axis=0).sum() for own in (predicted / ratios[:, None], (predicted.T - shifts[seen]).T)
            ]
            if misfits[0] < misfits[1] or ((values - shifts[blocks[rows]]) * values).min() <= 0:
                factors[seen], shifts[seen] = ratios, 0
        values = (values - shifts[blocks[rows]]) / factors[blocks[rows]]
    average = fit_surface(options, trials.factors, settings, values, censoring, block_effects=len(seen) - 1)
    return BlockedSurface(average, factors[blocks], shifts[blocks])


def check_blocks(method: str, trials: Trials) -> None:
    """Raise `CutwiseError` if the effect of the blocks cannot be told from that of the inputs."""
    equation = own if isinstance(own := METHODS[method], EquationMethod) else EquationMethod("a straight line")
    for output in range(len(trials.outputs)) if trials.blocks is not None else ():
        assert trials.blocks is not None
        rows = trials.measured(output)
        terms = design_of(equation, trials.factors, trials.settings[rows])
        marks = trials.blocks[rows, None] == np.unique(trials.blocks[rows])[1:]
        if DesignMatrix(np.hstack([terms, marks])).rank < DesignMatrix(terms).rank + marks.shape[1]:
            raise CutwiseError(
                f"{trials.source}: the blocks in '{trials.block}' change together with the terms of "
                f"{equation.description}, so their effects cannot be told apart. "
                "Repeat some settings in several blocks, or leave out --block."
            )
