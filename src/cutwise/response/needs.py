"""What each method needs of a table, checked before any fitting."""

import numpy as np

from cutwise.errors import CutwiseError
from cutwise.learn.least_squares import Design
from cutwise.learn.validation import held_out_groups
from cutwise.response.coding import fit_coding
from cutwise.response.equations import EQUATIONS, choose_terms
from cutwise.response.trials import Trials

FEWEST_SETTINGS = 5
_MOST_SETTINGS = {"svr": 3000, "network": 3000}
_MOST_TERMS = 1500


def unmet_need(method: str, trials: Trials, output: int) -> str | None:
    """Why this method cannot fit and validate this output, or None if it can."""
    rows, header = trials.measured(output), trials.outputs[output]
    settings, values = trials.settings[rows], trials.values[rows, output]
    distinct = np.unique(settings, axis=0)
    has = f"{trials.source}, column '{header}': it has {len(rows)} rows, at {len(distinct)} distinct settings"
    if len(distinct) < FEWEST_SETTINGS:
        return f"{has}. That is too few: a model needs {FEWEST_SETTINGS}. Add trials."
    if len(distinct) > _MOST_SETTINGS.get(method, np.inf):
        return f"{has}, and '{method}' takes at most {_MOST_SETTINGS[method]:,}. Keep fewer, or use 'auto'."
    if method == "power" and values.min() <= 0 <= values.max():
        row = trials.rows[rows[values.argmin()]]
        return (
            f"{trials.source}, data row {row}, column '{header}': a power law cannot give {values.min():g}. "
            "Use another method."
        )
    if method in EQUATIONS:
        coding = fit_coding(trials.factors, settings)
        terms = choose_terms(method, coding, coding(distinct))
        if len(terms.pairs) > _MOST_TERMS:
            return f"{has}, and '{method}' would have over {_MOST_TERMS:,} terms. Use fewer inputs, or 'auto'."
        fewest_training = min(len(training) for training, _ in held_out_groups(np.arange(len(distinct))))
        if Design(terms(coding(distinct))).rank >= fewest_training:
            return (
                f"{has}. That is too few to fit and check the {len(terms.pairs) + 1} terms of '{method}'. "
                "Add trials, or use 'auto'."
            )
    return None


def check_needs(method: str, trials: Trials) -> None:
    for output in range(len(trials.outputs)):
        if need := unmet_need(method, trials, output):
            raise CutwiseError(need)
