"""The profiler: a slider for each input, and each output's curve, value and interval, computed in the page itself."""

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np

from cutwise.errors import listing
from cutwise.report.blocks import Section
from cutwise.response.expressions import Expression, in_order
from cutwise.response.fitted import FittedResponse
from cutwise.response.standin import LARGEST_ERROR, make_stand_in

_MOST_CURVES = 12  # inputs; the others have only a slider
_MOST_NUMBERS = 2_100_000  # about 22 MB of the page, which only a large table of a rough function needs
_EXACT = 1e-4


def profiler_section(fitted: FittedResponse, outputs: Sequence[int], importance: np.ndarray) -> Section:
    """`importance` has a number for each input, and decides which of many inputs get curves."""
    import jinja2

    trials, stand_in = fitted.trials, make_stand_in(fitted, outputs, most_numbers=_MOST_NUMBERS)
    places = {expression: place for place, expression in enumerate(in_order(stand_in.results))}
    curves = np.argsort(-importance, kind="stable")[:_MOST_CURVES]
    model = {
        "program": [_instruction(expression, places) for expression in places],
        "setting": trials.typical_setting().tolist(),
        "inputs": [
            {"header": factor.header, "name": factor.name, "categories": factor.categories}
            | {"low": tried.min(), "high": tried.max(), "hasCurves": k in curves}
            for k, (factor, tried) in enumerate(zip(trials.factors, trials.settings.T, strict=True))
        ],
        "outputs": [
            {"header": header, "ends": [places[end] for end in output.ends]}
            | {"low": np.nanmin(values), "high": np.nanmax(values)}
            for (header, output), values in zip(stand_in.outputs.items(), trials.values.T[outputs], strict=True)
        ],
        "warnings": [places[flag] for flag in stand_in.warnings.values()],
    }
    pages = jinja2.Environment(loader=jinja2.PackageLoader("cutwise.report", "."), autoescape=True)
    text = (
        "Move a slider, or type a value. Each curve shows the prediction and its 90% interval when that input changes "
        "and the others stay as they are set."
    )
    if any(max(own.values()) > _EXACT for own in stand_in.errors.values()):
        text += f" {accuracy_sentence(stand_in.errors)}"
    return Section("Profiler", text, html=pages.get_template("profiler.html").render(model=model))


def accuracy_sentence(errors: dict[str, dict[str, float]]) -> str:
    """How far the formulas of a stand-in are from the model."""
    largest = [max(own[kind] for own in errors.values()) for kind in ("prediction_error", "interval_error")]
    prediction, interval = (f"{error:.2%}" if error >= _EXACT else f"less than {_EXACT:.2%}" for error in largest)
    words = (
        f"At test settings, the formulas differ from the model by {prediction} of an output's standard deviation in "
        f"the prediction, and by {interval} at the ends of the interval."
    )
    if rough := [name for name, own in errors.items() if max(own.values()) > LARGEST_ERROR]:
        words += f" The intervals of {listing(rough)} are therefore rough. `cutwise response predict` gives exact ones."
    return words


def _instruction(expression: Expression, places: dict[Expression, int]) -> dict[str, Any]:
    return {
        "operation": expression.operation,
        "shape": expression.shape,
        "operands": [places[operand] for operand in expression.operands],
        "numbers": base64.b64encode(expression.numbers.astype("<f8").tobytes()).decode(),
    }
