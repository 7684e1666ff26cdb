"""Accuracy, collisions, goals and flipped decisions against epsilon."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from robonav_adv.reports.curves import (
    build_max_curve,
    build_worst_curve,
    compute_failure_rate,
    list_rows_with_probes,
    select_measured_rows,
    select_stability_rows,
    select_unlabeled_rows,
)
from robonav_adv.reports.limits import split_views
from robonav_adv.reports.plots.chart import (
    Chart,
    Figure,
    View,
    build_axis,
    build_figure,
    build_percent_axis,
)
from robonav_adv.reports.plots.style import COLORS, GRAY, assign_colors, assign_model_colors
from robonav_adv.reports.text import format_attack_setting, format_percent
from robonav_adv.results.schema import ResultRow, Run, group_rows

MAX_MARKERS = 40
EPSILON_TITLE = "sensor error ε (cm)"

Point = tuple[float, float]


class CurveSet(NamedTuple):
    """The curves of one view: the rows and the color of each model, or of each attack."""

    label: str
    groups: Mapping[str, Sequence[ResultRow]]
    colors: Mapping[str, str]

    @property
    def max_epsilon(self) -> float:
        return float(max(row["epsilon"] for rows in self.groups.values() for row in rows))


def iterate_curve_sets(
    runs: Sequence[Run], select_rows: Callable[[Sequence[ResultRow]], list[ResultRow]]
) -> Iterator[CurveSet]:
    """For each campaign setting, yield a comparison of the models, then each model's attacks."""
    rows = select_rows(
        [row for run in runs if run.same_frames for row in list_rows_with_probes(run)]
    )
    rows, palette = [row for row in rows if row["epsilon"] is not None], assign_model_colors(runs)
    for setting, group in group_rows(rows, "setting").items():
        if not any(row["epsilon"] for row in group):
            continue
        by_model = group_rows(group, "model")
        if len(by_model) > 1 or setting:
            yield from _split_curves(setting or "all models, strongest attack", by_model, palette)
        for model, model_rows in by_model.items() if setting is None else ():
            by_attack = group_rows(model_rows, "attack")
            unattacked = by_attack.pop("none", [])
            groups = {attack: unattacked + attacked for attack, attacked in by_attack.items()}
            yield from _split_curves(model, groups, assign_colors(groups))


def _split_curves(
    label: str, groups: Mapping[str, Sequence[ResultRow]], colors: Mapping[str, str]
) -> Iterator[CurveSet]:
    """Yield sets that are small enough for each curve to have its own color."""
    for view_label, items in split_views(label, list(groups.items()), len(COLORS)):
        yield CurveSet(view_label, dict(items), colors)


def plot_collisions(runs: Sequence[Run]) -> Figure:
    caption = "The fraction of episodes that end in a collision. Bands are 95% intervals."
    sets = iterate_curve_sets(runs, lambda rows: _select_rows_with(rows, "collision_rate"))
    views = (_plot_rate(curves, "Collisions", "collision_rate", sign=1) for curves in sets)
    return build_figure("collisions", "Collisions", caption, views)


def plot_success(runs: Sequence[Run]) -> Figure:
    caption = "The fraction of episodes that reach their goal. The others collide or time out."
    sets = iterate_curve_sets(runs, lambda rows: _select_rows_with(rows, "success_rate"))
    views = (_plot_rate(curves, "Goals reached", "success_rate", sign=-1) for curves in sets)
    return build_figure("success", "Goals reached", caption, views)


def plot_flips(runs: Sequence[Run]) -> Figure:
    caption = "The fraction of frames on which the attack changes the clean decision."
    sets = iterate_curve_sets(runs, select_unlabeled_rows)
    views = (_plot_rate(curves, "Flipped decisions", "flip_rate", sign=1) for curves in sets)
    return build_figure("flips", "Flipped decisions", caption, views)


def plot_stability(runs: Sequence[Run]) -> Figure:
    caption = "The fraction of frames without ground truth whose decision is proved not to change."
    sets = iterate_curve_sets(runs, select_stability_rows)
    views = (_plot_rate(curves, "Proved stable", "proved_rate", sign=-1) for curves in sets)
    return build_figure("stability", "Proved stable", caption, views)


def plot_accuracy(runs: Sequence[Run]) -> Figure:
    sets = list(iterate_curve_sets(runs, lambda rows: _select_rows_with(rows, "robust_accuracy")))
    rows = [row for curves in sets for group in curves.groups.values() for row in group]
    caption = "Correct on both the clean and the attacked frame."
    if any(row.get("robust_interval") for row in rows):
        caption += " Bands are 95% intervals over blocks of consecutive frames."
    if any(row["row_type"] == "verification" for row in rows):
        caption += " The exact worst case is between the lower and the upper bound."
    return build_figure("accuracy", "Robust accuracy", caption, map(_plot_accuracy, sets))


def _select_rows_with(rows: Sequence[ResultRow], metric: str) -> list[ResultRow]:
    return [row for row in select_measured_rows(rows) if row.get(metric) is not None]


def create_epsilon_chart(curves: CurveSet, y_axis: dict[str, object]) -> Chart:
    return Chart(build_axis(EPSILON_TITLE, 0, 100 * curves.max_epsilon), y_axis)


def _plot_rate(curves: CurveSet, title: str, metric: str, sign: int) -> View:
    """`sign` is 1 if a higher `metric` is worse, and -1 if a lower value is."""
    chart = create_epsilon_chart(curves, build_percent_axis(metric.replace("_", " ")))
    for name, rows in curves.groups.items():
        curve, color = build_max_curve(rows, lambda row: sign * row[metric]), curves.colors[name]
        chart.add_legend_entry(name, color)
        if metric == "collision_rate":
            _add_intervals(chart, curve, "collision_interval", color)
        _add_curve(chart, curve, metric, color)
    return chart.build_view(title, curves.label)


def _plot_accuracy(curves: CurveSet) -> View:
    chart = create_epsilon_chart(curves, build_percent_axis("robust accuracy"))
    attacked, verified = {}, {}
    for name, rows in curves.groups.items():
        by_type = group_rows(rows, "row_type")
        if curve := build_worst_curve(by_type.get("attack", [])):
            attacked[name] = curve
            chart.add_legend_entry(name, curves.colors[name])
        if curve := build_worst_curve(by_type.get("verification", [])):
            verified[name] = curve
    for name, curve in verified.items():
        color, prefix = curves.colors[name], "" if name == "exact" else f"{name}: "
        steps = compute_steps([(100 * row["epsilon"], row["robust_accuracy"]) for row in curve])
        chart.add_legend_entry(f"{prefix}proved lower bound", color, "area")
        chart.add_band([(x, 0, y) for x, y in steps], color, 0.22 / len(verified))
        chart.add_lines([steps], color, strokeWidth=1)
        if name not in attacked:
            chart.add_legend_entry(f"{prefix}attack upper bound", color)
            _add_curve(chart, curve, "attacked_ceiling", color)
    all_curves = [*attacked.values(), *verified.values()]
    has_single_model = len({curve[0]["model"] for curve in all_curves}) == 1
    worst = max(attacked.values(), key=lambda c: sum(map(compute_failure_rate, c)), default=None)
    if rule_curve := _get_rule_curve(all_curves):
        chart.add_legend_entry("labeling rule", GRAY, "dashed")
        chart.add_lines([rule_curve], GRAY, dashed=True)
        if len(rule_curve) == 1:
            ((x, y),) = rule_curve
            chart.add_markers([{"x": x, "y": y, "text": f"rule: {format_percent(y)}"}], GRAY)
    for name, curve in reversed(attacked.items()):
        if curve is worst or not has_single_model:
            _add_intervals(chart, curve, "robust_interval", curves.colors[name])
        _add_curve(chart, curve, "robust_accuracy", curves.colors[name])
    return chart.build_view("Robust accuracy", curves.label)


def compute_steps(bounds: Sequence[Point]) -> list[Point]:
    """Return the line of proved `bounds`: between two epsilons, only that at the larger holds."""
    return [(x, y) for (start, _), (end, y) in pairwise([(0, 0), *bounds]) for x in (start, end)]


def _add_intervals(chart: Chart, curve: Sequence[ResultRow], key: str, color: str) -> None:
    chart.add_band([(100 * row["epsilon"], *row[key]) for row in curve if row.get(key)], color)


def _add_curve(chart: Chart, curve: Sequence[ResultRow], metric: str, color: str) -> None:
    points = [(100 * row["epsilon"], row[metric]) for row in curve]
    markers = [
        {"x": x, "y": y, "text": f"{r['model']}, {format_attack_setting(r)}: {format_percent(y)}"}
        for r, (x, y) in zip(curve, points, strict=True)
    ]
    if curve and curve[0]["epsilon"] and curve[0].get("clean_accuracy") is not None:
        # At epsilon 0, robust accuracy equals clean accuracy.
        points.insert(0, (0, curve[0]["clean_accuracy"]))
    chart.add_lines([compute_steps(points) if metric == "proved_rate" else points], color)
    chart.add_markers(markers if len(markers) <= MAX_MARKERS else [], color)


def _get_rule_curve(curves: Sequence[Sequence[ResultRow]]) -> list[Point]:
    """Return the rule's curve, or none if it differs between models scored on different frames."""
    rates: dict[float, float] = {}
    for row in (row for curve in curves for row in curve):
        rate = row.get("rule_robust_accuracy")
        if rate is None or abs(rates.setdefault(100 * row["epsilon"], rate) - rate) > 1e-9:
            return []
    return sorted(rates.items())
