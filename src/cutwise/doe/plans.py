"""A plan of runs in real units."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from cutwise.doe.arrays import spread_out
from cutwise.doe.choose import choose_design
from cutwise.errors import CutwiseError, listing
from cutwise.io.columns import Texts, as_tuple
from cutwise.io.limits import RUNS, check_limit
from cutwise.response.optimum.choices import Choice, parse_choice
from cutwise.response.optimum.space import between
from cutwise.units import split_header

_MOST_FACTORS = 100


@dataclass(frozen=True)
class Plan:
    table: pl.DataFrame  # `run`, and a column for each factor
    design: str
    reason: str


def plan_runs(
    factors: Texts,
    *,
    design: str = "auto",
    runs: int | None = None,
    levels: int | None = None,
    repeats: int = 1,
    seed: int = 0,
) -> Plan:
    """The runs to make, in a random order.

    A factor is a range, "A [mm]=10:20", or its levels, "B=1,2,5" or "coolant=dry,flood". `design` is "auto",
    an orthogonal array such as "L25", "lhs", "ccd", "bbd" or "factorial". `levels` is how many to take from each range.
    """
    choices = [parse_choice(text) for text in as_tuple(factors)]
    _check(choices)
    if min(2 if runs is None else runs, 2 if levels is None else levels, repeats + 1) < 2:
        raise CutwiseError("A plan needs at least 2 runs, 2 levels and 1 repeat.")
    check_limit(max(runs or 0, levels or 0), RUNS, "runs", "The plan", "Ask for fewer.")
    is_fixed = [len(choice.texts) == 1 for choice in choices]
    varied = [choice for choice, fixed in zip(choices, is_fixed, strict=True) if not fixed]
    if not varied:
        raise CutwiseError('No factor varies. Give at least one, like --factor "A=10:20".')

    chosen, reason = choose_design(design, varied, runs=runs, levels=levels, seed=seed)
    check_limit(chosen.runs * repeats, RUNS, "runs", "The plan", "Ask for fewer repeats.")
    order = np.random.default_rng(seed).permutation(chosen.runs * repeats) % chosen.runs
    places = np.zeros((len(order), len(choices)), int)
    places[:, np.logical_not(is_fixed)] = (spread_out(chosen.levels) if chosen.is_array else chosen.levels)[order]
    is_stratified = chosen.is_stratified and levels is None
    columns = [_column(choice, own, is_stratified) for choice, own in zip(choices, places.T, strict=True)]
    return Plan(pl.DataFrame([pl.Series("run", np.arange(len(order)) + 1), *columns]), chosen.name, reason)


def _check(choices: list[Choice]) -> None:
    check_limit(len(choices), _MOST_FACTORS, "factors", "The plan", "Keep fewer.")
    names = [split_header(choice.header)[0] for choice in choices]
    if twice := sorted({name for name in names if names.count(name) > 1}):
        raise CutwiseError(f"--factor gives {listing(twice)} twice. Give each factor once.")
    if taken := [name for name in names if name.lower() in ("run", "status", "deck")]:
        raise CutwiseError(f"--factor '{taken[0]}': that name has a meaning of its own in runs. Choose another.")


def _column(choice: Choice, places: np.ndarray, is_stratified: bool) -> pl.Series:
    if choice.is_category:
        return pl.Series(choice.header, choice.texts).gather(places)
    if choice.span:
        count = places.max() + 1
        shares = (places + 0.5) / count if is_stratified else places / (count - 1)
        values = between(*choice.span, shares, digits=math.ceil(math.log10(count)) + (2 if is_stratified else 4))
    else:
        values = np.sort(choice.numbers)[places]
    is_whole = (values == values.round()).all() and np.abs(values).max() < 2**53
    return pl.Series(choice.header, values.astype(np.int64) if is_whole else values)
