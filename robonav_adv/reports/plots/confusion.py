"""Confusion matrices of the clean and the attacked decisions."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from robonav_adv.reports.curves import select_key_rows, select_measured_rows
from robonav_adv.reports.limits import interleave_groups
from robonav_adv.reports.plots.chart import Chart, Figure, View, build_figure
from robonav_adv.reports.plots.style import BLUE, RED
from robonav_adv.reports.text import format_attack_setting
from robonav_adv.results.schema import ResultRow, Run, group_rows

MAX_PLOTTED_ACTIONS = 8
LABEL_WIDTH, CELL_HEIGHT = 108, 52
TITLE = "Confusion"


def plot_confusion(runs: Sequence[Run]) -> Figure:
    caption = "Frame counts under attack, and in parentheses on the clean frames."
    groups = interleave_groups(_iterate_row_groups(runs), lambda group: group[1][0]["model"])
    return build_figure("confusion", TITLE, caption, (_plot_matrix(*group) for group in groups))


def _iterate_row_groups(runs: Sequence[Run]) -> Iterator[tuple[str, list[ResultRow]]]:
    """Yield the label of each view, and the rows that it totals."""
    for run in runs:
        rows = [row for row in select_measured_rows(run.rows) if row.get("confusion")]
        for model, group in group_rows(rows, "model").items():
            if not run.same_frames:
                yield f"{model}: under attack", group
                continue
            for row in select_key_rows(group):
                parts = [format_attack_setting(row), row.get("setting")]
                yield f"{model}: {', '.join(filter(None, parts))}", [row]


def _plot_matrix(label: str, rows: Sequence[ResultRow]) -> View:
    names = list(rows[0]["per_class"])
    totals = np.sum([[row["per_class"][name]["frames"] for name in names] for row in rows], axis=0)
    actions = sorted(np.argsort(-totals, kind="stable")[:MAX_PLOTTED_ACTIONS].tolist())
    clean, attacked = (
        np.sum([row["confusion"][key] for row in rows], axis=0) for key in ("clean", "attacked")
    )
    cells = [
        {
            "x": names[decision],
            "y": names[truth],
            "color": BLUE if truth == decision else RED,
            "opacity": round(0.04 + 0.6 * attacked[truth, decision] / max(totals[truth], 1), 3),
            "text": [str(attacked[truth, decision]), f"({clean[truth, decision]})"],
        }
        for truth, decision in product(actions, repeat=2)
    ]

    def build_action_axis(title: str, **axis: Any) -> dict[str, Any]:
        scale = {"type": "band", "domain": [names[i] for i in actions], "paddingInner": 0.05}
        axis |= {"title": title, "labelLimit": LABEL_WIDTH}
        return {"type": "nominal", "scale": scale, "axis": axis}

    axes = build_action_axis("decision", labelAngle=-35), build_action_axis("ground truth")
    chart = Chart(*axes, height=CELL_HEIGHT * len(actions), margin=LABEL_WIDTH + 34)
    shading: dict[str, Any] = {
        name: {"field": name, "scale": None} for name in ("color", "opacity")
    }
    shading["opacity"]["type"] = "quantitative"
    chart.add_layer({"type": "rect", "cornerRadius": 4}, cells, **shading)
    chart.add_layer({"type": "text", "dy": -7, "aria": True}, cells, text={"field": "text"})
    if len(actions) < len(names):
        label += f" (the {len(actions)} most frequent of {len(names)} actions)"
    return chart.build_view(TITLE, label)
