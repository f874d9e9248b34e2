"""What both kinds of wear model show of their study and inputs."""

from dataclasses import asdict
from typing import Any

import numpy as np

from cutwise.errors import listing
from cutwise.report.blocks import counted
from cutwise.units import join_header
from cutwise.wear.classifier.fitted import FittedClassifier
from cutwise.wear.flank.fitted import FittedWear
from cutwise.wear.measured import Origin
from cutwise.wear.ready_features import ReadyFeatures
from cutwise.wear.sensors import Sensors


def shared_document(fitted: FittedWear | FittedClassifier, lowest: np.ndarray, highest: np.ndarray) -> dict[str, Any]:
    origin = fitted.origin
    return {
        "kind": "model",
        "conclusion": fitted.validation.conclusion(),
        "study": origin.study,
        "simulated": origin.is_simulated,
        "tools": origin.tools,
        "cuts": origin.cuts,
        "unmeasured_cuts": origin.unmeasured_cuts,
        "edges_mm": fitted.edges,
        "inputs": asdict(fitted.inputs),
        "validation": asdict(fitted.validation),
        "training_ranges": ranges(fitted.inputs.feature_names, lowest, highest),
    }


def ranges(names: list[str], lowest: np.ndarray, highest: np.ndarray) -> dict[str, list[float] | None]:
    pairs = zip(names, lowest.tolist(), highest.tolist(), strict=True)
    return {name: None if np.isnan(low) else [low, high] for name, low, high in pairs}


def input_facts(origin: Origin, inputs: Sensors | ReadyFeatures) -> list[tuple[str, str]]:
    unmeasured = f", {origin.unmeasured_cuts} unmeasured" if origin.unmeasured_cuts else ""
    facts = [
        (
            "study",
            f"{origin.study}: {counted(origin.tools, 'tool')}, {counted(origin.cuts, 'cut')} measured{unmeasured}",
        )
    ]
    if isinstance(inputs, Sensors):
        scales = [f"{channel.name} x {channel.gain:g}" for channel in inputs.channels if channel.gain != 1]
        window, part = inputs.windowing, inputs.reading
        facts += [
            ("channels", listing((join_header(channel.name, channel.unit) for channel in inputs.channels), 16)),
            ("windows", f"{window.window:g} s every {window.hop or window.window:g} s, at {inputs.rate:g} Hz"),
            ("levels", "zeroed by the air around each cut" if inputs.is_zeroed else "as recorded, not zeroed"),
            ("scale", listing(scales, 16)),
            ("from", f"{part.start:g} s" if part.start else ""),
            ("to", f"{part.stop:g} s" if part.stop else ""),
        ]
    else:
        facts.append(("features", listing(column.header for column in inputs.columns)))
    return [fact for fact in facts if fact[1]]
