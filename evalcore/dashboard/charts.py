"""Plotly figures. Plotly reads text as a subset of HTML, so all text goes through `_text`."""

from __future__ import annotations

import html
import math
from collections.abc import Sequence
from typing import Any

import plotly.graph_objects as go
import streamlit as st

from evalcore.comparison.trends import Line, Point, Segment
from evalcore.comparison.verdicts import field_names
from evalcore.evidence import Chart
from evalcore.reports.numbers import format_interval, format_n, format_value, number
from evalcore.reports.plain import visible
from evalcore.result import Direction, Metric

# Mid-tones from Okabe and Ito's palette, which read on both themes. Each line also has a marker of its own.
_COLOURS = ("#2e86d1", "#e0701a", "#12a57c", "#cc79a7", "#c9a400", "#56b4e9")
_MARKERS = ("circle", "square", "diamond", "triangle-up", "cross", "star", "triangle-down")
_GREY = "#8992a1"
_MOST_NAMED_POINTS = 12
_LONGEST_LABEL = 32


def draw(figure: go.Figure, *, key: str, alt: str) -> None:
    st.plotly_chart(figure, key=key, alt=alt, config={"displayModeBar": False})


def evidence_figure(chart: Chart) -> go.Figure:
    """The picture that a metric left with its result."""
    x = [_text(value) if isinstance(value, str) else value for value in chart.x]
    if chart.kind == "bars" and len(x) <= 8 and all(isinstance(value, str) for value in x):
        return _sideways_bars(chart, x)
    figure = _figure(chart.x_title, chart.y_title, height=290)
    name = _text(chart.y_title)
    if chart.kind == "bars":
        figure.add_bar(x=x, y=chart.y, name=name, marker_color=_COLOURS[0])
        style: dict[str, Any] = {"mode": "markers", "marker": _tick("line-ew", 14)}
    else:
        figure.add_scatter(x=x, y=chart.y, name=name, mode="lines+markers", line_color=_COLOURS[0])
        style = {"mode": "lines", "line": {"color": _GREY, "dash": "dash"}}
    if chart.reference is not None:
        figure.add_scatter(x=x, y=chart.reference, name=_text(chart.reference_title), **style)
    if any(isinstance(value, str) for value in x):
        figure.update_xaxes(type="category")
    elif chart.kind == "line" and _are_counts_over_decades(chart.x):
        figure.update_xaxes(type="log", tickvals=x, tickformat=",")
    return figure.update_layout(showlegend=chart.reference is not None, hovermode="x unified")


def trend_figure(lines: Sequence[Line], metric: Metric, x_title: str) -> go.Figure:
    """Lines with their interval bands. Nothing joins two segments, and each has a colour of its own."""
    way = "" if metric.direction is Direction.NONE else f" ({metric.direction} is better)"
    figure = _figure(x_title, metric.label + way, height=420)
    segments = [(line, segment) for line in lines for segment in line.segments]
    named = sum(len(segment.points) for _, segment in segments) <= _MOST_NAMED_POINTS
    traces = []
    for index, (line, segment) in enumerate(segments):
        colour = _COLOURS[index % len(_COLOURS)] if segment.verified else _GREY
        marker = _MARKERS[index % len(_MARKERS)] + ("" if segment.verified else "-open")
        points = [point for point in segment.points if math.isfinite(point.result.value)]
        traces.append(_band(points, colour) | {"legendgroup": index})
        traces.append(
            {
                "x": [point.x for point in points],
                "y": [point.result.value for point in points],
                "name": _text(segment_name(line, segment, index), _LONGEST_LABEL * 2),
                "legendgroup": index,
                "mode": "lines+markers" if segment.verified else "markers",
                "line": {"color": colour, "width": 2.5},
                "marker": {"symbol": marker, "size": 9 if len(points) < 60 else 5},
                "error_y": _error_bars(points, colour) if len(points) == 1 or not segment.verified else None,
                "hovertext": [_described(point) for point in points],
                "hoverinfo": "text",
            }
        )
        if named and not line.name:
            traces[-1] |= _point_names(points) | {"mode": traces[-1]["mode"] + "+text"}
    figure.add_traces(traces)
    figure.update_yaxes(tickformat=".1~%" if metric.share else None)
    return figure.update_layout(showlegend=len(segments) <= 12 and (len(segments) > 1 or bool(lines[0].name)))


def segment_name(line: Line, segment: Segment, index: int) -> str:
    """Segments are numbered, so that a legend and the list of breaks can refer to each other."""
    cause = f"other {field_names(segment.reasons)}" if segment.reasons and segment.verified else ""
    parts = [line.name, cause, "" if segment.verified else "unverified"]
    return f"{index + 1}. {' · '.join(filter(None, parts)) or 'as first measured'}"


def _figure(x_title: str, y_title: str, *, height: int) -> go.Figure:
    font = {"size": 14}
    return go.Figure(
        layout={
            "height": height,
            "margin": {"l": 0, "r": 8, "t": 8, "b": 0},
            "xaxis": {"title": {"text": _text(x_title), "font": font}, "tickfont": font},
            "yaxis": {"title": {"text": _text(y_title), "font": font}, "tickfont": font, "zeroline": False},
            "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom", "font": font},
            "hoverlabel": {"font": font},
        }
    )


def _sideways_bars(chart: Chart, labels: Sequence[str | float]) -> go.Figure:
    """A few named bars lie down, so that their names can be read."""
    figure = _figure(chart.y_title, chart.x_title, height=100 + 36 * len(labels))
    figure.add_bar(
        y=labels,
        x=chart.y,
        name=_text(chart.y_title),
        orientation="h",
        marker_color=_COLOURS[0],
        text=[f"{value:,.0f}" if float(value).is_integer() else number(value) for value in chart.y],
        insidetextanchor="start",
        textangle=0,
        width=0.6,
    )
    if chart.reference is not None:
        name = _text(chart.reference_title)
        figure.add_scatter(
            y=labels, x=chart.reference, name=name, mode="markers", marker=_tick("line-ns", 22)
        )
    figure.update_yaxes(type="category", autorange="reversed")
    return figure.update_layout(showlegend=chart.reference is not None, hovermode="y unified")


def _tick(symbol: str, size: int) -> dict[str, Any]:
    return {"symbol": symbol, "size": size, "line": {"width": 3, "color": _COLOURS[1]}}


def _are_counts_over_decades(values: Sequence[str | float]) -> bool:
    counts = [float(value) for value in values]
    return 2 < len(counts) <= 15 and min(counts) >= 1 and max(counts) >= 20 * min(counts)


def _ends(point: Point) -> tuple[float, float]:
    result = point.result
    if result.low is None or result.high is None or not math.isfinite(result.high - result.low):
        return result.value, result.value
    return result.low, result.high


def _band(points: Sequence[Point], colour: str) -> dict[str, Any]:
    joined = points if colour != _GREY else []
    return {
        "x": [point.x for point in (*joined, *reversed(joined))],
        "y": [_ends(point)[0] for point in joined] + [_ends(point)[1] for point in reversed(joined)],
        "mode": "none",
        "fill": "toself",
        "fillcolor": colour,
        "opacity": 0.16,
        "hoverinfo": "skip",
        "showlegend": False,
    }


def _error_bars(points: Sequence[Point], colour: str) -> dict[str, Any]:
    return {
        "array": [_ends(point)[1] - point.result.value for point in points],
        "arrayminus": [point.result.value - _ends(point)[0] for point in points],
        "color": colour,
    }


def _point_names(points: Sequence[Point]) -> dict[str, Any]:
    names = [_text(point.run.label, _LONGEST_LABEL) for point in points]
    return {"text": names, "textposition": "top center", "textfont": {"size": 13}, "cliponaxis": False}


def _described(point: Point) -> str:
    result = point.result
    step = "" if result.step is None else f", step {result.step:,}"
    figures = f"{format_value(result)} {format_interval(result)}<br>{format_n(result)}{step}"
    return f"<b>{_text(point.run.label, 80)}</b><br>{figures}"


def _text(text: str, longest: int = 120) -> str:
    shown = visible(text)
    return html.escape(shown if len(shown) <= longest else shown[: longest - 1] + "…", quote=False)
