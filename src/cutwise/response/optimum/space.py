"""The settings that a search may choose from, as a unit box."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import polars as pl

from cutwise.errors import CutwiseError
from cutwise.io.columns import as_tuple, require_column
from cutwise.io.variables import conversion
from cutwise.response.factors import Factor, whole_table
from cutwise.response.optimum.choices import Choice, parse_choice
from cutwise.response.optimum.problem import Request
from cutwise.units import split_header

_DIGITS = 7
_BEYOND_WALLS = 0.1


def between(low: float, high: float, shares: np.ndarray, *, digits: int) -> np.ndarray:
    """Values from `low` at 0 to `high` at 1, rounded to about `digits` digits of the span, but exact at the ends."""
    values = np.round(low + (high - low) * shares, digits - math.floor(math.log10(high - low)))
    return np.where(shares <= 0, low, np.where(shares >= 1, high, np.clip(values, low, high)))


@dataclass(frozen=True)
class Space:
    """A point has a coordinate from 0 to 1 for each factor. Listed levels share that span equally."""

    levels: tuple[np.ndarray, ...]  # for each factor: its levels in order, or the two ends of its range
    is_range: np.ndarray

    @property
    def counts(self) -> np.ndarray:
        return np.array([len(own) for own in self.levels])

    @property
    def size(self) -> float:
        return math.inf if self.is_range.any() else math.prod(self.counts.tolist())

    @property
    def search_box(self) -> np.ndarray:
        """(factors, 2): wider than the box along each range, so that an evolution often lands on a wall."""
        return [0, 1] + np.outer(self.is_range, [-1, 1]) * _BEYOND_WALLS

    def settings_at(self, points: np.ndarray) -> np.ndarray:
        """Points beyond the box land on its walls."""
        columns = [
            between(own[0], own[1], share, digits=_DIGITS)
            if is_range
            else own[np.minimum((share * len(own)).astype(int), len(own) - 1)]
            for own, is_range, share in zip(self.levels, self.is_range, np.clip(points, 0, 1).T, strict=True)
        ]
        return np.column_stack(columns)

    def points_at(self, settings: np.ndarray) -> np.ndarray:
        """The nearest points of the box."""
        columns = [
            np.interp(values, own, [0, 1]) if is_range else (np.abs(values[:, None] - own).argmin(1) + 0.5) / len(own)
            for own, is_range, values in zip(self.levels, self.is_range, settings.T, strict=True)
        ]
        return np.column_stack(columns)

    def holds(self, settings: np.ndarray) -> np.ndarray:
        rounding = 1e-9 * np.abs(settings).max(axis=0) + 10.0**-_DIGITS * np.array([*map(np.ptp, self.levels)])
        return (np.abs(self.settings_at(self.points_at(settings)) - settings) <= rounding).all(axis=1)

    def corners(self, most: int, random: np.random.Generator) -> np.ndarray:
        """Each combination of levels and of the ranges' ends, or `most` of them."""
        marks = [
            np.array([0.0, 1.0]) if is_range else (np.arange(count) + 0.5) / count
            for count, is_range in zip(self.counts, self.is_range, strict=True)
        ]
        if math.prod(map(len, marks)) <= most:
            return np.array(list(product(*marks)))
        return np.column_stack([random.choice(own, most) for own in marks])


def space_of(request: Request, factors: Sequence[Factor], tried: np.ndarray) -> Space:
    """Each input's range or categories in the `tried` settings, but for those that the request changes."""
    levels = [
        np.unique(own if factor.categories else [own.min(), own.max()])
        for factor, own in zip(factors, tried.T, strict=True)
    ]
    is_range = [not factor.categories and len(own) > 1 for factor, own in zip(factors, levels, strict=True)]
    headers, changed = [factor.header for factor in factors], set()
    for option, texts in (("--factor", request.factors), ("--fix", request.fix)):
        for text in as_tuple(texts):
            choice, source = parse_choice(text, option), f"{option} '{text[:80]}'"
            names = choice.header, split_header(choice.header)[0]
            k = headers.index(require_column(headers, *names, source=source, fix="These are the inputs."))
            if k in changed:
                raise CutwiseError(f"{source}: '{headers[k]}' is set twice. Give it one --factor or one --fix.")
            if option == "--fix" and len(choice.texts) != 1:
                raise CutwiseError(f"{source}: give one value, with a decimal point. For several, use --factor.")
            levels[k], is_range[k] = _levels_of(choice, factors[k], source), bool(choice.span)
            changed.add(k)
    return Space(tuple(levels), np.array(is_range))


def _levels_of(choice: Choice, factor: Factor, source: str) -> np.ndarray:
    if factor.categories and choice.span:
        raise CutwiseError(f"{source}: '{factor.header}' has categories, not a range. List those that you want.")
    if choice.is_category or factor.categories:
        cells = whole_table(pl.DataFrame({factor.header: choice.texts}), source)
        return np.unique(factor.read(cells, factor.header))
    scale = conversion(choice.header, factor.header, source=source) if split_header(choice.header)[1] else 1.0
    return np.unique(np.array(choice.span or choice.numbers) * scale)


def settings_table(factors: Sequence[Factor], settings: np.ndarray) -> pl.DataFrame:
    return pl.DataFrame([
        pl.Series(factor.header, factor.categories).gather(own.astype(int))
        if factor.categories
        else pl.Series(factor.header, own)
        for factor, own in zip(factors, settings.T, strict=True)
    ])  # fmt: skip
