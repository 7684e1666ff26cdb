"""One model's result rows as a curve against epsilon."""

from collections.abc import Callable, Sequence

from robonav_adv.reports.text import AXIS_UNITS
from robonav_adv.results.schema import ResultRow, Run, group_rows

MIN_ACCURACY_RETENTION = 0.9
MAX_EPSILONS = 6


def select_measured_rows(rows: Sequence[ResultRow]) -> list[ResultRow]:
    """Return the rows with at least one episode, or with the accuracy of at least one frame."""
    return [row for row in rows if row.get("episodes") or _has_accuracy(row)]


def _has_accuracy(row: ResultRow) -> bool:
    return bool(row.get("frames")) and row["robust_accuracy"] is not None


def select_unlabeled_rows(rows: Sequence[ResultRow]) -> list[ResultRow]:
    """Return the rows of a discrete policy that have a flip rate but no accuracy."""
    return [row for row in rows if row.get("flip_rate") is not None and not _has_accuracy(row)]


def select_stability_rows(rows: Sequence[ResultRow]) -> list[ResultRow]:
    """Return the verified rows of frames without ground truth, with their `proved_rate`."""
    return [
        {**row, **row["stability"], "clean_accuracy": None}
        for row in rows
        if (row.get("stability") or {}).get("frames")
    ]


def get_deviation(row: ResultRow, component: str) -> ResultRow | None:
    """Return the statistics of the measured or the proved deviation in a command's `component`."""
    # A verification row also has the attack's deviation, which proves nothing.
    suffix = "_bound" if row.get("row_type") == "verification" else ""
    return row.get(f"{component}_deviation{suffix}")


def list_rows_with_probes(run: Run) -> list[ResultRow]:
    """Return the rows of `run`, each followed by its `single_axis` entry if that is worse.

    An attack on one component of the command can move it further than the attack on both.
    """
    probes = {
        (run.get_model_label(probe["model"]), probe["attack"], probe["epsilon"]): probe
        for probe in run.summary.get("single_axis", ())
    }
    rows = []
    for row in run.rows:
        rows.append(row)
        series = row["model"], row["attack"], row["epsilon"]
        probe = row.get("single_axis") or probes.get(series, {})
        keys = [f"{component}_deviation" for component in AXIS_UNITS]
        if all(probe.get(key) and row.get(key) for key in keys) and any(
            probe[key][name] > value + 5e-4 for key in keys for name, value in row[key].items()
        ):
            rows.append({**row, **{key: probe[key] for key in keys}, "is_single_axis": True})
    return rows


def select_deviation_rows(rows: Sequence[ResultRow]) -> list[ResultRow]:
    """Return the rows of a continuous policy in which a deviation was measured or proved."""
    rows = [row for row in rows if row.get("flip_rate") is None and not _has_accuracy(row)]
    return [row for row in rows if all(get_deviation(row, name) for name in AXIS_UNITS)]


def compute_failure_rate(row: ResultRow) -> float:
    """Return the collision rate of episodes, or 1 − robust accuracy of frames."""
    is_episode = row["row_type"] == "episode"
    return float(row["collision_rate"] if is_episode else 1 - row["robust_accuracy"])


def build_worst_curve(rows: Sequence[ResultRow]) -> list[ResultRow]:
    """Return the measured row with the highest failure rate at each epsilon."""
    return build_max_curve(select_measured_rows(rows), compute_failure_rate)


def build_max_curve(
    rows: Sequence[ResultRow], get_value: Callable[[ResultRow], float]
) -> list[ResultRow]:
    """Return the row with the highest `get_value` at each epsilon, in ascending order.

    An epsilon at which only some of the attacks ran is omitted: its worst case is unknown.
    """
    rows = [row for row in rows if row["epsilon"] is not None]
    attacks = {row["attack"] for row in rows if row["epsilon"]}
    return [
        max(group, key=get_value)
        for epsilon, group in sorted(group_rows(rows, "epsilon").items())
        if not epsilon or {row["attack"] for row in group} >= attacks
    ]


def select_physical_rows(rows: Sequence[ResultRow]) -> list[ResultRow]:
    """Return the worst row of each attack without an epsilon, by descending failure rate."""
    rows = [row for row in select_measured_rows(rows) if row["epsilon"] is None]
    worst = (max(group, key=compute_failure_rate) for group in group_rows(rows, "attack").values())
    return sorted(worst, key=compute_failure_rate, reverse=True)


def count_robust_prefix(curve: Sequence[ResultRow]) -> int:
    """Count the leading rows with no collision or lost step, or with `MIN_ACCURACY_RETENTION`."""

    def is_robust(row: ResultRow) -> bool:
        if row["row_type"] == "episode":
            return not row["collisions"] and not row.get("lost")
        return bool(row["robust_accuracy"] >= MIN_ACCURACY_RETENTION * row["clean_accuracy"])

    return next((index for index, row in enumerate(curve) if not is_robust(row)), len(curve))


def compute_retained_percent(row: ResultRow) -> int:
    """Return robust accuracy in percent of the nonzero clean accuracy, rounded down."""
    return int(100 * row["robust_accuracy"] / row["clean_accuracy"])


def select_key_rows(rows: Sequence[ResultRow]) -> list[ResultRow]:
    """Return the worst attack at a few epsilons, and the worst physical attacks.

    The smallest epsilon at which the model is not robust is first, and so is the default view.
    """
    if curve := build_worst_curve(rows):
        first = curve.pop(min(count_robust_prefix(curve), len(curve) - 1))
        curve = [first, *curve[::-1][:: 1 + len(curve) // MAX_EPSILONS][::-1]]
    if key_rows := [*curve, *select_physical_rows(rows)[:MAX_EPSILONS]]:
        return key_rows
    curve = build_max_curve(rows, _get_unlabeled_effect)
    physical = [row for row in rows if row["epsilon"] is None]
    return [*curve[::-1][:: 1 + len(curve) // MAX_EPSILONS], *physical[:MAX_EPSILONS]]


def _get_unlabeled_effect(row: ResultRow) -> float:
    deviation = get_deviation(row, "angular")
    return float(deviation["p99"] if deviation else row.get("flip_rate") or 0)
