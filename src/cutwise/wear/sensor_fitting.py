"""Learning from a study's recordings what a model takes from them: its channels, their zeroing, and what is air."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from cutwise.errors import CutwiseError, collecting_warnings
from cutwise.io.recordings import (
    AUTO,
    Reading,
    channel_gains,
    choose_channels,
    unit_after_scaling,
)
from cutwise.io.timebase import GIVEN
from cutwise.runtime import progress
from cutwise.signals.air import force_weights, has_idle_level, is_idling
from cutwise.signals.features import PAPER_FEATURES, Windowing
from cutwise.signals.further_features import FurtherFeatures
from cutwise.units import split_header
from cutwise.wear.cut import Cut
from cutwise.wear.decision import BAD_RECORDING, NOT_ZEROED
from cutwise.wear.sensors import (
    SPINDLE,
    WEAR_FEATURES,
    WINDOWING,
    Channel,
    MeasuredRecording,
    Sensors,
    cut_file,
    is_exported,
    unscaled_sensors,
    zeroed_in_export,
)
from cutwise.wear.study import Study

_IDLING = 0.8  # of the lightest training cuts; a recording with no entry or exit that is weaker holds only air
_WANDERING = 0.5  # an idle level is zeroed if that leaves less than this share of the scatter between cuts
_USUAL_EVENT = 0.05  # of the training cuts; a sudden change that is this common belongs to the tool path


def learn_sensors(
    study: Study, reading: Reading, windowing: Windowing, *, keeps_windows: bool, jobs: int | None
) -> tuple[Sensors, list[Cut]]:
    """The channels, units and rate of the study's first sound recording, which all others must have; and each cut."""
    if is_exported(study):
        sensors = _sensors_of_export(study, windowing.further)
        return sensors, sensors.cuts_of(study, reading, jobs=jobs)
    # The sensors hold the scale, and apply it only to files in the first one's unit.
    unscaled = replace(reading, scale={})
    files = (cut_file(study, cut, unscaled) for cut in range(len(study) // 2 + 1))
    sound = next((file for file in files if file.is_recording(windowing, None)), cut_file(study, 0, unscaled))
    with collecting_warnings(), sound.open() as first:
        gains = channel_gains(first.file, first.tracks, reading.scale, first.source)
    if not reading.channels:  # from now on they are asked for by name, so only this choice can say what it leaves out
        choose_channels(first.file, (), first.source, with_metadata=False)
    channels = tuple(
        Channel(name, unit_after_scaling(unit) if gain else unit, unit, gain or 1.0)
        for name, unit, gain in zip(first.channels, first.units, gains, strict=True)
    )
    dialect = replace(reading.dialect, sheet=None)  # the sheet was the study's
    kept = Reading(names=reading.names, start=reading.start, stop=reading.stop, dialect=dialect)
    features = *(PAPER_FEATURES if keeps_windows else WEAR_FEATURES), *windowing.further.names
    is_rate_given = first.rate_origin == GIVEN
    sensors = Sensors(channels, first.known_rate(), is_rate_given, False, windowing, kept, keeps_windows, features)
    measured = sensors.measure(study, unscaled, jobs=jobs)
    sensors = replace(sensors, idle_level=_idle_level(sensors, measured))
    measured = _screened(sensors, study, measured)
    sensors = replace(sensors, usual_events=_usual_events(measured, study.tool_numbers))
    if reading.zero == AUTO:
        sensors = _with_zeroing(sensors, study, measured)
    cuts = list(map(sensors.cut_of_measured, measured))
    usual = float(np.nanmedian([cut.seconds for cut in cuts]))
    return sensors, [cut._replace(seconds=usual) if np.isnan(cut.seconds) else cut for cut in cuts]


def _idle_level(sensors: Sensors, measured: Sequence[MeasuredRecording]) -> tuple[float, ...]:
    """Empty if there are forces, which show air by themselves, or if most recordings have no entry and no exit."""
    cuts = [own.raw.features for own in measured if {NOT_ZEROED, BAD_RECORDING}.isdisjoint(own.zeroed.warnings)]
    names, units = [own.name for own in sensors.channels], [own.unit for own in sensors.channels]
    if 2 * len(cuts) <= len(measured) or not is_idling(names, units):
        return ()
    shares = [{"rms": _IDLING, "variance": _IDLING**2}.get(name, 0) for name in sensors.features] * len(names)
    light = np.nan_to_num(np.sort(cuts, axis=0)[len(cuts) // 20])  # the very lightest may be damaged
    return tuple((shares * light).tolist())


def _screened(sensors: Sensors, study: Study, measured: list[MeasuredRecording]) -> list[MeasuredRecording]:
    """Without the signals of those recordings that only the rest of the study shows to be damaged."""
    cuts, screened = [own.raw for own in measured], list(measured)
    checks, features = sensors.learn_checks(cuts, study.tool_numbers), np.array([cut.features for cut in cuts])
    faults = np.select(
        [
            (checks.dead(features) | np.isnan(features)).all(axis=1),
            checks.wild(features).any(axis=1),
            checks.idle(features) | list(map(sensors.is_air, measured)),
        ],
        [
            "every channel is dead or full of gaps",
            "its signals are over a thousand times those of the other recordings",
            "its signals are weaker than those of the other recordings, so it seems to hold only air",
        ],
        "",
    )
    for k in np.flatnonzero(faults).tolist() if 2 * np.count_nonzero(faults) <= len(cuts) else ():
        if study.files and BAD_RECORDING not in cuts[k].warnings:
            screened[k] = MeasuredRecording.of(
                sensors.damaged(f"{study.files[k]}: {faults[k]}. Replace it with a good copy.")
            )
    return screened


def _usual_events(measured: Sequence[MeasuredRecording], tools: np.ndarray) -> tuple[int, ...]:
    """A tool breaks once. So a kind of event is usual if it comes again in many of the same tools' other cuts."""
    kinds = sorted({kind for own in measured for kind in own.events})
    repeats = [(np.bincount(tools, [kind in own.events for own in measured]) - 1).clip(0).sum() for kind in kinds]
    return tuple(kind for kind, count in zip(kinds, repeats, strict=True) if count >= max(2, _USUAL_EVENT * len(tools)))


def _with_zeroing(sensors: Sensors, study: Study, measured: Sequence[MeasuredRecording]) -> Sensors:
    """Zero the channels that may have an amplifier's offset, and those idle levels that wander from cut to cut."""
    is_rms = np.tile(sensors.features, len(sensors.channels)) == "rms"
    levels = np.array([[own.raw.features[is_rms], own.zeroed.features[is_rms]] for own in measured])
    # Second differences along a tool's life take out the rise that wear causes.
    bends = np.abs(np.concatenate([np.diff(levels[rows], 2, axis=0) for rows in study.tool_rows]))
    raw, zeroed = np.where(np.isnan(bends).any(axis=1, keepdims=True), 0, bends).sum(axis=0)
    forces = force_weights([own.name for own in sensors.channels], [own.unit for own in sensors.channels])
    channels = tuple(
        replace(own, keeps_level=not (force or wanders) and has_idle_level(own.name, own.unit))
        for own, force, wanders in zip(sensors.channels, forces, zeroed < _WANDERING * raw, strict=True)
    )
    if all(channel.keeps_level for channel in channels):
        return sensors
    has_air = [NOT_ZEROED not in own.zeroed.warnings for own in measured if BAD_RECORDING not in own.raw.warnings]
    is_zeroed = 2 * sum(has_air) > len(has_air)
    if any(has_air) and not all(has_air):
        outcome = "The mean and RMS of the others are not used." if is_zeroed else "So none is zeroed."
        progress.note(
            f"Only {sum(has_air)} of the {len(has_air)} recordings have air to take a zero level from. {outcome}"
        )
    return replace(sensors, channels=channels, is_zeroed=True) if is_zeroed else sensors


def _sensors_of_export(study: Study, given: FurtherFeatures) -> Sensors:
    """The first cut gives the rate and the windows. Most of the cuts decide whether the model is zeroed."""
    rate, window, hop, whole = study.matrix(WINDOWING)[0].tolist()
    parts = [split_header(header) for header in study.headers]
    units = {name.removesuffix(".rms"): unit for name, unit in parts if name.endswith(".rms")}
    if not units or not rate > 0:
        raise CutwiseError(f"{study.source}: it has lost columns or cells since it was exported. Export it again.")
    first = f"{next(iter(units))}."
    features = [name.removeprefix(first) for name, _ in parts if name.startswith(first)]
    spindle = float(study.numbers(SPINDLE)[0]) if SPINDLE in study.others else None
    further = given if given.names else FurtherFeatures.named(features, spindle)
    windowing = Windowing(window, None if hop == window else hop, bool(whole), further)
    is_zeroed = np.nanmean(zeroed_in_export(study, list(units)), axis=0) > 0.5
    return unscaled_sensors(units, rate, windowing, zeroed=list(compress(units, is_zeroed)))
