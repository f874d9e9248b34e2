"""The plots, as plotly descriptions. Every label goes through `plain`, because plotly reads markup."""

import html
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cutwise.report.blocks import Figure

Series = Mapping[str, tuple[np.ndarray, np.ndarray]]  # x and y by name

# Okabe and Ito's colours, which stay apart under colour blindness.
_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555"]
INK, GREY = "#111111", "#8a949e"
_SYMBOLS = ["circle", "square", "diamond", "triangle-up", "x"]
_MOST_IN_LEGEND = 14


def plain(text: object) -> str:
    return html.escape(str(text), quote=False).replace("%{", "%&#123;")


def axis(title: str, *, names: Sequence[str] = (), **settings: Any) -> dict[str, Any]:
    """With `names`, the values 0, 1, ... are shown as those."""
    ticks = {
        "tickvals": list(range(len(names))),
        "ticktext": [plain(name) for name in names],
        "range": [-0.5, len(names) - 0.5],
        "ticklabeloverflow": "allow",
    }
    return {
        "title": {"text": plain(title)},
        "automargin": True,
        "zeroline": False,
        **(ticks if names else {}),
        **settings,
    }


def series_plot(
    series: Series,
    x_axis: dict[str, Any],
    y_axis: dict[str, Any],
    *,
    mode: str,
    colours: Sequence[str] = _COLOURS,
    size: int = 7,
    width: float = 1.2,
) -> Figure:
    traces = [
        {
            "x": _values(x),
            "y": _values(y),
            "name": plain(name),
            "mode": mode,
            "line": {"width": width, "color": colours[k % len(colours)]},
        }
        | {"marker": {"size": size, "opacity": 0.85, "symbol": _SYMBOLS[k % len(_SYMBOLS)]}}
        for k, (name, (x, y)) in enumerate(series.items())
    ]
    return _figure(traces, x_axis, y_axis)


def band_plot(
    x: np.ndarray, y: np.ndarray, x_axis: dict[str, Any], y_axis: dict[str, Any], *, limit: float | None = None
) -> Figure:
    """`y` has the estimate and its two bounds, a row for each `x`."""
    band = {
        "x": _values(np.r_[x, x[::-1]]),
        "y": _values(np.r_[y[:, 1], y[::-1, 2]]),
        "name": "90% interval",
        "mode": "lines",
        "fill": "toself",
        "fillcolor": "rgba(0, 114, 178, 0.18)",
        "line": {"width": 0 if len(x) > 1 else 8, "color": "rgba(0, 114, 178, 0.18)"},
        "hoverinfo": "skip",
    }
    line = series_plot({"estimate": (x, y[:, 0])}, {}, {}, mode="lines" if len(x) > 1 else "markers")
    figure = _figure([band, *line["data"]], x_axis, y_axis)
    return figure if limit is None else with_limits(figure, limit)


def with_limits(figure: Figure, *limits: float) -> Figure:
    """The figure with a dashed line across it at each of these heights."""
    line = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "line": {"dash": "dash", "width": 1, "color": "#c0271a"}}
    return figure | {"layout": figure["layout"] | {"shapes": [line | {"y0": limit, "y1": limit} for limit in limits]}}


def overlaid(figure: Figure, *others: Figure) -> Figure:
    """The others' traces, drawn on the first figure's axes."""
    return figure | {"data": [trace for each in (figure, *others) for trace in each["data"]]}


def shaded(figure: Figure, spans: Sequence[tuple[float, float]], opacity: float) -> Figure:
    """The figure with these stretches of its x axis tinted."""
    style = {"type": "rect", "yref": "paper", "y0": 0, "y1": 1, "layer": "below", "line": {"width": 0}}
    shapes = [{"x0": start, "x1": end, "fillcolor": _COLOURS[2], "opacity": opacity, **style} for start, end in spans]
    return figure | {"layout": figure["layout"] | {"shapes": figure["layout"].get("shapes", []) + shapes}}


def bar_plot(names: Sequence[str], bars: Mapping[str, Sequence[float]], y_axis: dict[str, Any]) -> Figure:
    traces = [{"type": "bar", "y": _values(np.array(heights)), "name": plain(name)} for name, heights in bars.items()]
    return _figure(traces, axis("", names=names), y_axis)


def confusion_plot(counts: Sequence[Sequence[int]], names: Sequence[str]) -> Figure:
    cells = {
        "type": "heatmap",
        "z": counts,
        "texttemplate": "%{z}",
        "showscale": False,
        "hoverinfo": "z",
        "xgap": 2,
        "ygap": 2,
    }
    cells["colorscale"] = [[0, "#f3f6f9"], [1, _COLOURS[0]]]
    return _figure(
        [cells], axis("predicted", names=names, showgrid=False), axis("measured", names=names, showgrid=False)
    )


def contour_plot(
    x: np.ndarray, y: np.ndarray, z: np.ndarray, x_axis: dict[str, Any], y_axis: dict[str, Any], title: str
) -> Figure:
    """`z` has a row for each `y`."""
    contours = {
        "type": "contour",
        "x": _values(x),
        "y": _values(y),
        "z": [_values(row) for row in z],
        "colorscale": [[0, "#f3f6f9"], [0.5, _COLOURS[5]], [1, _COLOURS[0]]],
        "contours": {"showlabels": True},
        "line": {"width": 0.5},
        "hoverinfo": "x+y+z",
        "colorbar": {"title": {"text": plain(title), "side": "right"}, "thickness": 12},
    }
    return _figure([contours], x_axis, y_axis)


def with_ranges(figure: Figure, low: np.ndarray, high: np.ndarray) -> Figure:
    """The figure with a bar from `low` to `high` through each point of its first trace."""
    first, *others = figure["data"]
    y = np.array(first["y"], np.float64)
    bars = {"array": _values(high - y), "arrayminus": _values(y - low), "thickness": 1, "width": 0, "color": "#9cc3dc"}
    return figure | {"data": [first | {"error_y": bars}, *others]}


def labelled(figure: Figure, labels: Sequence[str]) -> Figure:
    """The figure with a text to show when the pointer is on each point of its first trace."""
    first, *others = figure["data"]
    return figure | {"data": [first | {"hovertext": [plain(label) for label in labels]}, *others]}


def search_plot(
    x: np.ndarray, y: np.ndarray, scores: np.ndarray, path: np.ndarray, x_title: str, y_title: str
) -> Figure:
    """Candidates on log axes, coloured by score (NaN if dropped), with the `path` of the best so far."""
    scored = ~np.isnan(scores)
    colours: dict[str, Any] = {
        "color": _values(scores[scored]),
        "colorscale": "Viridis",
        "colorbar": {"title": {"text": "score"}, "thickness": 12},
    }

    def points(chosen: np.ndarray, name: str, mode: str = "markers", **marker: Any) -> dict[str, Any]:
        line = {"color": _COLOURS[1], "width": 1.5}
        return {
            "x": _values(x[chosen]),
            "y": _values(y[chosen]),
            "name": name,
            "mode": mode,
            "marker": marker,
            "line": line,
        }

    traces = [
        points(~scored, "dropped early", color="#aab2bb", symbol="x-thin-open", size=5),
        points(scored, "scored", size=7, **colours),
        points(path, "best so far", "lines"),
        points(path[-1:], "chosen", color=_COLOURS[1], symbol="star", size=15),
    ]
    return _figure(traces, *(axis(title, type="log", exponentformat="power", dtick=1) for title in (x_title, y_title)))


def solid_plot(
    points: np.ndarray, faces: np.ndarray, shades: np.ndarray, title: str, *, eye: tuple[float, float, float]
) -> Figure:
    """A body to turn with the pointer. `faces` has each one's four points, in order around it."""
    triangles = np.vstack([faces[:, [0, 1, 2]], faces[:, [0, 2, 3]]])
    body = dict(zip("xyzijk", [*map(_values, points.T.round(1)), *triangles.T.tolist()], strict=True)) | {
        "type": "mesh3d",
        "intensity": _values(shades.round(4)),
        "colorscale": [[0, "#d5e0ea"], [0.5, _COLOURS[4]], [1, "#c0271a"]],
        "flatshading": True,
        "hoverinfo": "skip",
        "lighting": {"ambient": 0.7, "diffuse": 0.6, "specular": 0},
        "colorbar": {"title": {"text": plain(title), "side": "right"}, "thickness": 12},
    }
    scene = {f"{name}axis": {"visible": False} for name in "xyz"}
    view = {"aspectmode": "data", "camera": {"eye": dict(zip("xyz", eye, strict=True))}}
    return {"data": [body], "layout": {"scene": scene | view, "margin": dict.fromkeys("lrtb", 0)}}


def _figure(traces: list[dict[str, Any]], x_axis: dict[str, Any], y_axis: dict[str, Any]) -> Figure:
    layout = {
        "xaxis": x_axis,
        "yaxis": y_axis,
        "colorway": _COLOURS,
        "font": {"family": "system-ui, sans-serif", "size": 13},
        "margin": {"l": 60, "r": 10, "t": 30, "b": 50},
        "showlegend": 1 < len(traces) <= _MOST_IN_LEGEND,
        "legend": {"orientation": "h", "y": 1.02, "yanchor": "bottom", "traceorder": "normal"},
    }
    return {"data": traces, "layout": layout}


def _values(numbers: np.ndarray) -> list[float | None]:
    return [float(f"{number:.9g}") if np.isfinite(number) else None for number in numbers.tolist()]
