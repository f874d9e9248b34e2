"""The kinds of plot that reports use, as plotly figures in plain dicts.

plotly reads markup in labels, so every label that may come from a user's file goes through `_escape`.
"""

import html
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cutwise.report.blocks import Figure

Axis = dict[str, Any]
Series = Mapping[str, tuple[np.ndarray, np.ndarray]]  # x and y by name

# Okabe and Ito's palette, whose colours people with colour blindness can tell apart.
_BLUE, _VERMILION, _GREEN, _ORANGE, _SKY_BLUE = "#0072b2", "#d55e00", "#009e73", "#e69f00", "#56b4e9"
_COLOURS = [_BLUE, _VERMILION, _GREEN, "#cc79a7", _ORANGE, _SKY_BLUE, "#555555"]
INK, GREY = "#111111", "#8a949e"
_RED, _PALE, _BAND = "#c0271a", "#f3f6f9", "rgba(0, 114, 178, 0.18)"
_SYMBOLS = ["circle", "square", "diamond", "triangle-up", "x"]
_MAX_LEGEND_ENTRIES = 14
_LABEL_WIDTH, _TICK_WIDTH = 34, 18  # characters in a line, so that a plot fits a phone


def axis(title: str, *, names: Sequence[str] = (), **options: Any) -> Axis:
    """An axis with plotly's `options`. With `names`, the values 0, 1, ... are labelled with those names."""
    plain_axis = {"title": {"text": _wrapped(title)}, "automargin": True, "zeroline": False}
    ticks = {
        "tickvals": list(range(len(names))),
        "ticktext": [_wrapped(name, _TICK_WIDTH) for name in names],
        "range": [-0.5, len(names) - 0.5],
        "ticklabeloverflow": "allow",
    }
    return plain_axis | (ticks if names else {}) | options


def series_plot(
    series: Series,
    x_axis: Axis,
    y_axis: Axis,
    *,
    mode: str,
    colours: Sequence[str] = _COLOURS,
    size: int = 7,
    width: float = 1.2,
) -> Figure:
    """A trace for each series. `mode` is "lines", "markers" or "lines+markers"; `size` and `width` are in pixels."""
    traces = []
    for k, (name, (x, y)) in enumerate(series.items()):
        line = {"width": width, "color": colours[k % len(colours)]}
        marker = {"size": size, "opacity": 0.85, "symbol": _SYMBOLS[k % len(_SYMBOLS)]}
        traces.append(_trace(x, y, name, mode, line=line, marker=marker))
    return _figure(traces, x_axis, y_axis)


def band_plot(x: np.ndarray, y: np.ndarray, x_axis: Axis, y_axis: Axis, *, limit: float | None = None) -> Figure:
    """An estimate inside its 90% interval. `y` has a row for each `x`: the estimate, the lower and the upper bound."""
    outline = np.r_[x, x[::-1]], np.r_[y[:, 1], y[::-1, 2]]
    edge = {"width": 0 if len(x) > 1 else 8, "color": _BAND}  # the band of a single point has no area to fill
    band = _trace(*outline, "90% interval", "lines", fill="toself", fillcolor=_BAND, line=edge, hoverinfo="skip")
    estimate = series_plot({"estimate": (x, y[:, 0])}, {}, {}, mode="lines" if len(x) > 1 else "markers")
    figure = _figure([band, *estimate["data"]], x_axis, y_axis)
    return figure if limit is None else with_limits(figure, limit)


def bar_plot(names: Sequence[str], bars: Mapping[str, Sequence[float]], y_axis: Axis) -> Figure:
    """A group of bars for each of `names`. `bars` gives each series' heights, in the order of `names`."""
    traces = [
        {"type": "bar", "y": _values(np.array(heights)), "name": _wrapped(name)} for name, heights in bars.items()
    ]
    return _figure(traces, axis("", names=names), y_axis)


def confusion_plot(counts: Sequence[Sequence[int]], names: Sequence[str]) -> Figure:
    """A confusion matrix. `counts` has a row for each measured class and a column for each predicted class."""
    cells = {"type": "heatmap", "z": counts, "texttemplate": "%{z}", "hoverinfo": "z"}
    style = {"colorscale": [[0, _PALE], [1, _BLUE]], "showscale": False, "xgap": 2, "ygap": 2}
    return _figure([cells | style], *(axis(title, names=names, showgrid=False) for title in ("predicted", "measured")))


def contour_plot(x: np.ndarray, y: np.ndarray, z: np.ndarray, x_axis: Axis, y_axis: Axis, title: str) -> Figure:
    """Labelled contours of `z`, which has a row for each `y` and a column for each `x`."""
    contours = {
        "type": "contour",
        "x": _values(x),
        "y": _values(y),
        "z": [_values(row) for row in z],
        "colorscale": [[0, _PALE], [0.5, _SKY_BLUE], [1, _BLUE]],
        "contours": {"showlabels": True},
        "line": {"width": 0.5},
        "hoverinfo": "x+y+z",
        "colorbar": _colour_bar(title),
    }
    return _figure([contours], x_axis, y_axis)


def search_plot(
    x: np.ndarray, y: np.ndarray, scores: np.ndarray, path: np.ndarray, x_title: str, y_title: str
) -> Figure:
    """A search's candidates on log axes, coloured by score, which is NaN for one that was dropped early.

    `path` holds the indices of the candidates that were in turn the best so far.
    """

    def points(chosen: np.ndarray, name: str, mode: str = "markers", **marker: Any) -> dict[str, Any]:
        return _trace(x[chosen], y[chosen], name, mode, marker=marker, line={"color": _VERMILION, "width": 1.5})

    scored, colour_bar = ~np.isnan(scores), {"title": {"text": "score"}, "thickness": 12}
    traces = [
        points(~scored, "dropped early", color="#aab2bb", symbol="x-thin-open", size=5),
        points(scored, "scored", size=7, color=_values(scores[scored]), colorscale="Viridis", colorbar=colour_bar),
        points(path, "best so far", "lines"),
        points(path[-1:], "chosen", color=_VERMILION, symbol="star", size=15),
    ]
    return _figure(traces, *(axis(title, type="log", exponentformat="power", dtick=1) for title in (x_title, y_title)))


def mesh_plot(
    points: np.ndarray, faces: np.ndarray, shades: np.ndarray, title: str, *, eye: tuple[float, float, float]
) -> Figure:
    """A 3D surface mesh, coloured by `shades` at its points and seen from `eye`.

    `points` has shape (n, 3). Each row of `faces` holds the indices of a quadrilateral's corners, in order around it.
    """
    triangles = np.vstack([faces[:, [0, 1, 2]], faces[:, [0, 2, 3]]])
    body = dict(zip("xyzijk", [*map(_values, points.T.round(1)), *triangles.T.tolist()], strict=True)) | {
        "type": "mesh3d",
        "intensity": _values(shades.round(4)),
        "colorscale": [[0, "#d5e0ea"], [0.5, _ORANGE], [1, _RED]],
        "flatshading": True,
        "hoverinfo": "skip",
        "lighting": {"ambient": 0.7, "diffuse": 0.6, "specular": 0},
        "colorbar": _colour_bar(title),
    }
    scene = {f"{name}axis": {"visible": False} for name in "xyz"}
    view = {"aspectmode": "data", "camera": {"eye": dict(zip("xyz", eye, strict=True))}}
    return {"data": [body], "layout": {"scene": scene | view, "margin": dict.fromkeys("lrtb", 0)}}


def overlaid(figure: Figure, *others: Figure) -> Figure:
    """The figure with the traces of the others drawn on its axes."""
    return figure | {"data": [trace for each in (figure, *others) for trace in each["data"]]}


def with_limits(figure: Figure, *limits: float) -> Figure:
    """The figure with a dashed horizontal line at each of these y values."""
    line = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "line": {"dash": "dash", "width": 1, "color": _RED}}
    return _with_shapes(figure, [line | {"y0": limit, "y1": limit} for limit in limits])


def shaded(figure: Figure, spans: Sequence[tuple[float, float]], opacity: float) -> Figure:
    """The figure with a green background between the start and the end of each span of x values."""
    style = {"type": "rect", "yref": "paper", "y0": 0, "y1": 1, "layer": "below", "line": {"width": 0}}
    shapes = [style | {"x0": start, "x1": end, "fillcolor": _GREEN, "opacity": opacity} for start, end in spans]
    return _with_shapes(figure, shapes)


def with_error_bars(figure: Figure, low: np.ndarray, high: np.ndarray) -> Figure:
    """The figure with an error bar from `low` to `high` through each point of its first trace."""
    first, *others = figure["data"]
    y = np.array(first["y"], np.float64)
    bars = {"array": _values(high - y), "arrayminus": _values(y - low), "thickness": 1, "width": 0, "color": "#9cc3dc"}
    return figure | {"data": [first | {"error_y": bars}, *others]}


def with_hover_text(figure: Figure, labels: Sequence[str]) -> Figure:
    """The figure with a text that appears when the mouse is over each point of its first trace."""
    first, *others = figure["data"]
    return figure | {
        "data": [first | {"hovertext": [_escape(label).replace("\n", "<br>") for label in labels]}, *others]
    }


def with_named_tips(figure: Figure) -> Figure:
    """The figure with tips that name a point's values by the titles of the axes, in place of x, y and z."""
    if "scene" in (layout := figure["layout"]):
        return figure
    traces = []
    for trace in figure["data"]:
        scales = {"x": layout["xaxis"], "y": layout["yaxis"]} | (
            {"z": trace.get("colorbar", {})} if "z" in trace else {}
        )
        lines = ["%{hovertext}"] * ("hovertext" in trace)
        for name, scale in scales.items():
            title, has_format = scale.get("title", {}).get("text"), "ticktext" in scale or "tickformat" in scale
            lines.append(f"{title}: " * bool(title) + f"%{{{name}{':.5~g' * (not has_format)}}}")
        template = "<br>".join(lines) + "<extra></extra>" * ("z" in trace or len(figure["data"]) == 1)
        traces.append(trace if trace.get("hoverinfo") == "skip" else trace | {"hovertemplate": template})
    return figure | {"data": traces}


def with_heading(figure: Figure, heading: str) -> Figure:
    """The figure with a title above its legend, and a white background, for use outside a page."""
    title = {"text": _escape(heading), "y": 0.98, "yanchor": "top"}
    margin = figure["layout"]["margin"] | {"t": 80}
    return figure | {"layout": figure["layout"] | {"title": title, "margin": margin, "template": "none"}}


def _figure(traces: list[dict[str, Any]], x_axis: Axis, y_axis: Axis) -> Figure:
    layout = {
        "xaxis": x_axis,
        "yaxis": y_axis,
        "colorway": _COLOURS,
        "font": {"family": "system-ui, sans-serif", "size": 13},
        "margin": {"l": 60, "r": 10, "t": 20, "b": 50},
        "hoverlabel": {"namelength": -1},
        "showlegend": 1 < len(traces) <= _MAX_LEGEND_ENTRIES,
        "legend": {"orientation": "h", "y": 1.02, "yanchor": "bottom", "traceorder": "normal"},
    }
    return {"data": traces, "layout": layout}


def _trace(x: np.ndarray, y: np.ndarray, name: str, mode: str, **style: Any) -> dict[str, Any]:
    return {"x": _values(x), "y": _values(y), "name": _wrapped(name), "mode": mode, **style}


def _with_shapes(figure: Figure, shapes: list[dict[str, Any]]) -> Figure:
    return figure | {"layout": figure["layout"] | {"shapes": figure["layout"].get("shapes", []) + shapes}}


def _colour_bar(title: str) -> dict[str, Any]:
    return {"title": {"text": _wrapped(title), "side": "right"}, "thickness": 12}


def _wrapped(text: object, width: int = _LABEL_WIDTH) -> str:
    return "<br>".join(map(_escape, textwrap.wrap(str(text), width, max_lines=4, placeholder="...")))


def _escape(text: object) -> str:
    return html.escape(str(text), quote=False).replace("%{", "%&#123;")


def _values(numbers: np.ndarray) -> list[float | None]:
    """Numbers for JSON, which has no NaN or infinity. Nine significant digits keep the page small."""
    return [float(f"{number:.9g}") if np.isfinite(number) else None for number in numbers.tolist()]
