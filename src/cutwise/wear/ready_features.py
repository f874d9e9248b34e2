"""Inputs from a study's own columns: features and conditions computed elsewhere."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from cutwise.errors import CutwiseError, listing
from cutwise.io.columns import as_text, find_column, parse_numbers, require_column
from cutwise.io.recordings import Reading
from cutwise.runtime import progress
from cutwise.units import factor, split_header
from cutwise.wear.evidence import Evidence
from cutwise.wear.study import Study, is_about_wear

_MOST_CATEGORIES = 50
_DEAD_SHARE = 1 / 20  # of the lowest value that training saw
_NOT_FEATURES = ("start", "warning")  # as `cutwise features` writes them


@dataclass(frozen=True)
class Column:
    header: str
    categories: tuple[str, ...]  # empty for numbers


@dataclass(frozen=True)
class ReadyFeatures:
    columns: tuple[Column, ...]
    kind: Literal["features"] = "features"

    @property
    def _features(self) -> list[tuple[str, str]]:
        """A header and category for each feature. A column of numbers is one feature, with no category."""
        return [(column.header, category) for column in self.columns for category in column.categories or ("",)]

    @property
    def feature_names(self) -> list[str]:
        return [f"{header}={category}" if category else header for header, category in self._features]

    @property
    def signal_names(self) -> list[str]:
        """For each feature, what to blame when it fails."""
        return [split_header(header)[0] for header, _ in self._features]

    def dead_levels(self, typical: np.ndarray) -> np.ndarray:
        """For each feature, the value under which its sensor has failed. `typical` has a row per cut."""
        lowest = np.fmin.reduce(typical, axis=0)
        is_number = [not category for _, category in self._features]
        return np.where((lowest > 0) & is_number, lowest * _DEAD_SHARE, -np.inf)

    def gather(self, study: Study, reading: Reading, *, jobs: int | None) -> list[Evidence]:
        if not study.others.width:
            raise CutwiseError(
                f"{study.source}: the model was fitted on ready-made features. "
                f"Give a study with the columns {listing(column.header for column in self.columns)}."
            )
        blocks, is_unseen = [], np.zeros(len(study.rows), bool)
        for column in self.columns:
            header = _matching_header(study, column.header)
            if column.categories:
                cells = _categories(study.others[header]).to_numpy()[:, None]
                blocks.append(cells == np.array(column.categories, dtype=object))
                is_unseen |= ~blocks[-1].any(axis=1)
            else:
                blocks.append(study.numbers(header) * _conversion(study, header, column.header))
        rows = np.column_stack(blocks).astype(np.float64)
        return [
            Evidence(row[None], ("outside_training",) if unseen else ())
            for row, unseen in zip(rows, is_unseen, strict=True)
        ]


def ready_features_of(study: Study, *, leave_out: Collection[str]) -> ReadyFeatures:
    """Every column but those in `leave_out`, the empty ones, and any that would give the answer away."""
    headers = [header for header in study.others.columns if header not in leave_out]
    if answers := [header for header in headers if is_about_wear(header)]:
        progress.note(f"Not used as inputs, because their names say that they hold the answer: {listing(answers)}.")
    columns = tuple(
        _describe(study, header)
        for header in headers
        if header not in answers
        and split_header(header)[0] not in _NOT_FEATURES
        and as_text(study.others[header]).count()
    )
    if not columns:
        raise CutwiseError(
            f"{study.source}: there is nothing to learn from. Add a 'file' column, or columns of features."
        )
    return ReadyFeatures(columns)


def _describe(study: Study, header: str) -> Column:
    cells = study.others[header]
    values, is_text = parse_numbers(cells)
    # A few words among numbers are slips, and so is `1,5`: `gather` will name the cell.
    if is_text.sum() <= values.count() or as_text(cells).str.contains(r"^-?\d+,\d+$").any():
        return Column(header, ())
    categories = _categories(cells).unique().sort()
    if len(categories) > _MOST_CATEGORIES:
        raise CutwiseError(
            f"{study.source}: column '{header}' has {len(categories)} different texts, too many for categories. "
            f'Leave it out with --ignore "{header}".'
        )
    return Column(header, tuple(categories))


def _categories(cells: pl.Series) -> pl.Series:
    return as_text(cells).str.to_lowercase().fill_null("(empty)")


def _matching_header(study: Study, header: str) -> str:
    if header in study.others:
        return header
    name, headers = split_header(header)[0], study.others.columns
    found = find_column(headers, header, source=study.source)
    return found or require_column(headers, name, source=study.source, fix="The model needs it: add it.")


def _conversion(study: Study, header: str, trained_header: str) -> float:
    scale = factor(split_header(header)[1], split_header(trained_header)[1])
    if scale is None:
        raise CutwiseError(
            f"{study.source}: column '{header}' is not in the unit of the model's '{trained_header}'. Convert it."
        )
    return scale
