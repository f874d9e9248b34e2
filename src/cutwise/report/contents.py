"""What `inspect` shows of a table, a recording or a model."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from cutwise.errors import warn
from cutwise.io.columns import spelling_problem
from cutwise.report.blocks import Figure, Section, Summary, Table, counted
from cutwise.report.plots import axis, series_plot, shaded
from cutwise.units import join_header, split_header

if TYPE_CHECKING:
    from cutwise.io.log_columns import LogRoles
    from cutwise.signals.survey import Survey

Contents = tuple[dict[str, Any], Summary]  # the document for `--json`, and the summary for people

_SHOWN_CUTS, _SHOWN_LEVELS = 200, 16
_TIMES = ("start", "end", "steady_start", "steady_end")
_LOG_AXIS: dict[str, Any] = {"type": "log", "dtick": 1, "exponentformat": "power"}


def table_contents(table: pl.DataFrame, path: Path) -> Contents:
    """Each column's type, range and number of missing values."""
    columns = []
    for column in table:
        if fault := spelling_problem(column):
            warn(f"{path}, {fault}")
        (name, unit), is_number = split_header(column.name), column.dtype.is_numeric()
        columns.append({
            "name": name,
            "unit": unit,
            "type": "number" if is_number else "text",
            "missing": column.null_count(),
            "distinct": column.drop_nulls().n_unique(),
            "min": column.min() if is_number else None,
            "max": column.max() if is_number else None,
        })  # fmt: skip
    document = {"kind": "table", "rows": table.height, "columns": columns}
    conclusion = f"This is a table of {counted(table.height, 'row')} and {counted(table.width, 'column')}."
    return document, Summary(path.name, conclusion, sections=[Section("Columns", tables=[Table.from_records(columns)])])


def recording_contents(survey: "Survey", *, is_log: bool = False) -> Contents:
    """A recording's sampling rate, channels and cuts, with plots if the survey collected them.

    The cuts of a control's log are left out of the summary, because `with_uses` takes them from the control's state.
    """
    stream, channels, cuts = survey.stream, _channels(survey), _cuts(survey)
    has_air = any(cut.zero for cut in survey.cuts)
    is_in_doubt = any(cut.is_in_doubt for cut in survey.cuts)
    is_split = (has_air or is_in_doubt) and not is_log
    conclusion = f"This is a recording of {counted(survey.length, 'sample')}."
    if stream.rate:
        conclusion += f" It lasts {survey.length / stream.rate:g} s at {stream.rate:g} Hz ({stream.rate_origin})."
        if is_split:
            conclusion += f" It contains {counted(len(cuts), 'cut')}."
        elif not is_log:
            conclusion += " No air was found, so it is taken as one cut and no zero level is subtracted."
        if is_in_doubt and is_split:
            conclusion += " Its quiet parts may be lighter cutting, so they are not used as the zero level."
    else:
        conclusion += f" Problem: {stream.fault or 'the file does not state its sampling rate. Give it with --rate.'}"
    document = {
        "kind": "recording",
        "rate_hz": stream.rate,
        "rate_origin": stream.rate_origin,
        "problem": stream.fault or None,
        "channels": channels,
        "has_air": has_air,
        "first_time_s": stream.first_time,
        "cuts": cuts,
    }
    if missing := max(channel["missing"] for channel in channels) * (not stream.fault):
        conclusion += f" Up to {missing:,} samples of a channel are missing."
    if stream.first_time:
        conclusion += f" Times are the file's own, which start at {stream.first_time:g} s."
    text = "These figures cover the whole recording as it is, with the air between the cuts." * is_split
    sections = [_cuts_section(survey, cuts)] if is_split and cuts else []
    sections.append(Section("Channels", text, [Table.from_records(channels)]))
    if len(survey.outline.lows):
        sections.append(_plots(survey, cuts[:_SHOWN_CUTS] if is_split else []))
    return document, Summary(Path(stream.source).name, conclusion, not (stream.fault or missing), sections=sections)


def with_uses(contents: Contents, roles: "LogRoles", uses: pl.DataFrame) -> Contents:
    """The contents of a control's log, with the roles of its columns and what each tool did in it."""
    document, summary = contents
    names = {**roles.context, "load": ", ".join(roles.loads), "spindle_speed": ", ".join(roles.speeds)}
    names = {role: name for role, name in names.items() if name}
    tools = uses.group_by("tool", maintain_order=True).agg(pl.len().alias("uses"), pl.col("cutting [s]").sum().round(1))
    count = f"{counted(uses.height, 'use')} of {counted(tools.height, 'tool')}"
    conclusion = f"{summary.conclusion} It is a control's log, with {count}."
    sections = [Section("Roles", tables=[Table(("role", "column"), list(names.items()))])]
    sections += [Section("Tools", tables=[Table(tools.columns, tools.rows())])]
    sections += summary.sections
    log = {"roles": names, "tools": tools.to_dicts()}
    return document | {"log": log}, replace(summary, conclusion=conclusion, sections=sections)


def _channels(survey: "Survey") -> list[dict[str, Any]]:
    stream, rows = survey.stream, []
    tracks = [stream.file.tracks[k] for k in stream.tracks]
    has_groups = len({track.group for track in tracks}) > 1
    has_rates = len({track.rate for track in tracks}) > 1
    for name, unit, track, own in zip(stream.channels, stream.units, tracks, survey.statistics, strict=True):
        values = (own.first, own.total / own.present, own.lowest, own.highest) if own.present else (None,) * 4
        rows.append(
            {"name": track.name if has_groups else name, "unit": unit, "samples": own.samples}
            | {"missing": (own.samples if stream.fault else survey.length) - own.present}
            | dict(zip(("first", "mean", "min", "max"), values, strict=True))
            | ({"group": track.group} if has_groups else {})
            | ({"rate_hz": track.rate} if has_rates else {})
        )
    return rows


def _cuts(survey: "Survey") -> list[dict[str, Any]]:
    """Their times count from the file's first sample."""
    stream = survey.stream
    return [
        {"cut": number}
        | {f"{name}_s": stream.start + getattr(cut, name) / stream.known_rate() for name in _TIMES}
        | {"levels": dict(zip(stream.channels, (None if np.isnan(own) else float(own) for own in levels), strict=True))}
        for number, (cut, levels) in enumerate(zip(survey.cuts, survey.levels, strict=True), start=1)
    ]


def _cuts_section(survey: "Survey", cuts: list[dict[str, Any]]) -> Section:
    stream, zeroed = survey.stream, ", less the zero level that the air shows" * any(cut.zero for cut in survey.cuts)
    text = f"Under each channel's name is its mean in the steady part of the cut{zeroed}."
    text += f" Only the first {_SHOWN_CUTS} cuts are shown." * (len(cuts) > _SHOWN_CUTS)
    channels = list(map(join_header, stream.channels, stream.units))[:_SHOWN_LEVELS]
    rows = [
        [
            cut["cut"],
            *(f"{stream.first_time + cut[f'{name}_s']:.3f}" for name in _TIMES),
            *(own and float(f"{own:.4g}") for own in list(cut["levels"].values())[:_SHOWN_LEVELS]),
        ]
        for cut in cuts[:_SHOWN_CUTS]
    ]
    return Section(
        "Cuts", text, [Table(("cut", "start [s]", "end [s]", "steady from [s]", "steady to [s]", *channels), rows)]
    )


def with_warnings(summary: Summary, messages: list[str]) -> Summary:
    """A page must show what the reader warned of, since whoever opens it has not seen the terminal."""
    if not messages:
        return summary
    section = Section("Warnings", tables=[Table((), [[message] for message in messages], range(len(messages)))])
    conclusion = f"{summary.conclusion} Reading it gave {counted(len(messages), 'warning')}."
    return replace(summary, conclusion=conclusion, is_good=False).after(section)


def _plots(survey: "Survey", cuts: list[dict[str, Any]]) -> Section:
    stream, outline = survey.stream, survey.outline
    rate = stream.rate or 1.0
    times = np.repeat(stream.first_time + stream.start + np.arange(outline.lows.shape[1]) * outline.width / rate, 2)
    frequencies, amplitudes = survey.spectra.amplitudes()
    time_axis = axis("time [s]" if stream.rate else "sample")
    frequency_axis = axis("frequency [Hz]" if stream.rate else "cycles per sample")
    figures: list[Figure] = []
    for k, (name, unit) in enumerate(zip(stream.channels[: len(outline.lows)], stream.units, strict=False)):
        values = np.column_stack([outline.lows[k], outline.highs[k]]).ravel()
        signal = series_plot({name: (times, values)}, time_axis, axis(join_header(name, unit)), mode="lines")
        for part, opacity in (("", 0.1), ("steady_", 0.2)):
            spans = [
                (stream.first_time + cut[f"{part}start_s"], stream.first_time + cut[f"{part}end_s"]) for cut in cuts
            ]
            signal = shaded(signal, spans, opacity)
        spectrum = {name: (frequencies[1:] * rate, amplitudes[k, 1:])}
        amplitude_axis = axis(join_header(f"{name} amplitude", unit), **_LOG_AXIS)
        figures += [signal, series_plot(spectrum, frequency_axis, amplitude_axis, mode="lines")]
    text = "Each channel is shown as recorded, with every peak kept, beside its spectrum over the whole recording."
    if cuts:
        text += " Cuts are shaded, and their steady parts are darker."
    if len(outline.lows) < len(stream.channels):
        text += f" Only the first {len(outline.lows)} channels are shown. Choose others with --channels."
    return Section("Signals", text, figures=figures)


def model_contents(model: Any) -> Contents:
    """A stored model's validation results or, for an estimator that has none, its hyperparameters."""
    from cutwise.report.wear import model_document, model_summary
    from cutwise.wear.model import WearModel

    if isinstance(model, WearModel):
        return model_document(model.fitted_), model_summary(model.fitted_)
    if hasattr(model, "fitted_"):
        from cutwise.report.response import response_document, response_summary

        return response_document(model.fitted_), response_summary(model.fitted_)
    name, facts = type(model).__name__, {"features": model.n_features_in_}
    if hasattr(model, "network_"):
        facts |= {"hidden": model.hidden, "loss": model.loss_}
    else:
        facts |= {"kernel": model.kernel, "C": model.C_, "gamma": model.gamma_}
        facts |= {"classes": model.classes_.tolist()} if hasattr(model, "classes_") else {"epsilon": model.epsilon_}
    section = Section("The model", tables=[Table((), list(facts.items()))])
    conclusion = f"This {name} was saved from Python. The file holds no validation results."
    return {"kind": "model", "model": name, **facts}, Summary(name, conclusion, sections=[section])
