"""The plots of a wear study's own signals and features."""

import numpy as np

from cutwise.errors import collecting_warnings
from cutwise.io.recordings import Reading
from cutwise.report.blocks import Section
from cutwise.report.plots import axis, series_plot
from cutwise.units import join_header
from cutwise.wear.measured import MeasuredCuts
from cutwise.wear.sensors import Sensors

_SHOWN_SAMPLES = 500
_SHOWN_CHANNELS = 8
_SHOWN_FEATURES = 4


def signals_section(measured: MeasuredCuts, sensors: Sensors) -> Section:
    wear, study = measured.wear_or_state, measured.study
    cuts = max(
        (np.flatnonzero(measured.tools == tool) for tool in np.unique(measured.tools)),
        key=lambda cuts: np.ptp(wear[cuts]),
    )
    excerpts = {}
    for cut in (int(cuts[wear[cuts].argmin()]), int(cuts[wear[cuts].argmax()])):
        start = measured.evidence[cut].middle
        part = Reading(rate=sensors.rate, start=start, stop=start + _SHOWN_SAMPLES / sensors.rate)
        name = f"cut {study.cuts[cut]}, {measured.labels.names[measured.labels.states[cut]]}"
        with collecting_warnings(), sensors.open(study, cut, part) as stream:
            excerpts[name] = stream.collect().samples
    figures = [
        series_plot(
            {name: (np.arange(len(samples)) / sensors.rate, samples[:, k]) for name, samples in excerpts.items()},
            axis("time [s]"),
            axis(join_header(channel.name, channel.unit)),
            mode="lines",
        )
        for k, channel in enumerate(sensors.channels[:_SHOWN_CHANNELS])
    ]
    return Section(
        "Signals",
        f"As recorded, from the middle of the least and the most worn cut of {study.tools[int(cuts[0])]}.",
        figures=figures,
    )


def features_section(measured: MeasuredCuts, correlations: np.ndarray) -> Section:
    labels, tools = measured.labels, measured.study.tools.unique(maintain_order=True)
    wear_axis = axis("measured flank wear [mm]") if labels.edges else axis("state", names=labels.names)
    figures = [
        series_plot(
            {
                tool: (
                    measured.wear_or_state[measured.tools == k],
                    measured.typical[measured.tools == k, feature],
                )
                for k, tool in enumerate(tools)
            },
            wear_axis,
            axis(measured.inputs.feature_names[feature]),
            mode="markers",
        )
        for feature in np.argsort(-np.abs(correlations), kind="stable")[:_SHOWN_FEATURES]
    ]
    text = (
        "The features that follow wear most closely within a tool, a point for each cut. Where tools lie on "
        "separate curves, the feature's level does not carry over to a new tool."
    )
    return Section("Features against wear", text, figures=figures)
