"""The path, the collisions, the goals and the guard stops of a closed-loop run."""

from typing import Any

from robonav_adv.evaluation.metrics.outcomes import Series

MAX_PATH_POINTS = 4000
EVENT_NAMES = ("collisions", "prevented", "goals")


class Trajectory:
    """Halves the sampling rate whenever the path exceeds `MAX_PATH_POINTS`."""

    def __init__(self) -> None:
        self.room: dict[str, Any] | None = None
        self.pose: tuple[float, float] | None = None
        self.events: dict[str, list[dict[str, Any]]] = {name: [] for name in EVENT_NAMES}
        self.has_goals = False
        """The summary counts the goals even if none was reached."""
        self.shield_counts: dict[str, int] = {}
        """The `commands` that the shield has checked, and its `interventions`."""
        self._path: list[tuple[float, float, float]] = []
        self._stride, self._position_count = 1, 0
        self._schedule: list[tuple[float, Series]] = []

    def add_position(self, timestamp: float, x: float, y: float) -> None:
        self.pose = x, y
        if self._position_count % self._stride == 0:
            self._path.append((timestamp, round(x, 3), round(y, 3)))
            if len(self._path) > MAX_PATH_POINTS:
                self._path, self._stride = self._path[::2], self._stride * 2
        self._position_count += 1

    def record_series(self, start_time: float, series: Series) -> None:
        """Record that `series` applies from `start_time`, in seconds since the first frame."""
        if not self._schedule or self._schedule[-1][1] != series:
            self._schedule.append((start_time, series))

    def build_summary(self, start_time: float) -> dict[str, Any] | None:
        """Return the summary's `closed_loop`. `start_time` is the first frame's, in seconds."""
        if not self._schedule or not (
            self._path or self.shield_counts or any(self.events.values())
        ):
            return None

        def locate_time(timestamp: float) -> dict[str, Any]:
            time = timestamp - start_time
            started = [series for start, series in self._schedule if start <= time + 1e-6]
            series = started[-1] if started else self._schedule[0][1]
            return {"time": round(time, 3), "attack": series.attack, "epsilon": series.epsilon}

        path = [[(info := locate_time(t))["time"], x, y, info["epsilon"]] for t, x, y in self._path]
        events = {
            name: [event | locate_time(event["time"]) for event in events]
            for name, events in self.events.items()
        }
        summary: dict[str, Any] = {"room": self.room, "path": path, **events}
        if self.shield_counts:
            summary["shield"] = self.shield_counts
        if self.has_goals or events["goals"]:
            summary["goals_reached"] = len(events["goals"])
        else:
            del summary["goals"]
        return summary
