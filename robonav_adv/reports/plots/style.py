"""Colors, which are legible on a light and on a dark background, and the Vega-Lite themes."""

from collections.abc import Iterable, Sequence
from itertools import cycle
from typing import Any

from robonav_adv.results.schema import Run

BLUE, RED, GREEN, AMBER, GRAY = "#3b7dd8", "#e0483e", "#1a9c7c", "#e08a14", "#8591a0"
COLORS = (BLUE, AMBER, GREEN, "#a066c8", RED, "#2aa3c4", "#a07c58", "#d45d9b")
FONT_FAMILY = "'Helvetica Neue', Arial, 'Liberation Sans', sans-serif"
FONT_SIZE = 13


def assign_colors(names: Iterable[str]) -> dict[str, str]:
    return dict(zip(dict.fromkeys(names), cycle(COLORS), strict=False))


def assign_model_colors(runs: Sequence[Run]) -> dict[str, str]:
    return assign_colors(row["model"] for run in runs for row in run.rows)


def build_theme(*, is_dark: bool) -> dict[str, Any]:
    """Return the Vega-Lite `config` that matches page.css."""
    foreground, muted, grid, background = (
        ("#e4e9ef", "#9aa7b5", "#2b3541", "#1a222c")
        if is_dark
        else ("#1c2733", "#5b6877", "#e9edf1", "#ffffff")
    )
    text = {"labelFontSize": FONT_SIZE, "titleFontSize": FONT_SIZE, "titleFontWeight": "normal"}
    colors = {"labelColor": muted, "titleColor": muted, "gridColor": grid}
    return {
        "font": FONT_FAMILY,
        "background": background,
        "view": {"stroke": None},
        "axis": {**text, **colors, "domain": False, "ticks": False, "labelPadding": 6},
        "legend": {**text, "labelColor": foreground, "orient": "top", "direction": "horizontal"},
        "title": {
            "anchor": "start",
            "fontSize": 16,
            "offset": 12,
            "color": foreground,
            "subtitleColor": muted,
            "subtitleFontSize": FONT_SIZE,
        },
        "text": {"color": foreground, "fontSize": FONT_SIZE},
        "rule": {"color": foreground},
    }
