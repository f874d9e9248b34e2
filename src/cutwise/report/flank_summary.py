"""The model of flank wear, in words and tables."""

from collections import defaultdict
from typing import Any

import numpy as np

from cutwise.errors import listing
from cutwise.report.blocks import Section, Summary, Table, percent
from cutwise.report.model_facts import input_facts, ranges, shared_document
from cutwise.wear.flank.figures import WearValidation
from cutwise.wear.flank.fitted import FittedWear

_SHOWN_CHANNELS, _SHOWN_FEATURES, _LEAST_SHARE = 8, 3, 0.005
_CLOCKS = {"time": "the study's time column", "recordings": "the cutting in the recordings", "cuts": "a count of cuts"}


def flank_document(fitted: FittedWear) -> dict[str, Any]:
    """What `--json` shows of a model."""
    envelope = fitted.gauge.envelope
    return {
        "model": "wear model",
        "method": "auto",
        "limit_mm": fitted.gauge.limit,
        "life_unit": fitted.clock.unit,
        **shared_document(fitted, *envelope.features),
        "conditions": ranges(fitted.conditions.feature_names, *envelope.conditions),
        "channel_weights": channel_shares(fitted),
    }


def flank_summary(fitted: FittedWear) -> Summary:
    validation, sections = fitted.validation, []
    if validation.tools:
        sections.append(_tools(validation, fitted.clock.unit))
    if validation.policies:
        sections.append(_decision(validation))
    if fitted.gauge.inputs.importance.any():
        sections.append(_channels(fitted))
    return Summary(
        f"Flank wear from {fitted.origin.study}",
        f"{validation.conclusion()} {validation.decisions()}".strip(),
        validation.is_sound,
        fitted.origin.is_simulated,
        [*sections, Section("The model", tables=[Table((), _facts(fitted))])],
    )


def channel_shares(fitted: FittedWear) -> dict[str, float]:
    """Each channel's share of the weight, largest first."""
    shares: dict[str, float] = defaultdict(float)
    for channel, share in zip(fitted.gauge.health.channels, fitted.gauge.inputs.importance.tolist(), strict=True):
        shares[channel] += share
    return dict(sorted(shares.items(), key=lambda item: -item[1]))


def _tools(validation: WearValidation, unit: str | None) -> Section:
    rows = [
        {
            "held-out tool": tool.tool,
            "cuts measured": tool.cuts,
            "error [mm]": f"{tool.rmse_mm:.3f}",
            "with no sensors [mm]": f"{tool.baseline_rmse_mm:.3f}",
            "in the interval": percent(tool.coverage),
            f"life [{unit}]" if unit else "life": "-" if tool.life is None else float(f"{tool.life:.3g}"),
        }
        for tool in validation.tools
    ]
    return Section("Each held-out tool", tables=[Table.of(rows)])


def _decision(validation: WearValidation) -> Section:
    life = validation.life
    assert life
    rows = [
        {
            "change the tool": policy.rule,
            "past the limit": f"{policy.tools_past_limit} of {life.tools}",
            "worst wear [mm]": f"{policy.worst_wear_mm:.3f}",
            "life thrown away": percent(policy.life_thrown_away),
        }
        for policy in validation.policies
    ]
    verdict = "" if life.mean_error < life.baseline_mean_error else ", so the clock is the better guide"
    text = (
        f"On the {life.tools} tools measured at the limit, life left was off by {life.mean_error:.0%} of a life on "
        f"average; by the clock alone, {life.baseline_mean_error:.0%}{verdict}. Its interval, "
        f"{life.interval_width:.0%} of a life wide, held for {life.coverage:.0%} of cuts."
    )
    return Section("When to change the tool", text, [Table.of(rows)])


def _channels(fitted: FittedWear) -> Section:
    gauge, names, rows = fitted.gauge, fitted.inputs.feature_names, []
    correlations, order = gauge.inputs.correlations, np.argsort(-gauge.inputs.importance, kind="stable")
    for channel, share in list(channel_shares(fitted).items())[:_SHOWN_CHANNELS]:
        best = [k for k in order if gauge.health.channels[k] == channel][:_SHOWN_FEATURES]
        if share >= _LEAST_SHARE or channel == gauge.health.channels[order[0]]:
            rows.append((channel, percent(share), ", ".join(f"{names[k]} {correlations[k]:+.2f}" for k in best)))
    headers = ("channel", "weight", "features, and their correlation with wear within a tool")
    return Section("The channels and features that matter", tables=[Table(headers, rows)])


def _span(ends: list[float] | None) -> str:
    return " to ".join(dict.fromkeys(f"{end:g}" for end in ends or ()))


def _facts(fitted: FittedWear) -> list[tuple[str, str]]:
    gauge, clock, unit = fitted.gauge, fitted.clock, fitted.clock.unit or ""
    spans = ranges(fitted.conditions.feature_names, *gauge.envelope.conditions)
    conditions = [
        f"{column.header}: {listing(column.categories) or _span(spans[column.header])}"
        for column in fitted.conditions.columns
    ]
    tools = gauge.tools
    extended = (
        "" if gauge.lives.reached == tools else f"; {tools - gauge.lives.reached} of {tools} tools' curves extended"
    )
    facts = [
        *input_facts(fitted.origin, fitted.inputs),
        ("conditions", "; ".join(conditions)),
        ("age", f"from {_CLOCKS[clock.source]}; up to {gauge.envelope.oldest:.4g} {unit} in training"),
        ("wear", f"limit {gauge.limit:g} mm; up to {gauge.envelope.most_wear:.3g} mm in training"),
        ("usual life", f"{gauge.lives.usual:.4g} {unit}{extended}"),
        ("interval", "with so few tools, it rests partly on an assumed error" if tools < 9 else ""),
    ]
    return [fact for fact in facts if fact[1]]
