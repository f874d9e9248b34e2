"""An equation as text: in the units of the table, and in coded inputs that run from -1 to 1."""

import math
from collections.abc import Sequence

import numpy as np

from cutwise.learn.scaling import LARGEST_LOG
from cutwise.response.equations import ONE, Equation
from cutwise.response.methods import Surface
from cutwise.response.trials import NUMERIC, Factor

_FEWEST_DIGITS, _MOST_DIGITS = 6, 17
_TOLERANCE = 1e-5  # the share of the output's range by which rounding the coefficients may change a result
_NEGLIGIBLE = 1e-8  # a term below this share of the range is only rounding, and is printed as 0


class EquationText:
    """The right-hand sides of a surface's equation. `[tool = B]` is 1 for that category, and 0 otherwise."""

    def __init__(self, surface: Surface, factors: Sequence[Factor], settings: np.ndarray) -> None:
        assert isinstance(surface.predictor, Equation)
        self._equation, self._unit, encoding = surface.predictor, surface.output_scale, surface.encoding
        self._is_numeric = encoding.categories == NUMERIC
        self._labels = [
            factors[k].name if category == NUMERIC else f"[{factors[k].name} = {factors[k].categories[category]}]"
            for k, category in zip(encoding.factor_of, encoding.categories, strict=True)
        ]
        self._scales = np.where(self._is_numeric, encoding.scales, 1)
        self._centres, self._halves = np.zeros(len(self._labels)), np.ones(len(self._labels))
        numbers = settings[:, encoding.factor_of[self._is_numeric]]
        self._centres[self._is_numeric], self._halves[self._is_numeric] = _coding(numbers)
        self._range = float(np.ptp(surface(settings))) / abs(self._unit)

    def natural(self) -> str:
        equation = self._equation
        if equation.is_power:
            return self._product(np.ones(len(self._labels)))
        scales = np.append(self._scales, 1)[equation.terms.pairs].prod(axis=1)
        # Over a narrow range of an input, large terms nearly cancel, and so need more digits.
        size = abs(equation.intercept) + np.abs(equation.coefficients).sum()
        digits = _digits(size / max(self._range, 1e-9 * size, 1e-300))
        coefficients = np.where(np.abs(equation.coefficients) < _NEGLIGIBLE * self._range, 0, equation.coefficients)
        return self._sum(equation.intercept, coefficients / scales, self._labels, digits)

    def coded(self) -> str:
        """In a polynomial, `A'` is the coded input. A power law has each input over its value at the centre."""
        equation = self._equation
        if equation.is_power:
            return self._product(np.abs(self._centres))
        centres, halves = (np.append(own / self._scales, last) for own, last in [(self._centres, 1), (self._halves, 0)])
        (first, second), given = equation.terms.pairs.T, equation.coefficients
        slopes = np.zeros(len(centres))
        np.add.at(slopes, first, given * halves[first] * centres[second])
        np.add.at(slopes, second, given * halves[second] * centres[first])
        coefficients = np.where(second == ONE, slopes[first], given * halves[first] * halves[second])
        coefficients[np.abs(coefficients) < _NEGLIGIBLE * self._range] = 0
        intercept = equation.intercept + given @ (centres[first] * centres[second])
        labels = [
            label + "'" * bool(is_numeric) for label, is_numeric in zip(self._labels, self._is_numeric, strict=True)
        ]
        digits = _digits(1e-3 * abs(intercept) / max(self._range, 1e-9))
        text = self._sum(intercept, coefficients, labels, digits)
        codings = [
            f"{label}' = ({label} {'+' if centre < 0 else '-'} {abs(centre):.10g}) / {half:.10g}"
            for label, centre, half, is_numeric in zip(
                self._labels, self._centres, self._halves, self._is_numeric, strict=True
            )
            if is_numeric
        ]
        return f"{text}, where {', '.join(codings)}" if codings else text

    def _sum(self, intercept: float, coefficients: np.ndarray, labels: list[str], digits: int) -> str:
        text = f"{intercept * self._unit:.{digits}g}"
        for (first, second), value in zip(self._equation.terms.pairs, coefficients * self._unit, strict=True):
            term = labels[first] + ("" if second == ONE else "^2" if second == first else f" * {labels[second]}")
            text += f" {'-' if value < 0 else '+'} {abs(value):.{digits}g} * {term}"
        return text

    def _product(self, references: np.ndarray) -> str:
        """A power law of each input over its reference."""
        equation, parts = self._equation, []
        columns, has_log = equation.terms.pairs[:, 0], equation.terms.log_floors > 0
        logs = np.log(
            np.abs(self._scales) / np.where(has_log, references, 1), where=has_log, out=np.zeros(len(has_log))
        )
        log_constant = equation.intercept - equation.coefficients @ logs[columns]
        digits = _digits(np.abs(equation.coefficients) @ (1 + np.abs(logs[columns])) / 2)
        for k, exponent in zip(columns, equation.coefficients, strict=True):
            if has_log[k]:
                base = self._labels[k] if self._scales[k] > 0 else f"(-{self._labels[k]})"
                base = base if references[k] == 1 else f"({base} / {references[k]:.10g})"
                parts.append(f"{base}^{exponent:.{digits}g}")
            else:
                parts.append(f"exp({exponent / self._scales[k]:.{digits}g} * {self._labels[k]})")
        if abs(log_constant) < LARGEST_LOG:
            return " * ".join([f"{self._unit * np.exp(log_constant):.{digits}g}", *parts])
        return " * ".join([f"{self._unit:.{digits}g} * exp({log_constant:.{digits}g})", *parts])


def _digits(size: float) -> int:
    """The significant digits that terms need if together they are `size` times as large as the output's range."""
    return min(max(math.ceil(math.log10(max(size, 1e-9) / _TOLERANCE)), _FEWEST_DIGITS), _MOST_DIGITS)


def _coding(settings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre of each input, and the distance that is coded as 1: to its ends, or to a composite plan's cube."""
    centres, halves = (settings.max(axis=0) + settings.min(axis=0)) / 2, np.ptp(settings, axis=0) / 2
    distances = np.abs(settings - centres)
    moved = (distances > 0.01 * halves).sum(axis=1)
    cube = distances[moved > 1]
    is_composite = (
        len(cube) >= 4 and (moved == 1).any() and np.allclose(cube, cube[0], rtol=0.01, atol=0) and cube.all()
    )
    return centres, cube.mean(axis=0) if is_composite else halves
