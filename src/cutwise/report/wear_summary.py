"""Either kind of wear model, and its predictions, in words and tables."""

from typing import Any

import polars as pl

from cutwise.errors import listing
from cutwise.report.blocks import Section, Summary, Table
from cutwise.report.classifier_summary import classifier_document, classifier_summary
from cutwise.report.flank_summary import flank_document, flank_summary
from cutwise.wear.classifier.fitted import FittedClassifier
from cutwise.wear.flank.fitted import FittedWear
from cutwise.wear.states import CONTINUE
from cutwise.wear.study import Study


def model_document(fitted: FittedWear | FittedClassifier) -> dict[str, Any]:
    return flank_document(fitted) if isinstance(fitted, FittedWear) else classifier_document(fitted)


def model_summary(fitted: FittedWear | FittedClassifier) -> Summary:
    return flank_summary(fitted) if isinstance(fitted, FittedWear) else classifier_summary(fitted)


def prediction_summary(fitted: FittedWear | FittedClassifier, study: Study, predictions: pl.DataFrame) -> Summary:
    latest = predictions[[int(rows[-1]) for rows in study.tool_rows]]
    actions = "; ".join(
        f"{action} for {listing(tools['tool'])}"
        for (action,), tools in latest.sort("action", maintain_order=True).group_by("action", maintain_order=True)
    )
    is_good = fitted.validation.is_sound and (latest["action"] == CONTINUE).all()
    conclusion = f"After the latest cut: {actions}. {fitted.validation.conclusion()}"
    section = Section("Each tool's latest cut", tables=[prediction_table(latest)])
    return Summary("Tool wear", conclusion, is_good, fitted.origin.is_simulated or study.is_simulated, [section])


def prediction_table(predictions: pl.DataFrame) -> Table:
    """For reading: each interval stands with its estimate."""
    rows = predictions.to_dicts()
    if "life_left" not in predictions.columns:
        return Table.of(rows)
    last = predictions.columns[predictions.columns.index("warning") :]
    longest = max(row["life_left_high"] for row in rows)
    digits = 0 if longest >= 100 else 3 if 0 < longest < 3 else 1
    for row in rows:
        wear = [row.pop(f"wear_{part} [mm]") for part in ("predicted", "low", "high")]
        life, unit = [row.pop(f"life_left{part}") for part in ("", "_low", "_high")], row.pop("life_unit")
        row["wear [mm]"] = "{:.3f} ({:.3f} to {:.3f})".format(*wear)
        row[f"life left [{unit}]" if unit else "life left"] = "{:.{n}f} ({:.{n}f} to {:.{n}f})".format(*life, n=digits)
        row |= {name: row.pop(name) for name in last}
    return Table.of(rows)
