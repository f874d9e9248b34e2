"""An optimisation problem, parsed from the user's options: its goals, its limits, and the settings to search."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from itertools import product
from statistics import NormalDist

import numpy as np
import polars as pl

from cutwise.errors import CutwiseError
from cutwise.io.columns import (
    Texts,
    as_tuple,
    category_keys,
    factor_to_trained_unit,
    has_number_first,
    is_number,
    parse_number,
    require_column,
)
from cutwise.io.limits import check_limit
from cutwise.response.formula import Formula, Values, column, parse_formula, parse_limits
from cutwise.response.trials import LARGEST, PREDICTION_SUFFIXES, Factor, whole_table
from cutwise.units import split_header

_MOST_GOALS, _MOST_TEXTS, _MOST_OUTPUTS_IN_A_LIMIT = 8, 200, 10
_MOST_STEPS = 100_000
_DEFAULT_YIELD, _HIGHEST_YIELD = 0.99, 1 - 1e-9
_DIGITS = 7  # of a setting, relative to its range
_BEYOND_BOUNDS = 0.1  # the share of a range by which `search_box` exceeds each end


@dataclass(frozen=True)
class OptimizationRequest:
    """The options of an optimisation, as the user typed them."""

    minimize: Texts = ()
    maximize: Texts = ()
    subject_to: Texts = ()
    define: Texts = ()
    factors: Texts = ()  # "A=10:15", "A=10:15:0.5" or "B=1,2,5"
    fix: Texts = ()  # "B=2"


@dataclass(frozen=True)
class Goal:
    text: str
    formula: Formula
    sign: int  # 1 to minimise, -1 to maximise

    def loss(self, values: Values) -> np.ndarray:
        return self.sign * self.formula(values)


@dataclass(frozen=True)
class Limit:
    text: str
    violation: Formula  # at most 0 where the limit holds
    member_of: "Limit | None" = None  # the user's limit on an output that is the worst of several members


@dataclass(frozen=True)
class Tolerances:
    """The independent, normal scatter of some inputs in production, and the share of parts that must be good."""

    inputs: tuple[int, ...]  # the indices of the factors that scatter
    absolute: tuple[float, ...]  # for each of them, the standard deviation is this plus `relative` times the value
    relative: tuple[float, ...]
    required_yield: float  # the share of parts that must meet every limit
    correction: float = 0.02  # added to the reliability index, which a first-order estimate may overstate

    @property
    def index(self) -> float:
        """The reliability index to reach: the number of standard deviations from the setting to a single limit."""
        return NormalDist().inv_cdf(self.required_yield) + self.correction

    def parts(self, settings: np.ndarray, normals: np.ndarray) -> np.ndarray:
        """The parts that are `normals` (rows or 1, parts, inputs) deviations off: (rows, parts, factors)."""
        deviations = np.add(self.absolute, np.abs(settings[:, self.inputs]) * self.relative)
        return settings[:, None] + (deviations[:, None] * normals) @ np.eye(settings.shape[1])[list(self.inputs)]


@dataclass(frozen=True)
class OptimizationProblem:
    """The parsed goals, limits and defined quantities."""

    factors: tuple[Factor, ...]
    outputs: tuple[str, ...]  # headers
    defined: dict[str, Formula]
    goals: tuple[Goal, ...]
    limits: tuple[Limit, ...]
    tolerances: Tolerances | None = None

    def outputs_in(self, *formulas: Formula) -> list[str]:
        return [header for header in self.outputs if any(header in formula.uses for formula in formulas)]

    @cached_property
    def needed_outputs(self) -> list[str]:
        return self.outputs_in(*(goal.formula for goal in self.goals), *(limit.violation for limit in self.limits))

    def inputs_at(self, settings: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip((factor.header for factor in self.factors), settings.T, strict=True))

    def scores(self, values: Values, rows: int) -> np.ndarray:
        """For each row, the loss of each goal, followed by the violation of each limit."""
        columns = [*(goal.loss(values) for goal in self.goals), *(limit.violation(values) for limit in self.limits)]
        return np.column_stack([np.broadcast_to(score, rows) for score in columns])

    def defined_columns(self, values: Values, rows: int) -> list[pl.Series]:
        return [
            pl.Series(header, np.broadcast_to(formula(values), rows), nan_to_null=True)
            for header, formula in self.defined.items()
        ]


def parse_problem(
    request: OptimizationRequest, factors: Sequence[Factor], outputs: Sequence[str]
) -> OptimizationProblem:
    """Parse and check the goals, limits and definitions of a request."""
    minimize, maximize = as_tuple(request.minimize), as_tuple(request.maximize)
    subject_to, define = as_tuple(request.subject_to), as_tuple(request.define)
    if not (minimize or maximize):
        raise CutwiseError("There is no goal. Name an output with --minimize or --maximize.")
    check_limit(len(minimize + maximize), _MOST_GOALS, "goals", "The problem", "Turn some goals into limits.")
    check_limit(len(subject_to + define), _MOST_TEXTS, "limits and definitions", "The problem", "Use fewer.")

    defined, known = parse_definitions(define, factors, outputs)
    goals = [
        Goal(text, parse_formula(text, known, _quoted(option, text)), sign)
        for option, sign, texts in (("--minimize", 1, minimize), ("--maximize", -1, maximize))
        for text in dict.fromkeys(texts)
    ]
    if both := set(minimize) & set(maximize):
        raise CutwiseError(f"'{min(both)}' cannot be both minimised and maximised. Choose one.")
    limits = []
    for text in subject_to:
        for violation in parse_limits(text, known, source := _quoted("--subject-to", text)):
            check_limit(len(violation.uses & set(outputs)), _MOST_OUTPUTS_IN_A_LIMIT, "outputs", source, "Split it.")
            limits.append(Limit(text, violation))
    return OptimizationProblem(tuple(factors), tuple(outputs), defined, tuple(goals), tuple(limits))


def parse_tolerances(texts: Texts, required_yield: float | None, factors: Sequence[Factor]) -> Tolerances | None:
    """Parse texts like `t=0.1`, `t [um]=100` or `t=2%`, and a yield as a share or in percent. None means no scatter."""
    headers, found = [factor.header for factor in factors], dict[int, tuple[float, float]]()
    # A comma or a semicolon separates two items only if it follows a value, and comes before a name.
    lines = (re.sub(r"(=\s*[^=]*?)[,;](?=\s*[^\d\s,;][^=]*=)", "\\1\n", typed) for typed in as_tuple(texts))
    for text in (item for line in lines for item in line.split("\n")):
        header, _, given = (part.strip() for part in text.partition("="))
        source, (name, unit) = _quoted("--tolerance", text), split_header(header)
        if not (header and given) or given.startswith(("\u00b1", "+", "-")):
            raise CutwiseError(
                f'{source}: give an input and its standard deviation, like "t=0.1" or "t=2%". '
                "For a drawing's tolerance of plus or minus 0.3, that is usually a third: 0.1."
            )
        k = headers.index(require_column(headers, header, name, source=source, fix="These are the inputs."))
        if factors[k].categories:
            raise CutwiseError(f"{source}: '{headers[k]}' has categories, which cannot scatter. Leave it out.")
        if k in found:
            raise CutwiseError(f"{source}: '{headers[k]}' has two tolerances. Give it one.")
        number, is_relative = _number(given.removesuffix("%").strip(), source), given.endswith("%")
        if is_relative and split_header(headers[k])[1] == "%":
            raise CutwiseError(f"{source}: '{headers[k]}' is itself in %. Give its deviation without the % sign.")
        scale = factor_to_trained_unit(header, headers[k], source=source) if unit else 1.0
        found[k] = (0.0, number / 100) if is_relative else (number * scale, 0.0)
    if required_yield is not None and not found:
        raise CutwiseError('--yield needs the scatter of at least one input. Give it like --tolerance "t=0.1".')
    given_yield = _DEFAULT_YIELD if required_yield is None else required_yield
    if not 0.5 <= (share := given_yield / 100 if given_yield > 1 else given_yield) <= _HIGHEST_YIELD:
        raise CutwiseError(f"--yield must be at least 0.5 and below 1, such as 0.99 or 99, not {given_yield:g}.")
    if not (inputs := tuple(k for k in sorted(found) if any(found[k]))):
        return None
    return Tolerances(inputs, tuple(found[k][0] for k in inputs), tuple(found[k][1] for k in inputs), share)


def require_variation(problem: OptimizationProblem, settings: np.ndarray) -> None:
    """Refuse a tolerance on an input that is the same in all these settings, which are those with results."""
    for k in problem.tolerances.inputs if problem.tolerances else ():
        if len(np.unique(settings[:, k])) == 1:
            raise CutwiseError(
                f"--tolerance: '{problem.factors[k].header}' has one value in all rows with results, so the effect of "
                "its scatter is unknown. Add rows that vary it, or leave it out."
            )


def parse_definitions(
    define: Sequence[str], factors: Sequence[Factor], outputs: Sequence[str]
) -> tuple[dict[str, Formula], dict[str, Formula]]:
    """By header: the defined quantities, and everything that a later formula may use."""
    check_limit(len(define), _MOST_TEXTS, "definitions", "The problem", "Use fewer.")
    numeric = [factor.header for factor in factors if not factor.categories]
    known = {header: column(header) for header in (*numeric, *outputs)}
    taken = {"warning", "status", *(factor.name for factor in factors), *(split_header(name)[0] for name in outputs)}
    taken |= {f"{split_header(header)[0]}_{part}" for header in outputs for part in PREDICTION_SUFFIXES}
    defined = {}
    for text in define:
        header, _, formula = (part.strip() for part in text.partition("="))
        if not (header and formula) or split_header(header)[0] in taken:
            raise CutwiseError(f'{_quoted("--define", text)}: give an unused name and a formula, like "MRR=vc*f*ap".')
        known[header] = defined[header] = parse_formula(formula, known, _quoted("--define", text))
        taken.add(split_header(header)[0])
    return defined, known


@dataclass(frozen=True)
class FactorValues:
    """The values that a factor may take: a range, a range in steps, a list of numbers, or a list of categories."""

    header: str
    span: tuple[float, float] | None = None  # the ends of a range
    numbers: tuple[float, ...] = ()  # the listed levels, if they are numbers, or every step of a range
    texts: tuple[str, ...] = ()  # the listed levels, as typed
    step: float | None = None  # of a range, which then ends at its last whole step

    @property
    def is_category(self) -> bool:
        return not (self.span or self.numbers)


def parse_factor_values(text: str, option: str = "--factor") -> FactorValues:
    """Parse a text like `A=10:20`, `A=10:20:0.5`, `B=1,2,5` or `coolant=dry,flood`."""
    header, _, given = (part.strip() for part in text.partition("="))
    source = _quoted(option, text)
    if not (header and given):
        raise CutwiseError(f'{source}: this is not NAME=VALUES. Write it like "A=10:20" or "B=1,2,5".')
    ends = [end.strip() for end in given.split(":")]
    is_listed = ";" in given or ("," in given and not all(map(is_number, ends)) and len(ends) > 2)
    if len(ends) > 1 and not is_listed:
        numbers = [_number(end, source) for end in ends]
        if len(numbers) > 3 or numbers[1] - numbers[0] <= 1e-9 * max(map(abs, numbers[:2])):
            raise CutwiseError(
                f"{source}: write a range as LOW:HIGH or LOW:HIGH:STEP with LOW below HIGH, or list levels like 1,2,5."
            )
        if len(numbers) == 3:
            steps = _steps(numbers[0], numbers[1], numbers[2], source)
            return FactorValues(header, span=(steps[0], steps[-1]), numbers=steps, step=numbers[2])
        return FactorValues(header, span=(numbers[0], numbers[1]))

    texts = tuple(level.strip() for level in given.split(";" if ";" in given else ",") if level.strip())
    if not texts or re.fullmatch(r"-?[\d.]+\s*(-|\u2013|\.\.+|to)\s*-?[\d.]+", given):
        raise CutwiseError(f'{source}: write a range with a colon, like "A=10:20", or levels like "B=1,2,5".')
    # As in a table, a few words among numbers are taken as typing errors, and are refused.
    is_numeric = 2 * sum(map(is_number, texts)) >= len(texts) or all(has_number_first(t) and " " in t for t in texts)
    levels = tuple(_number(level, source) for level in texts) if is_numeric else ()
    if len(set(levels or category_keys(pl.Series(texts)))) < len(texts):
        raise CutwiseError(f"{source}: a level is listed twice. If you use decimal commas, put ; between levels.")
    return FactorValues(header, numbers=levels, texts=texts)


def _steps(low: float, high: float, step: float, source: str) -> tuple[float, ...]:
    if not 0 < step <= (high - low) * (1 + 1e-9):
        raise CutwiseError(f"{source}: in LOW:HIGH:STEP, the step must be above 0, and at most HIGH minus LOW.")
    count = int(min((high - low) / step * (1 + 1e-9), 1e18))
    check_limit(count, _MOST_STEPS, "steps", source, "Use a larger step, or none.")
    first, each = Decimal(repr(low)), Decimal(repr(step))  # in decimal arithmetic, 0.1 + 2 * 0.1 is 0.3
    return tuple(float(first + k * each) for k in range(count + 1))


def _number(text: str, source: str) -> float:
    number = parse_number(text)
    if number is None or not math.isfinite(number) or abs(number) > LARGEST:
        raise CutwiseError(
            f"{source}: '{text[:40]}' is not a plain number. Use a decimal point, and put a unit with the name, "
            'as in "A [mm]=10:20".'
        )
    return number


def values_between(low: float | np.ndarray, high: float | np.ndarray, shares: np.ndarray, *, digits: int) -> np.ndarray:
    """Values from `low` at 0 to `high` at 1, rounded to about `digits` digits of the span, but exact at the ends."""
    places = digits - np.floor(np.log10(high - low))
    up, down = 10 ** np.maximum(places, 0), 10 ** np.maximum(-places, 0)  # `np.round` takes only one number of places
    values = np.rint((low + (high - low) * shares) * up / down) * down / up
    return np.where(shares <= 0, low, np.where(shares >= 1, high, values.clip(low, high)))


@dataclass(frozen=True)
class SearchSpace:
    """The settings that a search may choose, mapped to a unit box.

    A point has a coordinate from 0 to 1 for each factor. Listed levels divide that interval into equal parts.
    """

    levels: tuple[np.ndarray, ...]  # for each factor: its levels in order, or the two ends of its range
    is_range: np.ndarray
    stepped: tuple[int, ...] = ()  # the factors whose levels are the steps of a range

    @property
    def counts(self) -> np.ndarray:
        return np.array([len(levels) for levels in self.levels])

    @property
    def varied_inputs(self) -> int:
        """The number of inputs that are not held at one value."""
        return int(np.sum(self.counts > 1))

    @property
    def size(self) -> float:
        return math.inf if self.is_range.any() else math.prod(self.counts.tolist())

    @property
    def search_box(self) -> np.ndarray:
        """Bounds of shape (factors, 2). They exceed the box along each range, so that a search often tries its ends."""
        return [0, 1] + np.outer(self.is_range, [-1, 1]) * _BEYOND_BOUNDS

    def without_steps(self) -> "SearchSpace":
        """The space in which each range that has steps is continuous."""
        levels = tuple(own[[0, -1]] if k in self.stepped else own for k, own in enumerate(self.levels))
        return SearchSpace(levels, self.is_range | np.isin(np.arange(len(levels)), self.stepped))

    def settings_at(self, points: np.ndarray) -> np.ndarray:
        """The setting at each point. A point outside the box is first clipped to it."""
        (low, high), points = self._ends, points.clip(0, 1)
        settings = values_between(low, high, points, digits=_DIGITS)
        for k, levels in self._listed:
            settings[:, k] = levels[np.minimum((points[:, k] * len(levels)).astype(int), len(levels) - 1)]
        return settings

    def points_at(self, settings: np.ndarray) -> np.ndarray:
        """The nearest point of the box to each setting."""
        low, high = self._ends
        points = ((settings - low) / (high - low)).clip(0, 1)
        for k, levels in self._listed:
            points[:, k] = (np.searchsorted((levels[1:] + levels[:-1]) / 2, settings[:, k]) + 0.5) / len(levels)
        return points

    @cached_property
    def _ends(self) -> np.ndarray:
        """The low and the high end of each range. An input with listed levels gets 0 and 1."""
        pairs = zip(self.levels, self.is_range, strict=True)
        return np.array([levels if is_range else (0, 1) for levels, is_range in pairs], float).T

    @cached_property
    def _listed(self) -> list[tuple[int, np.ndarray]]:
        return [(k, levels) for k, levels in enumerate(self.levels) if not self.is_range[k]]

    def contains(self, settings: np.ndarray) -> np.ndarray:
        """Whether each setting is one that a search may choose."""
        rounding = 1e-9 * np.abs(settings).max(axis=0) + 10.0**-_DIGITS * np.array([*map(np.ptp, self.levels)])
        return (np.abs(self.settings_at(self.points_at(settings)) - settings) <= rounding).all(axis=1)

    def corners(self, most: int, random: "np.random.Generator") -> np.ndarray:
        """Every combination of the levels and the ends of the ranges, or `most` random ones if there are more."""
        marks = [
            np.array([0.0, 1.0]) if is_range else (np.arange(count) + 0.5) / count
            for count, is_range in zip(self.counts, self.is_range, strict=True)
        ]
        if math.prod(map(len, marks)) <= most:
            return np.array(list(product(*marks)))
        return np.column_stack([random.choice(options, most) for options in marks])


def parse_search_space(request: OptimizationRequest, factors: Sequence[Factor], tried: np.ndarray) -> SearchSpace:
    """The range or the categories of each input in the `tried` settings, unless the request gives others."""
    levels = [
        np.unique(values if factor.categories else [values.min(), values.max()])
        for factor, values in zip(factors, tried.T, strict=True)
    ]
    is_range = [not factor.categories and len(ends) > 1 for factor, ends in zip(factors, levels, strict=True)]
    headers, changed, stepped = [factor.header for factor in factors], set(), []
    for option, texts in (("--factor", request.factors), ("--fix", request.fix)):
        for text in as_tuple(texts):
            choice, source = parse_factor_values(text, option), _quoted(option, text)
            names = choice.header, split_header(choice.header)[0]
            k = headers.index(require_column(headers, *names, source=source, fix="These are the inputs."))
            if k in changed:
                raise CutwiseError(f"{source}: '{headers[k]}' is set twice. Give it one --factor or one --fix.")
            if option == "--fix" and len(choice.texts) != 1:
                raise CutwiseError(f"{source}: give one value, with a decimal point. For several, use --factor.")
            levels[k], is_range[k] = _levels_of(choice, factors[k], source), bool(choice.span and not choice.step)
            stepped += [k] if choice.step else []
            changed.add(k)
    return SearchSpace(tuple(levels), np.array(is_range), tuple(stepped))


def _levels_of(choice: FactorValues, factor: Factor, source: str) -> np.ndarray:
    if factor.categories and choice.span:
        raise CutwiseError(f"{source}: '{factor.header}' has categories, not a range. List those that you want.")
    if choice.is_category or factor.categories:
        cells = whole_table(pl.DataFrame({factor.header: choice.texts}), source)
        return np.unique(factor.read(cells, factor.header))
    has_unit = split_header(choice.header)[1]
    scale = factor_to_trained_unit(choice.header, factor.header, source=source) if has_unit else 1.0
    return np.unique(np.array(choice.numbers or choice.span) * scale)


def settings_table(factors: Sequence[Factor], settings: np.ndarray) -> pl.DataFrame:
    """The settings as a table, with the names of the categories in place of their indices."""
    columns = {
        factor.header: pl.Series(factor.categories).gather(values.astype(int)) if factor.categories else values
        for factor, values in zip(factors, settings.T, strict=True)
    }
    return pl.DataFrame(columns)


def _quoted(option: str, text: str) -> str:
    return f"{option} '{text[:80]}'"
