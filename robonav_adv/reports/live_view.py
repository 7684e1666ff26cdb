"""A live terminal view of a simulated robot in its room."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from robonav_adv.arrays import FloatArray
from robonav_adv.reports.text import AXIS_UNITS, format_percent

MAP_COLUMNS, MAP_ROWS = 60, 15
BAR_WIDTH = 30


@contextmanager
def open_live_view(walls: FloatArray) -> Iterator[Callable[[dict[str, Any]], None]]:
    """Yield a function that draws the monitor's status if stderr is a terminal.

    `walls` is (walls, 4): the x and y of both end points, in meters.
    """
    console = Console(stderr=True)
    if not console.is_terminal:
        yield lambda status: None
        return
    view = _TerminalView(walls)
    with Live(console=console, auto_refresh=False, redirect_stdout=False) as live:
        yield lambda status: live.update(view.render_status(status), refresh=True)


class _TerminalView:
    def __init__(self, walls: FloatArray) -> None:
        corners = walls.reshape(-1, 2)
        self._origin, size = corners.min(axis=0), np.ptp(corners, axis=0)
        # A character is about twice as high as it is wide.
        scale = min((MAP_COLUMNS - 1) / size[0] / 2, (MAP_ROWS - 1) / size[1])
        self._scale = 2 * scale, scale
        self._walls = self._to_cells(np.linspace(walls[:, :2], walls[:, 2:], 2 * MAP_COLUMNS))
        self._path: deque[list[float]] = deque(maxlen=25)

    def _to_cells(self, points: Any) -> set[tuple[int, int]]:
        cells = np.rint((np.reshape(points, (-1, 2)) - self._origin) * self._scale).astype(int)
        return set(map(tuple, cells.tolist()))

    def render_status(self, status: dict[str, Any]) -> Group:
        if status["pose"]:
            self._path.append(status["pose"])
        layers = [
            (self._walls, "█", "bright_black"),
            (self._to_cells(list(self._path)), "·", "cyan"),
            (self._to_cells(status["pose"] or []), "●", "bold cyan"),
            (self._to_cells(status["collisions"]), "X", "bold red"),
        ]
        glyphs = {cell: (glyph, style) for cells, glyph, style in layers for cell in cells}
        width, height = (max(axis) + 1 for axis in zip(*self._walls, strict=True))
        rows = [[glyphs.get((x, y), " ") for x in range(width)] for y in reversed(range(height))]
        epsilon = "" if status["epsilon"] is None else f", up to {100 * status['epsilon']:g} cm"
        attack = "none" if status["epsilon"] == 0 else f"{status['attack']}{epsilon}"
        heading = f"attack: {attack}    collisions: {status['collision_count']}"
        if "goals_reached" in status:
            heading += f"    goals: {status['goals_reached']}"
        if "linear_deviation" in status:
            metrics = [
                _render_deviation(name, status[f"{name}_deviation"], unit)
                for name, unit in AXIS_UNITS.items()
            ]
        else:
            metrics = [_render_flip_rate(status["flip_rate"])]
        return Group(*(Text.assemble(*row) for row in rows), Text(heading, "bold"), *metrics)


def _render_deviation(name: str, statistics: dict[str, float], unit: str) -> Text:
    values = ", ".join(f"{key} {value:.3f}" for key, value in statistics.items())
    return Text(f"{name:9}deviation in {unit}: {values}")


def _render_flip_rate(rate: float | None) -> Text:
    length = round(BAR_WIDTH * (rate or 0))
    filled, empty = ("━" * length, "red"), ("━" * (BAR_WIDTH - length), "bright_black")
    return Text.assemble(filled, empty, f" {format_percent(rate)} of decisions changed")
