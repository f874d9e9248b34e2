"""A wear model, a wear classifier and their predictions, in words and tables."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import pairwise
from typing import Any

import numpy as np

from cutwise.errors import listing
from cutwise.report.blocks import Section, Summary, Table, counted, percent
from cutwise.report.life import LifeReport
from cutwise.units import base_name, join_header
from cutwise.wear.classifier import FittedClassifier, assess_state
from cutwise.wear.flank import FittedWear
from cutwise.wear.model import Fitted
from cutwise.wear.own_features import SensorsWithOwnFeatures
from cutwise.wear.regression import WearRegressor
from cutwise.wear.sensors import Sensors
from cutwise.wear.tool_life import FittedLife
from cutwise.wear.validation import LifeErrors, Policy
from cutwise.wear.wear_rate import WearRate

_SHOWN_CHANNELS, _SHOWN_FEATURES, _LEAST_SHARE = 8, 3, 0.005
_CLOCKS = {"time": "the study's time column", "recordings": "the cutting in the recordings", "cuts": "a count of cuts"}


def model_document(fitted: Fitted) -> dict[str, Any]:
    """What `--json` shows of a model."""
    origin, names = fitted.origin, fitted.inputs.feature_names
    shared = {
        "kind": "model",
        "conclusion": fitted.validation.conclusion(),
        "study": origin.study,
        "simulated": origin.is_simulated,
        "tools": origin.tools,
        "cuts": origin.cuts,
        "unmeasured_cuts": origin.unmeasured_cuts,
        "inputs": asdict(fitted.inputs, dict_factory=lambda items: {k: v for k, v in items if k != "given_alike"}),
        "validation": asdict(fitted.validation),
    }
    if isinstance(fitted, FittedLife):
        report, signals = LifeReport(fitted), fitted.predictor.signals
        return {
            "model": "life model",
            "method": "auto",
            "risk": fitted.risk,
            "recommendation": report.recommendation(),
            "life_unit": fitted.clock.unit,
            **shared,
            **report.document(),
            "wear_rate_exponents": _exponents(fitted, fitted.predictor.lifetime.rate),
            "channel_weights": _channel_shares(signals.regressor) if signals else {},
        }
    shared["edges_mm"] = fitted.edges
    if isinstance(fitted, FittedWear):
        return {
            "model": "wear model",
            "method": "auto",
            "limit_mm": fitted.limit,
            "risk": fitted.risk,
            "recommendation": fitted.validation.recommendation(),
            "life_unit": fitted.clock.unit,
            **shared,
            "training_ranges": _ranges(names, *fitted.regressor.envelope.features),
            "conditions": _ranges(fitted.conditions.feature_names, *fitted.regressor.envelope.conditions),
            "wear_rate_exponents": _exponents(fitted, fitted.regressor.rate),
            "channel_weights": _channel_shares(fitted.regressor),
        }
    return {
        "model": "wear classifier",
        "method": "paper",
        **shared,
        "training_ranges": _ranges(names, fitted.classifier.lowest, fitted.classifier.highest),
        "training_rows": fitted.training_rows,
        "states": dict(zip(fitted.states, fitted.cuts_per_state, strict=True)),
        "C": fitted.C,
        "gamma": fitted.gamma,
    }


def model_summary(fitted: Fitted) -> Summary:
    origin, validation = fitted.origin, fitted.validation
    if isinstance(fitted, FittedLife):
        report, signals = LifeReport(fitted), fitted.predictor.signals
        subject, sections, advice = "Tool life", report.sections(), report.recommendation()
        sections += _channels(fitted, signals.regressor, "the share of life used") if signals else []
        facts = report.facts() | _age_facts(fitted, fitted.predictor.lifetime.rate, fitted.tools.conditions)
        facts["age"] += f"; up to {fitted.tools.ages.max():.4g} {fitted.clock.unit or ''} in training"
    elif isinstance(fitted, FittedWear):
        subject, sections, facts = "Flank wear", _flank_sections(fitted), _flank_facts(fitted)
        advice = f"{fitted.validation.decisions()} {fitted.validation.recommendation()}"
        if "'change'" in fitted.validation.recommendation():
            advice += (
                f" 'change' comes at a risk of {fitted.risk * 100:g}% that the next cut passes {fitted.limit:g} mm."
            )
    else:
        subject, sections, facts = "Wear states", _classifier_sections(fitted), _classifier_facts(fitted)
        advice = fitted.validation.decisions()
    rows = [(name, fact) for name, fact in (_input_facts(fitted) | facts).items() if fact]
    sections.append(Section("The model", tables=[Table((), rows)]))
    parts = [validation.conclusion(), advice.strip()]
    is_advice_first = isinstance(fitted, FittedLife) and validation.is_sound
    conclusion = " ".join(parts[::-1] if is_advice_first else parts).strip()
    return Summary(f"{subject} from {origin.study}", conclusion, validation.is_sound, origin.is_simulated, sections)


def _ranges(names: list[str], lowest: np.ndarray, highest: np.ndarray) -> dict[str, list[float] | None]:
    pairs = zip(names, lowest.tolist(), highest.tolist(), strict=True)
    return {name: None if np.isnan(low) else [low, high] for name, low, high in pairs}


def _input_facts(fitted: Fitted) -> dict[str, str]:
    origin, inputs = fitted.origin, fitted.inputs
    unmeasured = f", {origin.unmeasured_cuts} unmeasured" if origin.unmeasured_cuts else ""
    study = f"{origin.study}: {counted(origin.tools, 'tool')}, {counted(origin.cuts, 'cut')} measured{unmeasured}"
    study = study if origin.cuts else f"{origin.study}: {counted(origin.tools, 'tool')}"
    if not isinstance(inputs, Sensors):
        return {"study": study, "features": listing(column.header for column in inputs.columns)}
    scales = [f"{channel.name} x {channel.gain:g}" for channel in inputs.channels if channel.gain != 1]
    window, part = inputs.windowing, inputs.reading
    own = inputs.own.columns if isinstance(inputs, SensorsWithOwnFeatures) else ()
    return {
        "study": study,
        "channels": listing((join_header(channel.name, channel.unit) for channel in inputs.channels), 16),
        "further features": listing(window.further.names, 16),
        "own features": listing(column.header for column in own),
        "windows": f"{window.window:g} s every {window.hop or window.window:g} s, at {inputs.rate:g} Hz",
        "levels": _levels(inputs),
        "scale": listing(scales, 16),
        "from": f"{part.start:g} s" if part.start else "",
        "to": f"{part.stop:g} s" if part.stop else "",
    }


def _levels(sensors: Sensors) -> str:
    zeroed, how = sensors.zeroed_channels, "zeroed on the air before and after each cut"
    if len(zeroed) == len(sensors.channels):
        return how
    return f"{listing(zeroed, 16)} {how}; the others as recorded" if zeroed else "as recorded, not zeroed"


def _flank_sections(fitted: FittedWear) -> list[Section]:
    validation = fitted.validation
    rows = [
        {
            "held-out tool": tool.tool,
            "cuts measured": tool.cuts,
            "RMSE [mm]": f"{tool.rmse_mm:.3f}",
            "RMSE without sensors [mm]": f"{tool.baseline_rmse_mm:.3f}",
            "interval coverage": percent(tool.coverage),
            join_header("life", fitted.clock.unit): "-" if tool.life is None else float(f"{tool.life:.3g}"),
        }
        for tool in validation.tools
    ]
    if validation.sensor_weight is None:
        rows = [{name: cell for name, cell in row.items() if "sensors" not in name} for row in rows]
    if failed := [k for k, tool in enumerate(validation.tools) if tool.fault]:
        rows = [row | {"the model failed": tool.fault} for row, tool in zip(rows, validation.tools, strict=True)]
    sections = (
        [Section("Each held-out tool", tables=[replace(Table.from_records(rows), marked=failed)])] if rows else []
    )
    if validation.life:
        sections.append(_when_to_change(validation.life, validation.policies, fitted))
    return sections + _channels(fitted, fitted.regressor, "wear")


def _when_to_change(life: LifeErrors, policies: Sequence[Policy], fitted: FittedWear) -> Section:
    rows = [
        {
            "change the tool": policy.rule + " (recommended)" * policy.is_recommended,
            "tools past the limit": f"{policy.tools_past_limit} of {life.tools}",
            "worst wear [mm]": f"{policy.worst_wear_mm:.3f}",
            "tool life unused": percent(policy.life_thrown_away),
        }
        for policy in policies
    ]
    verdict = "" if life.mean_error < life.baseline_mean_error else ", so age is the better guide"
    text = (
        f"On the {life.tools} tools that reached the wear limit or ended, the mean error of the remaining useful "
        f"life was {life.mean_error:.0%} of a tool's life. From the tool's age alone it was "
        f"{life.baseline_mean_error:.0%}{verdict}. The 90% interval was {life.interval_width:.0%} of a life wide, and "
        f"contained the true remaining life for {life.coverage:.0%} of cuts. The shortest life so far is scored with "
        f"each tool's own life left out. The advice is 'change' once the risk of passing {fitted.limit:g} mm in "
        f"the next cut is {fitted.risk * 100:g}%. It is 'inspect' from a risk of 5%, or if the signals look strange."
    )
    return Section("When to change the tool", text, [Table.from_records(rows)])


def _channels(fitted: Fitted, regressor: WearRegressor, target: str) -> list[Section]:
    if not (regressor.with_fresh.weight and regressor.inputs.importance.any()):
        return []
    names, rows = fitted.inputs.feature_names, []
    correlations, order = regressor.inputs.correlations, np.argsort(-regressor.inputs.importance, kind="stable")
    for channel, share in list(_channel_shares(regressor).items())[:_SHOWN_CHANNELS]:
        best = [k for k in order if regressor.checks.channels[k] == channel][:_SHOWN_FEATURES]
        if share >= _LEAST_SHARE or channel == regressor.checks.channels[order[0]]:
            rows.append((channel, percent(share), ", ".join(f"{names[k]} {correlations[k]:+.2f}" for k in best)))
    headers = ("channel", "weight", f"features, and their correlation with {target} within a tool")
    return [Section("The most important channels and features", tables=[Table(headers, rows)])]


def _channel_shares(regressor: WearRegressor) -> dict[str, float]:
    """Each channel's share of the weight, largest first."""
    shares = defaultdict[str, float](float)
    for channel, share in zip(regressor.checks.channels, regressor.inputs.importance.tolist(), strict=True):
        shares[channel] += share * (regressor.with_fresh.weight > 0)
    return dict(sorted(shares.items(), key=lambda item: -item[1]))


def _exponents(fitted: Fitted, rate: WearRate) -> dict[str, float]:
    """The rate of wear goes with this power of each condition that is a positive number, and that varied."""
    rows = zip(fitted.conditions.feature_names, rate.exponents.tolist(), rate.is_logged, strict=True)
    return {name: exponent for name, exponent, is_logged in rows if is_logged and exponent}


def _span(ends: list[float] | None) -> str:
    return " to ".join(dict.fromkeys(f"{end:g}" for end in ends or ()))


def _age_facts(fitted: FittedWear | FittedLife, rate: WearRate, conditions: np.ndarray) -> dict[str, str]:
    """`conditions` has rows that span those of training."""
    spans = _ranges(fitted.conditions.feature_names, np.fmin.reduce(conditions), np.fmax.reduce(conditions))
    columns, exponents = fitted.conditions.columns, _exponents(fitted, rate)
    clock = f"column '{fitted.clock.counter}'" if fitted.clock.counter else _CLOCKS[fitted.clock.source]
    return {
        "conditions": "; ".join(
            f"{own.header}: {listing(own.categories) or _span(spans[own.header])}" for own in columns
        ),
        "wear rate": " x ".join(f"{base_name(name)}^{power:.2f}" for name, power in exponents.items()),
        "age": f"from {clock}",
    }


def _flank_facts(fitted: FittedWear) -> dict[str, str]:
    regressor, unit = fitted.regressor, fitted.clock.unit or ""
    facts = _age_facts(fitted, regressor.rate, regressor.envelope.conditions)
    unfinished = regressor.tools - regressor.life_model.reached
    extended = f"; {unfinished} of {regressor.tools} wear curves were extrapolated to the limit" if unfinished else ""
    where = " at the middle of the conditions' ranges" if regressor.rate.exponents.any() else ""
    return facts | {
        "age": f"{facts['age']}; up to {regressor.envelope.oldest:.4g} {unit} in training",
        "early ends": "Some tools ended under the limit, which shortens the remaining life."
        * bool(regressor.early_ends),
        "wear": f"limit {regressor.limit:g} mm; up to {regressor.envelope.most_wear:.3g} mm in training",
        "change at": f"a risk of {fitted.risk * 100:g}% that the next cut passes the limit",
        "median life": f"{regressor.life_model.usual:.4g} {unit}{where}{extended}",
        "interval": "With so few tools, it rests partly on an assumed error." if regressor.tools < 9 else "",
    }


def _classifier_sections(fitted: FittedClassifier) -> list[Section]:
    tools = fitted.validation.tools
    headers = ("held-out tool", "cuts", "accuracy", f"always predicting '{fitted.validation.commonest_state}'")
    rows = [(tool.tool, tool.cuts, percent(tool.accuracy), percent(tool.baseline_accuracy)) for tool in tools]
    held_out = [Section("Each held-out tool", tables=[Table(headers, rows)])] if rows else []
    return [*held_out, _states(fitted)]


def _states(fitted: FittedClassifier) -> Section:
    empty = [state for state, cuts in zip(fitted.states, fitted.cuts_per_state, strict=True) if not cuts]
    text = f"No measured cut is in these states, so the model never predicts them: {listing(empty)}." if empty else ""
    columns: dict[str, Any] = {"state": fitted.states}
    if fitted.edges:
        spans = [f"{low:g} to {high:g}" for low, high in pairwise((0, *fitted.edges))]
        columns["wear [mm]"] = [*spans, f"{fitted.edges[-1]:g} and more"]
    count, most_worn = len(fitted.states), max(fitted.classifier.seen)
    columns["cuts"] = fitted.cuts_per_state
    columns["action"] = [assess_state(state, count, most_worn).action for state in range(count)]
    return Section("The states", text, [Table(list(columns), list(zip(*columns.values(), strict=True)))])


def _classifier_facts(fitted: FittedClassifier) -> dict[str, str]:
    rows = "windows spread over the cuts" if isinstance(fitted.inputs, Sensors) else "cuts spread over the tools"
    return {
        "trained on": f"{fitted.training_rows} {rows}, {len(fitted.inputs.feature_names)} features each",
        "RBF SVM": f"C = {fitted.C:.3g}, sigma = {(2 * fitted.gamma) ** -0.5:.3g}, chosen by differential evolution",
    }
