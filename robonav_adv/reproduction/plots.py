"""The paper's Figures 2 and 3, under each protocol."""

from collections.abc import Iterator, Mapping, Sequence

from robonav_adv.reports.plots.chart import Chart, Figure, View, build_axis, build_percent_axis
from robonav_adv.reports.plots.style import GRAY, assign_colors
from robonav_adv.reproduction.claims import REPORTED_ACCURACY, REPORTED_GAINS, AccuracyCurves
from robonav_adv.reproduction.experiment import ATTACK_LABELS, MODEL_LABELS, PROTOCOL_SPLITS
from robonav_adv.results.schema import ResultRow

FIGURE_NAMES = [f"figure{n}-{name}" for n in ("2", "3a", "3b", "3c") for name in PROTOCOL_SPLITS]
_PROTOCOL_NAMES = {"paper": "the paper's protocol", "product": "this product's protocol"}
_PROTOCOL_CAPTIONS = {
    "paper": "Accuracy on the attacked frames of a random split. DeepFool is unbounded, and the "
    "defended models are evaluated on the attacks against the original model.",
    "product": "Robust accuracy on the last frames in time. Every attack is bounded by ε, and is "
    "run against each defended model.",
}
_FIGURE_SIZE = {"width": 330, "height": 230}
"""The report embeds the saved file, whose text must stay legible on a phone."""
_BANDS_CAPTION = "Lines are means over the seeds, and bands their range."
_GAINS_CAPTION = "A cross is the paper's reported gain, added to our original model's accuracy."


def plot_paper_figures(rows: Sequence[ResultRow]) -> Iterator[Figure]:
    """Yield the figures in the order of `FIGURE_NAMES`, so that the protocols are adjacent."""
    for protocol in PROTOCOL_SPLITS:
        curves = {label: ("original", attack) for attack, label in ATTACK_LABELS.items()}
        reported = REPORTED_ACCURACY.items()
        markers = [(ATTACK_LABELS[a], epsilon, y, f"{y:g}%") for (_, a, epsilon), y in reported]
        view = _plot_curves(rows, protocol, curves, markers, "Figure 2")
        caption = f"{_PROTOCOL_CAPTIONS[protocol]} {_BANDS_CAPTION}"
        yield Figure(f"figure2-{protocol}", view.label, caption, [view])
    for letter, attack in zip("abc", ATTACK_LABELS, strict=True):
        for protocol in PROTOCOL_SPLITS:
            curves = {label: (model, attack) for model, label in MODEL_LABELS.items()}
            accuracies = AccuracyCurves(rows, protocol)
            markers = [
                (MODEL_LABELS[model], e, accuracies.get_baseline(attack, e) + gain, f"{gain:+g}")
                for (model, reported_attack, e), gain in REPORTED_GAINS.items()
                if reported_attack == attack
            ]
            title = f"Figure 3{letter}: {ATTACK_LABELS[attack]}"
            view = _plot_curves(rows, protocol, curves, markers, title)
            caption = f"{_PROTOCOL_CAPTIONS[protocol]} {_GAINS_CAPTION}"
            yield Figure(f"figure3{letter}-{protocol}", view.label, caption, [view])


def _plot_curves(
    rows: Sequence[ResultRow],
    protocol: str,
    curves: Mapping[str, tuple[str, str]],
    markers: Sequence[tuple[str, float, float, str]],
    title: str,
) -> View:
    """`curves` maps a label to a model and attack. A marker is (label, epsilon, percent, text)."""
    colors = assign_colors(curves)
    y_title = f"{'attacked' if protocol == 'paper' else 'robust'} accuracy"
    chart = Chart(build_axis("sensor error ε (m)", 0, 1), build_percent_axis(y_title))
    for label, key in curves.items():
        curve = [r for r in rows if r["protocol"] == protocol and (r["model"], r["attack"]) == key]
        color = colors[label]
        chart.add_legend_entry(label, color)
        chart.add_band([(row["epsilon"], *row["accuracy_range"]) for row in curve], color)
        chart.add_lines([[(row["epsilon"], row["accuracy"]) for row in curve]], color)
    chart.add_legend_entry("the paper", GRAY, "cross")
    for label, epsilon, percent, text in markers:
        point = {"x": epsilon, "y": min(max(percent / 100, 0), 1), "text": f"{label} {text}"}
        chart.add_markers([point], colors[label], "cross", size=110)
        side = {"align": "right", "dx": -8} if epsilon > 0.7 else {"align": "left", "dx": 8}
        mark = {"type": "text", "color": colors[label], "dy": -9, **side}
        chart.add_layer(mark, [point], text={"field": "text"})
    view = chart.build_view(title, _PROTOCOL_NAMES[protocol])
    return View(f"{title}, {view.label}", view.specification | _FIGURE_SIZE)
