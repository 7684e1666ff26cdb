"""A builder of layered Vega-Lite specifications.

Names from the user occur only in data values, scale domains and titles. Vega evaluates none of
these, so a name must never be used as a field name or in an expression.
"""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from robonav_adv.reports.limits import MAX_VIEWS

EXPORT_WIDTH, HEIGHT, AXIS_MARGIN = 440, 260, 62
MAX_LEGEND_WIDTH, CHARACTER_WIDTH = 280, 6.6
CROSS_SHAPE = "M-1-.6L-.6-1L0-.4L.6-1L1-.6L.4 0L1 .6L.6 1L0 .4L-.6 1L-1 .6L-.4 0Z"
DASHES = [5, 4]
_LEGEND_SHAPES = {"area": "square", "dot": "circle", "cross": CROSS_SHAPE, "goal": "diamond"}

VegaSpec = dict[str, Any]


class View(NamedTuple):
    label: str
    specification: VegaSpec


@dataclass(frozen=True)
class Figure:
    """Alternative views of one plot. The report shows one at a time."""

    name: str
    title: str
    caption: str
    views: Sequence[View]


def build_figure(name: str, title: str, caption: str, views: Iterable[View]) -> Figure:
    """Return a figure of at most `MAX_VIEWS` of `views`. Its caption says if there are more."""
    selected = list(islice(views, MAX_VIEWS + 1))
    if len(selected) > MAX_VIEWS:
        caption += f" The menu has only the first {MAX_VIEWS} views; report fewer runs for others."
    return Figure(name, title, caption, selected[:MAX_VIEWS])


def build_axis(title: str, lower: float, upper: float, **axis: Any) -> VegaSpec:
    """Return a linear position channel from `lower` to `upper`."""
    domain = [float(lower), float(upper if upper != lower else lower + 1)]
    return {
        "type": "quantitative",
        "scale": {"domain": domain, "nice": False, "zero": False},
        "axis": {"title": title, "tickCount": 6, **axis},
    }


def build_percent_axis(title: str, upper: float = 1) -> VegaSpec:
    return build_axis(title, 0, upper, format=".3~%")


class Chart:
    """Layers whose data has the fields `x` and `y`, and a legend.

    `aspect_ratio` is height / width, for a chart that must not be distorted. Other charts have
    the fixed `height` in pixels. `margin` is the width in pixels beside the plot area.
    """

    def __init__(
        self,
        x_axis: VegaSpec,
        y_axis: VegaSpec,
        *,
        aspect_ratio: float | None = None,
        height: float = HEIGHT,
        margin: float = AXIS_MARGIN,
    ) -> None:
        self._encoding = {"x": {"field": "x", **x_axis}, "y": {"field": "y", **y_axis}}
        self._layout: VegaSpec = {"aspectRatio": aspect_ratio, "margin": margin}
        self._height = EXPORT_WIDTH * aspect_ratio if aspect_ratio else height
        self._layers: list[VegaSpec] = []
        self._legend: dict[str, tuple[str, str]] = {}
        self.datasets: dict[str, Any] = {}

    def add_legend_entry(self, label: str, color: str, symbol: str = "line") -> None:
        """`symbol` is "line", "dashed", "area", "dot", "cross" or "goal"."""
        self._legend[label] = color, symbol

    def add_layer(
        self,
        mark: Mapping[str, Any],
        data: str | Sequence[Mapping[str, Any]],
        *,
        flatten: Sequence[str] = (),
        **encoding: Any,
    ) -> None:
        """Draw the rows `data`, or the dataset of that name. Fields in `flatten` are lists."""
        source = {"name": data} if isinstance(data, str) else {"values": list(data)}
        layer: VegaSpec = {"mark": {"aria": False, **mark}, "data": source}
        if flatten:
            layer["transform"] = [{"flatten": list(flatten)}]
        self._layers.append(layer | ({"encoding": encoding} if encoding else {}))

    def add_lines(
        self, polylines: Iterable[Any], color: str, *, dashed: bool = False, **mark: Any
    ) -> None:
        """Draw `polylines`, each a sequence of (x, y) points, in the order of their points."""
        rows = [
            {"index": index, **to_columns(points, "x", "y")}
            for index, points in enumerate(polylines)
            if len(points)
        ]
        style = {"type": "line", "stroke": color, "order": False, "strokeJoin": "round", **mark}
        if rows:
            style |= {"strokeDash": DASHES} if dashed else {}
            self.add_layer(style, rows, flatten=("x", "y"), detail={"field": "index"})

    def add_band(self, intervals: Sequence[Any], color: str, opacity: float = 0.14) -> None:
        """Fill `intervals`, each an x value with a lower and an upper y value."""
        mark = {"type": "area", "order": False, "opacity": opacity}
        if len(intervals) == 1:
            mark = {"type": "rule", "strokeWidth": 6, "opacity": 2 * opacity}
        if len(intervals):
            rows, fields = [to_columns(intervals, "x", "y", "y2")], ("x", "y", "y2")
            self.add_layer({**mark, "color": color}, rows, flatten=fields, y2={"field": "y2"})

    def add_markers(
        self, rows: Sequence[Mapping[str, Any]], color: str, symbol: str = "dot", **mark: Any
    ) -> None:
        """Draw `rows`, whose `text` is both the tooltip and the text for screen readers."""
        style = {"type": "point", "filled": True, "opacity": 1, "aria": True, "color": color}
        style |= {"shape": _LEGEND_SHAPES[symbol], "size": 50 if symbol == "dot" else 170, **mark}
        if rows:
            self.add_layer(style, rows, tooltip={"field": "text"}, description={"field": "text"})

    def build_view(self, title: str, label: str) -> View:
        """Return the chart. A saved file shows `title` and `label`; the page has them as HTML."""
        longest = max(map(len, self._legend), default=0)
        entry_width = 28 + min(MAX_LEGEND_WIDTH, CHARACTER_WIDTH * longest)
        specification: VegaSpec = {
            "title": {"text": title, "subtitle": textwrap.wrap(label, 72)},
            "description": f"{title}: {label}",
            "width": EXPORT_WIDTH,
            "height": round(self._height),
            "usermeta": {**self._layout, "label": label, "legendEntryWidth": entry_width},
            "config": {"legend": {"columns": max(1, int(EXPORT_WIDTH // entry_width))}},
            "datasets": self.datasets,
            "encoding": self._encoding,
            "layer": [*self._layers, *([self._build_legend_layer()] if self._legend else [])],
        }
        return View(label, specification)

    def _build_legend_layer(self) -> VegaSpec:
        """Return a layer without data, whose scales make the legend."""
        entries, labels = self._legend.values(), list(map(_elide_label, self._legend))
        if len(set(labels)) < len(labels):
            labels = list(self._legend)
        ranges = {
            "stroke": ["transparent" if s in _LEGEND_SHAPES else color for color, s in entries],
            "fill": [f"{color}55" if symbol == "area" else color for color, symbol in entries],
            "shape": [_LEGEND_SHAPES.get(symbol, "M-1.4 0H1.4") for _, symbol in entries],
            "strokeDash": [[3, 3] if symbol == "dashed" else [1, 0] for _, symbol in entries],
        }
        legend: VegaSpec = {"title": None, "labelLimit": MAX_LEGEND_WIDTH, "symbolLimit": 0}
        legend |= {"symbolSize": 130, "symbolStrokeWidth": 2.2, "symbolOpacity": 1}
        channel = {"field": "label", "type": "nominal", "legend": legend}
        encoding = {
            name: {**channel, "scale": {"domain": labels, "range": values}}
            for name, values in ranges.items()
        }
        return {"mark": "point", "data": {"values": []}, "encoding": encoding}


def _elide_label(label: str) -> str:
    """Elide the middle of a long `label`, because file paths can differ at either end."""
    return label if len(label) <= 40 else f"{label[:11]}…{label[-28:]}"


def to_columns(rows: Any, *fields: str) -> dict[str, list[float]]:
    """Map each of `fields` to its column of the numeric (count, fields) array `rows`."""
    columns = np.asarray(rows, float).reshape(-1, len(fields)).T.round(4).tolist()
    return dict(zip(fields, columns, strict=True))
